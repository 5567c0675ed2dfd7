//! Encryption, and who is trusted.

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn tls_is_used_and_checked_as_sslmode_says() {
    let database =
        Database::with("CREATE VIEW v AS SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await;
    let root = std::env::var("OVERHAND_TEST_ROOT").unwrap();
    let with = |mode: &str| database.input("v").option("sslmode", mode);
    for (input, is_encrypted) in [
        (with("disable"), false),
        (with("prefer"), true),
        (with("verify-full").option("sslrootcert", &root), true),
    ] {
        assert_eq!(lines(&read(input).await.unwrap()), [is_encrypted.to_string()]);
    }
    fails(read(with("verify-full")).await, &["certificate"]);
    let mut by_other_name = with("verify-full").option("sslrootcert", &root);
    by_other_name.location = database.url.replace("127.0.0.1", "localhost").into();
    fails(read(by_other_name.clone()).await, &["certificate"]);
    assert_eq!(lines(&read(by_other_name.option("sslmode", "verify-ca")).await.unwrap()), ["true"]);
    assert!(
        !fails(read(with("prefer").option("password", "hush")).await, &["password"])
            .to_string()
            .contains("hush")
    );
}

/// `.ci/with-servers` starts these beside the main server.
#[derive(Clone, Copy)]
enum Server {
    Main,
    Version1,
    Version1OverTls12,
    SelfSigned,
    Plain,
}

async fn is_encrypted(server: Server, host: &str, options: &[(&str, &str)]) -> Result<bool> {
    let url = std::env::var("OVERHAND_TEST_POSTGRES").unwrap();
    let (login, port) = url.trim_end_matches("/postgres").split_once("@127.0.0.1:").unwrap();
    let mut input =
        Input::new(format!("{login}@{host}:{}/postgres", port.parse::<u16>().unwrap() + server as u16));
    input.options = options.iter().copied().collect();
    let rows =
        read(input.option("query", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")).await?;
    Ok(lines(&rows) == ["true"])
}

fn certificate(name: &str) -> String {
    std::env::var("OVERHAND_TEST_ROOT").unwrap().replace("root.crt", name)
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_systems_roots_mean_verify_full() {
    let system = ("sslrootcert", "system");
    assert!(!is_encrypted(Server::Plain, "127.0.0.1", &[]).await.unwrap());
    fails(is_encrypted(Server::Plain, "127.0.0.1", &[system]).await, &["TLS"]);
    fails(
        is_encrypted(Server::Main, "127.0.0.1", &[system]).await,
        &["certificate", "hint: set sslrootcert"],
    );
    for mode in ["disable", "allow", "prefer"] {
        fails(is_encrypted(Server::Main, "127.0.0.1", &[system, ("sslmode", mode)]).await, &["verify-full"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_version_1_certificate_encrypts_and_can_be_trusted_by_itself() {
    let (root, own) = (certificate("root.crt"), certificate("v1.crt"));
    for server in [Server::Version1, Server::Version1OverTls12] {
        assert!(is_encrypted(server, "127.0.0.1", &[]).await.unwrap());
        assert!(is_encrypted(server, "127.0.0.1", &[("sslmode", "require")]).await.unwrap());
        let checked = async |file| {
            is_encrypted(server, "127.0.0.1", &[("sslmode", "verify-full"), ("sslrootcert", file)]).await
        };
        fails(checked(&root).await, &["version 1", "that certificate itself"]);
        assert!(checked(&own).await.unwrap());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_self_signed_certificate_is_its_own_root() {
    let own = certificate("self-signed.crt");
    let with = async |server, host, mode| {
        is_encrypted(server, host, &[("sslmode", mode), ("sslrootcert", &own)]).await
    };
    assert!(with(Server::SelfSigned, "127.0.0.1", "verify-full").await.unwrap());
    assert!(with(Server::SelfSigned, "localhost", "verify-ca").await.unwrap());
    fails(
        with(Server::SelfSigned, "localhost", "verify-full").await,
        &["certificate", "hint: connect by a name"],
    );
    fails(with(Server::Main, "127.0.0.1", "verify-ca").await, &["certificate"]);
    let other_root = [("sslmode", "require"), ("sslrootcert", &certificate("root.crt"))];
    fails(is_encrypted(Server::SelfSigned, "127.0.0.1", &other_root).await, &["certificate", "hint"]);
}
