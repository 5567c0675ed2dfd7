//! What a command's rows depend on, as far as can be seen without running it. It is only ever stored as a digest.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use overhand_shuffle_storage::internal::Digest;

use super::{Pipe, PipeFormat};

impl Pipe {
    /// Of its words, its variables, its working folder and its format.
    pub(crate) fn identity(&self) -> Digest {
        let Self { program, arguments, format, encoding, environment: _, buffer_bytes: _, schema: _ } = self;
        let format = match format {
            PipeFormat::Csv => "csv",
            PipeFormat::ArrowIpc => "arrow-ipc",
        };
        let surroundings = (Vec::from_iter(self.variables()), std::env::current_dir().ok());
        Digest::of((program, arguments, format, encoding.name(), surroundings))
    }

    /// Those that it is given. Of the inherited ones, most differ from run to run for no reason: only the locale,
    /// the time zone, and any that an argument names count.
    fn variables(&self) -> BTreeMap<OsString, OsString> {
        let is_named = |name: &str| {
            let mut words =
                self.texts().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
            name != "_" && words.any(|word| word == name)
        };
        let counts = |name: &str| {
            ["LANG", "LANGUAGE", "TZ"].contains(&name) || name.starts_with("LC_") || is_named(name)
        };
        let inherited = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(counts));
        inherited.chain(self.environment.iter().cloned()).collect()
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().filter_map(|argument| argument.to_str())
    }

    /// Of the path, size and age of the program, and of each file that an argument or a word in one names, such
    /// as a script.
    pub(crate) fn file_versions(&self) -> Digest {
        let path =
            self.variables().remove(OsStr::new("PATH")).or(std::env::var_os("PATH")).unwrap_or_default();
        let programs = std::env::split_paths(&path).map(|folder| folder.join(&self.program));
        let is_between_words = |c: char| c.is_whitespace() || "\"'=;|".contains(c);
        let words: Vec<_> = self
            .texts()
            .flat_map(|text| text.split(is_between_words))
            .filter(|word| !word.is_empty())
            .collect();
        // What a shell redirects to is an output.
        let words = words
            .iter()
            .zip([""].iter().chain(&words))
            .filter(|(_, before)| !before.ends_with('>'))
            .map(|(word, _)| word.trim_start_matches('<'));
        let named = [&self.program].into_iter().chain(&self.arguments).map(PathBuf::from);
        let version = |path: PathBuf| {
            let file = path.metadata().ok().filter(|file| file.is_file())?;
            Some((path, file.len(), file.mtime(), file.mtime_nsec()))
        };
        Digest::of(Vec::from_iter(programs.chain(named).chain(words.map(PathBuf::from)).filter_map(version)))
    }
}
