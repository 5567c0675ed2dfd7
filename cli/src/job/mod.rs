//! `run`, `explain` and `schema`: from arguments to a dataset, and from there to its output.

mod aggregates;
mod inputs;
mod plan;
mod print;
mod progress;
mod summary;

use overhand_sdk::{CommitOutcome, Output, Registry, Result};
use overhand_shuffle::{Dataset, Session};

use crate::arguments::{InputArguments, RunArguments};
use crate::terminal::{self, INTERRUPTED, OUTCOME_UNKNOWN, interrupt, unless_interrupted};
use inputs::Inputs;

pub(crate) async fn schema(arguments: InputArguments, registry: Registry) -> Result<()> {
    let inputs = unless_interrupted(Inputs::gather(&arguments, &std::env::temp_dir())).await?;
    let table = registry.open(inputs.input()).await;
    let table = table.map_err(|error| inputs.explain(error))?;
    inputs.warn(table.warnings());
    print::schema(&table.schema())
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
    terminal::note(&summary::summary(&report));
    report.warnings.iter().for_each(|warning| terminal::note(&format!("warning: {warning}")));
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
    let inputs = Inputs::gather(&arguments.input, &folder).await?;
    let source = session.read(inputs.input()).await.map_err(|error| inputs.explain(error))?;
    inputs.warn(source.warnings());
    Ok((session, plan::steps(source, arguments)?, inputs))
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
