//! Puts a clean-up's files in the bin as one entry.

use std::sync::Arc;

use super::clock_check::{ClockCheck, ClockStatus};
use super::retain::FileRetainer;
use super::store::EntryStore;
use crate::catalog::CommitResult;
use crate::domain::{
    BackupRun, Caller, Effect, Entry, EntryId, EntryKind, EntryState, Error, Hint, Label, Location, Message, Name,
    Note, Outcome, PartialEntry, Payload, Plan, PlanItem, Reason, Result, Role, Size, TableOwnership, Time,
    intersection,
};
use crate::format::{ExpirePlan, Expiry, TableCommit, Version};
use crate::service::catalogs::Catalogs;
use crate::service::gc::{OrphanFinder, restore_from_trash, retain_files, write_file_list, write_file_sizes};
use crate::service::registry::{EntryFinder, Freshness, LoadedTable, TableLoader, TableRegistry, write_receipt};
use crate::service::tables::Committer;
use crate::state::{LockKey, State};
use crate::storage::{FileInfo, SymlinkResolver};

const MAX_SHOWN_FILES: usize = 200;

/// The files and versions that one clean-up removes from a live table. `directories` are within `managed_prefixes`.
pub struct Cleanup {
    pub live: LoadedTable,
    managed_prefixes: Vec<Location>,
    /// The table's own directories that lakebin manages, with symlinks resolved.
    pub directories: Vec<Location>,
    pub description: Label,
    pub files: Vec<FileInfo>,
    /// A Delta table no longer needs what it removed before this.
    pub since: Option<Time>,
    pub versions: u64,
    pub runs: Vec<BackupRun>,
    /// Set if the commit has to name the entry.
    pub entry_id: Option<EntryId>,
    expire_plan: Option<ExpirePlan>,
}

impl Cleanup {
    pub fn new(live: LoadedTable, managed_prefixes: Vec<Location>, description: Label) -> Self {
        let own = SymlinkResolver::default().canonicalize_all(
            live.info.own_locations.iter().filter(|directory| !SymlinkResolver::is_symlink(directory)),
        );
        Self {
            directories: intersection(&own, &managed_prefixes),
            live,
            managed_prefixes,
            description,
            files: Vec::new(),
            since: None,
            versions: 0,
            runs: Vec::new(),
            entry_id: None,
            expire_plan: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.expire_plan.is_none()
    }
}

/// Completes the plan of any clean-up, and applies it.
pub struct CleanupEntries {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub orphan_finder: Arc<OrphanFinder>,
    pub committer: Arc<Committer>,
    pub clock_check: Arc<ClockCheck>,
    pub entry_store: Arc<EntryStore>,
    pub retainer: Arc<FileRetainer>,
}

impl CleanupEntries {
    pub async fn build_partial_entry(
        &self,
        caller: &Caller,
        live: &LoadedTable,
        build_payload: fn(PartialEntry) -> Payload,
        description: Label,
        managed_prefixes: Vec<Location>,
    ) -> Result<Entry> {
        let name = &live.pointer.name;
        let info = &live.info;
        let partial = PartialEntry {
            identity: self.catalogs.identity().cloned(),
            ..PartialEntry::new(&info.uuid, &info.metadata, &info.location, managed_prefixes, description)
        };
        let database_id = self.catalogs.ensure_database_id(&live.database).await?;
        let entry =
            self.entry_store.build_entry(caller, name, database_id, build_payload(partial), info.updated_at).await?;
        Ok(Entry { measured: true, ..entry })
    }

    /// Inserts the entry, awaits `prepare`, which writes the entry's metadata, and applies the commit that it returns.
    /// If the commit's outcome is unknown the entry stays: deleting it restores the files that the table still needs.
    pub async fn insert_partial_entry(
        &self,
        caller: &Caller,
        mut entry: Entry,
        live: &LoadedTable,
        prepare: impl Future<Output = Result<(Option<TableCommit>, Option<Location>)>>,
    ) -> Result<Entry> {
        let _lock = self.state.lock(LockKey::Entry(&entry.id)).await?;
        let creation_lock = self.entries.lock_partial_entry_creation(&live.info).await?;
        self.state.insert_entry(&entry).await?;
        drop(creation_lock);
        let write_entry = async {
            let (commit, detached_metadata) = prepare.await?;
            entry
                .as_partial_mut()
                .into_iter()
                .for_each(|partial| partial.detached_metadata = detached_metadata.clone());
            write_receipt(&self.catalogs.get(entry.name.catalog())?.storage, &entry).await?;
            self.state.save_entry(&entry).await.map(|()| commit)
        };
        let commit_result = match write_entry.await {
            Ok(Some(commit)) => self.committer.apply_commit(caller, live, commit).await,
            Ok(None) => Ok(()),
            Err(error) => {
                return self.roll_back_partial_entry(&entry).await.and(Err(error.with_note(Note::TableUnchanged)));
            }
        };
        let result = match CommitResult::from(commit_result) {
            CommitResult::Rejected(error) => return self.roll_back_partial_entry(&entry).await.and(Err(error)),
            CommitResult::StateUnknown(error) => Err(error),
            CommitResult::Committed => Ok(()),
        };
        entry.state = EntryState::SoftDeleted;
        self.state.save_entry(&entry).await?;
        result.map(|()| entry)
    }

