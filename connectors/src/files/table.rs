//! A list of files and their decoder, as a table.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, Error, Expr, Result, ScanPlan, ScanPlanner, ScanRequest, Split, Support, async_trait,
};
use serde::{Deserialize, Serialize};

use super::stores::changed;
use super::{FILES_AT_ONCE, FileDecoder, StoredFile};

pub(super) struct FileTable {
    files: Vec<StoredFile>,
    by_name: HashMap<String, usize>,
    decoder: Arc<dyn FileDecoder>,
}

#[derive(Serialize, Deserialize)]
struct FileSplit {
    file: String,
    size: u64,
    part: Range<u64>,
}

impl FileTable {
    pub(super) fn new(files: Vec<StoredFile>, decoder: Arc<dyn FileDecoder>) -> Self {
        let by_name = files.iter().map(|file| file.name().to_owned()).zip(0..).collect();
        Self { files, by_name, decoder }
    }

    async fn splits_of(&self, file: StoredFile, request: &ScanRequest) -> Result<Vec<Split>> {
        let parts = self.decoder.parts(&file, request).await.map_err(|error| error.at(file.name()))?;
        let split = |part: super::FilePart| {
            let content = FileSplit { file: file.name().to_owned(), size: file.size(), part: part.range };
            Ok(Split::new(&content)?.with_statistics(part.statistics))
        };
        parts.into_iter().map(split).collect()
    }
}

#[async_trait]
impl ScanPlanner for FileTable {
    fn schema(&self) -> SchemaRef {
        self.decoder.schema()
    }

    fn support(&self, filter: &Expr) -> Support {
        self.decoder.support(filter)
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let splits = stream::iter(0..self.files.len())
            .map(|at| self.splits_of(self.files[at].counting(&request.metrics), request));
        Ok(ScanPlan::new(splits.buffered(FILES_AT_ONCE).try_concat().await?))
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let FileSplit { file: name, size, part } = split.content()?;
        let file = match self.by_name.get(&name).map(|at| &self.files[*at]) {
            Some(file) if file.size() == size => file.counting(&request.metrics),
            Some(_) => return Err(changed().at(name)),
            None => return Err(Error::invalid_argument("this file is not in the table").at(name)),
        };
        let batches = self.decoder.read(&file, part, request).await.map_err(|error| error.at(&name))?;
        Ok(batches.map_err(move |error| error.at(&name)).boxed())
    }
}
