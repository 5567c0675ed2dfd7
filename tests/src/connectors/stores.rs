//! Object stores, over real HTTP.

use overhand_sdk::arrow::array::{BinaryArray, Int64Array, RecordBatch};
use overhand_sdk::*;

use super::conformance::{check_files, varied_rows};
use super::s3_server::{Fault, SECRET, Server};
use super::{write, write_with};
use crate::support::{batch, fails, files_in, lines, read, row_count, sorted};

fn numbers(range: std::ops::Range<i64>) -> RecordBatch {
    batch!("n" => Int64Array::from_iter_values(range.clone()), "square" => Int64Array::from_iter_values(range.map(|n| n * n)))
}

/// It does not compress, so it takes three parts of an upload.
fn eleven_mebibytes() -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(2);
    let noise = |_| (0..1024).flat_map(|_| random.u128(..).to_le_bytes()).collect::<Vec<u8>>();
    batch!("noise" => BinaryArray::from_iter_values((0..704).map(noise)))
}

fn count(requests: &[String], method: &str, word: &str) -> usize {
    requests.iter().filter(|line| line.starts_with(method) && line.contains(word)).count()
}

/// What every store must do, under a new folder of `bucket`.
async fn check_store(bucket: &str, options: Options) {
    let root = format!("{bucket}/{:x}", fastrand::u64(..));
    check_files(&format!("{root}/kit"), "parquet", &options, &["flag"]).await;
    let with_options = |name: &str| {
        let (mut input, mut output) =
            (Input::new(format!("{root}/{name}")), Output::new(format!("{root}/{name}")));
        (input.options, output.options) = (options.clone(), options.clone());
        (input, output)
    };
    let (large, (input, output)) = (eleven_mebibytes(), with_options("large é+%20.parquet"));
    write(std::slice::from_ref(&large), output.clone().option("compression", "none")).await.unwrap();
    let found = read(input.clone()).await.unwrap();
    assert!(overhand_sdk::arrow::compute::concat_batches(&large.schema(), &found).unwrap() == large);

    let table = overhand_cli::registry().open(input).await.unwrap();
    write(&[large.slice(0, 2), large.slice(2, 2)], output.mode(SaveMode::Overwrite)).await.unwrap();
    assert!(table.scan().build().unwrap().collect().await.is_err(), "the object has changed");
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("set {name}: `.ci/with-servers` does"))
}

#[tokio::test]
async fn s3s_serves_reads_and_writes() {
    let server = Server::start(true).await;
    check_store("s3://bucket", server.options()).await;
}

#[tokio::test]
#[ignore = "needs SeaweedFS: run `.ci/with-servers cargo test -- --ignored`"]
async fn seaweedfs_serves_reads_writes_and_long_listings() {
    let endpoint = setting("OVERHAND_TEST_S3");
    let options = [
        ("aws_endpoint_url", &*endpoint),
        ("aws_access_key_id", "tester"),
        ("aws_secret_access_key", "tester-secret"),
    ];
    check_store("s3://bucket", options.into_iter().collect()).await;
    check_long_listing("s3://bucket", options.into_iter().collect()).await;
}

#[tokio::test]
#[ignore = "needs Azurite: run `.ci/with-servers cargo test -- --ignored`"]
async fn azurite_serves_reads_and_writes() {
    let endpoint = setting("OVERHAND_TEST_AZURE");
    let options = [
        ("azure_storage_endpoint", &*endpoint),
        ("azure_storage_account_name", "tester"),
        ("azure_storage_account_key", "dGVzdGVy"),
    ];
    check_store("az://bucket", options.into_iter().collect()).await;
}

async fn check_long_listing(bucket: &str, options: Options) {
    let url = format!("{bucket}/{:x}", fastrand::u64(..));
    let (mut input, mut output) =
        (Input::new(&url), Output::new(&url).format("csv").mode(SaveMode::Overwrite));
    (input.options, output.options) = (options.clone(), options);
    write(&(0..1100).map(|n| numbers(n..n + 1)).collect::<Vec<_>>(), output.clone()).await.unwrap();
    assert_eq!(lines(&read(input.clone()).await.unwrap()), lines(&[numbers(0..1100)]));
    write(&[numbers(0..1)], output).await.unwrap();
    assert_eq!(row_count(&read(input).await.unwrap()), 1);
}

