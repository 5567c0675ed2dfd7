//! An expression whose values become a column.

use super::Expr;
use super::predicate::{bind, evaluate};
use crate::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use crate::arrow::compute::{CastOptions, cast_with_options, is_null, nullif};
use crate::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, SchemaRef};
use crate::{Error, ErrorKind, Result, column_index, type_name, unknown_name};

/// An expression of any type, whose names and types have been checked.
#[derive(Debug, Clone)]
pub struct Projection {
    expr: Expr,
    field: Field,
}

impl Projection {
    /// Checks `expr` against `schema`. Its column is called `name`.
    pub fn new(name: &str, expr: Expr, schema: &SchemaRef) -> Result<Self> {
        let empty = RecordBatch::new_empty(schema.clone());
        let expr = bind(expr, &empty, 0)?;
        let field = match &expr {
            Expr::Column(own) => schema.field(column_index(schema, own)?).clone(),
            Expr::Field(inner, own) => field_of(inner, own, &empty)?.0,
            _ => Field::new(name, narrowed(evaluate(&expr, &empty)?.data_type(), &expr, schema), true),
        };
        Ok(Self { expr, field: field.with_name(name) })
    }

    /// The expression, with its constants coerced.
    pub fn expr(&self) -> &Expr {
        &self.expr
    }

    /// Its column.
    pub fn field(&self) -> &Field {
        &self.field
    }

    /// Its value in each row. `batch` needs only the columns that it reads.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        match &self.expr {
            Expr::Column(name) => Ok(batch.column(column_index(batch.schema_ref(), name)?).clone()),
            Expr::Field(inner, name) => Ok(field_of(inner, name, batch)?.1),
            expr => {
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                cast_with_options(&evaluate(expr, batch)?, self.field.data_type(), &strict).map_err(|_| {
                    let message = format!("`{expr}` does not fit {}", type_name(self.field.data_type()));
                    Error::new(ErrorKind::Overflow, message).with_hint("cast its columns to DOUBLE first")
                })
            }
        }
    }
}

/// Decimals are calculated in 76 digits, but few other programs read more than 38.
fn narrowed(calculated: &DataType, expr: &Expr, schema: &SchemaRef) -> DataType {
    let is_wide = |name| {
        schema.field_with_name(name).is_ok_and(|own| matches!(own.data_type(), DataType::Decimal256(..)))
    };
    match calculated {
        DataType::Decimal256(_, scale @ ..=38) if !expr.columns().into_iter().any(is_wide) => {
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale)
        }
        other => other.clone(),
    }
}

/// The field `name` of the struct `inner`. It is null where the struct is.
pub(super) fn field_of(inner: &Expr, name: &str, batch: &RecordBatch) -> Result<(Field, ArrayRef)> {
    let values = evaluate(inner, batch)?;
    let structs = values.as_struct_opt().ok_or_else(|| {
        Error::invalid_argument(format!(
            "`{inner}` is {}, which has no fields",
            type_name(values.data_type())
        ))
        .with_hint("put a name that has a dot in \"double quotes\"")
    })?;
    let (at, field) = structs
        .fields()
        .find(name)
        .ok_or_else(|| unknown_name("field", name, structs.column_names()).at(format_args!("`{inner}`")))?;
    let column = match structs.null_count() {
        0 => structs.column(at).clone(),
        // These two layouts have no bitmap for `nullif` to set.
        _ if matches!(field.data_type(), DataType::RunEndEncoded(..) | DataType::Union(..)) => {
            return Err(Error::unsupported(format!("`{inner}.{name}` is a union or is run-end encoded"))
                .with_hint(format!("keep the rows where `{inner} IS NOT NULL` first")));
        }
        _ => nullif(structs.column(at), &is_null(structs)?)?,
    };
    Ok((field.as_ref().clone().with_nullable(true), column))
}