    async fn roll_back_partial_entry(&self, entry: &Entry) -> Result<()> {
        restore_from_trash(&self.catalogs.get(entry.name.catalog())?.storage, &entry.trash, None).await?;
        self.entry_store.remove_entry(entry).await
    }

    /// The table and the directories in which lakebin may delete for it.
    pub async fn load_managed(&self, caller: &Caller, name: &Name) -> Result<(LoadedTable, Vec<Location>)> {
        let live = self.loader.load_authorized(caller, name, Some(EntryKind::Table), Role::Edit).await?;
        match self.registry.get_ownership(&live, Freshness::Current).await? {
            TableOwnership::Managed { managed_prefixes } => Ok((live, managed_prefixes)),
            TableOwnership::External { reason } => {
                Err(Error::refused(Reason::ExternalTable { name: name.clone(), reason: caller.redact_reason(&reason) }))
            }
        }
    }

    pub async fn prepare_expiry(
        &self,
        live: LoadedTable,
        managed_prefixes: Vec<Location>,
        expiry: Expiry,
    ) -> Result<Cleanup> {
        let version_count = expiry.versions.len() as u64;
        let description = match expiry.plan {
            Some(_) => Label::ExpiredSnapshots { version_count },
            None => Label::OldVersions { version_count },
        };
        let mut cleanup = Cleanup { versions: version_count, ..Cleanup::new(live, managed_prefixes, description) };
        let mut resolver = SymlinkResolver::default();
        cleanup.files = match &expiry.plan {
            Some(expire_plan) => {
                // Only the snapshots show which files at a past location are the table's, so no orphan scan looks there.
                let mut past_locations = self.list_owned_past_locations(&cleanup).await?;
                past_locations.retain(|directory| !SymlinkResolver::is_symlink(directory));
                let past_directories =
                    intersection(&resolver.canonicalize_all(&past_locations), &cleanup.managed_prefixes);
                let directories =
                    Location::remove_nested(past_directories.into_iter().chain(cleanup.directories.clone()));
                self.orphan_finder.find_expired_files(&cleanup.live, &directories, expire_plan).await?
            }
            None => expiry
                .files
                .into_iter()
                .map(|file| FileInfo {
                    location: resolver.canonicalize_parent(&file.location).unwrap_or(file.location),
                    ..file
                })
                .collect(),
        };
        Ok(Cleanup { expire_plan: expiry.plan, ..cleanup })
    }

    /// The past locations that the table's attributes or its own earlier metadata files prove. A manifest list's
    /// directory proves nothing, since a copy of a table's metadata has the original's.
    async fn list_owned_past_locations(&self, cleanup: &Cleanup) -> Result<Vec<Location>> {
        let LoadedTable { table, info, attributes, pointer, .. } = &cleanup.live;
        let storage = &self.catalogs.get(pointer.name.catalog())?.storage;
        let mut locations = attributes.list_past_locations(&info.location, &info.metadata);
        for directory in SymlinkResolver::default().canonicalize_all(&table.list_metadata_directories()) {
            if directory.is_within(&cleanup.managed_prefixes) && !directory.is_within(&cleanup.directories) {
                let versions = table.list_metadata_files(storage.list_directory(&directory).await?).await?;
                locations.extend(versions.into_iter().flat_map(|version| version.own_locations));
            }
        }
        Ok(locations)
    }

