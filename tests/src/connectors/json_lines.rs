//! The example format.

use overhand_sdk::arrow::array::Float64Array;
use overhand_sdk::{Input, Output, Result};

use super::{folder_of, write_with};
use crate::support::{batch, fails, lines, read};

async fn rows(text: &str) -> Result<Vec<String>> {
    let folder = folder_of([("t.jsonl", text.as_bytes())]);
    Ok(lines(&read(Input::new(folder.path()).option("infer_rows", 100)).await?))
}

#[tokio::test]
async fn objects_become_rows() {
    let text = "\u{FEFF}{\"z\":1,\"a\":{\"b\":[1,2]}}\r\n\n{\"z\":2.5,\"s\":\"é\"}";
    assert_eq!(rows(text).await.unwrap(), ["1.0|{b: [1, 2]}|NULL", "2.5|NULL|é"]);
}

#[tokio::test]
async fn nothing_is_cut_or_dropped_in_silence() {
    for late in ["{\"n\":1.5}", "{\"n\":1,\"new\":2}", "{\"n\":\"007\"}", "[1]", "{\"n\":"] {
        fails(rows(&format!("{}{late}\n", "{\"n\":1}\n".repeat(100))).await, &["t.jsonl", "line 101"]);
    }
    let not_a_number = batch!("x" => Float64Array::from(vec![f64::NAN]));
    let folder = folder_of([]);
    let output = Output::new(folder.path().join("t.jsonl"));
    fails(write_with(overhand_etl::registry(), &[not_a_number], output).await, &["`x`", "NaN"]);
}
