//! The `overhand` binary and the example programs, run as processes.
#![cfg(test)]

mod credentials;
mod examples;
mod jobs;
mod languages;
mod limits;
mod looking;
mod recovery;
mod writers;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_overhand");
const SALES: &str = "shop,item,cents\nb,tea,300\na,jam,250\nb,jam,\nc,tea,100\na,tea,50\n";

/// A working folder with `sales.csv` in it, and a temporary folder of its own.
struct Desk {
    folder: TempDir,
    temporary: TempDir,
}

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Desk {
    fn new() -> Self {
        let desk = Self { folder: TempDir::new().unwrap(), temporary: TempDir::new().unwrap() };
        std::fs::write(desk.path("sales.csv"), SALES).unwrap();
        desk
    }

    /// Adds `big.csv`, whose `id`s count from 0.
    fn with_rows(rows: u64) -> Self {
        let (desk, line) = (Self::new(), |id: u64| {
            format!("{id},{},{:x}\n", id * 7919 % 5003, id.wrapping_mul(u64::MAX / 17))
        });
        std::fs::write(
            desk.path("big.csv"),
            format!("id,key,text\n{}", (0..rows).map(line).collect::<String>()),
        )
        .unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A shell that runs `line`, in which `overhand` is the binary.
    fn shell(&self, line: &str) -> Command {
        let folder = std::path::Path::new(BINARY).parent().unwrap().display();
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(self.folder.path()).env("TMPDIR", self.temporary.path());
        shell
            .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
            .env_remove("RUST_BACKTRACE");
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        shell
    }

    fn run(&self, line: &str) -> Outcome {
        let output = self.shell(line).stdin(Stdio::null()).output().unwrap();
        assert_eq!(self.temporary_entries(), 0, "`{line}` left scratch files");
        output.into()
    }

    #[track_caller]
    fn output_of(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!(outcome.code, Some(0), "{line}\n{}", outcome.stderr);
        outcome.stdout
    }

    #[track_caller]
    fn fails(&self, line: &str, phrases: &[&str]) {
        let Outcome { code, stderr, .. } = self.run(line);
        assert!(
            matches!(code, Some(1 | 2)) && !stderr.contains("panicked"),
            "{line} ended with {code:?}\n{stderr}"
        );
        assert_has(&stderr, phrases);
    }

    fn report(&self) -> serde_json::Value {
        serde_json::from_slice(&std::fs::read(self.path("report.json")).unwrap()).unwrap()
    }

    fn temporary_entries(&self) -> usize {
        std::fs::read_dir(self.temporary.path()).unwrap().count()
    }
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is not in:\n{text}");
    }
}
