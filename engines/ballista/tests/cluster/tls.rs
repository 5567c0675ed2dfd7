//! Mutual TLS on loopback. `tests/namespaces` has it between hosts.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use arrow_flight::flight_service_client::FlightServiceClient;
use overhand_ballista::{ClusterClient, ClusterLauncher};
use overhand_datafusion::SessionContextExt;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::BINARY;
use crate::support::*;

fn certificates(folder: &Path, hosts: &[&str]) -> String {
    let hosts = hosts.iter().map(|host| format!("--host={host}"));
    String::from_utf8(
        Command::new(BINARY).arg("certificates").arg(folder).args(hosts).output().unwrap().stderr,
    )
    .unwrap()
}

/// The ports on which `pid` listens.
fn ports_of(pid: u32) -> Vec<u16> {
    let open = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let open = Vec::from_iter(open.filter_map(|entry| entry.path().read_link().ok()));
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let sockets = table.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()));
    let own =
        sockets.filter(|cells| cells[3] == "0A" && open.contains(&format!("socket:[{}]", cells[9]).into()));
    own.map(|cells| u16::from_str_radix(cells[1].split_once(':').unwrap().1, 16).unwrap()).collect()
}

/// Whether a server answers a call, if only to say that it has no such thing.
async fn answers(port: u16, trusted: Option<&Path>, shown: Option<&Path>) -> bool {
    let read = |folder: &Path, name| std::fs::read(folder.join(name)).unwrap();
    let mut endpoint = Endpoint::from_shared(format!(
        "{}://127.0.0.1:{port}",
        if trusted.is_some() { "https" } else { "http" }
    ))
    .unwrap();
    if let Some(trusted) = trusted {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(trusted, "ca.crt")));
        let identity = shown.map(|own| Identity::from_pem(read(own, "tls.crt"), read(own, "tls.key")));
        endpoint = endpoint.tls_config(identity.into_iter().fold(tls, ClientTlsConfig::identity)).unwrap();
    }
    let answer = FlightServiceClient::new(endpoint.connect_lazy()).list_actions(arrow_flight::Empty {}).await;
    answer.map_or_else(|status| status.code() == tonic::Code::Unimplemented, |_| true)
}

#[tokio::test]
async fn only_the_clusters_own_certificates_get_anything_on_any_port() {
    let folder = tempfile::tempdir().unwrap();
    let [host, client, stranger] =
        ["ours/127.0.0.1", "ours/client", "theirs/client"].map(|own| folder.path().join(own));
    ["ours", "theirs"].iter().for_each(|name| _ = certificates(&folder.path().join(name), &[]));
    let launcher = ClusterLauncher::new(BINARY).scratch(folder.path()).tls(&host).env("RUST_LOG", "off");
    let cluster = launcher.start().await.unwrap();
    let connect = |client: ClusterClient| client.connect(overhand_cli::registry());

    let context = connect(ClusterClient::new(cluster.url()).tls(&client)).await.unwrap();
    context.register_input("orders", tpch_folder().await.join("orders")).await.unwrap();
    assert_eq!(rows(&context, "SELECT count(DISTINCT o_custkey) FROM orders").await, ["1000"]);

    let scheduler = cluster.url().rsplit(':').next().unwrap().parse().unwrap();
    let ports = Vec::from_iter(cluster.executor_pids().into_iter().flat_map(ports_of).chain([scheduler]));
    assert_eq!(ports.len(), 5);
    for port in ports {
        assert!(answers(port, Some(&client), Some(&client)).await);
        for (trusted, shown) in [(None, None), (Some(&*client), None), (Some(&*client), Some(&*stranger))] {
            assert!(!answers(port, trusted, shown).await, "{port} answers {trusted:?}, {shown:?}");
        }
    }
    let refusal = async |client| connect(client).await.err().unwrap().to_string();
    assert_has(&refusal(ClusterClient::new(cluster.url())).await, &["cannot talk with", "--tls"]);
    assert_has(&refusal(ClusterClient::new(cluster.url()).tls(&stranger)).await, &["the same authority"]);
    assert_has(
        &refusal(ClusterClient::new(cluster.url()).tls(folder.path())).await,
        &["ca.crt", "overhand-cluster certificates"],
    );
    for tls in [None, Some(&stranger), Some(&client)] {
        let mut executor = Command::new(BINARY);
        executor
            .args(["executor", "--cluster", cluster.url()])
            .args(tls.map(|own| format!("--tls={}", own.display())));
        let output = executor.output().unwrap();
        assert_has(&String::from_utf8_lossy(&output.stderr), &["error: ", "certificate"]);
    }
    assert_eq!(rows(&context, "SELECT count(DISTINCT o_custkey) FROM orders").await, ["1000"]);
    cluster.stop().await.unwrap();
}

#[test]
fn hosts_can_be_added_and_keys_are_their_owners_alone() {
    let folder = tempfile::tempdir().unwrap();
    certificates(folder.path(), &["a.example", "::1"]);
    let read = |name: &str| std::fs::read(folder.path().join(name)).unwrap();
    let before = read("a.example/tls.key");
    assert_has(&certificates(folder.path(), &["a.example", "10.0.0.2"]), &["Kept ", "Made "]);
    assert!(read("a.example/tls.key") == before && read("10.0.0.2/ca.crt") == read("::1/ca.crt"));
    assert!(
        files_in(folder.path()).iter().all(|file| file.metadata().unwrap().permissions().mode() & 0o77 == 0)
    );
    assert_eq!(files_in(folder.path()).len(), 2 + 4 * 3);
    for host in ["../out", "a:50050", "authority", ""] {
        assert_has(&certificates(folder.path(), &[host]), &["cannot be a host's name"]);
    }
}
