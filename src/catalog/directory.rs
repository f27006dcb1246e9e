//! Delta tables in directories: `<warehouse>/<database>/<table>/_delta_log`.
//!
//! A table's path is its name, so the bin registers and drops a table by moving its log. This catalog writes only two
//! kinds of file: a database's properties, and a link file that points to a table outside the warehouse layout.

use std::collections::HashSet;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Catalog, Pointer, PointerSwap, build_already_exists_error, build_log_version_token, build_no_such_database_error,
    fetch_log_version_token,
};
use crate::domain::{
    EntryKind, Error, ErrorKind, Location, Name, Properties, Result, ResultExt, Scheme, generate_short_id,
};
use crate::format::delta::{LOG, is_log_start};
use crate::storage::{PARALLEL_REQUESTS, Storage, SymlinkResolver};

const PROPERTIES_FILE: &str = "_lakebin_database.json";
const LINK_SUFFIX: &str = ".lakebin-link";

/// A Delta catalog that is derived from the directory layout under `warehouse`. It has one level of databases.
pub struct DirectoryCatalog {
    pub name: String,
    pub warehouse: Location,
    pub storage: Storage,
}

fn is_valid_segment(segment: &str) -> bool {
    !segment.starts_with('.') && !segment.contains(|c: char| c == '/' || c.is_control()) && segment != LOG
}

impl DirectoryCatalog {
    fn resolve_directory(&self, name: &Name, level_count: usize) -> Result<Location> {
        match name.levels() {
            segments if segments.len() == level_count && segments.iter().all(|segment| is_valid_segment(segment)) => {
                Ok(self.warehouse.join(&segments.join("/")))
            }
            _ => Err(Error::invalid(format!(
                "a Delta catalog cannot hold {name}: it has one level of databases, and names are directory names"
            ))),
        }
    }

    fn resolve_link_file(&self, table: &Name) -> Result<Location> {
        self.resolve_directory(table, 2)
            .map(|directory| directory.parent().join(&format!("{}{LINK_SUFFIX}", table.leaf())))
    }

    async fn read_text(&self, file: &Location) -> Result<Option<String>> {
        let bytes = self.storage.read(file).await.ignore_kind(ErrorKind::NoSuchFile)?;
        bytes.map(|bytes| String::from_utf8(bytes.into()).map_err(Error::failed)).transpose()
    }

    async fn list_database_names(&self) -> Result<Vec<Name>> {
        // An unmounted warehouse must not be reported as empty.
        if self.warehouse.scheme() == Scheme::File && !self.warehouse.path().is_dir() {
            return Err(Error::failed(format!(
                "cannot open the catalog {}: the directory {} does not exist",
                self.name, self.warehouse
            )));
        }
        let directories = self.storage.list_subdirectories(&self.warehouse).await?;
        let mut names: Vec<Name> = directories
            .iter()
            .map(Location::file_name)
            .filter(|name| is_valid_segment(name))
            .map(|name| Name::new(&self.name, [name]))
            .collect();
        names.sort();
        Ok(names)
    }

    async fn list_database_tables(&self, database: &Name) -> Result<Vec<Pointer>> {
        let directory = self.resolve_directory(database, 1)?;
        let directories = self.storage.list_subdirectories(&directory).await?;
        let files = self.storage.list_directory(&directory).await?;
        let links = files.iter().filter_map(|file| file.location.file_name().strip_suffix(LINK_SUFFIX));
        let names: std::collections::BTreeSet<&str> =
            directories.iter().map(Location::file_name).chain(links).filter(|name| is_valid_segment(name)).collect();
        let loads: Vec<_> = names.into_iter().map(async |name| self.load_table(&database.child(name)).await).collect();
        Ok(stream::iter(loads)
            .buffered(PARALLEL_REQUESTS)
            .try_collect::<Vec<_>>()
            .await?
            .into_iter()
            .flatten()
            .collect())
    }
}

