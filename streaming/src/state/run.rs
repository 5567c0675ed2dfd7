//! A run: sorted rows that never change, in memory or in a local file of small packed blocks.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::size::{batch_size, slices};
use overhand_sdk::{Error, Result};
use overhand_shuffle::{PackedDecoder, PackedEncoder};

use super::entries::{Entries, Key};
use super::filter::BloomFilter;
use super::memory::{Held, StateMemory};

/// A lookup decodes a whole page, and the index holds a key for each.
const PAGE_ROWS: usize = 64;
const PAGE_BYTES: usize = 8 << 10;
/// Pages are read together until they hold about so many rows or bytes. A merge does that for each of its runs.
const READ_PAGES: usize = 64;
const READ_BYTES: u64 = 256 << 10;

pub(super) type Pages = Box<dyn Iterator<Item = Result<Entries>> + Send>;

pub(super) struct Run {
    schema: SchemaRef,
    /// The first key of each page.
    firsts: Vec<Key>,
    last: Key,
    pub(super) body: Body,
    pub(super) rows: u64,
    pub(super) latest_expiry: i64,
    /// Its file, offset and length in the checkpoint, once it is there.
    pub(super) stored: OnceLock<(String, u64, u64)>,
    _held: Held,
}

pub(super) enum Body {
    Memory(Vec<Entries>),
    /// Where each page starts, and where another would.
    Disk {
        file: File,
        starts: Vec<u64>,
        filter: Option<BloomFilter>,
    },
}

impl Run {
    /// The pages that may hold keys from `first` to `last`. One key's rows can span several.
    fn pages_of(&self, first: Key, last: Key) -> Range<usize> {
        if first > self.last {
            return 0..0;
        }
        let start = self.firsts.partition_point(|own| *own < first);
        start.saturating_sub(1)..start + self.firsts[start..].partition_point(|own| *own <= last)
    }

    pub(super) fn between(self: &Arc<Self>, first: Key, last: Key) -> Pages {
        self.read(self.pages_of(first, last))
    }

    /// The pages that may hold any of `keys`, which are in order.
    pub(super) fn around(self: &Arc<Self>, keys: &[Key]) -> Pages {
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return self.read(0..0) };
        let Body::Disk { filter, .. } = &self.body else { return self.between(*first, *last) };
        let mut pages = Vec::new();
        for key in keys.iter().filter(|key| filter.as_ref().is_none_or(|filter| filter.may_have(**key))) {
            let own = self.pages_of(*key, *key);
            pages.extend(own.start.max(pages.last().map_or(0, |page| page + 1))..own.end);
        }
        self.read(pages.into_iter())
    }

    fn read(self: &Arc<Self>, pages: impl Iterator<Item = usize> + Send + 'static) -> Pages {
        let (run, mut pages, mut decoder) = (self.clone(), pages.fuse(), None);
        let mut next = move || -> Result<Option<Entries>> {
            let (file, starts) = match &run.body {
                Body::Memory(all) => return Ok(pages.next().map(|page| all[page].clone())),
                Body::Disk { file, starts, .. } => (file, starts),
            };
            loop {
                if let Some(batch) = decoder.as_mut().map(PackedDecoder::next_batch).transpose()?.flatten() {
                    return Ok(Some(Entries::of(batch)));
                }
                let bytes = read_some(file, starts, &mut pages)?;
                if bytes.is_empty() {
                    return Ok(None);
                }
                match &mut decoder {
                    Some(decoder) => decoder,
                    none => none.insert(PackedDecoder::new(&run.schema)?),
                }
                .push(bytes)?;
            }
        };
        Box::new(std::iter::from_fn(move || {
            next().map_err(|error| error.at("the state's scratch file")).transpose()
        }))
    }
}

fn read_some(file: &File, starts: &[u64], pages: &mut impl Iterator<Item = usize>) -> Result<Vec<u8>> {
    let (mut stretches, mut total) = (Vec::<Range<u64>>::new(), 0);
    for page in pages.take(READ_PAGES) {
        match stretches.last_mut() {
            Some(last) if last.end == starts[page] => last.end = starts[page + 1],
            _ => stretches.push(starts[page]..starts[page + 1]),
        }
        total += starts[page + 1] - starts[page];
        if total >= READ_BYTES {
            break;
        }
    }
    let (mut bytes, mut filled) = (vec![0; total as usize], 0);
    for Range { start, end } in stretches {
        file.read_exact_at(&mut bytes[filled..filled + (end - start) as usize], start)?;
        filled += (end - start) as usize;
    }
    Ok(bytes)
}

