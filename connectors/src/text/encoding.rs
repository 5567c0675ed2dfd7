//! A file's bytes as UTF-8.

use bytes::Bytes;
use encoding_rs::{DecoderResult, Encoding, UTF_8};
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{Error, Result};

pub(crate) type Chunks = BoxStream<'static, Result<Bytes>>;

pub(crate) struct Text {
    pub(crate) chunks: Chunks,
    /// The length of the byte-order mark that was dropped, if the rest is passed on as it is stored.
    pub(crate) stored_from: Option<u64>,
}

/// Stands where bytes were not of the encoding. It is no UTF-8, so their row is refused with its line.
const MALFORMED: u8 = 0xFF;
const LONGEST_MARK: usize = 4;

pub(crate) async fn as_utf8(mut chunks: Chunks, encoding: &'static Encoding) -> Result<Text> {
    let mut start = Bytes::new();
    while start.len() < LONGEST_MARK
        && let Some(more) = chunks.try_next().await?
    {
        start = if start.is_empty() { more } else { [start, more].concat().into() };
    }
    let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((encoding, 0));
    refuse_other_files(&start, encoding)?;
    let chunks = stream::iter([Ok(start.slice(mark..))]).chain(chunks);
    if encoding == UTF_8 {
        return Ok(Text { chunks: chunks.boxed(), stored_from: Some(mark as u64) });
    }
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let decode = move |chunk: Option<Bytes>| {
        let (mut rest, mut text) = (chunk.as_deref().unwrap_or_default(), Vec::new());
        let mut piece = [0; 4096];
        loop {
            let (outcome, read, written) =
                decoder.decode_to_utf8_without_replacement(rest, &mut piece, chunk.is_none());
            text.extend_from_slice(&piece[..written]);
            rest = &rest[read..];
            match outcome {
                DecoderResult::InputEmpty => return Bytes::from(text),
                DecoderResult::Malformed(..) => text.push(MALFORMED),
                DecoderResult::OutputFull => {}
            }
        }
    };
    Ok(Text {
        chunks: chunks.map_ok(Some).chain(stream::iter([Ok(None)])).map_ok(decode).boxed(),
        stored_from: None,
    })
}

/// These would otherwise fail on their first line, or pass, without a word of the cause.
fn refuse_other_files(start: &[u8], encoding: &'static Encoding) -> Result<()> {
    let (what, cure) = match start {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => ("UTF-32", "save it as UTF-8"),
        _ if encoding != UTF_8 => return Ok(()),
        [0, 1..=127, 0, ..] => ("UTF-16", "set the option encoding=utf-16be"),
        [1..=127, 0, 1..=127, 0, ..] => ("UTF-16", "set the option encoding=utf-16le"),
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            ("a zip archive or a workbook", "unpack it, or save the sheet as CSV")
        }
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] | [0xFD, b'7', b'z', b'X', ..] => {
            ("compressed with bzip2 or xz", "pipe it unpacked to standard input")
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("Parquet", "name its format: parquet"),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xFF, 0xFF, 0xFF, 0xFF, ..] => {
            ("Arrow", "name its format: arrow")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid_data(format!("the file is {what}")).with_hint(cure))
}
