//! Finds an entry, and the entries and the table that are related to it.

use std::sync::Arc;

use super::loader::{LoadedTable, TableLoader};
use super::receipt::write_receipt;
use super::table_registry::{Freshness, TableRegistry};
use crate::catalog::Pointer;
use crate::domain::{
    Caller, Entry, EntryId, EntryKind, EntryState, Error, ErrorKind, Hint, Label, Location, Name, Reason, Result, Role,
    TableUuid,
};
use crate::format;
use crate::format::{Table, TableInfo};
use crate::service::catalogs::Catalogs;
use crate::service::files::{TableReader, UndeleteTarget};
use crate::state::{Lock, LockKey, State};
use crate::storage::{SymlinkResolver, TableFileReader};

/// The state of the table that a partial entry belongs to.
pub enum ParentTableState {
    Live(Box<LoadedTable>),
    Dropped,
    Unknown,
}

/// Resolves entries and their relations to tables and to each other.
pub struct EntryFinder {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
}

impl EntryFinder {
    /// The entry with this id, or the only one of this name that the caller can see.
    pub async fn find_entry(&self, caller: &Caller, id_or_name: &str, role: Role) -> Result<Entry> {
        let entry = match self.state.find_entry(&EntryId::new(id_or_name.trim().to_ascii_lowercase())).await? {
            Some(entry) => entry,
            None => self.find_entry_by_name(caller, &id_or_name.parse()?).await?,
        };
        caller.require_role(caller.get_entry_role(&entry), role, Label::EntryDatabase)?;
        Ok(entry)
    }

    async fn find_entry_by_name(&self, caller: &Caller, name: &Name) -> Result<Entry> {
        let mut entries = self.state.list_entries_named(name).await?;
        // The name of a dropped table means its table entry, even if it also has partial entries.
        if entries.iter().any(|entry| entry.as_partial().is_none())
            && self.catalogs.get(name.catalog())?.catalog.load_table(name).await.is_ok_and(|live| live.is_none())
        {
            entries.retain(|entry| entry.as_partial().is_none());
        }
        if entries.iter().any(|entry| caller.get_entry_role(entry) >= Role::Read) {
            entries.retain(|entry| caller.get_entry_role(entry) >= Role::Read);
        } else {
            // One entry is enough to fail the role check.
            entries.truncate(1);
        }
        if entries.len() > 1 {
            return Err(Error::refused(Reason::AmbiguousEntry { name: name.clone(), entries }));
        }
        entries.pop().ok_or_else(|| {
            ErrorKind::NotFound.with_cause(Reason::NoSuchEntry { name: name.clone() }).with_hint(Hint::ListEntries)
        })
    }

    /// The entries of the same table's duplicate registrations.
    pub async fn list_duplicate_entries(&self, entry: &Entry) -> Result<Vec<Entry>> {
        let Some(table) = entry.as_table().filter(|table| !format::is_path_based(&table.metadata)) else {
            return Ok(Vec::new());
        };
        let storage = &self.catalogs.get(entry.name.catalog())?.storage;
        let metadata = SymlinkResolver::default().canonicalize(&table.metadata);
        let mut duplicates = Vec::new();
        for other in self.state.list_table_entries(&table.uuid).await? {
            if let Some(other_table) = other.as_table().filter(|_| other.id != entry.id)
                && (other_table.location == table.location
                    || storage.head(&metadata.to_trash_location(&other.trash)).await?.is_some())
            {
                duplicates.push(other);
            }
        }
        Ok(duplicates)
    }

    /// A copy of a table elsewhere may have the same UUID, and is not the same table.
    pub async fn list_dropped_tables_at(&self, uuid: &TableUuid, location: &Location) -> Result<Vec<Entry>> {
        let mut entries = self.state.list_table_entries(uuid).await?;
        entries.retain(|entry| entry.as_table().is_some_and(|table| table.location == *location));
        Ok(entries)
    }