#[async_trait]
impl Catalog for DirectoryCatalog {
    async fn initialize(&self) -> Result<()> {
        if self.warehouse.scheme() == Scheme::File {
            std::fs::create_dir_all(self.warehouse.path())?;
        }
        Ok(())
    }

    fn resolve_metadata_location(&self, name: &Name) -> Result<Option<Location>> {
        self.resolve_directory(name, 2).map(|directory| Some(directory.join(LOG)))
    }

    async fn list_databases(&self) -> Result<Vec<(Name, Properties)>> {
        let mut databases = Vec::new();
        for name in self.list_database_names().await? {
            databases.extend(self.load_database(&name).await?.map(|properties| (name, properties)));
        }
        Ok(databases)
    }

    async fn load_database(&self, name: &Name) -> Result<Option<Properties>> {
        let Ok(directory) = self.resolve_directory(name, 1) else { return Ok(None) };
        match self.read_text(&directory.join(PROPERTIES_FILE)).await? {
            Some(json) => Ok(Some(serde_json::from_str(&json)?)),
            None if !self.list_database_names().await?.contains(name) => Ok(None),
            None => Ok((!self.list_database_tables(name).await?.is_empty()).then(Properties::new)),
        }
    }

    async fn create_database(&self, name: &Name, properties: &Properties) -> Result<()> {
        let file = self.resolve_directory(name, 1)?.join(PROPERTIES_FILE);
        if self.load_database(name).await?.is_some()
            || !self.storage.write_if_absent(&file, serde_json::to_vec(properties)?).await?
        {
            Err(build_already_exists_error(name))
        } else {
            Ok(())
        }
    }

    async fn update_database(&self, name: &Name, set: &Properties, remove: &[String]) -> Result<()> {
        let mut properties = self.load_database(name).await?.ok_or_else(|| build_no_such_database_error(name))?;
        properties.retain(|key, _| !remove.contains(key));
        properties.extend(set.clone());
        self.storage
            .write(&self.resolve_directory(name, 1)?.join(PROPERTIES_FILE), serde_json::to_vec(&properties)?)
            .await
    }

    /// Atomic only if the database has no properties file yet: local disk has no conditional overwrite.
    async fn set_property_if_absent(&self, database: &Name, key: &str, value: &str) -> Result<()> {
        let file = self.resolve_directory(database, 1)?.join(PROPERTIES_FILE);
        let property = Properties::from([(key.into(), value.into())]);
        if self.storage.write_if_absent(&file, serde_json::to_vec(&property)?).await? {
            return Ok(());
        }
        match self.load_database(database).await? {
            Some(mut properties) if !properties.contains_key(key) => {
                properties.extend(property);
                self.storage.write(&file, serde_json::to_vec(&properties)?).await
            }
            _ => Ok(()),
        }
    }

    async fn remove_database(&self, name: &Name) -> Result<()> {
        if !self.list_database_tables(name).await?.is_empty() {
            return Err(ErrorKind::DatabaseNotEmpty.with_message(format!("the database {name} is not empty")));
        }
        self.storage.delete_all(&[self.resolve_directory(name, 1)?.join(PROPERTIES_FILE)]).await
    }

    async fn list_tables(&self, database: Option<&Name>) -> Result<Vec<Pointer>> {
        let mut pointers = Vec::new();
        for database in
            if let Some(database) = database { vec![database.clone()] } else { self.list_database_names().await? }
        {
            pointers.extend(self.list_database_tables(&database).await?);
        }
        Ok(pointers)
    }

