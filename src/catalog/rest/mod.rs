//! An upstream Iceberg REST catalog, such as Polaris, Lakekeeper or Nessie.

mod client;
mod forwarding;
mod hidden_namespace;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use client::{Client, RestRequest, encode_path_segment};
pub use forwarding::RestLoadResponse;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use moka::sync::Cache;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::{Catalog, Pointer, PointerSwap, build_already_exists_error, list_until_stable};
use crate::config::RestConfig;
use crate::domain::{EntryKind, Error, ErrorKind, Name, Properties, Result};
use crate::net::{HttpResponse, percent_encode};

const HIDDEN_NAMESPACE: &str = "lakebin_bin";
const CONCURRENT_REQUESTS: usize = 16;

/// The most recently loaded pointer of a table, with its ETag.
type CachedPointer = (Pointer, Option<String>);

/// A handle to a REST catalog. Clones share the client and the pointer cache, and may differ in credentials.
#[derive(Clone)]
pub struct RestCatalog {
    client: Arc<Client>,
    /// Unbounded, because it is the only source of a table's metadata location once the catalog cannot read that file.
    pointer_cache: Cache<Name, CachedPointer>,
    /// The requesting engine's token, if the catalog authorizes the request itself.
    engine_token: Option<String>,
    /// That engine's `X-Iceberg-Access-Delegation` header.
    access_delegation: Option<String>,
}

fn is_not_found(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::NoSuchTable | ErrorKind::NoSuchView | ErrorKind::NoSuchDatabase)
}

fn ignore_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if is_not_found(&error) { Ok(None) } else { Err(error) })
}

fn get_resource_name(kind: EntryKind) -> &'static str {
    if kind == EntryKind::View { "views" } else { "tables" }
}

fn to_table_identifier(name: &Name) -> Value {
    json!({"namespace": name.parent().levels(), "name": name.leaf()})
}

fn is_hidden(name: &Name) -> bool {
    name.levels().first().is_some_and(|level| level.eq_ignore_ascii_case(HIDDEN_NAMESPACE))
}

impl RestCatalog {
    pub fn new(name: &str, config: &RestConfig, properties: &Properties) -> Self {
        Self {
            client: Arc::new(Client::new(name, config, properties)),
            pointer_cache: Cache::builder().build(),
            engine_token: None,
            access_delegation: None,
        }
    }

    /// A handle that uses lakebin's own credentials, for internal operations.
    fn with_own_credentials(&self) -> Self {
        self.with_engine_credentials(None, None)
    }

    async fn send_request(
        &self,
        method: Method,
        route: &str,
        body: Option<&Value>,
        headers: Vec<(&str, &str)>,
    ) -> Result<HttpResponse> {
        self.client
            .send_request(RestRequest {
                method,
                url: self.client.build_url(route).await?,
                body,
                headers,
                token: self.engine_token.as_deref(),
            })
            .await
    }

    async fn post_json(&self, route: &str, body: Value) -> Result<()> {
        self.send_request(Method::POST, route, Some(&body), Vec::new()).await.map(drop)
    }

    async fn build_namespace_route(&self, database: &Name) -> Result<String> {
        Ok(format!("namespaces/{}", self.client.encode_namespace(database).await?))
    }

    async fn build_table_route(&self, name: &Name, kind: EntryKind) -> Result<String> {
        Ok(format!(
            "{}/{}/{}",
            self.build_namespace_route(&name.parent()).await?,
            get_resource_name(kind),
            encode_path_segment(name.leaf())?
        ))
    }

    async fn list_supported_kinds(&self) -> Result<Vec<EntryKind>> {
        let has_views =
            self.client.get_cached_config().await?.supports_endpoint("GET /v1/{prefix}/namespaces/{namespace}/views");
        Ok([EntryKind::Table].into_iter().chain(has_views.then_some(EntryKind::View)).collect())
    }

    /// The items of every page. `route` ends in `?` or `&`.
    async fn fetch_all_pages(&self, route: &str, field: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        let mut token = String::new();
        loop {
            let response = self
                .send_request(Method::GET, &format!("{route}pageToken={}", percent_encode(&token)), None, Vec::new())
                .await;
            let Some(mut page) =
                ignore_not_found(response)?.map(|response| response.parse_json::<Value>()).transpose()?
            else {
                return Ok(items);
            };
            let listed =
                page.get_mut(field).ok_or_else(|| Error::failed(format!("the catalog's listing has no {field}")))?;
            items.append(listed.as_array_mut().unwrap_or(&mut Vec::new()));
            match page["next-page-token"].as_str().filter(|next| !next.is_empty()) {
                Some(next) if next == token => {
                    return Err(Error::failed("the catalog's listing goes round in circles"));
                }
                Some(next) => token = next.into(),
                None => return Ok(items),
            }
        }
    }

