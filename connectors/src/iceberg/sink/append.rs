//! Having the crate write the manifests of an append, and work out its commit. Sending that is left to us, who
//! must look after a lost answer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use iceberg::io::FileIOBuilder;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Literal, Schema, Struct, TableMetadata,
};
use iceberg::table::Table;
use iceberg::transaction::{ApplyTransactionAction, Transaction};
use iceberg::{Namespace, NamespaceIdent, Runtime, TableCommit, TableCreation, TableIdent};
use overhand_sdk::{Error, Result, Value, async_trait};

use super::layout::data_url;
use super::storage::OverhandStorage;
use crate::files::{StorePath, background};
use crate::iceberg::catalog::{Catalog, Found};
use crate::iceberg::iceberg_error;
use crate::iceberg::values::datum_of;
use crate::lake::WrittenFile;
use crate::sync::lock;

/// `files` were written with `schema`.
pub(super) fn data_files(
    table: &TableMetadata,
    schema: &Schema,
    files: &[WrittenFile],
) -> Result<Vec<DataFile>> {
    let (folder, partition) = (data_url(table), table.default_partition_type().fields());
    let describe = |file: &WrittenFile| {
        let literal = |(value, field): (&Value, &iceberg::spec::NestedFieldRef)| {
            let own = field.field_type.as_primitive_type().filter(|_| *value != Value::Null);
            own.map(|own| Ok(Literal::Primitive(datum_of(value, own)?.literal().clone()))).transpose()
        };
        let (mut values, mut nulls, mut nans, mut lower, mut upper): (
            HashMap<_, _>,
            HashMap<_, _>,
            HashMap<_, _>,
            HashMap<_, _>,
            HashMap<_, _>,
        ) = Default::default();
        for (field, bounds) in schema.as_struct().fields().iter().zip(&file.bounds) {
            // By the type that it has now, with which the manifest is written.
            let current = table.current_schema().field_by_id(field.id);
            let Some(own) = current.and_then(|field| field.field_type.as_primitive_type()) else { continue };
            values.insert(field.id, file.rows);
            nulls.extend(bounds.nulls.map(|count| (field.id, count)));
            nans.extend(field.field_type.is_floating_type().then_some((field.id, bounds.nans)));
            for (all, bound) in [(&mut lower, &bounds.min), (&mut upper, &bounds.max)] {
                all.extend(bound.as_ref().and_then(|bound| Some((field.id, datum_of(bound, own).ok()?))));
            }
        }
        DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path(format!("{folder}/{}", file.path))
            .file_format(DataFileFormat::Parquet)
            .partition_spec_id(table.default_partition_spec_id())
            .partition(file.partition.iter().zip(partition).map(literal).collect::<Result<Struct>>()?)
            .record_count(file.rows)
            .file_size_in_bytes(file.size)
            .value_counts(values)
            .null_value_counts(nulls)
            .nan_value_counts(nans)
            .lower_bounds(lower)
            .upper_bounds(upper)
            .build()
            .map_err(Error::external)
    };
    files.iter().map(describe).collect()
}

/// The commit that appends `files` and sets `property`, and the files that have been stored for it.
pub(super) async fn prepare(
    table: &Found,
    catalog: &Catalog,
    files: Vec<DataFile>,
    summary: HashMap<String, String>,
    property: Option<(String, String)>,
) -> Result<(TableCommit, Vec<StorePath>)> {
    let (storage, metadata) = (OverhandStorage::new(table.places.clone()), table.metadata.clone());
    let io = FileIOBuilder::new(Arc::new(storage.clone())).build();
    let name = match catalog {
        Catalog::Rest(rest) => rest.table.clone(),
        Catalog::Folder(_) => TableIdent::new(NamespaceIdent::new("folder".into()), "table".into()),
    };
    let draft = async move {
        let table = Table::builder().identifier(name).metadata(metadata).file_io(io);
        let table = table.disable_cache().runtime(Runtime::try_current()?).build()?;
        let (transaction, drafter) = (Transaction::new(&table), Drafter(table, Mutex::default()));
        // The names are random, so no manifest need be searched for them.
        let append = transaction.fast_append().with_check_duplicate(false).set_snapshot_properties(summary);
        let mut transaction = append.add_data_files(files).apply(transaction)?;
        if let Some((key, value)) = property {
            transaction = transaction.update_table_properties().set(key, value).apply(transaction)?;
        }
        transaction.commit(&drafter).await?;
        let commit = lock(&drafter.1).take();
        Ok(commit)
    };
    let commit = background::start(async { draft.await.map_err(iceberg_error) }).await?;
    let commit = commit.ok_or_else(|| Error::external("the append has made no commit"))?;
    Ok((commit, storage.written()))
}

/// Knows one table, and keeps the commit that it is sent.
#[derive(Debug)]
struct Drafter(Table, Mutex<Option<TableCommit>>);

macro_rules! catalog_without {
    ($($method:ident($($argument:ty),*) -> $answer:ty;)*) => {
        #[async_trait]
        impl iceberg::Catalog for Drafter {
            async fn load_table(&self, _: &TableIdent) -> iceberg::Result<Table> {
                Ok(self.0.clone())
            }

            async fn update_table(&self, commit: TableCommit) -> iceberg::Result<Table> {
                *lock(&self.1) = Some(commit);
                Ok(self.0.clone())
            }

            $(async fn $method(&self, $(_: $argument),*) -> iceberg::Result<$answer> {
                Err(iceberg::Error::new(iceberg::ErrorKind::FeatureUnsupported, stringify!($method)))
            })*
        }
    };
}

catalog_without! {
    list_namespaces(Option<&NamespaceIdent>) -> Vec<NamespaceIdent>;
    create_namespace(&NamespaceIdent, HashMap<String, String>) -> Namespace;
    get_namespace(&NamespaceIdent) -> Namespace;
    namespace_exists(&NamespaceIdent) -> bool;
    update_namespace(&NamespaceIdent, HashMap<String, String>) -> ();
    drop_namespace(&NamespaceIdent) -> ();
    list_tables(&NamespaceIdent) -> Vec<TableIdent>;
    create_table(&NamespaceIdent, TableCreation) -> Table;
    drop_table(&TableIdent) -> ();
    purge_table(&TableIdent) -> ();
    table_exists(&TableIdent) -> bool;
    rename_table(&TableIdent, &TableIdent) -> ();
    register_table(&TableIdent, String) -> Table;
}
