//! The whole command, SQL included, with a connector of your own. Try `run greetings://ann`, or
//! `sql --table g=greetings://ann -c "SELECT upper(text) FROM g"`.

use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch, StringArray};
use overhand_sdk::{DataSource, Input, Result, Table, async_trait};

#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

fn main() -> std::process::ExitCode {
    overhand_datafusion::main(overhand_cli::registry().with(Greetings))
}

struct Greetings;

#[async_trait]
impl DataSource for Greetings {
    fn name(&self) -> &str {
        "greetings"
    }

    fn schemes(&self) -> &[&str] {
        &["greetings"]
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        let texts = input.locations().map(|name| name.as_str().replace("greetings://", "hello, "));
        let texts: ArrayRef = Arc::new(StringArray::from_iter_values(Vec::from_iter(texts)));
        let batch = RecordBatch::try_from_iter([("text", texts)])?;
        Ok(Table::from_batches(batch.schema(), vec![vec![batch]]))
    }
}
