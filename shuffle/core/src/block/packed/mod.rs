//! The `packed` serializer: narrow first, then scatter, then bit-pack.
//!
//! | step | file |
//! | --- | --- |
//! | take rows in, narrowed | `stage`, `column`, `narrow`, `strings`, `dictionary`, `prefetch` |
//! | move them to their places | `scatter`, `validity` |
//! | write a page of values | `arranged`, `ints`, `floats`, `nulls`, `text`, `alphabet`, `fsst` |
//! | read many blocks into one batch | `decode`, `decode_strings` |

mod alphabet;
mod arranged;
mod column;
mod cursor;
mod decode;
mod decode_strings;
mod dictionary;
mod floats;
pub mod fsst;
mod ints;
mod narrow;
mod nulls;
mod prefetch;
mod scatter;
mod stage;
mod strings;
mod text;
mod validity;

#[cfg(test)]
mod tests;

pub use cursor::Cursor;
pub use cursor::write_varint;
pub use decode::Decoder;
pub(crate) use ints::{read_ints, write_signed};
pub use stage::Stage;

/// The most values in a page.
pub(crate) const PAGE: usize = 8192;

/// A block may decode to this much, and to [`MAX_GROWTH`] bytes more for each of its own.
const ALWAYS_DECODED: usize = 16 << 20;
const MAX_GROWTH: usize = 1024;

/// The sizes of the pages that hold `count` values.
fn pages(count: usize) -> impl Iterator<Item = usize> {
    (0..count).step_by(PAGE).map(move |start| PAGE.min(count - start))
}
