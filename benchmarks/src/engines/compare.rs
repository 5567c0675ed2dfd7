//! Checking that contenders agree, timing them in turns, and reporting.

use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;

use crate::{Result, Settings};

/// For a query at scale 1. Stock DataFusion can hang while it spills, which counts as a failure.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) context: SessionContext,
    /// Its executors, whose writes to disk are counted.
    pub(crate) pids: Vec<u32>,
}

#[derive(Clone, Default)]
struct Figures {
    /// Of each round. Empty if the query failed.
    seconds: Vec<f64>,
    bytes: u64,
}

impl Figures {
    fn best(&self) -> Option<f64> {
        self.seconds.iter().copied().reduce(f64::min)
    }
}

impl Contender {
    pub(crate) fn new(name: &'static str, context: SessionContext) -> Self {
        Self { name, context, pids: Vec::new() }
    }

    async fn rows(&self, settings: &Settings, sql: &str) -> Result<Vec<RecordBatch>> {
        let rows = self.context.sql(sql).await?.collect();
        Ok(tokio::time::timeout(PATIENCE.mul_f64(settings.scale.max(1.0)), rows).await??)
    }

    async fn answer(&self, settings: &Settings, sql: &str) -> Result<String> {
        Ok(pretty_format_batches(&self.rows(settings, sql).await?)?.to_string())
    }

    /// The kernel counts whole pages, whether or not they reach the disk before they are deleted.
    fn bytes_written(&self) -> Result<u64> {
        let of_process = |pid| -> Result<u64> {
            let counters = std::fs::read_to_string(format!("/proc/{pid}/io"))?;
            Ok(counters
                .lines()
                .find_map(|line| line.strip_prefix("write_bytes: "))
                .ok_or("no write_bytes")?
                .parse()?)
        };
        self.pids.iter().map(of_process).sum()
    }
}

async fn measure(
    settings: &Settings,
    contenders: &[Contender],
    (name, sql): &(String, String),
) -> Result<Vec<Figures>> {
    let (mut expected, mut able, mut figures) =
        (None, Vec::new(), vec![Figures::default(); contenders.len()]);
    for (at, contender) in contenders.iter().enumerate() {
        let before = contender.bytes_written()?;
        let answer = match contender.answer(settings, sql).await {
            Ok(answer) => answer,
            Err(error) if at > 0 => {
                eprintln!(
                    "{} fails query {name}: {:.200}",
                    contender.name,
                    error.to_string().replace('\n', " ")
                );
                continue;
            }
            Err(error) => return Err(error),
        };
        figures[at].bytes = contender.bytes_written()? - before;
        // Rows that tie in the order may come either way.
        let mut lines: Vec<String> = answer.lines().map(str::to_owned).collect();
        lines.sort();
        if *expected.get_or_insert_with(|| lines.clone()) != lines {
            return Err(format!("{} gives other rows for query {name}", contender.name).into());
        }
        if settings.explain {
            let plan = contender.answer(settings, &format!("EXPLAIN ANALYZE {sql}")).await?;
            eprintln!(
                "{}, query {name}\n{}",
                contender.name,
                Vec::from_iter(plan.lines().map(|line| line.trim_end_matches([' ', '|', '-', '+'])))
                    .join("\n")
            );
        }
        able.push(at);
    }
    for _ in 0..settings.rounds {
        // Each round starts with another contender, so that none always follows the same one's garbage.
        able.rotate_left(1);
        for at in &able {
            let started = Instant::now();
            match contenders[*at].rows(settings, sql).await {
                Ok(_) => figures[*at].seconds.push(started.elapsed().as_secs_f64()),
                Err(error) => eprintln!(
                    "{} fails query {name} in one round: {:.200}",
                    contenders[*at].name,
                    error.to_string()
                ),
            }
        }
    }
    Ok(figures)
}

/// Prints each query's best time for each contender, and how that compares with the first's, which must not fail.
pub(crate) async fn compare(
    settings: &Settings,
    contenders: &[Contender],
    queries: &[(String, String)],
) -> Result<()> {
    let names: Vec<_> = contenders.iter().map(|contender| contender.name).collect();
    println!("\n| query | {} |\n|---|{}", names.join(" | "), "---|".repeat(names.len()));
    let cell = |seconds: f64, first: f64, bytes: u64| {
        let size =
            if bytes > 0 { format!(", {:.1} MiB", bytes as f64 / f64::from(1 << 20)) } else { String::new() };
        format!("{seconds:.3} s, {:.2}x{size}", seconds / first)
    };
    let mut all = Vec::new();
    for query in
        queries.iter().filter(|(name, _)| settings.queries.is_empty() || settings.queries.contains(name))
    {
        let figures = measure(settings, contenders, query).await?;
        let first = figures[0].best().unwrap_or(f64::NAN);
        let cells =
            figures.iter().map(|own| own.best().map_or("fails".into(), |best| cell(best, first, own.bytes)));
        println!("| {} | {} |", query.0, Vec::from_iter(cells).join(" | "));
        all.push(figures);
    }
    let total = |at: usize| {
        let finished: Vec<_> =
            all.iter().filter(|figures| figures[at].seconds.len() == settings.rounds).collect();
        if finished.len() < all.len() {
            return format!("finishes {} of {}", finished.len(), all.len());
        }
        let best = |at: usize| all.iter().filter_map(|figures| figures[at].best()).sum::<f64>();
        let in_round = |at: usize, round: usize| {
            all.iter().filter_map(|figures| figures[at].seconds.get(round)).sum::<f64>()
        };
        let ratios = (0..settings.rounds).map(|round| in_round(at, round) / in_round(0, round));
        let (least, most) =
            ratios.fold((f64::INFINITY, 0.0), |(least, most), ratio| (ratio.min(least), ratio.max(most)));
        format!(
            "{} ({least:.2} to {most:.2})",
            cell(best(at), best(0), all.iter().map(|figures| figures[at].bytes).sum())
        )
    };
    println!("| all | {} |", Vec::from_iter((0..contenders.len()).map(total)).join(" | "));
    Ok(())
}
