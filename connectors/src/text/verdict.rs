//! A column's type, from what each file says of it.

use overhand_sdk::arrow::datatypes::{DataType, TimeUnit};

use super::digits::Digits;
use super::spelling::Moment;

/// What some dates and times need of their type.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Moments {
    has_time: bool,
    needs_nanos: bool,
    /// Nanoseconds reach only from 1677 to 2262.
    is_beyond_nanos: bool,
    has_local: bool,
    has_zoned: bool,
}

impl Moments {
    pub(crate) fn add(&mut self, Moment { nanos, has_time, is_zoned }: Moment) {
        let (needs_nanos, is_beyond_nanos) = (nanos % 1000 != 0, i64::try_from(nanos).is_err());
        *self = self.and(Self {
            has_time,
            needs_nanos,
            is_beyond_nanos,
            has_local: !is_zoned,
            has_zoned: is_zoned,
        });
    }

    fn and(self, other: Self) -> Self {
        Self {
            has_time: self.has_time || other.has_time,
            needs_nanos: self.needs_nanos || other.needs_nanos,
            is_beyond_nanos: self.is_beyond_nanos || other.is_beyond_nanos,
            has_local: self.has_local || other.has_local,
            has_zoned: self.has_zoned || other.has_zoned,
        }
    }

    /// The error says why no type holds them.
    fn data_type(self) -> Result<DataType, &'static str> {
        let unit = if self.needs_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        match self {
            Self { has_local: true, has_zoned: true, .. } => {
                Err("only some of its times have an offset; give a schema to read it as times")
            }
            Self { needs_nanos: true, is_beyond_nanos: true, .. } => Err(
                "its times need nanoseconds, which reach only from 1677 to 2262; give a schema with TIMESTAMP(9) or TIMESTAMP, and the option rejects for those that it cannot hold",
            ),
            Self { has_time: true, .. } => {
                Ok(DataType::Timestamp(unit, self.has_zoned.then(|| "UTC".into())))
            }
            _ => Ok(DataType::Date32),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Kind {
    /// Nothing but nulls.
    #[default]
    Empty,
    Boolean,
    Time,
    Number(Digits),
    Moment(Moments),
    Text,
}

/// What one file says of a column.
#[derive(Clone, Default)]
pub(crate) struct Verdict {
    pub(crate) kind: Kind,
    /// A warning for when the column is text.
    pub(crate) doubt: Option<String>,
    /// A warning for when it is not.
    pub(crate) guess: Option<String>,
    /// How many more values are numbers than are not, and the first that is not.
    pub(crate) lead_of_numbers: isize,
    pub(crate) first_stray: Option<String>,
}

/// The verdicts of all files. Each remark stands with the file that it is about.
#[derive(Clone, Default)]
pub(crate) struct Verdicts {
    kind: Kind,
    first_file: String,
    doubt: Option<(String, String)>,
    guess: Option<(String, String)>,
    lead_of_numbers: isize,
    first_stray: Option<(String, String)>,
}

impl Verdicts {
    pub(crate) fn add(&mut self, file: &str, mut verdict: Verdict) {
        self.kind = match (self.kind, verdict.kind) {
            (known, Kind::Empty) => known,
            (Kind::Empty, first) => {
                file.clone_into(&mut self.first_file);
                first
            }
            (Kind::Number(a), Kind::Number(b)) => Kind::Number(a.and(b)),
            (Kind::Moment(a), Kind::Moment(b)) => Kind::Moment(a.and(b)),
            (a, b) if a == b => a,
            (Kind::Text, _) | (_, Kind::Text) => Kind::Text,
            _ => {
                let first = &self.first_file;
                verdict.doubt = Some(format!(
                    "is read as text, since it has another type in {first}; read the files apart"
                ));
                Kind::Text
            }
        };
        self.lead_of_numbers += verdict.lead_of_numbers;
        for (kept, new) in [
            (&mut self.doubt, verdict.doubt),
            (&mut self.guess, verdict.guess),
            (&mut self.first_stray, verdict.first_stray),
        ] {
            *kept = kept.take().or(new.map(|words| (file.to_owned(), words)));
        }
    }

    /// `None` for text.
    pub(crate) fn data_type(&self) -> Option<DataType> {
        match self.kind {
            Kind::Empty | Kind::Text => None,
            Kind::Boolean => Some(DataType::Boolean),
            Kind::Time => Some(DataType::Time64(TimeUnit::Microsecond)),
            Kind::Number(digits) => digits.data_type(),
            Kind::Moment(moments) => moments.data_type().ok(),
        }
    }

    /// The file and the words of a warning, where the column may have been meant otherwise.
    pub(crate) fn warning(&self, is_csv: bool) -> Option<(String, String)> {
        let or_options = if is_csv { "set the option null or skip_lines, or " } else { "" };
        let left_as_text =
            |why: &str| Some((self.first_file.clone(), format!("is read as text, since {why}")));
        let mostly_numbers = || {
            let (file, stray) = self.first_stray.clone().filter(|_| self.lead_of_numbers > 0)?;
            Some((
                file,
                format!(
                    "is mostly numbers or dates, but is read as text because of `{stray}`; to read those, {or_options}give a schema and the option rejects"
                ),
            ))
        };
        match self.kind {
            _ if self.data_type().is_some() => self.guess.clone(),
            Kind::Moment(moments) => left_as_text(moments.data_type().err()?),
            // Very long whole numbers are ids.
            Kind::Number(digits) if !digits.are_whole() => left_as_text(
                "no type holds all of its numbers exactly; give a schema with DOUBLE to round them",
            ),
            _ => self.doubt.clone().or_else(mostly_numbers),
        }
    }
}
