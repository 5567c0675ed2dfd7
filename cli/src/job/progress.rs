//! The progress bar. It draws only where standard error is a terminal.

use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use overhand_shuffle::Session;
use tokio::task::JoinHandle;

const REDRAW: Duration = Duration::from_millis(100);
const TEMPLATE: &str = "{spinner} {prefix:9} [{bar:30}] {pos}/{len} tasks, {msg} rows, {elapsed}";

pub(crate) struct Bar {
    bar: ProgressBar,
    drawing: JoinHandle<()>,
}

impl Bar {
    pub(crate) fn start(session: &Session) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(0).with_style(style.progress_chars("=> "));
        if crate::terminal::is_quiet() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        let (session, shown) = (session.clone(), bar.clone());
        let drawing = tokio::spawn(async move {
            while !shown.is_hidden() {
                tokio::time::sleep(REDRAW).await;
                if let Some(progress) = session.progress() {
                    shown.update(|state| {
                        state.set_len(progress.tasks as u64);
                        state.set_pos(progress.tasks_done as u64);
                    });
                    shown.set_prefix(progress.stage);
                    shown.set_message(HumanCount(progress.rows).to_string());
                }
            }
        });
        Self { bar, drawing }
    }

    /// Makes way for other output.
    pub(crate) fn hide(&self) {
        self.bar.finish_and_clear();
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
    }

    pub(crate) async fn stop(self) {
        self.hide();
        self.drawing.abort();
        let _ = self.drawing.await;
    }
}
