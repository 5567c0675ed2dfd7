//! A receiver's write-ahead log. `docs/format.md` has the format.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::arrow::ipc::reader::StreamReader;
use overhand_sdk::arrow::ipc::writer::StreamWriter;
use overhand_sdk::schema::conform;
use overhand_sdk::{
    BatchStream, Error, ErrorKind, Folder, Result, Table, TableScan, async_trait, batch_stream,
};

use crate::sync::lock;

const MAGIC: &[u8; 15] = b"overhand-wal 1\n";

pub(super) struct WriteAheadLog {
    folder: Arc<dyn Folder>,
    schema: SchemaRef,
    entries: Mutex<Entries>,
}

struct Entries {
    last: u64,
    /// The rows and bytes of each that is not committed.
    sizes: BTreeMap<u64, (u64, u64)>,
}

fn name_of(number: u64) -> String {
    format!("{number}.rows")
}

async fn read(folder: &dyn Folder, number: u64) -> Result<Vec<RecordBatch>> {
    let bytes = folder.read(&name_of(number), None).await?;
    let checked = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let Some((_, stream)) = checked.filter(|(crc, rest)| crc32fast::hash(rest) == u32::from_le_bytes(**crc))
    else {
        return Err(Error::invalid_data(
            "this entry of the write-ahead log is damaged, or of a later release",
        )
        .at(format_args!("{folder}/{}", name_of(number)))
        .with_hint("restore it, or start with a new checkpoint"));
    };
    Ok(StreamReader::try_new(stream, None)?.collect::<Result<_, _>>()?)
}

impl WriteAheadLog {
    pub(super) async fn load(folder: Arc<dyn Folder>, schema: SchemaRef, committed: u64) -> Result<Self> {
        let mut sizes = BTreeMap::new();
        for (name, bytes) in folder.list().await? {
            let Some(number) = name.strip_suffix(".rows").and_then(|number| number.parse().ok()) else {
                continue;
            };
            let batches = if number > committed { read(&*folder, number).await? } else { Vec::new() };
            sizes.insert(number, (batches.iter().map(|batch| batch.num_rows() as u64).sum(), bytes));
        }
        let last = sizes.keys().fold(committed, |last, number| last.max(*number));
        Ok(Self { folder, schema, entries: Mutex::new(Entries { last, sizes }) })
    }

    pub(super) fn last(&self) -> u64 {
        lock(&self.entries).last
    }

    pub(super) fn bytes(&self) -> u64 {
        lock(&self.entries).sizes.values().map(|(_, bytes)| bytes).sum()
    }

    pub(super) async fn append(&self, batches: &[RecordBatch]) -> Result<()> {
        let (mut writer, mut rows) = (StreamWriter::try_new(Vec::new(), &self.schema)?, 0);
        for batch in batches {
            writer.write(&conform(batch.clone(), &self.schema, "the receiver")?)?;
            rows += batch.num_rows() as u64;
        }
        if rows == 0 {
            return Ok(());
        }
        let (stream, number) = (writer.into_inner()?, self.last() + 1);
        let entry = [&MAGIC[..], &crc32fast::hash(&stream).to_le_bytes(), &stream].concat();
        let bytes = entry.len() as u64;
        if !self.folder.create_if_absent(&name_of(number), entry.into()).await? {
            return Err(Error::new(ErrorKind::AlreadyExists, "another process receives into this log")
                .at(&self.folder));
        }
        let entries = &mut *lock(&self.entries);
        entries.sizes.insert(number, (rows, bytes));
        entries.last = number;
        Ok(())
    }

    /// The entry up to `last` at which a batch of about `rows` ends, and the rows after it.
    pub(super) fn cut(&self, start: u64, last: u64, rows: u64) -> (u64, u64) {
        let (mut end, mut taken, mut backlog) = (start, 0, 0);
        for (number, (own, _)) in
            lock(&self.entries).sizes.range(start + 1..).filter(|(number, _)| **number <= last)
        {
            if taken < rows { (end, taken) = (*number, taken + own) } else { backlog += own }
        }
        (end, backlog)
    }

    pub(super) fn table(self: Arc<Self>, start: u64, end: u64) -> Table {
        Table::from_scan(Logged { log: self, start, end })
    }

    pub(super) async fn delete_through(&self, end: u64) -> Result<()> {
        let names =
            Vec::from_iter(lock(&self.entries).sizes.range(..=end).map(|(number, _)| name_of(*number)));
        self.folder.delete(&names).await?;
        lock(&self.entries).sizes.retain(|number, _| *number > end);
        Ok(())
    }
}

struct Logged {
    log: Arc<WriteAheadLog>,
    start: u64,
    end: u64,
}

#[async_trait]
impl TableScan for Logged {
    fn schema(&self) -> SchemaRef {
        self.log.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.end.saturating_sub(self.start) as usize
    }

    async fn scan(&self, entry: usize) -> Result<BatchStream> {
        let batches = read(&*self.log.folder, self.start + 1 + entry as u64).await?;
        Ok(batch_stream(batches.into_iter().map(Ok::<_, Error>)))
    }
}
