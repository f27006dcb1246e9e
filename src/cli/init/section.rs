//! Renders a `[catalogs.NAME]` section of the configuration file.

use std::path::Path;

use toml::Value;

use crate::config::{self, DatabaseUrl};
use crate::domain::{Properties, Result};

/// The settings of one catalog. An empty string or collection is omitted from the output.
pub struct CatalogSection {
    pub name: String,
    pub kind: String,
    pub uri: String,
    pub warehouse: String,
    pub managed_locations: Vec<String>,
    pub properties: Properties,
}

impl CatalogSection {
    /// Resolves relative paths against `working_directory`, because the loader would resolve them against the
    /// configuration file's directory.
    pub fn render_toml(&self, working_directory: &Path) -> Result<String> {
        let is_bare_key = self.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let table_key = if is_bare_key { self.name.clone() } else { Value::from(self.name.as_str()).to_string() };
        let resolve_location = |text: &String| -> Result<String> {
            if text.starts_with("${") {
                Ok(text.clone())
            } else {
                Ok(config::parse_location(text, working_directory)?.to_string())
            }
        };
        let mut text = format!("\n[catalogs.{table_key}]\n{}", format_toml_entry("type", self.kind.as_str()));
        text.extend(
            (!self.uri.is_empty())
                .then(|| format_toml_entry("uri", resolve_database_url(&self.uri, working_directory))),
        );
        if !self.warehouse.is_empty() {
            text += &format_toml_entry(
                "warehouse",
                if self.kind == "rest" { self.warehouse.clone() } else { resolve_location(&self.warehouse)? },
            );
        }
        if !self.managed_locations.is_empty() {
            text += &format_toml_entry(
                "managed_locations",
                self.managed_locations.iter().map(resolve_location).collect::<Result<Vec<_>>>()?,
            );
        }
        if !self.properties.is_empty() {
            text += &format!("\n[catalogs.{table_key}.properties]\n");
            text.extend(
                self.properties
                    .iter()
                    .map(|(key, value)| format_toml_entry(&Value::from(key.as_str()).to_string(), value.as_str())),
            );
        }
        Ok(text)
    }
}

pub fn format_toml_entry(key: &str, value: impl Into<Value>) -> String {
    format!("{key} = {}\n", value.into())
}

pub fn resolve_database_url(url: &str, working_directory: &Path) -> String {
    match DatabaseUrl::parse(url, working_directory) {
        Ok(DatabaseUrl::Sqlite(path)) if !url.contains("${") => format!("sqlite:///{}", path.display()),
        _ => url.to_owned(),
    }
}
