//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Parser, ValueEnum};
use overhand_cli::terminal::key_value;
use overhand_sdk::{Error, Input, Output, Result, SaveMode, parse_schema};
use overhand_shuffle::max_tasks;

use super::stream::StreamArguments;
use crate::write::options::write_id;

pub(super) const EXAMPLES: &str = "Examples:
  overhand-sql -c \"SELECT count(*) FROM 'sales.csv'\"
  overhand-sql --table sales=sales.csv -c \"SELECT shop, sum(total) FROM sales GROUP BY shop\"
  overhand-sql --table a='logs/*.parquet' --table b=s3://lake/users --file report.sql --to report.parquet
  overhand-sql --stream sales=inbox --checkpoint state --to large -c \"SELECT * FROM sales WHERE total > 100\"";

/// Run SQL over CSV, Parquet, object stores and more, in bounded memory.
#[derive(Debug, Parser)]
#[command(name = "overhand-sql", version, after_help = EXAMPLES)]
pub struct Arguments {
    /// A table: a file, folder, glob or URL, or - for standard input. Repeat a name to read several as one
    #[arg(long, value_name = "NAME=INPUT", num_args = 1.., help_heading = "Tables")]
    table: Vec<String>,
    /// A table's format [default: by scheme or extension]
    #[arg(long, value_name = "NAME=F", value_parser = key_value, help_heading = "Tables")]
    format: Vec<(String, String)>,
    /// An option of a table's format, such as sales.delimiter=';'
    #[arg(long, value_name = "NAME.K=V", value_parser = key_value, help_heading = "Tables")]
    option: Vec<(String, String)>,
    /// A table's or stream's columns, such as sales='id BIGINT, at TIMESTAMP' [default: inferred]
    #[arg(long, value_name = "NAME=COLUMNS", value_parser = key_value, help_heading = "Tables")]
    schema: Vec<(String, String)>,

    #[command(flatten)]
    pub(super) streaming: StreamArguments,

    /// The SQL: statements with ; between them [default: a shell on a terminal, else standard input]
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true, conflicts_with = "file")]
    pub(super) command: Vec<String>,
    /// Read the SQL from this file
    #[arg(short, long, value_name = "FILE")]
    pub(super) file: Option<PathBuf>,
    /// Run on the cluster whose scheduler is here, such as df://127.0.0.1:50050
    #[arg(long, value_name = "URL")]
    pub cluster: Option<String>,
    /// The folder with this client's certificate for the cluster [default: $OVERHAND_TLS]
    #[arg(long, value_name = "DIR")]
    pub tls: Option<PathBuf>,
    /// How a stream or a cluster reports on standard error [default: text; for a cluster, a bar on a terminal]
    #[arg(long, value_name = "HOW")]
    progress: Option<Progress>,
    /// Print no progress and no summary: only rows, warnings and errors
    #[arg(short, long)]
    pub(super) quiet: bool,
    /// Write the event log of a stream, or of a cluster's jobs, in this folder, for `overhand history`
    #[arg(long, value_name = "DIR")]
    pub history: Option<PathBuf>,

    /// Write the last statement's rows to a file, a folder of parts or a URL, or as CSV to - [default: print a table]
    #[arg(long, value_name = "OUTPUT", help_heading = "Writing")]
    pub(super) to: Option<String>,
    /// csv, tsv, parquet, arrow, arrow-ipc, json, jsonl, text, delta, iceberg or checkpoint [default: by extension, else parquet]
    #[arg(long, value_name = "F", help_heading = "Writing")]
    pub(super) to_format: Option<String>,
    /// A format's option, such as compression=zstd
    #[arg(long, value_name = "K=V", value_parser = key_value, help_heading = "Writing")]
    pub(super) to_option: Vec<(String, String)>,
    /// Write a folder for each value of these columns, as in year=2024/
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "to", help_heading = "Writing")]
    partition_by: Vec<String>,
    /// Where the output exists: error, overwrite, append, ignore, overwrite-partitions or upsert
    #[arg(long, value_name = "MODE", default_value = "error", requires = "to", help_heading = "Writing")]
    mode: SaveMode,
    /// For --mode upsert, the columns that tell rows apart
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "to", help_heading = "Writing")]
    key: Vec<String>,
    /// Name the write. Once one of this name is committed there, another does nothing
    #[arg(long, value_name = "NAME", requires = "to", help_heading = "Writing")]
    write_id: Option<String>,

    /// The pool that all operators share. On a cluster, each executor has its own
    #[arg(long, value_name = "SIZE", default_value = "1GiB", help_heading = "Limits")]
    pub memory: ByteSize,
    /// How many threads compute [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), help_heading = "Limits")]
    threads: Option<u16>,
    /// How many partitions a query has [default: as many as threads, or 16 on a cluster]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20), help_heading = "Limits")]
    pub partitions: Option<u32>,
    /// A folder for shuffle files; repeat it to share the load [default: the temporary folder]
    #[arg(long, value_name = "DIR", help_heading = "Limits")]
    pub(super) scratch: Vec<PathBuf>,
}

