//! Checks that every run of a backup can be read without its source.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::list::BackupFinder;
use crate::domain::{Caller, Digest, Error, ErrorKind, Label, Location, Name, Reason, Result, Role, Size};
use crate::format;
use crate::format::{FileKind, PathMapping, ReachabilityOptions};
use crate::service::catalogs::Catalogs;
use crate::service::registry::{LoadedTable, TableLoader};
use crate::service::tables::BackupMetadata;
use crate::storage::{FileInfo, Storage, SymlinkResolver};

const MAX_LISTED_FAULTS: usize = 100;

const MAX_CONCURRENT_FILES: usize = 8;

/// Checks that each file of each run is there, lies in the backup's own directory, and has its recorded size.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct VerifyBackup {
    pub name: Name,
    /// Also read every data file: compare it with the source's, or where that is gone, decode it.
    #[serde(default)]
    pub contents: bool,
}

/// The result of verifying a backup.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct BackupReport {
    pub runs: u64,
    #[serde(flatten)]
    pub size: Size,
    /// Files that equal the source's, byte for byte.
    pub compared: u64,
    pub decoded: u64,
    pub fault_count: u64,
    /// The first hundred.
    pub faults: Vec<String>,
}

impl BackupReport {
    fn add_fault(&mut self, fault: impl ToString) {
        self.fault_count += 1;
        self.faults.extend((self.faults.len() < MAX_LISTED_FAULTS).then(|| fault.to_string()));
    }
}

/// Verifies backups.
pub struct BackupVerifier {
    pub catalogs: Arc<Catalogs>,
    pub loader: Arc<TableLoader>,
    pub backup_finder: Arc<BackupFinder>,
}

impl BackupVerifier {
    pub async fn verify_backup(&self, caller: &Caller, request: VerifyBackup) -> Result<BackupReport> {
        let (backup, backup_metadata) = self.backup_finder.load_backup(caller, &request.name).await?;
        let storage = &self.catalogs.get(request.name.catalog())?.storage;
        let mut report = BackupReport { runs: backup_metadata.runs.len() as u64, ..BackupReport::default() };
        if backup_metadata.lost_run_count > 0 {
            let run_count = backup_metadata.lost_run_count as u64;
            report.add_fault(Label::LostRuns { log: backup.info.metadata.clone(), run_count });
        }
        let data_files = check_presence(storage, &backup, &backup_metadata, &mut report).await?;
        if !request.contents {
            return Ok(report);
        }
        let (source_storage, originals) = self
            .map_original_files(caller, &backup, &backup_metadata)
            .await
            .unwrap_or((storage.clone(), HashMap::new()));
        let check = async |(file, is_verbatim): &(FileInfo, bool)| {
            let original = originals.get(&file.location.digest()).filter(|_| *is_verbatim);
            let read = async {
                match if let Some(original) = original { source_storage.head(original).await? } else { None } {
                    Some(original) if storage.has_same_content(file, &source_storage, &original).await? => Ok((1, 0)),
                    Some(original) => Err(Error::failed(Reason::CopyDiffers { location: original.location.clone() })),
                    None => Ok((0, u64::from(format::verify_parquet_file(storage, file).await?))),
                }
            };
            read.await.map_err(|error| error.context(&file.location))
        };
        let checks: Vec<_> = data_files.iter().map(check).collect();
        let mut checks = stream::iter(checks).buffer_unordered(MAX_CONCURRENT_FILES);
        while let Some(result) = checks.next().await {
            match result {
                Ok((compared, decoded)) => {
                    report.compared += compared;
                    report.decoded += decoded;
                }
                Err(error) => report.add_fault(error),
            }
        }
        Ok(report)
    }

    /// The source's storage, and a map from the digest of each location in the backup to the source file that is copied
    /// there.
    async fn map_original_files(
        &self,
        caller: &Caller,
        backup: &LoadedTable,
        backup_metadata: &BackupMetadata,
    ) -> Result<(Storage, HashMap<Digest, Location>)> {
        let source = self.loader.load_authorized(caller, &backup_metadata.source, None, Role::Admin).await?;
        let path_mapping = PathMapping::new(source.info.location.clone(), backup.info.location.clone());
        let options = ReachabilityOptions::default();
        let mut originals = HashMap::new();
        let mut batches = source.table.list_reachable_files(&options);
        while let Some(batch) = batches.try_next().await?.filter(|_| source.info.uuid == backup_metadata.source_uuid) {
            originals.extend(batch.files.into_iter().map(|file| (path_mapping.map_path(&file).digest(), file)));
        }
        Ok((self.catalogs.get(backup_metadata.source.catalog())?.storage.clone(), originals))
    }
}

/// Returns the data files that exist, each with whether it is a verbatim copy.
async fn check_presence(
    storage: &Storage,
    backup: &LoadedTable,
    backup_metadata: &BackupMetadata,
    report: &mut BackupReport,
) -> Result<Vec<(FileInfo, bool)>> {
    let directory = &backup.info.location;
    let mut resolver = SymlinkResolver::default();
    let listing = storage.list(&resolver.canonicalize(directory)).await?;
    let mut unmatched_files: HashMap<Digest, FileInfo> =
        listing.into_iter().map(|file| (file.location.digest(), file)).collect();
    let mut seen = HashSet::new();
    let mut data_files = Vec::new();
    let mut options = ReachabilityOptions { with_stats: true, ..ReachabilityOptions::default() };
    let versions: HashSet<&String> = backup_metadata.runs.iter().filter_map(|run| run.version.as_ref()).collect();
    for version in [None].into_iter().chain(versions.into_iter().map(Some)) {
        let table = if let Some(version) = version {
            backup.table.load_version(version).await
        } else {
            Ok(backup.table.clone())
        };
        let Ok(table) = table.map_err(|error| report.add_fault(error)) else { continue };
        let mut batches = table.list_reachable_files(&options);
        let mut manifests = Vec::new();
        while let Some(result) = batches.next().await {
            let batch = match result {
                Ok(batch) if batch.kind.is_required() => batch,
                // A missing manifest is reported below, like any other missing file.
                Err(error) if !error.is(ErrorKind::NoSuchFile) => {
                    report.add_fault(error);
                    continue;
                }
                _ => continue,
            };
            manifests.extend(batch.files.iter().filter(|_| batch.kind.is_manifest_or_list()).map(Location::digest));
            for (index, file) in batch.files.iter().enumerate().filter(|(_, file)| seen.insert(file.digest())) {
                match (unmatched_files.remove(&resolver.compute_digest(file)), batch.stats.get(index)) {
                    _ if !directory.contains(file) => report.add_fault(Label::FileOutsideBackup { file: file.clone() }),
                    (None, _) => report.add_fault(Label::MissingFile { file: file.clone() }),
                    (Some(listed), Some(stats)) if stats.bytes != listed.bytes => {
                        report.add_fault(Label::WrongFileSize {
                            file: file.clone(),
                            bytes: listed.bytes,
                            expected_bytes: stats.bytes,
                        })
                    }
                    (Some(listed), stats) => {
                        report.size += listed.size();
                        let is_verbatim = stats.is_none_or(|stats| !stats.references_data_files);
                        data_files.extend(
                            (batch.kind == FileKind::Data)
                                .then_some((FileInfo { location: file.clone(), ..listed }, is_verbatim)),
                        );
                    }
                }
            }
        }
        drop(batches);
        options.already_read.extend(manifests);
        options.current_version_only = true;
    }
    Ok(data_files)
}
