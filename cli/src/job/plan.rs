//! From flags to a dataset. Steps apply in SQL's order: where, group, distinct, sort, pipe, limit,
//! checkpoint.

use overhand_sdk::{Error, ErrorKind, Expr, Location, Registry, Result, parse_schema};
use overhand_shuffle::{Dataset, Pipe, Place, Session};

use crate::arguments::{PipeArguments, RunArguments};
use crate::steps::{SelectList, parse_aggregates};

pub(crate) fn session(arguments: &RunArguments, registry: Registry) -> Result<Session> {
    let memory = usize::try_from(arguments.memory.as_u64()).unwrap_or(usize::MAX);
    let mut builder = Session::builder(registry)
        .memory(memory)
        .serializer(arguments.serializer)
        .shuffle_compression(arguments.shuffle_compression);
    if let Some(threads) = arguments.threads {
        builder = builder.threads(threads);
    }
    if !arguments.scratch.is_empty() {
        builder = builder.scratch(&arguments.scratch);
    }
    builder = arguments.attempts.into_iter().fold(builder, |builder, attempts| builder.attempts(attempts));
    arguments.history.iter().fold(builder, |builder, folder| builder.history(folder)).build()
}

/// Names the flag in an error, and says where to go with what it cannot do.
pub(super) fn flag(name: &'static str) -> impl Fn(Error) -> Error {
    move |error| match error.hint() {
        Some(hint) if error.kind() == ErrorKind::Unsupported || name == "--agg" => {
            let hint = format!("{hint}. For more, use `overhand sql`");
            error.at(name).with_hint(hint)
        }
        _ => error.at(name),
    }
}

pub(crate) fn steps(mut rows: Dataset, arguments: &RunArguments) -> Result<Dataset> {
    let RunArguments { select, shuffle_by, sort_by, group_by, agg, distinct, .. } = arguments;
    let groups = !group_by.is_empty() || !agg.is_empty();
    let reduces_or_sorts = groups || *distinct || !sort_by.is_empty();
    let (early_limit, late_limit) = if reduces_or_sorts || arguments.pipe.pipe.is_some() {
        (None, arguments.limit)
    } else {
        (arguments.limit, None)
    };

    if let Some(report) = &arguments.report {
        rows.check_side_outputs(&report.into()).map_err(flag("--report"))?;
    }
    if let Some(filter) = &arguments.filter {
        rows = rows.filter_sql(filter).map_err(flag("--where"))?;
    }
    if groups {
        let aggregates = agg
            .iter()
            .map(|text| parse_aggregates(text))
            .collect::<Result<Vec<_>>>()
            .map_err(flag("--agg"))?;
        (rows, _) = with_fields(rows, group_by).map_err(flag("--group-by"))?;
        rows = rows.group_by(group_by, aggregates.concat())?;
    }
    let list = SelectList::parse(select, &rows.schema()).map_err(flag("--select"))?;
    let is_last_shuffle = groups && !distinct && shuffle_by.is_empty() && sort_by.is_empty();
    let keys = || shuffle_by.iter().chain(sort_by.iter().map(|key| &key.column));
    let (mut rows, fields) = with_fields(rows, keys().filter(|key| list.names().all(|name| name != *key)))?;
    if !select.is_empty() && !is_last_shuffle {
        // Keys that are not selected are carried along as far as the shuffle.
        let input = rows.schema();
        let carried = keys().filter(|key| !distinct && input.fields().find(key).is_some());
        rows = list.apply(rows, carried).map_err(flag("--select"))?;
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
        rows = if is_last_shuffle { list.apply(rows, []) } else { rows.select(list.names()) }
            .map_err(flag("--select"))?;
    } else if !fields.is_empty() {
        rows = rows.drop(fields)?;
    }
    if let Some(command) = &arguments.pipe.pipe {
        rows =
            pipe(command, &arguments.pipe).and_then(|command| rows.pipe(command)).map_err(flag("--pipe"))?;
    }
    rows = late_limit.into_iter().fold(rows, Dataset::limit);
    let Some(place) = &arguments.checkpoint else { return Ok(rows) };
    check_apart(place, arguments)?;
    let options = arguments.checkpoint_option.iter();
    Ok(rows.lazy_checkpoint(options.fold(Place::new(place), |place, (key, value)| place.option(key, value))))
}

/// Adds a column for each key that is a nested field, such as `user.city`, and gives their names.
fn with_fields<'a>(
    mut rows: Dataset,
    keys: impl IntoIterator<Item = &'a String>,
) -> Result<(Dataset, Vec<&'a String>)> {
    let mut added = Vec::new();
    for key in keys {
        if let (None, Ok(field @ Expr::Field(..))) = (rows.schema().fields().find(key), key.parse()) {
            rows = rows.with_column(key, field)?;
            added.push(key);
        }
    }
    Ok((rows, added))
}

fn pipe(command: &str, arguments: &PipeArguments) -> Result<Pipe> {
    let words = shlex::split(command)
        .ok_or_else(|| Error::invalid_argument("a quote in the command is never closed"))?;
    let (program, rest) =
        words.split_first().ok_or_else(|| Error::invalid_argument("the command is empty"))?;
    if let Some(operator) = command.split_whitespace().find(|word| ["|", "&&", ">"].contains(word))
        && words.iter().any(|word| word == operator)
    {
        return Err(Error::invalid_argument(format!(
            "no shell runs the command, so `{operator}` would be an argument"
        ))
        .with_hint("write sh -c '…' for a shell, or quote it"));
    }
    let mut pipe = Pipe::new(program).args(rest).format(arguments.pipe_format.unwrap_or_default());
    pipe = arguments.pipe_env.iter().fold(pipe, |pipe, (name, value)| pipe.env(name, value));
    pipe = arguments.pipe_buffer.iter().fold(pipe, |pipe, size| pipe.buffer_bytes(size.as_u64() as usize));
    pipe =
        arguments.pipe_schema.as_deref().map(parse_schema).transpose()?.into_iter().fold(pipe, Pipe::schema);
    arguments.pipe_encoding.iter().try_fold(pipe, |pipe, label| pipe.encoding(label))
}

/// A checkpoint would replace an input that it holds, and be a stranger among an input's or output's files.
fn check_apart(checkpoint: &str, arguments: &RunArguments) -> Result<()> {
    let overlaps = |other: &&String| match (std::path::absolute(checkpoint), std::path::absolute(other)) {
        (Ok(own), Ok(other)) => own.starts_with(&other) || other.starts_with(&own),
        _ => false,
    };
    match arguments.input.inputs.iter().chain(&arguments.to).find(overlaps) {
        Some(other) => {
            Err(Error::invalid_argument(format!("--checkpoint and {} overlap", Location::from(other)))
                .with_hint("give the checkpoint a folder of its own"))
        }
        None => Ok(()),
    }
}
