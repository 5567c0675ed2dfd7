//! Finding where rows start in the middle of a file.
//!
//! No string holds a raw line break, so in JSON Lines each one ends a row. In the other layouts only the brackets
//! before a place tell how deep it lies, so they are counted from the file's start.

use std::ops::Range;

use overhand_sdk::Result;
use overhand_sdk::futures::TryStreamExt;

use crate::StoredFile;
use crate::text::masks::{LANES, positions, running_parity};

/// Most searches end within this. Later reads double.
const FIRST_READ: u64 = 16 << 10;
const LARGEST_READ: u64 = 1 << 20;

/// The start of the first line that begins `within` these bytes.
pub(super) async fn line_start(file: &StoredFile, within: Range<u64>) -> Result<Option<u64>> {
    let (mut position, mut len) = (within.start, FIRST_READ);
    while position < within.end {
        let chunk = file.read(position..within.end.min(position + len)).await?;
        if let Some(at) = memchr::memchr(b'\n', &chunk) {
            return Ok(Some(position + at as u64 + 1));
        }
        (position, len) = (position + chunk.len() as u64, LARGEST_READ.min(2 * len));
    }
    Ok(None)
}

/// The starts of objects that lie `depth` brackets deep, at least `step` bytes apart.
pub(super) async fn object_starts(file: &StoredFile, depth: i64, step: u64) -> Result<Vec<u64>> {
    let mut counter = Brackets { wanted_depth: depth, step, next: step, ..Brackets::default() };
    let mut chunks = file.stream(0..file.size());
    while counter.next < file.size()
        && let Some(chunk) = chunks.try_next().await?
    {
        counter.count(&chunk);
    }
    Ok(counter.starts)
}

#[derive(Default)]
struct Brackets {
    wanted_depth: i64,
    step: u64,
    /// Where the next start may be.
    next: u64,
    starts: Vec<u64>,
    position: u64,
    depth: i64,
    is_in_string: bool,
    is_escaped: bool,
}

impl Brackets {
    fn count(&mut self, text: &[u8]) {
        let (whole, rest) = text.as_chunks::<LANES>();
        for chunk in whole {
            if self.is_escaped || self.position + LANES as u64 > self.next || positions(chunk, b'\\') != 0 {
                self.count_slowly(chunk);
                continue;
            }
            let inside = running_parity(positions(chunk, b'"')) ^ u64::from(self.is_in_string).wrapping_neg();
            let count =
                |a, b| i64::from(((positions(chunk, a) | positions(chunk, b)) & !inside).count_ones());
            self.depth += count(b'{', b'[') - count(b'}', b']');
            (self.is_in_string, self.position) = (inside >> 63 == 1, self.position + LANES as u64);
        }
        self.count_slowly(rest);
    }

    fn count_slowly(&mut self, text: &[u8]) {
        for byte in text {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'"' => self.is_in_string ^= true,
                _ if self.is_in_string => self.is_escaped = *byte == b'\\',
                b'{' | b'[' => {
                    if *byte == b'{' && self.depth == self.wanted_depth && self.position >= self.next {
                        self.starts.push(self.position);
                        self.next = self.position + self.step;
                    }
                    self.depth += 1;
                }
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            self.position += 1;
        }
    }
}
