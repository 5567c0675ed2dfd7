//! One process of a launched cluster.

use std::process::Stdio;
use std::time::Duration;

use overhand_sdk::{Error, Result};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::mpsc;

/// How long a process has to clean up.
pub(super) const GRACE: Duration = Duration::from_secs(10);

pub(super) enum News<T> {
    Report(T),
    Ended(String),
}

pub(super) struct Child {
    pub(super) pid: u32,
    /// Takes how long the process has before it is killed.
    end: mpsc::UnboundedSender<Duration>,
}

impl Child {
    /// Tells `listen` of each report, and at last of the end.
    pub(super) fn spawn<T: DeserializeOwned>(
        mut command: Command,
        listen: impl Fn(News<T>) + Send + Sync + 'static,
    ) -> Result<Self> {
        // In a group of its own, Ctrl-C reaches it only through the launcher.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut process = command.spawn().map_err(|error| {
            Error::from(error).at(format_args!("cannot start {}", command.as_std().get_program().display()))
        })?;
        let (input, output, (end, mut asked)) =
            (process.stdin.take(), process.stdout.take(), mpsc::unbounded_channel());
        let pid = process.id().unwrap_or_default();
        tokio::spawn(async move {
            // A connector may print too, which is not for the launcher.
            let reports = async {
                if let Some(mut lines) = output.map(|output| BufReader::new(output).split(b'\n')) {
                    while let Ok(Some(line)) = lines.next_segment().await {
                        serde_json::from_slice(&line)
                            .into_iter()
                            .for_each(|report| listen(News::Report(report)));
                    }
                }
                std::future::pending::<()>().await;
            };
            let out_of_time = async {
                let grace = asked.recv().await.unwrap_or(GRACE);
                drop(input);
                let hurried =
                    async { while asked.recv().await != Some(Duration::ZERO) && !asked.is_closed() {} };
                let _ = tokio::time::timeout(grace, hurried).await;
            };
            tokio::select! {
                _ = process.wait() => {}
                () = reports => {}
                () = out_of_time => drop(process.start_kill()),
            }
            listen(News::Ended(
                process.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string()),
            ));
        });
        Ok(Self { pid, end })
    }

    /// Closes its input, at which it cleans up and ends, and kills it after `grace`.
    pub(super) fn end(&self, grace: Duration) {
        let _ = self.end.send(grace);
    }
}
