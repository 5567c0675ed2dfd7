//! Predicates from SQL text: Spark's logic, and exact comparison.

use overhand_sdk::arrow::array::*;
use overhand_sdk::{ErrorKind, Expr, Predicate, Result};

use crate::support::{batch, fails, lines};

fn kept(x: impl Array + 'static, sql: &str) -> Result<Vec<String>> {
    let rows = batch!("x" => x);
    Ok(lines(&[Predicate::new(sql.parse()?, &rows.schema())?.filter(&rows)?]))
}

#[track_caller]
fn keeps(x: impl Array + 'static, sql: &str, expected: &[&str]) {
    assert_eq!(kept(x, sql).unwrap(), expected, "{sql}");
}

#[test]
fn values_of_no_bytes_are_filtered_with_their_rows() {
    let nothing = FixedSizeBinaryArray::try_from_iter([[0_u8; 0]; 3].into_iter()).unwrap();
    let rows = batch!("x" => Int32Array::from(vec![Some(1), None, Some(3)]), "y" => nothing);
    let kept = Predicate::new("x > 0".parse().unwrap(), &rows.schema()).unwrap().filter(&rows).unwrap();
    assert_eq!((kept.num_rows(), kept["y"].len()), (2, 2));
}

#[test]
fn logic_is_three_valued() {
    let x = || Int32Array::from(vec![Some(1), None]);
    keeps(x(), "x != 2", &["1"]);
    keeps(x(), "x NOT IN (2, NULL)", &[]);
    keeps(x(), "x IN (1, NULL)", &["1"]);
    keeps(x(), "NOT (x = 2)", &["1"]);
    keeps(x(), "x = NULL OR x IS NULL", &["NULL"]);
    keeps(x(), "x NOT BETWEEN 2 AND 3", &["1"]);
}

#[test]
fn nan_is_the_largest_number_and_zeros_are_equal() {
    let x = || Float64Array::from(vec![-0.0, 3.0, f64::NAN, -f64::NAN]);
    keeps(x(), "x > 3", &["NaN", "NaN"]);
    keeps(x(), "x != 3", &["-0.0", "NaN", "NaN"]);
    keeps(x(), "x = 0", &["-0.0"]);
    keeps(x(), "x = x", &["-0.0", "3.0", "NaN", "NaN"]);
}

#[test]
fn a_literal_is_never_rounded_to_its_column() {
    let small = || Int8Array::from(vec![-128, 2, 3, 127]);
    keeps(small(), "x > 2.5", &["3", "127"]);
    keeps(small(), "x = 2.5", &[]);
    keeps(small(), "x < 1000 AND x > -1000 AND x != 258", &["-128", "2", "3", "127"]);
    keeps(UInt64Array::from(vec![1, 1 << 63]), "x > 9223372036854775807", &["9223372036854775808"]);
    keeps(Int64Array::from(vec![(1 << 53) + 1]), "x = 9007199254740992", &[]);
    let cents = || Decimal128Array::from(vec![100, 101]).with_precision_and_scale(5, 2).unwrap();
    keeps(cents(), "x >= 1.005", &["1.01"]);
    keeps(cents(), "x = 1.001", &[]);
    let seconds = || TimestampSecondArray::from(vec![0, 1]);
    keeps(seconds(), "x > '1970-01-01 00:00:00.5'", &["1970-01-01T00:00:01"]);
    keeps(seconds(), "x = '1970-01-01 00:00:00.5'", &[]);
    keeps(Date32Array::from(vec![0, 1]), "x >= DATE '1970-01-02'", &["1970-01-02"]);
}

#[test]
fn text_is_matched_in_any_encoding() {
    let words = ["o'clock", "100%", "Ant"];
    keeps(StringArray::from(words.to_vec()), "x = 'o''clock'", &["o'clock"]);
    keeps(StringViewArray::from(words.to_vec()), r"x LIKE '%\%'", &["100%"]);
    keeps(Int8DictionaryArray::from_iter(words), "x ILIKE 'a_t'", &["Ant"]);
}

#[test]
fn overflow_is_an_error_and_division_by_zero_is_null() {
    let x = || Int64Array::from(vec![i64::MAX]);
    assert_eq!(fails(kept(x(), "x + 1 > 0"), &["x + 1"]).kind(), ErrorKind::Overflow);
    keeps(x(), "(x / 0) IS NULL AND (x % 0) IS NULL", &["9223372036854775807"]);
}

#[test]
fn a_wrong_predicate_says_what_is_wrong() {
    let x = || Int32Array::from(vec![1]);
    fails(kept(x(), "y > 1"), &["`y`", "x"]);
    fails(kept(x(), "x > 'soon'"), &["soon"]);
    fails(kept(x(), "x + 1"), &["true or false"]);
    assert_eq!(fails(kept(x(), "x > 1; DROP TABLE t"), &[]).kind(), ErrorKind::InvalidArgument);
}

#[test]
fn deep_nesting_is_refused_but_long_lists_are_not() {
    for deep in ["(".repeat(100_000) + "x", "NOT ".repeat(100_000) + "x", "1+".repeat(100_000) + "1 > x"] {
        assert_eq!(fails(deep.parse::<Expr>(), &[]).kind(), ErrorKind::InvalidArgument);
    }
    let terms: Vec<_> = (0..1000).map(|value| format!("x = {value}")).collect();
    keeps(Int32Array::from(vec![999, 1000]), &terms.join(" OR "), &["999"]);
}

#[test]
fn a_column_may_be_named_like_a_keyword() {
    for name in
        ["user", "User", "session_user", "time", "date", "key", "value", "position", "end", "current_date"]
    {
        assert_eq!(format!("{name} + 1 > 2").parse::<Expr>().unwrap().columns(), [name].into(), "{name}");
    }
}

#[test]
fn a_time_with_no_offset_is_read_in_its_columns_zone() {
    // 2024-01-01 16:00 in UTC, and an hour before midnight.
    let x = || TimestampSecondArray::from(vec![1_704_124_800, 1_704_117_600]).with_timezone("Asia/Tokyo");
    for literal in [
        "'2024-01-02'",
        "'2024-01-02 00:00'",
        "DATE '2024-01-02'",
        "TIMESTAMP '2024-01-02 00:00:00'",
        "TIMESTAMP '2024-01-01T15:00:00Z'",
    ] {
        keeps(x(), &format!("x >= {literal}"), &["2024-01-02T01:00:00+09:00"]);
    }
}

#[test]
fn types_are_named_as_a_schema_takes_them() {
    let text =
        "a STRUCT<\"b c\" ARRAY<MAP<TEXT, DECIMAL(50,2)>>, u UUID>, j JSON, t TIMESTAMPTZ(9), n INT UNSIGNED";
    let described =
        |text| overhand_sdk::types::describe_columns(overhand_sdk::parse_schema(text).unwrap().fields());
    assert_eq!(described(text), text);
    assert_eq!(
        described("a STRUCT(b INT[]), s struct<x: MAP(INT, TEXT)>"),
        "a STRUCT<b ARRAY<INT>>, s STRUCT<x MAP<INT, TEXT>>"
    );
    fails(kept(StringArray::from(vec!["a"]), "x = 3"), &["TEXT"]);
}
