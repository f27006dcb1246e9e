//! Forwards engine requests to the catalog, which alone can vend credentials and sign storage requests.

use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::client::RestRequest;
use super::{RestCatalog, get_resource_name, to_table_identifier};
use crate::domain::{EntryKind, Name, Properties, Result};
use crate::format::iceberg::GC_ENABLED;
use crate::net::HttpResponse;

/// Routes under a table that not every catalog implements.
const OPTIONAL_TABLE_ROUTES: [&str; 5] =
    ["GET /credentials", "POST /plan", "GET /plan/{plan-id}", "DELETE /plan/{plan-id}", "POST /tasks"];

/// The catalog's response to a load, create or commit request.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct RestLoadResponse {
    /// Absent for a table that is only staged.
    pub metadata_location: Option<String>,
    pub metadata: Box<RawValue>,
    config: Option<Value>,
    storage_credentials: Option<Value>,
    remote_signing_config: Option<Value>,
}

impl RestLoadResponse {
    /// Nessie adds the property only to its response. Clients also merge `config` into the table properties.
    pub fn is_gc_disabled(&self) -> Result<bool> {
        #[derive(Deserialize)]
        struct Metadata {
            #[serde(default)]
            properties: Value,
        }
        let metadata: Metadata = serde_json::from_str(self.metadata.get())?;
        let config = self.get_storage_access().remove("config").unwrap_or_default();
        let disables_gc = |properties: &Value| {
            properties[GC_ENABLED].as_str().is_some_and(|value| !value.trim().eq_ignore_ascii_case("true"))
        };
        Ok(disables_gc(&metadata.properties) || disables_gc(&config))
    }

    /// The fields other than the metadata, which configure the engine's access to the table's files.
    pub fn get_storage_access(&self) -> Map<String, Value> {
        let fields = [
            ("config", &self.config),
            ("storage-credentials", &self.storage_credentials),
            ("remote-signing-config", &self.remote_signing_config),
        ];
        let mut access: Map<_, _> =
            fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?))).collect();
        access.entry("config").or_insert(json!({}));
        access
    }
}

impl RestCatalog {
    pub fn with_engine_credentials(&self, token: Option<&str>, delegation: Option<&str>) -> Self {
        Self {
            engine_token: token.map(str::to_owned),
            access_delegation: delegation.map(str::to_owned),
            ..self.clone()
        }
    }

    pub fn with_remote_signing(&self) -> Self {
        self.with_engine_credentials(self.engine_token.as_deref(), Some("remote-signing"))
    }

    pub fn forwards_tokens(&self) -> bool {
        self.client.config.forward_token
    }

    /// Whether requests carry the engine's token, so that the catalog authorizes them itself.
    pub fn has_engine_token(&self) -> bool {
        self.engine_token.is_some()
    }

    /// Fails unless the catalog accepts the token.
    pub async fn check_token(&self, token: &str) -> Result<()> {
        self.client.fetch_config(Some(token)).await.map(drop)
    }

    /// The catalog's properties for engines, and the [`OPTIONAL_TABLE_ROUTES`] that it supports.
    pub async fn get_engine_config(&self) -> Result<(Properties, Vec<&'static str>)> {
        let settings = self.client.get_cached_config().await?;
        let is_supported = |route: &&str| {
            settings.supports_endpoint(&route.replacen(' ', " /v1/{prefix}/namespaces/{namespace}/tables/{table}", 1))
        };
        let properties = settings.defaults.clone().into_iter().chain(settings.overrides.clone());
        Ok((properties.collect(), OPTIONAL_TABLE_ROUTES.into_iter().filter(is_supported).collect()))
    }

    async fn send_with_delegation(&self, method: Method, route: &str, body: Option<&Value>) -> Result<HttpResponse> {
        let headers = self
            .access_delegation
            .iter()
            .map(|delegation| ("x-iceberg-access-delegation", delegation.as_str()))
            .collect();
        self.send_request(method, route, body, headers).await
    }

    pub async fn forward_load(&self, name: &Name, kind: EntryKind) -> Result<RestLoadResponse> {
        self.send_with_delegation(Method::GET, &self.build_table_route(name, kind).await?, None).await?.parse_json()
    }

    pub async fn forward_create(&self, database: &Name, kind: EntryKind, request: &Value) -> Result<RestLoadResponse> {
        let route = format!("{}/{}", self.build_namespace_route(database).await?, get_resource_name(kind));
        self.send_with_delegation(Method::POST, &route, Some(request)).await?.parse_json()
    }

    /// Each request contains requirements and updates. Returns `None` for a multi-table transaction.
    pub async fn forward_commit(
        &self,
        kind: EntryKind,
        mut commits: Vec<(&Name, Value)>,
    ) -> Result<Option<RestLoadResponse>> {
        commits.iter_mut().for_each(|(name, request)| request["identifier"] = to_table_identifier(name));
        if let [(name, request)] = commits.as_slice() {
            let response = self
                .send_with_delegation(Method::POST, &self.build_table_route(name, kind).await?, Some(request))
                .await?;
            return response.parse_json().map(Some);
        }
        let changes: Vec<Value> = commits.into_iter().map(|(_, request)| request).collect();
        self.post_json("transactions/commit", json!({"table-changes": changes})).await.map(|()| None)
    }

    /// Forwards a request to a route under the table `name`. An empty response body yields null.
    pub async fn forward_table_request(
        &self,
        name: &Name,
        method: Method,
        segments: &[String],
        body: Option<&Value>,
    ) -> Result<Value> {
        let subpath =
            segments.iter().map(|segment| super::encode_path_segment(segment)).collect::<Result<Vec<_>>>()?.join("/");
        let response = self
            .send_with_delegation(
                method,
                &format!("{}/{subpath}", self.build_table_route(name, EntryKind::Table).await?),
                body,
            )
            .await?;
        if response.body.is_empty() { Ok(Value::Null) } else { response.parse_json() }
    }

    /// Forwards `request` to the signer named in the table's `config`, or else to the catalog's signing route.
    pub async fn forward_sign_request(&self, name: &Name, config: &Value, request: &Value) -> Result<Value> {
        let get_signer_property = async |key: &str| -> Result<Option<String>> {
            let keys = [format!("s3.signer.{key}"), format!("signer.{key}")];
            let table_value = keys.iter().find_map(|key| config[key].as_str().map(str::to_owned));
            Ok(table_value.or(self.client.get_property(&keys[0]).await?).or(self.client.get_property(&keys[1]).await?))
        };
        let base = get_signer_property("uri").await?.unwrap_or(self.client.get_base_url().await?);
        let has_sign_route = self
            .client
            .get_cached_config()
            .await?
            .supports_endpoint("POST /v1/{prefix}/namespaces/{namespace}/tables/{table}/sign");
        let url = match get_signer_property("endpoint").await? {
            Some(url) if url.contains("://") => url,
            None if has_sign_route => {
                self.client
                    .build_url(&format!("{}/sign", self.build_table_route(name, EntryKind::Table).await?))
                    .await?
            }
            path => format!(
                "{}/{}",
                base.trim_end_matches('/'),
                path.as_deref().unwrap_or("v1/aws/s3/sign").trim_start_matches('/')
            ),
        };
        // The table's `config` may contain a token that is scoped to signing.
        let token = config["token"].as_str().or(self.engine_token.as_deref());
        self.client
            .send_request(RestRequest { method: Method::POST, url, body: Some(request), headers: Vec::new(), token })
            .await?
            .parse_json()
    }
}
