//! What the cluster says of a table.

use overhand_sdk::{Error, ErrorKind, Result};
use scylla::cluster::metadata::{ColumnKind, ColumnType};

use super::connection::{Cluster, quoted};

pub(super) struct Column {
    /// Not quoted.
    pub(super) name: String,
    pub(super) cql_type: ColumnType<'static>,
    pub(super) is_static: bool,
}

/// The columns in the order of `SELECT *`: the partition key, the clustering key, and the others by name.
pub(super) struct Layout {
    pub(super) columns: Vec<Column>,
    /// How many of them are the partition key, and how many the whole primary key.
    pub(super) partition_columns: usize,
    pub(super) key_columns: usize,
}

impl Layout {
    /// As of the driver's last look. `None` if there is no such table or view.
    pub(super) fn find(cluster: &Cluster) -> Result<Option<Self>> {
        let state = cluster.session.get_cluster_state();
        let keyspace = state.get_keyspace(&cluster.keyspace).ok_or_else(|| {
            let error = Error::new(ErrorKind::NotFound, "there is no such keyspace").at(&cluster.name);
            error.with_hint("create it first; a name that was not quoted then is in lower case")
        })?;
        let view = || keyspace.views.get(&cluster.table).map(|view| &view.view_metadata);
        let Some(table) = keyspace.tables.get(&cluster.table).or_else(view) else { return Ok(None) };
        let key = [&table.partition_key[..], &table.clustering_key].concat();
        let mut columns = Vec::from_iter(table.columns.iter().map(|(name, column)| Column {
            name: name.clone(),
            cql_type: column.typ.clone(),
            is_static: column.kind == ColumnKind::Static,
        }));
        columns.sort_by_cached_key(|own| {
            (
                key.iter().position(|name| *name == own.name).unwrap_or(key.len()),
                !own.is_static,
                own.name.clone(),
            )
        });
        Ok(Some(Self { columns, partition_columns: table.partition_key.len(), key_columns: key.len() }))
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// These columns, as CQL.
    pub(super) fn names(&self, columns: impl IntoIterator<Item = usize>) -> String {
        crate::database::joined(columns, ", ", |at| quoted(&self.columns[at].name))
    }
}
