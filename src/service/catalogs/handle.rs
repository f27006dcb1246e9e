//! One catalog, and the locations that its databases and tables may use.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::database::{DATABASE_LOCATION, Database};
use crate::catalog::{Catalog, CatalogCapabilities};
use crate::config::CatalogConfig;
use crate::domain::{ExternalReason, Location, Name, Result, TableOwnership, generate_short_id, intersection};
use crate::format::{TableInfo, infer_location_from_metadata};
use crate::state::{TableAttribute, TableAttributes};
use crate::storage::{Storage, SymlinkResolver, TableFileReader};

/// A configured catalog with the storage under it.
#[derive(Clone)]
pub struct CatalogHandle {
    pub config: CatalogConfig,
    pub catalog: Arc<dyn Catalog>,
    pub storage: Storage,
}

impl CatalogHandle {
    pub fn capabilities(&self) -> CatalogCapabilities {
        self.catalog.capabilities()
    }
    /// The directory under which the database's new tables go.
    pub fn get_database_root(&self, database: &Database) -> Result<Location> {
        if let Some(location) = database.properties.get(DATABASE_LOCATION) {
            return location.trim_end_matches('/').parse();
        }
        if self.capabilities().is_directory_tree {
            return Ok(self.config.warehouse.join(database.name.leaf()));
        }
        let levels: Vec<String> = database.name.levels().iter().map(|level| encode_directory_name(level)).collect();
        Ok(self.config.warehouse.join(&levels.join(".")))
    }

    /// Unique, so that a re-created name never shares the old table's directory.
    pub fn generate_table_location(&self, database: &Database, table: &Name) -> Result<Location> {
        Ok(self.get_database_root(database)?.join(&format!(
            "{}-{}",
            encode_directory_name(table.leaf()),
            generate_short_id()
        )))
    }

    /// The directories that a table may use on evidence that its writers cannot forge.
    pub fn list_trusted_prefixes(
        &self,
        database: Option<&Database>,
        metadata: &Location,
        attributes: &TableAttributes,
    ) -> Vec<Location> {
        let mut directories = attributes.list_owned_locations(metadata);
        directories.extend(database.and_then(|database| self.get_database_root(database).ok()));
        directories.extend(attributes.list_trusted_past_locations(&infer_location_from_metadata(metadata)));
        SymlinkResolver::default().canonicalize_all(&directories)
    }

    /// The directories in which lakebin may delete this table's files.
    pub fn list_managed_prefixes(&self, metadata: &Location, attributes: &TableAttributes) -> Vec<Location> {
        SymlinkResolver::default()
            .canonicalize_all(self.config.managed_locations.iter().chain(&attributes.list_owned_locations(metadata)))
    }

    pub fn get_ownership(
        &self,
        name: &Name,
        database: &Database,
        info: &TableInfo,
        attributes: &TableAttributes,
        duplicate_name: Option<&Name>,
    ) -> TableOwnership {
        let is_added_by_path =
            self.catalog.resolve_metadata_location(name).ok().flatten().is_some_and(|implied| implied != info.metadata);
        let mut managed_prefixes = self.list_managed_prefixes(&info.metadata, attributes);
        if attributes.has(&TableAttribute::WrittenByUser) {
            managed_prefixes = intersection(
                &managed_prefixes,
                &self.list_trusted_prefixes(Some(database), &info.metadata, attributes),
            );
        }
        let reason = if is_added_by_path {
            ExternalReason::AddedByPath
        } else if info.gc_disabled {
            ExternalReason::GcDisabled
        } else if let Some(other) = duplicate_name {
            ExternalReason::AlsoRegisteredAs(other.to_string())
        } else if SymlinkResolver::is_symlink(&info.location) {
            ExternalReason::Symlink
        } else if !SymlinkResolver::default()
            .canonicalize_all([&info.location, &info.metadata])
            .iter()
            .all(|location| location.is_within(&managed_prefixes))
        {
            ExternalReason::OutsideManagedLocations
        } else {
            return TableOwnership::Managed { managed_prefixes };
        };
        TableOwnership::External { reason }
    }

    pub fn reader(&self) -> TableFileReader {
        self.storage.to_file_reader()
    }
}

/// Encodes `name` as a path segment that every engine parses alike. A hash keeps different names distinct.
fn encode_directory_name(name: &str) -> String {
    let sanitized: String =
        name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    if sanitized == name { sanitized } else { format!("{sanitized}-{:016x}", xxh3_64(name.as_bytes())) }
}
