//! The fast paths against their plain references.

use std::sync::Arc;

use overhand_sdk::arrow::compute::kernels::cast_utils::{Parser, parse_decimal};
use overhand_sdk::arrow::datatypes::{Date32Type, Decimal128Type};
use overhand_sdk::csv::Records;
use overhand_sdk::futures::executor::block_on;

use super::dialect::Dialect;
use super::rows::{RowFormat, Rows};
use super::{fast, general};
use crate::text::quick;

fn fields(rows: &Rows, row_format: RowFormat) -> Vec<Option<String>> {
    let columns: Vec<_> =
        (0..row_format.width).map(|at| rows.cells(row_format, at, 0..rows.len(row_format.width))).collect();
    let row = |row| columns.iter().map(move |cells| cells.get(row).text().map(String::from));
    (0..rows.len(row_format.width)).flat_map(row).collect()
}

fn assert_same_records(text: &[u8], dialect: &Dialect) {
    let mut theirs =
        csv_async::AsyncReaderBuilder::new().has_headers(false).flexible(true).create_reader(text);
    let (mut ours, mut record) =
        (Records::new(text, true, dialect.syntax(b',')), csv_async::ByteRecord::new());
    while block_on(theirs.read_byte_record(&mut record)).unwrap() {
        assert!(
            ours.next().is_some() && ours.values().map(|(value, _)| value).eq(&record),
            "{:?}",
            text.escape_ascii()
        );
    }
    assert_eq!(ours.next(), None);
}

#[test]
fn the_tokenizers_agree_with_each_other_and_with_csv_async() {
    let values = [
        "",
        "a",
        "é",
        "12345678901234567890123",
        "\"\"",
        "\"a,b\"",
        "\"x\n\"",
        "\"\r\"",
        "\"\"\"q\"\"\"",
        " ",
    ];
    let (dialect, mut random) =
        (Arc::new(Dialect::new(&Default::default()).unwrap()), fastrand::Rng::with_seed(7));
    let mut accepted = 0;
    for _ in 0..3000 {
        let row_format =
            RowFormat { dialect: &dialect, delimiter: b',', width: random.usize(1..4), spare: 0 };
        let mut text = Vec::new();
        for _ in 0..random.usize(1..20) {
            let row: Vec<&str> =
                (0..row_format.width).map(|_| values[random.usize(..values.len())]).collect();
            text.extend([&row.join(","), ["\n", "\r\n"][random.usize(..2)]].concat().bytes());
        }
        for _ in 0..random.usize(..3) {
            text.insert(random.usize(..text.len()), b"\",\r\nx\xFF"[random.usize(..6)]);
        }
        text.truncate(text.len() - random.usize(..3).min(text.len()));
        assert_same_records(&text, &dialect);
        let Some(rows) = fast::tokenize(&text.clone().into(), row_format) else { continue };
        let reference = general::tokenize(&text[..rows.used], true, row_format);
        let shown = String::from_utf8_lossy(&text);
        assert_eq!(
            (fields(&rows, row_format), 0),
            (fields(&reference, row_format), reference.bad.len()),
            "{shown:?}"
        );
        accepted += 1;
    }
    assert!(accepted > 1000, "only {accepted} blocks took the fast path");
}

#[test]
fn the_quick_parsers_agree_with_the_general_ones_or_give_up() {
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(8), [0; 4]);
    for _ in 0..20_000 {
        let number: String = (0..random.usize(..20))
            .map(|_| char::from(b"01234567890123456789.-"[random.usize(..22)]))
            .collect();
        let date = format!("{:04}-{:02}-{:02}", random.u32(..10_000), random.u32(..14), random.u32(..33));
        let (bytes, precision, scale) = (number.as_bytes(), random.u8(5..=38), random.i8(0..=5));
        let checks = [
            quick::integer(bytes).map(|value| number.parse() == Ok(value)),
            quick::double(bytes, b'.').map(|value| number.parse().map(f64::to_bits) == Ok(value.to_bits())),
            quick::decimal(bytes, b'.', precision, scale)
                .map(|value| parse_decimal::<Decimal128Type>(&number, precision, scale).ok() == Some(value)),
            quick::iso_date(date.as_bytes()).map(|value| Date32Type::parse(&date) == Some(value)),
        ];
        assert!(!checks.contains(&Some(false)), "{number} {date} {checks:?}");
        accepted.iter_mut().zip(checks).for_each(|(count, check)| *count += usize::from(check.is_some()));
    }
    assert!(accepted.iter().all(|count| *count > 2000), "{accepted:?}");
}
