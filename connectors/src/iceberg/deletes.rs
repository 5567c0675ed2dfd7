//! Delete files: which of them apply to a data file, and the rows that they take from it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use iceberg::spec::{DataContentType, Datum, PrimitiveLiteral};
use overhand_sdk::arrow::array::AsArray;
use overhand_sdk::arrow::datatypes::{DataType, Int64Type};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Error, Result, col};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::catalog::Found;
use super::columns::column_of;
use super::manifests::Entry;
use crate::lake::{Column, Columns, DataFile, Deletions, KeySet, Reader, Types};
use crate::sync::lock;

/// The ids that the specification reserves for the columns of position deletes.
const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct DeleteFile {
    url: String,
    size: u64,
    /// The ids of the columns by whose values it deletes. With none it deletes by position.
    key: Vec<i32>,
}

struct Indexed {
    file: DeleteFile,
    sequence: i64,
    /// The least and the greatest path that it names.
    paths: Option<(String, String)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Scope {
    File(String),
    Partition(String),
    Table,
}

#[derive(Default)]
pub(super) struct DeleteIndex(HashMap<Scope, Vec<Indexed>>);

impl DeleteIndex {
    pub(super) fn add(&mut self, entry: &Entry, is_partitioned: bool) -> Result<()> {
        entry.check_readable()?;
        let (file, is_by_key) = (entry.file, entry.file.content_type() == DataContentType::EqualityDeletes);
        let key = if is_by_key { file.equality_ids().unwrap_or_default() } else { Vec::new() };
        if is_by_key && key.is_empty() {
            return Err(Error::invalid_data(format!(
                "the delete file {} names no columns",
                file.file_path()
            )));
        }
        let path = |bounds: &HashMap<i32, Datum>| match bounds.get(&PATH_ID)?.literal() {
            PrimitiveLiteral::String(path) if !is_by_key => Some(path.clone()),
            _ => None,
        };
        let paths = path(file.lower_bounds()).zip(path(file.upper_bounds()));
        let only = paths.clone().filter(|(least, greatest)| least == greatest).map(|(path, _)| path);
        let scope = match file.referenced_data_file().filter(|_| !is_by_key).or(only) {
            Some(path) => Scope::File(path),
            None if is_partitioned => Scope::Partition(entry.partition_key()),
            None => Scope::Table,
        };
        let file = DeleteFile { url: file.file_path().to_owned(), size: file.file_size_in_bytes(), key };
        self.0.entry(scope).or_default().push(Indexed { file, sequence: entry.sequence, paths });
        Ok(())
    }

    pub(super) fn applying_to(&self, data: &Entry) -> Vec<DeleteFile> {
        let path = data.file.file_path();
        let scopes = [Scope::File(path.to_owned()), Scope::Partition(data.partition_key()), Scope::Table];
        // A commit may delete its own new rows by position, but its keys spare them.
        let applies = |delete: &&Indexed| match delete.file.key.is_empty() {
            true => {
                data.sequence <= delete.sequence
                    && delete
                        .paths
                        .as_ref()
                        .is_none_or(|(least, greatest)| (least.as_str()..=greatest.as_str()).contains(&path))
            }
            false => data.sequence < delete.sequence,
        };
        scopes
            .iter()
            .filter_map(|scope| self.0.get(scope))
            .flatten()
            .filter(applies)
            .map(|own| own.file.clone())
            .collect()
    }
}

type KeySets = Vec<Arc<KeySet>>;

/// Keeps the latest keys, which neighbouring files mostly share.
#[derive(Default)]
pub(super) struct DeleteReader(Mutex<Option<(Vec<DeleteFile>, KeySets)>>);

impl DeleteReader {
    pub(super) async fn read(
        &self,
        table: &Found,
        columns: &Columns,
        data: &DataFile<Vec<DeleteFile>>,
        reader: &Reader,
    ) -> Result<Deletions> {
        let (by_position, by_key): (Vec<_>, Vec<_>) =
            data.deletes.iter().cloned().partition(|file| file.key.is_empty());
        let mut positions = RoaringTreemap::new();
        for file in by_position {
            add_positions(table, &file, &data.url, reader, &mut positions).await?;
        }
        let known = {
            let latest = &mut *lock(&self.0);
            // Their memory is freed before other keys need it.
            latest.take_if(|(files, _)| *files != by_key);
            latest.clone()
        };
        let keys = match known {
            Some((_, keys)) => keys,
            None => key_sets(table, columns, &by_key, reader).await?,
        };
        *lock(&self.0) = Some((by_key, keys.clone()));
        Ok(Deletions { positions: Arc::new(positions), keys })
    }
}

async fn add_positions(
    table: &Found,
    file: &DeleteFile,
    data: &str,
    reader: &Reader,
    positions: &mut RoaringTreemap,
) -> Result<()> {
    let column = |name, data_type, id: i32| {
        Column::new(name, Types::plain(data_type), false).stored_as(name, Some(id.into()))
    };
    let columns = [column("file_path", DataType::Utf8, PATH_ID), column("pos", DataType::Int64, POSITION_ID)];
    let (stored, filter) = (table.places.file(&file.url, file.size)?, col("file_path").eq(data));
    let mut batches = reader.read_whole(stored, (&columns, &[]), Some(filter), Deletions::default()).await?;
    while let Some(batch) = batches.try_next().await? {
        let rows = batch
            .column(0)
            .as_string::<i32>()
            .iter()
            .zip(batch.column(1).as_primitive::<Int64Type>().values());
        positions.extend(
            rows.filter(|(path, _)| *path == Some(data))
                .filter_map(|(_, position)| u64::try_from(*position).ok()),
        );
    }
    Ok(())
}

async fn key_sets(
    table: &Found,
    columns: &Columns,
    files: &[DeleteFile],
    reader: &Reader,
) -> Result<KeySets> {
    let mut sets = BTreeMap::<&[i32], KeySet>::new();
    for file in files {
        let key = file.key.iter().map(|id| key_column(table, columns, *id)).collect::<Result<Vec<_>>>()?;
        let mut set = sets
            .remove(&file.key[..])
            .map_or_else(|| KeySet::new(key.clone(), &table.places.root.memory), Ok)?;
        let stored = table.places.file(&file.url, file.size)?;
        let mut batches = reader.read_whole(stored, (&key, &[]), None, Deletions::default()).await?;
        while let Some(batch) = batches.try_next().await? {
            set.extend(batch.columns())?;
        }
        sets.insert(&file.key, set);
    }
    Ok(sets.into_values().map(Arc::new).collect())
}

/// A column that has been dropped since still decides which rows are deleted.
fn key_column(table: &Found, columns: &Columns, id: i32) -> Result<Column> {
    if let Some(at) = columns.with_id(id) {
        return Ok(columns.all[at].clone());
    }
    let having = table
        .metadata
        .schemas_iter()
        .filter_map(|schema| Some((schema.schema_id(), schema.as_struct().field_by_id(id)?)));
    let (_, field) = having.max_by_key(|(schema, _)| *schema).ok_or_else(|| {
        Error::unsupported(format!("it has equality deletes on the nested field {id}"))
            .at(&table.places.root.name)
            .with_hint("have the table's own engine compact it")
    })?;
    let column = column_of(field)?;
    // Another column may have its name by now.
    Ok(Column {
        field: column.field.as_ref().clone().with_name(format!("\0dropped {id}")).with_nullable(true).into(),
        ..column
    })
}
