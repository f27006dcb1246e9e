//! Prepares a table's metadata for an engine.

use std::sync::Arc;

use crate::catalog::build_not_found_error;
use crate::domain::{Caller, EntryKind, Name, Result, Role};
use crate::service::audit_log::AuditLog;
use crate::service::auth::Authorizer;
use crate::service::catalogs::Catalogs;
use crate::service::registry::{Freshness, LoadCache, LoadTableResult, LoadedTable, TableLoader, TableRegistry};

/// Serves metadata, with `gc.enabled=false` added for an external table.
pub struct MetadataServer {
    pub catalogs: Arc<Catalogs>,
    pub load_cache: LoadCache,
    pub audit_log: Arc<AuditLog>,
    pub authorizer: Arc<Authorizer>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
}

impl MetadataServer {
    pub async fn load_local(&self, caller: &Caller, name: &Name, kind: EntryKind) -> Result<LoadTableResult> {
        if let Some(result) = self.load_cache.get(name) {
            let pointer = match caller.is_admin() {
                true => self.catalogs.get(name.catalog())?.catalog.load_table(name).await?,
                false => Some(self.authorizer.authorize_table(caller, name, Some(kind), Role::Read).await?.1),
            };
            if pointer.is_some_and(|pointer| {
                pointer.kind == kind && pointer.parse_metadata_location().ok() == result.location
            }) && let Some(metadata) = &result.location
                && self.catalogs.get(name.catalog())?.storage.head(metadata).await?.is_some()
            {
                return Ok(result);
            }
        }
        let result =
            self.build_load_result(self.loader.load_authorized(caller, name, Some(kind), Role::Read).await?).await?;
        self.load_cache.insert(name.clone(), result.clone());
        Ok(result)
    }

    /// Fails unless it exists and the caller may see it.
    pub async fn check_exists(&self, caller: &Caller, name: &Name, kind: EntryKind) -> Result<()> {
        self.audit_log
            .audit_refusal(caller, "table.load", &name.to_string(), async {
                self.authorizer.authorize_table(caller, name, Some(kind), Role::Read).await.map(drop)
            })
            .await
    }

    /// A drop leaves an external table's metadata in place, so Spark is told not to purge it.
    pub async fn build_load_result(&self, live: LoadedTable) -> Result<LoadTableResult> {
        // A Delta table in Glue does not exist for an Iceberg client.
        live.metadata_file().map_err(|_| build_not_found_error(EntryKind::Table, &live.pointer.name))?;
        let is_purgeable = live.pointer.kind == EntryKind::Table && !live.info.gc_disabled;
        let json = match is_purgeable
            && !self
                .registry
                .get_ownership(&live, Freshness::Recent)
                .await
                .is_ok_and(|ownership| ownership.external_reason().is_none())
        {
            true => serde_json::to_vec(&live.metadata_file()?.with_gc_disabled())?.into(),
            false => live.json()?,
        };
        Ok(LoadTableResult::new(Some(live.info.metadata), json))
    }
}
