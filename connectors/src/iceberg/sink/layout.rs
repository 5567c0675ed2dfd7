//! How a new table is partitioned, and how files are written for one that exists.

use iceberg::TableCreation;
use iceberg::spec::{PartitionSpec, SchemaRef, TableMetadata, Transform};
use overhand_sdk::arrow::array::{ArrayRef, AsArray, new_empty_array};
use overhand_sdk::arrow::datatypes::{Schema, TimestampMicrosecondType};
use overhand_sdk::types::is_uuid;
use overhand_sdk::{Error, JobId, Output, Result, column_index};

use crate::iceberg::catalog::Found;
use crate::iceberg::columns::{columns_of, schema_for};
use crate::iceberg::table::identity_fields;
use crate::iceberg::{iceberg_error, transforms};
use crate::lake::{Check, Layout, PartitionField, storable_schema};

/// What the user asks for: a column and a transform for each field.
pub(super) struct Partitioning {
    fields: Vec<(String, Transform)>,
    /// If not, the table may have transforms beside these columns.
    is_whole_spec: bool,
}

/// Whether Avro allows `name`, as it must that of a partition field.
fn is_plain(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_ascii_digit())
        && name.chars().all(|own| own.is_ascii_alphanumeric() || own == '_')
}

/// `shop`, `day(sold)` or `bucket(16, id)`, as in Spark.
fn parse_field(text: &str) -> Option<(String, Transform)> {
    let Some((function, arguments)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) else {
        return Some((text.to_owned(), Transform::Identity)).filter(|_| !text.is_empty());
    };
    let (size, column) =
        arguments.split_once(',').map_or((None, arguments), |(size, column)| (Some(size), column));
    let size =
        size.map(|size| size.trim().parse::<i32>().ok().filter(|size| *size > 0).map(i32::unsigned_abs));
    let transform = match (function.trim().to_lowercase().trim_end_matches('s'), size) {
        ("year", None) => Transform::Year,
        ("month", None) => Transform::Month,
        ("day", None) => Transform::Day,
        ("hour", None) => Transform::Hour,
        ("bucket", Some(count)) => Transform::Bucket(count?),
        ("truncate", Some(width)) => Transform::Truncate(width?),
        _ => return None,
    };
    Some((column.trim().to_owned(), transform))
}

impl Partitioning {
    pub(super) fn of(output: &Output) -> Result<Self> {
        let Some(spec) = output.options.get("partition_spec") else {
            let fields = output.partition_by.iter().map(|name| (name.clone(), Transform::Identity));
            return Ok(Self { fields: fields.collect(), is_whole_spec: false });
        };
        let mut is_within = false;
        let ends_field = |own: char| {
            is_within = own == '(' || (is_within && own != ')');
            own == ',' && !is_within
        };
        let fields =
            spec.split(ends_field).map(|field| parse_field(field.trim())).collect::<Option<Vec<_>>>();
        let fields = fields.ok_or_else(|| {
            Error::invalid_argument("option `partition_spec` must list columns and transforms")
                .with_hint("write it as: shop, day(sold), bucket(16, id); there are also year, month, hour and truncate(4, name)")
        })?;
        if let Some(name) =
            output.partition_by.iter().find(|name| !fields.contains(&(name.to_string(), Transform::Identity)))
        {
            return Err(Error::invalid_argument(format!(
                "option `partition_spec` lacks the partition column `{name}`"
            )));
        }
        Ok(Self { fields, is_whole_spec: true })
    }

    pub(super) fn creation(&self, name: String, job: &Schema) -> Result<TableCreation> {
        let columns = storable_schema(job)?;
        let schema = schema_for(columns.fields())?;
        let mut spec = PartitionSpec::builder(schema.clone());
        for (at, (column, transform)) in self.fields.iter().enumerate() {
            let column = columns.field(column_index(&columns, column)?).name();
            let stem = if is_plain(column) { column.clone() } else { format!("partition_{at}") };
            let name = match transform {
                Transform::Identity => stem,
                Transform::Bucket(_) => format!("{stem}_bucket"),
                Transform::Truncate(_) => format!("{stem}_trunc"),
                time => format!("{stem}_{time}"),
            };
            let unfit = |error| {
                Error::invalid_argument(format!(
                    "cannot partition by `{column}`: {}",
                    iceberg_error(error).message()
                ))
            };
            spec = spec.add_partition_field(column, name, *transform).map_err(unfit)?;
        }
        let spec = spec.build().map_err(iceberg_error)?.into_unbound();
        Ok(TableCreation::builder().name(name).schema(schema).partition_spec(spec).build())
    }

