//! Reading any bytes as a text file, and what must hold of every one that is not refused.

use std::sync::LazyLock;

use overhand_shuffle::arrow::array::{Array, RecordBatch};
use overhand_shuffle::arrow::compute::concat_batches;
use overhand_shuffle::sdk::{Input, Registry};
use overhand_shuffle::{Error, Result};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

struct Desk {
    folder: TempDir,
    runtime: Runtime,
    registry: Registry,
}

static DESK: LazyLock<std::io::Result<Desk>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    Ok(Desk { folder: TempDir::new()?, runtime, registry: overhand_connectors::registry() })
});

fn desk() -> Result<&'static Desk> {
    DESK.as_ref().map_err(|error| Error::external(error.to_string()))
}

/// A file called `name` that holds `bytes`.
pub fn file(name: &str, bytes: &[u8]) -> Result<Input> {
    let path = desk()?.folder.path().join(name);
    std::fs::write(&path, bytes)?;
    Ok(Input::new(path))
}

/// The rows of `input`, or those of one of its columns.
fn read(input: Input, column: Option<usize>) -> Result<RecordBatch> {
    let Desk { runtime, registry, .. } = desk()?;
    runtime.block_on(async {
        let table = registry.open(input).await?;
        let name = column.map(|at| table.schema().field(at).name().clone());
        let scan = name.into_iter().fold(table.scan(), |scan, name| scan.select([name])).build()?;
        Ok(concat_batches(&scan.schema(), &scan.collect().await?)?)
    })
}

/// The rows of `input`, if it has any reading. It aborts if they are not valid Arrow, or are others when the file
/// is read in splits or a column by itself.
pub fn read_every_way(input: &Input, split_bytes: u8) -> Option<RecordBatch> {
    let whole = read(input.clone(), None).ok()?;
    assert!(whole.columns().iter().all(|column| column.to_data().validate_full().is_ok()));
    let in_splits = read(input.clone().option("split_bytes", usize::from(split_bytes) + 8), None);
    assert_eq!(in_splits.as_ref().map_err(Error::to_string), Ok(&whole));
    if let Some(at) = usize::from(split_bytes).checked_rem(whole.num_columns()) {
        let alone = read(input.clone(), Some(at)).map_err(|error| error.to_string());
        assert_eq!(alone.as_ref().map(|rows| rows.column(0)), Ok(whole.column(at)));
    }
    Some(whole)
}