    /// The tables that were dropped along with a database, or the partial entries of a dropped table.
    pub async fn list_child_entries(&self, entry: &Entry) -> Result<Vec<Entry>> {
        if entry.kind() != EntryKind::Database {
            let Some(table) = entry.as_table().filter(|_| !entry.is_external()) else { return Ok(Vec::new()) };
            // A duplicate registration or a copy of the table may still be live, and keeps its own partial entries.
            let mut partial_entries = Vec::new();
            let same_uuid_entries = self.state.list_table_entries(&table.uuid).await?;
            for candidate in same_uuid_entries.iter().rev().filter(|candidate| {
                candidate.find_table_entry(&same_uuid_entries).is_some_and(|table_entry| table_entry.id == entry.id)
            }) {
                if !matches!(self.find_parent_table(candidate).await, Ok(ParentTableState::Live(_))) {
                    partial_entries.push(candidate.clone());
                }
            }
            return Ok(partial_entries);
        }
        let mut children = self.state.list_database_entries(&entry.database_id).await?;
        children.retain(|child| child.parent.as_ref() == Some(&entry.id));
        Ok(children)
    }

    /// The entries that can only be recovered after this one. An external table has no child entries, since nothing is
    /// deleted with it, but its partial entries still depend on it.
    pub async fn list_dependent_entries(&self, entry: &Entry) -> Result<Vec<Entry>> {
        let Some(table) = entry.as_table().filter(|_| entry.is_external()) else {
            return self.list_child_entries(entry).await;
        };
        let mut dependents = Vec::new();
        for partial in self.list_partial_entries(&table.uuid, &table.location).await? {
            if !matches!(self.find_parent_table(&partial).await, Ok(ParentTableState::Live(_))) {
                dependents.push(partial);
            }
        }
        Ok(dependents)
    }

    pub async fn build_entry_reader(&self, entry: &Entry) -> Result<TableFileReader> {
        let trash_directories = std::iter::once(entry.trash.clone())
            .chain(self.list_duplicate_entries(entry).await?.into_iter().map(|duplicate| duplicate.trash));
        Ok(TableFileReader::new(&self.catalogs.get(entry.name.catalog())?.storage, trash_directories.collect()))
    }

    pub async fn find_parent_table(&self, entry: &Entry) -> Result<ParentTableState> {
        let Some(partial) = entry.as_partial() else { return Ok(ParentTableState::Unknown) };
        let is_path_based = format::is_path_based(&partial.metadata);
        // An Iceberg table may have changed its location since.
        let has_metadata_directory = |table: &dyn Table| {
            !is_path_based && table.list_metadata_directories().contains(&partial.metadata.parent())
        };
        let is_parent = |live: &LoadedTable| {
            live.info.uuid == partial.uuid
                && (live.info.location == partial.location || has_metadata_directory(&*live.table))
        };
        let load_if_parent = async |name: &Name| match self.loader.load_table(name).await {
            Err(error) if matches!(error.kind, ErrorKind::NoSuchTable | ErrorKind::NoSuchFile) => Ok(None),
            live => live.map(|live| Some(Box::new(live)).filter(|live| is_parent(live))),
        };
        if let Some(live) = load_if_parent(&entry.name).await? {
            return Ok(ParentTableState::Live(live));
        }
        let candidates = self
            .registry
            .find_tables_with_metadata_in(&[partial.metadata.parent()], &partial.metadata, None, Freshness::Current)
            .await?;
        for Pointer { name, .. } in candidates.iter().filter(|pointer| pointer.name.catalog() == entry.name.catalog()) {
            if let Some(live) = load_if_parent(name).await? {
                return Ok(ParentTableState::Live(live));
            }
        }
        for other in self.state.list_table_entries(&partial.uuid).await? {
            let Some(table) = other.as_table() else { continue };
            if table.location == partial.location
                || self.open_entry(&other).await.is_ok_and(|reader| has_metadata_directory(&*reader.table))
            {
                return Ok(ParentTableState::Dropped);
            }
        }
        // Its name and its metadata's directory may both have changed.
        let renamed = if is_path_based {
            None
        } else {
            self.registry.find_table_by_uuid(entry.name.catalog(), &partial.uuid).await?
        };
        let live = if let Some(name) = renamed { load_if_parent(&name).await? } else { None };
        Ok(live.map_or(ParentTableState::Unknown, ParentTableState::Live))
    }

