//! The entries that outlive a shell. Losing them is no reason to stop it.

use std::path::PathBuf;

use rustyline::Config;
use rustyline::history::{FileHistory, History};

pub(super) const MAX_ENTRIES: usize = 1_000;

fn file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("overhand/history"))
}

pub(super) fn load() -> FileHistory {
    let mut history = FileHistory::with_config(&Config::default());
    let _ = history.set_max_len(MAX_ENTRIES);
    let _ = file().map(|file| history.load(&file));
    history
}

/// Appends `entry`, beside those of other shells, unless it may hold a secret.
pub(super) fn store(entry: &str) {
    let Some(file) = file().filter(|_| !may_hold_a_secret(entry)) else { return };
    let mut history = load();
    let _ = file.parent().map(std::fs::create_dir_all);
    let _ = history.add(entry).and_then(|_| history.append(&file));
}

/// A credential reaches SQL in a URL's user or query, or among `OPTIONS`.
fn may_hold_a_secret(entry: &str) -> bool {
    let after_scheme = entry.split_once("://").map_or("", |(_, rest)| rest);
    let lower = entry.to_lowercase();
    after_scheme.contains(['@', '?'])
        || ["options", "password", "secret"].iter().any(|word| lower.contains(word))
}
