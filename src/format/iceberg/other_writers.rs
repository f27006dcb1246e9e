//! Files that a writer needs although the catalog's version does not reference them: the commits of another
//! catalog or of a Hadoop table, and Flink's uncommitted checkpoints.

use std::collections::HashSet;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::metadata::TableMetadata;
use super::metadata_file::{MetadataHeader, is_metadata_file, read_json};
use super::{IcebergTable, avro, flink, reachability};
use crate::domain::{ErrorKind, Location, Result, ResultExt};
use crate::format::{ReachabilityOptions, Table};
use crate::storage::{FileInfo, PARALLEL_REQUESTS, SymlinkResolver, TableFileReader};

/// A metadata file with the table's UUID that the catalog's version does not descend from.
struct UnregisteredVersion {
    location: Location,
    updated_ms: i64,
    snapshot_id: Option<i64>,
    /// Whether another engine wrote its current snapshot, and has not deleted it after a failed commit.
    has_intact_snapshot: bool,
    ancestors: Vec<Location>,
}

impl IcebergTable {
    /// A dropped table's metadata files can be both in its trash directory and at their original location.
    fn build_combined_reader(&self) -> TableFileReader {
        self.files.clone().with_trash(self.files.trash_directories().to_vec())
    }

    pub(super) async fn list_files_in_metadata_directories(&self, prefixes: &[Location]) -> Result<Vec<FileInfo>> {
        let mut directories = self.list_metadata_directories();
        directories
            .extend(self.metadata_file.properties().get(flink::MANIFESTS_LOCATION).and_then(|path| path.parse().ok()));
        let mut resolver = SymlinkResolver::default();
        directories.retain(|directory| resolver.canonicalize(directory).is_within(prefixes));
        let files = self.build_combined_reader();
        Ok(try_join_all(directories.iter().map(|directory| files.list_directory(directory))).await?.concat())
    }

    /// A failed concurrent commit also leaves such a file. It is ignored once its writer has deleted or committed its
    /// snapshot, or once it predates the metadata log.
    async fn find_newer_versions(&self, listing: &[FileInfo]) -> Result<Vec<UnregisteredVersion>> {
        let Ok(table) = self.metadata_file.table() else { return Ok(Vec::new()) };
        let current = &self.info.metadata;
        let known_files: HashSet<Location> =
            self.metadata_file.list_previous_metadata_files().into_iter().chain([current.clone()]).collect();
        let earliest_modified =
            listing.iter().filter(|file| known_files.contains(&file.location)).map(|file| file.modified).min();
        let is_candidate = |file: &&FileInfo| {
            is_metadata_file(&file.location)
                && !known_files.contains(&file.location)
                && Some(file.modified) >= earliest_modified
        };
        let files = self.build_combined_reader();
        let read_version = async |file: &FileInfo| -> Result<Option<UnregisteredVersion>> {
            let json = read_json(&files, &file.location).await.ignore_kind(ErrorKind::NoSuchFile)?;
            let header = json.as_ref().and_then(|json| serde_json::from_slice::<MetadataHeader>(json).ok());
            let Some(header) = header.filter(|header| header.uuid() == self.info.uuid) else {
                return Ok(None);
            };
            let metadata = json.and_then(|json| serde_json::from_slice::<TableMetadata>(&json).ok());
            let snapshot = metadata.as_ref().and_then(TableMetadata::current_snapshot);
            let snapshot = snapshot.filter(|snapshot| {
                table.find_snapshot(snapshot.snapshot_id).is_none() && !snapshot.is_written_by_lakebin()
            });
            let has_intact_snapshot = match snapshot.and_then(|snapshot| snapshot.manifest_list.as_ref()?.parse().ok())
            {
                Some(manifest_list) => files.head(&manifest_list).await.ignore_kind(ErrorKind::NoSuchFile)?.is_some(),
                None => false,
            };
            Ok(Some(UnregisteredVersion {
                location: file.location.clone(),
                updated_ms: header.last_updated_ms,
                snapshot_id: header.current_snapshot_id.filter(|id| *id != -1),
                has_intact_snapshot,
                ancestors: header.metadata_log.iter().filter_map(|entry| entry.metadata_file.parse().ok()).collect(),
            }))
        };
        let reads: Vec<_> = listing.iter().filter(is_candidate).map(read_version).collect();
        let versions: Vec<_> = stream::iter(reads).buffered(PARALLEL_REQUESTS).try_collect().await?;
        let mut versions: Vec<UnregisteredVersion> = versions.into_iter().flatten().collect();

        // The metadata log is truncated, so files older than its first entry are the table's own history.
        let log_start_ms = table.metadata_log.first().map_or(table.last_updated_ms, |entry| entry.timestamp_ms);
        let forks: HashSet<Location> = versions
            .iter()
            .filter(|version| version.updated_ms > log_start_ms)
            .map(|version| version.location.clone())
            .collect();
        // A commit without a snapshot, such as an expiry, supersedes no other writer's data.
        let last_write_ms = table.snapshots.iter().map(|snapshot| snapshot.timestamp_ms).max().unwrap_or(log_start_ms);
        versions.retain(|version| {
            let has_own_snapshot = version.snapshot_id.is_some_and(|id| table.find_snapshot(id).is_none());
            version.updated_ms > table.last_updated_ms
                || (has_own_snapshot && version.updated_ms > last_write_ms)
                || (version.has_intact_snapshot && forks.contains(&version.location))
                || version.ancestors.contains(current)
                || version.ancestors.last().is_some_and(|parent| forks.contains(parent))
        });
        Ok(versions)
    }

    pub(super) async fn list_newer_metadata_files(&self, listing: &[FileInfo]) -> Result<Vec<Location>> {
        Ok(self.find_newer_versions(listing).await?.into_iter().map(|version| version.location).collect())
    }

    /// Every file that the newer versions and the pending Flink manifests in `listing` reference.
    pub(super) async fn collect_pending_files(
        &self,
        listing: &[FileInfo],
        failed_commits: &[Location],
    ) -> Result<Vec<Location>> {
        let mut versions = self.find_newer_versions(listing).await?;
        versions.retain(|version| {
            version.ancestors.last() == Some(&self.info.metadata)
                || !failed_commits.contains(&SymlinkResolver::default().canonicalize(&version.location))
        });
        let superseded: HashSet<&Location> = versions.iter().filter_map(|version| version.ancestors.last()).collect();
        let mut pending: Vec<Location> = versions.iter().map(|version| version.location.clone()).collect();
        let options = ReachabilityOptions::default();
        for head in versions.iter().filter(|version| !superseded.contains(&version.location)) {
            let table = Self::open(self.files.clone(), &head.location).await?;
            let mut batches = table.list_reachable_files(&options);
            while let Some(batch) = batches.next().await {
                // A writer deletes the manifests of a commit that failed.
                pending.extend(batch.ignore_kind(ErrorKind::NoSuchFile)?.into_iter().flat_map(|batch| batch.files));
            }
        }

        let Ok(table) = self.metadata_file.table() else { return Ok(pending) };
        for manifest in listing.iter().filter(|file| table.is_pending_flink_manifest(&file.location)) {
            pending.push(manifest.location.clone());
            match reachability::read_and_decode(&self.files, &manifest.location, |bytes| {
                avro::parse_live_files(bytes, 0, false)
            })
            .await
            {
                Ok(live) => pending.extend(live.files),
                // A checkpoint completes only after its manifests do, and they are deleted once it is committed.
                Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::NoSuchFile) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(pending)
    }
}
