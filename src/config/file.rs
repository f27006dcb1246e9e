//! Parses and validates the configuration file into a [`Config`].

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{CatalogConfig, CatalogKind, Config, DatabaseUrl, RestConfig, ServerConfig, TrashMode, paths};
use crate::domain::{Error, Period, Properties, Result};

/// S3 Standard's first tier in us-east-1, in dollars.
const DEFAULT_PRICE_PER_GIB_MONTH: f64 = 0.023;

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawConfig {
    state: Option<Spanned<String>>,
    #[serde(default)]
    catalogs: BTreeMap<Spanned<String>, RawCatalog>,
    #[serde(default)]
    server: ServerConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum CatalogType {
    Sql,
    Rest,
    Glue,
    Delta,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawCatalog {
    #[serde(rename = "type")]
    kind: Option<CatalogType>,
    uri: Option<String>,
    warehouse: Option<String>,
    token: Option<String>,
    credential: Option<String>,
    scope: Option<String>,
    #[serde(rename = "oauth2-server-uri")]
    oauth2_server_uri: Option<String>,
    #[serde(default)]
    forward_token: bool,
    sync_every: Option<Period>,
    managed_locations: Option<Vec<String>>,
    #[serde(default)]
    trash: TrashMode,
    trash_location: Option<String>,
    price_per_gib_month: Option<f64>,
    #[serde(default)]
    honor_purge: bool,
    #[serde(default)]
    properties: toml::Table,
    #[serde(default)]
    identities: BTreeMap<String, toml::Table>,
}

pub fn parse_config(text: &str, base_directory: &Path, environment: Environment) -> Result<Config> {
    // The `Display` of a TOML error quotes the line, which may contain a password.
    let to_error =
        |error: toml::de::Error| build_line_error(text, error.span().map_or(0, |span| span.start), error.message());
    let mut table = DeTable::parse(text).map_err(to_error)?;
    for (_, value) in table.get_mut().iter_mut() {
        expand_variables(value, text, environment)?;
    }
    let mut file = RawConfig::deserialize(toml::de::Deserializer::from(table)).map_err(to_error)?;

    if let Some(tls) = &mut file.server.tls {
        for path in [&mut tls.certificate, &mut tls.key] {
            *path = paths::resolve_path(&path.to_string_lossy(), base_directory);
        }
    }
    let catalogs = file.catalogs.into_iter().map(|(name, catalog)| {
        let to_error = |error| build_line_error(text, name.span().start, &format!("[catalogs.{name}]: {error}"));
        Ok((name.to_string(), catalog.into_config(name.get_ref(), base_directory).map_err(to_error)?))
    });
    let state_offset = file.state.as_ref().map_or(0, |state| state.span().start);
    Ok(Config {
        state: resolve_database_url(file.state.map(Spanned::into_inner), "state.db", base_directory)
            .map_err(|error| build_line_error(text, state_offset, &format!("state: {error}")))?,
        catalogs: catalogs.collect::<Result<_>>()?,
        server: file.server,
    })
}

impl RawCatalog {
    fn into_config(self, name: &str, base_directory: &Path) -> Result<CatalogConfig> {
        let is_http = |uri: &String| uri.starts_with("http://") || uri.starts_with("https://");
        let kind = match (self.kind, self.uri.map(|uri| uri.trim().to_owned())) {
            (Some(CatalogType::Delta), Some(_)) => {
                return Err(Error::invalid(
                    "a Delta catalog has no uri; its tables are the directories in its warehouse",
                ));
            }
            (Some(CatalogType::Delta), None) => CatalogKind::Delta,
            (Some(CatalogType::Glue), Some(_)) => {
                return Err(Error::invalid(
                    "a Glue catalog has no uri; set glue.region or glue.endpoint in its properties",
                ));
            }
            (Some(CatalogType::Glue), None) => CatalogKind::Glue,
            (Some(CatalogType::Rest) | None, Some(uri)) if is_http(&uri) => {
                let uri = uri.trim_end_matches('/').trim_end_matches("/v1").to_owned();
                CatalogKind::Rest(RestConfig {
                    uri,
                    warehouse: self.warehouse.clone(),
                    forward_token: self.forward_token,
                })
            }
            (Some(CatalogType::Rest), _) => {
                return Err(Error::invalid("a REST catalog needs a uri that starts with http:// or https://"));
            }
            (_, uri) => CatalogKind::Sql(resolve_database_url(uri, "catalog.db", base_directory)?),
        };
        let parse_location = |text: &String| paths::parse_location(text, base_directory);
        let warehouse = match (&kind, &self.warehouse) {
            (CatalogKind::Rest(_), name) if !name.as_ref().is_some_and(|text| paths::is_location(text)) => {
                let message = "its warehouse is not a location, so lakebin cannot tell where it may delete files or keep its trash; set managed_locations = [\"s3://bucket/prefix\"]";
                parse_location(self.managed_locations.iter().flatten().next().ok_or_else(|| Error::invalid(message))?)?
            }
            (_, Some(text)) => parse_location(text)?,
            (_, None) => return Err(Error::invalid("it needs a warehouse")),
        };
        let auth_properties = [
            ("token", self.token),
            ("credential", self.credential),
            ("scope", self.scope),
            ("oauth2-server-uri", self.oauth2_server_uri),
        ];
        let mut properties = flatten_table("", self.properties);
        properties.extend(auth_properties.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        // A sync costs one query on a SQL catalog, but one request per table or page on the others.
        let sync_every =
            self.sync_every.unwrap_or(Period::minutes(if matches!(kind, CatalogKind::Sql(_)) { 1 } else { 5 }));
        let price = self.price_per_gib_month.unwrap_or(DEFAULT_PRICE_PER_GIB_MONTH);
        if !(price.is_finite() && price >= 0.0) {
            return Err(Error::invalid("price_per_gib_month must be zero or more"));
        }

        Ok(CatalogConfig {
            name: name.to_owned(),
            kind,
            managed_locations: match self.managed_locations {
                Some(texts) => texts.iter().map(parse_location).collect::<Result<_>>()?,
                None => vec![warehouse.clone()],
            },
            warehouse,
            trash: self.trash,
            trash_location: self.trash_location.as_ref().map(parse_location).transpose()?,
            price_per_gib_month: price,
            honor_purge: self.honor_purge,
            sync_interval: sync_every,
            properties,
            identities: self.identities.into_iter().map(|(name, table)| (name, flatten_table("", table))).collect(),
        })
    }
}

fn resolve_database_url(url: Option<String>, default_file: &str, base_directory: &Path) -> Result<DatabaseUrl> {
    match url {
        Some(url) => DatabaseUrl::parse(&url, base_directory),
        None => Ok(DatabaseUrl::Sqlite(paths::get_data_directory()?.join(default_file))),
    }
}

/// Converts nested tables to dotted keys, so that an unquoted `s3.endpoint` equals the quoted key.
fn flatten_table(prefix: &str, table: toml::Table) -> Properties {
    let pairs = table.into_iter().flat_map(|(key, value)| match value {
        toml::Value::Table(inner) => flatten_table(&format!("{prefix}{key}."), inner),
        value => [(format!("{prefix}{key}"), value.as_str().map_or_else(|| value.to_string(), str::to_owned))].into(),
    });
    pairs.collect()
}

/// Replaces `${VAR}` in every string. A bare `$` is preserved, since passwords may contain one.
fn expand_variables(value: &mut Spanned<DeValue>, text: &str, environment: Environment) -> Result<()> {
    let offset = value.span().start;
    match value.get_mut() {
        DeValue::String(string) => {
            let mut fragments = string.split("${");
            let mut expanded = fragments.next().unwrap_or_default().to_owned();
            for fragment in fragments {
                let (name, rest) =
                    fragment.split_once('}').ok_or_else(|| build_line_error(text, offset, "`${` is not closed"))?;
                let unset_error =
                    || build_line_error(text, offset, &format!("the environment variable {name} is not set"));
                expanded.extend([environment(name).ok_or_else(unset_error)?.as_str(), rest]);
            }
            *string = expanded.into();
            Ok(())
        }
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| expand_variables(item, text, environment)),
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| expand_variables(item, text, environment)),
        _ => Ok(()),
    }
}

fn build_line_error(text: &str, offset: usize, message: &str) -> Error {
    let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    Error::invalid(format!("line {line}: {message}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: &str) -> Result<Config> {
        parse_config(text, Path::new("/etc/lakebin"), &|name| (name != "UNSET").then(|| format!("<{name}>")))
    }

    #[test]
    fn example_config_parses_with_all_optional_keys() {
        let example = include_str!("../../config.example.toml");
        assert!(parse_text(example).is_ok());
        let config = parse_text(&example.replace("\n#~ ", "\n")).unwrap();
        let catalog = &config.catalogs["prod"];
        assert_eq!(catalog.properties["s3.secret-access-key"], "<S3_SECRET>");
        assert!(catalog.trash_location.is_some());
        assert!(config.server.tls.is_some() && config.server.oidc.is_some() && config.server.webhook.is_some());
    }

    #[test]
    fn parses_bom_crlf_and_relative_paths() {
        let text = "\u{feff}[catalogs.a]\r\nuri = 'sqlite:///c.db'\r\nwarehouse = './wh/'\r\n[catalogs.a.properties]\r\ns3.region = 'x$y'\r\ns3.path-style-access = true\r\n";
        let catalog = &parse_text(text).unwrap().catalogs["a"];
        assert_eq!(catalog.warehouse.as_str(), "file:///etc/lakebin/wh");
        assert!(matches!(&catalog.kind, CatalogKind::Sql(url) if url.to_string() == "/etc/lakebin/c.db"));
        assert_eq!(catalog.properties["s3.region"], "x$y");
        assert_eq!(catalog.properties["s3.path-style-access"], "true");
    }

    #[test]
    fn errors_report_line_number_without_line_content() {
        for (text, expected) in [
            ("[catalogs.a]\nwarehouse = '/w'\nurl = 'postgres://u:hunter2@h/d'", "line 3: unknown field `url`"),
            ("\nstate = 'postgres://u:hunter2@h/${UNSET}'", "line 2: the environment variable UNSET is not set"),
            ("state = 'mysql://u:hunter2@h/d'", "line 1: state: "),
            ("\n[catalogs.a]\nwarehouse = 'hdfs://n/w'", "line 2: [catalogs.a]: "),
            ("[catalogs.a]\ntype = 'hive'", "line 2: unknown variant `hive`"),
        ] {
            let message = parse_text(text).err().unwrap().to_string();
            assert!(message.starts_with(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
