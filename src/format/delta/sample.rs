//! Writes real Parquet files and commits, for the demo's sample lake.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use serde_json::json;

use super::log::Log;
use super::{Commit, LOG};
use crate::domain::{Error, Location, Result, Time};
use crate::storage::TableFileReader;

/// Appends rows of `(id, item, day)` to the table at `root`, which is partitioned by day and created on the first call.
pub async fn append_sample_rows(
    files: &TableFileReader,
    root: &Location,
    day: &str,
    rows: &[(i64, String)],
    now: Time,
) -> Result<()> {
    let log = Log::list(files.clone(), &root.join(LOG)).await?;
    let state = if let Ok(latest) = log.get_latest_version() { Some(log.load_state(latest).await?) } else { None };
    let mut commit = Commit::new(&log.directory, state.as_ref(), "WRITE", json!({"mode": "Append"}), now);
    if state.is_none() {
        let fields = [("id", "long"), ("item", "string"), ("day", "date")]
            .map(|(name, kind)| json!({"name": name, "type": kind, "nullable": true, "metadata": {}}));
        let schema = json!({"type": "struct", "fields": fields}).to_string();
        commit.push_action("protocol", json!({"minReaderVersion": 1, "minWriterVersion": 2}));
        let format = json!({"provider": "parquet", "options": {}});
        commit.push_action("metaData", json!({"id": uuid::Uuid::new_v4(), "format": format, "schemaString": schema, "partitionColumns": ["day"], "configuration": {}}));
    }
    let ids: ArrayRef = Arc::new(rows.iter().map(|row| row.0).collect::<Int64Array>());
    let items: ArrayRef = Arc::new(rows.iter().map(|row| Some(&row.1)).collect::<StringArray>());
    let batch = RecordBatch::try_from_iter([("id", ids), ("item", items)]).map_err(Error::failed)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).map_err(Error::failed)?;
    let content = writer.write(&batch).and_then(|()| writer.into_inner()).map_err(Error::failed)?;

    let path = format!("day={day}/part-{}.parquet", uuid::Uuid::new_v4());
    let statistics = json!({"numRecords": rows.len()}).to_string();
    let time = now.timestamp_millis();
    commit.push_action("add", json!({"path": path, "partitionValues": {"day": day}, "size": content.len(), "modificationTime": time, "dataChange": true, "stats": statistics}));
    files.storage().write(&root.join(&path), content).await?;
    commit.write(files.storage()).await
}
