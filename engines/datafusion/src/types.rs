//! What plans need to know of columns and their types.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::PhysicalExpr;
use overhand_sdk::column_index;

use crate::error::to_engine;

pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        plain => plain,
    }
}

/// Whether DataFusion and Overhand put values of this type in the same order.
pub(crate) fn sorts_alike(data_type: &DataType) -> bool {
    !value_type(data_type).is_floating() && !value_type(data_type).is_nested()
}

/// The position of the column that `expr` is, if it is one.
pub(crate) fn index_of(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

/// A join's columns may differ only in their tables, which stored columns do not have.
pub(crate) fn check_names(schema: &Schema) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    let twice = schema.fields().iter().find(|field| !seen.insert(field.name()));
    twice.map_or(Ok(()), |field| column_index(schema, field.name()).map(drop).map_err(to_engine))
}
