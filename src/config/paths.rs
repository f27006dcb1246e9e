//! Default file locations, and resolution of user-supplied paths and locations.

use std::path::{Component, Path, PathBuf};

use directories::ProjectDirs;
use url::Url;

use crate::domain::{Error, Location, Result};

fn get_project_directories() -> Result<ProjectDirs> {
    ProjectDirs::from("", "", "lakebin")
        .ok_or_else(|| Error::invalid("there is no home directory; set HOME, or name the files in the configuration"))
}

pub fn get_default_config_path() -> Result<PathBuf> {
    Ok(get_project_directories()?.config_dir().join("config.toml"))
}

pub fn get_data_directory() -> Result<PathBuf> {
    Ok(get_project_directories()?.data_dir().to_owned())
}

/// Expands `~`, resolves a relative path against `base_directory`, and normalizes `..`.
pub fn resolve_path(text: &str, base_directory: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for component in base_directory.join(&*shellexpand::tilde(text)).components() {
        match component {
            Component::ParentDir => drop(path.pop()),
            other => path.push(other),
        }
    }
    path
}

/// Parses a user-supplied location: a URL or a path, possibly relative or with a trailing slash.
pub fn parse_location(text: &str, base_directory: &Path) -> Result<Location> {
    let text = text.trim();
    let has_scheme = text.split('/').next().is_some_and(|start| start.contains(':'));
    let localhost_path = text.strip_prefix("file://localhost").filter(|path| path.starts_with('/'));
    match localhost_path.or(text.strip_prefix("file://")).or(text.strip_prefix("file:")) {
        _ if text.is_empty() => Err(Error::invalid("a location is empty")),
        Some(path) => Location::from_path(&resolve_path(path, base_directory)),
        // Locations are displayed and written to table metadata, so they must not contain secrets.
        None if Url::parse(text).is_ok_and(|url| url.password().is_some() || text.contains("sig=")) => {
            Err(Error::invalid("a location cannot hold a key or a token; put that in the catalog's properties"))
        }
        None if text.contains("://") => text.trim_end_matches('/').parse(),
        // Treating a mistyped URL as a relative path would silently create a directory.
        None if has_scheme || shellexpand::tilde(text).starts_with('~') => Err(Error::invalid(format!(
            "{text} is neither a path, such as ./lake or ~/lake, nor a URL such as s3://lake"
        ))),
        None => Location::from_path(&resolve_path(text, base_directory)),
    }
}

/// Whether a REST catalog's `warehouse` is a location rather than a name.
pub fn is_location(text: &str) -> bool {
    text.trim().starts_with(['/', '~']) || text.contains(":/")
}
