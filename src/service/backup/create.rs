//! Creates a backup, and adds runs to it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::clone::{CloneRequest, TableCloner};
use super::exposure::assess_exposure;
use super::list::BackupFinder;
use super::old_metadata::BackupMetadataCleaner;
use crate::catalog::Pointer;
use crate::domain::{
    Caller, Clock, Digest, Effect, EntryKind, Error, ErrorKind, Hint, JobKind, Label, Location, Message, Name, Note,
    Optimizer, Outcome, Reason, Result, ResultExt, Role, TableUuid,
};
use crate::format;
use crate::format::{PathMapping, ReachabilityOptions, Recheck, Table};
use crate::service::catalogs::Catalogs;
use crate::service::files::{FileListing, TableReader, list_data_files, verify_files};
use crate::service::jobs::{ItemOutput, JobContext, JobRequest, JobRunner};
use crate::service::registry::{LoadedTable, TableLoader};
use crate::service::tables::{BackupMetadata, Databases, Source, TableOpener, UnfinishedClones, build_run_tag};
use crate::storage::{FileInfo, SymlinkResolver};

/// Copies what is new in a table, or in each table of a database, to its backup in another catalog.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CreateBackup {
    pub name: Name,
    /// A table for a table, and a database for a database. It is made if it does not exist.
    pub target: Name,
    /// Every version since the last run, rather than only the current one.
    #[serde(default)]
    pub history: bool,
    /// Compare every file with the source's, and copy again what is missing or differs.
    #[serde(default)]
    pub repair: bool,
}

/// Data files whose original and copy have the same size but different content.
#[derive(Default)]
struct OverwrittenFiles {
    /// The source files that were overwritten after they were copied.
    originals: Vec<Location>,
    /// How many copies were overwritten.
    copy_count: u64,
}

impl JobRequest for CreateBackup {
    const KIND: JobKind = JobKind::Backup;
}

impl CreateBackup {
    pub fn from_optimizer(optimizer: &Optimizer) -> Result<Self> {
        let target = optimizer.settings.target.clone().ok_or_else(|| Error::invalid(Reason::MissingBackupTarget))?;
        Ok(Self { name: optimizer.name.clone(), target, history: optimizer.settings.history, repair: false })
    }
}

/// Checks backup requests, and runs them.
pub struct BackupCreator {
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub jobs: Arc<JobRunner>,
    pub loader: Arc<TableLoader>,
    pub databases: Arc<Databases>,
    pub opener: Arc<TableOpener>,
    pub unfinished_clones: Arc<UnfinishedClones>,
    pub backup_finder: Arc<BackupFinder>,
    pub cloner: Arc<TableCloner>,
    pub metadata_cleaner: Arc<BackupMetadataCleaner>,
}

impl BackupCreator {
    pub async fn start_backup(&self, caller: &Caller, request: CreateBackup) -> Result<Outcome> {
        let (table_requests, warnings) = self.check_backup(caller, &request).await?;
        let message = Message::from(Effect::BackingUp { name: request.name.clone(), target: request.target.clone() })
            .with_notes(warnings);
        Ok(Outcome { job: self.jobs.start_request_job(caller, &table_requests).await?, ..Outcome::new(message) })
    }

    /// One request for each table, and the warnings.
    pub async fn check_backup(
        &self,
        caller: &Caller,
        request: &CreateBackup,
    ) -> Result<(Vec<CreateBackup>, Vec<Note>)> {
        let source_handle = self.catalogs.get(request.name.catalog())?;
        let target_handle = self.catalogs.get(request.target.catalog())?;
        if request.name.catalog() == request.target.catalog() {
            return Err(Error::refused(Reason::BackupInSameCatalog));
        }
        let table_requests = self.split_backup_request(caller, request).await?;
        let formats = source_handle.capabilities().formats;
        if !formats.iter().any(|format| target_handle.capabilities().supports_format(format)) {
            let catalog = request.target.catalog().into();
            return Err(Error::invalid(Reason::UnsupportedFormat { catalog, format: formats[0].name }));
        }
        let mut source_location = source_handle.config.warehouse.clone();
        let mut backup_location = target_handle.config.warehouse.clone();
        if let [only] = table_requests.as_slice()
            && only.name == request.name
        {
            let live = self.loader.load_authorized(caller, &request.name, Some(EntryKind::Table), Role::Admin).await?;
            self.databases.initialize_catalog(request.target.catalog()).await?;
            let previous = self.load_previous_backup(caller, &live, &request.target).await?;
            source_location = live.info.location;
            backup_location = previous.map_or(backup_location, |(backup, _)| backup.info.location);
        }
        let warnings =
            assess_exposure(source_handle, &source_location, target_handle, &backup_location).await?.warnings;
        Ok((table_requests, warnings.into_iter().map(|risk| Note::BackupRisk { risk }).collect()))
    }

