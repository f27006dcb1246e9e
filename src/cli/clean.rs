//! The `lakebin clean` and `lakebin optimizer` commands.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::list_file::ListFile;
use super::output;
use super::runner::CommandRunner;
use crate::domain::{
    ErrorKind, Location, Name, Optimizer, OptimizerKind, OptimizerRun, OptimizerSettings, Period, Result, ResultExt,
    StorageIdentity, text,
};
use crate::service::maintenance::{CleanOrphans, CleanSnapshots};
use crate::service::optimizers::{DisableOptimizer, EnableOptimizer, ListOptimizers, ListRuns};
use crate::{config, presentation};

/// The subcommands of `lakebin clean`.
#[derive(Subcommand)]
pub enum CleanCommand {
    /// Put the files that no metadata reaches in the bin
    Orphans {
        #[command(flatten)]
        target: CleanArguments,
        /// At least 1d [default: 3d]
        #[arg(long)]
        older_than: Option<Period>,
        /// Look only here, inside the table's directories
        #[arg(long, value_name = "URL", value_parser = parse_location)]
        location: Option<Location>,
    },
    /// Expire old Iceberg snapshots, or trim a Delta log, into the bin
    #[command(visible_alias = "log")]
    Snapshots {
        #[command(flatten)]
        target: CleanArguments,
        /// [default: the table's own setting, else 5d for Iceberg and 30d for Delta]
        #[arg(long)]
        older_than: Option<Period>,
        /// Keep at least this many versions
        #[arg(long, value_name = "N")]
        retain_last: Option<u32>,
    },
    /// Put the files that a Delta table has removed or never tracked in the bin
    Vacuum {
        #[command(flatten)]
        target: CleanArguments,
        /// [default: delta.deletedFileRetentionDuration, else 7d]
        #[arg(long)]
        retain: Option<Period>,
        /// The table's name again, to go under its own retention
        #[arg(long, value_name = "NAME")]
        force: Option<Name>,
    },
}

/// The arguments that all `lakebin clean` subcommands share.
#[derive(Args)]
pub struct CleanArguments {
    name: Name,
    /// Write the files' locations here, one a line
    #[arg(long, value_name = "FILE")]
    list: Option<PathBuf>,
}

pub fn parse_location(text: &str) -> Result<Location> {
    config::parse_location(text, &std::env::current_dir()?)
}

impl CleanCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        let (Self::Orphans { target, .. } | Self::Snapshots { target, .. } | Self::Vacuum { target, .. }) = &self;
        let name = target.name.clone();
        let list = target.list.is_some();
        // Open the `--list` file first, so that an unwritable path fails before any change.
        let list_file = target.list.as_deref().map(ListFile::open).transpose()?;
        let hint = format!("To do it anyway, use `clean vacuum` with --retain and --force {name}");
        let result = match self {
            Self::Orphans { older_than, location, .. } => {
                runner
                    .run_destructive_with_list(
                        CleanOrphans { name, older_than, location, force: None, list },
                        list_file,
                    )
                    .await
            }
            Self::Vacuum { retain, force, .. } => {
                runner
                    .run_destructive_with_list(
                        CleanOrphans { name, older_than: retain, location: None, force, list },
                        list_file,
                    )
                    .await
            }
            Self::Snapshots { older_than, retain_last, .. } => {
                runner
                    .run_destructive_with_list(CleanSnapshots { name, older_than, retain_last, list }, list_file)
                    .await
            }
        };
        result.map_err_kind(ErrorKind::RetentionTooShort, |error| error.with_hint(hint))
    }
}

/// The subcommands of `lakebin optimizer`.
#[derive(Subcommand)]
pub enum OptimizerCommand {
    /// Let the server clean a table, or the new tables of a database or catalog, on a schedule
    Enable {
        name: Name,
        /// For Delta, `orphans` is a vacuum and `snapshots` trims the log
        #[arg(long = "type", value_name = "orphans|snapshots|backup", value_parser = parse_optimizer_kind)]
        kind: OptimizerKind,
        /// [default: as for `clean`]
        #[arg(long)]
        older_than: Option<Period>,
        /// For snapshots: keep at least this many
        #[arg(long, value_name = "N")]
        retain_last: Option<u32>,
        /// For one table's orphans: look only here
        #[arg(long, value_name = "URL", value_parser = parse_location)]
        location: Option<Location>,
        /// How often it runs [default: 1d]
        #[arg(long)]
        every: Option<Period>,
        /// Work as this IAM role
        #[arg(long)]
        role_arn: Option<String>,
        /// Work with one of the catalog's `identities`
        #[arg(long, conflicts_with = "role_arn")]
        identity: Option<String>,
        /// For a backup: where it goes, as in `backup schedule`
        #[arg(long = "to", value_name = "TARGET-NAME")]
        target: Option<Name>,
    },
    /// Switch one kind off, or both kinds of clean-up
    Disable {
        name: Name,
        #[arg(long = "type", value_name = "orphans|snapshots|backup", value_parser = parse_optimizer_kind)]
        kind: Option<OptimizerKind>,
    },
    /// List the optimizers of a table, database or catalog, or all
    List { name: Option<Name> },
    /// List their runs, newest first
    Runs { name: Option<Name> },
}

fn parse_optimizer_kind(text: &str) -> Result<OptimizerKind, &'static str> {
    text.parse().map_err(|_| "expected orphans, snapshots or backup")
}

impl OptimizerCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        match self {
            Self::Enable { name, kind, older_than, retain_last, location, every, role_arn, identity, target } => {
                let identity = role_arn.map(StorageIdentity::Role).or(identity.map(StorageIdentity::Named));
                runner
                    .run_change(EnableOptimizer {
                        name,
                        kind,
                        settings: OptimizerSettings {
                            older_than,
                            retain_last,
                            location,
                            every,
                            identity,
                            target,
                            history: false,
                        },
                    })
                    .await
            }
            Self::Disable { name, kind } => runner.run_change(DisableOptimizer { name, kind }).await,
            Self::List { name } => {
                let format_row = |optimizer: &Optimizer| {
                    vec![
                        optimizer.name.to_string(),
                        optimizer.kind.to_string(),
                        optimizer.state().into(),
                        presentation::format_optimizer_settings(optimizer),
                    ]
                };
                runner
                    .print_query(ListOptimizers { within: name }, |optimizers| {
                        output::format_table(&["NAME", "TYPE", "STATE", "SETTINGS"], optimizers.iter().map(format_row))
                    })
                    .await
            }
            Self::Runs { name } => {
                let format_row = |run: &OptimizerRun| {
                    vec![
                        text::format_local_time(run.started_at),
                        run.name.to_string(),
                        run.kind.to_string(),
                        run.status.to_string(),
                        presentation::format_run_result(run),
                    ]
                };
                runner
                    .print_query(ListRuns { within: name }, |runs| {
                        output::format_table(
                            &["STARTED", "NAME", "TYPE", "STATUS", "RESULT"],
                            runs.iter().map(format_row),
                        )
                    })
                    .await
            }
        }
    }
}
