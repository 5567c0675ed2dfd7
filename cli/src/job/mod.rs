//! The subcommands that read an input: from arguments to a dataset, and from there to its output.

mod inputs;
mod plan;
mod print;
mod progress;
mod summary;

use std::path::Path;

use overhand_sdk::{CommitOutcome, Output, Registry, Result};
use overhand_shuffle::{Dataset, Session};

use crate::arguments::{HeadArguments, InputArguments, LookArguments, RunArguments};
use crate::describe::Profile;
use crate::steps::SelectList;
use crate::terminal::{self, INTERRUPTED, OUTCOME_UNKNOWN, interrupt, unless_interrupted};
use inputs::Inputs;

pub(crate) async fn schema(arguments: InputArguments, registry: Registry) -> Result<()> {
    let inputs = unless_interrupted(Inputs::gather(&arguments, &std::env::temp_dir())).await?;
    let table = registry.open(inputs.input()).await;
    let table = table.map_err(|error| inputs.explain(error))?;
    inputs.warn(table.warnings());
    print::schema(&table.schema())
}

pub(crate) async fn head(arguments: HeadArguments, registry: Registry) -> Result<()> {
    // A second task would read a split whose rows are not shown.
    let session = Session::builder(registry).threads(1).build()?;
    let (rows, inputs) = look_at(&session, &arguments.look).await?;
    let batches =
        rows.clone().limit(arguments.rows).collect().await.map_err(|error| inputs.explain(error))?;
    terminal::table(&rows.schema(), &batches)
}

pub(crate) async fn describe(arguments: LookArguments, registry: Registry) -> Result<()> {
    terminal::set_quiet(arguments.input.quiet);
    let session = Session::new(registry)?;
    let (rows, inputs) = look_at(&session, &arguments).await?;
    let (mut profile, bar) = (Profile::new(&rows.schema()), progress::Bar::start(&session));
    let outcome = rows.for_each(|batch| tokio::task::block_in_place(|| profile.add(&batch))).await;
    bar.stop().await;
    summary::warn(&outcome.map_err(|error| inputs.explain(error))?);
    profile.print()
}

async fn look_at(session: &Session, arguments: &LookArguments) -> Result<(Dataset, Inputs)> {
    let (mut rows, inputs) = read(session, &arguments.input, &std::env::temp_dir()).await?;
    if let Some(filter) = &arguments.filter {
        rows = rows.filter_sql(filter).map_err(plan::flag("--where"))?;
    }
    if !arguments.select.is_empty() {
        let selected =
            SelectList::parse(&arguments.select, &rows.schema()).and_then(|list| list.apply(rows, []));
        rows = selected.map_err(plan::flag("--select"))?;
    }
    Ok((rows, inputs))
}

pub(crate) async fn explain(arguments: RunArguments, registry: Registry) -> Result<()> {
    let (_session, dataset, _inputs) = unless_interrupted(open(&arguments, registry)).await?;
    let destination =
        arguments.output().map_or("standard output".to_owned(), |output| output.location.to_string());
    terminal::text(&format!("{}\nWrite to {destination}\n", dataset.explain().await?))
}

pub(crate) async fn run(arguments: RunArguments, registry: Registry) -> Result<()> {
    arguments
        .report
        .as_deref()
        .map(|path| summary::check_report_path(path, arguments.to.as_deref()))
        .transpose()?;
    let (session, dataset, inputs) = unless_interrupted(open(&arguments, registry)).await?;
    let output = arguments.output();
    let interrupts = tokio::spawn(cancel_on_interrupt(session.clone(), output.clone()));
    let bar = progress::Bar::start(&session);
    let outcome = match &output {
        Some(output) => dataset.write(output.clone()).await,
        None => print::rows(dataset, &arguments, &bar).await,
    };
    bar.stop().await;
    // It holds the session, whose scratch folders go only with its last holder.
    interrupts.abort();
    let _ = interrupts.await;
    let report = outcome.map_err(|error| inputs.explain(error))?;
    terminal::remark(&summary::summary(&report));
    summary::warn(&report);
    let reported = arguments.report.as_deref().map_or(Ok(()), |path| summary::write_report(&report, path));
    match output.is_some() && (!report.skipped || report.was_committed_before) {
        true => {
            reported.map_err(|error| error.at("the report").with_commit_outcome(CommitOutcome::Committed))
        }
        false => reported,
    }
}

async fn open(arguments: &RunArguments, registry: Registry) -> Result<(Session, Dataset, Inputs)> {
    let session = plan::session(arguments, registry)?;
    let folder = arguments.scratch.first().cloned().unwrap_or_else(std::env::temp_dir);
    let (source, inputs) = read(&session, &arguments.input, &folder).await?;
    Ok((session, plan::steps(source, arguments)?, inputs))
}

/// Standard input is kept in `folder`.
async fn read(session: &Session, arguments: &InputArguments, folder: &Path) -> Result<(Dataset, Inputs)> {
    let inputs = Inputs::gather(arguments, folder).await?;
    let source = session.read(inputs.input()).await.map_err(|error| inputs.explain(error))?;
    inputs.warn(source.warnings());
    Ok((source, inputs))
}

/// The first signal lets the job clean up, or end a commit that has begun. A second one does not wait for it.
async fn cancel_on_interrupt(session: Session, output: Option<Output>) -> Result<()> {
    interrupt().await?;
    session.cancel();
    interrupt().await?;
    if let Some(Output { location, id, .. }) = &output {
        let cure = match id {
            Some(_) => "run it again under the same id: that adds no row twice",
            None => {
                "look at the output before you run the job again; one with a --write-id can always be repeated"
            }
        };
        terminal::note(&format!(
            "stopped at once while writing {location}: {}\nhint: {cure}",
            CommitOutcome::Unknown
        ));
    }
    std::process::exit(if output.is_some() { OUTCOME_UNKNOWN } else { INTERRUPTED }.into())
}
