//! A CSV file that is read in pieces gives the rows of the whole.

use overhand_sdk::{Input, Result, parse_schema};

use super::folder_of;
use crate::support::{fails, lines};

/// The rows, and how many splits gave them.
async fn in_splits(text: &str, split_bytes: usize, max_row_bytes: usize) -> Result<(Vec<String>, usize)> {
    let folder = folder_of([("t.csv", text.as_bytes())]);
    let input = Input::new(folder.path()).schema(parse_schema("a TEXT, b TEXT")?).option("delimiter", ",");
    let input = input.option("split_bytes", split_bytes).option("max_row_bytes", max_row_bytes);
    let scan = overhand_connectors::registry().open(input).await?.scan().build()?;
    Ok((lines(&scan.collect().await?), scan.plan().await?.splits.len()))
}

#[tokio::test]
async fn a_quoted_line_break_is_one_row_at_every_offset() {
    for split_bytes in 1..20 {
        assert_eq!(in_splits("a,b\n1,\"x\n2,y\"\n", split_bytes, 100).await.unwrap().0, ["1|x\n2,y"]);
    }
}

#[tokio::test]
async fn random_files_read_the_same_in_any_splits() {
    let fields = [
        "",
        "x",
        "5\" nail",
        "\"\"",
        "\"\n\"",
        "\"1,2\n3,4\n\"",
        "\",\"",
        "\"\"\"\r\n\"\"\"",
        "\"\n\"\"a\"\",\"\"b\"\"\n\"",
        "\u{FEFF}",
    ];
    let (mut random, mut splits) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..120 {
        let own: Vec<&str> = (0..3).map(|_| fields[random.usize(..fields.len())]).collect();
        let end = ["\n", "\r\n", "\n\n", "\r"][random.usize(..4)];
        let row = |_| format!("{},{}{end}", own[random.usize(..3)], own[random.usize(..3)]);
        let text = format!("\u{FEFF}a,b{end}{}", (0..30).map(row).collect::<String>());
        let (whole, _) = in_splits(&text, 1 << 20, 1 << 20).await.unwrap();
        let (found, count) =
            in_splits(&text, random.usize(1..60), [48, 1 << 20][random.usize(..2)]).await.unwrap();
        assert_eq!((found, whole.len()), (whole, 30), "{text:?}");
        splits += count;
    }
    assert!(splits > 400, "only {splits} splits");
}

#[tokio::test]
async fn rows_cross_blocks_whole_and_a_late_split_names_the_line_in_the_file() {
    let rows_ending = |end| format!("1,\"{}\r\n{end}\"\r\n", "é".repeat(40)).repeat(12_000);
    let rows = rows_ending("x");
    for (text, count, split_count) in [
        (format!("a,b\r\n{rows}"), 12_000, 2),
        (format!("a,b\r\n\r\n{rows}2,5\" nail"), 12_001, 2),
        // From the middle, each of these quotes could as well open a field as close one.
        (format!("a,b\r\n{}", rows_ending("")), 12_000, 1),
    ] {
        let (found, splits) = in_splits(&text, 700_000, 1000).await.unwrap();
        assert_eq!((found.len(), splits), (count, split_count));
        assert!(found[..12_000].iter().all(|row| *row == found[0]));
    }
    fails(in_splits(&format!("a,b\r\n{rows}3\r\n"), 100_000, 1000).await, &["t.csv", "line 24002"]);
}

#[tokio::test]
async fn a_quote_that_never_closes_is_refused_at_the_stated_size() {
    let text = format!("a,b\n{}1,\"x\n{}", "1,2\n".repeat(30_000), "1,2\n".repeat(300_000));
    for split_bytes in [100_000, 1 << 30] {
        let error = in_splits(&text, split_bytes, 1000).await;
        fails(error, &["line 30002", "quote"]);
    }
}