/// Takes rows in the order of their keys. It keeps them in memory for as long as the budget allows.
pub(super) struct RunWriter {
    schema: SchemaRef,
    memory: Arc<StateMemory>,
    /// At least as many as will come.
    expected_rows: usize,
    held: Held,
    cached: Vec<Entries>,
    file: Option<PageFile>,
    last: Key,
    rows: u64,
    latest_expiry: i64,
}

struct PageFile {
    out: BufWriter<File>,
    encoder: PackedEncoder,
    firsts: Vec<Key>,
    starts: Vec<u64>,
    filter: Option<BloomFilter>,
}

impl PageFile {
    fn append(&mut self, entries: &Entries) -> Result<()> {
        if let Some(filter) = &mut self.filter {
            (0..entries.len()).for_each(|row| filter.insert(entries.key(row)));
        }
        let mut row = 0;
        for slice in slices(&entries.batch) {
            let slice = slice?;
            let page_rows = (PAGE_BYTES * slice.num_rows() / batch_size(&slice).max(1)).clamp(1, PAGE_ROWS);
            self.encoder.encode_pages(&slice, page_rows, |rows, bytes| {
                self.firsts.push(entries.key(row));
                self.starts.push(self.starts.last().unwrap_or(&0) + bytes.len() as u64);
                row += rows;
                Ok(self.out.write_all(bytes)?)
            })?;
        }
        Ok(())
    }
}

impl RunWriter {
    pub(super) fn new(schema: &SchemaRef, memory: &Arc<StateMemory>, expected_rows: u64) -> Self {
        let (schema, memory, held, expected_rows) =
            (schema.clone(), memory.clone(), memory.hold(), expected_rows as usize);
        Self {
            schema,
            memory,
            expected_rows,
            held,
            cached: Vec::new(),
            file: None,
            last: (0, 0),
            rows: 0,
            latest_expiry: i64::MIN,
        }
    }

    pub(super) fn push(&mut self, entries: Entries) -> Result<()> {
        let Some(latest) = entries.expires().iter().max() else { return Ok(()) };
        (self.last, self.latest_expiry) = (entries.key(entries.len() - 1), self.latest_expiry.max(*latest));
        self.rows += entries.len() as u64;
        if self.file.is_none() && self.held.try_cache(entries.bytes()) {
            self.cached.push(entries);
            return Ok(());
        }
        self.spill(entries).map_err(|error| error.at(self.memory.scratch.display()))
    }

    fn spill(&mut self, entries: Entries) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                self.held = self.memory.hold();
                let has_room = self.held.try_grow(BloomFilter::bytes_for(self.expected_rows));
                none.insert(PageFile {
                    out: BufWriter::with_capacity(
                        READ_BYTES as usize,
                        tempfile::tempfile_in(&self.memory.scratch)?,
                    ),
                    encoder: PackedEncoder::new(&self.schema)?,
                    firsts: Vec::new(),
                    starts: vec![0],
                    filter: has_room.then(|| BloomFilter::new(self.expected_rows)),
                })
            }
        };
        self.cached.drain(..).chain([entries]).try_for_each(|entries| file.append(&entries))
    }

    /// `None` if no row came.
    pub(super) fn finish(self) -> Result<Option<Arc<Run>>> {
        let Self { schema, mut held, cached, file, last, rows, latest_expiry, .. } = self;
        let (firsts, body) = match file {
            None => (cached.iter().map(|entries| entries.key(0)).collect(), Body::Memory(cached)),
            Some(PageFile { out, mut firsts, mut starts, filter, .. }) => {
                firsts.shrink_to_fit();
                starts.shrink_to_fit();
                held.force(size_of_val(&firsts[..]) + size_of_val(&starts[..]));
                let file = out.into_inner().map_err(|error| Error::from(error.into_error()))?;
                (firsts, Body::Disk { file, starts, filter })
            }
        };
        Ok((rows > 0).then(|| {
            Arc::new(Run {
                schema,
                firsts,
                last,
                body,
                rows,
                latest_expiry,
                stored: OnceLock::new(),
                _held: held,
            })
        }))
    }
}
