//! The steps that choose, add and change columns.

use std::sync::Arc;

use overhand_sdk::arrow::compute::can_cast_types;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema};
use overhand_sdk::{Error, Expr, Projection, Result, column_index, type_name};

use super::{Dataset, names};
use crate::plan::{NewColumn, Step};

impl Dataset {
    /// Keeps these columns, in this order.
    pub fn select(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        Ok(Self { plan: self.plan.select(names(columns))?, ..self })
    }

    /// Calls the column `from` `to`.
    pub fn rename(self, from: &str, to: &str) -> Result<Self> {
        let (at, mut fields) = (column_index(&self.plan.schema, from)?, self.plan.schema.fields().to_vec());
        fields[at] = Arc::new(fields[at].as_ref().clone().with_name(to));
        let schema = Arc::new(Schema::new(fields));
        column_index(&schema, to)?;
        Ok(self.then(Step::Convert, schema))
    }

    /// Leaves these columns out.
    pub fn drop(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let (dropped, schema) = (names(columns), self.schema());
        dropped.iter().try_for_each(|name| column_index(&schema, name).map(|_| ()))?;
        self.select(schema.fields().iter().map(|field| field.name()).filter(|name| !dropped.contains(name)))
    }

    /// Adds the column `name` at the end, or replaces it in its place. SQL's text parses into an [`Expr`].
    ///
    /// Integers are calculated as `BIGINT`, and decimals in 38 digits. Overflow is an error.
    #[doc(alias = "withColumn")]
    pub fn with_column(self, name: &str, values: Expr) -> Result<Self> {
        let column = NewColumn::Expression(Projection::new(name, values, &self.plan.schema)?);
        Ok(Self { plan: self.plan.with_column(column)?, ..self })
    }

    /// Gives `column` the type `to`. A value that does not parse or fit is an error, and never a null.
    /// A fraction is cut off of a float that becomes an integer.
    pub fn cast(self, column: &str, to: DataType) -> Result<Self> {
        let from = self.plan.schema.field(column_index(&self.plan.schema, column)?);
        if *from.data_type() == to {
            return Ok(self);
        }
        // Its bytes are no text, though some could pass for it.
        if !can_cast_types(from.data_type(), &to) || overhand_sdk::types::is_uuid(from) {
            let (from, to) = (overhand_sdk::types::type_name_of(from), type_name(&to));
            return Err(Error::invalid_argument(format!("cannot cast `{column}` from {from} to {to}")));
        }
        if (from.data_type().is_numeric() && to.is_temporal())
            || (from.data_type().is_temporal() && to.is_numeric())
        {
            return Err(Error::invalid_argument(format!(
                "a cast of `{column}` would have to guess the unit of time"
            ))
            .with_hint("in SQL, use to_timestamp_seconds, to_timestamp_millis or to_unixtime"));
        }
        Ok(Self { plan: self.plan.with_column(NewColumn::Cast(Field::new(column, to, true)))?, ..self })
    }
}
