//! One socket on which several pipelines are under way at once.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use overhand_sdk::futures::future::try_join;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::reply::{Framer, Reply};

/// The longest silence while a reply is due.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);
const READ_BYTES: usize = 256 << 10;

/// How many replies are due, and who waits for them.
type Due = (usize, oneshot::Sender<io::Result<Vec<Reply>>>);

/// The socket closes with its last clone. After a failure, every call fails.
#[derive(Clone)]
pub(super) struct Wire {
    requests: mpsc::UnboundedSender<(Vec<u8>, Due)>,
    _driver: Arc<AbortOnDropHandle<io::Result<((), ())>>>,
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the connection was closed")
}

impl Wire {
    /// It is driven by the current runtime.
    pub(super) fn new(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let ((reader, mut writer), (requests, mut waiting)) =
            (tokio::io::split(socket), mpsc::unbounded_channel::<(Vec<u8>, Due)>());
        let (sent, due) = mpsc::unbounded_channel();
        let send = async move {
            while let Some((commands, replies)) = waiting.recv().await {
                sent.send(replies).map_err(|_| closed())?;
                writer.write_all(&commands).await?;
                writer.flush().await?;
            }
            Ok(())
        };
        Self {
            requests,
            _driver: Arc::new(AbortOnDropHandle::new(tokio::spawn(try_join(send, receive(reader, due))))),
        }
    }

    /// The replies to `count` packed commands.
    pub(super) async fn ask(&self, commands: Vec<u8>, count: usize) -> io::Result<Vec<Reply>> {
        let (sender, replies) = oneshot::channel();
        self.requests.send((commands, (count, sender))).map_err(|_| closed())?;
        replies.await.map_err(|_| closed())?
    }
}

async fn receive(
    mut reader: impl AsyncRead + Unpin,
    mut due: mpsc::UnboundedReceiver<Due>,
) -> io::Result<()> {
    let (mut framer, mut received) = (Framer::default(), BytesMut::new());
    while let Some((count, caller)) = due.recv().await {
        let read = async {
            let mut replies = Vec::with_capacity(count);
            while replies.len() < count {
                if let Some(reply) = framer.next(&mut received)? {
                    replies.push(reply);
                    continue;
                }
                if received.capacity() - received.len() < READ_BYTES / 8 {
                    received.reserve(READ_BYTES);
                }
                if tokio::time::timeout(RESPONSE_TIMEOUT, reader.read_buf(&mut received)).await?? == 0 {
                    return Err(closed());
                }
            }
            Ok(replies)
        };
        let replies = read.await;
        let has_failed = replies.is_err();
        // The caller may have gone.
        let _ = caller.send(replies);
        if has_failed {
            return Err(closed());
        }
    }
    Ok(())
}
