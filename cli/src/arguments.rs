//! The command line.

use std::path::PathBuf;

use crate::terminal::key_value;
use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand};
use overhand_sdk::{JobId, Output, SaveMode, SortKey};
use overhand_shuffle::{PipeFormat, Place, Serializer, ShuffleCompression};

const EXAMPLES: &str = "Examples:
  overhand run sales.csv --where \"total > 100\" --select shop,total
  overhand run 'logs/*.parquet' --shuffle-by user --partitions 200 --to by-user
  overhand run sales.csv --group-by shop --agg \"sum(total) as total\" --sort-by total:desc
  overhand run 'tpch://lineitem?scale=1' --sort-by l_shipdate --memory 256MiB --to sorted.parquet

For joins, windows and functions there is `overhand sql`.";

/// Repartition, sort and group files, databases and lake tables in bounded memory.
#[derive(Debug, Parser)]
#[command(name = "overhand", version, after_help = EXAMPLES)]
pub(crate) enum Command {
    /// Run a job
    #[command(after_help = EXAMPLES)]
    Run(Box<RunArguments>),
    /// Show an input's first rows, and read no more than those
    Head(HeadArguments),
    /// Show an input's row count, and each column's type, nulls, bounds, distinct count and histogram
    Describe(LookArguments),
    /// Show an input's columns and types
    Schema(InputArguments),
    /// Show a job's plan, pushdowns and shuffle writers, without running it
    Explain(Box<RunArguments>),
    /// List, verify or delete checkpoints
    #[command(subcommand)]
    Checkpoint(CheckpointCommand),
    /// List the jobs that ran with --history, or show one
    History(HistoryArguments),
    /// List the sources of this build, with their options
    Connectors {
        /// Only this one
        name: Option<String>,
    },
    /// Print the script that completes this command in a shell
    #[command(after_help = "For bash, put this in ~/.bashrc:\n  source <(overhand completions bash)")]
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Args)]
pub(crate) struct HeadArguments {
    /// How many rows
    #[arg(short = 'n', long, alias = "limit", value_name = "N", default_value_t = 10)]
    pub(crate) rows: usize,
    #[command(flatten)]
    pub(crate) look: LookArguments,
}

#[derive(Debug, Args)]
pub(crate) struct LookArguments {
    /// The columns to show, as for `run`
    #[arg(long, value_name = "A,B")]
    pub(crate) select: Vec<String>,
    /// Only the rows that pass this predicate
    #[arg(long = "where", value_name = "SQL")]
    pub(crate) filter: Option<String>,
    #[command(flatten)]
    pub(crate) input: InputArguments,
}

#[derive(Debug, Subcommand)]
pub(crate) enum CheckpointCommand {
    /// List the checkpoints in a folder and below it
    List(CheckpointPlace),
    /// Read all of a checkpoint, and name any file that is damaged
    Verify(CheckpointPlace),
    /// Delete a checkpoint, and no other file
    Delete(CheckpointPlace),
}

#[derive(Debug, Args)]
pub(crate) struct CheckpointPlace {
    /// A folder or URL
    url: String,
    /// A store's option, such as endpoint=URL
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    option: Vec<(String, String)>,
}

impl CheckpointPlace {
    pub(crate) fn place(&self) -> Place {
        self.option.iter().fold(Place::new(&self.url), |place, (key, value)| place.option(key, value))
    }
}

#[derive(Debug, Args)]
pub(crate) struct HistoryArguments {
    /// The folder that --history named
    #[arg(value_name = "DIR")]
    pub(crate) folder: PathBuf,
    /// A job's id or its first characters, or `last`
    pub(crate) job: Option<String>,
    /// Write the job, or else the last one, as a page that needs no other file
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Piping")]
pub(crate) struct PipeArguments {
    /// Stream each part through this command, after any shuffle. Quotes group words, but no shell runs it
    #[arg(long, value_name = "COMMAND")]
    pub(crate) pipe: Option<String>,
    /// csv, which is lines with no header, or arrow-ipc [default: csv]
    #[arg(long, value_name = "F", requires = "pipe")]
    pub(crate) pipe_format: Option<PipeFormat>,
    /// The columns that the command writes [default: those that it is given]
    #[arg(long, value_name = "COLUMNS", requires = "pipe")]
    pub(crate) pipe_schema: Option<String>,
    /// A variable for the command
    #[arg(long, value_name = "K=V", value_parser = key_value, requires = "pipe")]
    pub(crate) pipe_env: Vec<(String, String)>,
    /// The encoding of the lines, such as latin1 [default: utf-8]
    #[arg(long, value_name = "NAME", requires = "pipe")]
    pub(crate) pipe_encoding: Option<String>,
    /// The size of the buffers on both ends of the command [default: 64KiB]
    #[arg(long, value_name = "SIZE", requires = "pipe")]
    pub(crate) pipe_buffer: Option<ByteSize>,
}

#[derive(Debug, Args)]
pub(crate) struct InputArguments {
    /// A file, folder, glob or URL, or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    pub(crate) inputs: Vec<String>,
    /// csv, tsv, parquet, arrow, json, jsonl, text, delta, iceberg, checkpoint, tpch or a database [default: by scheme or extension]
    #[arg(long, value_name = "F", help_heading = "Reading")]
    pub(crate) format: Option<String>,
    /// A format's option, such as delimiter=';' or header=false
    #[arg(long, value_name = "K=V", value_parser = key_value, help_heading = "Reading")]
    pub(crate) option: Vec<(String, String)>,
    /// The columns to read, such as "id BIGINT, name TEXT" [default: inferred]
    #[arg(long, value_name = "COLUMNS", help_heading = "Reading")]
    pub(crate) schema: Option<String>,
    /// Print no progress and no summary: only rows, warnings and errors
    #[arg(short, long, help_heading = None)]
    pub(crate) quiet: bool,
}

#[derive(Debug, Args)]
pub(crate) struct RunArguments {
    #[command(flatten)]
    pub(crate) input: InputArguments,

