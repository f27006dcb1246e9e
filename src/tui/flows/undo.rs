//! Flows that restore one table or undo a bad load across tables.

use super::steps::TimeInput;
use crate::domain::{Error, ErrorKind, Name, Result, Time, text};
use crate::format::{NO_VERSION, Version};
use crate::presentation;
use crate::service::files::Point;
use crate::service::tables::{CountRows, Freeze, Preview, ShowTable, Source};
use crate::service::undo::{Changed, Compare, FinishIncident, ListChanges, Restore, ShowHistory, UndoLoad};
use crate::tui::theme::TextStyle;
use crate::tui::ui::{FlowError, FlowResult, Message, UiContext};
use crate::tui::views::{render_preview, render_row_count_chart};
use crate::tui::widgets::{Block, Choice};

const TITLE: &str = "Undo a bad load";

pub async fn restore_version(ui: UiContext, name: Name, version: String, is_delta: bool) -> FlowResult {
    let mut request = Restore {
        name: name.clone(),
        to: Point::Version(version),
        with_schema: false,
        keep_schema: false,
        recover_files: false,
    };
    if let Err(error) = ui.client.create_plan(request.clone()).await {
        if !error.is(ErrorKind::FilesMissing) {
            return Err(error.into());
        }
        ui.confirm_action(
            "Its files are in the bin",
            vec![Block::plain("A clean-up has taken files that this version needs. They can be recovered first.")],
            "Go on",
        )
        .await?;
        request.recover_files = true;
    }
    let difference = ui.run_query(Compare { name, from: None, to: Some(request.to.clone()) }).await;
    let changes: Vec<String> = difference.map(|difference| difference.lines().split_off(1)).unwrap_or_default();
    if !changes.is_empty() && !is_delta {
        let options = vec![
            (
                Choice::new("Restore the schema if needed", "Only if today's cannot read all of its columns"),
                (false, false),
            ),
            (Choice::new("Restore the schema too", "With the partitioning and sort order"), (true, false)),
            (Choice::new("Keep today's schema", "Columns that it lacks stay hidden"), (false, true)),
        ];
        (request.with_schema, request.keep_schema) = ui
            .select_option("That version has another schema", changes.into_iter().map(Block::plain).collect(), options)
            .await?;
    }
    ui.run_destructive(request, "Restore").await
}

/// What to do with a table that changed after the restore time.
#[derive(Clone, Copy, PartialEq)]
enum DownstreamAction {
    Restore,
    Rerun,
    Leave,
}

pub async fn undo_load(ui: UiContext, catalog: String) -> FlowResult {
    let time_input: TimeInput = ui
        .prompt_value(
            TITLE,
            "Step 1 of 5. Since when may the data be bad? Such as 2026-03-01 22:00, or 12h ago:",
            "12h ago",
        )
        .await?;
    let writer_filter: String = ui
        .prompt_value(
            TITLE,
            "Only what one job wrote? Type part of its id or its engine's name, or leave it empty:",
            "",
        )
        .await?;
    let since = time_input.resolve_time(&ui)?;
    let changed_tables = ui
        .run_query(ListChanges {
            within: Name::of_catalog(&catalog),
            since,
            by: (!writer_filter.is_empty()).then_some(writer_filter),
        })
        .await?;
    if changed_tables.is_empty() {
        ui.show_notice(
            TITLE,
            vec![Block::plain(format!("No table of {catalog} has changed since {}.", text::format_exact_time(since)))],
        );
        return Ok(());
    }
    let build_choice = |table: &Changed| {
        (
            Choice::new(table.name.local(), presentation::format_table_change(table))
                .disable_if(table.before.is_none() && table.commits.len() < 2, "It has no earlier version"),
            table.name.clone(),
        )
    };
    let description = Block::plain(format!(
        "Step 2 of 5. These changed since {}. Which got the bad load first?",
        text::format_exact_time(since)
    ));
    let first_table =
        ui.select_option(TITLE, vec![description], changed_tables.iter().map(build_choice).collect()).await?;

    let mut frozen_tables = Vec::new();
    let result = restore_tables(&ui, &first_table, &changed_tables, &mut frozen_tables).await;
    // Unfreeze the tables that this flow froze but did not restore, even if it failed or was cancelled.
    let unfreeze_errors = unfreeze_tables(&ui, frozen_tables).await;
    let (incident, summary) = result.map_err(|error| append_unfreeze_errors(error, &unfreeze_errors))?;
    ui.send_message(Message::DataChanged);
    let mut body: Vec<Block> = summary.lines().map(Block::plain).collect();
    body.extend(unfreeze_errors.into_iter().map(|message| Block::styled(message, TextStyle::Error)));
    body.extend([
        Block::blank_line(),
        Block::styled("Is the job fixed? If not, cancel, and finish later under More › Incidents.", TextStyle::Warning),
    ]);
    ui.confirm_action(&format!("{TITLE}: done"), body, "It is fixed: unfreeze").await?;
    ui.run_change(FinishIncident { incident }).await
}

