//! Forwards engines' calls to a REST catalog, after lakebin's own checks.

use std::sync::Arc;

use bytes::Bytes;
use chrono::TimeDelta;
use http::Method;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::commit::StagedCommit;
use super::locations::{LocationGuard, StagedUpstreamTable, list_claimed_locations};
use super::optimizer_defaults::OptimizerDefaults;
use super::serve::MetadataServer;
use crate::catalog::{Pointer, RestCatalog, RestLoadResponse, build_not_found_error};
use crate::domain::{Caller, Clock, EntryKind, Error, ErrorKind, Location, Name, Properties, Result, ResultExt, Role};
use crate::format::iceberg::{Commit, MetadataFile};
use crate::service::audit_log::AuditLog;
use crate::service::auth::{Authorizer, is_own_token};
use crate::service::catalogs::{Catalogs, Database};
use crate::service::registry::{LoadTableResult, LoadedTable, TableLoader};
use crate::state::State;

/// The suffixes of the settings that a read-only user receives: storage addresses and remote signing.
const READ_ONLY_KEY_SUFFIXES: [&str; 8] = [
    "endpoint",
    "region",
    "path-style-access",
    "io-impl",
    "signer",
    "signer.uri",
    "remote-signing-enabled",
    "scan-planning-mode",
];

/// These settings would make an engine bypass lakebin, and send its token elsewhere.
const ADDRESS_KEYS: [&str; 3] = ["uri", "prefix", "oauth2-server-uri"];

/// The prefixes of the settings that authenticate to the catalog itself.
const AUTH_KEY_PREFIXES: [&str; 5] = ["token", "credential", "urn:", "header.", "rest.auth."];

const STAGED_TABLE_RETENTION: TimeDelta = TimeDelta::days(7);

/// Passes calls on to an upstream REST catalog, and filters its replies.
pub struct UpstreamForwarder {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub audit_log: Arc<AuditLog>,
    pub authorizer: Arc<Authorizer>,
    pub loader: Arc<TableLoader>,
    pub location_guard: Arc<LocationGuard>,
    pub optimizer_defaults: Arc<OptimizerDefaults>,
    pub metadata_server: Arc<MetadataServer>,
}

impl UpstreamForwarder {
    pub async fn load_for_engine(&self, caller: &Caller, name: &Name, kind: EntryKind) -> Result<LoadTableResult> {
        self.audit_log
            .audit_refusal(caller, "table.load", &name.to_string(), async {
                match self.catalogs.get_upstream(name) {
                    Some(upstream) => self.forward_load(caller, upstream, name, kind).await,
                    None => self.metadata_server.load_local(caller, name, kind).await,
                }
            })
            .await
    }

    /// `None` unless the catalog passes callers' tokens on and accepts this one.
    pub async fn authenticate_upstream(&self, catalog: Option<&str>, token: &str) -> Result<Option<Caller>> {
        let mut forwarding =
            self.catalogs.configured().iter().filter(|(name, _)| catalog.is_none_or(|requested| requested == *name));
        let forwarding = forwarding.find_map(|(name, handle)| {
            Some((name, handle.catalog.as_rest_catalog().filter(|rest| rest.forwards_tokens())?))
        });
        let Some((catalog, upstream)) = forwarding.filter(|_| !is_own_token(token)) else { return Ok(None) };
        upstream.check_token(token).await?;
        // The name is only for the audit log: the catalog authorizes the token.
        let claims =
            jsonwebtoken::dangerous::insecure_decode::<Value>(token).map(|token| token.claims).unwrap_or_default();
        let name = ["principal_name", "preferred_username", "sub"].iter().find_map(|claim| claims[claim].as_str());
        Ok(Some(Caller::from_upstream(catalog, name.unwrap_or("unnamed"))))
    }

    /// The catalog's settings for engines and its optional routes, if it is a REST catalog.
    pub async fn get_upstream_config(&self, catalog: &str) -> Result<Option<(Properties, Vec<&'static str>)>> {
        let Some(upstream) = self.catalogs.get_upstream(&Name::of_catalog(catalog)) else { return Ok(None) };
        let (mut properties, routes) = upstream.get_engine_config().await?;
        // The rest is about reaching the catalog itself, or may be secret.
        properties.retain(|key, _| is_read_only_key(key) && !key.contains("signer."));
        Ok(Some((properties, routes)))
    }

