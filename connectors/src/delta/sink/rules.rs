//! What a table demands of those who write to it. Each demand is met, or the write is refused by its name.

use std::sync::Arc;

use delta_kernel::SnapshotRef;
use delta_kernel::schema::{DataType, MetadataValue, StructField, StructType};
use delta_kernel::table_features::{ColumnMappingMode, TableFeature};
use overhand_sdk::arrow::array::{AsArray, RecordBatch};
use overhand_sdk::arrow::datatypes::DataType as Arrow;
use overhand_sdk::{Error, Expr, JobId, Predicate, Result, SaveMode, WriteJob, type_name};

use crate::columns::names::{names_of, positions_in};
use crate::delta::columns::{columns_of, needs_mapping, schema_for, visit_fields};
use crate::delta::log::Log;
use crate::delta::table::Version;
use crate::lake::{Check, Column, Columns, Layout, PartitionField, storable_schema};

pub(super) const CONSTRAINT_PREFIX: &str = "delta.constraints.";
/// Where Spark notes that a string column was declared with a length.
const DECLARED_TEXT: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// A table as one job would write to it.
#[derive(Clone)]
pub(super) struct Target {
    log: Log,
    /// `None` if the job creates it.
    pub(super) version: Option<Version>,
    /// For a new table with column mapping, with each field's stored name and id.
    pub(super) schema: Arc<StructType>,
    pub(super) is_mapped: bool,
    pub(super) columns: Arc<Columns>,
    pub(super) partition: Vec<usize>,
    constraints: Vec<(String, String)>,
}

fn lacking(feature: &str, why: &str) -> Error {
    Error::unsupported(format!("the table can be read but not written: {why} (the feature `{feature}`)"))
        .with_hint("write it with an engine that has that feature")
}

impl Target {
    pub(super) fn new(
        log: &Log,
        latest: Option<SnapshotRef>,
        job: &WriteJob,
        partition_by: &[String],
    ) -> Result<Self> {
        let target = match latest {
            Some(snapshot) => Self::existing(Version::new(log.clone(), snapshot)?, job, partition_by),
            None => Self::planned(log, job, partition_by),
        };
        let target = target.and_then(|target| target.check_partition().map(|()| target));
        let target = target.map_err(|error| error.at(log.name()))?;
        target.clone().into_layout()?.check_job(&job.schema).map(|()| target)
    }

    fn planned(log: &Log, job: &WriteJob, partition_by: &[String]) -> Result<Self> {
        let fields = storable_schema(&job.schema)?.fields().clone();
        let (schema, is_mapped) = (schema_for(&fields)?, needs_mapping(&fields));
        let schema = if is_mapped { with_mapping(&schema, &mut 0)? } else { schema };
        let columns =
            columns_of(&schema, if is_mapped { ColumnMappingMode::Name } else { ColumnMappingMode::None })?;
        let partition = partition_by.iter().map(|name| columns.position(name)).collect::<Result<_>>()?;
        let (log, schema) = (log.clone(), Arc::new(schema));
        Ok(Self { log, version: None, schema, is_mapped, columns, partition, constraints: Vec::new() })
    }

    fn existing(version: Version, job: &WriteJob, partition_by: &[String]) -> Result<Self> {
        let (table, columns) = (version.snapshot.table_configuration(), version.columns.clone());
        let positions =
            |names: &[String]| names.iter().map(|name| columns.position(name)).collect::<Result<Vec<_>>>();
        let (own, partition) = (version.partition_names(), positions(&version.partition_names())?);
        if positions(partition_by).ok().as_ref() != Some(&partition) {
            let own = if own.is_empty() { "no column".to_owned() } else { own.join(", ") };
            return Err(Error::invalid_argument(format!("the table is partitioned by {own}"))
                .with_hint("name no partition columns, and the table's are taken"));
        }
        check_features(&version, job)?;
        let constraints = table.metadata().configuration().iter().filter_map(|(key, rule)| {
            Some((key.to_lowercase().strip_prefix(CONSTRAINT_PREFIX)?.to_owned(), rule.clone()))
        });
        let mut constraints = Vec::from_iter(constraints);
        constraints.sort();
        let (log, schema) = (version.log.clone(), version.snapshot.schema());
        let is_mapped = table.column_mapping_mode() != ColumnMappingMode::None;
        Ok(Self { log, version: Some(version), schema, is_mapped, columns, partition, constraints })
    }

