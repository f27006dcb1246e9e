//! Catalogs map table names to metadata locations. They never modify table files.

mod directory;
mod glue;
mod rest;
mod sql;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
pub use rest::{RestCatalog, RestLoadResponse};

use crate::config::{CatalogConfig, CatalogKind};
use crate::domain::{EntryKind, Error, ErrorKind, Location, Name, Properties, Result};
use crate::storage::{FileInfo, Storage, SymlinkResolver};

/// Maximum number of times that a non-atomic listing is repeated to confirm that it missed no table.
const MAX_LISTING_ATTEMPTS: usize = 5;

/// A catalog's metadata pointer for a table or view.
#[derive(Debug, Clone, PartialEq)]
pub struct Pointer {
    pub name: Name,
    pub kind: EntryKind,
    /// The metadata location as stored. Another program may have written one that lakebin cannot parse.
    pub metadata: String,
    /// Changes with every commit for tables whose `metadata` is constant (Delta).
    pub version_token: String,
    /// Catalog-specific data that is needed to restore the table's full record after a removal.
    pub catalog_record: Option<String>,
    /// The catalog reports `gc.enabled=false`, regardless of the metadata file.
    pub gc_disabled: bool,
    /// A Delta log that has neither its first commit nor a checkpoint.
    pub is_incomplete: bool,
}

impl Pointer {
    pub fn new(name: &Name, kind: EntryKind, metadata: &Location) -> Self {
        Self::from_text(name, kind, metadata.to_string())
    }

    fn from_text(name: &Name, kind: EntryKind, metadata: String) -> Self {
        Self {
            name: name.clone(),
            kind,
            metadata,
            version_token: String::new(),
            catalog_record: None,
            gc_disabled: false,
            is_incomplete: false,
        }
    }

    pub fn parse_metadata_location(&self) -> Result<Location> {
        if self.metadata.is_empty() {
            return Err(Error::failed(format!("the catalog does not say where the metadata of {} is", self.name)));
        }
        self.metadata.parse().map_err(|error: Error| Error::failed(error.context(&self.name)))
    }
}

/// A compare-and-swap of one table's metadata pointer.
pub struct PointerSwap {
    /// The expected current metadata location; `None` creates the table.
    pub from: Option<String>,
    pub to: Pointer,
}

/// The operations that every catalog back end implements. "Table" includes views.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// Creates the catalog's backing storage if it does not exist.
    async fn initialize(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if the catalog cannot be reached.
    async fn ping(&self) -> Result<()> {
        self.list_databases().await.map(drop)
    }

    /// A REST catalog writes metadata itself, so commits and engine requests are forwarded to it.
    fn as_rest_catalog(&self) -> Option<&RestCatalog> {
        None
    }

    /// The metadata location that `name` implies, in a catalog that derives locations from names.
    fn resolve_metadata_location(&self, _name: &Name) -> Result<Option<Location>> {
        Ok(None)
    }

    /// Every database at every level, with its properties.
    async fn list_databases(&self) -> Result<Vec<(Name, Properties)>>;
    async fn load_database(&self, name: &Name) -> Result<Option<Properties>>;
    async fn create_database(&self, name: &Name, properties: &Properties) -> Result<()>;
    async fn update_database(&self, name: &Name, set: &Properties, remove: &[String]) -> Result<()>;
    /// Sets a property unless it already has a value. Atomic if the catalog supports that.
    async fn set_property_if_absent(&self, database: &Name, key: &str, value: &str) -> Result<()> {
        match self.load_database(database).await? {
            Some(properties) if !properties.contains_key(key) => {
                self.update_database(database, &[(key.into(), value.into())].into(), &[]).await
            }
            _ => Ok(()),
        }
    }
    /// Fails if the database contains objects that lakebin does not list.
    async fn check_removable(&self, _database: &Name) -> Result<()> {
        Ok(())
    }
    /// Fails unless the database is empty.
    async fn remove_database(&self, name: &Name) -> Result<()>;

    /// A consistent listing of the tables and views directly in `database`, or in the whole catalog.
    async fn list_tables(&self, database: Option<&Name>) -> Result<Vec<Pointer>>;
    /// A cheaper listing of the same names: pointers may be stale and have no usable `version_token`.
    async fn list_tables_cached(&self, database: Option<&Name>) -> Result<Vec<Pointer>> {
        self.list_tables(database).await
    }
    /// A superset of the tables whose metadata lies at or under one of `locations`.
    /// `None` if the catalog can only find them by listing every table.
    async fn search_tables(&self, _locations: &[Location]) -> Result<Option<Vec<Pointer>>> {
        Ok(None)
    }
    async fn load_table(&self, name: &Name) -> Result<Option<Pointer>>;
    /// Applies all swaps atomically. Fails with `Conflict` if a table changed concurrently, or `NameTaken` if a table
    /// to create exists.
    async fn commit_swaps(&self, swaps: &[PointerSwap]) -> Result<()>;
    async fn rename_table(&self, from: &Pointer, to: &Name) -> Result<()>;
    /// `false` if the name no longer points to this metadata file.
    async fn remove_if_unchanged(&self, pointer: &Pointer) -> Result<bool>;

    /// Deletes the hidden record that a removal left in the catalog. The table can still be created again.
    async fn drop_hidden_table(&self, _removed: &Pointer) -> Result<()> {
        Ok(())
    }

    async fn create_table(&self, pointer: &Pointer) -> Result<()> {
        self.commit_swaps(&[PointerSwap { from: None, to: pointer.clone() }]).await
    }
}

