//! The calls of the Iceberg REST protocol that are not in the list of operations.

use http::Method;
use serde_json::Value;

use super::components::Components;
use super::session::Session;
use crate::domain::{Caller, Confirmation, EntryKind, Location, Name, Properties, Result, Role};
use crate::format::iceberg::Commit;
use crate::service::registry::LoadTableResult;
use crate::service::tables::Definition;

/// A session as an engine uses it. Each method is documented on the component that it calls.
pub struct EngineApi<'a> {
    pub(super) session: &'a Session,
    pub(super) caller: &'a Caller,
    pub(super) components: &'a Components,
}

impl EngineApi<'_> {
    pub fn expect_iceberg(&self, catalog: &str) -> Result<()> {
        self.components.authorizer.expect_iceberg(self.caller, catalog)
    }

    pub fn choose_catalog(&self, warehouse: Option<&str>) -> Result<String> {
        self.components.authorizer.choose_catalog(self.caller, warehouse)
    }

    pub async fn authorize_route(&self, action: &str, scope: &Name, role: Role) -> Result<()> {
        self.components.authorizer.authorize_route(self.caller, action, scope, role).await
    }

    pub async fn get_upstream_config(&self, catalog: &str) -> Result<Option<(Properties, Vec<&'static str>)>> {
        self.components.forwarder.get_upstream_config(catalog).await
    }

    pub async fn get_database_properties(&self, name: &Name) -> Result<Properties> {
        self.components.databases.get_database_properties(self.caller, name).await
    }

    pub async fn update_database(&self, name: &Name, set: &Properties, remove: &[String]) -> Result<Vec<String>> {
        self.components.databases.update_database(self.caller, name, set, remove).await
    }

    pub async fn check_exists(&self, name: &Name, kind: EntryKind) -> Result<()> {
        self.components.metadata_server.check_exists(self.caller, name, kind).await
    }

    pub async fn load_table(&self, name: &Name, kind: EntryKind) -> Result<LoadTableResult> {
        self.components.forwarder.load_for_engine(self.caller, name, kind).await
    }

    pub async fn create_table(&self, name: &Name, definition: Definition, request: &Value) -> Result<LoadTableResult> {
        self.components.creator.create_for_engine(self.caller, name, definition, request).await
    }

    pub async fn commit_tables(&self, kind: EntryKind, commits: &[(Name, Commit)]) -> Result<Vec<LoadTableResult>> {
        self.components.committer.commit_for_engine(self.caller, kind, commits).await
    }

    pub async fn register_table(
        &self,
        name: &Name,
        kind: EntryKind,
        metadata: &Location,
        overwrite: bool,
    ) -> Result<LoadTableResult> {
        self.components.registrar.register_table(self.caller, name, kind, metadata, overwrite).await
    }

    pub async fn unregister_table(&self, name: &Name) -> Result<LoadTableResult> {
        self.components.table_dropper.unregister_table(self.caller, name).await
    }

    pub async fn drop_table(&self, name: Name, kind: EntryKind, purge_requested: bool) -> Result<()> {
        let dropper = &self.components.table_dropper;
        let request = dropper.build_engine_drop(self.caller, name, kind, purge_requested).await?;
        dropper.wait_for_retention(&self.session.apply_plan(request, &Confirmation::Force).await?).await;
        Ok(())
    }

    pub async fn forward_request(
        &self,
        name: &Name,
        method: Method,
        route: &[String],
        body: Option<&Value>,
    ) -> Result<Value> {
        self.components.forwarder.forward_request(self.caller, name, method, route, body).await
    }

    pub async fn forward_signing(&self, name: &Name, request: &Value) -> Result<Value> {
        self.components.forwarder.forward_signing(self.caller, name, request).await
    }
}
