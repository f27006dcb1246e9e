//! Recovers an Iceberg table whose location another table has taken.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;

use super::relocation::{Relocation, RelocationReconciler};
use super::state_machine::EntryStateMachine;
use crate::catalog::Pointer;
use crate::domain::{
    Caller, Clock, DroppedTable, Entry, EntryId, EntryKind, EntryState, Error, ErrorKind, Location, Name, PartialEntry,
    Reason, Result, ResultExt, Role,
};
use crate::format;
use crate::format::iceberg::MetadataFile;
use crate::format::{
    ClonedMetadata, Copier, DeepCloneOptions, FileKind, PathMapping, ReachabilityOptions, Recheck,
    infer_location_from_metadata,
};
use crate::service::auth::Authorizer;
use crate::service::catalogs::Catalogs;
use crate::service::files::{FileListing, TableReader};
use crate::service::gc::{read_file_list, write_file_list};
use crate::service::registry::{EntryExt, EntryFinder, Freshness, TableLoader, TableRegistry};
use crate::service::tables::{OptimizerDefaults, Source, TableOpener};
use crate::state::{State, TableAttribute};
use crate::storage::SymlinkResolver;

/// Copies the table, with its UUID and history, to a new location. An engine's clean-up of either table would otherwise
/// destroy the other.
pub struct Relocator {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub authorizer: Arc<Authorizer>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub opener: Arc<TableOpener>,
    pub optimizer_defaults: Arc<OptimizerDefaults>,
    pub relocation_reconciler: Arc<RelocationReconciler>,
    pub state_machine: Arc<EntryStateMachine>,
}