    async fn list_database_names(&self) -> Result<Vec<Name>> {
        let list_children = async |parent: Name| -> Result<Vec<Name>> {
            let route = match parent.levels() {
                [] => "namespaces?".into(),
                _ => format!("namespaces?parent={}&", self.client.encode_namespace(&parent).await?),
            };
            let levels: Vec<Vec<String>> =
                serde_json::from_value(self.fetch_all_pages(&route, "namespaces").await?.into())?;
            let names = levels.into_iter().map(|levels| Name::new(parent.catalog(), levels));
            // A catalog with one level of namespaces ignores the parent.
            Ok(names.filter(|name| parent.contains(name) && *name != parent && !is_hidden(name)).collect())
        };
        let mut visited = BTreeSet::new();
        let mut level = vec![Name::of_catalog(&self.client.catalog)];
        while !level.is_empty() {
            let listings: Vec<_> = level.into_iter().map(list_children).collect();
            level = stream::iter(listings).buffer_unordered(CONCURRENT_REQUESTS).try_concat().await?;
            level.retain(|name| visited.insert(name.clone()));
        }
        Ok(visited.into_iter().collect())
    }

    async fn list_table_names(&self, database: Option<&Name>) -> Result<Vec<(Name, EntryKind)>> {
        let databases =
            if let Some(database) = database { vec![database.clone()] } else { self.list_database_names().await? };
        let list_database = async |database: Name| -> Result<Vec<(Name, EntryKind)>> {
            let mut names = Vec::new();
            for kind in self.list_supported_kinds().await? {
                let identifiers = self
                    .fetch_all_pages(
                        &format!("{}/{}?", self.build_namespace_route(&database).await?, get_resource_name(kind)),
                        "identifiers",
                    )
                    .await?;
                names.extend(
                    identifiers.iter().filter_map(|table| Some((database.child(table["name"].as_str()?), kind))),
                );
            }
            Ok(names)
        };
        let listings: Vec<_> = databases.into_iter().filter(|name| !is_hidden(name)).map(list_database).collect();
        let mut names = stream::iter(listings).buffer_unordered(CONCURRENT_REQUESTS).try_concat().await?;
        names.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(names)
    }

    fn build_pointer(name: &Name, kind: EntryKind, metadata: String) -> Pointer {
        let hidden_name = format!("t_{:032x}", xxh3_128(format!("{name} {metadata}").as_bytes()));
        Pointer { catalog_record: Some(hidden_name), ..Pointer::from_text(name, kind, metadata) }
    }

    fn get_hidden_name(&self, pointer: &Pointer) -> Option<Name> {
        Some(Name::new(&self.client.catalog, [HIDDEN_NAMESPACE, pointer.catalog_record.as_deref()?]))
    }

    async fn load_by_kind(&self, name: &Name, kind: EntryKind) -> Result<Option<Pointer>> {
        let cached = self.pointer_cache.get(name).filter(|(pointer, _)| pointer.kind == kind);
        let headers = cached.iter().filter_map(|(_, etag)| Some(("if-none-match", etag.as_deref()?))).collect();
        let query = if kind == EntryKind::View { "" } else { "?snapshots=refs" };
        let response = match self
            .send_request(Method::GET, &(self.build_table_route(name, kind).await? + query), None, headers)
            .await
        {
            // The catalog cannot read the metadata file, and its error does not include the location.
            Err(error) if error.is(ErrorKind::NoSuchFile) => {
                return Ok(Some(cached.map_or(Self::build_pointer(name, kind, String::new()), |cached| cached.0)));
            }
            Err(error) if is_not_found(&error) => {
                if cached.is_some() {
                    self.pointer_cache.invalidate(name);
                }
                return Ok(None);
            }
            response => Some(response?).filter(|response| response.status != StatusCode::NOT_MODIFIED),
        };
        let Some(response) = response else { return Ok(cached.map(|(pointer, _)| pointer)) };
        let loaded: RestLoadResponse = response.parse_json()?;
        let pointer = Pointer {
            gc_disabled: loaded.is_gc_disabled()?,
            ..Self::build_pointer(name, kind, loaded.metadata_location.unwrap_or_default())
        };
        self.pointer_cache.insert(name.clone(), (pointer.clone(), response.get_header("etag").map(str::to_owned)));
        Ok(Some(pointer))
    }