    /// One request for each table.
    pub async fn split_backup_request(&self, caller: &Caller, request: &CreateBackup) -> Result<Vec<CreateBackup>> {
        let catalog = &self.catalogs.get(request.name.catalog())?.catalog;
        if request.name.levels().len() > 1 && catalog.load_table(&request.name).await?.is_some() {
            return Ok(vec![request.clone()]);
        }
        if request.name.levels().is_empty() || self.catalogs.find_database(&request.name).await?.is_none() {
            return Err(ErrorKind::NotFound.with_cause(Reason::NoSuchTableOrDatabase { name: request.name.clone() }));
        }
        request.target.expect_database()?;
        self.databases.initialize_catalog(request.target.catalog()).await?;
        let mut table_requests = Vec::new();
        for Pointer { name, .. } in catalog
            .list_tables_cached(Some(&request.name))
            .await?
            .into_iter()
            .filter(|pointer| pointer.kind == EntryKind::Table)
        {
            let mut target = request.target.child(name.leaf());
            // A re-created table gets a new backup next to that of the old table.
            if let (Ok(Some(uuid)), Ok((_, backup_metadata))) =
                (self.loader.load_uuid(&name).await, self.backup_finder.load_backup(caller, &target).await)
                && backup_metadata.source_uuid != uuid
            {
                let suffix: String = uuid.as_str().chars().filter(char::is_ascii_alphanumeric).rev().take(8).collect();
                target = target.with_suffix(&suffix);
            }
            table_requests.push(CreateBackup { name, target, ..request.clone() });
        }
        Ok(table_requests)
    }

    /// Backs up one table.
    pub async fn run_backup(
        &self,
        caller: &Caller,
        request: &CreateBackup,
        job: &mut JobContext,
    ) -> Result<ItemOutput> {
        let _lock = self.unfinished_clones.lock_clone(&request.target).await?;
        let live = self.loader.load_authorized(caller, &request.name, Some(EntryKind::Table), Role::Admin).await?;
        let previous = self.load_previous_backup(caller, &live, &request.target).await?;
        let source =
            self.opener.open_source(caller, &Source::Table(request.name.clone())).await?.with_table(live.table.clone());
        let backup_metadata = previous.as_ref().map_or_else(
            || BackupMetadata {
                uuid: TableUuid::new(uuid::Uuid::new_v4()),
                source: request.name.clone(),
                source_uuid: live.info.uuid.clone(),
                head: None,
                source_version: None,
                runs: Vec::new(),
                history: request.history,
                original: Default::default(),
                lost_run_count: 0,
            },
            |(_, backup_metadata)| BackupMetadata {
                source: request.name.clone(),
                history: request.history,
                ..backup_metadata.clone()
            },
        );
        let now = self.clock.now();

        // A repair compares every file itself.
        let (lost_count, overwritten) = match &previous {
            Some((backup, _)) if !request.repair => {
                (self.count_lost_files(backup).await?, self.find_overwritten_files(&source, backup).await?)
            }
            _ => (0, OverwrittenFiles::default()),
        };
        let lost_count = lost_count + overwritten.copy_count;
        let clone_request = CloneRequest {
            source: &source,
            target: &request.target,
            uuid: backup_metadata.uuid.clone(),
            previous: previous.as_ref().map(|(backup, _)| (backup, backup_metadata.source_version.clone())),
            with_history: request.history,
            recheck: match (request.repair || overwritten.copy_count > 0, lost_count) {
                (true, _) => Recheck::Contents,
                (false, 0) => Recheck::Nothing,
                (false, _) => Recheck::Presence,
            },
            tag: Some(build_run_tag(now)),
            map_properties: &|properties, cloned_version| {
                backup_metadata.clone().into_backup_properties(properties, cloned_version, live.info.format(), now)
            },
        };
        let add_resume_hint = |error: Error| error.with_note(Note::BackupResumes);
        let size = self.cloner.clone_table(caller, clone_request, job).await.map_err(add_resume_hint)?;
        self.backup_finder.record_backup(&request.target, &live.info.uuid).await?;
        Box::pin(self.metadata_cleaner.delete_superseded_metadata(&request.target)).await;
        let run_count = backup_metadata.runs.len() as u64 + 1;
        let mut message = Message::from(Effect::BackedUp { size, target: request.target.clone(), run_count });
        if lost_count > 0 {
            message.append(Note::BackupHadLostFiles { file_count: lost_count });
            message.append(Hint::VerifyBackup);
        }
        // Verified after the copy, so that the new files of a damaged source are still backed up.
        let mut report = source.verify(&ReachabilityOptions::current()).await?;
        report
            .unreadable
            .extend(overwritten.originals.iter().map(|file| Label::OverwrittenFile { file: file.clone() }.to_string()));
        match report.summarize_faults() {
            Some(faults) => Err(ErrorKind::Damaged
                .with_cause(Reason::HasFaults { label: request.name.to_string(), faults })
                .with_details(message)),
            None => Ok(ItemOutput { size, message }),
        }
    }

