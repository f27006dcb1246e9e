//! Error responses in the spec's format, with the messages of Java's catalogs, which clients and their tests match.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::domain::{Error, ErrorKind, Name};
use crate::server::to_status_code;

/// An Iceberg REST error response: the HTTP status, the Java exception type and the message.
pub struct ErrorResponse {
    status: StatusCode,
    exception: &'static str,
    error: Error,
}

impl ErrorResponse {
    pub fn new(status: StatusCode, exception: &'static str, message: &str) -> Self {
        Self { status, exception, error: Error::invalid(message) }
    }

    pub fn from_namespace_error(error: Error, namespace: &Name) -> Self {
        let name = to_dotted_name(namespace);
        Self::from(match error.kind {
            ErrorKind::NoSuchDatabase => error.kind.with_cause(format!("Namespace does not exist: {name}")),
            ErrorKind::NameTaken => error.kind.with_cause(format!("Namespace already exists: {name}")),
            ErrorKind::DatabaseNotEmpty => error.kind.with_cause(format!("Namespace {name} is not empty")),
            _ => error,
        })
    }

    pub fn from_table_error(error: Error, table: &Name) -> Self {
        Self::from(match error.kind {
            ErrorKind::NoSuchDatabase => return Self::from_namespace_error(error, &table.parent()),
            ErrorKind::DatabaseGone => {
                return Self::from_namespace_error(ErrorKind::NoSuchDatabase.with_cause(""), &table.parent());
            }
            ErrorKind::NoSuchTable => error.kind.with_cause(format!("Table does not exist: {}", to_dotted_name(table))),
            ErrorKind::NoSuchView => error.kind.with_cause(format!("View does not exist: {}", to_dotted_name(table))),
            ErrorKind::NoSuchFile => error.context("Failed to open input stream for file"),
            _ => error,
        })
    }
}

pub fn to_dotted_name(name: &Name) -> String {
    name.levels().join(".")
}

impl From<Error> for ErrorResponse {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let exception = match error.kind {
            Invalid => "IllegalArgumentException",
            TooLarge => "BadRequestException",
            Unauthenticated => "NotAuthorizedException",
            Forbidden | Refused | RetentionTooShort => "ForbiddenException",
            NameTaken => "AlreadyExistsException",
            DatabaseNotEmpty => "NamespaceNotEmptyException",
            Conflict | DatabaseGone | FilesMissing => "CommitFailedException",
            NoSuchDatabase => "NoSuchNamespaceException",
            NoSuchTable => "NoSuchTableException",
            NoSuchView => "NoSuchViewException",
            NoSuchFile | NotFound => "NotFoundException",
            Damaged | Failed => "ServiceFailureException",
        };
        Self { status: to_status_code(error.kind), exception, error }
    }
}

impl IntoResponse for ErrorResponse {
    fn into_response(self) -> Response {
        let body =
            json!({"error": {"message": self.error.to_string(), "type": self.exception, "code": self.status.as_u16()}});
        (self.status, axum::Extension(self.error), Json(body)).into_response()
    }
}
