//! Ruling out stretches of a row group by its page index.

use std::collections::BTreeSet;

use overhand_sdk::arrow::datatypes::Schema;
use overhand_sdk::{Estimate, Filter, Statistics};
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};

use super::footer::Footer;
use super::statistics::page_statistics;

/// The rows of `group` that may pass `filter`, whose columns are `tested`. `None` if any may.
pub(super) fn selection(
    footer: &Footer,
    group: usize,
    filter: &Filter,
    tested: &Schema,
) -> Option<RowSelection> {
    let rows = u64::try_from(footer.metadata().row_group(group).num_rows()).ok()?;
    let columns = tested
        .fields()
        .iter()
        .filter_map(|field| Some((field.name(), page_statistics(footer, field, group)?)));
    let columns: Vec<_> = columns.collect();
    // Columns break their pages at different rows, so each stretch lies within one page of each.
    let starts = columns.iter().flat_map(|(_, pages)| pages).map(|page| page.rows.start);
    let edges: Vec<u64> = starts.chain([0, rows]).collect::<BTreeSet<_>>().into_iter().collect();
    let judge = |edges: &[u64]| {
        let (len, mut statistics) = (edges[1] - edges[0], Statistics::default());
        statistics.rows = Estimate::Exact(len);
        for (name, pages) in &columns {
            let page = &pages[pages.partition_point(|page| page.rows.end <= edges[0])];
            let mut figures = page.figures.clone();
            figures.nulls = match figures.nulls {
                Estimate::Exact(0) => Estimate::Exact(0),
                Estimate::Exact(nulls) if nulls == page.rows.end - page.rows.start => Estimate::Exact(len),
                _ => Estimate::Unknown,
            };
            statistics.columns.insert((*name).clone(), figures);
        }
        RowSelector { row_count: len as usize, skip: !filter.may_match(&statistics) }
    };
    let selectors: Vec<_> = edges.windows(2).map(judge).collect();
    selectors.iter().any(|selector| selector.skip).then(|| selectors.into())
}
