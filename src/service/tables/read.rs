//! Reads and counts rows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::open::{Source, TableOpener};
use crate::domain::{Caller, Clock, Result};
use crate::format::Rows;
use crate::service::files::Point;

const MAX_PREVIEW_ROWS: u32 = 1_000;

/// Reads a table's first rows, with deletes applied.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub source: Source,
    /// The current version by default.
    pub at: Option<Point>,
    /// At most 1,000.
    pub limit: u32,
}

/// Counts a table's rows, with deletes applied.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CountRows {
    pub source: Source,
    /// The current version by default.
    pub at: Option<Point>,
}

/// The number of rows in one version.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RowCount {
    pub rows: u64,
    /// The version that was counted.
    pub version: Option<String>,
}

/// Previews and counts the rows of a live or dropped table.
pub struct RowReader {
    pub clock: Clock,
    pub opener: Arc<TableOpener>,
}

impl RowReader {
    pub async fn preview_rows(&self, caller: &Caller, request: Preview) -> Result<Rows> {
        self.opener
            .open_source(caller, &request.source)
            .await?
            .open_at(request.at, self.clock.now())
            .await?
            .sample_rows(request.limit.min(MAX_PREVIEW_ROWS) as usize)
            .await
    }

    pub async fn count_rows(&self, caller: &Caller, request: CountRows) -> Result<RowCount> {
        let table =
            self.opener.open_source(caller, &request.source).await?.open_at(request.at, self.clock.now()).await?;
        Ok(RowCount { rows: table.count_rows().await?, version: table.info().version.clone() })
    }
}
