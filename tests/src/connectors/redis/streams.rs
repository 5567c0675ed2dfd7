//! A stream that is trimmed, or made anew.

use super::*;
use crate::support::lines;

async fn range(source: &dyn StreamSource, start: &Offset, limit: ReadLimit) -> Result<(String, Offset)> {
    let end = source.latest_offset(start, limit).await?.offset;
    let scan = source.table(start, &end).await?.scan().select(["n"]).build()?;
    Ok((lines(&scan.collect().await?).join(" "), end))
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn entries_that_go_before_they_are_read_are_an_error_or_a_warning() {
    for (loss, left) in
        [("XTRIM @s MINID 6", ["6 7", "8"]), ("XDEL @s 4 5", ["6 7", "8"]), ("XDEL @s 7 8", ["4 5", "6"])]
    {
        for mut space in Space::on_both() {
            space.run("XADD @s 1 n 1; XADD @s 2 n 2; XADD @s 3 n 3; XDEL @s 2");
            let (registry, input) = (overhand_cli::registry(), Input::new(space.url("stream", "s")));
            let (strict, lenient) =
                (registry.stream(input.clone()).await.unwrap(), input.option("on_data_loss", "skip"));
            let (found, start) =
                range(&*strict, &strict.initial_offset().await.unwrap(), ReadLimit::ALL).await.unwrap();
            assert_eq!(found, "1 3");
            // Checkpoints hold this form.
            assert_eq!(
                start.content::<serde_json::Value>().unwrap(),
                serde_json::json!({"id": [3, 0], "added": 3})
            );
            space.run(&format!(
                "XADD @s 4 n 4; XADD @s 5 n 5; XADD @s 6 n 6; XADD @s 7 n 7; XADD @s 8 n 8; {loss}"
            ));
            fails(
                range(&*strict, &start, ReadLimit::ALL).await,
                &["2 entries after 3-0", "on_data_loss=skip"],
            );

            let (lenient, mut position) = (registry.stream(lenient).await.unwrap(), start);
            for expected in left.into_iter().chain([""]) {
                let (found, end) = range(&*lenient, &position, ReadLimit::rows(2)).await.unwrap();
                assert_eq!(found, expected, "{loss}");
                position = end;
            }
            assert!(lenient.warnings()[0].contains("2 entries"));
            space.run("DEL @s; XADD @s 9 n 9");
            fails(range(&*lenient, &position, ReadLimit::ALL).await, &["made anew", "new checkpoint"]);
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_stream_is_a_table_too_and_can_be_waited_for() {
    let mut space = Space::on(&variable("VALKEY"));
    let input = Input::new(space.url("stream", "s"));
    fails(overhand_cli::registry().stream(input.clone()).await, &["no entry", "schema"]);
    let source =
        overhand_cli::registry().stream(input.clone().schema(parse_schema("n INT").unwrap())).await.unwrap();
    let start = source.initial_offset().await.unwrap();
    assert_eq!(range(&*source, &start, ReadLimit::ALL).await.unwrap(), (String::new(), start.clone()));
    space.run("XADD @s 1700000000000-5 n 1");
    assert_eq!(range(&*source, &start, ReadLimit::ALL).await.unwrap().0, "1");
    assert_eq!(rows(input.clone()).await, "1700000000000-5|2023-11-14T22:13:20Z|1");

    let late = overhand_cli::registry().stream(input.clone().option("start", "latest")).await.unwrap();
    assert_eq!(range(&*late, &late.initial_offset().await.unwrap(), ReadLimit::ALL).await.unwrap().0, "");
    let trimmed = Output::new(space.url("stream", "s")).mode(SaveMode::Append).option("max_length", 100);
    write(&[numbered(0..1000, 1)], trimmed).await.unwrap();
    let count: u64 =
        answer(&open(input).await.unwrap(), "", &[ScanAggregate::CountRows]).await.unwrap().parse().unwrap();
    assert!((100..300).contains(&count), "{count}");
}
