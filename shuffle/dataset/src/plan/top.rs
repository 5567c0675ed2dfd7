//! A limit over a sort, which needs only the first rows.

use super::{Distribution, Exchange, Plan, Step};

/// One task sorts the rows that are kept. For more of them, a shuffle that all tasks share is better.
const MAX_ROWS: usize = 100_000;

pub(crate) struct Top {
    pub(crate) rows: usize,
    pub(crate) sort: Plan,
    pub(crate) exchange: Exchange,
    /// The steps from the sort to the limit, which keep every row.
    pub(crate) between: Vec<Plan>,
}

impl Top {
    pub(crate) fn of(limit: &Plan) -> Option<Self> {
        let Step::Limit(rows @ ..=MAX_ROWS) = limit.step else { return None };
        let (mut sort, mut between) = (&limit.inputs[0], Vec::new());
        while matches!(sort.step, Step::Select(_) | Step::Convert) {
            between.insert(0, sort.clone());
            sort = &sort.inputs[0];
        }
        match &sort.step {
            Step::Exchange(exchange @ Exchange { by: Distribution::Range, aggregation: None, .. }) => {
                Some(Self { rows, sort: sort.clone(), exchange: exchange.clone(), between })
            }
            _ => None,
        }
    }
}
