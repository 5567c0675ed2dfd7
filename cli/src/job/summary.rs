//! What a finished job did: for people on standard error, and as JSON for `--report`.

use std::path::Path;

use bytesize::ByteSize;
use indicatif::HumanCount;
use overhand_sdk::{Error, ErrorKind, Result};
use overhand_shuffle::{JobReport, ShuffleReport, ShuffleSizes};
use serde_json::{Value, json};

use crate::terminal::{counted, note};

const MIN_ROWS_FOR_DETAILS: u64 = 1_000;
/// A smaller shuffle has no skew that matters.
const MIN_ROWS_FOR_A_HISTOGRAM: u64 = 100_000;
const BUCKETS: u64 = 5;
const BAR_WIDTH: u64 = 24;
const LARGEST_REPORT: u64 = 1 << 20;

pub(crate) fn summary(report: &JobReport) -> String {
    if report.was_committed_before {
        return "A write of this id has been committed there, so nothing is written again.".to_owned();
    }
    if report.skipped {
        return "The output exists, and is left as it is.".to_owned();
    }
    let (read, written) = (counted(report.rows_read, "row"), HumanCount(report.rows_written));
    let mut lines = vec![format!("Read {read} and wrote {written} in {:.2} s", report.elapsed.as_secs_f64())];
    lines.extend(report.checkpoints.iter().map(ToString::to_string));
    if report.task_retries + report.maps_rerun > 0 {
        lines.push(format!(
            "Recovered: {} tasks were retried, and {} maps ran again",
            report.task_retries, report.maps_rerun
        ));
    }
    lines.extend(report.id.iter().map(|id| format!("Logged as job {id}")));
    for ShuffleReport { writer, serializer, sizes, spills, .. } in &report.shuffles {
        let rows: u64 = sizes.partitions().map(|size| size.rows).sum();
        if rows < MIN_ROWS_FOR_DETAILS {
            continue;
        }
        let spilled = match spills.count {
            0 => "no spills".to_owned(),
            1 => format!("1 spill ({})", ByteSize(spills.bytes)),
            count => format!("{} spills ({})", HumanCount(count), ByteSize(spills.bytes)),
        };
        lines.push(format!(
            "Shuffle: {} writer, {} of {serializer} blocks, {spilled}",
            writer.kind,
            ByteSize(sizes.total_bytes())
        ));
        lines.push(format!("  why: {}", writer.reason));
        if rows >= MIN_ROWS_FOR_A_HISTOGRAM && sizes.partitions().len() > 1 {
            lines.extend(histogram(sizes));
        }
    }
    lines.join("\n")
}

/// What even `--quiet` does not leave out.
pub(crate) fn warn(report: &JobReport) {
    if report.rows_rejected > 0 {
        note(&format!("Set {} bad rows aside, in the rejects file", HumanCount(report.rows_rejected)));
    }
    report.warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
}

/// How many partitions have how many rows.
fn histogram(sizes: &ShuffleSizes) -> Vec<String> {
    let rows = || sizes.partitions().map(|size| size.rows);
    let (least, most) = (rows().min().unwrap_or(0), rows().max().unwrap_or(0));
    let width = (most - least + 1).div_ceil(BUCKETS);
    let mut counts = vec![0_u64; ((most - least) / width + 1) as usize];
    rows().for_each(|rows| counts[((rows - least) / width) as usize] += 1);
    let (tallest, digits) =
        (counts.iter().copied().max().unwrap_or(0).max(1), HumanCount(most).to_string().len());
    let line = |(count, bucket): (&u64, u64)| {
        let from = least + bucket * width;
        let (from, to) = (HumanCount(from).to_string(), HumanCount(most.min(from + width - 1)).to_string());
        let bar = "#".repeat((count * BAR_WIDTH).div_ceil(tallest) as usize);
        format!("    {from:>digits$} to {to:>digits$} | {bar} {}", HumanCount(*count))
    };
    std::iter::once("  partitions, by their rows:".to_owned())
        .chain(counts.iter().zip(0..).map(line))
        .collect()
}

/// Fails before the job does any work.
pub(crate) fn check_report_path(path: &Path, output: Option<&str>) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    if path.is_dir() || folder.is_some_and(|folder| !folder.is_dir()) {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("cannot write the report to {}", path.display()),
        )
        .with_hint("name a file in a folder that exists"));
    }
    let is_output =
        output.is_some_and(|output| std::path::absolute(output).ok() == std::path::absolute(path).ok());
    if is_output || holds_other_data(path) {
        let message = format!("the report would replace {}, which is not a report", path.display());
        return Err(
            Error::new(ErrorKind::AlreadyExists, message).with_hint("give the report a name of its own")
        );
    }
    Ok(())
}

fn holds_other_data(path: &Path) -> bool {
    let is_report = || {
        let json = std::fs::File::open(path).map(std::io::BufReader::new).ok()?;
        serde_json::from_reader::<_, Value>(std::io::Read::take(json, LARGEST_REPORT))
            .ok()?
            .get("rows_read")
            .map(drop)
    };
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) && is_report().is_none()
}

pub(crate) fn write_report(report: &JobReport, path: &Path) -> Result<()> {
    let figures = |shuffles: &[ShuffleReport]| {
        shuffles.first().map_or(Value::Null, |first| {
            json!({
                "writer": first.writer.kind.to_string(),
                "reason": first.writer.reason,
                "serializer": first.serializer.to_string(),
                "partitions": first.sizes.partitions().len(),
                "bytes_written": shuffles.iter().map(|shuffle| shuffle.sizes.total_bytes()).sum::<u64>(),
                "spills": shuffles.iter().map(|shuffle| shuffle.spills.count).sum::<u64>(),
            })
        })
    };
    let json = json!({
        "rows_read": report.rows_read,
        "bytes_read": report.bytes_read,
        "rows_rejected": report.rows_rejected,
        "rows_written": report.rows_written,
        "skipped": report.skipped,
        "warnings": report.warnings,
        "seconds": report.elapsed.as_secs_f64(),
        "task_retries": report.task_retries,
        "maps_rerun": report.maps_rerun,
        "job": report.id,
        "checkpoint": report.checkpoints.last().map(|checkpoint| {
            json!({ "resumed": checkpoint.resumed, "reason": checkpoint.reason, "parts_kept": checkpoint.parts_kept })
        }),
        "shuffle": figures(&report.shuffles),
        "shuffles": report.shuffles.chunks(1).map(figures).collect::<Vec<_>>(),
    });
    std::fs::write(path, format!("{json:#}\n")).map_err(|error| Error::from(error).at(path.display()))
}
