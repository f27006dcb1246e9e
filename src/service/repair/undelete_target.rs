//! Finds the table that an undelete is about: a live one, an entry, or a purged one.

use std::sync::Arc;

use super::undelete::Undelete;
use crate::domain::{Caller, Entry, ErrorKind, Location, Name, Result, Role};
use crate::format;
use crate::format::{iceberg, infer_location_from_metadata};
use crate::service::catalogs::Catalogs;
use crate::service::files::UndeleteTarget;
use crate::service::registry::{EntryFinder, TableRegistry};
use crate::state::State;
use crate::storage::{FileInfo, VersionListing};

/// Where the table to undelete is registered.
pub enum Registration {
    Live,
    Entry(Box<Entry>),
    /// Neither in a catalog nor in the bin.
    Unregistered,
}

/// Resolves an undelete request to a metadata location.
pub struct UndeleteTargetFinder {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
}

impl UndeleteTargetFinder {
    pub async fn find_undelete_target(
        &self,
        caller: &Caller,
        request: &Undelete,
    ) -> Result<(Name, Registration, UndeleteTarget)> {
        let name = &request.name;
        let build_target = |metadata| UndeleteTarget { metadata, trash: Vec::new(), since: None, confined_to: None };
        if !name.levels().is_empty() {
            name.expect_table()?;
            if let Some(pointer) = self.catalogs.get(name.catalog())?.catalog.load_table(name).await? {
                // A REST catalog cannot load a table whose metadata file is gone.
                let metadata = if pointer.metadata.is_empty() {
                    self.find_metadata_location(request).await?
                } else {
                    pointer.parse_metadata_location()?
                };
                return Ok((name.clone(), Registration::Live, build_target(metadata)));
            }
            let entries = self.state.list_entries_named(name).await?;
            if request.location.is_some() || entries.iter().all(|entry| entry.as_table().is_none()) {
                return Ok((
                    name.clone(),
                    Registration::Unregistered,
                    build_target(self.find_metadata_location(request).await?),
                ));
            }
        }
        let entry = self.entries.find_entry(caller, &name.to_string(), Role::Admin).await?;
        let target = self.entries.build_undelete_target(&entry).await?;
        Ok((entry.name.clone(), Registration::Entry(Box::new(entry)), target))
    }

    /// The newest metadata, deleted or not, of a table that its catalog cannot show.
    async fn find_metadata_location(&self, request: &Undelete) -> Result<Location> {
        let name = &request.name;
        let handle = self.catalogs.get(request.name.catalog())?;
        let last_metadata = self.registry.find_last_metadata(name).await?;
        if let Some(log) =
            handle.catalog.resolve_metadata_location(name)?.or(last_metadata.clone().filter(format::is_delta_log))
        {
            return Ok(log);
        }
        let database = self.catalogs.get_database_or_empty(name.parent()).await?;
        let root = handle.get_database_root(&database)?;
        let known_location = request.location.clone().or(last_metadata.as_ref().map(infer_location_from_metadata));
        // Engines name a table's directory after it, and lakebin and Trino add a suffix.
        let is_table_directory = |directory: &Location| {
            let is_suffix = |rest: &str| {
                rest.is_empty()
                    || rest
                        .strip_prefix('-')
                        .is_some_and(|id| id.len() >= 8 && id.chars().all(|c| c.is_ascii_alphanumeric()))
            };
            known_location
                .as_ref()
                .map_or(directory.file_name().strip_prefix(name.leaf()).is_some_and(is_suffix), |known_location| {
                    known_location == directory
                })
        };
        let mut versions = VersionListing::default();
        let roots = vec![format!("{root}.db").parse()?, root];
        for directory in known_location.as_ref().map_or(roots.clone(), |directory| vec![directory.join("metadata")]) {
            handle.storage.list_versions(&directory, &mut versions).await?;
        }
        let find_newest_directory = |files: Vec<FileInfo>| {
            let metadata_files = files.into_iter().filter(|file| {
                iceberg::is_metadata_file(&file.location)
                    && is_table_directory(&infer_location_from_metadata(&file.location))
            });
            metadata_files.max_by_key(|file| file.modified).map(|file| file.location.parent())
        };
        let deleted = versions.deleted.values().map(|deleted| deleted.file.clone()).collect();
        let mut directory =
            find_newest_directory(deleted).or(known_location.as_ref().map(|directory| directory.join("metadata")));
        if directory.is_none() {
            // A drop that purges nothing leaves the metadata in place.
            let mut existing_files = Vec::new();
            for root in &roots {
                for table_location in
                    handle.storage.list_subdirectories(root).await?.into_iter().filter(is_table_directory)
                {
                    existing_files.extend(handle.storage.list_directory(&table_location.join("metadata")).await?);
                }
            }
            directory = find_newest_directory(existing_files);
        }
        let metadata_location = match directory {
            Some(directory) => {
                iceberg::find_latest_metadata_file(
                    &handle.storage.with_deleted_versions(versions.deleted),
                    &directory,
                    None,
                )
                .await?
            }
            None => None,
        };
        metadata_location.ok_or_else(|| {
            let message = format!("{name} is not in the catalog or the bin, and no metadata of it was found");
            ErrorKind::NotFound
                .with_message(message)
                .with_hint("--location names its directory; only a versioned bucket keeps what was deleted")
        })
    }
}
