//! The `lakebin backup` commands.

use clap::Subcommand;

use super::output;
use super::runner::{CommandRunner, await_with_spinner};
use super::undo::VersionSelector;
use crate::domain::{Error, Name, OptimizerKind, OptimizerSettings, Period, Result, text};
use crate::presentation;
use crate::service::backup::{BackupRow, CreateBackup, ListBackups, PruneBackup, RestoreBackup, VerifyBackup};
use crate::service::optimizers::{DisableOptimizer, EnableOptimizer};

/// The subcommands of `lakebin backup`.
#[derive(Subcommand)]
pub enum BackupCommand {
    /// Copy what is new in a table or a database to its backup in another catalog
    Create {
        name: Name,
        #[arg(value_name = "TARGET-NAME")]
        target: Name,
        /// Every version since the last run, not only the current one
        #[arg(long, visible_alias = "full-history")]
        history: bool,
        /// Compare every file with the source's, and copy again what is missing or differs
        #[arg(long)]
        repair: bool,
    },
    /// Let the server do that again and again
    Schedule {
        name: Name,
        #[arg(value_name = "TARGET-NAME")]
        target: Name,
        /// [default: 1d]
        #[arg(long)]
        every: Option<Period>,
        /// Prune to this many runs after each [default: keep all]
        #[arg(long, value_name = "N")]
        keep: Option<u32>,
        /// Every version since the last run, not only the current one
        #[arg(long)]
        history: bool,
    },
    /// End a schedule; the backups stay
    Unschedule { name: Name },
    /// List the backups in or of a catalog, database or table, with their runs
    List { name: Option<Name> },
    /// Check that every file of every run is there and has its size
    Verify {
        #[arg(value_name = "BACKUP")]
        name: Name,
        /// Also read every data file: compare it with the source's, or else decode it
        #[arg(long)]
        contents: bool,
    },
    /// Copy a backup to a new table
    Restore {
        #[arg(value_name = "BACKUP")]
        name: Name,
        /// [default: the name of the table that it was made of]
        #[arg(value_name = "NEW-NAME")]
        target: Option<Name>,
        /// The same as NEW-NAME
        #[arg(long = "as", value_name = "NAME", conflicts_with = "target")]
        new_name: Option<Name>,
        #[command(flatten)]
        version_selector: VersionSelector,
        /// With the backup's earlier versions too
        #[arg(long)]
        history: bool,
    },
    /// Keep the newest runs, and put what only older ones need in the bin
    Prune {
        #[arg(value_name = "BACKUP")]
        name: Name,
        #[arg(long, value_name = "N")]
        keep: u32,
    },
}

impl BackupCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        let kind = OptimizerKind::Backup;
        match self {
            Self::Create { name, target, history, repair } => {
                runner.run_change(CreateBackup { name, target, history, repair }).await
            }
            Self::Schedule { name, target, every, keep, history } => {
                let settings =
                    OptimizerSettings { target: Some(target), every, retain_last: keep, history, ..Default::default() };
                runner.run_change(EnableOptimizer { name, kind, settings }).await
            }
            Self::Unschedule { name } => runner.run_change(DisableOptimizer { name, kind: Some(kind) }).await,
            Self::List { name } => {
                runner.print_query(ListBackups { within: name }, |backups| format_backups(backups)).await
            }
            Self::Verify { name, contents } => {
                let report =
                    await_with_spinner(runner.client.run_query(VerifyBackup { name: name.clone(), contents })).await?;
                runner.print_value(&report, |report| presentation::format_backup_report(report).join("\n"));
                let faults = text::format_count(report.fault_count, "fault");
                if report.fault_count == 0 {
                    Ok(())
                } else {
                    Err(Error::failed(format!("the backup {name} has {faults}")))
                }
            }
            Self::Restore { name, target, new_name, version_selector, history } => {
                runner
                    .run_change(RestoreBackup {
                        name,
                        new_name: target.or(new_name),
                        at: version_selector.resolve_point(runner).await?,
                        history,
                    })
                    .await
            }
            Self::Prune { name, keep } => runner.run_destructive(PruneBackup { name, keep }).await,
        }
    }
}

fn format_backups(backups: &[BackupRow]) -> String {
    let format_rows = |backup: &BackupRow| {
        let source = backup.source.as_ref().map(Name::to_string).or(backup.problem.clone()).unwrap_or_default();
        let mut rows = vec![vec![backup.name.to_string(), source, text::format_bytes(backup.size.bytes)]];
        rows.resize(backup.runs.len().max(1), vec![String::new(); 3]);
        for (row, run) in rows.iter_mut().zip(backup.runs.iter().rev()) {
            row.extend([text::format_exact_time(run.at), run.version.clone().unwrap_or("empty".into())]);
        }
        rows
    };
    if backups.is_empty() {
        "No backups.".into()
    } else {
        output::format_table(&["BACKUP", "OF", "SIZE", "RUN", "VERSION"], backups.iter().flat_map(format_rows))
    }
}