impl Relocator {
    /// Another live table in the directory of a dropped Iceberg table that lakebin manages.
    pub async fn find_table_at_location(&self, entry: &Entry) -> Result<Option<Name>> {
        let is_movable = |table: &&DroppedTable| {
            entry.kind() == EntryKind::Table
                && !table.get_retainable_prefixes().is_empty()
                && !format::is_path_based(&table.metadata)
        };
        let Some(dropped) = entry.as_table().filter(is_movable) else { return Ok(None) };
        let canonical = SymlinkResolver::default().canonicalize(&dropped.location);
        for (location, name) in self
            .registry
            .find_owned_locations(std::slice::from_ref(&dropped.location), |_| true, Freshness::Current)
            .await?
        {
            if location == canonical && self.loader.load_uuid(&name).await?.is_some_and(|uuid| uuid != dropped.uuid) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Relocates a locked entry. The entry stays intact until the copy is registered as `name`, and is deleted after
    /// that.
    pub async fn relocate_entry(&self, caller: &Caller, entry: Entry, name: &Name) -> Result<Location> {
        let handle = self.catalogs.get(name.catalog())?;
        let database = self.authorizer.authorize_database(caller, &name.parent(), Role::Edit).await?;
        let source = self.opener.open_source(caller, &Source::Entry(entry.id.to_string())).await?;
        let mut relocation =
            Relocation { directory: handle.generate_table_location(&database, name)?, partial_entries: None };
        let directory = relocation.directory.clone();
        if !handle.storage.list(&directory).await?.is_empty() {
            return Err(Error::refused(Reason::RelocationTargetNotEmpty { directory: directory.clone() }));
        }
        let entry = Entry { state: EntryState::Recovering, recovering_as: Some(name.clone()), ..entry };
        self.state.save_record(entry.id.as_str(), self.clock.now(), &relocation).await?;
        self.state.save_entry(&entry).await?;
        let copy_and_register = async {
            let (metadata, partial_entries) = self.copy_entry(&entry, &source, &directory).await?;
            relocation.partial_entries = Some(partial_entries);
            self.state.save_record(entry.id.as_str(), self.clock.now(), &relocation).await?;
            self.state
                .set_attribute(
                    name.catalog(),
                    &source.table.info().uuid,
                    &TableAttribute::OwnedLocation(directory.clone()),
                    true,
                )
                .await?;
            self.optimizer_defaults
                .record_table_move(&infer_location_from_metadata(&source.table.info().metadata), &directory)
                .await?;
            let old_pointer =
                entry.build_pointer(name).ok_or_else(|| Error::invalid(Reason::NotATable { label: entry.label() }))?;
            handle.catalog.create_table(&Pointer { metadata: metadata.to_string(), ..old_pointer }).await
        };
        let result = copy_and_register.await;
        result.and(self.relocation_reconciler.reconcile_relocation(entry, relocation).await).map(|()| directory)
    }

    /// Returns the copy's metadata file, and its entries for dropped partitions and expired snapshots.
    async fn copy_entry(
        &self,
        entry: &Entry,
        source: &TableReader,
        directory: &Location,
    ) -> Result<(Location, Vec<(EntryId, PartialEntry)>)> {
        let handle = self.catalogs.get(entry.name.catalog())?;
        let info = source.table.info();
        // The trash directory may also have files from the table's former write paths.
        let trash_files = FileListing::list(&source.file_reader, &[]).await?.files;
        let original_directories: HashSet<Location> =
            trash_files.iter().map(|file| file.logical_location().parent()).collect();
        let move_prefixes =
            Some(Location::remove_nested(original_directories.into_iter().chain(info.own_locations.clone())));
        let copy_table = async |source: &TableReader, entry_directory: Option<Location>| -> Result<MetadataFile> {
            let mapping = PathMapping {
                move_prefixes: move_prefixes.clone(),
                entry_directory,
                ..PathMapping::new(info.location.clone(), directory.clone())
            };
            let copier = Copier::new(mapping, source.file_reader.clone(), handle.storage.clone(), Recheck::Nothing);
            let clone_options = DeepCloneOptions {
                copier: &copier,
                uuid: uuid::Uuid::parse_str(info.uuid.as_str()).unwrap_or_else(|_| uuid::Uuid::new_v4()).to_string(),
                previous: None,
                history_exclusions: Some(HashSet::new()),
                tag: None,
                map_properties: &|properties, _| properties,
                now: self.clock.now(),
            };
            match source.table.deep_clone(&clone_options).await? {
                ClonedMetadata::MetadataFile(metadata_file) => Ok(metadata_file),
                ClonedMetadata::Log(_) => Err(Error::invalid(Reason::CannotRelocate)),
            }
        };
        let (metadata, _) = copy_table(source, None).await?.write(&handle.storage, None).await?;

        let children = self.entries.list_dependent_entries(entry).await?;
        let trash_directories: Vec<Location> =
            children.iter().chain([entry]).map(|entry| entry.trash.clone()).collect();
        let mut relocated_entries = Vec::new();
        for child in children {
            let (mut child, _lock) = self.state_machine.lock_entry(&child.id).await?;
            let id = child.id.clone();
            let child_trash = child.trash.clone();
            let is_cleanup = child.kind() == EntryKind::Files;
            let Some(partial) = child.as_partial_mut() else { continue };
            if let Some(detached_metadata) = &partial.detached_metadata {
                let reader_with_trash = source.with_trash(trash_directories.iter().cloned()).await?;
                let copied = copy_table(
                    &reader_with_trash.with_table(reader_with_trash.reopen(Some(detached_metadata)).await?),
                    Some(detached_metadata.parent()),
                )
                .await;
                // If an engine has deleted its files, the entry is deleted with the old directory.
                let Some(metadata_file) = copied.ignore_kind(ErrorKind::NoSuchFile)? else { continue };
                let detached_metadata =
                    detached_metadata.parent().join(&format!("{}.metadata.json", uuid::Uuid::new_v4()));
                handle.storage.write(&detached_metadata, serde_json::to_vec(&metadata_file)?).await?;
                if is_cleanup {
                    let table = format::open_table(handle.reader(), &detached_metadata).await?;
                    let reachability_options = ReachabilityOptions::default();
                    let batches: Vec<_> = table.list_reachable_files(&reachability_options).try_collect().await?;
                    let mut listed = read_file_list(&handle.storage, &child_trash).await?;
                    listed.extend(
                        batches
                            .into_iter()
                            .filter(|batch| batch.kind < FileKind::OptionalMetadata)
                            .flat_map(|batch| batch.files),
                    );
                    write_file_list(&handle.storage, &child_trash, listed.iter()).await?;
                }
                partial.detached_metadata = Some(detached_metadata);
            }
            partial.location = directory.clone();
            partial.metadata = metadata.clone();
            partial.managed_prefixes.extend((!partial.managed_prefixes.is_empty()).then(|| directory.clone()));
            relocated_entries.push((id, partial.clone()));
        }
        Ok((metadata, relocated_entries))
    }
}
