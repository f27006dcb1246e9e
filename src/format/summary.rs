//! Format-neutral descriptions of a table, its versions and its rows.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{Properties, Size, Time};

/// A table as its metadata describes it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub format: String,
    /// For Iceberg, before row-level deletes.
    pub rows: Option<u64>,
    /// Of the current version.
    pub size: Size,
    pub snapshots: u64,
    pub refs: Vec<String>,
    pub columns: Vec<Column>,
    pub partitioning: Vec<String>,
    pub properties: Properties,
    /// A view's query.
    pub sql: Option<String>,
}

/// A top-level column of a table's schema.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub required: bool,
}

/// Sample rows as text, with one cell per column.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
}

/// An Iceberg snapshot or a Delta version.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Version {
    pub version: String,
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Time,
    pub operation: String,
    /// The engine and its job id, if recorded.
    pub writer: Option<String>,
    /// The table's totals as of this version. For Iceberg, rows are counted before row-level deletes.
    pub rows: Option<u64>,
    pub files: Option<u64>,
    pub bytes: Option<u64>,
    #[schema(value_type = Object)]
    pub metrics: Properties,
    pub refs: Vec<String>,
    pub current: bool,
    /// Whether all files needed to read this version exist.
    pub readable: bool,
}

impl Rows {
    const MAX_CELL_CHARS: usize = 500;

    pub(super) fn push_row(&mut self, cells: impl Iterator<Item = Option<impl AsRef<str>>>) {
        self.rows.push(cells.map(|cell| Some(cell?.as_ref().chars().take(Self::MAX_CELL_CHARS).collect())).collect());
    }
}