    async fn parse_upstream_table(
        &self,
        database: Database,
        name: &Name,
        response: &RestLoadResponse,
    ) -> Result<LoadedTable> {
        let location: Location =
            response.metadata_location.as_deref().unwrap_or_default().parse().map_err(Error::failed)?;
        let json = Bytes::copy_from_slice(response.metadata.get().as_bytes());
        let metadata_file = MetadataFile::parse(&json, &location)?;
        let pointer =
            Pointer { gc_disabled: response.is_gc_disabled()?, ..Pointer::new(name, metadata_file.kind(), &location) };
        self.loader.build_loaded_table(database, pointer, metadata_file, json).await
    }

    /// Removes the credentials and settings that the caller must not see, since the catalog issued `access` to
    /// lakebin's own identity.
    fn filter_access(
        &self,
        caller: &Caller,
        upstream: &RestCatalog,
        database: &Database,
        mut access: Map<String, Value>,
    ) -> Map<String, Value> {
        let may_write = database.get_role(caller) >= Role::Edit;
        access.retain(|field, _| may_write || field != "storage-credentials");
        if let Some(Value::Object(config)) = access.get_mut("config") {
            let is_for_caller = |key: &str| {
                upstream.has_engine_token() || !AUTH_KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
            };
            config.retain(|key, _| {
                !ADDRESS_KEYS.contains(&key.as_str()) && is_for_caller(key) && (may_write || is_read_only_key(key))
            });
        }
        access
    }

    async fn forward_load(
        &self,
        caller: &Caller,
        upstream: &RestCatalog,
        name: &Name,
        kind: EntryKind,
    ) -> Result<LoadTableResult> {
        name.expect_table()?;
        let database = self
            .authorizer
            .authorize_database(caller, &name.parent(), Role::Read)
            .await
            .map_err_kind(ErrorKind::NoSuchDatabase, |_| build_not_found_error(kind, name))?;
        let response = upstream.forward_load(name, kind).await?;
        let access = self.filter_access(caller, upstream, &database, response.get_storage_access());
        Ok(LoadTableResult {
            access,
            ..self
                .metadata_server
                .build_load_result(self.parse_upstream_table(database, name, &response).await?)
                .await?
        })
    }

    pub async fn forward_create(
        &self,
        caller: &Caller,
        upstream: &RestCatalog,
        database: Database,
        name: &Name,
        kind: EntryKind,
        request: &Value,
    ) -> Result<LoadTableResult> {
        let response = upstream.forward_create(&database.name, kind, request).await?;
        let access = self.filter_access(caller, upstream, &database, response.get_storage_access());
        if response.metadata_location.is_none() {
            let json = Bytes::copy_from_slice(response.metadata.get().as_bytes());
            let now = self.clock.now();
            let metadata_file = MetadataFile::parse(&json, &self.catalogs.get(name.catalog())?.config.warehouse)?;
            self.state.remove_records_before::<StagedUpstreamTable>(now - STAGED_TABLE_RETENTION).await?;
            let staged =
                StagedUpstreamTable { name: name.clone(), directories: list_claimed_locations(&metadata_file)? };
            self.state.save_record(&metadata_file.uuid(), now, &staged).await?;
            return Ok(LoadTableResult { location: None, json, access });
        }
        let live = self.parse_upstream_table(database, name, &response).await?;
        let directories = &live.info.own_locations;
        self.location_guard
            .record_write(caller, name, None, (&live.info.uuid, &live.info.summary.properties), directories)
            .await?;
        // Most catalogs reuse a dropped table's directory for the same name. The scheduler retries what fails here.
        let conflicting_entries = self
            .location_guard
            .check_locations(Caller::system(), &live.database, name, directories)
            .await
            .unwrap_or_default();
        let _ = self.location_guard.move_conflicting_entries_to_trash(caller, conflicting_entries).await;
        self.optimizer_defaults.run_post_create_hooks(&live).await;
        Ok(LoadTableResult { access, ..self.metadata_server.build_load_result(live).await? })
    }

