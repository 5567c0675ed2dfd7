//! How many rows a cache holds, and a checkpoint beside Snappy Parquet.

use std::path::Path;
use std::time::Instant;

use overhand_shuffle::sdk::Table;
use overhand_shuffle::{Dataset, Error, Result, Session, StorageLevel};

use crate::measure::Fingerprint;
use crate::shapes::Data;

const CACHE_MEMORY: usize = 128 << 20;
const THREADS: usize = 2;
/// A cache keeps whole partitions, so small ones show what fits.
const BATCHES_PER_PARTITION: usize = 8;

fn session(memory: usize) -> Result<Session> {
    Session::builder(overhand_cli::registry()).memory(memory).threads(THREADS).build()
}

pub(crate) async fn measure(data: &Data, rounds: u32) -> Result<String> {
    let mut text = format!(
        "\n| cache of {} MiB | partitions held | rows held | bytes a row |\n|---|---|---|---|\n",
        CACHE_MEMORY >> 20
    );
    let partitions: Vec<_> = data.maps.concat().chunks(BATCHES_PER_PARTITION).map(<[_]>::to_vec).collect();
    let rows_each = data.rows() as f64 / partitions.len() as f64;
    for level in [StorageLevel::MEMORY_ONLY, StorageLevel::MEMORY_ONLY_PACKED] {
        let cached = session(CACHE_MEMORY)?
            .table(Table::from_batches(data.schema.clone(), partitions.clone()))
            .persist(level)?;
        cached.count().await?;
        let usage = cached.storage_usage();
        let (held, rows) = (usage.partitions_in_memory, usage.partitions_in_memory as f64 * rows_each);
        text += &format!(
            "| {level} | {held} of {} | {rows:.0} | {:.1} |\n",
            partitions.len(),
            usage.memory_bytes as f64 / rows
        );
    }

    let (session, mut expected) = (session(1 << 30)?, Fingerprint::default());
    let rows = session.table(Table::from_batches(data.schema.clone(), data.maps.clone()));
    data.maps.iter().flatten().try_for_each(|batch| expected.add(batch))?;
    text += "\n| round | checkpoint: write + read, s | MiB | Snappy Parquet | MiB | ratio |\n|---|---|---|---|---|---|\n";
    for round in 1..=rounds {
        let mut seconds = Vec::new();
        text += &format!("| {round} ");
        for is_checkpoint in [true, false] {
            let folder = tempfile::tempdir()?;
            let (stored, write, read) =
                store_and_read(&session, &rows, &folder.path().join("t"), is_checkpoint).await?;
            if round == 1 {
                let mut found = Fingerprint::default();
                stored.for_each(|batch| found.add(&batch)).await?;
                (found == expected)
                    .then_some(())
                    .ok_or_else(|| Error::invalid_data("other rows came back"))?;
            }
            let sizes = folder.path().join("t").read_dir()?.map(|file| Ok(file?.metadata()?.len()));
            text += &format!("| {write:.2} + {read:.2} | {} ", sizes.sum::<Result<u64>>()? >> 20);
            seconds.push(write + read);
        }
        text += &format!("| {:.2}x |\n", seconds[1] / seconds[0]);
    }
    Ok(text)
}

async fn store_and_read(
    session: &Session,
    rows: &Dataset,
    place: &Path,
    is_checkpoint: bool,
) -> Result<(Dataset, f64, f64)> {
    let started = Instant::now();
    match is_checkpoint {
        true => drop(rows.checkpoint(place).await?),
        false => drop(rows.write(place).await?),
    }
    let written = Instant::now();
    let stored = session.read(place).await?;
    stored.count().await?;
    Ok((stored, (written - started).as_secs_f64(), written.elapsed().as_secs_f64()))
}
