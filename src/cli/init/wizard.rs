//! Resolves the catalogs to add from the flags, interactive prompts and PyIceberg's configuration.

use std::path::Path;

use super::section::CatalogSection;
use super::{CATALOG_TYPES, InitArguments};
use crate::cli::{output, prompt};
use crate::config;
use crate::domain::{Confirmation, Error, Properties, Result, Retention};
use crate::service::Session;
use crate::service::recycle_bin::Configure;

const PYICEBERG_FILE_NAME: &str = ".pyiceberg.yaml";

/// Resolves each setting from its flag, then from a prompt if `is_interactive`, then from its default.
pub struct InitWizard {
    pub arguments: InitArguments,
    /// The names of the catalogs that are already in the configuration file.
    pub configured_catalogs: Vec<String>,
    pub is_interactive: bool,
}

impl InitWizard {
    fn resolve_setting(&self, flag_value: &Option<String>, prompt_text: &str, default: &str) -> Result<String> {
        match flag_value {
            None if self.is_interactive => prompt::read_line(prompt_text, default),
            flag_value => Ok(flag_value.clone().unwrap_or_else(|| default.to_owned())),
        }
    }

    pub fn resolve_sections(&self) -> Result<Vec<CatalogSection>> {
        let arguments = &self.arguments;
        // The same search path as PyIceberg's.
        let directories = [std::env::var("PYICEBERG_HOME").unwrap_or("~".into()), "~".into(), ".".into()];
        let default_file = directories
            .iter()
            .map(|directory| config::resolve_path(directory, Path::new(".")).join(PYICEBERG_FILE_NAME))
            .find(|file| file.exists());
        let has_no_catalog_flags = arguments.uri.is_none() && arguments.kind.is_none() && arguments.warehouse.is_none();
        let import_file = match (&arguments.from_pyiceberg, default_file) {
            (Some(flag_value), default_file) => {
                Some(flag_value.clone().or(default_file).unwrap_or(PYICEBERG_FILE_NAME.into()))
            }
            (None, Some(file)) if self.is_interactive && has_no_catalog_flags && !self.are_all_configured(&file) => {
                prompt::read_yes_no(&format!("Take the catalogs from {}?", file.display()), true)?.then_some(file)
            }
            (None, _) => None,
        };
        let sections = import_file.map_or_else(
            || self.resolve_single_section().map(|section| vec![section]),
            |file| self.import_catalogs(&file),
        )?;
        let is_only_catalog = sections.len() == 1;
        sections.into_iter().map(|section| self.complete_section(section, is_only_catalog)).collect()
    }

    fn are_all_configured(&self, pyiceberg_file: &Path) -> bool {
        config::read_pyiceberg_config(pyiceberg_file)
            .is_ok_and(|catalogs| catalogs.iter().all(|(name, _)| self.configured_catalogs.contains(name)))
    }

    fn resolve_single_section(&self) -> Result<CatalogSection> {
        let arguments = &self.arguments;
        let name = self.resolve_setting(
            &arguments.catalog,
            "Catalog name (for an existing catalog, the one that its clients use)",
            "default",
        )?;
        let prompt_text = "Type (sql, rest or glue for Iceberg's catalogs; delta for Delta tables in directories)";
        let kind = self.resolve_setting(
            &arguments.kind,
            prompt_text,
            infer_catalog_type(arguments.uri.as_deref().unwrap_or_default()).unwrap_or("sql"),
        )?;
        let uri = match kind.as_str() {
            "sql" => self.resolve_setting(
                &arguments.uri,
                "Catalog database (sqlite:////path or postgresql://…; empty for a new one)",
                "",
            )?,
            "rest" => self.resolve_setting(&arguments.uri, "The REST catalog's URL", "")?,
            _ => arguments.uri.clone().unwrap_or_default(),
        };
        let mut properties = Properties::new();
        if kind == "rest" && arguments.properties.is_empty() {
            let secret = self.resolve_setting(
                &None,
                "Its OAuth2 credential as ID:SECRET, or a token, or ${VARIABLE}; empty for none",
                "",
            )?;
            let key = if secret.contains(':') { "credential" } else { "token" };
            properties.extend((!secret.is_empty()).then(|| (key.to_owned(), secret)));
        }
        Ok(CatalogSection { name, kind, uri, warehouse: String::new(), managed_locations: Vec::new(), properties })
    }