    /// Returns the committed table, or an empty list for a multi-table transaction.
    pub async fn forward_commit(
        &self,
        upstream: &RestCatalog,
        staged: &StagedCommit,
        commits: &[(Name, Commit)],
    ) -> Result<Vec<LoadedTable>> {
        let kind = staged.metadata_file.kind();
        let requests =
            commits.iter().map(|(name, commit)| Ok((name, commit.to_rest_request(kind)?))).collect::<Result<_>>()?;
        let Some(response) = upstream.forward_commit(kind, requests).await? else { return Ok(Vec::new()) };
        // The commit has succeeded, so no later error may look like a refusal.
        let live =
            self.parse_upstream_table(staged.database.clone(), &staged.name, &response).await.map_err(Error::failed)?;
        if staged.base.is_none() {
            self.optimizer_defaults.run_post_create_hooks(&live).await;
        }
        Ok(vec![live])
    }

    /// Passes on a call to one of the routes under a table: its credentials, or the planning of a scan.
    pub async fn forward_request(
        &self,
        caller: &Caller,
        name: &Name,
        method: Method,
        route: &[String],
        body: Option<&Value>,
    ) -> Result<Value> {
        self.audit_log
            .audit_refusal(caller, "table.load", &name.to_string(), async {
                let role = if route == ["credentials"] { Role::Edit } else { Role::Read };
                let upstream = self.expect_upstream(name)?;
                let database = self.authorizer.authorize_database(caller, &name.parent(), role).await?;
                Ok(match upstream.forward_table_request(name, method, route, body).await? {
                    Value::Object(fields) => self.filter_access(caller, upstream, &database, fields).into(),
                    other => other,
                })
            })
            .await
    }

    /// Forwards an S3 remote signing request to the catalog.
    pub async fn forward_signing(&self, caller: &Caller, name: &Name, request: &Value) -> Result<Value> {
        self.audit_log
            .audit_refusal(caller, "table.sign", &name.to_string(), async {
                let role =
                    if matches!(request["method"].as_str(), Some("GET" | "HEAD")) { Role::Read } else { Role::Edit };
                let upstream = self.expect_upstream(name)?;
                let database = self.authorizer.authorize_database(caller, &name.parent(), role).await?;
                let (config, directories) = match upstream
                    .with_remote_signing()
                    .forward_load(name, EntryKind::Table)
                    .await
                {
                    // A table that is only staged has no directories yet but its database's.
                    Err(error) if error.is(ErrorKind::NoSuchTable) && database.get_role(caller) >= Role::Edit => {
                        (Value::Null, vec![self.catalogs.get(name.catalog())?.get_database_root(&database)?])
                    }
                    response => {
                        let response = response?;
                        let live = self.parse_upstream_table(database.clone(), name, &response).await?;
                        (response.get_storage_access().remove("config").unwrap_or_default(), live.info.own_locations)
                    }
                };
                if !caller.is_admin() && !upstream.has_engine_token() && !is_request_within(request, &directories) {
                    return Err(Error::forbidden(format!(
                        "that request is not about one file in the directories of {name}"
                    )));
                }
                upstream.forward_sign_request(name, &config, request).await
            })
            .await
    }

    fn expect_upstream(&self, name: &Name) -> Result<&RestCatalog> {
        self.catalogs
            .get_upstream(name)
            .ok_or_else(|| ErrorKind::NotFound.with_message("only a REST catalog behind lakebin has this route"))
    }
}

fn is_read_only_key(key: &str) -> bool {
    READ_ONLY_KEY_SUFFIXES.iter().any(|suffix| key.ends_with(suffix))
        && !key.contains("refresh")
        && !key.contains("token")
}

/// Whether an S3 request is about an object in `directories` and reads no other, in either style of URL.
fn is_request_within(request: &Value, directories: &[Location]) -> bool {
    let Some(url) = request["uri"].as_str().and_then(|uri| url::Url::parse(uri).ok()) else { return false };
    let host = url.host_str().unwrap_or_default();
    let path = percent_decode_str(url.path()).decode_utf8_lossy();
    let is_copy = request["headers"]
        .as_object()
        .is_some_and(|headers| headers.keys().any(|name| name.eq_ignore_ascii_case("x-amz-copy-source")));
    let is_inside = |directory: &Location| {
        let is_virtual_hosted = host.strip_prefix(directory.bucket()).is_some_and(|rest| rest.starts_with('.'));
        let object =
            if is_virtual_hosted { format!("s3://{}{path}", directory.bucket()) } else { format!("s3:/{path}") };
        object.parse().is_ok_and(|object| directory.get_relative_path(&object).is_some_and(|rest| !rest.is_empty()))
    };
    !is_copy && directories.iter().any(is_inside)
}
