//! Rows with a value that does not fit its column. Each is an error that names it, or is set aside by option.

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::concat_batches;
use overhand_sdk::{ErrorKind, Input, Location, Options, Result, ScanMetrics};

use crate::files::rejects::{Rejected, Rejects};

/// Turns a server's rows into a batch, or fails for all of them.
pub(crate) trait Decoder<Row> {
    fn decode(&self, rows: &[Row]) -> Result<RecordBatch>;

    /// What tells `row` from the others, such as `id = 7`.
    fn name(&self, row: &Row) -> String;

    /// All of `row`, for the file of rejects.
    fn text(&self, row: &Row) -> String;
}

pub(crate) struct BadRows {
    /// The table.
    place: String,
    rejects: Option<Rejects>,
}

/// The file of rejects, as a side output. It may be named in the URL.
pub(crate) fn rejects_of(input: &Input) -> Vec<Location> {
    let query = input.location.as_str().split_once('?').map_or("", |(_, query)| query);
    let in_url = || url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "rejects");
    let path = input.options.get("rejects").map(str::to_owned).or_else(|| Some(in_url()?.1.into_owned()));
    path.map(Location::from).into_iter().collect()
}

impl BadRows {
    pub(crate) fn new(place: &str, options: &Options) -> Result<Self> {
        let rejects = options.get("rejects").map(|path| Rejects::new(path, &[])).transpose()?;
        Ok(Self { place: place.to_owned(), rejects })
    }

    /// If so, every column is read, so that the same rows are left whichever are asked for. The server can then
    /// neither count them nor stop at a limit.
    pub(crate) fn are_set_aside(&self) -> bool {
        self.rejects.is_some()
    }

    pub(crate) fn decode<Row>(
        &self,
        decoder: &impl Decoder<Row>,
        rows: &[Row],
        metrics: &ScanMetrics,
    ) -> Result<RecordBatch> {
        // Even with no bad row, those of an earlier run must go.
        self.rejects.iter().try_for_each(|rejects| rejects.append(&self.place, &[]))?;
        let error = match decoder.decode(rows) {
            Err(error) if error.kind() == ErrorKind::InvalidData && !rows.is_empty() => error,
            outcome => return outcome.map_err(|error| error.at(&self.place)),
        };
        let [row] = rows else {
            let (first, second) = rows.split_at(rows.len() / 2);
            let halves = [self.decode(decoder, first, metrics)?, self.decode(decoder, second, metrics)?];
            return Ok(concat_batches(halves[0].schema_ref(), &halves)?);
        };
        let place = format!("{}, {}", self.place, decoder.name(row));
        let Some(rejects) = &self.rejects else {
            let own = error.hint().map_or(String::new(), |hint| format!("{hint}; "));
            return Err(error.at(place).with_hint(own + "the option rejects=FILE sets bad rows aside"));
        };
        let (reason, text) = (error.message().to_owned(), decoder.text(row));
        rejects.append(&place, &[&Rejected { line: 0, offset: 0, reason, row: text.as_bytes() }])?;
        metrics.add_rows_rejected(1);
        decoder.decode(&[])
    }
}
