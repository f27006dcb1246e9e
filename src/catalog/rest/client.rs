//! HTTP client for an Iceberg REST catalog: authentication, configuration and error mapping.

use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::config::RestConfig;
use crate::domain::{Error, ErrorKind, Name, Properties, Result};
use crate::net::{Http, HttpResponse, percent_encode};

/// Sends authenticated requests to one REST catalog, and caches its configuration and access token.
pub struct Client {
    pub catalog: String,
    pub config: RestConfig,
    properties: Properties,
    http: OnceCell<Http>,
    /// The access token and its renewal time. On a miss each caller fetches its own, so that none blocks another.
    token: Mutex<Option<(String, Option<Instant>)>>,
    settings: Mutex<Option<std::sync::Arc<ConfigResponse>>>,
}

/// The response to `GET /v1/config`.
#[derive(Deserialize)]
pub struct ConfigResponse {
    #[serde(default)]
    pub defaults: Properties,
    #[serde(default)]
    pub overrides: Properties,
    pub endpoints: Option<Vec<String>>,
}

impl ConfigResponse {
    /// A catalog that lists no endpoints supports only the spec's default set.
    pub fn supports_endpoint(&self, endpoint: &str) -> bool {
        self.endpoints.iter().flatten().any(|supported| supported == endpoint)
    }
}

/// One request to the catalog.
pub struct RestRequest<'a> {
    pub method: Method,
    pub url: String,
    pub body: Option<&'a Value>,
    pub headers: Vec<(&'a str, &'a str)>,
    /// The engine's token, which replaces lakebin's own.
    pub token: Option<&'a str>,
}

impl Client {
    pub fn new(catalog: &str, config: &RestConfig, properties: &Properties) -> Self {
        Self {
            catalog: catalog.into(),
            config: config.clone(),
            properties: properties.clone(),
            http: OnceCell::new(),
            token: Mutex::default(),
            settings: Mutex::default(),
        }
    }

    async fn get_http_client(&self) -> Result<&Http> {
        self.http.get_or_try_init(async || Http::new()).await
    }

    pub async fn fetch_config(&self, token: Option<&str>) -> Result<ConfigResponse> {
        let warehouse = self.config.warehouse.as_ref().map(|name| format!("?warehouse={}", percent_encode(name)));
        let url = format!("{}/v1/config{}", self.config.uri, warehouse.unwrap_or_default());
        self.send_request(RestRequest { method: Method::GET, url, body: None, headers: Vec::new(), token })
            .await?
            .parse_json()
    }

    pub async fn get_cached_config(&self) -> Result<std::sync::Arc<ConfigResponse>> {
        if let Some(settings) = self.settings.lock().clone() {
            return Ok(settings);
        }
        // Always `Failed`, so that a configuration error is not mistaken for an error about a table.
        let context = format!("cannot open the catalog {}", self.catalog);
        let settings = self.fetch_config(None).await.map_err(|error| Error::failed(error.context(context)))?;
        Ok(self.settings.lock().insert(settings.into()).clone())
    }

    pub async fn get_property(&self, key: &str) -> Result<Option<String>> {
        let settings = self.get_cached_config().await?;
        Ok([&settings.overrides, &self.properties, &settings.defaults]
            .iter()
            .find_map(|source| source.get(key))
            .cloned())
    }

    pub async fn get_base_url(&self) -> Result<String> {
        Ok(self.get_property("uri").await?.unwrap_or(self.config.uri.clone()).trim_end_matches('/').to_owned())
    }

    /// The URL of a route after `/v1/{prefix}/`.
    pub async fn build_url(&self, route: &str) -> Result<String> {
        let prefix = self.get_property("prefix").await?.filter(|prefix| !prefix.is_empty()).map(|prefix| prefix + "/");
        Ok(format!("{}/v1/{}{route}", self.get_base_url().await?, prefix.unwrap_or_default()))
    }

    pub async fn encode_namespace(&self, database: &Name) -> Result<String> {
        let separator = self.get_property("namespace-separator").await?.unwrap_or("%1F".into());
        Ok(database
            .levels()
            .iter()
            .map(|level| encode_path_segment(level))
            .collect::<Result<Vec<_>>>()?
            .join(&separator))
    }

    /// A status other than success or `Not Modified` is an error.
    pub async fn send_request(&self, request: RestRequest<'_>) -> Result<HttpResponse> {
        let mut response = self.send_once(&request).await?;
        // An unauthenticated request was not executed, so it is safe to retry with a new token.
        if matches!(response.status.as_u16(), 401 | 419)
            && request.token.is_none()
            && self.properties.contains_key("credential")
        {
            *self.token.lock() = None;
            response = self.send_once(&request).await?;
        }
        match response.status.is_success() || response.status == StatusCode::NOT_MODIFIED {
            true => Ok(response),
            false => Err(self.to_error(&response, request.token.is_some())),
        }
    }

