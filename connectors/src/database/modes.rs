//! What the save modes mean for a table.

use overhand_sdk::{Begin, Error, ErrorKind, Options, Result, SaveMode, Sink, WriteJob, column_index};

/// Whether `job` has anything to do, given that its output exists. The error says `what` does.
pub(crate) fn where_output_exists(sink: &dyn Sink, job: &WriteJob, what: &str) -> Result<Begin> {
    match job.mode {
        SaveMode::Ignore => Ok(Begin::Skip),
        SaveMode::Error => {
            let overwrite = if sink.supports(SaveMode::Overwrite) { "overwrite, " } else { "" };
            Err(Error::new(ErrorKind::AlreadyExists, what)
                .with_hint(format!("choose the mode {overwrite}append, upsert or ignore")))
        }
        _ => Ok(Begin::Write),
    }
}

/// The modes of a store that cannot swap old rows for new ones at once. An overwrite that failed would lose both.
pub(crate) fn only_adds(mode: SaveMode) -> bool {
    matches!(mode, SaveMode::Error | SaveMode::Append | SaveMode::Ignore | SaveMode::Upsert)
}

/// Where the job's key is among its columns. In a mode that has none, the option `key_columns` may name one.
pub(crate) fn key_of(job: &WriteJob, options: &Options) -> Result<Vec<usize>> {
    let names =
        if job.key.is_empty() { super::address::names(options, "key_columns") } else { job.key.clone() };
    names.iter().map(|name| column_index(&job.schema, name)).collect()
}

pub(crate) fn null_in_key(column: &str) -> Error {
    Error::invalid_data(format!("the key's column `{column}` has a null"))
        .with_hint("leave those rows out, or fill it in")
}
