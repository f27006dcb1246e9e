//! The error type that all layers share.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::message::MessageJson;
use super::{Hint, Message, Note, Reason};

/// A result whose error type defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A [`Reason`], another [`Error`], a library's error or a text.
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// An error with a machine-readable kind. It keeps its reasons and its source within a process; JSON has only the
/// kind, the text and the hints.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "ErrorJson", from = "ErrorJson")]
pub struct Error {
    pub kind: ErrorKind,
    inner: Box<ErrorInner>,
}

#[derive(Debug, Clone, Default)]
struct ErrorInner {
    /// Outermost first.
    reasons: Vec<Reason>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// What was done or left unchanged, and what to do next.
    details: Message,
}

/// An error with a machine-readable kind and a user-facing message.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Error)]
pub struct ErrorJson {
    kind: ErrorKind,
    #[serde(flatten)]
    message: MessageJson,
}

/// The error category, which determines the exit status, the HTTP status and the console dialog.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// Invalid usage or configuration.
    Invalid,
    TooLarge,
    Unauthenticated,
    Forbidden,
    /// A rule of the bin forbids the operation.
    Refused,
    NameTaken,
    DatabaseGone,
    DatabaseNotEmpty,
    FilesMissing,
    /// Shorter than a Delta table's own retention, and not forced.
    RetentionTooShort,
    /// A concurrent modification.
    Conflict,
    NoSuchDatabase,
    NoSuchTable,
    NoSuchView,
    NoSuchFile,
    NotFound,
    /// A file exists but cannot be decoded.
    Damaged,
    /// An outage or an internal failure. A write may have been applied, and a retry may help.
    Failed,
}

impl ErrorKind {
    pub fn with_cause(self, cause: impl Into<Cause>) -> Error {
        let inner = match cause.into().downcast::<Error>().map_err(|cause| cause.downcast::<Reason>()) {
            Ok(error) => error.inner,
            Err(Ok(reason)) => Box::new(ErrorInner { reasons: vec![*reason], ..ErrorInner::default() }),
            Err(Err(source)) => Box::new(ErrorInner { source: Some(source.into()), ..ErrorInner::default() }),
        };
        Error { kind: self, inner }
    }

    /// Whether a rule or a permission rejected the operation, as opposed to a failure.
    pub fn is_refusal(self) -> bool {
        use ErrorKind::*;
        matches!(
            self,
            Unauthenticated
                | Forbidden
                | Refused
                | NameTaken
                | DatabaseGone
                | DatabaseNotEmpty
                | FilesMissing
                | RetentionTooShort
                | Conflict
        )
    }
}

impl Error {
    pub fn invalid(cause: impl Into<Cause>) -> Self {
        ErrorKind::Invalid.with_cause(cause)
    }

    pub fn refused(cause: impl Into<Cause>) -> Self {
        ErrorKind::Refused.with_cause(cause)
    }

    pub fn forbidden(cause: impl Into<Cause>) -> Self {
        ErrorKind::Forbidden.with_cause(cause)
    }

    pub fn failed(cause: impl Into<Cause>) -> Self {
        ErrorKind::Failed.with_cause(cause)
    }

    /// Reports damage or a missing file as the refusal that follows from it. An outage stays a failure.
    pub fn into_refusal(self) -> Self {
        if self.is(ErrorKind::Failed) { self } else { Self::refused(self) }
    }

    /// Prefixes the message with the `operation` that failed.
    pub fn context(self, operation: impl Display) -> Self {
        self.with_reason(Reason::Text(operation.to_string()))
    }

    /// Prefixes the message with `reason`, of which this error is the cause.
    pub fn with_reason(mut self, reason: Reason) -> Self {
        self.inner.reasons.insert(0, reason);
        self
    }

    /// Appends an effect, a note, a hint or a whole message.
    pub fn with_details(mut self, details: impl Into<Message>) -> Self {
        self.inner.details.append(details);
        self
    }

    pub fn with_note(self, note: Note) -> Self {
        self.with_details(note)
    }

    pub fn with_hint(self, hint: Hint) -> Self {
        self.with_details(hint)
    }

    /// The outermost reason that is not just text.
    pub fn reason(&self) -> Option<&Reason> {
        self.inner.reasons.iter().find(|reason| !matches!(reason, Reason::Text(_)))
    }

    pub fn details(&self) -> &Message {
        &self.inner.details
    }

    pub fn hints(&self) -> &[Hint] {
        &self.inner.details.hints
    }

    /// The text of its reasons and its source, without the details.
    pub fn describe_cause(&self) -> String {
        let reasons = self.inner.reasons.iter().map(Reason::to_string);
        reasons.chain(self.inner.source.iter().map(ToString::to_string)).collect::<Vec<_>>().join(": ")
    }

    pub fn is(&self, kind: ErrorKind) -> bool {
        self.kind == kind
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.inner.source.as_deref().map(|source| source as _)
    }
}

impl std::error::Error for Reason {}

impl From<Error> for ErrorJson {
    fn from(error: Error) -> Self {
        Self { kind: error.kind, message: MessageJson { message: error.to_string(), hints: error.inner.details.hints } }
    }
}

impl From<ErrorJson> for Error {
    fn from(json: ErrorJson) -> Self {
        let (text, hints) = json.message.split_hints();
        json.kind.with_cause(Reason::Text(text)).with_details(Message { hints, ..Message::default() })
    }
}

/// Handles errors of one kind and propagates the rest.
pub trait ResultExt<T> {
    /// Maps an error of `kind` to `None`.
    fn ignore_kind(self, kind: ErrorKind) -> Result<Option<T>>;
    /// Applies `map_error` to an error of `kind`.
    fn map_err_kind(self, kind: ErrorKind, map_error: impl FnOnce(Error) -> Error) -> Result<T>;
}

impl<T> ResultExt<T> for Result<T> {
    fn ignore_kind(self, kind: ErrorKind) -> Result<Option<T>> {
        self.map(Some).or_else(|error| if error.is(kind) { Ok(None) } else { Err(error) })
    }

    fn map_err_kind(self, kind: ErrorKind, map_error: impl FnOnce(Error) -> Error) -> Result<T> {
        self.map_err(|error| if error.is(kind) { map_error(error) } else { error })
    }
}

/// The message of the innermost source of `error`.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::failed(error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::failed(error)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn a_wrapped_error_keeps_its_source_and_its_reason() {
        let outage = Error::from(std::io::Error::from(std::io::ErrorKind::TimedOut));
        let error = Error::invalid(outage.with_reason(Reason::UnknownPendingFiles).context("sales.orders"));
        let source = error.source().and_then(|source| source.downcast_ref::<std::io::Error>());
        assert_eq!(source.map(std::io::Error::kind), Some(std::io::ErrorKind::TimedOut));
        assert!(matches!(error.reason(), Some(Reason::UnknownPendingFiles)));
    }

    #[test]
    fn an_outage_does_not_become_a_refusal() {
        assert_eq!(Error::failed("timeout").into_refusal().kind, ErrorKind::Failed);
        assert_eq!(ErrorKind::Damaged.with_cause("not Avro").into_refusal().kind, ErrorKind::Refused);
    }
}
