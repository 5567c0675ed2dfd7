//! The steps that take two datasets, and the types that their columns meet in.

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::{Error, Result, column_index, numeric_text};

use super::Dataset;
use crate::join::{JoinKey, JoinKind, Joiner};
use crate::plan::{Join, Plan, Step};

impl Dataset {
    /// Its rows and then those of `other`, as SQL's `UNION ALL`. Columns are matched by name.
    pub fn union(self, other: Self) -> Result<Self> {
        self.check_session(&other)?;
        let names = |dataset: &Self| {
            Vec::from_iter(dataset.plan.schema.fields().iter().map(|field| field.name().clone()))
        };
        let lacking = |own: &Self, other: &Self| {
            names(other).into_iter().find(|name| own.plan.schema.index_of(name).is_err())
        };
        if let Some(name) = lacking(&self, &other).or(lacking(&other, &self)) {
            return Err(Error::invalid_argument(format!("only one side of the union has a column `{name}`"))
                .with_hint("select the same columns on both"));
        }
        let other = other.select(names(&self))?;
        let common = |(own, theirs): (&Arc<Field>, &Arc<Field>)| {
            let field = own.as_ref().clone().with_data_type(common_type(own, theirs)?);
            Ok(field.with_nullable(own.is_nullable() || theirs.is_nullable()))
        };
        let fields = self.plan.schema.fields().iter().zip(other.plan.schema.fields()).map(common);
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        // A loop of unions stays one step.
        let inputs = [&self.plan, &other.plan].into_iter().flat_map(|plan| match plan.step {
            Step::Union => plan.inputs.clone(),
            _ => vec![plan.current()],
        });
        let inputs = inputs.map(|plan| converted(&plan, schema.clone())).collect();
        Ok(Self { plan: Plan::new(Step::Union, inputs, schema), ..self })
    }

    /// Joins it with `right` where all `keys` are equal. A key is a name that both have, or a pair of names.
    ///
    /// The result has the left columns and then the right ones. A key of one name comes once. A side that
    /// fits the [broadcast limit](crate::SessionBuilder::broadcast_limit) goes into a hash table. Otherwise both
    /// are shuffled and sorted, unless they are so already, and spill as they need to.
    pub fn join(
        self,
        right: Self,
        keys: impl IntoIterator<Item = impl Into<JoinKey>>,
        kind: JoinKind,
    ) -> Result<Self> {
        self.check_session(&right)?;
        let keys: Vec<JoinKey> = keys.into_iter().map(Into::into).collect();
        if keys.is_empty() {
            return Err(Error::invalid_argument("a join needs at least one key"));
        }
        let sides = [&self.plan, &right.plan];
        let mut fields = sides.map(|side| side.schema.fields().to_vec());
        // A column in several keys carries a wider type from one to the next.
        for JoinKey([left, right]) in std::iter::repeat_n(&keys, keys.len()).flatten() {
            let places = [column_index(&sides[0].schema, left)?, column_index(&sides[1].schema, right)?];
            numeric_text::refuse(&fields[0][places[0]]).and(numeric_text::refuse(&fields[1][places[1]]))?;
            let common = common_type(&fields[0][places[0]], &fields[1][places[1]])?;
            for (fields, at) in fields.iter_mut().zip(places) {
                fields[at] = Arc::new(fields[at].as_ref().clone().with_data_type(common.clone()));
            }
        }
        let inputs: Vec<_> = sides
            .iter()
            .zip(fields)
            .map(|(side, fields)| converted(side, Arc::new(Schema::new(fields))))
            .collect();
        let joiner = Arc::new(Joiner::new(kind, keys, [&inputs[0].schema, &inputs[1].schema])?);
        let schema = joiner.schema.clone();
        Ok(Self { plan: Plan::new(Step::Join(Join { joiner, partitions: None }), inputs, schema), ..self })
    }

    fn check_session(&self, other: &Self) -> Result<()> {
        match Arc::ptr_eq(&self.session.0, &other.session.0) {
            true => Ok(()),
            false => Err(Error::invalid_argument("the two datasets belong to different sessions")),
        }
    }
}

fn converted(plan: &Plan, schema: SchemaRef) -> Plan {
    if plan.schema.fields() == schema.fields() { plan.current() } else { plan.then(Step::Convert, schema) }
}

/// The type that holds every value of both exactly.
fn common_type(left: &Field, right: &Field) -> Result<DataType> {
    fn values(data_type: &DataType) -> &DataType {
        if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
    }
    let fits_64_bits = |data_type: &DataType| data_type.is_integer() && *data_type != DataType::UInt64;
    match (values(left.data_type()), values(right.data_type())) {
        _ if left.data_type() == right.data_type() => Ok(left.data_type().clone()),
        (a, b) if a == b || (a.is_string() && b.is_string()) => Ok(a.clone()),
        (a, b) if fits_64_bits(a) && fits_64_bits(b) => Ok(DataType::Int64),
        (DataType::Null, known) | (known, DataType::Null) => Ok(known.clone()),
        (a, b) => {
            let (a, b) = overhand_sdk::types::contrasted(a, b);
            let message =
                format!("`{}` is {a} on the left, but `{}` is {b} on the right", left.name(), right.name());
            Err(Error::invalid_argument(message).with_hint("read both with one type, or cast one"))
        }
    }
}