#[tokio::test]
async fn a_listing_of_over_a_thousand_keys_is_whole() {
    let server = Server::start(true).await;
    std::fs::create_dir(server.folder.path().join("bucket/t")).unwrap();
    for n in 0..1050 {
        std::fs::write(server.folder.path().join(format!("bucket/t/{n:04}.csv")), format!("n\n{n}\n"))
            .unwrap();
    }
    let table = overhand_cli::registry().open(server.input("t").format("csv")).await.unwrap();
    assert_eq!(table.scan().build().unwrap().plan().await.unwrap().splits.len(), 1050);
    assert_eq!(count(&server.requests(), "GET", "continuation-token"), 1);
}

#[tokio::test]
async fn neighbouring_ranges_take_one_request_and_a_count_only_the_footer() {
    let server = Server::start(true).await;
    write(&[numbers(0..40_000)], server.output("t.parquet").option("row_group_rows", 10_000)).await.unwrap();
    server.requests();
    let table = overhand_cli::registry().open(server.input("t.parquet")).await.unwrap();
    assert_eq!(server.requests(), ["HEAD /bucket/t.parquet", "GET /bucket/t.parquet"]);

    let counted = table.scan().select([""; 0]).build().unwrap().collect().await.unwrap();
    assert_eq!((row_count(&counted), server.requests().len()), (40_000, 0));
    assert_eq!(row_count(&table.scan().build().unwrap().collect().await.unwrap()), 40_000);
    assert_eq!(server.requests().len(), 4, "one for each row group");

    let mut batches = table.scan().build().unwrap().stream().await.unwrap();
    futures::StreamExt::next(&mut batches).await.unwrap().unwrap();
    let mut asked = 0;
    while asked < 2 {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        asked += server.requests().len();
    }
    assert_eq!(asked, 2, "the next row group is fetched while this one is read");
}

#[tokio::test]
async fn partition_folders_are_pruned_before_they_are_listed() {
    let server = Server::start(true).await;
    for (year, month) in (2000..2040).flat_map(|year| (1..4).map(move |month| (year, month))) {
        let folder = server.folder.path().join(format!("bucket/t/year={year}/month={month}"));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("a.csv"), "n\n1\n").unwrap();
    }
    let table = overhand_cli::registry().open(server.input("t").format("csv")).await.unwrap();
    assert!(count(&server.requests(), "GET", "list-type") <= 2 + 1 + 16 + 16);
    let scan = table.scan().filter("year = 2007 AND month > 2".parse().unwrap()).build().unwrap();
    assert_eq!(lines(&scan.collect().await.unwrap()), ["1|2007|3"]);
    assert_eq!(count(&server.requests(), "GET", "list-type"), 3 + 2, "and the log, before and after");
}

#[tokio::test]
async fn throttling_and_cut_connections_change_no_row() {
    let (server, rows) = (Server::start(true).await, [numbers(0..3000), numbers(3000..6000)]);
    let mut turn = 0;
    server.fail(move |line| {
        turn += 1;
        match turn % 5 {
            0 => Fault::Throttle,
            2 if line.starts_with("GET") && !line.contains('?') => Fault::Cut,
            _ => Fault::None,
        }
    });
    for name in ["t.parquet", "t.csv"] {
        write(&rows, server.output(name)).await.unwrap();
        assert_eq!(lines(&read(server.input(name)).await.unwrap()), lines(&rows));
    }
    server.fail(|_| Fault::Throttle);
    assert!(
        fails(read(server.input("t.csv").option("retries", 1)).await, &["s3://bucket/t.csv", "503"])
            .is_retryable()
    );
}

#[tokio::test]
async fn an_object_that_changes_during_a_scan_is_an_error() {
    let server = Server::start(true).await;
    write(&[numbers(1..3)], server.output("t.csv")).await.unwrap();
    let table = overhand_cli::registry().open(server.input("t.csv")).await.unwrap();
    write(&[numbers(2..4)], server.output("t.csv").mode(SaveMode::Overwrite)).await.unwrap();
    fails(table.scan().build().unwrap().collect().await, &["t.csv", "changed"]);
}