/// Tries to unfreeze each of `tables`, and returns an error message for each one that stays frozen.
async fn unfreeze_tables(ui: &UiContext, tables: Vec<Name>) -> Vec<String> {
    let mut messages = Vec::new();
    for name in tables {
        if let Err(error) = ui.client.run_change(Freeze { name: name.clone(), on: false }).await {
            messages.push(format!("cannot unfreeze {name}: {error}"));
        }
    }
    messages
}

/// Appends `unfreeze_errors` to the message of `error`. They turn a cancellation into a failure, so that they are shown.
fn append_unfreeze_errors(error: FlowError, unfreeze_errors: &[String]) -> FlowError {
    if unfreeze_errors.is_empty() {
        return error;
    }
    let details = unfreeze_errors.join("\n");
    FlowError::Failed(match error {
        FlowError::Cancelled => Error::failed(details),
        FlowError::Failed(error) => error.kind.with_message(format!("{error}\n{details}")),
    })
}

/// Runs steps 3 to 5 and returns the incident's id and summary. On return, `frozen_tables` holds the tables that the
/// caller must unfreeze.
async fn restore_tables(
    ui: &UiContext,
    first_table: &Name,
    changed_tables: &[Changed],
    frozen_tables: &mut Vec<Name>,
) -> FlowResult<(String, String)> {
    let description = [
        format!("Step 3 of 5. Freezing {first_table} refuses commits that come through lakebin."),
        "A job that writes straight to the catalog or to a Delta directory is not stopped: pause it now. If it commits anyway, lakebin notices and does not overwrite that.".into(),
    ];
    ui.confirm_action(TITLE, description.map(Block::plain).into(), "Freeze").await?;
    freeze_table(ui, first_table, frozen_tables).await?;
    let table = changed_tables.iter().find(|table| table.name == *first_table).ok_or(FlowError::Cancelled)?;
    let (version, restore_time, current_version) = select_version(ui, table).await?;

    let mut request = UndoLoad {
        tables: vec![first_table.clone()],
        at: restore_time,
        versions: vec![(first_table.clone(), version)],
        rerun: Vec::new(),
        frozen_for_this: Vec::new(),
    };
    let downstream_tables: Vec<&Changed> = changed_tables
        .iter()
        .filter(|table| {
            table.name != *first_table && table.commits.iter().any(|commit| commit.timestamp > restore_time)
        })
        .collect();
    for (name, action) in select_downstream_actions(ui, &downstream_tables, restore_time).await? {
        match action {
            DownstreamAction::Restore => {
                freeze_table(ui, &name, frozen_tables).await?;
                request.tables.push(name);
            }
            DownstreamAction::Rerun => request.rerun.push(name),
            DownstreamAction::Leave => {}
        }
    }
    if ui
        .run_query(CountRows { source: Source::Table(first_table.clone()), at: None })
        .await
        .is_ok_and(|count| count.version != current_version)
    {
        let warning = format!(
            "{first_table} has had a new commit since it was frozen, so a writer is bypassing lakebin. Pause it before you go on; the restore undoes that commit too."
        );
        ui.confirm_action(TITLE, vec![Block::styled(warning, TextStyle::Warning)], "It is paused").await?;
    }
    request.frozen_for_this = frozen_tables.clone();
    let plan = ui.client.create_plan(request.clone()).await?;
    let restored: Vec<String> = plan.items.iter().map(|item| item.name.clone()).collect();
    let outcome = ui.confirm_and_apply(request, plan, "Restore").await?;
    frozen_tables.retain(|name| !restored.contains(&name.to_string()));
    Ok((outcome.incident.ok_or(FlowError::Cancelled)?, outcome.message))
}

/// Returns the last version before the changes, or else the newest earlier non-empty commit: an overwrite may truncate
/// the table in a separate commit.
fn suggest_good_version(table: &Changed) -> Option<&Version> {
    table.before.as_ref().or_else(|| table.commits.iter().skip(1).find(|version| version.rows != Some(0)))
}

async fn freeze_table(ui: &UiContext, name: &Name, frozen_tables: &mut Vec<Name>) -> Result<()> {
    if !ui.run_query(ShowTable { name: name.clone() }).await?.frozen {
        ui.client.run_change(Freeze { name: name.clone(), on: true }).await?;
        frozen_tables.push(name.clone());
    }
    Ok(())
}

