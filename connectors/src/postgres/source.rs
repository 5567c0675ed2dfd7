//! The table or query that is read, and how each of its columns is.

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::{Error, ErrorKind, Result, mark_numeric_text};
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Statement;
use tokio_postgres::types::{Kind, Type};

use super::address::{Address, Relation};
use super::connection::Connection;
use super::{decode, locks};
use crate::database::sql::select;

pub(super) struct Source {
    /// What follows `FROM`.
    pub(super) from: String,
    pub(super) is_table: bool,
    pub(super) schema: SchemaRef,
    pub(super) columns: Vec<Column>,
    /// In another encoding, bytes have another order and some text cannot be spelled.
    pub(super) is_utf8: bool,
}

/// How SQL gets at one column.
pub(super) struct Column {
    /// Its quoted name.
    pub(super) name: String,
    /// That name, with the cast under which it is read.
    pub(super) expression: String,
    pub(super) data_type: DataType,
    pub(super) stored: Type,
}

impl Column {
    fn new(stored: &tokio_postgres::Column, numeric_scale: Option<u8>) -> Self {
        let (name, modifier) = (escape_identifier(stored.name()), stored.type_modifier());
        let (expression, data_type) = match decode::arrow_type(stored.type_(), modifier, numeric_scale) {
            Some(data_type) => (name.clone(), data_type),
            None if matches!(stored.type_().kind(), Kind::Array(_)) => {
                (format!("{name}::text[]"), DataType::new_list(DataType::Utf8, true))
            }
            None => (format!("{name}::text"), DataType::Utf8),
        };
        Self { name, expression, data_type, stored: stored.type_().clone() }
    }

    pub(super) fn is_numeric_text(&self) -> bool {
        [Type::NUMERIC, Type::NUMERIC_ARRAY].contains(&self.stored) && self.expression != self.name
    }
}

impl Source {
    pub(super) async fn open(Address { server, relation, options }: &Address) -> Result<Self> {
        let numeric_scale = options.parse("numeric_scale")?;
        if numeric_scale.is_some_and(|scale| scale > decode::MAX_DECIMAL_DIGITS) {
            return Err(Error::invalid_argument("option `numeric_scale`: a decimal has at most 38 places"));
        }
        let connection = server.connect().await?;
        connection.batch("BEGIN READ ONLY").await?;
        let described = async {
            let from = match relation {
                Relation::Table(table) => table.sql(),
                Relation::Query(query) => subquery(&connection, query).await?,
            };
            Ok((describe(&connection, &from).await?, from))
        };
        let (all, from) = locks::unless_deadlocked(&connection, described).await?;
        let (mut fields, mut columns) = (Vec::<Field>::new(), Vec::new());
        for stored in all.columns() {
            if fields.iter().any(|field| field.name() == stored.name()) {
                let why = format!("more than one column is called `{}`", stored.name());
                return Err(server.error(ErrorKind::InvalidArgument, why, "name each with AS"));
            }
            let column = Column::new(stored, numeric_scale);
            let field = Field::new(stored.name(), column.data_type.clone(), true);
            fields.push(if column.is_numeric_text() { mark_numeric_text(field) } else { field });
            columns.push(column);
        }
        Ok(Self {
            is_utf8: connection.value("SELECT current_setting('server_encoding') = 'UTF8'", &[]).await?,
            is_table: matches!(relation, Relation::Table(_)),
            schema: Arc::new(Schema::new(fields)),
            from,
            columns,
        })
    }

    /// Reads nothing, and locks every table behind the source until the transaction ends.
    pub(super) fn locking_statement(&self) -> String {
        format!("SELECT FROM {} LIMIT 0", self.from)
    }

    /// Values come as bare bytes, so those of another type of the same width would be misread.
    pub(super) async fn check_unchanged(&self, connection: &Connection) -> Result<()> {
        let now = describe(connection, &self.from).await?;
        for (column, field) in self.columns.iter().zip(self.schema.fields()) {
            let found = now.columns().iter().find(|found| found.name() == field.name());
            let is_same = |found: &tokio_postgres::Column| {
                let is_text = |stored: &Type| [Type::TEXT, Type::VARCHAR].contains(stored);
                found.type_().oid() == column.stored.oid()
                    || is_text(found.type_()) && is_text(&column.stored)
            };
            if !found.is_some_and(is_same) {
                let why = format!("column `{}` has been changed since it was opened", field.name());
                return Err(connection.server.error(ErrorKind::InvalidData, why, "open the table again"));
            }
        }
        Ok(())
    }
}

async fn describe(connection: &Connection, from: &str) -> Result<Statement> {
    let all = connection.client.prepare(&format!("SELECT * FROM {from}")).await;
    all.map_err(|error| connection.server.failed(error))
}

async fn subquery(connection: &Connection, query: &str) -> Result<String> {
    let (from, trials) = select::subquery(query);
    for text in trials {
        let why = match connection.client.prepare(&text).await {
            Ok(statement) if statement.params().is_empty() => continue,
            Ok(_) => "it has parameters".to_owned(),
            Err(error) => match error.as_db_error() {
                Some(refusal) if matches!(refusal.code().code().get(..2), Some("42" | "0A")) => {
                    refusal.message().to_owned()
                }
                _ => return Err(connection.server.failed(error)),
            },
        };
        return Err(select::no_select(why).at(&connection.server.name));
    }
    Ok(from)
}
