//! Values of each type, patterns, and writes.

use overhand_sdk::futures::TryStreamExt;

use super::*;

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn each_type_of_value_has_its_columns() {
    for mut space in Space::on_both() {
        space.run(
            r#"HSET @h1 n 1 zip 007 price 1.5 day 2024-01-31; HSET @h2 zip 8; SET @s1 5; SET @j1 {"a":{"b":[1]}};
            RPUSH @l1 b a b; SADD @e1 a; ZADD @z1 1.5 a inf b; XADD @x1 * a 1"#,
        );
        for (name, expected_columns, expected) in [
            (
                "h",
                "n BIGINT, zip TEXT, price DOUBLE, day DATE",
                "@h1|1|007|1.5|2024-01-31 @h2|NULL|8|NULL|NULL",
            ),
            ("s", "value BIGINT", "@s1|5"),
            ("l", "value", "@l1|[b, a, b]"),
            ("e", "value", "@e1|[a]"),
            ("z", "value", "@z1|{a: 1.5, b: inf}"),
        ] {
            let input = space.keys(&format!("{name}*"));
            let found = columns(input.clone()).await;
            assert!(
                found.contains("_key") && expected_columns.split(", ").all(|own| found.contains(own)),
                "{found}"
            );
            if name != "h" || found.contains(expected_columns) {
                assert_eq!(rows(input).await, expected.replace('@', &space.prefix));
            }
        }
        assert_eq!(rows(space.keys("j*").format("json")).await, format!("{}j1|{{b: [1]}}", space.prefix));
        fails(read(space.keys("x*")).await, &["type stream", "?stream="]);
        fails(read(space.keys("none*")).await, &["no hash has such a key", "schema"]);

        let typed = |schema: &str| space.keys("h*").schema(parse_schema(schema).unwrap());
        assert_eq!(filtered(&open(typed("n INT, zip INT")).await.unwrap(), &["n"], "TRUE").await.0, "1 NULL");
        fails(
            read(typed("price INT")).await,
            &["h1`", "column `price`", "`1.5` is not a value of type INT", "rejects"],
        );
        let table = open(space.keys("h*")).await.unwrap();
        space.run("HSET @h3 extra 1");
        fails(table.scan().build().unwrap().collect().await, &["h3`", "field `extra`", "infer_rows=all"]);
    }
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_key_of_another_type_is_named_or_skipped() {
    for mut space in Space::on_both() {
        space.run("HSET @1 a 1 b 1; HSET @2 a 2 b 2; SET @count 2");
        let (table, skipping) = (
            open(space.keys("*")).await.unwrap(),
            open(space.keys("*").option("other_types", "skip")).await.unwrap(),
        );
        for columns in [&["a", "b"][..], &["a"], &["_key"], &[]] {
            let scan = table.scan().select(columns.iter().copied()).build().unwrap();
            fails(scan.collect().await, &["count` is a string, and not a hash", "other_types=skip"]);
            assert_eq!(filtered(&skipping, columns, "TRUE").await.1, 2);
        }
        fails(
            write(
                &[numbered(0..1, 1)],
                Output::new(space.url("keys", "count*")).upsert(["id"]).option("ttl", "0"),
            )
            .await,
            &["`ttl`"],
        );
        let onto = [
            batch!("_key" => StringArray::from(vec![space.prefix.clone() + "1"]), "value" => Int32Array::from(vec![1])),
        ];
        let as_string = Output::new(space.url("keys", "*")).mode(SaveMode::Append).option("type", "string");
        fails(write(&onto, as_string).await, &["holds a value of another type"]);
    }
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_filter_on_the_key_is_a_lookup_or_a_pattern() {
    let mut space = Space::on(&variable("VALKEY"));
    space.run("HSET @a1 n 1; HSET @aé n 2; HSET @a* n 3; HSET @b1 n 4; HSET @c1 n 5; HSET @a[ n 6");
    let table = open(space.keys("[^c]*")).await.unwrap();
    for (filter, expected, read) in [
        ("_key IN ('@a1', '@a1', '@c1', '@gone', 'other')", "1", 1),
        ("_key = '@a*' OR _key = '@b1'", "3 4", 2),
        ("_key LIKE '@a_'", "1 2 3 6", 4),
        ("_key LIKE '@a*'", "3", 1),
        ("_key LIKE '@a[%'", "6", 1),
        ("_key LIKE '%1'", "1 4", 2),
    ] {
        assert_eq!(
            filtered(&table, &["n"], &filter.replace('@', &space.prefix)).await,
            (expected.into(), read),
            "{filter}"
        );
    }

    // The server's own matching is the reference for that of lookups.
    let (mut random, all) = (
        fastrand::Rng::with_seed(1),
        ["a1", "aé", "a*", "b1", "c1", "a["].map(|key| space.prefix.clone() + key),
    );
    for _ in 0..150 {
        let pattern = String::from_iter(
            (0..random.usize(1..5))
                .map(|_| random.choice(["a", "1", "*", "?", "[", "]", "^", "-", "\\", "c"]).unwrap()),
        );
        let input = Input::new(&space.url)
            .option("keys", space.prefix.clone() + &pattern)
            .schema(parse_schema("_key TEXT").unwrap());
        let table = open(input.option("type", "hash")).await.unwrap();
        let among = format!("_key IN ('{}')", all.join("', '"));
        assert_eq!(
            filtered(&table, &["_key"], &among).await,
            filtered(&table, &["_key"], "TRUE").await,
            "{pattern}"
        );
    }
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_scan_gives_each_key_once_through_empty_pages_and_a_shrinking_table() {
    let server = OwnServer::start("redis", &["--enable-debug-command", "yes"]).await;
    let mut space = Space::on(&format!("redis://127.0.0.1:{}", server.port));
    write(&[numbered(0..3000, 1)], Output::new(space.url("keys", "*")).upsert(["id"])).await.unwrap();
    space.run("DEBUG POPULATE 200000 other");
    assert_eq!(rows(space.keys("7")).await, format!("{}7|7|7", space.prefix));
    let scan = open(space.keys("*")).await.unwrap().scan().build().unwrap();
    assert!(
        scan.plan().await.unwrap().statistics.rows.value().is_some_and(|rows| (200..12_000).contains(rows))
    );
    let mut batches = scan.stream().await.unwrap();
    let first = batches.try_next().await.unwrap().unwrap();
    let shrink = "for n = 0, 199999 do redis.call('DEL', 'other:' .. n) end";
    redis::cmd("EVAL").arg(shrink).arg(0).exec(&mut space.connection).unwrap();
    assert_ids(&[vec![first], batches.try_collect().await.unwrap()].concat(), 3000);
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_write_names_its_keys_by_the_pattern_and_sets_their_time_to_live() {
    for mut space in Space::on_both() {
        space.run("HSET @o:a:1 kept 1 n 1");
        let row = |a: &str, n: Option<i32>| {
            [
                batch!("a" => StringArray::from(vec![a]), "b" => Int32Array::from(vec![1]), "n" => Int32Array::from(vec![n])),
            ]
        };
        let to = |pattern: &str| Output::new(space.url("keys", pattern)).upsert(["a", "b"]);
        write(&row("a", None), to("o:*:*").option("ttl", "1h")).await.unwrap();
        write(&row("a", Some(5)), to("s:*:*").option("type", "string").option("ttl", 3600)).await.unwrap();
        let schema = parse_schema("a TEXT, kept INT, n INT").unwrap();
        assert_eq!(rows(space.keys("o:*").schema(schema)).await, "a|1|NULL");
        fails(write(&row("a:b", None), to("o:*:*")).await, &["two rows could get one"]);
        fails(write(&row("a", None), to("o:*")).await, &["a * for each"]);
        fails(write(&row("a", None), to("s:*:*").option("type", "string")).await, &["only nulls"]);
        fails(write(&row("a", None), space.url("keys", "p:*")).await, &["no key", "--key"]);
        fails(
            write(&read(space.keys("o:*")).await.unwrap(), space.url("keys", "p:*")).await,
            &["does not match"],
        );
        assert_eq!(space.run("GET @s:a:1"), redis::Value::BulkString("5".into()));
        for key in ["o", "s"] {
            assert!(matches!(space.run(&format!("TTL @{key}:a:1")), redis::Value::Int(3000..=3600)));
        }
    }
}