    async fn send_once(&self, request: &RestRequest<'_>) -> Result<HttpResponse> {
        let token = if let Some(token) = request.token { Some(token.to_owned()) } else { self.get_own_token().await? };
        let bearer = token.map(|token| format!("Bearer {token}"));
        let configured_headers =
            self.properties.iter().filter_map(|(key, value)| Some((key.strip_prefix("header.")?, value.as_str())));
        // A bearer token takes precedence over a configured `Authorization` header.
        let configured_headers =
            configured_headers.filter(|(name, _)| bearer.is_none() || !name.eq_ignore_ascii_case("authorization"));
        let mut headers: Vec<_> = configured_headers.chain(request.headers.iter().copied()).collect();
        headers.extend(bearer.as_deref().map(|bearer| ("authorization", bearer)));
        headers.extend(request.body.map(|_| ("content-type", "application/json")));
        let body = request.body.map(Value::to_string).unwrap_or_default();
        let http_request = Http::build_request(request.method.clone(), &request.url, &headers, body)?;
        self.get_http_client().await?.send_with_retry(http_request, request.method == Method::GET).await
    }

    async fn get_own_token(&self) -> Result<Option<String>> {
        let Some(credential) = self.properties.get("credential") else {
            return Ok(self.properties.get("token").cloned());
        };
        let current =
            self.token.lock().clone().filter(|(_, renew_at)| renew_at.is_none_or(|time| Instant::now() < time));
        if let Some((token, _)) = current {
            return Ok(Some(token));
        }
        #[derive(Deserialize)]
        struct TokenResponse {
            access_token: String,
            /// Some issuers send it as a string.
            #[serde(default)]
            expires_in: Value,
        }
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let get_property = |key: &'static str| Some((key, self.properties.get(key)?.as_str()));
        let mut fields = vec![("grant_type", "client_credentials"), ("client_secret", secret)];
        fields.extend(
            [get_property("scope").unwrap_or(("scope", "catalog")), ("client_id", id)]
                .into_iter()
                .filter(|(_, value)| !value.is_empty()),
        );
        fields.extend(["audience", "resource"].into_iter().filter_map(get_property));
        let url = match get_property("oauth2-server-uri").map_or("v1/oauth/tokens", |(_, url)| url) {
            url if url.contains("://") => url.to_owned(),
            path => format!("{}/{}", self.config.uri, path.trim_start_matches('/')),
        };
        let token_request = async {
            self.get_http_client()
                .await?
                .send_with_retry(Http::build_form_request(&url, &fields)?, true)
                .await?
                .error_for_status()?
                .parse_json()
        };
        let token_response: TokenResponse = token_request
            .await
            .map_err(|error: Error| error.context(format!("cannot sign in to the catalog {}", self.catalog)))?;
        let lifetime = token_response.expires_in.to_string().trim_matches('"').parse::<u32>().ok();
        let renew_at = lifetime.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()).mul_f32(0.8));
        *self.token.lock() = Some((token_response.access_token.clone(), renew_at));
        Ok(Some(token_response.access_token))
    }

    /// A 404 maps to a not-found kind only with the catalog's error type: a proxy's 404 must not look like a dropped
    /// table.
    fn to_error(&self, response: &HttpResponse, is_engine_token: bool) -> Error {
        let error = response.parse_json::<Value>().map(|mut body| body["error"].take()).unwrap_or_default();
        let [kind, message] = ["type", "message"].map(|field| error[field].as_str().unwrap_or_default());
        let type_contains = |text: &str| kind.contains(text);
        let kind = match response.status.as_u16() {
            404 if type_contains("Table") => ErrorKind::NoSuchTable,
            404 if type_contains("View") => ErrorKind::NoSuchView,
            404 if type_contains("Namespace") => ErrorKind::NoSuchDatabase,
            404 if kind == "NotFoundException" => ErrorKind::NoSuchFile,
            400 | 409 if type_contains("NotEmpty") => ErrorKind::DatabaseNotEmpty,
            409 if type_contains("AlreadyExists") => ErrorKind::NameTaken,
            409 => ErrorKind::Conflict,
            401 | 419 if is_engine_token => ErrorKind::Unauthenticated,
            403 => ErrorKind::Forbidden,
            400 | 406 | 422 => ErrorKind::Invalid,
            _ => ErrorKind::Failed,
        };
        kind.with_cause(
            format!("the catalog {} answered {}: {message}", self.catalog, response.status)
                .trim_end_matches([':', ' ']),
        )
    }
}

/// Percent-encodes `name`. Rejects `.` and `..`, which would resolve to another route.
pub fn encode_path_segment(name: &str) -> Result<String> {
    match name {
        "" | "." | ".." => Err(Error::invalid(format!("a REST catalog cannot hold the name {name:?}"))),
        _ => Ok(percent_encode(name)),
    }
}
