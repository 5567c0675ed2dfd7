//! Saying that bad rows were set aside. On a cluster other processes do that, so only the files tell.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::SystemTime;

use overhand_cli::terminal;
use overhand_sdk::Location;

/// When it is dropped, it names each file that has been given rows.
pub(super) struct Watched(Vec<(Location, Option<SystemTime>)>);

fn modified(file: &Location) -> Option<SystemTime> {
    std::fs::metadata(file.as_str()).ok().filter(|found| found.is_file())?.modified().ok()
}

fn has_rows(file: &Location) -> bool {
    File::open(file.as_str()).is_ok_and(|file| BufReader::new(file).lines().nth(1).is_some())
}

impl Watched {
    pub(super) fn from_now(mut files: Vec<Location>) -> Self {
        files.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        files.dedup();
        Self(Vec::from_iter(files.iter().map(|file| (file.clone(), modified(file)))))
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        for (file, _) in self.0.iter().filter(|(file, before)| modified(file) != *before && has_rows(file)) {
            terminal::note(&format!("Set bad rows aside, in {file}"));
        }
    }
}
