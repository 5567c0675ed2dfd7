//! `overhand checkpoint`.

use bytesize::ByteSize;
use indicatif::HumanCount;
use overhand_sdk::{Error, ErrorKind, Result};
use overhand_shuffle::{CheckpointInfo, Checkpoints};

use crate::arguments::CheckpointCommand;
use crate::print;

pub(crate) async fn run(command: CheckpointCommand) -> Result<()> {
    let checkpoints = Checkpoints::new(&overhand_etl::registry());
    match command {
        CheckpointCommand::List(given) => {
            let found = checkpoints.list(given.place()).await?;
            found
                .iter()
                .filter_map(|info| info.fault.as_ref())
                .for_each(|fault| print::note(&format!("warning: {fault}")));
            if found.is_empty() {
                print::note(&format!("There is no checkpoint in {}", given.place().location));
            }
            print::columns(["CHECKPOINT", "WRITTEN", "ROWS", "PARTS", "SIZE"], found.into_iter().map(cells))
        }
        CheckpointCommand::Verify(given) => {
            let CheckpointInfo { location, rows, .. } = checkpoints.verify(given.place()).await?;
            print::text(&format!("{location} is whole: {} rows\n", HumanCount(rows)))
        }
        CheckpointCommand::Delete(given) => {
            let location = given.place().location;
            match checkpoints.delete(given.place()).await? {
                true => print::text(&format!("Deleted the checkpoint at {location}\n")),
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
        (Some(created), _) => (print::moment(created), HumanCount(info.rows).to_string()),
        (None, Some(_)) => ("unreadable".to_owned(), String::new()),
        (None, None) => ("unfinished".to_owned(), String::new()),
    };
    [info.location, written, rows, info.parts.to_string(), ByteSize(info.bytes).to_string()]
}