    /// A table's partition and files entries, oldest first.
    pub async fn list_partial_entries(&self, uuid: &TableUuid, location: &Location) -> Result<Vec<Entry>> {
        Ok(self
            .state
            .list_table_entries(uuid)
            .await?
            .into_iter()
            .rev()
            .filter(|entry| entry.is_partial_entry_of(uuid, location))
            .collect())
    }

    /// While this lock is held, the table gets no new entry that [`Self::lock_cleanups`] would miss.
    pub async fn lock_partial_entry_creation(&self, info: &TableInfo) -> Result<Lock> {
        self.state.lock(LockKey::PartialEntries(&info.uuid)).await
    }

    /// While these are held, no clean-up of the table can delete a file that a commit is about to need again.
    pub async fn lock_cleanups(&self, info: &TableInfo, excluded_entry_id: Option<&EntryId>) -> Result<Vec<Lock>> {
        let mut locks = vec![self.lock_partial_entry_creation(info).await?];
        for entry in self
            .list_partial_entries(&info.uuid, &info.location)
            .await?
            .iter()
            .filter(|entry| entry.kind() == EntryKind::Files && Some(&entry.id) != excluded_entry_id)
        {
            locks.push(self.state.lock(LockKey::Entry(&entry.id)).await?);
        }
        Ok(locks)
    }

    /// Gives the partial entries of the live table `name` its current `location`, by which they are matched to it.
    pub async fn update_entry_locations(&self, name: &Name, uuid: &TableUuid, location: &Location) -> Result<()> {
        for entry in self.state.list_table_entries(uuid).await? {
            let is_outdated = entry.as_partial().is_some_and(|partial| partial.location != *location);
            if !is_outdated
                || !matches!(self.find_parent_table(&entry).await, Ok(ParentTableState::Live(live)) if live.pointer.name == *name)
            {
                continue;
            }
            let _lock = self.state.lock(LockKey::Entry(&entry.id)).await?;
            // A receipt would make an interrupted entry look complete.
            if let Some(mut entry) =
                self.state.find_entry(&entry.id).await?.filter(|entry| entry.state == EntryState::SoftDeleted)
            {
                entry.as_partial_mut().into_iter().for_each(|partial| partial.location = location.clone());
                write_receipt(&self.catalogs.get(entry.name.catalog())?.storage, &entry).await?;
                self.state.save_entry(&entry).await?;
            }
        }
        Ok(())
    }

    pub async fn find_database_entry(&self, entry: &Entry) -> Result<Option<Entry>> {
        Ok(self
            .state
            .list_entries_named(&entry.database())
            .await?
            .into_iter()
            .find(|other| other.kind() == EntryKind::Database && other.database_id == entry.database_id))
    }

    pub async fn build_undelete_target(&self, entry: &Entry) -> Result<UndeleteTarget> {
        let metadata =
            entry.metadata().ok_or_else(|| Error::invalid(Reason::NotATable { label: entry.label() }))?.clone();
        Ok(UndeleteTarget {
            metadata,
            trash: self.build_entry_reader(entry).await?.trash_directories().to_vec(),
            since: None,
            confined_to: None,
        })
    }

    pub async fn open_entry(&self, entry: &Entry) -> Result<TableReader> {
        let metadata = entry.metadata().ok_or_else(|| Error::invalid(Reason::NoRows { label: entry.title() }))?;
        TableReader::new(self.build_entry_reader(entry).await?, metadata).await
    }
}
