//! Feeds a file to csv-async, and keeps the raw bytes of the record being read.
//!
//! The parser forgives broken quotes and does not say which fields were quoted. The raw bytes do.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::futures::stream::BoxStream;
use overhand_sdk::{Error, ErrorKind, Result};
use tokio::io::{AsyncRead, ReadBuf};

const MOST_RECORD_BYTES: usize = 32 << 20;

pub(super) struct Tap {
    chunks: BoxStream<'static, Result<Bytes>>,
    unread: Bytes,
    /// What the parser has been given, from `window_start` on.
    window: Vec<u8>,
    window_start: u64,
    record_start: u64,
}

impl Tap {
    pub(super) fn new(first: Bytes, rest: BoxStream<'static, Result<Bytes>>) -> Self {
        Self {
            chunks: rest.fuse().boxed(),
            unread: first,
            window: Vec::new(),
            window_start: 0,
            record_start: 0,
        }
    }

    /// The bytes from the end of the last record taken up to `end`.
    pub(super) fn take_record(&mut self, end: u64) -> &[u8] {
        let start = std::mem::replace(&mut self.record_start, end);
        self.window
            .get((start - self.window_start) as usize..(end - self.window_start) as usize)
            .unwrap_or_default()
    }
}

impl AsyncRead for Tap {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let tap = &mut *self;
        while tap.unread.is_empty() {
            match ready!(tap.chunks.poll_next_unpin(context)) {
                Some(chunk) => tap.unread = chunk.map_err(io::Error::other)?,
                None => return Poll::Ready(Ok(())),
            }
        }
        tap.window.drain(..(tap.record_start - tap.window_start) as usize);
        tap.window_start = tap.record_start;
        if tap.window.len() > MOST_RECORD_BYTES {
            let error = Error::new(ErrorKind::ResourceExhausted, "the row is longer than 32 MiB")
                .with_hint("look for a quote that is never closed; if quotes are ordinary text here, set the option quote=none");
            return Poll::Ready(Err(io::Error::other(error)));
        }
        let bytes = tap.unread.split_to(buffer.remaining().min(tap.unread.len()));
        tap.window.extend_from_slice(&bytes);
        buffer.put_slice(&bytes);
        Poll::Ready(Ok(()))
    }
}