    /// Refuses a table that is partitioned in another way than was asked for.
    pub(super) fn check_against(&self, table: &TableMetadata) -> Result<()> {
        let name = |id| table.current_schema().name_by_field_id(id).unwrap_or_default().to_owned();
        let own =
            table.default_partition_spec().fields().iter().filter(|field| field.transform != Transform::Void);
        let own = Vec::from_iter(own.map(|field| (name(field.source_id), field.transform)));
        let compared =
            own.iter().filter(|(_, transform)| self.is_whole_spec || *transform == Transform::Identity);
        if self.fields.is_empty() || compared.eq(&self.fields) {
            return Ok(());
        }
        let own = Vec::from_iter(own.iter().map(|(column, transform)| format!("{transform} of {column}")));
        Err(Error::invalid_argument(format!(
            "the table is partitioned by {}",
            if own.is_empty() { "no column".into() } else { own.join(", ") }
        ))
        .with_hint("name no partitioning, and the table's is taken"))
    }
}

/// Where data files go, as the metadata names them.
pub(super) fn data_url(table: &TableMetadata) -> String {
    let own = table.properties().get("write.data.path").map(|url| url.trim_end_matches('/').to_owned());
    own.unwrap_or_else(|| format!("{}/data", table.location().trim_end_matches('/')))
}

fn digest_of(table: &TableMetadata, schema: &SchemaRef) -> Result<JobId> {
    let all = serde_json::json!([
        columns_of(schema, table)?.digest,
        table.default_partition_spec().fields(),
        data_url(table)
    ]);
    Ok(JobId::named(&all.to_string()))
}

pub(super) fn layout_of(table: &Found) -> Result<Layout> {
    let metadata = &table.metadata;
    let lacking = |what: String| {
        Error::unsupported(format!("the table can be read but not written: it has {what}"))
            .with_hint("write it with its own engine")
    };
    if metadata.properties().contains_key("encryption.key-id") {
        return Err(lacking("encryption".into()));
    }
    let columns = columns_of(metadata.current_schema(), metadata)?;
    let identities = || identity_fields(metadata.default_partition_spec(), &columns).map(|(_, name)| name);
    // The crate cannot put one into a manifest.
    if let Some(name) = identities().find(|name| columns.schema.field_with_name(name).is_ok_and(is_uuid)) {
        return Err(Error::unsupported(format!(
            "cannot write a table that is partitioned by the UUID `{name}`"
        ))
        .with_hint(format!("partition it by bucket(16, {name})")));
    }
    let checks = identities().map(without_early_fractions).collect();
    let field = |field: &iceberg::spec::PartitionField| {
        let (name, transform) = (field.name.clone(), field.transform);
        let column = columns.with_id(field.source_id).or((transform == Transform::Void).then_some(0));
        let column = column.ok_or_else(|| lacking(format!("a partition on a nested field, `{name}`")))?;
        // The crate would write a manifest that others cannot read.
        if !is_plain(&name) {
            return Err(lacking(format!("a partition field whose name Avro does not allow, `{name}`")));
        }
        transforms::apply(transform, &new_empty_array(columns.all[column].field.data_type()))?;
        let apply = move |values: &ArrayRef| transforms::apply(transform, values);
        Ok(PartitionField {
            name,
            column,
            transform: (transform != Transform::Identity).then(|| Box::new(apply) as _),
        })
    };
    Ok(Layout {
        table: table.places.root.name.clone(),
        partition: metadata.default_partition_spec().fields().iter().map(field).collect::<Result<_>>()?,
        columns,
        stores_partition_columns: true,
        checks,
        folder: table.places.of(&data_url(metadata))?,
        digest: digest_of(metadata, metadata.current_schema())?,
    })
}

/// The crate fails on an instant before 1970 that has a fraction of a second, if it is a partition.
fn without_early_fractions(name: String) -> Check {
    Box::new(move |batch| {
        let instants =
            batch.column_by_name(&name).and_then(|own| own.as_primitive_opt::<TimestampMicrosecondType>());
        let mut instants = instants.filter(|own| own.timezone().is_some()).into_iter().flatten().flatten();
        match instants.any(|micros| micros % 1_000_000 < 0) {
            true => Err(Error::unsupported(format!(
                "partition column `{name}` has a time before 1970 with a fraction of a second"
            ))
            .with_hint(format!("partition by day({name})"))),
            false => Ok(()),
        }
    })
}

/// The schema that a job's files were written with. It may be an earlier one, since columns are found by their ids.
pub(super) fn schema_followed(table: &Found, layouts: &[JobId]) -> Result<SchemaRef> {
    let metadata = &table.metadata;
    let current = metadata.current_schema();
    let lacks_required = |schema: &SchemaRef| {
        let is_new = |field: &&iceberg::spec::NestedFieldRef| {
            schema.field_by_id(field.id).is_none_or(|own| !own.required)
        };
        current.as_struct().fields().iter().filter(is_new).any(|field| field.required)
    };
    for schema in
        [current].into_iter().chain(metadata.schemas_iter()).filter(|schema| !lacks_required(schema))
    {
        let digest = digest_of(metadata, schema)?;
        if layouts.iter().all(|layout| *layout == digest) {
            return Ok(schema.clone());
        }
    }
    Err(Error::invalid_data(
        "another writer has changed the table's columns or partitions since this job began",
    )
    .with_hint("run the job again"))
}
