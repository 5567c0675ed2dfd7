//! Walking Thrift's compact protocol, to see what a footer or a page header claims before the `parquet` crate acts on it.
//! Each step gives `None` where the bytes are damaged or end.

const MAX_DEPTH: usize = 16;

pub(super) const TRUE: u8 = 1;
pub(super) const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
pub(super) const I32: u8 = 5;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
pub(super) const BINARY: u8 = 8;
pub(super) const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
pub(super) const STRUCT: u8 = 12;
const UUID: u8 = 13;

pub(super) struct Thrift<'a> {
    bytes: &'a [u8],
    pub(super) at: usize,
    depth: usize,
}

impl<'a> Thrift<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, depth: 0 }
    }

    fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        let taken = self.bytes[self.at..].get(..len.try_into().ok()?)?;
        self.at += taken.len();
        Some(taken)
    }

    fn varint(&mut self) -> Option<u64> {
        let len = self.bytes[self.at..].iter().take(10).position(|byte| *byte < 0x80)? + 1;
        Some(self.take(len as u64)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
    }

    /// A number that may not be negative.
    pub(super) fn count(&mut self) -> Option<u64> {
        self.varint().filter(|zigzag| zigzag % 2 == 0).map(|zigzag| zigzag / 2)
    }

    pub(super) fn binary(&mut self) -> Option<&'a [u8]> {
        self.varint().and_then(|len| self.take(len))
    }

    fn nested(&mut self, walk: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= MAX_DEPTH)?;
        walk(self).map(|()| self.depth -= 1)
    }

    /// Has `item` read each item of a list, given their type.
    pub(super) fn list(&mut self, mut item: impl FnMut(&mut Self, u8) -> Option<()>) -> Option<()> {
        let head = self.take(1)?[0];
        let len = if head >> 4 == 15 { self.varint()? } else { u64::from(head >> 4) };
        self.nested(|thrift| (0..len).try_for_each(|_| item(thrift, head & 15)))
    }

    /// Has `field` read or skip each field of a struct, given its id and type. Truth values have nothing to read.
    pub(super) fn fields(&mut self, mut field: impl FnMut(&mut Self, u64, u8) -> Option<()>) -> Option<()> {
        self.nested(|thrift| {
            let mut id = 0_u64;
            loop {
                let head = thrift.take(1)?[0];
                let (step, kind) = (u64::from(head >> 4), head & 15);
                if head == 0 {
                    return Some(());
                }
                id = if step == 0 { thrift.varint()? / 2 } else { id.saturating_add(step) };
                if kind != TRUE && kind != FALSE {
                    field(thrift, id, kind)?;
                }
            }
        })
    }

    /// Has `each` read each struct of a list.
    pub(super) fn structs(&mut self, mut each: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.list(|thrift, kind| (kind == STRUCT).then(|| each(thrift))?)
    }

    pub(super) fn skip(&mut self, kind: u8) -> Option<()> {
        match kind {
            TRUE | FALSE | BYTE => self.take(1).map(drop),
            I16 | I32 | I64 => self.varint().map(drop),
            DOUBLE => self.take(8).map(drop),
            UUID => self.take(16).map(drop),
            BINARY => self.binary().map(drop),
            LIST | SET => self.list(Self::skip),
            STRUCT => self.fields(|thrift, _, kind| thrift.skip(kind)),
            MAP => {
                let len = self.varint()?;
                let kinds = if len == 0 { 0 } else { self.take(1)?[0] };
                self.nested(|thrift| {
                    (0..len).try_for_each(|_| thrift.skip(kinds >> 4).and_then(|()| thrift.skip(kinds & 15)))
                })
            }
            _ => None,
        }
    }
}

/// What a page's header claims.
#[derive(Default)]
pub(super) struct PageHeader {
    pub(super) uncompressed_bytes: u64,
    pub(super) values: u64,
    pub(super) is_dictionary: bool,
}

impl PageHeader {
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let mut header = Self::default();
        Thrift::new(bytes).fields(|thrift, id, kind| match (id, kind) {
            (2, I32) => thrift.count().map(|bytes| header.uncompressed_bytes = bytes),
            // The headers of a data page, of a dictionary page, and of a data page of version 2.
            (5 | 7 | 8, STRUCT) => {
                header.is_dictionary = id == 7;
                thrift.fields(|thrift, id, kind| match (id, kind) {
                    (1, I32) => thrift.count().map(|values| header.values = values),
                    _ => thrift.skip(kind),
                })
            }
            _ => thrift.skip(kind),
        })?;
        Some(header)
    }
}
