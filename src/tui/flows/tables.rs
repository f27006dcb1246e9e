//! Flows that modify live databases and tables.

use crate::domain::{Error, Location, Name};
use crate::service::recycle_bin::{DropMode, DropTable, Rename};
use crate::service::tables::{AddTable, CreateDatabase, SetProperties};
use crate::tui::ui::{FlowResult, UiContext};
use crate::tui::widgets::Choice;

pub async fn create_database(ui: UiContext, catalog: String) -> FlowResult {
    let input: Name = ui.prompt_value("New database", &format!("Its name within {catalog}:"), "").await?;
    let name = Name::new(&catalog, std::iter::once(input.catalog()).chain(input.levels().iter().map(String::as_str)));
    ui.run_change(CreateDatabase { name, properties: Default::default() }).await
}

pub async fn drop_without_bin(ui: UiContext, name: Name) -> FlowResult {
    let options = vec![
        (Choice::new("Purge", "Bypass the bin and delete its files now"), DropMode::Purge),
        (Choice::new("Unregister", "Only take it out of the catalog"), DropMode::KeepFiles),
    ];
    let mode = ui.select_or_cancel(&format!("Drop {name} without the bin"), Vec::new(), options).await?;
    ui.run_destructive(DropTable { name, mode, kind: None }, "Unregister").await
}

pub async fn rename_table(ui: UiContext, name: Name) -> FlowResult {
    let new_name =
        ui.prompt_value(&format!("Rename {name}"), "Its new name, as table or database.table:", &name.local()).await?;
    ui.run_change(Rename { name, new_name, kind: None }).await
}

pub async fn set_property(ui: UiContext, name: Name) -> FlowResult {
    let input: String =
        ui.prompt_value(&format!("A property of {name}"), "KEY=VALUE sets it, and KEY= removes it:", "").await?;
    let (key, value) =
        input.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or_else(|| Error::invalid("expected KEY=VALUE"))?;
    let mut change = SetProperties { name, set: Default::default(), remove: Vec::new() };
    match value.trim() {
        "" => change.remove.push(key.trim().into()),
        value => drop(change.set.insert(key.trim().into(), value.into())),
    }
    ui.run_change(change).await
}

pub async fn add_table(ui: UiContext, database: Name) -> FlowResult {
    let location: Location =
        ui.prompt_value("Add a Delta table by its path", "The directory that holds its _delta_log:", "").await?;
    let table: String = ui
        .prompt_value("Add a Delta table by its path", &format!("Its name in {database}:"), location.file_name())
        .await?;
    ui.run_change(AddTable { name: database.child(&table), location }).await
}
