//! Ruling out manifests and files by their partitions. A filter on columns is projected onto a spec's fields.

use iceberg::spec::{Datum, ManifestFile, PartitionSpec, PrimitiveType, Schema, Transform};
use overhand_sdk::{ColumnStatistics, CompareOp, Estimate, Filter, Statistics, Value};

use super::transforms;
use super::values::bound_of;
use crate::lake::{Column, Columns, array_of};

pub(super) struct PartitionFilter {
    /// It names each field by its position.
    filter: Filter,
    /// `None` where a field's source is no column of the schema.
    types: Vec<Option<PrimitiveType>>,
}

impl PartitionFilter {
    /// Passes every partition that has a row which passes `filter`.
    pub(super) fn new(filter: &Filter, spec: &PartitionSpec, schema: &Schema, columns: &Columns) -> Self {
        let type_of = |field: &iceberg::spec::PartitionField| {
            let result =
                field.transform.result_type(&schema.field_by_id(field.source_id)?.field_type).ok()?;
            result.as_primitive_type().cloned()
        };
        Self { filter: project(filter, spec, columns), types: spec.fields().iter().map(type_of).collect() }
    }

    pub(super) fn allows_manifest(&self, manifest: &ManifestFile) -> bool {
        let mut statistics = Statistics::default();
        for (at, (summary, own)) in manifest.partitions.iter().flatten().zip(&self.types).enumerate() {
            let Some(own) = own else { continue };
            let bound = |bytes: Option<&[u8]>| {
                let value =
                    bytes.and_then(|bytes| bound_of(&Datum::try_from_bytes(bytes, own.clone()).ok()?));
                value.map_or(Estimate::Unknown, Estimate::Estimated)
            };
            let may_have_nan = matches!(own, PrimitiveType::Float | PrimitiveType::Double)
                && summary.contains_nan != Some(false);
            let mut figures = ColumnStatistics::default();
            figures.min = bound(summary.lower_bound.as_ref().map(|bytes| &bytes[..]));
            figures.max =
                bound(summary.upper_bound.as_ref().map(|bytes| &bytes[..]).filter(|_| !may_have_nan));
            figures.nulls = if summary.contains_null { Estimate::Unknown } else { Estimate::Exact(0) };
            statistics.columns.insert(at.to_string(), figures);
        }
        self.filter.may_match(&statistics)
    }

    pub(super) fn allows(&self, partition: &[Value]) -> bool {
        let mut statistics = Statistics::default();
        statistics.rows = Estimate::Exact(1);
        for (at, value) in partition.iter().enumerate() {
            let mut figures = ColumnStatistics::default();
            figures.nulls = Estimate::Exact((*value == Value::Null).into());
            (figures.min, figures.max) = (Estimate::Exact(value.clone()), Estimate::Exact(value.clone()));
            statistics.columns.insert(at.to_string(), figures);
        }
        self.filter.may_match(&statistics)
    }
}

fn project(filter: &Filter, spec: &PartitionSpec, columns: &Columns) -> Filter {
    let each = |terms: &[Filter]| terms.iter().map(|term| project(term, spec, columns)).collect();
    let name = match filter {
        Filter::And(terms) => return Filter::And(each(terms)),
        Filter::Or(terms) => return Filter::Or(each(terms)),
        Filter::Compare(name, ..) | Filter::In(name, _) | Filter::IsNull(name) | Filter::IsNotNull(name) => {
            name
        }
        _ => return Filter::And(Vec::new()),
    };
    let projected = spec.fields().iter().enumerate().filter_map(|(at, field)| {
        let column =
            Some(&columns.all[columns.with_id(field.source_id)?]).filter(|column| column.name() == name)?;
        project_term(filter, at.to_string(), field.transform, column)
    });
    Filter::And(projected.collect())
}

/// `None` if it says nothing of the field.
fn project_term(term: &Filter, field: String, transform: Transform, column: &Column) -> Option<Filter> {
    let transformed = |value: &Value| {
        if transform == Transform::Identity {
            return Some(value.clone());
        }
        let result = transforms::apply(transform, &array_of(value, column.field.data_type()).ok()?).ok()?;
        let is_time = !matches!(transform, Transform::Bucket(_) | Transform::Truncate(_));
        // Old writers put times before 1970 one partition too late.
        Value::from_array(&result, 0)
            .filter(|own| !is_time || !matches!(own, Value::Int(..0) | Value::Date(..0)))
    };
    Some(match (term, transform) {
        (_, Transform::Void | Transform::Unknown) => return None,
        (Filter::IsNull(_), _) => Filter::IsNull(field),
        (Filter::IsNotNull(_), _) => Filter::IsNotNull(field),
        (Filter::In(_, values), _) => {
            Filter::In(field, values.iter().map(transformed).collect::<Option<_>>()?)
        }
        (Filter::Compare(_, op, value), _) => {
            let op = match (op, transform) {
                (CompareOp::Eq, _) | (_, Transform::Identity) => *op,
                (_, Transform::Bucket(_)) => return None,
                (CompareOp::Lt | CompareOp::LtEq, _) => CompareOp::LtEq,
                (CompareOp::Gt | CompareOp::GtEq, _) => CompareOp::GtEq,
                _ => return None,
            };
            Filter::Compare(field, op, transformed(value)?)
        }
        _ => return None,
    })
}