    /// A table that fails to load gets a pointer without a metadata location, so that the listing does not fail.
    async fn load_all(&self, names: Vec<(Name, EntryKind)>, use_cache: bool) -> Vec<Pointer> {
        let load = async |(name, kind): (Name, EntryKind)| {
            let cached = self.pointer_cache.get(&name).filter(|_| use_cache).map(|(pointer, _)| pointer);
            let loaded = if cached.is_some() { Ok(cached) } else { self.load_by_kind(&name, kind).await };
            loaded.unwrap_or_else(|_| Some(Self::build_pointer(&name, kind, String::new())))
        };
        let loads: Vec<_> = names.into_iter().map(load).collect();
        stream::iter(loads).buffered(CONCURRENT_REQUESTS).filter_map(std::future::ready).collect().await
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    fn as_rest_catalog(&self) -> Option<&RestCatalog> {
        Some(self)
    }

    async fn ping(&self) -> Result<()> {
        self.client.fetch_config(None).await.map(drop)
    }

    async fn list_databases(&self) -> Result<Vec<(Name, Properties)>> {
        let load = async |name: Name| match self.load_database(&name).await {
            Err(error) if error.is(ErrorKind::Forbidden) => Ok(Some((name, Properties::new()))),
            loaded => loaded.map(|properties| Some((name, properties?))),
        };
        let loads: Vec<_> = self.list_database_names().await?.into_iter().map(load).collect();
        stream::iter(loads)
            .buffered(CONCURRENT_REQUESTS)
            .try_filter_map(async |database| Ok(database))
            .try_collect()
            .await
    }

    async fn load_database(&self, name: &Name) -> Result<Option<Properties>> {
        let response = ignore_not_found(
            self.send_request(Method::GET, &self.build_namespace_route(name).await?, None, Vec::new()).await,
        )?;
        let Some(response) = response.filter(|_| !is_hidden(name)) else { return Ok(None) };
        Ok(Some(
            serde_json::from_value::<Option<_>>(response.parse_json::<Value>()?["properties"].take())?
                .unwrap_or_default(),
        ))
    }

    async fn create_database(&self, name: &Name, properties: &Properties) -> Result<()> {
        if is_hidden(name) {
            return Err(build_already_exists_error(name));
        }
        self.post_json("namespaces", json!({"namespace": name.levels(), "properties": properties})).await
    }

    async fn update_database(&self, name: &Name, set: &Properties, remove: &[String]) -> Result<()> {
        self.post_json(
            &format!("{}/properties", self.build_namespace_route(name).await?),
            json!({"updates": set, "removals": remove}),
        )
        .await
    }

    async fn set_property_if_absent(&self, database: &Name, key: &str, value: &str) -> Result<()> {
        match self.load_database(database).await? {
            Some(properties) if !properties.contains_key(key) => {
                self.with_own_credentials().update_database(database, &[(key.into(), value.into())].into(), &[]).await
            }
            _ => Ok(()),
        }
    }

    async fn remove_database(&self, name: &Name) -> Result<()> {
        self.send_request(Method::DELETE, &self.build_namespace_route(name).await?, None, Vec::new()).await.map(drop)
    }

    async fn list_tables(&self, database: Option<&Name>) -> Result<Vec<Pointer>> {
        let listing = async { Ok(self.load_all(self.list_table_names(database).await?, false).await) };
        list_until_stable(self, listing, async || {
            Ok(self.list_table_names(database).await?.into_iter().map(|(name, _)| name).collect())
        })
        .await
    }

    async fn list_tables_cached(&self, database: Option<&Name>) -> Result<Vec<Pointer>> {
        Ok(self.load_all(self.list_table_names(database).await?, true).await)
    }

    async fn load_table(&self, name: &Name) -> Result<Option<Pointer>> {
        for kind in self.list_supported_kinds().await?.into_iter().filter(|_| !is_hidden(name)) {
            if let Some(pointer) = self.load_by_kind(name, kind).await? {
                return Ok(Some(pointer));
            }
        }
        Ok(None)
    }

    async fn commit_swaps(&self, swaps: &[PointerSwap]) -> Result<()> {
        match super::expect_single_swap(swaps)? {
            PointerSwap { from: Some(from), to } => self.replace_pointer(from, to).await,
            PointerSwap { from: None, to } => self.register_or_unhide(to).await,
        }
    }

    async fn rename_table(&self, from: &Pointer, to: &Name) -> Result<()> {
        self.send_rename(from.kind, &from.name, to).await
    }

    async fn remove_if_unchanged(&self, pointer: &Pointer) -> Result<bool> {
        self.hide_table(pointer).await
    }

    async fn drop_hidden_table(&self, pointer: &Pointer) -> Result<()> {
        let Some(hidden) = self.get_hidden_name(pointer) else { return Ok(()) };
        self.with_own_credentials().drop_without_purge(&hidden, pointer.kind).await
    }
}
