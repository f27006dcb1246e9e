//! Commands that inspect table history and undo bad writes.

use clap::{Args, Subcommand};

use super::runner::{CommandRunner, await_with_spinner};
use super::{output, prompt};
use crate::domain::{Incident, Name, Result, Time, parse_time, text};
use crate::format::Version;
use crate::presentation;
use crate::service::api::WhoAmI;
use crate::service::files::Point;
use crate::service::tables::Source;
use crate::service::undo::{
    Changed, FinishIncident, ListChanges, ListIncidents, RevertIncident, ShowHistory, UndoLoad,
};

/// Selects a table version by id or by time. At most one field is set.
#[derive(Args)]
#[group(multiple = false)]
pub struct VersionSelector {
    /// A Delta version, or an Iceberg snapshot id, branch or tag
    #[arg(long, value_name = "V")]
    version: Option<String>,
    /// A time, such as 2026-03-01, '2026-03-01 14:30' or '2h ago'
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
}

impl VersionSelector {
    pub async fn resolve_point(self, runner: &CommandRunner) -> Result<Option<Point>> {
        Ok(match self.at {
            Some(text) => Some(Point::Time(runner.resolve_time(&text).await?)),
            None => self.version.map(Point::Version),
        })
    }
}

impl CommandRunner {
    /// Parses `input` relative to the service's clock and prints the result, because the time zone is often implicit.
    pub async fn resolve_time(&self, input: &str) -> Result<Time> {
        let time = parse_time(input, self.client.run_query(WhoAmI {}).await?.now)?;
        output::print_stderr(&format!("{input} is {}.", text::format_exact_time(time)));
        Ok(time)
    }
}

pub async fn show_history(source: Source, runner: &CommandRunner) -> Result<()> {
    let history = await_with_spinner(runner.client.run_query(ShowHistory { source })).await?;
    let format_row = |version: &Version| {
        let [rows, bytes] = [version.rows.map(text::format_number), version.bytes.map(text::format_bytes)]
            .map(Option::unwrap_or_default);
        let time = text::format_exact_time(version.timestamp);
        let writer = version.writer.clone().unwrap_or_default();
        vec![
            version.version.clone(),
            time,
            version.operation.clone(),
            rows,
            bytes,
            writer,
            presentation::list_version_flags(version).join(", "),
        ]
    };
    let header = ["VERSION", "TIME", "OPERATION", "ROWS", "SIZE", "WRITER", ""];
    runner.print_value(&history.versions, |versions| {
        output::format_table(&header, versions.iter().map(format_row)) + &presentation::format_recovery_window(&history)
    });
    Ok(())
}

pub async fn show_changes(within: Name, since: &str, writer: Option<String>, runner: &CommandRunner) -> Result<()> {
    let format_row = |table: &Changed| {
        vec![
            table.name.to_string(),
            table.before.as_ref().map_or("none".into(), |version| version.version.clone()),
            presentation::format_table_change(table),
        ]
    };
    runner
        .print_query(ListChanges { within, since: runner.resolve_time(since).await?, by: writer }, |tables| {
            output::format_table(&["NAME", "VERSION BEFORE", "SINCE THEN"], tables.iter().map(format_row))
        })
        .await
}

/// The arguments of `lakebin undo-load`.
#[derive(Args)]
pub struct UndoLoadArguments {
    #[arg(required = true, value_name = "NAME")]
    tables: Vec<Name>,
    /// The last moment at which they were good
    #[arg(long, value_name = "TIME")]
    at: String,
    /// A downstream table to leave as it is and note for running again
    #[arg(long, value_name = "NAME")]
    rerun: Vec<Name>,
}

impl UndoLoadArguments {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        let request = UndoLoad {
            tables: self.tables,
            at: runner.resolve_time(&self.at).await?,
            rerun: self.rerun,
            versions: Vec::new(),
            frozen_for_this: Vec::new(),
        };
        let outcome = runner.run_destructive_with_outcome(request, None).await?;
        let Some(incident) = outcome.and_then(|outcome| outcome.incident) else { return Ok(()) };
        // The tables are already restored, so end of input leaves them frozen instead of cancelling the command.
        let question = "Is the job fixed, so that the tables can be unfrozen now?";
        if !runner.flags.yes && prompt::read_optional_yes_no(question, false)? == Some(true) {
            runner.run_change(FinishIncident { incident }).await?;
        }
        Ok(())
    }
}

/// The subcommands of `lakebin incident`.
#[derive(Subcommand)]
pub enum IncidentCommand {
    /// Print the record of each undone load, newest first
    List,
    /// The job is fixed: unfreeze the tables
    Finish { id: String },
    /// Take the tables back to where they were before the load was undone
    Revert { id: String },
}

impl IncidentCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        match self {
            Self::List => {
                runner
                    .print_query(ListIncidents {}, |incidents| {
                        incidents.iter().map(Incident::summary).collect::<Vec<_>>().join("\n\n")
                    })
                    .await
            }
            Self::Finish { id } => runner.run_change(FinishIncident { incident: id }).await,
            Self::Revert { id } => runner.run_destructive(RevertIncident { incident: id }).await,
        }
    }
}
