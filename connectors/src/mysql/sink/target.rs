//! What the catalog says of the table that is written.

use overhand_sdk::{ErrorKind, Result};

use super::Column;
use super::encode::Family;
use crate::database::joined;
use crate::mysql::connection::{Connection, quoted};

pub(super) const OWN: &str = "WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = ?";
/// InnoDB's 3,072 bytes, less some for the key's other columns.
const MAX_KEY_CHARS: usize = 700;

pub(super) struct Target {
    /// As the server spells it, and not quoted.
    pub(super) name: String,
    /// `None` for a view.
    engine: Option<String>,
}

pub(super) struct TargetColumn {
    name: String,
    /// Its type as declared, and without a length or a sign.
    pub(super) declared: String,
    pub(super) base: String,
    /// In characters or bytes.
    pub(super) length: Option<u64>,
    /// Of a number, or of a time's seconds.
    pub(super) places: Option<u8>,
    /// Its character set, and its collation.
    pub(super) collation: Option<(String, String)>,
    pub(super) is_nullable: bool,
    is_generated: bool,
}

/// One of the job's columns, and the one that it goes to.
pub(super) struct Pair<'a> {
    pub(super) job: &'a Column,
    pub(super) target: TargetColumn,
}

impl TargetColumn {
    pub(super) fn family(&self) -> Family {
        match &*self.base {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "bit" | "year" | "decimal" => {
                Family::Exact(self.places.unwrap_or(0) as i8)
            }
            "float" | "double" => Family::Float,
            "date" | "datetime" | "timestamp" => Family::Date,
            "time" => Family::Time,
            _ if self.collation.is_some() => Family::Text,
            _ => Family::Bytes,
        }
    }

    /// The server would make a number of a date, a date of a number, and bits of a text's bytes.
    fn takes(&self, family: Family) -> bool {
        use Family::{Bytes, Date, Exact, Float, Null, Text, Time};
        match (family, self.family()) {
            (Null, _)
            | (_, Text | Bytes)
            | (Date, Date)
            | (Time, Time)
            | (Exact(_) | Float, Exact(_) | Float) => true,
            (Text, _) => self.base != "bit",
            _ => false,
        }
    }
}

impl Target {
    pub(super) async fn find(connection: &mut Connection, table: &str) -> Result<Option<Self>> {
        let find = format!("SELECT TABLE_NAME, ENGINE FROM information_schema.TABLES {OWN}");
        Ok(connection.first(&find, (table,)).await?.map(|(name, engine)| Self { name, engine }))
    }

    /// Creates the table `name`, with the columns at `key` as its primary key.
    pub(super) async fn create(
        connection: &mut Connection,
        name: &str,
        columns: &[Column],
        key: &[usize],
    ) -> Result<Self> {
        // Under these, `a`, `A` and `a ` are three keys. The first is MySQL's, and the second MariaDB's.
        let exact = "SELECT COLLATION_NAME FROM information_schema.COLLATIONS \
            WHERE COLLATION_NAME IN ('utf8mb4_0900_bin', 'utf8mb4_nopad_bin') ORDER BY 1";
        let collation: String = connection.first(exact, ()).await?.unwrap_or("utf8mb4_bin".into());
        let is_long = |at: &&usize| {
            matches!(columns[**at].sql_type.family, Family::Text | Family::Bytes | Family::Null)
        };
        let length = MAX_KEY_CHARS / key.iter().filter(is_long).count().max(1);
        let mut parts = joined(columns.iter().enumerate(), ", ", |(at, Column { name, sql_type, .. })| {
            match (sql_type.family, key.contains(&at)) {
                (Family::Text | Family::Null, true) => {
                    format!("{name} VARCHAR({length}) CHARACTER SET utf8mb4 COLLATE {collation}")
                }
                (Family::Bytes, true) => format!("{name} VARBINARY({length})"),
                // Without these words, some servers would fill in the present.
                (_, true) if sql_type.is_instant => {
                    format!("{name} TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6)")
                }
                _ if sql_type.is_instant => format!("{name} TIMESTAMP(6) NULL"),
                _ => format!("{name} {}", sql_type.staged),
            }
        });
        if !key.is_empty() {
            parts += &format!(", PRIMARY KEY ({})", joined(key, ", ", |at| columns[*at].name.clone()));
        }
        connection.run(&format!("CREATE TABLE {} ({parts}) ENGINE = InnoDB", quoted(name))).await?;
        Ok(Self { name: name.to_owned(), engine: Some("InnoDB".into()) })
    }

