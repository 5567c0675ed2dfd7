//! Counts the views of each page by the minute, from JSON in a Kafka topic to Parquet.
//!
//!     cargo run -p overhand-datafusion --example kafka_windows -- kafka://localhost:9092/views out checkpoint [once]

use std::time::Duration;

use overhand_datafusion::datafusion::prelude::SessionContext;
use overhand_datafusion::streaming::{StreamOptions, Trigger};
use overhand_datafusion::{DataFrameExt, SessionContextExt, WithOverhand};
use overhand_sdk::{Input, parse_schema};

const BY_MINUTE: &str = "
    SELECT w.start AS minute, page, views
    FROM (SELECT tumble(at, INTERVAL '1 minute') AS w, page, count(*) AS views FROM views GROUP BY 1, 2)";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [topic, output, checkpoint, once @ ..] = &arguments[..] else {
        return Err("give a topic's URL, an output folder and a checkpoint folder".into());
    };
    let context = SessionContext::new().with_overhand(overhand_cli::registry())?;
    let views =
        context.open_stream(Input::new(topic).schema(parse_schema("page TEXT, at TIMESTAMPTZ")?)).await?;
    context.register_stream("views", views.with_watermark("at", Duration::from_secs(10))?)?;

    let trigger =
        if once.is_empty() { Trigger::Every(Duration::from_secs(5)) } else { Trigger::AvailableNow };
    let options = StreamOptions::new(checkpoint).trigger(trigger).on_event(|event| eprintln!("{event}"));
    context.sql(BY_MINUTE).await?.write_stream(output, options).await?;
    Ok(())
}
