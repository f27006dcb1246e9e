//! Flows for backups and for undeleting files.

use super::steps::{OptionalInput, TimeInput};
use crate::domain::{ErrorKind, Name, OptimizerKind, OptimizerSettings, text};
use crate::presentation;
use crate::service::api::ListCatalogs;
use crate::service::backup::{BackupRow, CreateBackup, PruneBackup, RestoreBackup, VerifyBackup};
use crate::service::files::Point;
use crate::service::optimizers::EnableOptimizer;
use crate::service::repair::Undelete;
use crate::service::tables::ShowTable;
use crate::tui::ui::{FlowResult, UiContext};
use crate::tui::widgets::{Block, Choice};

pub async fn add_backup(ui: UiContext, catalog: String) -> FlowResult {
    let name =
        ui.prompt_value("Back up", "Which table or database?", &format!("{}.", Name::of_catalog(&catalog))).await?;
    create_backup(ui, name).await
}

pub async fn create_backup(ui: UiContext, name: Name) -> FlowResult {
    let title = format!("Back up {name}");
    let catalogs = ui.run_query(ListCatalogs::default()).await?;
    let source_kind =
        catalogs.iter().find(|row| row.bin.catalog == name.catalog()).map(|row| row.kind.clone()).unwrap_or_default();
    // Only Glue catalogs can contain both Iceberg and Delta tables.
    let shares_format =
        |kind: &str| kind == "Glue" || source_kind == "Glue" || (kind == "Delta") == (source_kind == "Delta");
    let target_catalogs =
        catalogs.into_iter().filter(|row| row.bin.catalog != name.catalog() && shares_format(&row.kind));
    let options: Vec<_> =
        target_catalogs.map(|row| (Choice::new(&row.bin.catalog, &row.warehouse), row.bin.catalog)).collect();
    if options.is_empty() {
        ui.show_notice(
            &title,
            vec![Block::plain(
                "A backup goes to another catalog of the same format, best on other storage. `lakebin init` adds one.",
            )],
        );
        return Ok(());
    }
    let catalog = ui.select_option(&title, vec![Block::plain("To which catalog?")], options).await?;
    let target = ui.prompt_value(&title, "The backup's name:", &Name::new(&catalog, name.levels()).to_string()).await?;
    let history_options = vec![
        (Choice::new("The current version", "Each run adds one"), false),
        (Choice::new("The full history", "Every version that can be read"), true),
    ];
    let history = ui.select_option(&title, Vec::new(), history_options).await?;
    let schedule_options =
        vec![(Choice::new("Now", "Once"), false), (Choice::new("On a schedule", "`lakebin serve` runs it"), true)];
    if !ui.select_option(&title, Vec::new(), schedule_options).await? {
        return ui.run_change(CreateBackup { name, target, history, repair: false }).await;
    }
    let every = Some(ui.prompt_value(&title, "How often should the server run it?", "1d").await?);
    let retain_last = ui
        .prompt_value::<OptionalInput<u32>>(&title, "How many runs should it keep? Leave it empty for all.", "")
        .await?
        .0;
    let settings = OptimizerSettings { target: Some(target), every, retain_last, history, ..Default::default() };
    ui.run_change(EnableOptimizer { name, kind: OptimizerKind::Backup, settings }).await
}

pub async fn verify_backup(ui: UiContext, backup: BackupRow) -> FlowResult {
    let title = format!("Verify {}", backup.name);
    let verify_options = vec![
        (Choice::new("Presence and sizes", "Lists the files"), false),
        (Choice::new("Contents too", "Reads every data file"), true),
    ];
    let contents = ui.select_option(&title, Vec::new(), verify_options).await?;
    let report = ui.run_query(VerifyBackup { name: backup.name.clone(), contents }).await?;
    let body = presentation::format_backup_report(&report).into_iter().map(Block::plain).collect();
    let Some(name) = backup.source.filter(|_| report.fault_count > 0) else {
        ui.show_notice(&title, body);
        return Ok(());
    };
    ui.confirm_action(&title, body, "Repair from the source").await?;
    ui.run_change(CreateBackup { name, target: backup.name, history: backup.history, repair: true }).await
}

pub async fn restore_backup(ui: UiContext, backup: BackupRow) -> FlowResult {
    let title = format!("Restore from {}", backup.name);
    let runs = backup.runs.iter().rev().enumerate().map(|(index, run)| {
        (
            Choice::new(text::format_exact_time(run.at), if index == 0 { "The latest" } else { "" }),
            (index > 0).then_some(Point::Time(run.at)),
        )
    });
    let at = ui.select_option(&title, vec![Block::plain("Which run?")], runs.collect()).await?;
    let history_options = vec![
        (Choice::new("Only that run", ""), false),
        (Choice::new("With the versions before it", "To travel in"), true),
    ];
    let history = ui.select_option(&title, Vec::new(), history_options).await?;
    let mut default_name = backup.source.unwrap_or(backup.name.clone());
    if ui.run_query(ShowTable { name: default_name.clone() }).await.is_ok() {
        default_name = default_name.with_suffix("restored");
    }
    let new_name =
        Some(ui.prompt_value(&title, "The new table's name, which must be free:", &default_name.to_string()).await?);
    ui.run_change(RestoreBackup { name: backup.name, new_name, at, history }).await
}

pub async fn prune_backup(ui: UiContext, name: Name) -> FlowResult {
    let keep = ui.prompt_value(&format!("Prune {name}"), "How many of the newest runs should stay?", "7").await?;
    ui.run_destructive(PruneBackup { name, keep }, "Prune").await
}

pub async fn undelete_files(ui: UiContext, name: Name) -> FlowResult {
    let title = format!("Undelete the files of {name}");
    let prompt_text = "Deleted since when, such as 2h ago? Leave it empty for since the first file that it needs.";
    let since = ui.prompt_value::<OptionalInput<TimeInput>>(&title, prompt_text, "").await?.0;
    let mut request =
        Undelete { name, since: since.map(|time_input| time_input.resolve_time(&ui)).transpose()?, location: None };
    let plan = match ui.client.create_plan(request.clone()).await {
        Err(error) if error.is(ErrorKind::NotFound) && !request.name.levels().is_empty() => {
            let prompt_text = "No deleted table was found where its name suggests. In which directory was it?";
            request.location = Some(ui.prompt_value(&title, prompt_text, "").await?);
            ui.client.create_plan(request.clone()).await?
        }
        plan => plan?,
    };
    if plan.commands.is_empty() {
        return ui.confirm_and_apply(request, plan, "Undelete").await.map(|outcome| ui.report_outcome(outcome));
    }
    ui.show_notice(
        "Run these commands",
        plan.notes.iter().map(ToString::to_string).chain(plan.commands).map(Block::plain).collect(),
    );
    Ok(())
}

pub async fn undelete_by_name(ui: UiContext, catalog: String) -> FlowResult {
    let prompt_text = "Which table? It may be one that an engine has purged.";
    let name =
        ui.prompt_value("Undelete a table's files", prompt_text, &format!("{}.", Name::of_catalog(&catalog))).await?;
    undelete_files(ui, name).await
}
