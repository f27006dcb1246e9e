//! Copies a table under a new name, for a backup or its restore.

use std::sync::Arc;

use crate::catalog::Pointer;
use crate::domain::{Caller, Clock, EntryKind, Error, Location, Name, Properties, Result, Size};
use crate::format;
use crate::format::{ClonedMetadata, ClonedVersion, Copier, DeepCloneOptions, PathMapping, Recheck};
use crate::service::catalogs::{Catalogs, Database};
use crate::service::files::TableReader;
use crate::service::gc::regenerate_derived_files;
use crate::service::jobs::JobContext;
use crate::service::registry::{EntryFinder, LoadedTable, TableRegistry};
use crate::service::tables::{Committer, Databases, LocationGuard, StagedCommit, UnfinishedClone, UnfinishedClones};

/// The parameters of one deep clone.
pub struct CloneRequest<'a> {
    pub source: &'a TableReader,
    pub target: &'a Name,
    pub uuid: String,
    /// The existing clone, and the source version that it equals.
    pub previous: Option<(&'a LoadedTable, Option<String>)>,
    pub with_history: bool,
    pub recheck: Recheck,
    pub tag: Option<String>,
    pub map_properties: &'a (dyn Fn(Properties, ClonedVersion) -> Properties + Sync),
}

/// Writes deep clones.
pub struct TableCloner {
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub databases: Arc<Databases>,
    pub location_guard: Arc<LocationGuard>,
    pub committer: Arc<Committer>,
    pub unfinished_clones: Arc<UnfinishedClones>,
}

impl TableCloner {
    /// Fails unless the catalog of `target` can hold a table of this format.
    pub fn check_format(&self, metadata: &Location, target: &Name) -> Result<()> {
        target.expect_table()?;
        let kind = &self.catalogs.get(target.catalog())?.config.kind;
        let is_delta = format::is_delta_log(metadata);
        let is_supported = if is_delta { kind.supports_delta() } else { kind.supports_iceberg() };
        if is_supported {
            return Ok(());
        }
        let format = if is_delta { "Delta" } else { "Iceberg" };
        Err(Error::invalid(format!("the catalog {} holds no {format} tables", target.catalog())))
    }

    /// Commits the clone only after all of its files are copied. Returns the size of the copied files.
    pub async fn clone_table(&self, caller: &Caller, request: CloneRequest<'_>, job: &mut JobContext) -> Result<Size> {
        let name = request.target;
        let source_info = request.source.table.info();
        let handle = self.catalogs.get(request.target.catalog())?;
        let base = request.previous.as_ref().map(|(live, _)| *live);
        let (database, directory) = match base {
            Some(live) => (live.database.clone(), live.info.location.clone()),
            None => self.allocate_directory(caller, name, request.source).await?,
        };
        let build_unfinished_clone = |is_committing| UnfinishedClone {
            name: name.clone(),
            directory: directory.clone(),
            source_uuid: source_info.uuid.clone(),
            is_committing,
        };
        if base.is_none() {
            self.unfinished_clones.record_unfinished_clone(&build_unfinished_clone(false)).await?;
        }
        // Deleting a prune's entry must not remove a file that this run finds at the target and reuses.
        let _cleanup_locks =
            if let Some(live) = base { self.entries.lock_cleanups(&live.info, "").await? } else { Vec::new() };
        let path_mapping = PathMapping::new(source_info.location.clone(), directory.clone());
        let copier =
            Copier::new(path_mapping, request.source.file_reader.clone(), handle.storage.clone(), request.recheck);
        let options = DeepCloneOptions {
            copier: &copier,
            uuid: request.uuid.clone(),
            previous: request.previous.map(|(live, version)| (&*live.table, version)),
            history_exclusions: if request.with_history {
                Some(request.source.list_unreadable_versions().await?)
            } else {
                None
            },
            tag: request.tag,
            map_properties: request.map_properties,
            now: self.clock.now(),
        };
        let describe_progress = || format!("{name}: copied {}", copier.copied_size());
        let cloned = job.run_cancellable(request.source.table.deep_clone(&options), describe_progress).await?;

        if base.is_none() {
            self.location_guard
                .record_write(caller, name, None, (&request.uuid, &Properties::new()), std::slice::from_ref(&directory))
                .await?;
            self.unfinished_clones.record_unfinished_clone(&build_unfinished_clone(true)).await?;
        }
        match cloned {
            ClonedMetadata::Iceberg(metadata_file) => {
                let base = base.map(|live| live.pointer.clone());
                self.committer
                    .commit_staged(vec![StagedCommit { database, name: name.clone(), base, metadata_file }])
                    .await?;
            }
            ClonedMetadata::Delta(commits) if base.is_some() => {
                for commit in &commits {
                    commit.write(&handle.storage).await?;
                }
            }
            // Version 0 is written last: no engine opens the log without it, so none reads an old version as current.
            ClonedMetadata::Delta(commits) => {
                for commit in commits.iter().rev() {
                    if let Err(error) = commit.write(&handle.storage).await {
                        return self.unfinished_clones.reconcile_clone(name).await.and(Err(error));
                    }
                }
                handle
                    .catalog
                    .create_table(&Pointer::new(name, EntryKind::Table, &directory.join(format::delta::LOG)))
                    .await?;
                self.registry.record_table_named(name).await;
            }
        }
        self.registry.invalidate_caches();
        self.unfinished_clones.remove_unfinished_clone(name).await?;
        if source_info.is_delta() {
            regenerate_derived_files(&handle.storage, &directory.join(format::delta::LOG)).await?;
        }
        Ok(copier.copied_size())
    }

    async fn allocate_directory(
        &self,
        caller: &Caller,
        name: &Name,
        source: &TableReader,
    ) -> Result<(Database, Location)> {
        let handle = self.catalogs.get(name.catalog())?;
        let source_info = source.table.info();
        let database = self.databases.ensure_database(caller, &name.parent()).await?;
        let resumed_directory = self.unfinished_clones.find_directory_to_resume(name, &source_info.uuid).await?;
        let directory =
            match resumed_directory.clone().or(handle.catalog.resolve_metadata_location(name)?.map(|log| log.parent()))
            {
                Some(directory) => directory,
                None => handle.generate_table_location(&database, name)?,
            };
        if source_info.own_locations.iter().any(|location| location.overlaps(&directory)) {
            return Err(Error::refused(format!(
                "{directory} overlaps the directory of the table that is to be copied"
            )));
        }
        let conflicting_entries =
            self.location_guard.check_locations(caller, &database, name, std::slice::from_ref(&directory)).await?;
        self.location_guard.move_conflicting_entries_to_trash(caller, conflicting_entries).await?;
        if resumed_directory.is_none() && !handle.storage.list(&directory).await?.is_empty() {
            return Err(Error::refused(format!("{directory} holds other files; choose another name")));
        }
        Ok((database, directory))
    }
}