    /// A path in the warehouse gives the table's name. Tables that were added by their path are not found.
    async fn search_tables(&self, locations: &[Location]) -> Result<Option<Vec<Pointer>>> {
        let mut resolver = SymlinkResolver::default();
        let warehouse = resolver.canonicalize(&self.warehouse);
        let locations: HashSet<Location> = resolver.canonicalize_all(locations).into_iter().collect();
        // On local disk, any table's directory may be a symlink to one in the warehouse.
        let is_local = warehouse.scheme() == Scheme::File;
        if locations.iter().any(|location| location.contains(&warehouse) || (is_local && warehouse.contains(location)))
        {
            return Ok(None);
        }
        let to_name = |path: &str| Name::new(&self.name, path.split('/').take(2));
        let names: HashSet<Name> =
            locations.iter().filter_map(|location| warehouse.get_relative_path(location)).map(to_name).collect();
        let mut pointers = Vec::new();
        for name in names.iter().filter(|name| name.levels().iter().all(|level| is_valid_segment(level))) {
            match name.levels().len() {
                1 => pointers.extend(self.list_database_tables(name).await?),
                _ => pointers.extend(self.load_table(name).await?),
            }
        }
        Ok(Some(pointers))
    }

    async fn load_table(&self, name: &Name) -> Result<Option<Pointer>> {
        let Ok(Some(log_directory)) = self.resolve_metadata_location(name) else { return Ok(None) };
        let build_pointer = |metadata: &Location, stamp| Pointer {
            version_token: stamp,
            ..Pointer::new(name, EntryKind::Table, metadata)
        };
        let log_files = self.storage.list_directory(&SymlinkResolver::default().canonicalize(&log_directory)).await?;
        if let Some(stamp) = build_log_version_token(&log_files) {
            return Ok(Some(Pointer {
                is_incomplete: !log_files.iter().any(is_log_start),
                ..build_pointer(&log_directory, stamp)
            }));
        }
        let Some(target) = self.read_text(&self.resolve_link_file(name)?).await? else { return Ok(None) };
        let target = target.trim().parse()?;
        // If the link target cannot be listed, only this table is broken: the catalog listing must not fail.
        Ok(Some(build_pointer(
            &target,
            fetch_log_version_token(&self.storage, &target).await.ok().flatten().unwrap_or_else(generate_short_id),
        )))
    }

    /// A table at its default location is registered by the existence of its log. Any other table gets a link file.
    async fn commit_swaps(&self, swaps: &[PointerSwap]) -> Result<()> {
        for PointerSwap { to, .. } in swaps {
            if self.resolve_metadata_location(&to.name)? != Some(to.parse_metadata_location()?)
                && !self.storage.write_if_absent(&self.resolve_link_file(&to.name)?, to.metadata.clone()).await?
            {
                return Err(build_already_exists_error(&to.name));
            }
        }
        Ok(())
    }

    /// Supports only tables that are registered through a link file.
    async fn rename_table(&self, from: &Pointer, to: &Name) -> Result<()> {
        if self.load_table(to).await?.is_some() {
            return Err(build_already_exists_error(to));
        }
        self.create_table(&Pointer { name: to.clone(), ..from.clone() }).await?;
        self.storage.delete_all(&[self.resolve_link_file(&from.name)?]).await
    }

    async fn remove_if_unchanged(&self, pointer: &Pointer) -> Result<bool> {
        let is_unchanged =
            self.load_table(&pointer.name).await?.is_some_and(|current| current.metadata == pointer.metadata);
        if is_unchanged && self.resolve_metadata_location(&pointer.name)? != Some(pointer.parse_metadata_location()?) {
            self.storage.delete_all(&[self.resolve_link_file(&pointer.name)?]).await?;
        }
        Ok(is_unchanged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn set_property_if_absent_adds_only_missing_keys() {
        let directory = tempfile::tempdir().unwrap();
        let catalog = DirectoryCatalog {
            name: "lake".into(),
            warehouse: Location::from_path(directory.path()).unwrap(),
            storage: Storage::new(Properties::new(), None),
        };
        let database = Name::new("lake", ["db"]);
        for (key, value) in [("owner", "ana"), ("id", "first"), ("id", "second")] {
            catalog.set_property_if_absent(&database, key, value).await.unwrap();
        }
        let expected = Properties::from([("owner".into(), "ana".into()), ("id".into(), "first".into())]);
        assert_eq!(catalog.load_database(&database).await.unwrap(), Some(expected));
    }
}
