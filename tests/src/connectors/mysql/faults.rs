//! A server that is killed, and a commit whose answer is lost.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_killed_server_gives_an_error_and_no_wrong_rows() {
    let mut server = OwnServer::start("mariadb", &[]).await;
    let database = Database::on(&format!("mysql://tester:tester-secret@127.0.0.1:{}", server.port), "").await;
    let (wide, output) = (numbered(0..600, 100_000), database.output("t", SaveMode::Append));
    let error = server.interrupt_write(&output, &wide).await.unwrap_err();
    assert_eq!(error.commit_outcome(), Some(CommitOutcome::NotCommitted), "{error}");
    fails(read(database.input("t")).await, &["doesn't exist"]);

    write(&[wide], output).await.unwrap();
    let error = server.interrupt_scan(database.input("t"), 600).await.unwrap();
    assert!(error.is_retryable() && error.message().contains("table t"), "{error}");
    assert_ids(&read(database.input("t")).await.unwrap(), 600);
    assert!(largest_batch(database.input("t")).await < 5 << 20);
    assert_eq!(connect(&database.url).await.query::<String, _>("SHOW TABLES").await.unwrap(), ["t"]);
}

/// Cuts the client off at the first `statement` of all, before or after the server has it.
async fn proxy(url: &str, statement: &'static str, is_delivered: bool) -> String {
    let (server, listener) =
        (url.split(['@', '/']).nth(3).unwrap().to_owned(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
    let relay = move |mut client: TcpStream, mut server: TcpStream| async move {
        let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        loop {
            tokio::select! {
                count = client.read(&mut up) => match &up[..count?] {
                    [] => return Ok(0),
                    sent if sent.get(5..).is_some_and(|text| text.starts_with(statement.as_bytes())) => {
                        drop(client);
                        server.write_all(if is_delivered { sent } else { &[] }).await?;
                        // The server sees no break, and keeps the session.
                        return server.read_to_end(&mut Vec::new()).await;
                    }
                    sent => server.write_all(sent).await?,
                },
                count = server.read(&mut down) => match count? {
                    0 => return Ok(0),
                    count => client.write_all(&down[..count]).await?,
                },
            }
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, TcpStream::connect(&server).await.unwrap()));
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_commit_whose_answer_is_lost_finds_out_what_happened() {
    let case = async |(server, create, statement, is_delivered)| {
        let mut database = Database::on(&variable(server), create).await;
        let output =
            Output::new(proxy(&database.url, statement, is_delivered).await).option("sslmode", "disable");
        let (rows, id) = ([numbered(0..10, 1)], JobId::random());
        let outcome = write(&rows, output.option("table", "t").mode(SaveMode::Append).id(id)).await;
        let is_committed = is_delivered && (statement != "COMMIT" || !create.is_empty());
        assert_eq!(
            outcome.err().map(|error| error.commit_outcome()),
            (!is_committed).then_some(Some(CommitOutcome::NotCommitted))
        );
        database.run("CREATE TABLE IF NOT EXISTS t (id BIGINT, text TEXT)").await;
        let again = write(&rows, database.output("t", SaveMode::Append).id(id)).await.unwrap();
        assert_eq!(again.was_committed_before, is_committed);
        assert_ids(&read(database.input("t")).await.unwrap(), 10);
    };
    let table = "CREATE TABLE t (id BIGINT, text TEXT)";
    let cases = ["MYSQL", "MARIADB"].into_iter().flat_map(|server| {
        [(table, "COMMIT"), ("", "RENAME")]
            .into_iter()
            .flat_map(move |(create, statement)| [true, false].map(|is| (server, create, statement, is)))
    });
    futures::future::join_all(cases.map(case)).await;
}
