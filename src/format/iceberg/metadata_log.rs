//! Keeps a backup's metadata log short. Each metadata file lists all runs, so keeping them all takes quadratic space.

use futures::{StreamExt, TryStreamExt, stream};

use super::metadata::{MetadataLogEntry, TableMetadata};
use super::{IcebergTable, MetadataFile};
use crate::domain::{ErrorKind, Location, Result, ResultExt};
use crate::format::Table;
use crate::storage::{PARALLEL_REQUESTS, SymlinkResolver};

/// Java's default for `write.metadata.previous-versions-max`.
const MAX_LOG_ENTRIES: usize = 100;

impl IcebergTable {
    /// The metadata log of this version's successor: only this version, unless another writer may have committed. That
    /// writer's files are protected only while its commit is newer than the log's first entry.
    pub(super) async fn build_next_metadata_log(&self) -> Result<Vec<MetadataLogEntry>> {
        let table = self.metadata_file.table()?;
        let directories = SymlinkResolver::default().canonicalize_all(&self.info.own_locations);
        let is_only_writer = self.list_newer_versions(&directories).await.is_ok_and(|files| files.is_empty());
        let retained_count = if is_only_writer { 0 } else { MAX_LOG_ENTRIES - 1 };
        let mut log = table.metadata_log[table.metadata_log.len().saturating_sub(retained_count)..].to_vec();
        log.push(MetadataLogEntry {
            metadata_file: self.info.metadata.to_string(),
            timestamp_ms: table.last_updated_ms,
        });
        Ok(log)
    }

    /// The successor that differs only in its shorter metadata log. `None` if the log cannot be shortened.
    pub(super) async fn build_version_with_short_log(&self, now_ms: i64) -> Result<Option<MetadataFile>> {
        let table = self.metadata_file.table()?;
        if table.metadata_log.len() <= 1 {
            return Ok(None);
        }
        let metadata_log = self.build_next_metadata_log().await?;
        let last_updated_ms = now_ms.max(table.last_updated_ms);
        Ok((metadata_log.len() < table.metadata_log.len())
            .then(|| MetadataFile::Table(Box::new(TableMetadata { metadata_log, last_updated_ms, ..table.clone() }))))
    }

    /// The existing files in the metadata log of `successor`, oldest first, except those that this version references.
    pub(super) async fn list_unlogged_ancestors(&self, successor: Option<&Location>) -> Result<Vec<Location>> {
        let logged_files = self.metadata_file.list_previous_metadata_files();
        let Some(successor) = successor.or(logged_files.first()) else { return Ok(Vec::new()) };
        let metadata_file = MetadataFile::read(&self.files, successor).await.ignore_kind(ErrorKind::NoSuchFile)?;
        let mut ancestors = metadata_file
            .filter(|metadata_file| metadata_file.uuid() == self.info.uuid)
            .map_or_default(|metadata_file| metadata_file.list_previous_metadata_files());
        let referenced: Vec<_> = logged_files.iter().chain([&self.info.metadata]).map(Location::digest).collect();
        ancestors.retain(|file| !referenced.contains(&file.digest()));
        let heads: Vec<_> = ancestors.iter().map(|file| self.files.storage().head(file)).collect();
        let found: Vec<_> = stream::iter(heads).buffered(PARALLEL_REQUESTS).try_collect().await?;
        Ok(ancestors.iter().zip(found).filter(|(_, info)| info.is_some()).map(|(file, _)| file.clone()).collect())
    }
}
