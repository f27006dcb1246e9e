//! The configured catalogs, each with its storage.

mod database;
mod handle;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use database::{DATABASE_ID, DATABASE_LOCATION, Database};
pub(super) use handle::CatalogHandle;

use crate::catalog;
use crate::catalog::{RestCatalog, build_no_such_database_error};
use crate::config::{CatalogConfig, Config};
use crate::domain::{Entry, Error, Location, Name, Properties, Result, StorageIdentity};
use crate::net::ROLE_ARN;
use crate::storage::{Interceptor, Storage, SymlinkResolver};

/// The configured catalogs. Within one request, one of them may be overridden.
#[derive(Clone)]
pub struct Catalogs {
    configured: Arc<BTreeMap<String, CatalogHandle>>,
    catalog_override: Option<CatalogOverride>,
}

/// Replaces the catalog of its name: with an optimizer's storage identity, or with an engine's token.
#[derive(Clone)]
struct CatalogOverride {
    identity: Option<StorageIdentity>,
    handle: CatalogHandle,
}

impl Catalogs {
    /// Connects on first use, so that one unreachable catalog leaves the others usable.
    pub fn new(config: &Config, interceptor: Option<Arc<dyn Interceptor>>) -> Self {
        let open = |config: &CatalogConfig| {
            let storage = Storage::new(config.properties.clone(), interceptor.clone());
            CatalogHandle { catalog: catalog::open_catalog(config, &storage), storage, config: config.clone() }
        };
        let configured = config.catalogs.iter().map(|(name, config)| (name.clone(), open(config))).collect();
        Self { configured: Arc::new(configured), catalog_override: None }
    }

    /// By name, without the override.
    pub fn configured(&self) -> &BTreeMap<String, CatalogHandle> {
        &self.configured
    }

    pub fn get(&self, catalog: &str) -> Result<&CatalogHandle> {
        let overridden = self
            .catalog_override
            .iter()
            .map(|catalog_override| &catalog_override.handle)
            .find(|handle| handle.config.name == catalog);
        overridden.map_or_else(|| self.get_configured(catalog), Ok)
    }

    /// Without the override.
    pub fn get_configured(&self, catalog: &str) -> Result<&CatalogHandle> {
        self.configured.get(catalog).ok_or_else(|| Error::invalid(format!("no catalog named {catalog} is configured")))
    }

    /// An entry's files are moved and deleted with the storage identity that found them.
    pub fn get_entry_storage(&self, entry: &Entry) -> Result<Storage> {
        let catalog = entry.name.catalog();
        match entry.as_partial().and_then(|partial| partial.identity.as_ref()) {
            Some(identity) if Some(identity) != self.identity() => {
                Ok(self.with_identity(catalog, identity)?.get(catalog)?.storage.clone())
            }
            _ => Ok(self.get(catalog)?.storage.clone()),
        }
    }

    /// The catalog of `name`, if it is a REST catalog.
    pub fn get_upstream(&self, name: &Name) -> Option<&RestCatalog> {
        self.get(name.catalog()).ok()?.catalog.as_rest_catalog()
    }

    pub fn identity(&self) -> Option<&StorageIdentity> {
        self.catalog_override.as_ref()?.identity.as_ref()
    }

    pub fn with_identity(&self, catalog: &str, identity: &StorageIdentity) -> Result<Self> {
        let handle = self.get_configured(catalog)?;
        let mut properties = handle.config.properties.clone();
        match identity {
            StorageIdentity::Role(role) => drop(properties.insert(ROLE_ARN.into(), role.clone())),
            StorageIdentity::Named(name) => {
                let unknown_identity =
                    || Error::invalid(format!("[catalogs.{catalog}.identities.{name}] is not in the configuration"));
                // The catalog's address settings carry over, and its credentials do not.
                let address_suffixes = ["endpoint", "region", "host", "addressing", "account-name"];
                properties.retain(|key, _| address_suffixes.iter().any(|suffix| key.ends_with(suffix)));
                properties.extend(handle.config.identities.get(name).ok_or_else(unknown_identity)?.clone());
            }
        }
        let handle = CatalogHandle { storage: handle.storage.with_properties(properties), ..handle.clone() };
        Ok(self.with_override(Some(identity.clone()), handle))
    }

    /// Forwards an engine's `token` and `delegation` header. `None` unless `catalog` is a REST catalog.
    pub fn with_engine_token(&self, catalog: &str, token: Option<&str>, delegation: Option<&str>) -> Option<Self> {
        let handle = self.configured.get(catalog)?;
        let upstream = Arc::new(handle.catalog.as_rest_catalog()?.with_engine_credentials(token, delegation));
        Some(self.with_override(None, CatalogHandle { catalog: upstream, ..handle.clone() }))
    }

    fn with_override(&self, identity: Option<StorageIdentity>, handle: CatalogHandle) -> Self {
        Self { configured: self.configured.clone(), catalog_override: Some(CatalogOverride { identity, handle }) }
    }

    /// Of all catalogs, with symlinks resolved.
    pub fn list_trash_directories(&self) -> Vec<Location> {
        let directories: Vec<Location> =
            self.configured.values().flat_map(|handle| handle.config.list_trash_directories()).collect();
        SymlinkResolver::default().canonicalize_all(&directories)
    }

    pub async fn find_database(&self, name: &Name) -> Result<Option<Database>> {
        name.expect_database()?;
        let properties = self.get(name.catalog())?.catalog.load_database(name).await?;
        Ok(properties.map(|properties| Database { name: name.clone(), properties }))
    }

    /// For a table whose database may have been dropped with it.
    pub async fn get_database_or_empty(&self, name: Name) -> Result<Database> {
        Ok(self.find_database(&name).await?.unwrap_or(Database { name, properties: Properties::new() }))
    }

    /// The database's id, which is assigned on first use.
    pub async fn ensure_database_id(&self, database: &Database) -> Result<String> {
        if let Some(id) = database.id() {
            return Ok(id.to_owned());
        }
        let name = &database.name;
        let catalog = &self.get(name.catalog())?.catalog;
        catalog.set_property_if_absent(name, DATABASE_ID, &uuid::Uuid::new_v4().to_string()).await?;
        let stored_id =
            catalog.load_database(name).await?.ok_or_else(|| build_no_such_database_error(name))?.remove(DATABASE_ID);
        stored_id
            .ok_or_else(|| Error::failed(format!("the catalog does not keep the property {DATABASE_ID} on {name}")))
    }
}