/// How progress is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[allow(missing_docs, reason = "they would be listed in the help")]
pub enum Progress {
    Text,
    Json,
    None,
}

impl Arguments {
    /// How progress is shown, unless that is left to the default.
    pub fn progress(&self) -> Option<Progress> {
        self.progress.or(self.quiet.then_some(Progress::None))
    }

    pub(super) fn reads_sql_from_standard_input(&self) -> bool {
        self.command.is_empty() && self.file.as_ref().is_none_or(|file| file.as_os_str() == "-")
    }

    pub(super) fn wants_a_shell(&self) -> bool {
        let writes = self.to.is_some() || self.to_format.is_some();
        self.command.is_empty() && self.file.is_none() && self.streaming.stream.is_empty() && !writes
    }

    pub(super) fn check_for_one_process(&self) -> Result<()> {
        let is_plain = self.streaming.stream.is_empty();
        let unserved = [
            ("--tls needs --cluster", self.tls.is_some()),
            ("--progress needs --stream or --cluster", is_plain && self.progress.is_some()),
            ("--history needs --stream or --cluster", is_plain && self.history.is_some()),
        ];
        unserved
            .iter()
            .find(|(_, is_given)| *is_given)
            .map_or(Ok(()), |(why, _)| Err(Error::invalid_argument(*why)))
    }

    /// How many threads compute: as many as were asked for, if the memory has room for them.
    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let room = max_tasks(usize::try_from(self.memory.as_u64()).unwrap_or(usize::MAX));
        self.threads.map_or_else(cores, usize::from).min(room)
    }

    /// Each table's name and how to read it, and then each stream's.
    pub(super) fn inputs(&self) -> Result<[Vec<(String, Input)>; 2]> {
        let mut tables: Vec<(String, Input)> = Vec::new();
        let mut streams = Vec::new();
        let given = self
            .table
            .iter()
            .map(|own| ("table", own))
            .chain(self.streaming.stream.iter().map(|own| ("stream", own)));
        for (kind, table) in given {
            // A URL may hold a secret, so it is neither taken for a name nor shown.
            let is_name = |name: &str| !name.is_empty() && !name.contains([':', '/']);
            let (name, location) =
                table.split_once('=').filter(|(name, _)| is_name(name)).ok_or_else(|| {
                    let example = if kind == "table" { "sales.csv" } else { "inbox" };
                    Error::invalid_argument(format!("a --{kind} has no name"))
                        .with_hint(format!("write it as --{kind} sales={example}"))
                })?;
            match tables.iter_mut().find(|(known, _)| known == name) {
                Some(_) if kind == "stream" => {
                    return Err(Error::invalid_argument(format!("the name `{name}` is given twice"))
                        .with_hint("give each stream a name of its own, and write UNION ALL"));
                }
                Some((_, input)) => input.more_locations.push(location.into()),
                None => tables.push((name.to_owned(), Input::new(location))),
            }
            streams.extend((kind == "stream").then_some(name));
        }
        for (name, format) in &self.format {
            input_of(&mut tables, "--format", name)?.format = Some(format.clone());
        }
        for (key, value) in &self.option {
            let (name, key) = key.rsplit_once('.').ok_or_else(|| {
                Error::invalid_argument(format!("--option {key} names no table"))
                    .with_hint(format!("write it as TABLE.{key}=…"))
            })?;
            input_of(&mut tables, "--option", name)?.options.set(key, value);
        }
        for (name, columns) in &self.schema {
            input_of(&mut tables, "--schema", name)?.schema =
                Some(parse_schema(columns).map_err(|error| error.at("--schema"))?);
        }
        Ok(tables.into_iter().partition(|(name, _)| !streams.contains(&name.as_str())).into())
    }

    /// `None` for standard output.
    pub(super) fn output(&self) -> Result<Option<Output>> {
        let Some(to) = self.to.as_ref().filter(|to| *to != "-") else {
            let unserved = [
                ("--to-option", self.to.is_none() && self.to_format.is_none() && !self.to_option.is_empty()),
                ("this --mode", matches!(self.mode, SaveMode::OverwritePartitions | SaveMode::Upsert)),
                ("--key", !self.key.is_empty()),
                ("--write-id", self.write_id.is_some()),
            ];
            return unserved.iter().find(|(_, is_given)| *is_given).map_or(Ok(None), |(flag, _)| {
                Err(Error::invalid_argument(format!("{flag} needs a place to write to"))
                    .with_hint("name a file, folder or URL with --to"))
            });
        };
        let mut output = Output::new(to).mode(self.mode).partition_by(&self.partition_by);
        (output.format, output.options) = (self.to_format.clone(), self.to_option.iter().cloned().collect());
        (output.key, output.id) = (self.key.clone(), self.write_id.as_deref().map(write_id).transpose()?);
        Ok(Some(output))
    }
}

fn input_of<'a>(tables: &'a mut [(String, Input)], flag: &str, name: &str) -> Result<&'a mut Input> {
    let found = tables.iter_mut().find(|(known, _)| known == name).map(|(_, input)| input);
    found.ok_or_else(|| {
        Error::invalid_argument(format!("{flag} names `{name}`, but no --table or --stream does"))
    })
}
