//! The `lakebin storage` commands and `lakebin table protection`.

use clap::Subcommand;

use super::clean::parse_location;
use super::output;
use super::runner::CommandRunner;
use crate::domain::{Location, Name, Result, text};
use crate::presentation;
use crate::service::maintenance::{ShowUsage, Usage, UsageRow};
use crate::service::repair::{CheckStorage, Finding, Protection, ShowProtection, Undelete};

/// The subcommands of `lakebin storage`.
#[derive(Subcommand)]
pub enum StorageCommand {
    /// Show each table's bytes: live, history, orphaned, in the bin, and directories that no table owns
    Usage { catalog: String },
    /// Read the buckets' settings, and say what they leave unprotected
    Check { catalog: String },
    /// Bring back a table's deleted files from a versioned bucket
    Undelete {
        #[arg(value_name = "NAME-or-ID")]
        name: Name,
        /// Only files deleted from then on [default: from when the first needed file was]
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
        /// The directory of a purged Iceberg table, if it is not where its name suggests
        #[arg(long, value_name = "URL", value_parser = parse_location)]
        location: Option<Location>,
    },
}

impl StorageCommand {
    pub async fn run(self, runner: &CommandRunner) -> Result<()> {
        match self {
            Self::Usage { catalog } => runner.print_query(ShowUsage { catalog }, format_usage).await,
            Self::Check { catalog } => {
                runner.print_query(CheckStorage { catalog }, |findings| format_findings(findings)).await
            }
            Self::Undelete { name, since, location } => {
                let since = if let Some(text) = since { Some(runner.resolve_time(&text).await?) } else { None };
                runner.run_destructive(Undelete { name, since, location }).await
            }
        }
    }
}

fn format_findings(findings: &[Finding]) -> String {
    let format_rows = |finding: &Finding| {
        let Finding { bucket, setting, severity, detail, fix } = finding.clone();
        let fix = fix.map(|fix| vec![String::new(), String::new(), String::new(), format!("Fix: {fix}")]);
        [vec![severity.to_string(), bucket, setting, detail]].into_iter().chain(fix)
    };
    output::format_table(&["", "BUCKET", "SETTING", ""], findings.iter().flat_map(format_rows))
        + "`lakebin table protection CATALOG` says what can be undone for each table."
}

pub async fn show_protection(within: Name, runner: &CommandRunner) -> Result<()> {
    let format_rows = |table: &Protection| {
        let names = [table.name.to_string()].into_iter().chain(std::iter::repeat(String::new()));
        let answers = names.zip(presentation::LOSS_LABELS).zip(table.list_windows());
        answers
            .map(|((name, question), answer)| {
                vec![name, question.into(), presentation::format_answer(answer).into(), answer.detail.clone()]
            })
            .collect::<Vec<_>>()
    };
    runner
        .print_query(ShowProtection { within }, |tables| {
            output::format_table(&["TABLE", "CAN I UNDO", "", ""], tables.iter().flat_map(format_rows))
        })
        .await
}

fn format_usage(usage: &Usage) -> String {
    let max_bytes = usage.rows.iter().map(UsageRow::bytes).max().unwrap_or(0);
    let format_row = |row: &UsageRow, full_width_bytes| {
        let cells = row
            .parts()
            .map(text::format_bytes)
            .into_iter()
            .chain([presentation::render_usage_bar(row, full_width_bytes, 24).concat()])
            .chain(row.problem.clone());
        [row.name.clone()].into_iter().chain(cells).collect()
    };
    let legend = presentation::USAGE_LABELS
        .iter()
        .zip(presentation::USAGE_GLYPHS)
        .map(|(part, glyph)| format!("{glyph} {}", part.to_uppercase()));
    let header: Vec<String> = ["NAME".into()].into_iter().chain(legend).collect();
    output::format_table(
        &header,
        [format_row(&usage.total, usage.total.bytes())]
            .into_iter()
            .chain(usage.rows.iter().map(|table| format_row(table, max_bytes))),
    )
}
