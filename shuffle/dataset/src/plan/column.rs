//! A step that adds one column, or replaces it.

use std::fmt;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch};
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema};
use overhand_sdk::types::written_days;
use overhand_sdk::{Error, Projection, Result, column_index, type_name};
use overhand_shuffle_storage::internal::Digest;

use super::{Plan, Step};

#[derive(Clone)]
pub(crate) enum NewColumn {
    Expression(Projection),
    /// The column of this name, with this type.
    Cast(Field),
}

impl NewColumn {
    pub(crate) fn field(&self) -> &Field {
        match self {
            Self::Expression(projection) => projection.field(),
            Self::Cast(field) => field,
        }
    }

    pub(crate) fn reads(&self, column: &str) -> bool {
        match self {
            Self::Expression(projection) => projection.expr().columns().contains(column),
            Self::Cast(field) => field.name() == column,
        }
    }

    pub(crate) fn identity(&self) -> Result<Digest> {
        let name = self.field().name();
        Ok(match self {
            Self::Expression(projection) => {
                Digest::of(("column", name, Digest::of_serialized(projection.expr())?))
            }
            Self::Cast(_) => Digest::of(("cast", name)),
        })
    }

    pub(crate) fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let field = match self {
            Self::Expression(projection) => return projection.evaluate(batch),
            Self::Cast(field) => field,
        };
        let values = batch.column(column_index(batch.schema_ref(), field.name())?);
        let is_text = match values.data_type() {
            DataType::Dictionary(_, own) => own.is_string(),
            own => own.is_string(),
        };
        let values = match field.data_type() {
            DataType::Date32 if is_text => &written_days(values)?,
            _ => values,
        };
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(values, field.data_type(), &strict).map_err(|why| {
            let (name, to) = (field.name(), type_name(field.data_type()));
            Error::invalid_data(format!("cannot cast `{name}` to {to}: {}", Error::from(why).message()))
                .with_hint("filter those rows out first, or use try_cast in SQL")
        })
    }
}

impl Plan {
    pub(crate) fn with_column(&self, column: NewColumn) -> Result<Self> {
        let (mut fields, field) = (self.schema.fields().to_vec(), Arc::new(column.field().clone()));
        match self.schema.fields().find(field.name()) {
            Some(_) => {
                let at = column_index(&self.schema, field.name())?;
                fields[at] = field;
            }
            None => fields.push(field),
        }
        Ok(self.then(Step::Column(column), Arc::new(Schema::new(fields))))
    }
}

impl fmt::Display for NewColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expression(projection) => {
                write!(f, "Compute {} as {}", projection.expr(), self.field().name())
            }
            Self::Cast(field) => write!(f, "Cast {} to {}", field.name(), type_name(field.data_type())),
        }
    }
}
