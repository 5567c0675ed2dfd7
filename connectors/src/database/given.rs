//! A table that has columns of its own, read with a given schema.

use overhand_sdk::arrow::datatypes::{Field, SchemaRef};
use overhand_sdk::futures::StreamExt;
use overhand_sdk::{
    BatchStream, Expr, Input, Result, ScanAggregate, ScanPlan, ScanPlanner, ScanRequest, Split, Support,
    Table, Value, async_trait, column_index,
};

use crate::columns::convert::adapt;

struct Given {
    own: Box<dyn ScanPlanner>,
    schema: SchemaRef,
    /// For each given column, the table's.
    positions: Vec<usize>,
}

/// `own`, with the columns of the input's schema if it has one. They are found by name, and no value is cut.
pub(crate) fn table_of(own: impl ScanPlanner + 'static, input: &Input) -> Result<Table> {
    let found = own.schema();
    let Some(schema) = input.schema.clone().filter(|given| given.fields() != found.fields()) else {
        return Ok(Table::new(own));
    };
    let positions = schema.fields().iter().map(|field| column_index(&found, field.name()));
    let positions = positions.collect::<Result<_>>().map_err(|error| error.at(&input.location))?;
    Ok(Table::new(Given { own: Box::new(own), schema, positions }))
}

impl Given {
    /// Whether the server compares the column as its given type does.
    fn is_alike(&self, name: &str) -> bool {
        let is_alike = |given: &Field, own: &Field| {
            let (a, b) = (given.data_type(), own.data_type());
            (a == b || a.is_string() && b.is_string())
                && (own.metadata().is_empty() || own.metadata() == given.metadata())
        };
        let own = self.own.schema();
        self.schema
            .field_with_name(name)
            .ok()
            .zip(own.field_with_name(name).ok())
            .is_some_and(|(a, b)| is_alike(a, b))
    }

    fn own_request(&self, request: &ScanRequest) -> Result<ScanRequest> {
        let mut own = request.clone();
        own.columns = request.columns.iter().map(|at| self.positions[*at]).collect();
        own.columns.sort_unstable();
        own.schema = self.own.schema().project(&own.columns)?.into();
        Ok(own)
    }
}

#[async_trait]
impl ScanPlanner for Given {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn live_place(&self) -> Option<String> {
        self.own.live_place()
    }

    fn support(&self, filter: &Expr) -> Support {
        let is_alike = filter.columns().into_iter().all(|name| self.is_alike(name));
        if is_alike { self.own.support(filter) } else { Support::Unsupported }
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let mut plan = self.own.plan(&self.own_request(request)?).await?;
        // These speak of the table's own types.
        plan.statistics.columns.clear();
        (plan.ordering, plan.partitioning, plan.is_sorted) = (Vec::new(), Vec::new(), false);
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let (batches, schema) =
            (self.own.read(split, &self.own_request(request)?).await?, request.schema.clone());
        Ok(batches.map(move |batch| adapt(&batch?, &schema)).boxed())
    }

    async fn aggregate(
        &self,
        aggregates: &[ScanAggregate],
        request: &ScanRequest,
    ) -> Result<Option<Vec<Value>>> {
        match aggregates.iter().filter_map(ScanAggregate::column).all(|name| self.is_alike(name)) {
            true => self.own.aggregate(aggregates, &self.own_request(request)?).await,
            false => Ok(None),
        }
    }
}
