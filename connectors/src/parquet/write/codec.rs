//! Compressing pages. The `parquet` crate keeps its own codecs private.

use std::io;

use bytes::Bytes;
use parquet::basic::Compression;

pub(super) enum Codec {
    Uncompressed,
    /// With a buffer that is zeroed only when it grows.
    Snappy(Box<snap::raw::Encoder>, Vec<u8>),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Codec {
    pub(super) fn new(compression: Compression) -> io::Result<Option<Self>> {
        Ok(match compression {
            Compression::UNCOMPRESSED => Some(Self::Uncompressed),
            Compression::SNAPPY => Some(Self::Snappy(snap::raw::Encoder::new().into(), Vec::new())),
            Compression::ZSTD(level) => {
                Some(Self::Zstd(zstd::bulk::Compressor::new(level.compression_level())?))
            }
            _ => None,
        })
    }

    pub(super) fn compress(&mut self, page: &[u8]) -> io::Result<Bytes> {
        Ok(match self {
            Self::Uncompressed => Bytes::copy_from_slice(page),
            Self::Snappy(encoder, buffer) => {
                buffer.resize(snap::raw::max_compress_len(page.len()).max(buffer.len()), 0);
                let len = encoder.compress(page, buffer)?;
                Bytes::copy_from_slice(&buffer[..len])
            }
            Self::Zstd(compressor) => compressor.compress(page)?.into_boxed_slice().into(),
        })
    }
}
