//! The order of joins, and the filters that they and top-k send to scans. Neither may change an answer.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;
use overhand_datafusion::{Overhand, SessionContextExt, WithOverhand};
use overhand_shuffle::ShuffleConfig;
use tempfile::TempDir;

use crate::support::*;
use crate::{config, context_with, sorted};

const SIZES: [i64; 5] = [0, 6, 40, 150, 400];

/// The tables `t0` to `t4`. Each has an `id`, the keys `a` and `b`, the sparse key `w` and the text `s`.
fn tables() -> TempDir {
    let (folder, mut random) = (TempDir::new().unwrap(), Rng::with_seed(1));
    for (at, rows) in SIZES.into_iter().enumerate() {
        let mut keys = |count: i32| {
            Vec::from_iter((0..rows).map(|_| (random.u8(..10) > 0).then(|| random.i32(0..count))))
        };
        let columns: [(_, ArrayRef); 5] = [
            ("id", Arc::new(Int32Array::from_iter_values(0..rows as i32))),
            ("a", Arc::new(Int32Array::from(keys(150)))),
            ("b", Arc::new(Int32Array::from(keys(400)))),
            (
                "w",
                Arc::new(Int64Array::from_iter(
                    keys(200).into_iter().map(|key| Some(i64::from(key? - 100) << 56)),
                )),
            ),
            (
                "s",
                Arc::new(StringArray::from_iter(
                    keys(200).into_iter().map(|key| Some(format!("text number {}", key?))),
                )),
            ),
        ];
        let rows =
            RecordBatch::try_from_iter_with_nullable(columns.map(|(name, own)| (name, own, true))).unwrap();
        let file = std::fs::File::create(folder.path().join(format!("t{at}.parquet"))).unwrap();
        let layout = WriterProperties::builder().set_max_row_group_row_count(Some(64)).build();
        let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(layout)).unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
    }
    folder
}

async fn register(context: &SessionContext, folder: &TempDir) {
    for at in 0..SIZES.len() {
        context.register_input(format!("t{at}"), folder.path().join(format!("t{at}.parquet"))).await.unwrap();
    }
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn keys(random: &mut Rng, left: &str, right: &str) -> String {
    let equals = pick(random, &["=", "=", "=", "=", "=", "IS NOT DISTINCT FROM"]);
    match pick(random, &["w", "s", "", "", "", ""]) {
        "" => format!(
            "({left}.{} {equals} {right}.{})",
            pick(random, &["id", "a", "b"]),
            pick(random, &["id", "id", "a"])
        ),
        name => format!("({left}.{name} {equals} {right}.{name})"),
    }
}

/// Something with a table's columns.
fn relation(random: &mut Rng, depth: usize) -> String {
    let table = pick(random, &["t0", "t1", "t2", "t2", "t2", "t3", "t3", "t3", "t4", "t4", "t4", "t4"]);
    let inner = |random: &mut Rng| if depth == 0 { table.to_owned() } else { relation(random, depth - 1) };
    let all = "id, a, b, w, s";
    match random.u8(..16) {
        0 | 1 => format!(
            "(SELECT * FROM {} r WHERE {})",
            inner(random),
            pick(random, &["a < 40", "id > 100", "s LIKE '%1%'"])
        ),
        2 => format!(
            "(SELECT min(id) id, a, max(b) b, min(w) w, min(s) s FROM {} r GROUP BY a)",
            inner(random)
        ),
        3 => format!(
            "(SELECT min(id) id, a, b, min(w) w, min(s) s FROM {} r GROUP BY ROLLUP (a, b))",
            inner(random)
        ),
        4 => format!("(SELECT id, a, max(b) OVER (PARTITION BY a) b, w, s FROM {} r)", inner(random)),
        5 => format!("(SELECT * FROM {} r ORDER BY a DESC, {} LIMIT 30)", inner(random), "id, b, w, s"),
        6 => format!("(SELECT {all} FROM {} r UNION ALL SELECT id, b, a, w, s FROM t2)", inner(random)),
        7 => {
            let (not, on) = (pick(random, &["", "NOT"]), keys(random, "r", "q"));
            format!(
                "(SELECT * FROM {} r WHERE {not} EXISTS (SELECT 1 FROM {} q WHERE {on}))",
                inner(random),
                inner(random)
            )
        }
        8 => format!(
            "(SELECT * FROM {} r WHERE a {} (SELECT id FROM {} q))",
            inner(random),
            pick(random, &["IN", "NOT IN"]),
            inner(random)
        ),
        _ => table.to_owned(),
    }
}

fn query(random: &mut Rng) -> String {
    let (count, mut from) = (random.usize(2..=5), format!("{} x0", relation(random, 1)));
    for at in 1..count {
        let kind = pick(random, &["", "", "", "", "", "", "LEFT", "RIGHT", "FULL"]);
        let (own, [first, second]) = (format!("x{at}"), [0, 1].map(|_| format!("x{}", random.usize(..at))));
        let more = match random.u8(..8) {
            0 => format!("AND {}", keys(random, &second, &own)),
            1 => format!("AND {second}.b < {own}.b"),
            2 => format!("AND {second}.b + {own}.b > 300"),
            _ => String::new(),
        };
        from +=
            &format!(" {kind} JOIN {} {own} ON {} {more}", relation(random, 1), keys(random, &first, &own));
    }
    let columns = [0, 1, 2]
        .map(|at| format!("x{}.{} c{at}", random.usize(..count), pick(random, &["id", "a", "w", "s"])));
    let order = format!(
        "ORDER BY c0 {}, c1, c2 LIMIT 7",
        pick(random, &["", "DESC", "NULLS FIRST", "DESC NULLS LAST"])
    );
    format!("SELECT {} FROM {from} {}", columns.join(", "), if random.u8(..4) == 0 { &order } else { "" })
}

#[tokio::test]
async fn random_joins_give_the_rows_of_datafusions_own_plan() {
    let (folder, plain) = (tables(), SessionConfig::new().with_target_partitions(1));
    let plain = SessionContext::new_with_config(plain);
    let plain = plain.with_overhand(Overhand::new(overhand_cli::registry()).without_shuffle()).unwrap();
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(64 << 20));
    let shared = SessionConfig::new().with_target_partitions(2);
    let ours = [(shared.clone(), None), (config(), None), (shared, Some(pool))];
    let ours = ours.map(|(config, pool)| context_with(config, ShuffleConfig::default(), pool));
    for context in ours.iter().map(|own| &own.0).chain([&plain]) {
        register(context, &folder).await;
    }
    let (seeds, mut answered) =
        (std::env::var("OVERHAND_JOINS").map_or(90, |count| count.parse().unwrap()), 0);
    for seed in 0..seeds {
        let sql = query(&mut Rng::with_seed(seed));
        let expected = sorted(rows(&plain, &sql).await);
        assert_eq!(sorted(rows(&ours[seed as usize % 3].0, &sql).await), expected, "seed {seed}: {sql}");
        answered += u64::from(!expected.is_empty());
    }
    assert!(answered > seeds / 3, "{answered}");
}