    /// The columns to keep or compute, as in "id, user.city, price * amount as total"
    #[arg(long, value_name = "A,B", help_heading = "Rows")]
    pub(crate) select: Vec<String>,
    /// The input rows to keep, as a SQL predicate
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true, help_heading = "Rows")]
    pub(crate) filter: Option<String>,
    /// At most this many rows: after a sort, group, distinct or pipe, the first of its result
    #[arg(long, value_name = "N", help_heading = "Rows")]
    pub(crate) limit: Option<usize>,

    /// Bring rows that agree in these columns into one part
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = name, help_heading = "Shuffling")]
    pub(crate) shuffle_by: Vec<String>,
    /// Order all rows; with --shuffle-by, those of each part. Nulls come first, or last with :desc
    #[arg(long, value_name = "A,B:desc", value_delimiter = ',', value_parser = sort_key, help_heading = "Shuffling")]
    pub(crate) sort_by: Vec<SortKey>,
    /// Give one row for each value of these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = name, help_heading = "Shuffling")]
    pub(crate) group_by: Vec<String>,
    /// sum, count, min, max or avg of each group, as in "sum(x) as total, count(*) as n"
    #[arg(long, value_name = "SQL", help_heading = "Shuffling")]
    pub(crate) agg: Vec<String>,
    /// Keep one of each set of equal rows
    #[arg(long, help_heading = "Shuffling")]
    pub(crate) distinct: bool,
    /// How many parts; on its own it deals rows out evenly [default: by size]
    #[arg(long, value_name = "N", help_heading = "Shuffling")]
    pub(crate) partitions: Option<u32>,
    /// packed or arrow-ipc
    #[arg(long, value_name = "NAME", default_value_t, help_heading = "Shuffling")]
    pub(crate) serializer: Serializer,
    /// What a shuffle favours as it packs text: speed, size or auto
    #[arg(long, value_name = "WHAT", default_value_t, help_heading = "Shuffling")]
    pub(crate) shuffle_compression: ShuffleCompression,

    /// A file such as a.parquet or a.csv.gz, a folder of parts, or a URL [default: standard output]
    #[arg(long, value_name = "OUTPUT", help_heading = "Writing")]
    pub(crate) to: Option<String>,
    /// csv, tsv, parquet, arrow, arrow-ipc, json, jsonl, text, delta, iceberg or checkpoint [default: by extension, else parquet]
    #[arg(long, value_name = "F", help_heading = "Writing")]
    pub(crate) to_format: Option<String>,
    /// A format's option, such as compression=zstd
    #[arg(long, value_name = "K=V", value_parser = key_value, help_heading = "Writing")]
    pub(crate) to_option: Vec<(String, String)>,
    /// Write a folder for each value of these columns, as in year=2024/
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = name, requires = "to", help_heading = "Writing")]
    pub(crate) partition_by: Vec<String>,
    /// Where the output exists: error, overwrite, overwrite-partitions, append, upsert or ignore
    #[arg(long, value_name = "MODE", default_value = "error", help_heading = "Writing")]
    pub(crate) mode: SaveMode,
    /// For --mode upsert, the columns that tell rows apart
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = name, requires = "to", help_heading = "Writing")]
    pub(crate) key: Vec<String>,
    /// Names the write, as by its date. If one of that name has been committed there, nothing is written again
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), requires = "to", help_heading = "Writing")]
    pub(crate) write_id: Option<String>,
    /// Write the job's figures to this file, as JSON
    #[arg(long, value_name = "FILE", help_heading = "Writing")]
    pub(crate) report: Option<PathBuf>,

    /// Keep the result in this folder or URL before writing it. Run again on unchanged input, the job starts from there
    #[arg(long, value_name = "URL", help_heading = "Recovery")]
    pub(crate) checkpoint: Option<String>,
    /// An option of the checkpoint's store, such as endpoint=URL
    #[arg(long, value_name = "K=V", value_parser = key_value, requires = "checkpoint", help_heading = "Recovery")]
    pub(crate) checkpoint_option: Vec<(String, String)>,
    /// How often a task may run before the job fails [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Recovery")]
    pub(crate) attempts: Option<u32>,
    /// Write an event log in this folder, for `overhand history`
    #[arg(long, value_name = "DIR", help_heading = "Recovery")]
    pub(crate) history: Option<PathBuf>,

    /// The budget that all shuffling shares
    #[arg(long, value_name = "SIZE", default_value = "1GiB", help_heading = "Limits")]
    pub(crate) memory: ByteSize,
    /// How many tasks run at once [default: all cores]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub(crate) threads: Option<usize>,
    /// A folder for shuffle files; repeat it to share the load [default: the temporary folder]
    #[arg(long, value_name = "DIR", help_heading = "Limits")]
    pub(crate) scratch: Vec<PathBuf>,

    #[command(flatten)]
    pub(crate) pipe: PipeArguments,
}

impl RunArguments {
    /// `None` for standard output.
    pub(crate) fn output(&self) -> Option<Output> {
        let mut output = Output::new(self.to.as_ref().filter(|to| *to != "-")?).mode(self.mode);
        output.partition_by = self.partition_by.clone();
        (output.key, output.id) = (self.key.clone(), self.write_id.as_deref().map(JobId::named));
        output.format = self.to_format.clone();
        output.options = self.to_option.iter().cloned().collect();
        Some(output)
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("a column's name is empty")
}

fn sort_key(text: &str) -> overhand_sdk::Result<SortKey> {
    text.trim().parse()
}