    fn check_partition(&self) -> Result<()> {
        for (at, column) in self.partition.iter().map(|at| &self.columns.all[*at]).enumerate() {
            let data_type = column.field.data_type();
            let why = match () {
                () if self.partition[..at].contains(&self.partition[at]) => "it is named twice".to_owned(),
                () if data_type.is_nested() || data_type.is_binary() => {
                    format!("it is {}", type_name(data_type))
                }
                () if self.partition.len() == self.columns.all.len() => {
                    "no column would be left for the files".to_owned()
                }
                () => continue,
            };
            return Err(Error::invalid_argument(format!("cannot partition by `{}`: {why}", column.name())));
        }
        Ok(())
    }

    fn has_feature(&self, feature: &TableFeature) -> bool {
        self.version
            .as_ref()
            .is_some_and(|own| own.snapshot.table_configuration().is_feature_enabled(feature))
    }

    pub(super) fn into_layout(self) -> Result<Layout> {
        let stores_partition_columns = self.has_feature(&TableFeature::MaterializePartitionColumns);
        let lengths = Vec::from_iter(self.schema.fields().map(declared_length));
        let rules = serde_json::json!([
            self.columns.digest,
            self.partition,
            stores_partition_columns,
            self.constraints,
            lengths
        ]);
        let constraints = self.constraints.iter().map(|(name, rule)| constraint(name, rule, &self.columns));
        let mut checks: Vec<Check> =
            constraints.collect::<Result<_>>().map_err(|error| error.at(self.log.name()))?;
        checks.extend(lengths.iter().enumerate().filter_map(|(at, most)| Some(no_longer_than(at, (*most)?))));
        checks.extend(self.partition.iter().map(|at| not_empty(*at)));
        let field = |at: &usize| PartitionField {
            name: self.columns.all[*at].stored.name().clone(),
            column: *at,
            transform: None,
        };
        Ok(Layout {
            table: self.log.name().to_owned(),
            partition: self.partition.iter().map(field).collect(),
            columns: self.columns,
            stores_partition_columns,
            checks,
            folder: self.log.places.root.clone(),
            digest: JobId::named(&rules.to_string()),
        })
    }

    pub(super) fn partition_columns(&self) -> Vec<Column> {
        self.partition.iter().map(|at| self.columns.all[*at].clone()).collect()
    }
}

/// Gives each field an id, and a stored name that follows from it, so that every task finds the same.
fn with_mapping(schema: &StructType, last_id: &mut i64) -> Result<StructType> {
    fn within(data_type: &DataType, last_id: &mut i64) -> Result<DataType> {
        let mut data_type = data_type.clone();
        match &mut data_type {
            DataType::Struct(fields) => **fields = with_mapping(fields, last_id)?,
            DataType::Array(list) => list.element_type = within(&list.element_type, last_id)?,
            DataType::Map(map) => {
                (map.key_type, map.value_type) =
                    (within(&map.key_type, last_id)?, within(&map.value_type, last_id)?);
            }
            _ => {}
        }
        Ok(data_type)
    }
    let mut mapped = |field: &StructField| {
        *last_id += 1;
        let metadata = [
            ("delta.columnMapping.id", MetadataValue::Number(*last_id)),
            ("delta.columnMapping.physicalName", MetadataValue::String(format!("col-{last_id}"))),
        ];
        Ok(StructField::nullable(field.name(), within(field.data_type(), last_id)?).with_metadata(metadata))
    };
    StructType::try_new(schema.fields().map(&mut mapped).collect::<Result<Vec<_>>>()?)
        .map_err(crate::delta::log::kernel_error)
}