#[tokio::test]
async fn a_failed_upload_is_aborted() {
    for refused in ["partNumber=2", "POST /bucket/t/_overhand-staging"] {
        let server = Server::start(true).await;
        server.fail(move |line| {
            if line.contains(refused) && line.contains("uploadId") { Fault::Deny } else { Fault::None }
        });
        fails(write(&[eleven_mebibytes()], server.output("t").option("compression", "none")).await, &["403"]);
        assert_eq!(count(&server.requests(), "DELETE", "uploadId"), 1, "{refused}");
        assert_eq!(files_in(&server.folder.path().join("bucket")), [""; 0]);
    }
}

#[tokio::test]
async fn an_overwrite_that_is_cut_off_at_any_request_says_what_became_of_it() {
    let (server, mut seen) = (Server::start(true).await, Vec::new());
    for changes in 0.. {
        let name = format!("t{changes}");
        let overwrite = async |range| {
            let output = server.output(&name).format("csv").partition_by(["n"]).mode(SaveMode::Overwrite);
            write(&[numbers(range)], output).await
        };
        let rows = async |input| sorted(lines(&read(input).await.unwrap())).join(" ");
        overwrite(1..3).await.unwrap();
        let mut left = changes;
        server.fail(move |line| {
            left -= i32::from(!line.starts_with("GET") && !line.starts_with("HEAD"));
            if left < 0 { Fault::Deny } else { Fault::None }
        });
        let outcome = overwrite(2..4).await;
        server.fail(|_| Fault::None);
        let said = outcome
            .as_ref()
            .map_or_else(|error| error.commit_outcome().unwrap(), |_| CommitOutcome::Committed);
        seen.push((said, rows(server.input(&name).format("csv")).await));
        let alone = rows(server.input(&format!("{name}/n=2")).format("csv")).await;
        assert_eq!(alone, "4", "one partition alone, after {changes} changes");
        if outcome.is_ok_and(|report| report.warnings.is_empty()) {
            break;
        }
    }
    seen.dedup();
    let (old, new) = ("1|1 4|2".to_owned(), "4|2 9|3".to_owned());
    use CommitOutcome::{Committed, NotCommitted, Unknown};
    assert_eq!(seen, [(NotCommitted, old.clone()), (Unknown, old), (Committed, new)]);
}

#[tokio::test]
async fn nothing_is_deleted_for_a_copy_that_the_store_only_pretends_to_make() {
    for fault in [Fault::ErrorInBody, Fault::Pending] {
        let server = Server::start(true).await;
        let output = server.output("t").mode(SaveMode::Overwrite);
        write(&[numbers(0..2)], output.clone()).await.unwrap();
        server.fail(move |line| if line.starts_with("PUT /bucket/t/part-") { fault } else { Fault::None });
        let error =
            fails(write(&[numbers(5..7)], output).await, &["did not complete", "nothing was committed"]);
        assert_eq!(error.commit_outcome(), Some(CommitOutcome::NotCommitted));
        assert_eq!(lines(&read(server.input("t")).await.unwrap()), lines(&[numbers(0..2)]));
        assert_eq!(files_in(&server.folder.path().join("bucket/t")).len(), 2);
    }
}

#[tokio::test]
async fn a_copy_that_is_pending_is_waited_for() {
    let server = Server::start(true).await;
    let (bucket, mut looks) = (server.folder.path().join("bucket"), 0);
    // As on Azure: the target is empty until the copy ends.
    server.fail(move |line| {
        match line.split_once(" /bucket/").filter(|(_, key)| key.starts_with("t/part-")) {
            Some(("PUT", key)) => std::fs::write(bucket.join(key), "").map(|()| Fault::Pending).unwrap(),
            Some(("HEAD", key)) => {
                looks += 1;
                if looks == 3 {
                    let staged = files_in(&bucket).into_iter().find(|name| name.ends_with(".0")).unwrap();
                    std::fs::copy(bucket.join(staged), bucket.join(key)).unwrap();
                }
                Fault::None
            }
            _ => Fault::None,
        }
    });
    write(&[numbers(5..7)], server.output("t")).await.unwrap();
    assert_eq!(lines(&read(server.input("t")).await.unwrap()), lines(&[numbers(5..7)]));
}

