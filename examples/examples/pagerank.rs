//! `pagerank EDGES ROUNDS FOLDER` ranks the pages of a table of links, with columns `source` and `target`.
//!
//! The links are persisted, since every round reads them. The ranks are checkpointed, so that lineage, scratch
//! files and memory do not grow with the rounds.

use std::sync::Arc;

use overhand_shuffle::arrow::array::{AsArray, Float64Array, RecordBatch};
use overhand_shuffle::arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema};
use overhand_shuffle::{Dataset, Error, JoinKind, Result, Session, SortKey, count_rows, sum};

const DAMPING: f64 = 0.85;
const PARTITIONS: u32 = 8;

#[tokio::main]
async fn main() -> Result<()> {
    let [edges, rounds, folder] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err(Error::invalid_argument("usage: pagerank EDGES ROUNDS FOLDER"));
    };
    let session = Session::builder(overhand_etl::registry()).memory(64 << 20).build()?;
    let edges = session.read(edges).await?.select(["source", "target"])?;

    let degrees = edges.clone().group_by(["source"], [count_rows().alias("degree")])?;
    let links = by("source", edges.clone().join(degrees, ["source"], JoinKind::Inner)?)?.cache();
    let ends = |end| edges.clone().select([end])?.rename(end, "page");
    let pages = by("page", ends("source")?.union(ends("target")?)?.distinct()?)?.cache();

    let mut ranks = with_number(pages.clone(), "page", "rank", |batch| vec![1.0; batch.num_rows()].into())?;
    for round in 0..rounds.parse::<u32>().map_err(Error::external)? {
        let ranked_links = links.clone().join(ranks, [("source", "page")], JoinKind::Inner)?;
        let shares = with_number(ranked_links, "target", "share", |batch| {
            let (ranks, degrees) =
                (batch["rank"].as_primitive::<Float64Type>(), batch["degree"].as_primitive::<Int64Type>());
            ranks.values().iter().zip(degrees.values()).map(|(rank, degree)| rank / *degree as f64).collect()
        })?;
        let received =
            shares.group_by(["target"], [sum("share").alias("received")])?.partitions(PARTITIONS)?;
        let all = pages.clone().join(received, [("page", "target")], JoinKind::Left)?;
        let next = with_number(all, "page", "rank", |batch| {
            let received = batch["received"].as_primitive::<Float64Type>().iter();
            received.map(|received| 1.0 - DAMPING + DAMPING * received.unwrap_or(0.0)).collect()
        })?;
        // A round reads one folder while it replaces the other.
        ranks = next.checkpoint(format!("{folder}/ranks-{}", round % 2)).await?;
    }

    let best = ranks.sort([SortKey::desc("rank"), SortKey::asc("page")])?.limit(10);
    Ok(overhand_shuffle::arrow::util::pretty::print_batches(&best.collect().await?)?)
}

/// Hashed and sorted as a join on `key` wants it, so that no round shuffles it again.
fn by(key: &str, rows: Dataset) -> Result<Dataset> {
    rows.repartition_by([key])?.partitions(PARTITIONS)?.sort_within_partitions([key])
}

/// The column `kept`, and a new one that `compute` fills.
fn with_number(
    rows: Dataset,
    kept: &'static str,
    name: &str,
    compute: fn(&RecordBatch) -> Float64Array,
) -> Result<Dataset> {
    let fields = [rows.schema().field_with_name(kept)?.clone(), Field::new(name, DataType::Float64, false)];
    let schema = Arc::new(Schema::new(fields.to_vec()));
    Ok(rows.map_batches(schema.clone(), move |batch| {
        Ok(RecordBatch::try_new(schema.clone(), vec![batch[kept].clone(), Arc::new(compute(&batch))])?)
    }))
}