/// Returns the selected version, the last time at which it was current, and the current version.
async fn select_version(ui: &UiContext, table: &Changed) -> FlowResult<(String, Time, Option<String>)> {
    let name = &table.name;
    let suggested = suggest_good_version(table);
    let source = Source::Table(name.clone());
    let history = ui.run_query(ShowHistory { source: source.clone() }).await?;
    let versions = &history.versions;
    // A schema change has its own state id, but the history lists only its snapshot id.
    let find_suggested = |version: &Version| {
        suggested.filter(|suggested| {
            suggested.version.split(':').next() == Some(&version.version) || suggested.version == version.version
        })
    };
    let initial_index = versions.iter().position(|version| find_suggested(version).is_some()).unwrap_or(0);
    loop {
        let build_choice = |version: &Version| {
            let hint = format!(
                "{} {} {}",
                text::format_local_time(version.timestamp),
                version.operation,
                text::format_rows(version.rows)
            );
            Choice::new(&version.version, hint)
                .disable_if(version.current, "The current version")
                .disable_if(!version.readable, "It can no longer be read")
        };
        let body = vec![
            Block::plain("Step 4 of 5. Which is the last good version?"),
            render_row_count_chart(versions, initial_index),
        ];
        let index = ui.select_index(TITLE, body, versions.iter().map(build_choice).collect(), initial_index).await?;
        let version = &find_suggested(&versions[index]).unwrap_or(&versions[index]).version;
        let at = Some(Point::Version(version.clone()));
        let mut body: Vec<Block> = ui
            .run_query(Compare { name: name.clone(), from: None, to: at.clone() })
            .await?
            .lines()
            .into_iter()
            .map(Block::plain)
            .collect();
        body.extend([
            Block::Fields(presentation::build_time_travel_queries(name, &versions[index].version)),
            Block::blank_line(),
        ]);
        body.extend(
            ui.run_query(Preview { source: source.clone(), at, limit: 5 }).await.map_or_else(
                |error| vec![Block::styled(error.message, TextStyle::Warning)],
                |rows| render_preview(&rows),
            ),
        );
        let options = vec![(Choice::new("This version is good", ""), true), (Choice::new("Pick another", ""), false)];
        if ui.select_option(&format!("{name} at version {version}"), body, options).await? {
            // Use its latest occurrence, because a rollback may have made the version current again.
            let latest_index = table.commits.iter().chain(&table.before).position(|change| change.version == *version);
            let (timeline, timeline_index) =
                latest_index.map_or((versions, index), |timeline_index| (&table.commits, timeline_index));
            let replaced_at =
                timeline_index.checked_sub(1).map_or(ui.now(), |newer_index| timeline[newer_index].timestamp);
            let current_version =
                versions.iter().find(|version| version.current && !version.version.starts_with(NO_VERSION));
            let current_version = current_version.map(|version| version.version.clone());
            return Ok((version.clone(), replaced_at - chrono::TimeDelta::milliseconds(1), current_version));
        }
    }
}

async fn select_downstream_actions(
    ui: &UiContext,
    tables: &[&Changed],
    restore_time: Time,
) -> FlowResult<Vec<(Name, DownstreamAction)>> {
    let mut actions = vec![DownstreamAction::Leave; tables.len()];
    let mut cursor = 0;
    let existed_at_restore_time =
        |table: &Changed| table.before.iter().chain(&table.commits).any(|version| version.timestamp <= restore_time);
    while !tables.is_empty() {
        let format_action = |action| match action {
            DownstreamAction::Restore => "restore to the same moment",
            DownstreamAction::Rerun => "rerun",
            DownstreamAction::Leave => "leave as it is",
        };
        let rows = tables.iter().zip(&actions).map(|(table, action)| {
            Choice::new(
                format!("{}: {}", table.name.local(), format_action(*action)),
                presentation::format_table_change(table),
            )
        });
        let description = Block::plain(format!(
            "Step 5 of 5. These changed after {} too. Enter changes what happens to each.",
            text::format_exact_time(restore_time)
        ));
        cursor = ui
            .select_index(
                TITLE,
                vec![description],
                rows.chain([Choice::new("Go on", "See the plan")]).collect(),
                cursor,
            )
            .await?;
        let Some(action) = actions.get_mut(cursor) else { break };
        *action = match *action {
            DownstreamAction::Leave if existed_at_restore_time(tables[cursor]) => DownstreamAction::Restore,
            DownstreamAction::Leave | DownstreamAction::Restore => DownstreamAction::Rerun,
            DownstreamAction::Rerun => DownstreamAction::Leave,
        };
    }
    Ok(tables.iter().map(|table| table.name.clone()).zip(actions).collect())
}