/// The rows that the scans of `table` gave.
fn rows_scanned(plan: &Arc<dyn ExecutionPlan>, table: &str) -> usize {
    let is_scan = plan.name() == "OverhandScanExec" && plan.schema().field(0).name().starts_with(table);
    let own = plan.metrics().and_then(|metrics| metrics.output_rows()).filter(|_| is_scan);
    own.unwrap_or(0) + plan.children().into_iter().map(|child| rows_scanned(child, table)).sum::<usize>()
}

#[tokio::test]
async fn a_scan_gives_only_the_rows_that_a_join_or_top_k_can_use() {
    for config in [config(), SessionConfig::new().with_target_partitions(2)] {
        let (context, _scratch) = context_with(config, ShuffleConfig::default(), None);
        register_tpch(&context).await;
        for (sql, most) in [
            ("SELECT sum(l_tax) FROM lineitem JOIN part ON l_partkey = p_partkey WHERE p_size = 7", 3000),
            (
                "SELECT n FROM part JOIN (SELECT l_partkey, count(*) n FROM lineitem GROUP BY 1) ON l_partkey = p_partkey WHERE p_size = 7",
                3000,
            ),
            ("SELECT l_orderkey FROM lineitem ORDER BY l_extendedprice DESC LIMIT 3", 40_000),
        ] {
            let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
            let answer = sorted(lines(&collect(plan.clone(), context.task_ctx()).await.unwrap()));
            assert!((1..most).contains(&rows_scanned(&plan, "l_")), "{sql}: {}", rows_scanned(&plan, "l_"));
            let again = collect(reset_plan_states(plan).unwrap(), context.task_ctx()).await.unwrap();
            assert_eq!(sorted(lines(&again)), answer);
        }
    }
}

#[tokio::test]
async fn a_join_that_multiplies_rows_is_put_off_unless_the_caller_keeps_the_order() {
    let (context, _scratch) = context_with(SessionConfig::new(), ShuffleConfig::default(), None);
    register_tpch(&context).await;
    let sql = "EXPLAIN SELECT count(*) FROM lineitem a JOIN lineitem b ON a.l_suppkey = b.l_suppkey \
        JOIN orders ON o_orderkey = a.l_orderkey WHERE o_clerk = 'Clerk#000000007'";
    let comes_last = async || {
        let plan = text(&context, sql).await;
        plan.find("on=[(l_suppkey").unwrap()
            < plan.find("on=[(o_orderkey").or(plan.find("on=[(l_orderkey")).unwrap()
    };
    assert!(comes_last().await);
    rows(&context, "SET datafusion.optimizer.join_reordering = false").await;
    assert!(!comes_last().await);
}

#[tokio::test]
async fn a_condition_that_can_fail_sees_no_row_that_an_earlier_join_has_dropped() {
    let (context, _scratch) = context_with(SessionConfig::new(), ShuffleConfig::default(), None);
    register_tpch(&context).await;
    // Part 1 has another size, so it never reaches the division.
    let sql = "SELECT count(*) > 0 FROM lineitem JOIN part ON l_partkey = p_partkey AND p_size <> 7 \
        JOIN supplier ON l_suppkey = s_suppkey AND s_suppkey < 5 AND (s_nationkey + 1) * 9999 / (l_partkey - 1) > 0";
    assert_eq!(rows(&context, sql).await, ["true"]);
}
