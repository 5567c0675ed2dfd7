//! Text, a line for each row.

use overhand_sdk::arrow::array::StringArray;
use overhand_sdk::{Input, Output};

use super::{folder_of, write};
use crate::support::{batch, fails, lines, read};

async fn lines_of(bytes: &[u8], options: &[(&str, &str)]) -> overhand_sdk::Result<Vec<String>> {
    let folder = folder_of([("app.log", bytes)]);
    let input = options
        .iter()
        .fold(Input::new(folder.path()).format("text"), |input, (key, value)| input.option(key, value));
    read(input).await.map(|batches| lines(&batches))
}

#[tokio::test]
async fn lines_are_the_same_however_they_are_saved() {
    let wide = Vec::from_iter("\u{FEFF}é,\"\r\n\r\nb".encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in
        ["é,\"\n\nb\n".as_bytes(), "\u{FEFF}é,\"\r\n\r\nb".as_bytes(), "é,\"\r\rb\r".as_bytes(), &wide]
    {
        assert_eq!(lines_of(bytes, &[]).await.unwrap(), ["é,\"", "", "b"]);
    }
    // Some CR is the last byte of a block.
    for pad in 0..3 {
        let long = "x".repeat(pad) + &"a\r\n".repeat(150_000);
        assert_eq!(lines_of(long.as_bytes(), &[]).await.unwrap().len(), 150_000);
    }
    assert_eq!(lines_of(b"a\n\xE9", &[("encoding", "windows-1252")]).await.unwrap(), ["a", "é"]);
    fails(lines_of(b"a\n\xE9", &[]).await, &["app.log", "line 2", "encoding"]);
    fails(lines_of(&[b'a'; 2_000_000], &[("max_row_bytes", "100")]).await, &["line 1", "max_row_bytes"]);
}

#[tokio::test]
async fn only_what_reads_back_is_written() {
    let folder = folder_of([]);
    let to = |name| Output::new(folder.path().join(name)).format("text");
    write(&[batch!("s" => StringArray::from(vec!["a", ""]))], to("out.txt")).await.unwrap();
    assert_eq!(std::fs::read(folder.path().join("out.txt")).unwrap(), b"a\n\n");
    for value in [None, Some("a\nb")] {
        fails(write(&[batch!("s" => StringArray::from(vec![value]))], to("bad")).await, &["`s`", "CSV"]);
    }
}