    fn import_catalogs(&self, file: &Path) -> Result<Vec<CatalogSection>> {
        let mut sections = Vec::new();
        for (name, mut properties) in config::read_pyiceberg_config(file)? {
            let mut take_property = |key: &str| properties.remove(key).unwrap_or_default();
            let kind = take_property("type").to_lowercase();
            let uri = take_property("uri");
            let warehouse = take_property("warehouse");
            let kind = if kind.is_empty() { infer_catalog_type(&uri).unwrap_or("unknown").into() } else { kind };
            if self.configured_catalogs.contains(&name) {
                output::print_stderr(&format!("Skipped {name}: the configuration has it already."));
            } else if !CATALOG_TYPES.contains(&kind.as_str()) {
                output::print_stderr(&format!("Skipped {name}: lakebin cannot open a catalog of the type {kind}."));
            } else if self.arguments.catalog.as_ref().is_none_or(|requested| *requested == name) {
                let is_unsupported =
                    |key: &&String| ["auth.", "ssl.", "rest.sigv4"].iter().any(|prefix| key.starts_with(prefix));
                if let Some(key) = properties.keys().find(is_unsupported) {
                    output::print_stderr(&format!(
                        "{name}: lakebin signs in with a token or OAuth2 credentials, and ignores {key}."
                    ));
                }
                sections.push(CatalogSection { name, kind, uri, warehouse, managed_locations: Vec::new(), properties });
            }
        }
        let build_no_catalog_error = || {
            Error::invalid(format!("{} has no such catalog that lakebin can add. Nothing was written", file.display()))
        };
        Some(sections).filter(|sections| !sections.is_empty()).ok_or_else(build_no_catalog_error)
    }

    /// Fills in the warehouse, managed locations and properties. With several catalogs, `--warehouse` and
    /// `--managed-location` apply only to those that require them.
    fn complete_section(&self, mut section: CatalogSection, is_only_catalog: bool) -> Result<CatalogSection> {
        let arguments = &self.arguments;
        let name = &section.name;
        let is_rest = section.kind == "rest";
        if section.warehouse.is_empty() && (is_only_catalog || !is_rest) {
            let format_hint =
                if is_rest { "as its clients give it; may be empty" } else { "a directory, or s3://bucket/prefix" };
            section.warehouse =
                self.resolve_setting(&arguments.warehouse, &format!("Warehouse of {name} ({format_hint})"), "")?;
        }
        let needs_locations = is_rest && !config::is_location(&section.warehouse);
        section
            .managed_locations
            .extend(arguments.managed_locations.iter().filter(|_| is_only_catalog || needs_locations).cloned());
        if needs_locations && section.managed_locations.is_empty() {
            let prompt_text =
                format!("Where do the tables of {name} lie (s3://bucket/prefix)? lakebin deletes files only there");
            match self.resolve_setting(&None, &prompt_text, "")? {
                directory if directory.is_empty() => {
                    let message = format!(
                        "the warehouse of {name} is not a location, so lakebin needs managed_locations (--managed-location)"
                    );
                    return Err(Error::invalid(message).with_hint("Nothing was written"));
                }
                directory => section.managed_locations.push(directory),
            }
        } else if !is_rest && section.warehouse.is_empty() {
            return Err(Error::invalid(format!("for {name} a warehouse is needed (--warehouse). Nothing was written")));
        }
        section.properties.extend(arguments.properties.clone());
        Ok(section)
    }

    /// Returns the request that enables the bin of the catalog `name`, or `None` to leave it off. Applies nothing.
    pub async fn resolve_bin_request(&self, name: &str, session: &Session) -> Result<Option<Configure>> {
        let retention = Some(self.arguments.retention.unwrap_or(Retention::DEFAULT_PERIOD));
        let mut request = Configure { catalog: name.into(), enable: true, retention, rule: None };
        let mut should_enable = !self.arguments.no_bin;
        if should_enable {
            output::print_stderr(&output::format_plan(&session.create_plan(request.clone()).await?));
            should_enable = !self.is_interactive || prompt::read_yes_no("Enable the bin?", true)?;
        }
        if !should_enable {
            return Ok(None);
        }
        if self.is_interactive && self.arguments.retention.is_none() {
            request.retention =
                Some(prompt::read_line("Keep entries for (7d, 15d, 30d or any duration)", "7d")?.parse()?);
        }
        Ok(Some(request))
    }
}

/// Applies a result of [`InitWizard::resolve_bin_request`] to the catalog `name`, and returns the message to print.
pub async fn apply_bin_request(name: &str, request: Option<Configure>, session: &Session) -> Result<String> {
    let Some(request) = request else {
        session.service.initialize_catalog(name).await?;
        return Ok(format!("{name} has no bin, so its drops are permanent; `lakebin bin enable {name}` changes that."));
    };
    let plan = session.create_plan(request.clone()).await?;
    if plan.permanent {
        return Err(Error::refused(format!(
            "the state database has entries of {name} that this retention would delete. Nothing was written"
        )));
    }
    Ok(session.apply_plan(request, &Confirmation::Digest(plan.digest)).await?.message)
}

/// Infers the catalog type from the prefix of `uri`, as PyIceberg does.
fn infer_catalog_type(uri: &str) -> Option<&'static str> {
    [("http", "rest"), ("sqlite", "sql"), ("postgres", "sql"), ("thrift", "hive")]
        .into_iter()
        .find(|(prefix, _)| uri.starts_with(prefix))
        .map(|(_, kind)| kind)
}
