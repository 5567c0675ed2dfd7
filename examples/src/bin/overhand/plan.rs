//! From flags to a dataset. Steps apply in SQL's order: where, group, distinct, sort, limit.

use overhand_sdk::{Error, Result};
use overhand_shuffle::{Dataset, Session};

use crate::aggregates;
use crate::arguments::RunArguments;

pub(crate) fn session(arguments: &RunArguments) -> Result<Session> {
    let memory = usize::try_from(arguments.memory.as_u64()).unwrap_or(usize::MAX);
    let mut builder =
        Session::builder(overhand_etl::registry()).memory(memory).serializer(arguments.serializer);
    if let Some(threads) = arguments.threads {
        builder = builder.threads(threads);
    }
    if !arguments.scratch.is_empty() {
        builder = builder.scratch(&arguments.scratch);
    }
    builder.build()
}

pub(crate) fn steps(mut rows: Dataset, arguments: &RunArguments) -> Result<Dataset> {
    let RunArguments { select, shuffle_by, sort_by, group_by, agg, distinct, .. } = arguments;
    let flag = |name: &'static str| move |error: Error| error.at(name);
    let groups = !group_by.is_empty() || !agg.is_empty();
    let reduces_or_sorts = groups || *distinct || !sort_by.is_empty();
    let (early_limit, late_limit) =
        if reduces_or_sorts { (None, arguments.limit) } else { (arguments.limit, None) };

    if let Some(filter) = &arguments.filter {
        rows = rows.filter_sql(filter).map_err(flag("--where"))?;
    }
    if groups {
        let aggregates = agg.iter().map(|text| aggregates::parse(text)).collect::<Result<Vec<_>>>()?;
        rows = rows.group_by(group_by, aggregates.concat())?;
    }
    if !select.is_empty() {
        // Keys that are not selected are carried along as far as the shuffle.
        let keys = shuffle_by.iter().chain(sort_by.iter().map(|key| &key.column)).filter(|_| !distinct);
        let mut seen = std::collections::HashSet::new();
        if let Some(twice) = select.iter().find(|name| !seen.insert(*name)) {
            return Err(Error::invalid_argument(format!("--select names `{twice}` twice")));
        }
        let is_last_shuffle = groups && !distinct && shuffle_by.is_empty() && sort_by.is_empty();
        if !is_last_shuffle {
            rows = rows.select(select.iter().chain(keys.filter(|name| seen.insert(name))))?;
        }
    }
    rows = early_limit.into_iter().fold(rows, Dataset::limit);
    if *distinct {
        rows = rows.distinct()?;
    }
    rows = match (shuffle_by.is_empty(), sort_by.is_empty()) {
        (false, true) => rows.repartition_by(shuffle_by).map_err(flag("--shuffle-by"))?,
        (false, false) => {
            let shuffled = rows.repartition_by(shuffle_by).map_err(flag("--shuffle-by"))?;
            shuffled.sort_within_partitions(sort_by.clone()).map_err(flag("--sort-by"))?
        }
        (true, false) => rows.sort(sort_by.clone()).map_err(flag("--sort-by"))?,
        (true, true) => rows,
    };
    if let Some(partitions) = arguments.partitions {
        let has_shuffled = reduces_or_sorts || !shuffle_by.is_empty();
        rows = if has_shuffled { rows.partitions(partitions) } else { rows.repartition(partitions) }
            .map_err(flag("--partitions"))?;
    }
    if !select.is_empty() {
        rows = rows.select(select).map_err(flag("--select"))?;
    }
    Ok(late_limit.into_iter().fold(rows, Dataset::limit))
}
