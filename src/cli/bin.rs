//! The `lakebin bin` commands.

use clap::Subcommand;

use super::output;
use super::runner::CommandRunner;
use crate::domain::{Error, Name, Pattern, Period, Result, Rule, Time, parse_time, text};
use crate::presentation;
use crate::service::api::{CatalogRow, ListCatalogs, WhoAmI};
use crate::service::recycle_bin::{
    BinStatus, Configure, Delete, Disable, EntryRow, Exclude, Expire, Hold, ListEntries, Rebuild, Recover, Release,
    RuleChange, Selection, ShowEntry, Status, SyncCatalog,
};

/// The subcommands of `lakebin bin`.
#[derive(Subcommand)]
pub enum BinCommand {
    /// List what is in the bin, newest first
    List {
        catalog: Option<String>,
        /// Only names that match, such as 'sales.*' or '*__dbt_tmp'
        #[arg(long = "match", value_name = "GLOB")]
        pattern: Option<Pattern>,
        /// Only what this user dropped
        #[arg(long, value_name = "USER")]
        by: Option<String>,
        /// Only what was dropped since, such as 2026-03-01 or '2h ago'
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
    },
    /// Show one entry with its schema
    Show { id: String },
    /// Bring one entry back
    Recover {
        #[arg(value_name = "ID-or-NAME")]
        entry: String,
        /// Recover it under this name
        #[arg(long = "as", value_name = "NAME")]
        new_name: Option<Name>,
        /// Give this name to the live table that is in the way
        #[arg(long, value_name = "NAME", conflicts_with = "new_name")]
        rename_existing: Option<Name>,
        /// First recover the dropped database that it was in, and the tables that were dropped with that
        #[arg(long)]
        with_database: bool,
        /// Check the presence and size of every file first (the default)
        #[arg(long)]
        verify: bool,
        /// Skip that check
        #[arg(long, conflicts_with = "verify")]
        no_verify: bool,
        /// Recover it even if files are missing
        #[arg(long)]
        allow_missing: bool,
    },
    /// Delete entries and their files for good
    Delete {
        /// Entries, or with --match one catalog
        #[arg(required = true, value_name = "ID")]
        targets: Vec<String>,
        /// All entries of the catalog whose names match
        #[arg(long = "match", value_name = "GLOB")]
        pattern: Option<Pattern>,
    },
    /// Delete the entries whose time is up (from cron, add --yes)
    Expire {
        catalog: Option<String>,
        /// Go on although the clock has jumped by over a year
        #[arg(long)]
        trust_clock: bool,
    },
    /// Keep entries from expiring or being deleted
    Hold {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Lift holds
    Unhold {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Put an entry's files back and forget it, to hand the table to another catalog
    Release { id: String },
    /// Show the bin's settings and totals
    Status { catalog: Option<String> },
    /// Turn a catalog's bin on
    Enable {
        catalog: String,
        /// How long it keeps entries: 7d, 15d, 30d or any duration from 1m [default: 7d]
        #[arg(long)]
        retention: Option<Period>,
    },
    /// Turn an empty bin off
    Disable { catalog: String },
    /// Change how long entries are kept, also those that are in the bin now
    Retention { catalog: String, retention: Period },
    /// Give names that match a pattern a shorter retention
    #[command(subcommand)]
    Rule(RuleCommand),
    /// Add the entries that have a receipt in the trash directory, after the state database was lost
    Rebuild { catalog: String },
    /// Look once for tables that were dropped behind lakebin's back; the server does so by itself
    Sync { catalog: String },
    /// Let deletions go on without a catalog, table or entry that cannot be read
    Exclude { target: Name },
    /// End an exclusion
    Include { target: Name },
}

/// The subcommands of `lakebin bin rule`.
#[derive(Subcommand)]
pub enum RuleCommand {
    /// List the rules; the first that matches applies
    List { catalog: String },
    /// Add a rule, or change the one with this pattern
    Add {
        catalog: String,
        pattern: Pattern,
        retention: Period,
        /// Its place in the order, from 1 [default: last]
        #[arg(long)]
        position: Option<usize>,
    },
    /// Remove a rule
    Remove { catalog: String, pattern: Pattern },
}

impl BinCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        match self {
            Self::List { catalog, pattern, by, since } => {
                let now = runner.client.run_query(WhoAmI {}).await?.now;
                let since = since.map(|text| parse_time(&text, now)).transpose()?;
                let query = ListEntries { catalog, pattern, dropped_by: by, since, ..ListEntries::default() };
                let entries = runner.client.list_all_pages(|after| ListEntries { after, ..query.clone() }).await?;
                runner.print_value(&entries, |entries| format_entries(entries, now));
                Ok(())
            }
            Self::Show { id } => {
                let now = runner.client.run_query(WhoAmI {}).await?.now;
                let format_entry = |detail: &_| {
                    let warnings: String = presentation::list_entry_warnings(detail)
                        .iter()
                        .map(|warning| format!("! {warning}\n"))
                        .collect();
                    warnings
                        + &output::format_fields(presentation::describe_entry(detail, now))
                        + &detail.summary.as_ref().map(super::table::format_schema).unwrap_or_default()
                };
                runner.print_query(ShowEntry { entry: id }, format_entry).await
            }
            Self::Recover { entry, new_name, rename_existing, with_database, verify: _, no_verify, allow_missing } => {
                runner
                    .run_change(Recover { entry, new_name, rename_existing, with_database, no_verify, allow_missing })
                    .await
            }
            Self::Delete { mut targets, pattern } => {
                let selection = match pattern {
                    None => Selection::Entries(targets),
                    Some(pattern) if targets.len() == 1 => Selection::Matching { catalog: targets.remove(0), pattern },
                    Some(_) => {
                        return Err(Error::invalid(
                            "--match takes one catalog; quote the pattern so that the shell leaves it alone",
                        ));
                    }
                };
                runner.run_destructive(Delete { selection }).await
            }
            Self::Expire { catalog, trust_clock } => runner.run_destructive(Expire { catalog, trust_clock }).await,
            Self::Hold { ids } => set_holds(ids, true, runner).await,
            Self::Unhold { ids } => set_holds(ids, false, runner).await,
            Self::Release { id } => runner.run_destructive(Release { entry: id }).await,
            Self::Status { catalog: Some(catalog) } => runner.print_query(Status { catalog }, format_status).await,
            Self::Status { catalog: None } => {
                let format_problem = |problem: &String| format!("  ! {problem}\n");
                let format_catalogs = |rows: &Vec<_>| {
                    rows.iter()
                        .map(|row: &CatalogRow| {
                            format_status(&row.bin) + &row.problem.as_ref().map(format_problem).unwrap_or_default()
                        })
                        .collect()
                };
                runner.print_query(ListCatalogs { probe: true }, format_catalogs).await
            }
            Self::Enable { catalog, retention } => {
                runner.run_destructive(Configure { catalog, enable: true, retention, rule: None }).await
            }
            Self::Disable { catalog } => runner.run_destructive(Disable { catalog }).await,
            Self::Retention { catalog, retention } => {
                runner.run_destructive(Configure { catalog, retention: Some(retention), ..Configure::default() }).await
            }
            Self::Rule(command) => command.run(runner).await,
            Self::Sync { catalog } => runner.run_change(SyncCatalog { catalog }).await,
            Self::Rebuild { catalog } => runner.run_change(Rebuild { catalog }).await,
            Self::Exclude { target } => runner.run_change(Exclude { target, on: true }).await,
            Self::Include { target } => runner.run_change(Exclude { target, on: false }).await,
        }
    }
}

