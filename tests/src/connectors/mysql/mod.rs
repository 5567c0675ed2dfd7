//! MySQL and MariaDB, on real servers. MariaDB is not strict, loads no files, and is outside UTC.

mod faults;
mod reads;
mod writes;

use mysql_async::prelude::Queryable;
use overhand_sdk::arrow::array::*;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::*;

use super::conformance::varied_rows;
use super::databases::*;
use super::write;
use crate::support::{batch, fails, read, sorted};

/// A database of its own on a server.
struct Database {
    url: String,
    name: String,
    connection: mysql_async::Conn,
}

impl Database {
    async fn on(server: &str, sql: &str) -> Self {
        let (name, mut connection) = (unique(), connect(server).await);
        connection.query_drop(format!("CREATE DATABASE {name}; USE {name}; DO 0; {sql}")).await.unwrap();
        Self { url: format!("{server}/{name}"), name, connection }
    }

    async fn on_both(sql: &str) -> [Self; 2] {
        [Self::on(&variable("MYSQL"), sql).await, Self::on(&variable("MARIADB"), sql).await]
    }

    fn input(&self, table: &str) -> Input {
        Input::new(&self.url).option("table", table).option("sslmode", "disable")
    }

    fn output(&self, table: &str, mode: SaveMode) -> Output {
        Output::new(&self.url).option("table", table).mode(mode)
    }

    async fn run(&mut self, sql: &str) {
        self.connection.query_drop(sql).await.unwrap();
    }

    async fn tables(&mut self) -> Vec<String> {
        sorted(self.connection.query("SHOW TABLES").await.unwrap())
    }
}

async fn connect(url: &str) -> mysql_async::Conn {
    mysql_async::Conn::from_url(format!("{url}?prefer_socket=false")).await.unwrap()
}

/// The numbers from 1 to `count`, as a table `n` with a column `n`.
fn series(count: u32) -> String {
    let digit = |name| {
        format!("(SELECT 0 d{}) {name}", String::from_iter((1..10).map(|own| format!(" UNION SELECT {own}"))))
    };
    let digits = ["a", "b", "c", "e"].map(digit).join(", ");
    format!(
        "(SELECT * FROM (SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d AS n FROM {digits}) s WHERE n <= {count}) n"
    )
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_source_and_the_sink_conform_under_any_collation() {
    for mut database in Database::on_both("").await {
        let (registry, rows) = (overhand_cli::registry(), without(varied_rows(), &["float"]));
        let name = |place| format!("t`; DROP :{place}?");
        let sink = async |place| registry.sink(&database.output(&name(place), SaveMode::Error)).await;
        let found = async |place| shaped(read(database.input(&name(place))).await, &rows);
        Conformance::new().check_sink(&rows, sink, found).await.unwrap();

        write(std::slice::from_ref(&rows), database.output("t", SaveMode::Error)).await.unwrap();
        let loosen = "ALTER TABLE t ADD PRIMARY KEY (id), MODIFY `te\"xt` VARCHAR(20) CHARACTER SET latin1, ADD d DOUBLE, \
            ADD y YEAR, ADD u BIGINT UNSIGNED, ADD e ENUM('b', 'a', 'B '), ADD bits BIT(9), ADD raw VARBINARY(9), ADD second DATETIME; \
            UPDATE t SET d = single, y = 1990 + small, u = 18446744073709551615 - id, e = 1 + id % 2, bits = id, raw = `te\"xt`, \
            second = day + INTERVAL id SECOND; \
            ALTER TABLE t ADD INDEX (small), ADD INDEX (single), ADD INDEX (`te\"xt`), ADD INDEX (price), ADD INDEX (day), \
            ADD INDEX (at), ADD INDEX (u), ADD INDEX (second), ADD INDEX (raw); ANALYZE TABLE t";
        database.run(&loosen.replace(", 'B '", "")).await;
        let open = async || {
            registry.open(database.input("t").option("split_rows", 25).option("connections", 3)).await
        };
        assert!(open().await.unwrap().scan().build().unwrap().plan().await.unwrap().splits.len() > 1);
        let all = read(database.input("t")).await.unwrap();
        Conformance::new().cases(250).expect_rows(all).check_source(open).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn tls_is_verified_and_passwords_stay_secret() {
    for database in Database::on_both("CREATE TABLE t AS SELECT 1 n").await {
        let url = format!("{}?table=t", database.url);
        check_tls(&url).await;
        check_passwords(&url, "tester-secret", "MYSQL_PWD").await;
        let by_name = |mode| {
            Input::new(url.replace("127.0.0.1", "localhost"))
                .option("sslmode", mode)
                .option("sslrootcert", variable("ROOT"))
        };
        fails(read(by_name("verify-full")).await, &["not valid for name", "subjectAltName"]);
        fails(read(by_name("verify-ca")).await, &["not valid for name"]);
        assert_eq!(rows(format!("{url}&sslmode=disable")).await, "1");
    }
}
