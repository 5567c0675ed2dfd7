//! The command's client, and how it shows a job's progress.

use std::sync::Mutex;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use overhand_cli::terminal::note;
use overhand_datafusion::cli::{self, Progress};
use overhand_datafusion::internal::from_engine;
use overhand_sdk::{Registry, Result};
use overhand_shuffle::internal::lock;

use crate::net::DEFAULT_PORT;
use crate::{ClusterClient, JobEvent};

const TEMPLATE: &str = "{spinner} {prefix} [{bar:30}] {pos}/{len} tasks, {msg} rows, {elapsed}";

/// It draws only where standard error is a terminal.
fn draw(bar: &mut Option<ProgressBar>, event: &JobEvent) {
    let JobEvent::Progress { stages, stages_done, tasks, tasks_done, rows } = event else {
        return bar.take().iter().for_each(ProgressBar::finish_and_clear);
    };
    let style = || ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = bar.get_or_insert_with(|| ProgressBar::new(0).with_style(style().progress_chars("=> ")));
    bar.update(|state| {
        state.set_len(*tasks as u64);
        state.set_pos(*tasks_done as u64);
    });
    bar.set_prefix(format!("{stages_done}/{stages} stages"));
    bar.set_message(HumanCount(*rows).to_string());
}

fn show(event: &JobEvent, how: Option<Progress>, bar: &Mutex<Option<ProgressBar>>) {
    if how.is_none() {
        draw(&mut lock(bar), event);
    }
    match (event, how) {
        (JobEvent::Ended, _) => {}
        (_, Some(Progress::Json)) => serde_json::to_string(event).iter().for_each(|line| note(line)),
        (JobEvent::Warning(_), _) | (_, Some(Progress::Text)) => note(&event.to_string()),
        _ => {}
    }
}

pub(super) async fn run(arguments: &cli::Arguments, registry: Registry) -> Result<()> {
    let url = arguments.cluster.clone().unwrap_or_else(|| format!("df://127.0.0.1:{DEFAULT_PORT}"));
    let (how, bar) = (arguments.progress(), Mutex::default());
    let client = ClusterClient::new(url).on_event(move |event| show(event, how, &bar));
    let client = arguments
        .history
        .iter()
        .fold(arguments.tls.iter().fold(client, ClusterClient::tls), ClusterClient::history);
    let context = client.connect(registry).await.map_err(from_engine)?;
    if let Some(partitions) = arguments.partitions {
        context.state_ref().write().config_mut().options_mut().execution.target_partitions =
            partitions as usize;
    }
    cli::run(arguments, context).await
}
