//! The one error type of every Overhand crate.

use std::sync::Arc;
use std::{fmt, io};

use crate::arrow::error::ArrowError;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, for code that must decide what to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option, column name, expression or call is wrong.
    InvalidArgument,
    /// Stored data is malformed, or does not fit its schema.
    InvalidData,
    /// An input does not exist.
    NotFound,
    /// An output or an id is already there.
    AlreadyExists,
    /// The request makes sense, but this source, sink or type cannot serve it.
    Unsupported,
    /// A number does not fit its type.
    Overflow,
    /// The disk is full, or a stated limit is passed.
    ResourceExhausted,
    /// The job or task was cancelled.
    Cancelled,
    /// A shuffle block is missing or damaged. Running its map again cures it.
    FetchFailed,
    /// A file, store or network call failed.
    Io,
    /// A connector or a user's function failed, or broke its contract.
    External,
}

/// What became of the rows of a write that gave an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitOutcome {
    /// None of them shows, or ever will. The job can run again.
    NotCommitted,
    /// All of them show. What failed came after.
    Committed,
    /// All or none: the commit may have happened, or may still. Repeat it under the same [`JobId`](crate::JobId).
    Unknown,
    /// Any number of them show, since the sink is not [atomic](crate::Sink::is_atomic).
    Partial,
}

impl fmt::Display for CommitOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotCommitted => "nothing was committed",
            Self::Committed => "the rows were committed",
            Self::Unknown => "it is unknown whether the rows were committed",
            Self::Partial => "some of the rows may have been written, and stay",
        })
    }
}

/// An error: its kind, what happened where, and the cure if one is known.
///
/// ```
/// use overhand_sdk::Error;
///
/// let error = Error::invalid_data("`x` is not a number")
///     .at("sales.csv, line 7")
///     .with_hint("give the column the type TEXT");
/// assert_eq!(
///     error.to_string(),
///     "sales.csv, line 7: `x` is not a number\nhint: give the column the type TEXT"
/// );
/// ```
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    retryable: bool,
    outcome: Option<CommitOutcome>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { kind, message, hint: None, retryable: false, outcome: None, cause: None }))
    }

    /// An error that says what `cause` says, and keeps it as its `source()`.
    pub fn from_cause(kind: ErrorKind, cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        let mut error = Self::new(kind, cause.to_string());
        error.0.cause = Some(cause.into());
        error
    }

    /// Wraps another library's error: `.map_err(Error::external)`.
    pub fn external(cause: impl Into<Cause>) -> Self {
        Self::from_cause(ErrorKind::External, cause)
    }

    /// The error for a panic that was caught.
    #[doc(hidden)]
    pub fn from_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let message =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Self::external(format!("a task panicked: {}", message.unwrap_or("it gave no message")))
    }

    /// An [`ErrorKind::InvalidArgument`].
    pub fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// An [`ErrorKind::InvalidData`].
    pub fn invalid_data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidData, message)
    }

    /// An [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// Puts the place, such as a file and line, before the message.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Sets the cure.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Says whether the same call may succeed if it is made again.
    #[must_use]
    pub fn with_retryable(mut self, retryable: bool) -> Self {
        self.0.retryable = retryable;
        self
    }

    /// Says what became of a write's rows.
    #[must_use]
    pub fn with_commit_outcome(mut self, outcome: CommitOutcome) -> Self {
        self.0.outcome = Some(outcome);
        self
    }

    /// What became of the rows, if this is the error of a write that had begun.
    pub fn commit_outcome(&self) -> Option<CommitOutcome> {
        self.0.outcome
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What happened and where, without the hint.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The cure, if one is known.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// Whether the same call may succeed if it is made again.
    pub fn is_retryable(&self) -> bool {
        self.0.retryable
    }

    /// The typed cause, if it is an `E`.
    pub fn cause_as<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.cause.as_deref()?.downcast_ref()
    }

    /// For an error that several parties must hear of.
    #[doc(hidden)]
    #[must_use]
    pub fn duplicate(&self) -> Self {
        Self(self.0.clone())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        self.commit_outcome().map_or(Ok(()), |outcome| write!(f, "\noutcome: {outcome}"))?;
        self.hint().map_or(Ok(()), |hint| write!(f, "\nhint: {hint}"))
    }
}

// `fn main() -> Result<()>` prints this form, so it reads as prose too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.cause.as_deref()?)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Io;
        let error = match error.downcast::<Self>() {
            Ok(ours) => return ours,
            Err(other) => other,
        };
        match error.kind() {
            Io::NotFound => Self::from_cause(ErrorKind::NotFound, error),
            Io::StorageFull | Io::QuotaExceeded | Io::FileTooLarge => {
                Self::from_cause(ErrorKind::ResourceExhausted, error)
                    .with_hint("free some space, or choose a folder on a larger disk")
            }
            Io::Interrupted | Io::TimedOut | Io::ConnectionReset | Io::ConnectionAborted => {
                Self::from_cause(ErrorKind::Io, error).with_retryable(true)
            }
            _ => Self::from_cause(ErrorKind::Io, error),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, cause) => cause.into(),
            ArrowError::ExternalError(cause) => {
                cause.downcast::<Self>().map_or_else(Self::external, |ours| *ours)
            }
            ArrowError::ArithmeticOverflow(_)
            | ArrowError::DictionaryKeyOverflowError
            | ArrowError::RunEndIndexOverflowError
            | ArrowError::OffsetOverflowError(_) => Self::from_cause(ErrorKind::Overflow, error),
            ArrowError::NotYetImplemented(_) => Self::from_cause(ErrorKind::Unsupported, error),
            _ => Self::from_cause(ErrorKind::InvalidData, error),
        }
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}
