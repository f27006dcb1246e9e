//! What a catalog can do, and how its commits end.

use crate::domain::{DropRoute, Error, ErrorKind, Result};
use crate::format::{ICEBERG, TableFormat};

/// The capabilities that a catalog reports.
#[derive(Debug, Clone, Copy)]
pub struct CatalogCapabilities {
    /// The catalog's type, as `catalog.list` names it.
    pub type_name: &'static str,
    /// The formats of the tables that it can hold. Never empty.
    pub formats: &'static [&'static TableFormat],
    /// Its databases and tables are directories of the warehouse, so a listing takes a request for each table.
    pub is_directory_tree: bool,
    /// How an engine can drop a table without lakebin.
    pub bypassing_drop_route: DropRoute,
}

impl CatalogCapabilities {
    pub fn supports_format(&self, format: &TableFormat) -> bool {
        self.formats.contains(&format)
    }

    /// Whether engines can use it through lakebin's Iceberg REST endpoint.
    pub fn is_served_to_engines(&self) -> bool {
        self.supports_format(&ICEBERG)
    }

    pub fn find_path_based_format(&self) -> Option<&'static TableFormat> {
        self.formats.iter().copied().find(|format| format.is_path_based())
    }
}

/// How a commit to a catalog or a log has ended.
#[derive(Debug)]
pub enum CommitResult {
    Committed,
    /// It was not applied, because of a concurrent commit or a refusal.
    Rejected(Error),
    /// It may have been applied, or may still be, so the files that it references must stay.
    StateUnknown(Error),
}

impl From<Result<()>> for CommitResult {
    fn from(result: Result<()>) -> Self {
        match result {
            Ok(()) => Self::Committed,
            Err(error) if error.is(ErrorKind::Failed) => Self::StateUnknown(error),
            Err(error) => Self::Rejected(error),
        }
    }
}

/// The result of removing a table's name on the condition that its pointer is unchanged.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RemovalResult {
    Removed,
    /// The name no longer points to that metadata.
    Conflict,
}

impl RemovalResult {
    pub(super) fn from_applied(is_applied: bool) -> Self {
        if is_applied { Self::Removed } else { Self::Conflict }
    }
}
