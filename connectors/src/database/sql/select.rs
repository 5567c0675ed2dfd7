//! Filters and aggregates as SQL. One is written only where the server means by it exactly what the SDK does.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::{CompareOp, Error, Expr, Filter, Result, ScanAggregate, ScanRequest, Support, Value};

/// How one server's SQL gets at the columns of one table. Each answer is `None` where the meaning would differ.
pub(crate) trait Dialect {
    /// What follows `FROM`.
    fn relation(&self) -> &str;

    /// `column operator (values)`.
    fn test(&self, column: &str, operator: &str, values: &[Value]) -> Option<String>;

    /// What is true where the column is null, and false elsewhere.
    fn null_test(&self, column: &str) -> Option<String>;

    /// What `min` and `max` of the column are taken of, and its type.
    fn ordered(&self, column: &str) -> Option<(String, DataType)>;

    fn condition(&self, filter: &Filter) -> Option<String> {
        let joined = |terms: &[Filter], word: &str, if_none: &str| {
            let terms: Vec<String> = terms.iter().map(|term| self.condition(term)).collect::<Option<_>>()?;
            Some(if terms.is_empty() { if_none.to_owned() } else { format!("({})", terms.join(word)) })
        };
        match filter {
            Filter::IsNull(name) => self.null_test(name),
            Filter::IsNotNull(name) => Some(format!("(NOT ({}))", self.null_test(name)?)),
            Filter::And(terms) => joined(terms, " AND ", "TRUE"),
            Filter::Or(terms) => joined(terms, " OR ", "FALSE"),
            Filter::In(_, values) if values.is_empty() => Some("FALSE".into()),
            Filter::In(name, values) => self.test(name, "IN", values),
            Filter::Compare(name, op, value) => self.test(name, operator(*op), std::slice::from_ref(value)),
            _ => None,
        }
    }

    fn support(&self, filter: &Expr) -> Support {
        Filter::from_expr(filter)
            .and_then(|own| self.condition(&own))
            .map_or(Support::Unsupported, |_| Support::Exact)
    }

    /// The statement for `columns` of the rows that pass the request's filters, and the tests of their `split`.
    fn select(
        &self,
        columns: &[String],
        request: &ScanRequest,
        split: Vec<String>,
        limit: Option<usize>,
    ) -> Result<String> {
        let pushed = |filter| {
            let condition = Filter::from_expr(filter).and_then(|own| self.condition(&own));
            condition.ok_or_else(|| Error::invalid_argument(format!("`{filter}` is not for this table")))
        };
        let mut tests: Vec<String> = request.filters.iter().map(pushed).collect::<Result<_>>()?;
        tests.extend(request.runtime_filters.iter().filter_map(|own| self.condition(own.outline())));
        tests.extend(split);
        let tests = if tests.is_empty() { String::new() } else { format!(" WHERE {}", tests.join(" AND ")) };
        let limit = limit
            .and_then(|rows| i64::try_from(rows).ok())
            .map_or(String::new(), |rows| format!(" LIMIT {rows}"));
        Ok(format!("SELECT {} FROM {}{tests}{limit}", columns.join(", "), self.relation()))
    }

    /// Each aggregate, and the type of its answer.
    fn aggregates(&self, aggregates: &[ScanAggregate]) -> Option<(Vec<String>, Vec<DataType>)> {
        let outermost = |function: &str, name: &str| {
            self.ordered(name).map(|(expression, data_type)| (format!("{function}({expression})"), data_type))
        };
        let each = |aggregate: &ScanAggregate| match aggregate {
            ScanAggregate::CountRows => Some(("count(*)".to_owned(), DataType::Int64)),
            ScanAggregate::Count(name) => Some((
                format!("count(CASE WHEN {} THEN NULL ELSE 1 END)", self.null_test(name)?),
                DataType::Int64,
            )),
            ScanAggregate::Min(name) => outermost("min", name),
            ScanAggregate::Max(name) => outermost("max", name),
            _ => None,
        };
        aggregates.iter().map(each).collect()
    }
}

fn operator(op: CompareOp) -> &'static str {
    match op {
        CompareOp::Eq => "=",
        CompareOp::NotEq => "<>",
        CompareOp::Lt => "<",
        CompareOp::LtEq => "<=",
        CompareOp::Gt => ">",
        CompareOp::GtEq => ">=",
    }
}

/// The day, if both servers spell its year as chrono does.
pub(crate) fn common_date(days: i32) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(days).filter(|date| (1..=9999).contains(&date.year()))
}

/// As [`common_date`], if it is in whole microseconds too.
pub(crate) fn common_time(nanos: i128) -> Option<NaiveDateTime> {
    let at = DateTime::from_timestamp_micros((nanos / 1000).try_into().ok()?)?.naive_utc();
    (nanos % 1000 == 0 && (1..=9999).contains(&at.year())).then_some(at)
}

/// A user's query as what follows `FROM`, and the two statements that the server must be able to prepare first.
/// What is one whole statement by itself cannot reach out of parentheses.
pub(crate) fn subquery(query: &str) -> (String, [String; 2]) {
    let query = query.trim_end_matches(|letter: char| letter == ';' || letter.is_whitespace());
    let from = format!("(\n{query}\n) AS query");
    (from.clone(), [query.to_owned(), format!("SELECT 1 FROM {from}")])
}

pub(crate) fn no_select(why: String) -> Error {
    Error::invalid_argument(why).with_hint("give one SELECT that runs by itself and changes nothing")
}
