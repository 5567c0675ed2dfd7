//! Instance credentials are used only when asked for. Every metadata address is a listener of the test's.

use std::net::TcpListener;

use super::Desk;

/// What runs `overhand` with no credentials, and with `metadata` for each cloud's service.
fn bare(metadata: &TcpListener) -> String {
    let address = metadata.local_addr().unwrap();
    format!(
        "env -i PATH=\"$PATH\" HOME=. AWS_METADATA_ENDPOINT=http://{address} GCE_METADATA_HOST={address} GCE_METADATA_ROOT={address} \
         GCE_METADATA_IP={address} IDENTITY_ENDPOINT=http://{address} AWS_ENDPOINT_URL=http://{address} GOOGLE_BASE_URL=http://{address} \
         AZURE_STORAGE_ENDPOINT=http://{address} AZURE_STORAGE_ACCOUNT_NAME=tester overhand"
    )
}

#[test]
fn without_credentials_a_store_fails_before_any_connection() {
    let (desk, metadata) = (Desk::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    for scheme in ["s3", "gs", "az"] {
        desk.fails(
            &format!("{} schema {scheme}://bucket/t.csv", bare(&metadata)),
            &["no credentials", "instance_credentials=true"],
        );
        desk.fails(
            &format!("{} run sales.csv --to {scheme}://bucket/t", bare(&metadata)),
            &["no credentials"],
        );
    }
    metadata.set_nonblocking(true).unwrap();
    assert_eq!(metadata.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn instance_credentials_are_fetched_when_asked_for() {
    let (desk, metadata) = (Desk::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let line = format!(
        "{} schema s3://bucket/t.csv --option instance_credentials=true --option retries=0",
        bare(&metadata)
    );
    let first_request = std::thread::spawn(move || {
        let mut line = String::new();
        std::io::BufRead::read_line(&mut std::io::BufReader::new(metadata.accept().unwrap().0), &mut line)
            .unwrap();
        line
    });
    desk.fails(&line, &["s3://bucket/t.csv"]);
    assert!(first_request.join().unwrap().starts_with("PUT /latest/api/token"));
}
