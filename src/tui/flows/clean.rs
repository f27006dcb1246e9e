//! Flows that clean a table, drop partitions and configure optimizers.

use super::steps::OptionalInput;
use crate::domain::{Error, ErrorKind, Name, OptimizerKind, OptimizerSettings, Period, StorageIdentity};
use crate::service::maintenance::{CleanOrphans, CleanSnapshots, DropPartition};
use crate::service::optimizers::{DisableOptimizer, EnableOptimizer};
use crate::service::tables::ShowTable;
use crate::tui::ui::{FlowResult, UiContext};
use crate::tui::widgets::{Block, Choice};

async fn prompt_older_than(ui: &UiContext, title: &str) -> FlowResult<Option<Period>> {
    Ok(ui
        .prompt_value::<OptionalInput<Period>>(
            title,
            "Older than what, such as 7d? Leave it empty for the table's own setting or the default.",
            "",
        )
        .await?
        .0)
}

async fn prompt_retain_last(ui: &UiContext, title: &str) -> FlowResult<Option<u32>> {
    let prompt_text = "Keep at least how many versions? Leave it empty for the table's own setting.";
    Ok(ui.prompt_value::<OptionalInput<u32>>(title, prompt_text, "").await?.0)
}

async fn select_optimizer_kind(ui: &UiContext, title: &str) -> FlowResult<OptimizerKind> {
    let kinds = vec![
        (Choice::new("Orphan files", "What the table does not need; Delta's VACUUM"), OptimizerKind::Orphans),
        (Choice::new("Old snapshots", "History past its retention; Delta's log"), OptimizerKind::Snapshots),
    ];
    ui.select_option(
        title,
        vec![Block::plain("You see the plan first, and with the bin on it can all be recovered.")],
        kinds,
    )
    .await
}

pub async fn clean_table(ui: UiContext, name: Name) -> FlowResult {
    let title = format!("Clean {name}");
    let kind = select_optimizer_kind(&ui, &title).await?;
    let older_than = prompt_older_than(&ui, &title).await?;
    if kind == OptimizerKind::Snapshots {
        let retain_last = prompt_retain_last(&ui, &title).await?;
        return ui.run_destructive(CleanSnapshots { name, older_than, retain_last, list: false }, "Expire").await;
    }
    let mut request = CleanOrphans { name, older_than, location: None, force: None, list: false };
    match ui.client.create_plan(request.clone()).await {
        Err(error) if error.is(ErrorKind::RetentionTooShort) => {
            let prompt_text = format!("{error}. To do it anyway, type the table's full name:");
            request.force = Some(ui.prompt_value(&title, &prompt_text, "").await?);
            ui.run_destructive(request, "Clean").await
        }
        plan => ui.confirm_and_apply(request, plan?, "Clean").await.map(|outcome| ui.report_outcome(outcome)),
    }
}

pub async fn drop_partition(ui: UiContext, name: Name) -> FlowResult {
    let partitioning = ui.run_query(ShowTable { name: name.clone() }).await?.summary.partitioning.join(", ");
    let prompt_text =
        format!("It is partitioned by {partitioning}. Which partition? COLUMN=VALUE, with a slash between several:");
    let input: String = ui.prompt_value(&format!("Drop a partition of {name}"), &prompt_text, "").await?;
    let pairs = input
        .split('/')
        .map(|pair| pair.split_once('=').map(|(column, value)| (column.trim().to_owned(), value.trim().to_owned())));
    let filter = pairs.collect::<Option<_>>().ok_or_else(|| Error::invalid("expected COLUMN=VALUE"))?;
    ui.run_destructive(DropPartition { name, filter, purge: false }, "Drop").await
}

pub async fn enable_optimizer(ui: UiContext, name: Name) -> FlowResult {
    let title = format!("An optimizer for {name}");
    let kind = select_optimizer_kind(&ui, &title).await?;
    let mut settings =
        OptimizerSettings { older_than: prompt_older_than(&ui, &title).await?, ..OptimizerSettings::default() };
    if kind == OptimizerKind::Snapshots {
        settings.retain_last = prompt_retain_last(&ui, &title).await?;
    }
    settings.every = Some(ui.prompt_value(&title, "How often should the server run it?", "1d").await?);
    if kind == OptimizerKind::Orphans && name.levels().len() > 1 {
        settings.location = ui
            .prompt_value::<OptionalInput<_>>(
                &title,
                "Only in one of its directories? Leave it empty for all of the table's location.",
                "",
            )
            .await?
            .0;
    }
    if ui.is_admin() {
        let prompt_text = "Its storage identity: a name from the configuration, or a role's ARN. Leave it empty for the catalog's own.";
        let parse_identity = |text: String| {
            if text.starts_with("arn:") { StorageIdentity::Role(text) } else { StorageIdentity::Named(text) }
        };
        settings.identity =
            ui.prompt_value::<OptionalInput<String>>(&title, prompt_text, "").await?.0.map(parse_identity);
    }
    ui.run_change(EnableOptimizer { name, kind, settings }).await
}

pub async fn add_optimizer(ui: UiContext, catalog: String) -> FlowResult {
    let prompt_text = "For which table? Or a database or the catalog, for the tables that it gets from now on.";
    let name = ui.prompt_value("Add an optimizer", prompt_text, &Name::of_catalog(&catalog).to_string()).await?;
    enable_optimizer(ui, name).await
}

pub async fn disable_optimizer(ui: UiContext, name: Name, kind: OptimizerKind) -> FlowResult {
    ui.confirm_action(
        &format!("Disable the {kind} optimizer of {name}"),
        vec![Block::plain("What it has made, backups or entries in the bin, stays.")],
        "Disable",
    )
    .await?;
    ui.run_change(DisableOptimizer { name, kind: Some(kind) }).await
}