#[tokio::test]
async fn a_file_that_is_too_large_to_copy_is_uploaded() {
    let (server, rows) = (Server::start(true).await, eleven_mebibytes());
    let output = server.output("t").option("compression", "none").option("max_copy_bytes", 1 << 20);
    write(std::slice::from_ref(&rows), output).await.unwrap();
    let requests = server.requests();
    assert_eq!(
        (count(&requests, "PUT /bucket/t/part-", ""), count(&requests, "PUT /bucket/t/part-", "partNumber")),
        (3, 3)
    );
    assert_eq!(row_count(&read(server.input("t")).await.unwrap()), rows.num_rows());
}

#[tokio::test]
async fn no_secret_reaches_an_error() {
    let server = Server::start(true).await;
    server.fail(|_| Fault::Deny);
    let signed = Input::new(format!("{}/bucket/t.csv?signature=hush", server.endpoint));
    let in_url = Input::new("s3://tester:hush@bucket/t.csv");
    let malformed = server.input("t.csv").option("aws_session_token", "hush\n");
    for input in [
        server.input("t").option("aws_session_token", "hush"),
        signed,
        in_url,
        malformed,
        "postgres://u:hu?sh@127.0.0.1:1/d".into(),
    ] {
        let error = read(input).await.unwrap_err();
        let said = format!("{error:?} {:?}", std::error::Error::source(&error));
        assert!(!said.contains("hush") && !said.contains("u:hu") && !said.contains(SECRET), "{said}");
    }
}

#[tokio::test]
async fn public_data_is_read_without_credentials() {
    let server = Server::start(false).await;
    std::fs::write(server.folder.path().join("bucket/a b.csv"), "n\n1\n").unwrap();
    for input in [
        Input::new(format!("{}/bucket/a%20b.csv?v=1", server.endpoint)),
        Input::new("s3://bucket/*.csv")
            .option("aws_endpoint_url", &server.endpoint)
            .option("anonymous", true),
        Input::new("gs://bucket/*.csv").option("google_base_url", &server.endpoint).option("anonymous", true),
    ] {
        assert_eq!(lines(&read(input).await.unwrap()), ["1"]);
    }
    assert!(count(&server.requests(), "GET /bucket/a%20b.csv?v=1", "") > 0, "the query is sent as it stands");
    let missing = read(format!("{}/bucket/none.csv", server.endpoint)).await;
    assert_eq!(fails(missing, &["none.csv"]).kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn memory_urls_are_shared_by_a_registrys_formats() {
    let registry = overhand_cli::registry();
    write_with(registry.clone(), &[varied_rows()], "memory://a/t".into()).await.unwrap();
    let scan = registry.open("memory://a/t").await.unwrap().scan().build().unwrap();
    assert_eq!(lines(&scan.collect().await.unwrap()), lines(&[varied_rows()]));
}

#[tokio::test]
async fn a_checkpoint_on_s3_is_resumed_verified_and_deleted() {
    use overhand_shuffle::{Checkpoints, Place, Session};
    let server = Server::start(true).await;
    let place = |path| {
        let mut place = Place::new(server.input(path).location);
        place.options = server.input(path).options;
        place
    };
    write(&[numbers(0..40_000)], server.output("t.parquet")).await.unwrap();
    for is_second_run in [false, true] {
        let session = Session::new(overhand_cli::registry()).unwrap();
        let dealt = session.read(server.input("t.parquet")).await.unwrap().repartition(3).unwrap();
        let report = dealt.lazy_checkpoint(place("kept/a")).for_each(|_| Ok(())).await.unwrap();
        assert_eq!((report.rows_written, report.checkpoints[0].resumed), (40_000, is_second_run));
    }
    assert_eq!(crate::support::row_count(&read(server.input("kept/a")).await.unwrap()), 40_000);
    let manifest = std::fs::read_to_string(server.folder.path().join("bucket/kept/a/_overhand_checkpoint"));
    assert!(!manifest.unwrap().contains(SECRET));
    let checkpoints = Checkpoints::new(&overhand_cli::registry());
    let whole = checkpoints.verify(place("kept/a")).await.unwrap();
    assert_eq!(checkpoints.list(place("kept")).await.unwrap(), [whole]);
    assert!(checkpoints.delete(place("kept/a")).await.unwrap());
    assert_eq!(checkpoints.list(place("kept")).await.unwrap(), []);
}
