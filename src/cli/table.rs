//! The `lakebin table` commands.

use clap::Subcommand;

use super::args::parse_key_value;
use super::output;
use super::runner::{CommandRunner, await_with_spinner};
use super::undo::{self, VersionSelector};
use crate::domain::{Error, Location, Name, Result, text};
use crate::format::{Rows, Summary};
use crate::presentation;
use crate::service::files::Point;
use crate::service::maintenance::DropPartition;
use crate::service::recycle_bin::{DropMode, DropTable, Rename};
use crate::service::repair::Verify;
use crate::service::tables::{
    AddTable, ConfirmPaused, CountRows, Freeze, ListTables, Preview, Protect, SetProperties, ShowTable, Source,
    Unprotect,
};
use crate::service::undo::{Compare, Difference, Restore};

/// The subcommands of `lakebin table`.
#[derive(Subcommand)]
pub enum TableCommand {
    /// List the tables and views of a catalog or a database
    List {
        #[arg(value_name = "CATALOG[.DB]")]
        within: Name,
    },
    /// Describe a table
    Show { name: Name },
    /// Print the first rows of a table, or of an entry in the bin
    Preview {
        #[arg(value_name = "NAME-or-ID")]
        name: Name,
        #[command(flatten)]
        version_selector: VersionSelector,
        /// Count the rows instead
        #[arg(long)]
        count: bool,
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
    },
    /// Check that every file of a table, or of an entry in the bin, is there
    Verify {
        #[arg(value_name = "NAME-or-ID")]
        name: Name,
    },
    /// Tell whether a bad write, a drop, lost files and a lost region can be undone
    Protection {
        #[arg(value_name = "CATALOG[.DB[.TABLE]]")]
        within: Name,
    },
    /// Drop a table or a view into the bin
    Drop {
        name: Name,
        /// Bypass the bin and delete its files now
        #[arg(long)]
        purge: bool,
        /// Only take it out of the catalog
        #[arg(long, conflicts_with = "purge")]
        keep_files: bool,
    },
    /// Drop whole partitions into the bin
    DropPartition {
        name: Name,
        /// A partition column or field and its value; a date stands for the whole day, and `null` for null
        #[arg(required = true, value_name = "COL=VALUE", value_parser = parse_key_value)]
        filter: Vec<(String, String)>,
        /// Bypass the bin and free the files now
        #[arg(long)]
        purge: bool,
    },
    /// List a table's versions, and how far back a restore works
    History { name: Name },
    /// Compare a version with the current one, or with another
    Diff {
        name: Name,
        #[command(flatten)]
        version_selector: VersionSelector,
        /// The version to compare it with [default: the current one]
        #[arg(long, value_name = "V")]
        to: Option<String>,
    },
    /// List the tables that changed since a time
    Changes {
        #[arg(value_name = "CATALOG[.DB]")]
        within: Name,
        #[arg(long, value_name = "TIME")]
        since: String,
        /// Only those that this job or engine wrote
        #[arg(long, value_name = "JOB")]
        by: Option<String>,
    },
    /// Make an earlier version the current one, with one new commit
    Restore {
        name: Name,
        #[command(flatten)]
        version_selector: VersionSelector,
        /// For Iceberg, restore the schema, partition spec and sort order even if today's schema has all columns
        #[arg(long)]
        with_schema: bool,
        /// For Iceberg, keep today's schema even where it lacks columns of that version
        #[arg(long, conflicts_with = "with_schema")]
        keep_schema: bool,
        /// First recover the clean-ups in the bin that hold what it needs
        #[arg(long)]
        recover_files: bool,
    },
    /// Confirm that a Delta table's writers, which use the DynamoDB log store, are paused for the next hour
    ConfirmPaused { name: Name },
    /// Add a Delta table that lies elsewhere, as external
    Add {
        name: Name,
        #[arg(value_parser = super::clean::parse_location)]
        location: Location,
    },
    /// Rename a table or a view
    Rename { name: Name, new: Name },
    /// Set properties
    Set {
        name: Name,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_key_value)]
        properties: Vec<(String, String)>,
    },
    /// Remove properties
    Unset {
        name: Name,
        #[arg(required = true)]
        keys: Vec<String>,
    },
    /// Refuse every drop of a table
    Protect { name: Name },
    /// Let a protected table be dropped again
    Unprotect { name: Name },
    /// Refuse commits that come through lakebin
    Freeze { name: Name },
    /// Take commits again
    Unfreeze { name: Name },
}