    /// Counts the files that the backup's latest run has lost, for example to a lifecycle rule.
    pub async fn count_lost_files(&self, backup: &LoadedTable) -> Result<u64> {
        let file_reader = self.catalogs.get(backup.pointer.name.catalog())?.reader();
        let directory = SymlinkResolver::default().canonicalize(&backup.info.location);
        Ok(verify_files(&*backup.table, &file_reader, &[directory], &ReachabilityOptions::current())
            .await?
            .fault_count())
    }

    /// Compares the originals that are newer than their copy, and the copies that are newer than the backup's last commit.
    async fn find_overwritten_files(&self, source: &TableReader, backup: &LoadedTable) -> Result<OverwrittenFiles> {
        let source_info = source.table.info();
        let storage = &self.catalogs.get(backup.pointer.name.catalog())?.storage;
        let path_mapping = PathMapping::new(source_info.location.clone(), backup.info.location.clone());
        let mut resolver = SymlinkResolver::default();
        let source_files =
            FileListing::list(&source.file_reader, &resolver.canonicalize_all(&source_info.own_locations))
                .await?
                .files
                .into_iter();
        let files_by_digest: HashMap<Digest, FileInfo> =
            source_files.map(|file| (file.logical_location().digest(), file.info)).collect();

        let options = ReachabilityOptions { with_stats: true, ..ReachabilityOptions::current() };
        let mut originals = HashMap::new();
        let mut batches = source.table.list_reachable_files(&options);
        while let Some(batch) = batches.try_next().await? {
            // A delete file that names paths is rewritten, and never equals its copy.
            for (file, _) in batch.files.iter().zip(&batch.stats).filter(|(_, stats)| !stats.references_data_files) {
                originals.extend(
                    files_by_digest
                        .get(&resolver.compute_digest(file))
                        .map(|original| (resolver.compute_digest(&path_mapping.map_path(file)), original)),
                );
            }
        }
        let mut overwritten = OverwrittenFiles::default();
        // All times come from listings, because a bucket's reply for one object has only whole seconds.
        let copies = storage.list(&resolver.canonicalize(&backup.info.location)).await?;
        let metadata_files = copies.iter().filter(|file| format::detect_table_location(&file.location).is_some());
        let last_commit_time = metadata_files.map(|file| file.modified).max();
        for copy in &copies {
            let Some(original) = originals.get(&copy.location.digest()) else { continue };
            let is_original_newer = copy.modified < original.modified;
            let is_suspect =
                copy.bytes == original.bytes && (is_original_newer || Some(copy.modified) > last_commit_time);
            if is_suspect && !storage.has_same_content(copy, source.file_reader.storage(), original).await? {
                match is_original_newer {
                    true => overwritten.originals.push(original.location.clone()),
                    false => overwritten.copy_count += 1,
                }
            }
        }
        Ok(overwritten)
    }

    /// Refuses unless `target` is free, or is this table's backup and nobody else has written to it.
    async fn load_previous_backup(
        &self,
        caller: &Caller,
        source: &LoadedTable,
        target: &Name,
    ) -> Result<Option<(LoadedTable, BackupMetadata)>> {
        self.cloner.check_format(&source.info.metadata, target)?;

        let add_rename_hint = |error: Error| error.with_note(Note::ChooseBackupName);
        let previous = self
            .backup_finder
            .load_backup(caller, target)
            .await
            .ignore_kind(ErrorKind::NoSuchTable)
            .map_err(add_rename_hint)?;
        let Some((backup, backup_metadata)) = previous else { return Ok(None) };
        if backup_metadata.source_uuid != source.info.uuid {
            let name = &backup_metadata.source;
            return Err(add_rename_hint(Error::refused(Reason::BackupOfOtherTable {
                target: target.clone(),
                name: name.clone(),
            })));
        }
        backup.refuse_if_frozen()?;
        if backup.info.version != backup_metadata.head {
            let list_files = async |table: &dyn Table| list_data_files(table).await.map(HashSet::<Location>::from_iter);
            let head_files = match &backup_metadata.head {
                Some(version) => list_files(&*backup.table.load_version(version).await?).await?,
                None => HashSet::new(),
            };
            if head_files != list_files(&*backup.table).await? {
                return Err(add_rename_hint(Error::refused(Reason::BackupModified { target: target.clone() })));
            }
        }
        Ok(Some((backup, backup_metadata)))
    }
}
