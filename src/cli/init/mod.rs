//! `lakebin init`: adds catalogs to the configuration file from flags, prompts or PyIceberg's configuration.

mod section;
mod wizard;

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use section::{CatalogSection, format_toml_entry, resolve_database_url};
use wizard::{InitWizard, apply_bin_request};

use crate::cli::args::{GlobalFlags, parse_key_value};
use crate::cli::{output, prompt, start};
use crate::config::Config;
use crate::domain::{Error, Period, Result};
use crate::presentation;
use crate::service::audit_log::build_read_only_error;
use crate::service::recycle_bin::Status;
use crate::service::{Options, Service};

const CATALOG_TYPES: [&str; 4] = ["sql", "rest", "glue", "delta"];

/// The arguments of `lakebin init`.
#[derive(Args, Default)]
pub struct InitArguments {
    /// The catalog's name; for an existing SQL catalog, the name that its other clients use
    #[arg(long, visible_alias = "name")]
    catalog: Option<String>,
    /// A REST catalog's URL, or a SQL catalog's database as sqlite:////path or postgresql://… [default: a new one]
    #[arg(long)]
    uri: Option<String>,
    /// `delta` is for Delta tables in directories [default: by the URI, else sql]
    #[arg(long = "type", value_parser = CATALOG_TYPES)]
    kind: Option<String>,
    /// Where its tables lie: a directory, or s3://, gs:// or abfss://; for a REST catalog perhaps only a name
    #[arg(long)]
    warehouse: Option<String>,
    /// A directory in which lakebin may delete files [default: the warehouse]
    #[arg(long = "managed-location", value_name = "URL")]
    managed_locations: Vec<String>,
    /// A property, such as s3.endpoint=http://… or credential=ID:SECRET; write secrets as '${VARIABLE}'
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = parse_key_value)]
    properties: Vec<(String, String)>,
    /// Take the catalogs, or only --catalog, from PyIceberg's configuration [default: ~/.pyiceberg.yaml]
    #[arg(long, visible_alias = "import", value_name = "FILE", num_args = 0..=1, conflicts_with_all = ["uri", "kind"])]
    from_pyiceberg: Option<Option<PathBuf>>,
    /// lakebin's own database [default: SQLite in the data directory]
    #[arg(long)]
    state: Option<String>,
    /// How long the bin keeps what is dropped [default: 7d]
    #[arg(long)]
    retention: Option<Period>,
    /// Leave the bin off
    #[arg(long, conflicts_with = "retention")]
    no_bin: bool,
}

pub async fn run_init(arguments: InitArguments, flags: &GlobalFlags) -> Result<()> {
    if flags.read_only {
        return Err(build_read_only_error());
    }
    let config_file = std::path::absolute(start::resolve_config_path(flags)?)?;
    let config_directory = config_file.parent().unwrap_or(Path::new("/"));
    let existing_config = if config_file.exists() { Some(Config::load(&config_file)?) } else { None };
    let configured_catalogs = existing_config.iter().flat_map(|config| config.catalogs.keys().cloned()).collect();
    let wizard = InitWizard { arguments, configured_catalogs, is_interactive: !flags.yes && prompt::is_interactive() };
    let sections = wizard.resolve_sections()?;
    let state = &wizard.arguments.state;
    let duplicate = sections.iter().find(|section| wizard.configured_catalogs.contains(&section.name));
    let duplicate = duplicate.map(|section| format!("the catalog {}", section.name));
    if let Some(description) =
        duplicate.or((existing_config.is_some() && state.is_some()).then(|| "a state database".into()))
    {
        return Err(Error::invalid(format!("{} has {description} already; edit it instead", config_file.display())));
    }
    let working_directory = std::env::current_dir()?;
    let mut appended_text = state
        .as_deref()
        .map(|url| format_toml_entry("state", resolve_database_url(url, &working_directory)))
        .unwrap_or_default();
    for section in &sections {
        appended_text += &section.render_toml(&working_directory)?;
    }
    let config =
        Config::parse(&(std::fs::read_to_string(&config_file).unwrap_or_default() + &appended_text), config_directory)?;
    if flags.dry_run {
        output::print_stdout(&format!("This would be added to {}:\n{appended_text}", config_file.display()));
        return Ok(());
    }

    let service = Service::open(&config, Options::default()).await?;
    let session = service.session(service.get_local_caller(None).await?);
    // Prompt for every catalog before changing any, because end of input at a prompt cancels the command.
    let mut bin_requests = Vec::new();
    for CatalogSection { name, .. } in &sections {
        bin_requests.push((name, wizard.resolve_bin_request(name, &session).await?));
    }
    let mut report = String::new();
    for (name, request) in bin_requests {
        report += &format!("{}\n", apply_bin_request(name, request, &session).await?);
        report += &output::format_fields(presentation::describe_coverage(
            &session.run_query(Status { catalog: name.clone() }).await?,
        ));
    }
    std::fs::create_dir_all(config_directory)?;
    std::fs::OpenOptions::new()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(&config_file)?
        .write_all(appended_text.as_bytes())?;
    output::print_stdout(&format!("Wrote {}.\n{report}`lakebin` opens the console.", config_file.display()));
    Ok(())
}
