//! The right side's rows of one key, which are read once for each batch of the left side's.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_shuffle_core::Reservation;
use overhand_shuffle_core::internal::packed::Decoder;
use overhand_shuffle_core::internal::{
    SpillFile, SpilledRun, Spiller, batch_size, damaged, may_hold, write_run,
};

/// So much is held without asking: the two batches at whose border most keys lie.
const UNCOUNTED_BATCHES: usize = 2;

pub(super) struct Group {
    normalized: SchemaRef,
    spiller: Spiller,
    reservation: Option<Box<dyn Reservation>>,
    held: Vec<RecordBatch>,
    bytes: usize,
    file: Option<SpillFile>,
    spilled: Vec<SpilledRun>,
}

impl Group {
    pub(super) fn new(normalized: &SchemaRef, spiller: &Spiller) -> Self {
        let (normalized, spiller) = (normalized.clone(), spiller.clone());
        Self {
            normalized,
            spiller,
            reservation: None,
            held: Vec::new(),
            bytes: 0,
            file: None,
            spilled: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, rows: RecordBatch) -> Result<()> {
        self.bytes += batch_size(&rows);
        self.held.push(rows);
        if self.held.len() <= UNCOUNTED_BATCHES {
            return Ok(());
        }
        let reservation = self.reservation.get_or_insert_with(|| self.spiller.task.reserve("join"));
        if !may_hold(reservation.as_mut(), self.bytes) {
            let file = SpillFile::in_slot(&mut self.file, &self.spiller.scratch)?;
            write_run(self.held.drain(..).map(Ok), &self.normalized, file)?;
            let run = file.end_run()?;
            self.spiller.task.record(|metrics| metrics.read.spills.add(1, run.bytes()));
            self.spilled.push(run);
            (self.bytes, self.reservation) = (0, None);
        }
        Ok(())
    }

    /// Its rows, in the order of arrival.
    pub(super) fn batches(&self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let mut decoder = Decoder::new(&self.normalized)?;
        let frames = self.spilled.clone().into_iter().flat_map(|run| {
            let mut frames = run.into_frames();
            std::iter::from_fn(move || frames.next_frame().transpose())
        });
        let decoded = frames.map(move |frame| {
            let frame = frame?;
            decoder.push(frame.rows(), frame.payload(), 0)?;
            decoder.finish()?.ok_or_else(|| damaged("a spilled block has no rows"))
        });
        Ok(decoded.chain(self.held.clone().into_iter().map(Ok)))
    }
}
