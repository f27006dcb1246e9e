//! Roles on catalogs, databases and tables.

use std::sync::Arc;

use crate::catalog::{Pointer, build_no_such_database_error, build_not_found_error};
use crate::config::CatalogKind;
use crate::domain::{Caller, EntryKind, Error, ErrorKind, Name, Result, ResultExt, Role};
use crate::service::audit_log::AuditLog;
use crate::service::catalogs::{CatalogHandle, Catalogs, Database};

/// Resolves names for a caller, and refuses those on which the caller lacks the required role.
pub struct Authorizer {
    pub catalogs: Arc<Catalogs>,
    pub audit_log: Arc<AuditLog>,
}

impl Authorizer {
    /// The catalog, if the caller has access to any of it.
    pub fn authorize_catalog(&self, caller: &Caller, catalog: &str) -> Result<&CatalogHandle> {
        if !caller.can_see_catalog(catalog) {
            return Err(Error::forbidden(format!("{} has no access to the catalog {catalog}", caller.user.name)));
        }
        self.catalogs.get(catalog)
    }

    /// The database, if it exists and the caller has `role` on it.
    pub async fn authorize_database(&self, caller: &Caller, name: &Name, role: Role) -> Result<Database> {
        self.authorize_catalog(caller, name.catalog())?;
        let database = self.catalogs.find_database(name).await?.ok_or_else(|| build_no_such_database_error(name))?;
        caller.require_role(database.get_role(caller), role, &format!("the database {name}"))?;
        Ok(database)
    }

    pub fn expect_iceberg(&self, caller: &Caller, catalog: &str) -> Result<()> {
        match self.authorize_catalog(caller, catalog)?.config.kind {
            CatalogKind::Delta => Err(Error::invalid(format!(
                "{catalog} is a Delta catalog, which the Iceberg REST protocol does not serve"
            ))),
            _ => Ok(()),
        }
    }

    /// The catalog that an engine means by `warehouse`, which it may leave out if it can see only one.
    pub fn choose_catalog(&self, caller: &Caller, warehouse: Option<&str>) -> Result<String> {
        let visible_catalogs: Vec<&String> = self
            .catalogs
            .configured()
            .keys()
            .filter(|name| caller.can_see_catalog(name) && self.expect_iceberg(caller, name).is_ok())
            .collect();
        match (warehouse, visible_catalogs.as_slice()) {
            (Some(name), _) => self.expect_iceberg(caller, name).map(|()| name.to_owned()),
            (None, [only]) => Ok((*only).clone()),
            (None, []) => Err(Error::forbidden(format!("{} has no access to any catalog", caller.user.name))),
            (None, _) => Err(Error::invalid(format!("set `warehouse` to one of the catalogs {visible_catalogs:?}"))),
        }
    }

    pub async fn list_visible_databases(&self, caller: &Caller, catalog: &str) -> Result<Vec<Database>> {
        let databases = self
            .authorize_catalog(caller, catalog)?
            .catalog
            .list_databases()
            .await?
            .into_iter()
            .map(|(name, properties)| Database { name, properties });
        Ok(databases.filter(|database| database.get_role(caller) >= Role::Read).collect())
    }

    /// Checks `role` for a route of the REST catalog, where `scope` is the catalog or database in its path.
    pub async fn authorize_route(&self, caller: &Caller, action: &str, scope: &Name, role: Role) -> Result<()> {
        if caller.is_admin() {
            return Ok(());
        }
        let check = async {
            match role {
                Role::Admin => caller.require_admin(&format!("run `{}`", action.replace('.', " "))),
                _ if scope.levels().is_empty() => caller.require_role(caller.get_highest_role(), role, "a database"),
                // The operation reports any other error, in the protocol's terms.
                _ => self
                    .authorize_database(caller, scope, role)
                    .await
                    .err()
                    .filter(|error| error.is(ErrorKind::Forbidden))
                    .map_or(Ok(()), Err),
            }
        };
        self.audit_log.audit_refusal(caller, action, &scope.to_string(), check).await
    }

    /// With a `kind`, a name that belongs to the other kind does not exist.
    pub async fn authorize_table(
        &self,
        caller: &Caller,
        name: &Name,
        kind: Option<EntryKind>,
        role: Role,
    ) -> Result<(Database, Pointer)> {
        name.expect_table()?;
        let not_found = || build_not_found_error(kind.unwrap_or(EntryKind::Table), name);
        let database = self
            .authorize_database(caller, &name.parent(), role)
            .await
            .map_err_kind(ErrorKind::NoSuchDatabase, |_| not_found())?;
        let pointer = self.catalogs.get(name.catalog())?.catalog.load_table(name).await?;
        Ok((database, pointer.filter(|pointer| kind.is_none_or(|kind| kind == pointer.kind)).ok_or_else(not_found)?))
    }
}