/// The kernel refuses the features that it does not know. These are the ones that it leaves to us.
fn check_features(version: &Version, job: &WriteJob) -> Result<()> {
    let (table, schema) = (version.snapshot.table_configuration(), version.snapshot.schema());
    let is_given = positions_in(&names_of(version.columns.schema.fields()), &names_of(job.schema.fields()));
    for (column, is_given) in schema.fields().zip(is_given.iter().map(Option::is_some)) {
        let (name, mut fields) = (column.name(), vec![column]);
        visit_fields(column.data_type(), &mut |field| fields.push(field));
        let has = |start: &str| {
            fields.iter().any(|field| field.metadata().keys().any(|key| key.starts_with(start)))
        };
        let (feature, why) = match () {
            () if has("delta.generationExpression") => ("generatedColumns", "is generated"),
            () if has("delta.identity.") => ("identityColumns", "is an identity column"),
            () if has("delta.invariants") => ("invariants", "has an invariant"),
            () if has(DECLARED_TEXT) && declared_length(column).is_none() => {
                ("charVarchar", "is padded, or has nested text of a limited length")
            }
            () if has("CURRENT_DEFAULT") && !is_given => {
                ("allowColumnDefaults", "has a default, and the job lacks it")
            }
            () if job.mode == SaveMode::Upsert && !is_given => {
                return Err(Error::invalid_argument(format!(
                    "an upsert replaces whole rows, and the job lacks the column `{name}`"
                ))
                .with_hint("give it every column of the table"));
            }
            () => continue,
        };
        return Err(lacking(feature, &format!("column `{name}` {why}")));
    }
    let replaces = matches!(job.mode, SaveMode::Overwrite | SaveMode::OverwritePartitions | SaveMode::Upsert);
    let is_upsert = job.mode == SaveMode::Upsert;
    for (feature, applies, why) in [
        (TableFeature::IcebergCompatV2, true, "it is kept readable as Iceberg"),
        (TableFeature::IcebergCompatV3, true, "it is kept readable as Iceberg"),
        (TableFeature::ChangeDataFeed, is_upsert, "an upsert would have to write change files"),
        (TableFeature::RowTracking, is_upsert, "an upsert would have to keep each row's id"),
    ] {
        if applies && table.is_feature_enabled(&feature) {
            return Err(lacking(feature.as_ref(), why));
        }
    }
    if replaces && table.is_feature_enabled(&TableFeature::AppendOnly) {
        return Err(Error::invalid_argument(
            "no row of the table may be replaced (the feature `appendOnly`)",
        )
        .with_hint("choose the mode append"));
    }
    Ok(())
}

/// The `n` of a column that was declared as `VARCHAR(n)`.
fn declared_length(field: &StructField) -> Option<usize> {
    let MetadataValue::String(declared) = field.metadata().get(DECLARED_TEXT)? else { return None };
    declared.strip_prefix("varchar(")?.strip_suffix(')')?.parse().ok()
}

fn constraint(name: &str, rule: &str, columns: &Columns) -> Result<Check> {
    // Spark's SQL gives these two another meaning than the standard's.
    let parsed = match rule.contains(['"', '\\']) {
        true => Err(Error::unsupported("it has a double quote or a backslash")),
        false => rule.parse::<Expr>().and_then(|rule| Predicate::new(rule, &columns.schema)),
    };
    let predicate = parsed.map_err(|why| {
        lacking(
            "checkConstraints",
            &format!("the constraint `{name}`, {rule}, cannot be checked: {}", why.message()),
        )
    })?;
    let broken = format!("a row breaks the constraint `{name}`: {rule}");
    // Unlike in SQL's standard, a null breaks it too.
    Ok(Box::new(move |batch| match predicate.evaluate(batch)?.true_count() == batch.num_rows() {
        true => Ok(()),
        false => Err(Error::invalid_data(&broken).with_hint("filter such rows out, or mend them")),
    }))
}

fn texts(batch: &RecordBatch, at: usize) -> impl Iterator<Item = &str> {
    let column = Some(batch.column(at)).filter(|column| *column.data_type() == Arrow::Utf8);
    column.into_iter().flat_map(|column| column.as_string::<i32>()).flatten()
}

fn no_longer_than(at: usize, most: usize) -> Check {
    Box::new(move |batch| {
        match texts(batch, at).any(|text| text.len() > most && text.chars().count() > most) {
            true => Err(Error::invalid_data(format!(
                "column `{}` is VARCHAR({most}) in the table, and a value is longer",
                batch.schema_ref().field(at).name()
            ))),
            false => Ok(()),
        }
    })
}

fn not_empty(at: usize) -> Check {
    Box::new(move |batch| match texts(batch, at).any(str::is_empty) {
        true => Err(Error::invalid_data(format!(
            "partition column `{}` has an empty text, which Delta would read back as null",
            batch.schema_ref().field(at).name()
        ))
        .with_hint("replace it with null or another text")),
        false => Ok(()),
    })
}
