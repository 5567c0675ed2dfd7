//! Whole files as gzip or zstd.

use std::io;

use async_compression::Level;
use async_compression::tokio::{bufread, write};
use async_compression::zstd::CParameter;
use bytes::Bytes;
use overhand_sdk::futures::stream::BoxStream;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{Error, Options, Result};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio_util::io::{ReaderStream, StreamReader};

const UNPACKED_CHUNK: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub(super) fn of_content(start: &[u8]) -> Option<Self> {
        match start {
            [0x1F, 0x8B, ..] => Some(Self::Gzip),
            // Parallel zstd starts with a skippable frame.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub(crate) fn of_name(name: &str) -> Option<Self> {
        [Self::Gzip, Self::Zstd].into_iter().find(|compression| name.ends_with(compression.suffix()))
    }

    pub(super) fn of_option(options: &Options) -> Result<Option<Self>> {
        match options.get("compression") {
            None | Some("none") => Ok(None),
            Some("gzip") => Ok(Some(Self::Gzip)),
            Some("zstd") => Ok(Some(Self::Zstd)),
            Some(_) => Err(Error::invalid_argument("option `compression` must be gzip, zstd or none")),
        }
    }

    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }

    pub(super) fn unpack(
        self,
        stored: BoxStream<'static, Result<Bytes>>,
    ) -> BoxStream<'static, Result<Bytes>> {
        macro_rules! every_member {
            ($decoder:ident) => {{
                let mut decoder = bufread::$decoder::new(StreamReader::new(stored.map_err(io::Error::other)));
                decoder.multiple_members(true);
                Box::new(decoder)
            }};
        }
        let reader: Box<dyn AsyncRead + Send + Unpin> = match self {
            Self::Gzip => every_member!(GzipDecoder),
            Self::Zstd => every_member!(ZstdDecoder),
        };
        let explain = |error: io::Error| {
            error.downcast().unwrap_or_else(|why| {
                Error::invalid_data(format!("the compressed file is cut off or damaged: {why}"))
            })
        };
        ReaderStream::with_capacity(reader, UNPACKED_CHUNK).map_err(explain).boxed()
    }

    pub(super) fn packer(self) -> Packer {
        match self {
            Self::Gzip => Packer::Gzip(Box::new(write::GzipEncoder::new(Vec::new()))),
            Self::Zstd => {
                // Without a checksum, a flipped bit may unpack to other rows.
                let checksum = [CParameter::checksum_flag(true)];
                Packer::Zstd(Box::new(write::ZstdEncoder::with_quality_and_params(
                    Vec::new(),
                    Level::Default,
                    &checksum,
                )))
            }
        }
    }
}

pub(super) enum Packer {
    Gzip(Box<write::GzipEncoder<Vec<u8>>>),
    Zstd(Box<write::ZstdEncoder<Vec<u8>>>),
}

impl Packer {
    /// Takes `bytes`, or the end for `None`, and returns what is ready.
    pub(super) async fn pack(&mut self, bytes: Option<&[u8]>) -> Result<Bytes> {
        macro_rules! feed {
            ($encoder:ident) => {{
                match bytes {
                    Some(bytes) => $encoder.write_all(bytes).await?,
                    None => $encoder.shutdown().await?,
                }
                std::mem::take($encoder.get_mut())
            }};
        }
        Ok(Bytes::from(match self {
            Self::Gzip(encoder) => feed!(encoder),
            Self::Zstd(encoder) => feed!(encoder),
        }))
    }
}