    /// Matches the job's columns to the table's by name, in any letter case as the server does.
    pub(super) async fn pair<'a>(
        &self,
        connection: &mut Connection,
        columns: &'a [Column],
    ) -> Result<Vec<Pair<'a>>> {
        let server = connection.server.clone();
        let transacts = "SELECT 1 FROM information_schema.ENGINES WHERE ENGINE = ? AND TRANSACTIONS = 'YES'";
        if !connection.has_row(transacts, (&self.engine,)).await? {
            let why = format!(
                "it is {}, in which a write cannot be all or none",
                self.engine.as_deref().unwrap_or("a view")
            );
            return Err(server.error(ErrorKind::Unsupported, why, "write to a table with ENGINE = InnoDB"));
        }
        let describe = format!(
            "SELECT COLUMN_NAME, COLUMN_TYPE, DATA_TYPE, CHARACTER_MAXIMUM_LENGTH, coalesce(NUMERIC_SCALE, DATETIME_PRECISION), \
            CHARACTER_SET_NAME, COLLATION_NAME, IS_NULLABLE = 'YES', EXTRA LIKE '%VIRTUAL%' OR EXTRA LIKE '%STORED%' \
            FROM information_schema.COLUMNS {OWN}"
        );
        let mut own = Vec::new();
        for row in connection.rows(&describe, (&self.name,)).await? {
            let (name, declared, base, length, places, character_set, collation, is_nullable, is_generated) =
                row;
            let (name, collation) = (String::to_owned(&name), Option::zip(character_set, collation));
            own.push(TargetColumn {
                name: quoted(&name),
                declared,
                base,
                length,
                places,
                collation,
                is_nullable,
                is_generated,
            });
        }
        let refuse = |why: String, hint| Err(server.error(ErrorKind::InvalidArgument, why, hint));
        let pair = |job: &'a Column| {
            let name = &job.name;
            let found = own.iter().position(|column| column.name.to_lowercase() == name.to_lowercase());
            match found.map(|at| own.swap_remove(at)) {
                None => {
                    refuse(format!("the table has no column {name}"), "add it to the table, or leave it out")
                }
                Some(target) if target.is_generated => {
                    refuse(format!("column {name} is generated from the others"), "leave it out")
                }
                Some(target) if !target.takes(job.sql_type.family) => refuse(
                    format!("column {name} is {}, and the job's is {}", target.declared, job.sql_type.staged),
                    "convert it first",
                ),
                Some(target) => Ok(Pair { job, target }),
            }
        };
        columns.iter().map(pair).collect()
    }

    /// Refuses to delete rows where that would delete or change rows of another table.
    pub(super) async fn refuse_cascade(&self, connection: &mut Connection) -> Result<()> {
        let find = "SELECT CONSTRAINT_SCHEMA, TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS \
            WHERE UNIQUE_CONSTRAINT_SCHEMA = DATABASE() AND REFERENCED_TABLE_NAME = ? AND DELETE_RULE NOT IN ('RESTRICT', 'NO ACTION')";
        for (database, table) in connection.rows::<(String, String)>(find, (&self.name,)).await? {
            let other = format!("{}.{}", quoted(&database), quoted(&table));
            let is_itself = table == self.name && database == connection.server.database();
            if !is_itself && connection.has_row(&format!("SELECT 1 FROM {other} LIMIT 1"), ()).await? {
                let why = format!("an overwrite would delete or change rows of {other}, by its foreign key");
                let hint = "choose the mode upsert, or set the option cascade=true";
                return Err(connection.server.error(ErrorKind::InvalidArgument, why, hint));
            }
        }
        Ok(())
    }
}