impl RuleCommand {
    async fn run(self, runner: &CommandRunner) -> Result<()> {
        let (catalog, change) = match self {
            Self::List { catalog } => {
                let rules = runner.client.run_query(Status { catalog }).await?.rules;
                let format_row = |rule: &Rule| vec![rule.pattern.to_string(), rule.period.to_long_string()];
                runner.print_value(&rules, |rules| {
                    output::format_table(&["PATTERN", "KEPT FOR"], rules.iter().map(format_row))
                });
                return Ok(());
            }
            Self::Add { catalog, pattern, retention, position } => {
                (catalog, RuleChange::Add { rule: Rule { pattern, period: retention }, position })
            }
            Self::Remove { catalog, pattern } => (catalog, RuleChange::Remove { pattern }),
        };
        runner.run_destructive(Configure { catalog, rule: Some(change), ..Configure::default() }).await
    }
}

async fn set_holds(ids: Vec<String>, on_hold: bool, runner: &CommandRunner) -> Result<()> {
    for entry in ids {
        runner.run_change(Hold { entry, on: on_hold }).await?;
    }
    Ok(())
}

fn format_entries(entries: &[EntryRow], now: Time) -> String {
    if entries.is_empty() {
        return "No entries.".into();
    }
    let format_row = |entry: &EntryRow| {
        vec![
            entry.id.to_string(),
            entry.name.to_string(),
            entry.what.as_ref().map_or(entry.kind.to_string(), |description| format!("{}: {description}", entry.kind)),
            format!("{} ago", text::format_duration(now - entry.dropped_at)),
            entry.dropped_by.clone(),
            text::format_bytes(entry.bytes),
            presentation::format_time_left(entry, now),
            text::format_dollars(entry.monthly_cost),
            presentation::list_entry_flags(entry).join(", "),
        ]
    };
    output::format_table(
        &["ID", "NAME", "KIND", "DROPPED", "BY", "SIZE", "LEFT", "A MONTH", ""],
        entries.iter().map(format_row),
    )
}

fn format_status(bin: &BinStatus) -> String {
    let rules =
        bin.rules.iter().map(|rule| format!("  {} is kept for {}\n", rule.pattern, rule.period.to_long_string()));
    let coverage =
        presentation::describe_coverage(bin).into_iter().map(|(label, value)| format!("  {label}: {value}\n"));
    let excluded =
        bin.excluded.iter().map(|target| format!("  ! deletions go on without {target} where it cannot be read\n"));
    format!(
        "{}: {}\n{}",
        bin.catalog,
        presentation::format_bin_status(bin),
        rules.chain(excluded).chain(coverage).collect::<String>()
    )
}
