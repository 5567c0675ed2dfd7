//! Why a row cannot be read, and where in it.

use jiter::{JiterError, JiterErrorType, JsonErrorType, Peek};
use overhand_sdk::Error;
use overhand_sdk::types::too_deep;

pub(super) type Outcome<T = ()> = Result<T, Box<Fault>>;

pub(super) struct Fault {
    error: Error,
    /// How far the parser had come.
    pub(super) index: usize,
    /// The keys and positions that lead to the value, innermost first.
    path: Vec<String>,
    /// Whether it is about the job and not the row, so that the row cannot be set aside.
    pub(super) is_fatal: bool,
    /// Whether the text just stops.
    pub(super) is_cut_off: bool,
}

impl Fault {
    #[cold]
    pub(super) fn new(error: Error, index: usize) -> Box<Self> {
        Box::new(Self { error, index, path: Vec::new(), is_fatal: false, is_cut_off: false })
    }

    #[cold]
    pub(super) fn fatal(error: Error, index: usize) -> Box<Self> {
        Box::new(Self { is_fatal: true, ..*Self::new(error, index) })
    }

    #[cold]
    pub(super) fn in_key(mut self: Box<Self>, key: &str) -> Box<Self> {
        self.path.push(format!(".{}", crate::text::excerpt(key)));
        self
    }

    #[cold]
    pub(super) fn in_item(mut self: Box<Self>, at: usize) -> Box<Self> {
        self.path.push(format!("[{at}]"));
        self
    }

    pub(super) fn into_error(self) -> Error {
        const MAX_STEPS: usize = 8;
        let steps = self.path.iter().rev().take(MAX_STEPS).map(String::as_str);
        match String::from_iter(steps.chain(self.path.get(MAX_STEPS).map(|_| "…"))).strip_prefix('.') {
            Some(path) => self.error.at(format_args!("key `{path}`")),
            None => self.error,
        }
    }
}

impl From<JiterError> for Box<Fault> {
    #[cold]
    fn from(JiterError { error_type, index }: JiterError) -> Self {
        use JsonErrorType as E;
        let JiterErrorType::JsonError(kind) = error_type else {
            return Fault::new(Error::invalid_data("this is not JSON: a value is expected"), index);
        };
        let is_cut_off = matches!(
            kind,
            E::EofWhileParsingList
                | E::EofWhileParsingObject
                | E::EofWhileParsingString
                | E::EofWhileParsingValue
        );
        let error = match kind {
            E::RecursionLimitExceeded => too_deep(),
            E::InvalidUnicodeCodePoint => Error::invalid_data("the text is not Unicode").with_hint(
                "set the option encoding, as to windows-1252, or rejects=FILE to set bad rows aside",
            ),
            E::LoneLeadingSurrogateInHexEscape | E::UnexpectedEndOfHexEscape => Error::invalid_data(
                "the text has half of a character, as an escape such as \\ud83d with no second one",
            ),
            _ if is_cut_off => Error::invalid_data("the text ends before the object does"),
            other => Error::invalid_data(format!("this is not JSON: {other}")),
        };
        Box::new(Fault { is_cut_off, ..*Fault::new(error, index) })
    }
}

/// What starts with `peek`, for a message.
pub(super) fn kind_of(peek: Peek) -> &'static str {
    match peek {
        Peek::Object => "an object",
        Peek::Array => "an array",
        Peek::String => "text",
        Peek::Null => "null",
        Peek::True | Peek::False => "true or false",
        _ => "a number",
    }
}
