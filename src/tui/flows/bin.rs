//! Flows that recover an entry, resolving conflicts interactively, and toggle its hold.

use crate::domain::{EntryKind, ErrorKind, Name, Role};
use crate::presentation;
use crate::service::recycle_bin::{EntryRow, Hold, Recover, ShowEntry};
use crate::service::repair::Verify;
use crate::service::tables::{ListDatabases, Source};
use crate::tui::theme::TextStyle;
use crate::tui::ui::{FlowResult, UiContext};
use crate::tui::widgets::{Block, Choice};

pub async fn recover_entry(ui: UiContext, entry: EntryRow) -> FlowResult {
    let mut request = Recover { entry: entry.id.to_string(), ..Recover::default() };
    loop {
        let name = request.new_name.clone().unwrap_or_else(|| entry.name.clone());
        match ui.client.run_change(request.clone()).await {
            Ok(outcome) => {
                ui.report_outcome(outcome);
                return Ok(());
            }
            Err(error) if error.is(ErrorKind::NameTaken) && request.rename_existing.is_none() => {
                resolve_name_conflict(&ui, &entry, &name, &mut request).await?
            }
            Err(error) if error.is(ErrorKind::DatabaseGone) => {
                resolve_missing_database(&ui, &entry, &name, &mut request).await?
            }
            Err(error) if error.is(ErrorKind::FilesMissing) => {
                let report = ui.run_query(Verify { source: Source::Entry(entry.id.to_string()) }).await?;
                let body = presentation::format_verification(&report)
                    .into_iter()
                    .map(Block::plain)
                    .chain([Block::styled("Queries that need these files will fail.", TextStyle::Warning)]);
                ui.confirm_action(&format!("{} is damaged", entry.name), body.collect(), "Recover as it is").await?;
                request.allow_missing = true;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

async fn resolve_name_conflict(ui: &UiContext, entry: &EntryRow, name: &Name, request: &mut Recover) -> FlowResult {
    let options = vec![
        (Choice::new("Recover under a new name", "The live one stays as it is"), false),
        (
            Choice::new("Rename the live table", "This one gets its old name back")
                .disable_if(entry.kind == EntryKind::Database, "A database cannot be renamed"),
            true,
        ),
    ];
    let body = vec![Block::plain(format!("{name} exists, so this entry cannot come back under that name."))];
    let suggest_name = |suffix: &str| name.with_suffix(suffix).local();
    if ui.select_or_cancel("The name is taken", body, options).await? {
        request.rename_existing = Some(
            ui.prompt_value("Rename the live table", &format!("A new name for the live {name}:"), &suggest_name("new"))
                .await?,
        );
    } else {
        request.new_name = Some(
            entry.name.complete(
                &ui.prompt_value("Recover under a new name", "The name to recover it as:", &suggest_name("recovered"))
                    .await?,
            ),
        );
    }
    Ok(())
}

async fn resolve_missing_database(ui: &UiContext, entry: &EntryRow, name: &Name, request: &mut Recover) -> FlowResult {
    let detail = ui.run_query(ShowEntry { entry: entry.id.to_string() }).await?;
    let recover_database_choice =
        Choice::new(format!("Recover {} first", entry.database.local()), "With all that was dropped along with it")
            .disable_if(!detail.database_in_bin, "It is not in the bin")
            .disable_if(!ui.is_admin(), "Only an administrator can");
    let mut options = vec![(recover_database_choice, None)];
    for database in ui.run_query(ListDatabases { catalog: name.catalog().to_owned() }).await? {
        let choice = Choice::new(format!("Recover into {}", database.name.local()), "")
            .disable_if(database.role < Role::Edit, "You cannot edit it");
        options.push((choice, Some(database.name.child(name.leaf()))));
    }
    let body = vec![Block::plain(format!("The database {} does not exist any more.", name.parent()))];
    request.new_name = ui.select_or_cancel("Its database is gone", body, options).await?;
    request.with_database = request.new_name.is_none();
    Ok(())
}

pub async fn toggle_hold(ui: UiContext, entry: EntryRow) -> FlowResult {
    if entry.on_hold && entry.expires_at.is_some_and(|expires_at| expires_at <= ui.now()) {
        let warning = Block::styled("Its time is up, so it will be deleted for good within moments.", TextStyle::Error);
        ui.confirm_action(&format!("Lift the hold on {}", entry.name), vec![warning], "Lift it").await?;
    }
    ui.run_change(Hold { entry: entry.id.to_string(), on: !entry.on_hold }).await
}