/// Connects on first use, so that one unreachable catalog leaves the others usable.
pub fn open_catalog(config: &CatalogConfig, storage: &Storage) -> Arc<dyn Catalog> {
    match &config.kind {
        CatalogKind::Sql(url) => Arc::new(sql::SqlCatalog::new(&config.name, url)),
        CatalogKind::Rest(rest) => Arc::new(RestCatalog::new(&config.name, rest, &config.properties)),
        CatalogKind::Glue => Arc::new(glue::GlueCatalog {
            name: config.name.clone(),
            properties: config.properties.clone(),
            storage: storage.clone(),
            aws: Default::default(),
        }),
        CatalogKind::Delta => Arc::new(directory::DirectoryCatalog {
            name: config.name.clone(),
            warehouse: config.warehouse.clone(),
            storage: storage.clone(),
        }),
    }
}

pub fn build_no_such_database_error(name: &Name) -> Error {
    ErrorKind::NoSuchDatabase.with_message(format!("the database {name} does not exist"))
}

pub fn build_not_found_error(kind: EntryKind, name: &Name) -> Error {
    let error_kind = if kind == EntryKind::View { ErrorKind::NoSuchView } else { ErrorKind::NoSuchTable };
    error_kind.with_message(format!("the {kind} {name} does not exist"))
}

pub fn build_already_exists_error(name: &Name) -> Error {
    ErrorKind::NameTaken.with_message(format!("the name {name} is taken"))
}

fn build_conflict_error(name: &Name) -> Error {
    ErrorKind::Conflict.with_message(format!("{name} was changed by someone else meanwhile"))
}

fn expect_single_swap(swaps: &[PointerSwap]) -> Result<&PointerSwap> {
    if let [swap] = swaps {
        Ok(swap)
    } else {
        Err(Error::invalid("this catalog cannot commit to several tables at once"))
    }
}

/// Completes a non-atomic `listing`, which can miss a concurrently renamed table under both names. Loads the tables
/// that `list_names` returns and the result lacks, until there are none.
async fn list_until_stable<L, N>(catalog: &dyn Catalog, listing: L, list_names: impl Fn() -> N) -> Result<Vec<Pointer>>
where
    L: Future<Output = Result<Vec<Pointer>>>,
    N: Future<Output = Result<Vec<Name>>>,
{
    let mut pointers: BTreeMap<Name, Pointer> =
        listing.await?.into_iter().map(|pointer| (pointer.name.clone(), pointer)).collect();
    for _ in 0..MAX_LISTING_ATTEMPTS {
        let mut missed_names = list_names().await?;
        missed_names.retain(|name| !pointers.contains_key(name));
        if missed_names.is_empty() {
            return Ok(pointers.into_values().collect());
        }
        for name in missed_names {
            pointers.extend(catalog.load_table(&name).await?.map(|pointer| (name, pointer)));
        }
    }
    Err(Error::failed(format!(
        "the table listing was inconsistent after {MAX_LISTING_ATTEMPTS} attempts: tables were renamed concurrently"
    )))
}

/// A token that changes with every commit to a Delta table and when it is recreated. `None` if there is no log.
async fn fetch_log_version_token(storage: &Storage, log: &Location) -> Result<Option<String>> {
    Ok(build_log_version_token(&storage.list_directory(&SymlinkResolver::default().canonicalize(log)).await?))
}

fn build_log_version_token(files: &[FileInfo]) -> Option<String> {
    let newest = files
        .iter()
        .filter(|file| file.location.file_name().starts_with(|c: char| c.is_ascii_digit()))
        .max_by_key(|file| file.location.canonical());
    newest.map(|file| format!("{} {} {} {}", file.location.file_name(), file.bytes, file.modified, files.len()))
}
