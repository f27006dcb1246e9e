//! The configuration file. `config.example.toml` documents every key.

mod database_url;
mod file;
mod paths;
mod pyiceberg;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use database_url::DatabaseUrl;
pub use paths::{get_data_directory, get_default_config_path, is_location, parse_location, resolve_path};
pub use pyiceberg::read_pyiceberg_config;
use serde::Deserialize;

use crate::domain::{Access, Error, Location, Name, Pattern, Period, Properties, Result};

/// The validated configuration. Types that contain secrets do not implement `Debug`, so that none is logged.
#[derive(Clone)]
pub struct Config {
    pub state: DatabaseUrl,
    pub catalogs: BTreeMap<String, CatalogConfig>,
    pub server: ServerConfig,
}

/// The settings of one catalog. All locations are absolute.
#[derive(Clone)]
pub struct CatalogConfig {
    pub name: String,
    pub kind: CatalogKind,
    pub warehouse: Location,
    pub managed_locations: Vec<Location>,
    pub trash: TrashMode,
    pub trash_location: Option<Location>,
    pub price_per_gib_month: f64,
    pub honor_purge: bool,
    pub sync_interval: Period,
    pub properties: Properties,
    /// Named alternative storage properties, which optimizers can use.
    pub identities: BTreeMap<String, Properties>,
}

/// The catalog back end and its connection settings.
#[derive(Clone)]
pub enum CatalogKind {
    Sql(DatabaseUrl),
    Rest(RestConfig),
    Glue,
    Delta,
}

/// The connection settings of a REST catalog. Its credentials are in [`CatalogConfig::properties`].
#[derive(Clone)]
pub struct RestConfig {
    pub uri: String,
    /// The `warehouse` parameter of `GET /v1/config`: a name or a location.
    pub warehouse: Option<String>,
    pub forward_token: bool,
}

/// Which files of a dropped table move to the trash directory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrashMode {
    /// Only the metadata files.
    #[default]
    Metadata,
    /// All files.
    Move,
}

/// The `[server]` section.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerConfig {
    pub tls: Option<TlsConfig>,
    pub oidc: Option<OidcConfig>,
    pub webhook: Option<WebhookConfig>,
}

/// The PEM files of the server's certificate and private key.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// The OpenID Connect issuer whose tokens the server accepts, and the mapping from groups to grants.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcConfig {
    pub issuer: String,
    pub audience: String,
    pub user_claim: Option<String>,
    pub groups_claim: Option<String>,
    #[serde(default)]
    pub admin_groups: Vec<String>,
    /// For each group, its access to each database.
    #[serde(default)]
    pub groups: BTreeMap<String, BTreeMap<Name, Access>>,
}

/// The URL that receives events, and the name patterns whose events are not sent.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    pub url: String,
    #[serde(default)]
    pub mute: Vec<Pattern>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let text = std::fs::read_to_string(path).map_err(Error::invalid)?;
            Self::parse(&text, std::path::absolute(path)?.parent().unwrap_or(Path::new("/")))
        };
        read().map_err(|error| error.context(format!("cannot use the configuration {}", path.display())))
    }

    /// Relative paths in `text` are resolved against `base_directory`.
    pub fn parse(text: &str, base_directory: &Path) -> Result<Self> {
        file::parse_config(text, base_directory, &|name| std::env::var(name).ok())
    }
}

impl CatalogConfig {
    /// The trash directory for a table at `location`. By default it is in the same managed location, so that a move is
    /// a rename.
    pub fn get_trash_directory(&self, location: &Location) -> Location {
        let managed_root = self.managed_locations.iter().find(|root| root.contains(location));
        self.trash_location.clone().unwrap_or_else(|| managed_root.unwrap_or(&self.warehouse).join(".Trash"))
    }

    pub fn list_trash_directories(&self) -> Vec<Location> {
        let roots = self.managed_locations.iter().chain([&self.warehouse]);
        Location::remove_nested(roots.map(|root| root.join(".Trash")).chain(self.trash_location.clone()))
    }
}