    /// Completes a plan that has its title and its own notes. It lists `versions`, or else a sample of the files.
    pub async fn complete_cleanup_plan(
        &self,
        cleanup: &mut Cleanup,
        mut plan: Plan,
        versions: &[Version],
        include_locations: bool,
    ) -> Result<Plan> {
        cleanup.files.sort_by(|a, b| a.location.canonical().cmp(b.location.canonical()));
        let name = &cleanup.live.pointer.name;
        let retention = self.state.get_retention(name.catalog()).await?;
        plan.needs_no_confirmation = cleanup.is_empty();
        plan.permanent = !cleanup.is_empty() && retention.is_none();
        plan.add_note(match retention {
            _ if cleanup.is_empty() => Note::NothingToClean,
            Some(retention) => Note::CleanupRecoverable { period: retention.get_period(name) },
            None => Note::CleanupPermanent,
        });
        plan.items = versions.iter().map(build_version_item).collect();
        if versions.is_empty() {
            let build_file_item = |file: &FileInfo| {
                let name = cleanup
                    .directories
                    .iter()
                    .find_map(|directory| directory.get_relative_path(&file.location))
                    .unwrap_or(file.location.as_str())
                    .to_owned();
                PlanItem {
                    id: String::new(),
                    name,
                    detail: Label::ModifiedAt { time: file.modified },
                    size: file.size(),
                }
            };
            plan.items = cleanup.files.iter().take(MAX_SHOWN_FILES).map(build_file_item).collect();
            plan.notes.extend(
                (cleanup.files.len() > MAX_SHOWN_FILES)
                    .then_some(Note::FilesTruncated { shown_count: MAX_SHOWN_FILES }),
            );
        }
        plan.deletes_in.extend(plan.permanent.then(|| (name.catalog().to_owned(), cleanup.live.info.location.clone())));
        plan.size = cleanup.files.iter().map(FileInfo::size).sum();
        plan.include_files_in_digest(cleanup.files.iter().map(|file| &file.location));
        plan.locations =
            cleanup.files.iter().filter(|_| include_locations).map(|file| file.location.to_string()).collect();
        Ok(plan)
    }

    pub async fn insert_cleanup_entry(&self, caller: &Caller, cleanup: Cleanup, purge: bool) -> Result<Entry> {
        let entry = self
            .build_partial_entry(caller, &cleanup.live, Payload::Files, cleanup.description, cleanup.managed_prefixes)
            .await?;
        let mut entry = Entry { size: cleanup.files.iter().map(FileInfo::size).sum::<Size>(), purge, ..entry };
        if let Some(id) = cleanup.entry_id {
            entry.trash = entry.trash.parent().join(id.as_str());
            entry.id = id;
        }
        entry.as_partial_mut().into_iter().for_each(|partial| {
            partial.since = cleanup.since;
            partial.runs = cleanup.runs.clone();
        });
        let handle = self.catalogs.get(entry.name.catalog())?;
        let trash = entry.trash.clone();
        let history_location = entry.get_detached_directory().join("history.metadata.json");
        let prepare = async {
            write_file_list(&handle.storage, &trash, cleanup.files.iter().map(|file| &file.location)).await?;
            if !purge {
                write_file_sizes(&handle.storage, &trash, cleanup.files.iter().map(|file| file.bytes).collect())
                    .await?;
                retain_files(&handle.storage, &cleanup.files, &trash).await?;
            }
            let Some(expire_plan) = cleanup.expire_plan else { return Ok((None, None)) };
            handle
                .storage
                .write(&history_location, expire_plan.expired_json)
                .await
                .map(|()| (Some(expire_plan.commit), Some(history_location)))
        };
        self.insert_partial_entry(caller, entry, &cleanup.live, prepare).await
    }

    pub async fn apply_cleanup(&self, caller: &Caller, cleanup: Cleanup) -> Result<Outcome> {
        let name = cleanup.live.pointer.name.clone();
        let description = cleanup.description.clone();
        if cleanup.is_empty() {
            return Ok(Outcome::new(Effect::NothingToClean { name: name.clone() }));
        }
        let purge = self.state.get_retention(name.catalog()).await?.is_none();
        // Without the bin, the clock alone would decide that these files are old enough.
        if purge
            && let ClockStatus::Skewed(error) =
                self.clock_check.get_clock_status(self.catalogs.get(name.catalog())?).await?
        {
            return Err(error);
        }
        let entry = self.insert_cleanup_entry(caller, cleanup, purge).await?;
        let job = self.retainer.start_entry_jobs(caller, std::slice::from_ref(&entry)).await?;
        if purge {
            return Ok(Outcome {
                job,
                ..Outcome::new(Effect::DeletingCleanup { description: description.clone(), name: name.clone() })
            });
        }
        let message = Message::from(Effect::CleanupInBin {
            description: description.clone(),
            name: name.clone(),
            size: entry.size,
        })
        .with_hint(Hint::UndoCleanup { id: entry.id.clone() });
        Ok(Outcome { entry: Some(entry.id), job, ..Outcome::new(message) })
    }
}

pub fn build_version_item(version: &Version) -> PlanItem {
    let detail =
        Label::VersionDetail { time: version.timestamp, operation: version.operation.clone(), row_count: version.rows };
    PlanItem {
        id: version.version.clone(),
        name: Label::Version { version: version.version.to_string() }.to_string(),
        detail,
        size: Size::default(),
    }
}
