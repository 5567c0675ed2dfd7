//! A proxy on loopback that breaks connections to the test server.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

/// What becomes of the `COMMIT` that publishes a job. The client is cut off in each case.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cut {
    /// The server commits.
    AfterCommit,
    /// The server commits, and can never be reached again.
    AfterCommitForGood,
    /// The server sees the connection end.
    BeforeCommit,
    /// The server sees nothing, and waits.
    Silently,
}

pub(super) struct Proxy {
    pub(super) url: String,
    end: Arc<Notify>,
}

impl Proxy {
    pub(super) async fn to(url: &str, cut: Cut) -> Self {
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let (listener, end) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Notify::new()));
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string()) + "?sslmode=disable";
        let proxy = Self { url, end: end.clone() };
        tokio::spawn(async move {
            let mut relays = JoinSet::new();
            let accept = async {
                while let Ok((client, _)) = listener.accept().await {
                    relays.spawn(relay(client, TcpStream::connect(&server).await.unwrap(), cut, end.clone()));
                }
            };
            tokio::select! { () = accept => {}, () = end.notified() => {} }
            drop(relays);
            // The port stays taken, so that a client which tries again reaches nobody else.
            while listener.accept().await.is_ok() {}
        });
        proxy
    }

    /// Ends all its connections, and each new one. To the server that is a process that has died.
    pub(super) fn end(&self) {
        self.end.notify_one();
    }
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    cut: Cut,
    end: Arc<Notify>,
) -> std::io::Result<()> {
    let (mut up, mut down, mut is_publishing) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    loop {
        let sent = tokio::select! {
            count = client.read(&mut up) => &up[..count?],
            count = server.read(&mut down) => match count? {
                0 => return Ok(()),
                count => {
                    client.write_all(&down[..count]).await?;
                    continue;
                }
            },
        };
        let says = |words: &[u8]| sent.windows(words.len()).any(|window| window == words);
        is_publishing |= says(b"txid_current");
        if sent.is_empty() {
            return Ok(());
        } else if !(is_publishing && says(b"COMMIT\0")) {
            server.write_all(sent).await?;
            continue;
        }
        match cut {
            Cut::BeforeCommit => return Ok(()),
            Cut::Silently => drop(client),
            Cut::AfterCommit | Cut::AfterCommitForGood => {
                server.write_all(sent).await?;
                // The first byte of "command complete".
                while server.read_u8().await? != b'C' {}
                if cut == Cut::AfterCommitForGood {
                    end.notify_one();
                }
                return Ok(());
            }
        }
        return server.read_to_end(&mut Vec::new()).await.map(drop);
    }
}
