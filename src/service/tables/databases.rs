//! Databases, which the Iceberg REST protocol calls namespaces.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{
    Caller, Effect, Error, ErrorKind, Location, Name, Outcome, Privilege, Properties, Reason, Result, ResultExt, Role,
};
use crate::service::audit_log::AuditLog;
use crate::service::auth::Authorizer;
use crate::service::catalogs::{Catalogs, DATABASE_ID, DATABASE_LOCATION, Database};
use crate::state::State;

/// Lists the databases of a catalog that the caller can see.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ListDatabases {
    pub catalog: String,
}

/// A database in a listing.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DatabaseRow {
    pub name: Name,
    /// The caller's.
    pub role: Role,
}

/// Creates a database.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CreateDatabase {
    pub name: Name,
    #[serde(default)]
    #[schema(value_type = Object)]
    pub properties: Properties,
}

/// Creates, lists and updates databases.
pub struct Databases {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub read_only: bool,
    pub audit_log: Arc<AuditLog>,
    pub authorizer: Arc<Authorizer>,
}

impl Databases {
    /// Creates a new catalog's own tables. A catalog that had a bin is never re-created: an empty replacement would
    /// tell garbage collection that no table references any file.
    pub async fn initialize_catalog(&self, catalog: &str) -> Result<()> {
        if self.read_only || self.state.was_bin_ever_enabled(catalog).await? {
            Ok(())
        } else {
            self.catalogs.get(catalog)?.catalog.initialize().await
        }
    }

    pub async fn initialize_catalogs(&self) {
        for catalog in self.catalogs.configured().keys() {
            if let Err(error) = self.initialize_catalog(catalog).await {
                tracing::warn!(%error, "a catalog is not reachable");
            }
        }
    }

    pub async fn list_databases(&self, caller: &Caller, request: ListDatabases) -> Result<Vec<DatabaseRow>> {
        let databases = self.authorizer.list_visible_databases(caller, &request.catalog).await?;
        Ok(databases
            .into_iter()
            .map(|database| DatabaseRow { role: database.get_role(caller), name: database.name })
            .collect())
    }

    pub async fn create_database(&self, mut request: CreateDatabase) -> Result<Outcome> {
        request.name.expect_database()?;
        let handle = self.catalogs.get(request.name.catalog())?;
        check_properties(&request.properties, &[])?;
        request.properties.insert(DATABASE_ID.into(), uuid::Uuid::new_v4().to_string());
        self.initialize_catalog(request.name.catalog()).await?;
        handle.catalog.create_database(&request.name, &request.properties).await?;
        Ok(Outcome::new(Effect::CreatedDatabase { name: request.name.clone() }))
    }

    /// The database, which is created if it does not exist.
    pub async fn ensure_database(&self, caller: &Caller, name: &Name) -> Result<Database> {
        self.initialize_catalog(name.catalog()).await?;
        if self.catalogs.find_database(name).await?.is_none() {
            caller.require_admin(Privilege::CreateDatabase)?;
            let request = CreateDatabase { name: name.clone(), properties: Properties::new() };
            self.create_database(request).await.ignore_kind(ErrorKind::NameTaken)?;
        }
        self.authorizer.authorize_database(caller, name, Role::Edit).await
    }

    /// A database's properties as engines see them: with its location, which Trino needs, and without its id.
    pub async fn get_database_properties(&self, caller: &Caller, name: &Name) -> Result<Properties> {
        self.audit_log
            .audit_refusal(caller, "database.load", &name.to_string(), async {
                let mut database = self.authorizer.authorize_database(caller, name, Role::Read).await?;
                let root = self.catalogs.get(name.catalog())?.get_database_root(&database)?;
                database.properties.remove(DATABASE_ID);
                database.properties.entry(DATABASE_LOCATION.into()).or_insert(root.to_string());
                Ok(database.properties)
            })
            .await
    }

    /// Returns the keys in `remove` that were not set.
    pub async fn update_database(
        &self,
        caller: &Caller,
        name: &Name,
        set: &Properties,
        remove: &[String],
    ) -> Result<Vec<String>> {
        let mut missing_keys = Vec::new();
        self.audit_log
            .run_audited(caller, "database.update", &name.to_string(), async {
                caller.require_admin(Privilege::UpdateDatabase)?;
                check_properties(set, remove)?;
                let database = self.authorizer.authorize_database(caller, name, Role::Admin).await?;
                missing_keys.extend(remove.iter().filter(|key| !database.properties.contains_key(*key)).cloned());
                self.catalogs.get(name.catalog())?.catalog.update_database(name, set, remove).await
            })
            .await?;
        Ok(missing_keys)
    }
}

fn check_properties(set: &Properties, remove: &[String]) -> Result<()> {
    if set.keys().chain(remove).any(|key| key == DATABASE_ID) {
        return Err(Error::invalid(Reason::ReservedProperty { key: DATABASE_ID.to_string() }));
    }
    if set.iter().any(|(key, value)| key.contains('\0') || value.contains('\0')) {
        return Err(Error::invalid(Reason::NulInProperty));
    }
    set.get(DATABASE_LOCATION).map_or(Ok(()), |location| location.parse::<Location>().map(drop))
}
