//! The table or query that is read, and how each of its columns is.

use std::sync::Arc;

use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::{ErrorKind, Result};

use super::connection::{Connection, identifier, quoted};
use super::decode::{self, ZeroDates};
use crate::database::address::choice;
use crate::database::sql::select;

pub(super) struct Source {
    /// What follows `FROM`.
    pub(super) from: String,
    pub(super) schema: SchemaRef,
    pub(super) columns: Vec<Column>,
    pub(super) zero_dates: ZeroDates,
    /// `None` for a view or a query.
    pub(super) stored: Option<StoredTable>,
}

pub(super) struct StoredTable {
    pub(super) has_snapshots: bool,
    pub(super) row_bytes: u64,
    /// The columns of the primary key, up to the first of which only a prefix is in it.
    pub(super) key: Vec<usize>,
}

pub(super) struct Column {
    /// Its quoted name, with the cast under which it is read.
    pub(super) expression: String,
    pub(super) data_type: DataType,
    pub(super) stored: mysql_async::Column,
    /// Set for a table's plain text, which has a collation and perhaps an index.
    pub(super) character_set: Option<String>,
}

impl Column {
    fn new(stored: &mysql_async::Column) -> Self {
        let name = quoted(&stored.name_str());
        let expression = match stored.column_type() {
            // Beside a year, 20 would mean 2020. Bits come as bytes or as digits, by the statement's plan.
            ColumnType::MYSQL_TYPE_YEAR | ColumnType::MYSQL_TYPE_BIT => {
                format!("CAST({name} + 0 AS UNSIGNED)")
            }
            _ => name,
        };
        Self {
            expression,
            data_type: decode::arrow_type(stored),
            stored: stored.clone(),
            character_set: None,
        }
    }

    pub(super) fn is_dated(&self) -> bool {
        matches!(self.data_type, DataType::Date32 | DataType::Timestamp(..))
    }
}

impl Source {
    pub(super) async fn open(connection: &mut Connection) -> Result<Self> {
        let server = connection.server.clone();
        let zero_dates =
            choice(&server.options, "zero_dates", &[("fail", ZeroDates::Fail), ("null", ZeroDates::Null)])?;
        let from = match server.options.get("table") {
            Some(table) => identifier(table)?,
            None => subquery(connection, server.options.get("query").unwrap_or_default()).await?,
        };
        let all = connection.parts()?.0.prep(format!("SELECT * FROM {from}")).await;
        let columns =
            Vec::from_iter(all.map_err(|error| server.failed(error))?.columns().iter().map(Column::new));
        let field = |column: &Column| Field::new(column.stored.name_str(), column.data_type.clone(), true);
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))));
        let mut source = Self { from, schema, columns, zero_dates, stored: None };
        if let Some(table) = server.options.get("table") {
            source.describe(connection, table).await?;
        }
        Ok(source)
    }

    async fn describe(&mut self, connection: &mut Connection, table: &str) -> Result<()> {
        const OWN: &str = "WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = ?";
        let ask = format!("SELECT ENGINE, AVG_ROW_LENGTH FROM information_schema.TABLES {OWN}");
        let Some((Some::<String>(engine), row_bytes)) =
            connection.first::<(_, Option<u64>)>(&ask, (table,)).await?
        else {
            return Ok(());
        };
        let ask = format!(
            "SELECT COLUMN_NAME, CHARACTER_SET_NAME FROM information_schema.COLUMNS {OWN} \
            AND (DATA_TYPE LIKE '%char' OR DATA_TYPE LIKE '%text')"
        );
        for (name, character_set) in connection.rows::<(String, _)>(&ask, (table,)).await? {
            if let Ok(at) = self.schema.index_of(&name) {
                self.columns[at].character_set = character_set;
            }
        }
        let ask = format!(
            "SELECT COLUMN_NAME, SUB_PART FROM information_schema.STATISTICS {OWN} AND INDEX_NAME = 'PRIMARY' ORDER BY SEQ_IN_INDEX"
        );
        let key: Vec<(String, Option<u64>)> = connection.rows(&ask, (table,)).await?;
        let key = key
            .iter()
            .map_while(|(name, prefix)| self.schema.index_of(name).ok().filter(|_| prefix.is_none()));
        let (has_snapshots, row_bytes) = (engine == "InnoDB", row_bytes.unwrap_or(0));
        self.stored = Some(StoredTable { has_snapshots, row_bytes, key: key.collect() });
        Ok(())
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.get(self.schema.index_of(name).ok()?)
    }

    pub(super) fn key(&self) -> &[usize] {
        self.stored.as_ref().map_or(&[], |table| &table.key)
    }
}

async fn subquery(connection: &mut Connection, query: &str) -> Result<String> {
    const DUPLICATE_COLUMN: u16 = 1060;
    let ((from, trials), (conn, server)) = (select::subquery(query), connection.parts()?);
    for text in trials {
        let why = match conn.prep(text).await {
            Ok(statement) if statement.num_params() == 0 => continue,
            Ok(_) => "it has parameters".to_owned(),
            Err(mysql_async::Error::Server(refusal)) if refusal.code == DUPLICATE_COLUMN => {
                return Err(server.error(ErrorKind::InvalidArgument, refusal.message, "name each with AS"));
            }
            Err(mysql_async::Error::Server(refusal)) if refusal.state.starts_with("42") => refusal.message,
            Err(error) => return Err(server.failed(error)),
        };
        return Err(select::no_select(why).at(&server.name));
    }
    Ok(from)
}
