//! Imports catalogs from a `.pyiceberg.yaml`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_yaml_ng::Value;

use crate::domain::{Error, Properties, Result};

/// Replaces each scalar in a parsed value with its source text, in a second pass over the same document.
/// PyIceberg reads every scalar as a string, so `0x1F` is not the number 31.
struct SourceText<'a>(&'a mut Value);

impl<'de> DeserializeSeed<'de> for SourceText<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.0 {
            Value::Mapping(_) => deserializer.deserialize_map(self),
            Value::Bool(_) | Value::Number(_) => String::deserialize(deserializer).map(|text| *self.0 = text.into()),
            _ => IgnoredAny::deserialize(deserializer).map(drop),
        }
    }
}

impl<'de> Visitor<'de> for SourceText<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<(), A::Error> {
        let Value::Mapping(mapping) = self.0 else { return Ok(()) };
        for (_, mut value) in std::mem::take(mapping) {
            let key: String = source.next_key()?.unwrap_or_default();
            source.next_value_seed(SourceText(&mut value))?;
            mapping.insert(key.into(), value);
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct PyIcebergConfig {
    #[serde(default)]
    catalog: BTreeMap<String, Value>,
}

fn parse_yaml(text: &str) -> serde_yaml_ng::Result<PyIcebergConfig> {
    let mut document: Value = serde_yaml_ng::from_str(text)?;
    SourceText(&mut document).deserialize(serde_yaml_ng::Deserializer::from_str(text))?;
    serde_yaml_ng::from_value(document)
}

/// Returns the properties of each catalog, with nested keys joined by dots.
pub fn read_pyiceberg_config(path: &Path) -> Result<BTreeMap<String, Properties>> {
    let import_error = |reason: String| Error::invalid(format!("cannot import {}: {reason}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| import_error(error.to_string()))?;
    // The YAML error message may quote a secret.
    let file = parse_yaml(text.trim_start_matches('\u{feff}')).map_err(|error| {
        import_error(format!("line {} is not PyIceberg's YAML", error.location().map_or(1, |location| location.line())))
    })?;
    match file.catalog.is_empty() {
        true => Err(import_error("it has no catalogs".into())),
        false => Ok(file
            .catalog
            .into_iter()
            .map(|(name, properties)| {
                (name, normalize_oauth_properties(flatten_value("", properties).into_iter().collect()))
            })
            .collect()),
    }
}

/// Converts the newer `auth` section to the properties that all Iceberg clients support.
fn normalize_oauth_properties(mut properties: Properties) -> Properties {
    let mut take = |key: &str| properties.remove(&format!("auth.oauth2.{key}"));
    let credential = take("client_id").zip(take("client_secret")).map(|(id, secret)| format!("{id}:{secret}"));
    let standard_properties =
        [("credential", credential), ("oauth2-server-uri", take("token_url")), ("scope", take("scope"))];
    properties.extend(standard_properties.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    properties.retain(|key, value| {
        !key.starts_with("auth.oauth2.") && (key != "auth.type" || !["oauth2", "noop"].contains(&value.as_str()))
    });
    properties
}

fn flatten_value(key: &str, value: Value) -> Vec<(String, String)> {
    let text = match value {
        Value::Mapping(inner) => {
            let join =
                |name: Value| format!("{key}.{}", name.as_str().unwrap_or_default()).trim_start_matches('.').to_owned();
            return inner.into_iter().flat_map(|(name, value)| flatten_value(&join(name), value)).collect();
        }
        Value::String(text) => text,

        _ => return Vec::new(),
    };
    vec![(key.to_owned(), text)]
}
