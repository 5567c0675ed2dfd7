//! What the catalog says of the table that is written.

use overhand_sdk::{ErrorKind, Result};
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::Column;
use crate::postgres::address::TableName;
use crate::postgres::connection::Connection;

/// Each column, with the type that is left when domains and arrays are peeled off.
const DESCRIBE: &str = "WITH RECURSIVE peeled(attnum, type, modifier, arrays, depth) AS ( \
        SELECT attnum, atttypid, atttypmod, 0, 0 FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped \
        UNION ALL SELECT attnum, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, \
            CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, arrays + (typtype <> 'd')::int, depth + 1 \
        FROM peeled JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd' OR typinput = 'array_in'::regproc) \
    SELECT DISTINCT ON (attnum) attname::text, format_type(atttypid, atttypmod), type, format_type(type, -1), \
        CASE WHEN modifier >= 0 THEN format_type(type, modifier) END, arrays, \
        (SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = attcollation), \
        attidentity = 'a', coalesce(to_jsonb(a) ->> 'attgenerated', '') <> '', has_column_privilege(attrelid, attnum, 'INSERT'), \
        (SELECT min(objid) FROM pg_depend JOIN pg_sequence ON seqrelid = objid WHERE classid = 'pg_class'::regclass \
            AND refclassid = classid AND refobjid = attrelid AND refobjsubid = attnum AND deptype IN ('a', 'i')) \
    FROM peeled JOIN pg_attribute a USING (attnum) WHERE attrelid = $1 ORDER BY attnum, depth DESC";

pub(super) struct Target {
    pub(super) oid: u32,
    /// With the schema that it was found in.
    pub(super) name: TableName,
}

pub(super) struct TargetColumn {
    name: String,
    /// Its type as declared.
    pub(super) declared: String,
    /// The type of its values or their items, if that is built in.
    pub(super) base: Option<Type>,
    /// That type as SQL, with no length or precision.
    pub(super) unlimited: String,
    /// That type with its length or precision, if it has one.
    pub(super) limited: Option<String>,
    /// How many arrays lie around it. Domains allow more than one.
    pub(super) arrays: i32,
    pub(super) collation: Option<String>,
    pub(super) is_always_identity: bool,
    is_generated: bool,
    may_insert: bool,
    /// That of an identity or serial column.
    pub(super) sequence: Option<u32>,
}

/// One of the job's columns, and the one that it goes to.
pub(super) struct Pair<'a> {
    pub(super) job: &'a Column,
    pub(super) target: TargetColumn,
}

impl Pair<'_> {
    pub(super) fn is_text(&self) -> bool {
        self.job.sql_type.starts_with("text")
    }

    /// The server's own cast from a float to a numeric keeps only 15 digits. Its text has them all.
    pub(super) fn as_assigned(&self, staged: &str) -> String {
        let is_float = ["real", "double precision"].iter().any(|own| self.job.sql_type.starts_with(own));
        match (is_float && self.target.base == Some(Type::NUMERIC), self.target.arrays) {
            (true, 0) => format!("{staged}::text::numeric"),
            (true, 1) => format!("{staged}::text::numeric[]"),
            _ => staged.to_owned(),
        }
    }

    /// The staged value, ready to be assigned. Text becomes a uuid, JSON or the like only by a cast, and one to
    /// a type with a length would cut it.
    pub(super) fn value(&self) -> String {
        let (staged, TargetColumn { unlimited, declared, arrays, .. }) = (&self.job.staged, &self.target);
        match arrays {
            _ if !self.is_text() => self.as_assigned(&format!("staged.{staged}")),
            0 => format!("staged.{staged}::{unlimited}"),
            1 => format!("staged.{staged}::{unlimited}[]"),
            _ => format!("staged.{staged}::{declared}"),
        }
    }
}

impl Target {
    /// Unlike `to_regclass`, whose cache may be stale, this sees a table that was created during a wait.
    pub(super) async fn find(connection: &Connection, table: &TableName) -> Result<Option<Self>> {
        let find = "SELECT c.oid, nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
            WHERE relname = $1::text::name AND coalesce(nspname = $2::text::name, nspname = ANY (current_schemas(true))) \
            ORDER BY array_position(current_schemas(true), nspname) LIMIT 1";
        let found = |row: &Row| {
            let name = TableName { schema: connection.get(row, 1)?, name: table.name.clone() };
            Ok(Self { oid: connection.get(row, 0)?, name })
        };
        connection.rows(find, &[&table.name, &table.schema]).await?.first().map(found).transpose()
    }

    /// Matches the job's columns to the table's, by name.
    pub(super) async fn pair<'a>(
        &self,
        connection: &Connection,
        columns: &'a [Column],
    ) -> Result<Vec<Pair<'a>>> {
        let rows = connection.rows(DESCRIBE, &[&self.oid]).await?;
        let mut own: Vec<_> = rows.iter().map(|row| column_of(connection, row)).collect::<Result<_>>()?;
        let refuse = |why: String, hint| Err(connection.server.error(ErrorKind::InvalidArgument, why, hint));
        let pair = |job: &'a Column| {
            let name = &job.name;
            match own.iter().position(|column| column.name == *name).map(|at| own.swap_remove(at)) {
                None => {
                    refuse(format!("the table has no column {name}"), "add it to the table, or leave it out")
                }
                Some(target) if target.is_generated => {
                    refuse(format!("column {name} is generated from the others"), "leave it out")
                }
                Some(target) if !target.may_insert => refuse(
                    format!("this role may not insert into column {name}"),
                    "grant it INSERT on the table",
                ),
                Some(target) if target.arrays > 1 && target.limited.is_some() => refuse(
                    format!("column {name} holds arrays in arrays, which might round a value"),
                    "leave it out",
                ),
                Some(target) => Ok(Pair { job, target }),
            }
        };
        columns.iter().map(pair).collect()
    }
}

fn column_of(connection: &Connection, row: &Row) -> Result<TargetColumn> {
    Ok(TargetColumn {
        name: escape_identifier(&connection.get::<String>(row, 0)?),
        declared: connection.get(row, 1)?,
        base: Type::from_oid(connection.get(row, 2)?),
        unlimited: connection.get(row, 3)?,
        limited: connection.get(row, 4)?,
        arrays: connection.get(row, 5)?,
        collation: connection.get(row, 6)?,
        is_always_identity: connection.get(row, 7)?,
        is_generated: connection.get(row, 8)?,
        may_insert: connection.get(row, 9)?,
        sequence: connection.get(row, 10)?,
    })
}

/// Whether the schema of `table` exists, and this role may create tables in it.
pub(super) async fn may_create(connection: &Connection, table: &TableName) -> Result<bool> {
    let ask = "SELECT EXISTS (SELECT FROM pg_namespace \
        WHERE nspname = coalesce($1::text::name, current_schema) AND has_schema_privilege(oid, 'CREATE'))";
    connection.value(ask, &[&table.schema]).await
}