impl TableCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        match self {
            Self::List { within } => {
                let tables = runner
                    .client
                    .list_all_pages(|after| ListTables { within: within.clone(), kind: None, after, limit: None })
                    .await?;
                runner.print_value(&tables, |tables| {
                    output::format_table(
                        &["NAME", "KIND"],
                        tables.iter().map(|row| vec![row.name.to_string(), row.kind.to_string()]),
                    )
                });
                Ok(())
            }
            Self::Show { name } => {
                runner
                    .print_query(ShowTable { name }, |detail| {
                        output::format_fields(presentation::describe_table(detail)) + &format_schema(&detail.summary)
                    })
                    .await
            }
            Self::Preview { name, version_selector, count: true, .. } => {
                runner
                    .print_query(
                        CountRows { source: resolve_source(name), at: version_selector.resolve_point(runner).await? },
                        |count| count.rows.to_string(),
                    )
                    .await
            }
            Self::Preview { name, version_selector, limit, .. } => {
                runner
                    .print_query(
                        Preview {
                            source: resolve_source(name),
                            at: version_selector.resolve_point(runner).await?,
                            limit,
                        },
                        |preview| format_rows(preview, limit),
                    )
                    .await
            }
            Self::DropPartition { name, filter, purge } => {
                runner.run_destructive(DropPartition { name, filter, purge }).await
            }
            Self::History { name } => undo::show_history(resolve_source(name), runner).await,
            Self::Diff { name, version_selector, to } => {
                let format_difference = |difference: &Difference| {
                    format!(
                        "Version {} → {}: {}",
                        difference.from_version,
                        difference.to_version,
                        presentation::format_difference(difference).join("\n")
                    )
                };
                runner
                    .print_query(
                        Compare {
                            name,
                            from: version_selector.resolve_point(runner).await?,
                            to: to.map(Point::Version),
                        },
                        format_difference,
                    )
                    .await
            }
            Self::Changes { within, since, by } => undo::show_changes(within, &since, by, runner).await,
            Self::Restore { name, version_selector, with_schema, keep_schema, recover_files } => {
                let to = version_selector
                    .resolve_point(runner)
                    .await?
                    .ok_or_else(|| Error::invalid("say where to: --version V or --at TIME"))?;
                runner.run_destructive(Restore { name, to, with_schema, keep_schema, recover_files }).await
            }
            Self::ConfirmPaused { name } => runner.run_change(ConfirmPaused { name }).await,
            Self::Add { name, location } => runner.run_change(AddTable { name, location }).await,
            Self::Protection { within } => super::storage::show_protection(within, runner).await,
            Self::Verify { name } => verify_files(name, runner).await,
            Self::Drop { name, purge, keep_files } => {
                let mode = if purge {
                    DropMode::Purge
                } else if keep_files {
                    DropMode::KeepFiles
                } else {
                    DropMode::Normal
                };
                runner.run_destructive(DropTable { name, mode, kind: None }).await
            }
            Self::Rename { name, new } => runner.run_change(Rename { name, new_name: new, kind: None }).await,
            Self::Set { name, properties } => {
                runner
                    .run_change(SetProperties { name, set: properties.into_iter().collect(), remove: Vec::new() })
                    .await
            }
            Self::Unset { name, keys } => {
                runner.run_change(SetProperties { name, set: Default::default(), remove: keys }).await
            }
            Self::Protect { name } => runner.run_change(Protect { name }).await,
            Self::Unprotect { name } => runner.run_change(Unprotect { name }).await,
            Self::Freeze { name } => runner.run_change(Freeze { name, on: true }).await,
            Self::Unfreeze { name } => runner.run_change(Freeze { name, on: false }).await,
        }
    }
}

/// A `name` with a single component cannot be a table, so it is treated as an entry id.
fn resolve_source(name: Name) -> Source {
    if name.levels().is_empty() { Source::Entry(name.to_string()) } else { Source::Table(name) }
}

async fn verify_files(name: Name, runner: &CommandRunner) -> Result<()> {
    let report = await_with_spinner(runner.client.run_query(Verify { source: resolve_source(name.clone()) })).await?;
    runner.print_value(&report, |report| presentation::format_verification(report).join("\n"));
    report.summarize_faults().map_or(Ok(()), |problem| Err(Error::failed(format!("{name} has {problem}"))))
}

fn format_rows(preview: &Rows, limit: u32) -> String {
    let limit_hint = if preview.rows.len() == limit as usize { "; --limit may show more" } else { "" };
    let format_cells =
        |row: &Vec<Option<String>>| row.iter().map(|cell| cell.clone().unwrap_or_else(|| "NULL".into())).collect();
    output::format_table(&preview.columns, preview.rows.iter().map(format_cells))
        + &format!("({}{limit_hint})", text::format_count(preview.rows.len() as u64, "row"))
}

pub fn format_schema(summary: &Summary) -> String {
    let columns = summary.columns.iter().map(|column| {
        vec![column.name.clone(), column.kind.clone(), if column.required { "required" } else { "" }.into()]
    });
    format!("\n{}", output::format_table(&["COLUMN", "TYPE", ""], columns))
}
