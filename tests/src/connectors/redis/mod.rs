//! Redis and Valkey, on real servers.

mod keys;
mod streams;

use overhand_sdk::arrow::array::*;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::*;

use super::conformance::varied_rows;
use super::databases::*;
use super::write;
use crate::support::{batch, fails, read};

/// The keys with a prefix of their own on a server.
struct Space {
    url: String,
    prefix: String,
    connection: redis::Connection,
}

impl Space {
    fn on(server: &str) -> Self {
        let connection = redis::Client::open(server).unwrap().get_connection().unwrap();
        Self { url: server.to_owned(), prefix: unique() + ":", connection }
    }

    fn on_both() -> [Self; 2] {
        ["VALKEY", "REDIS"].map(|name| Self::on(&variable(name)))
    }

    /// Commands with `;` between them. A `@` stands for the prefix. Gives the last answer.
    fn run(&mut self, commands: &str) -> redis::Value {
        let mut all = redis::pipe();
        for command in commands.replace('@', &self.prefix).split(';') {
            all.add_command(redis::Cmd::new().arg(Vec::from_iter(command.split_whitespace())).take());
        }
        all.query::<Vec<redis::Value>>(&mut self.connection).unwrap().pop().unwrap()
    }

    fn url(&self, kind: &str, name: &str) -> String {
        format!("{}?{kind}={}{name}", self.url, self.prefix)
    }

    fn keys(&self, pattern: &str) -> Input {
        self.url("keys", pattern).into()
    }
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_sources_and_the_sinks_conform() {
    for space in Space::on_both() {
        let (registry, all) = (overhand_cli::registry(), varied_rows());
        for (kind, name, format) in
            [("keys", "h#:*", None), ("keys", "j#:*", Some("json")), ("stream", "s#", None)]
        {
            let rows = if format.is_some() { without(all.clone(), &["float"]) } else { all.clone() };
            let url = |place: usize| space.url(kind, &name.replace('#', &place.to_string()));
            let output = |place| format.iter().fold(Output::new(url(place)), |own, name| own.format(*name));
            let sink = async |place| registry.sink(&output(place).option("key_columns", "id")).await;
            let found = async |place| read(Input::new(url(place)).schema(rows.schema())).await;
            Conformance::new().check_sink(&rows, sink, found).await.unwrap();

            write(std::slice::from_ref(&rows), output(99).option("key_columns", "id")).await.unwrap();
            let given = async || registry.open(Input::new(url(99)).schema(rows.schema())).await;
            Conformance::new().cases(20).expect_rows([rows.clone()]).check_source(given).await.unwrap();
        }
        Conformance::new()
            .cases(150)
            .check_source(async || registry.open(space.keys("h99:*")).await)
            .await
            .unwrap();
        let folder = tempfile::tempdir().unwrap();
        let folder = registry.folder(&folder.path().into(), &Options::default()).unwrap();
        let stream =
            async || registry.stream(Input::new(space.url("stream", "s99")).schema(all.schema())).await;
        Conformance::new().expect_rows([all.clone()]).check_stream(folder, stream).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn tls_is_verified_and_passwords_stay_secret() {
    for mut space in Space::on_both() {
        let user = unique();
        space.run(&format!("HSET @1 a 1; ACL SETUSER {user} on >tester-secret ~@* +scan +type +hgetall"));
        let url = space.url("keys", "*").replace("//:", &format!("//{user}:"));
        check_passwords(&url, "tester-secret", "REDISCLI_AUTH").await;
        fails(read(space.url("keys", "*").replace(":tester-secret@", "")).await, &["REDISCLI_AUTH"]);
        let port: u16 = space.url.rsplit(':').next().unwrap().parse().unwrap();
        let secure = url.replace(&format!(":{port}"), &format!(":{}", port + 1));
        check_tls(&secure).await;
        fails(read(secure.replace("redis:", "rediss:")).await, &["certificate"]);
        let by_name = |mode| {
            Input::new(secure.replace("127.0.0.1", "localhost"))
                .option("sslmode", mode)
                .option("sslrootcert", variable("ROOT"))
        };
        fails(read(by_name("verify-full")).await, &["not valid for name"]);
        assert_eq!(read(by_name("verify-ca")).await.unwrap().len(), 1);
    }
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_killed_server_gives_an_error_and_no_wrong_rows() {
    let mut server = OwnServer::start("valkey", &[]).await;
    let (url, wide) = (format!("redis://127.0.0.1:{}?keys=k*", server.port), numbered(0..1000, 100_000));
    let output = Output::new(&url).upsert(["id"]);
    let error = fails(
        server.interrupt_write(&output, &wide).await,
        &["may have been written", "replaces those rows"],
    );
    assert_eq!(error.commit_outcome(), Some(CommitOutcome::Partial));
    write(&[wide], output).await.unwrap();
    let input = Input::new(&url).schema(parse_schema("id BIGINT, text TEXT").unwrap());
    assert!(largest_batch(input.clone()).await < 5 << 20);
    let error = server.interrupt_scan(input, 1000).await.unwrap();
    assert!(error.is_retryable() && error.message().contains("keys k*"), "{error}");
}

#[tokio::test]
#[ignore = "needs Redis: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_cluster_is_read_and_written_on_every_node() {
    let flags = ["--cluster-enabled", "yes"];
    let servers = [OwnServer::start("valkey", &flags).await, OwnServer::start("valkey", &flags).await];
    let [mut first, mut second] =
        servers.each_ref().map(|server| Space::on(&format!("redis://127.0.0.1:{}", server.port)));
    first.run("CLUSTER ADDSLOTSRANGE 0 5000 9001 16383");
    second.run(&format!("CLUSTER ADDSLOTSRANGE 5001 9000; CLUSTER MEET 127.0.0.1 {}", servers[0].port));
    while [&mut first, &mut second]
        .into_iter()
        .any(|node| !format!("{:?}", node.run("CLUSTER INFO")).contains("cluster_state:ok"))
    {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    write(&[numbered(0..500, 1)], Output::new(first.url("keys", "*")).upsert(["id"]).option("ttl", 999))
        .await
        .unwrap();
    assert_ids(&read(first.keys("*")).await.unwrap(), 500);
    let keys = Vec::from_iter((0..20).map(|id| format!("'{}{id}'", first.prefix))).join(", ");
    assert_eq!(
        filtered(&open(first.keys("*")).await.unwrap(), &["id"], &format!("_key IN ({keys})")).await.1,
        20
    );
    for name in ["a", "b", "c", "d"] {
        write(&[numbered(0..3, 1)], second.url("stream", name)).await.unwrap();
        assert_ids(&read(second.url("stream", name)).await.unwrap(), 3);
    }
    let other: String = redis::from_redis_value(second.run("CLUSTER MYID")).unwrap();
    first.run(&format!("CLUSTER SETSLOT 0 MIGRATING {other}"));
    fails(read(first.keys("*")).await, &["moving keys"]);
}
