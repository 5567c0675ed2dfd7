//! `overhand checkpoint`.

use bytesize::ByteSize;
use indicatif::HumanCount;
use overhand_sdk::{Error, ErrorKind, Registry, Result};
use overhand_shuffle::{CheckpointInfo, Checkpoints};

use crate::arguments::CheckpointCommand;
use crate::{listing, terminal};

pub(crate) async fn run(command: CheckpointCommand, registry: Registry) -> Result<()> {
    let checkpoints = Checkpoints::new(&registry);
    match command {
        CheckpointCommand::List(given) => {
            let found = checkpoints.list(given.place()).await?;
            found
                .iter()
                .filter_map(|info| info.fault.as_ref())
                .for_each(|fault| terminal::note(&format!("warning: {fault}")));
            if found.is_empty() {
                terminal::note(&format!("There is no checkpoint in {}", given.place().location));
            }
            listing::columns(["CHECKPOINT", "WRITTEN", "ROWS", "PARTS", "SIZE"], found.into_iter().map(cells))
        }
        CheckpointCommand::Verify(given) => {
            let CheckpointInfo { location, rows, .. } = checkpoints.verify(given.place()).await?;
            terminal::text(&format!("{location} is whole: {} rows\n", HumanCount(rows)))
        }
        CheckpointCommand::Delete(given) => {
            let location = given.place().location;
            match checkpoints.delete(given.place()).await? {
                true => terminal::text(&format!("Deleted the checkpoint at {location}\n")),
                false => {
                    Err(Error::new(ErrorKind::NotFound, format!("there is no checkpoint at {location}"))
                        .with_hint("`overhand checkpoint list` finds those below a folder"))
                }
            }
        }
    }
}

fn cells(info: CheckpointInfo) -> [String; 5] {
    let (written, rows) = match (info.created, &info.fault) {
        (Some(created), _) => (listing::moment(created), HumanCount(info.rows).to_string()),
        (None, Some(_)) => ("unreadable".to_owned(), String::new()),
        (None, None) => ("unfinished".to_owned(), String::new()),
    };
    [info.location, written, rows, info.parts.to_string(), ByteSize(info.bytes).to_string()]
}
