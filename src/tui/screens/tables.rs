//! The tables screen.

use super::bin::BinScreen;
use super::history::HistoryScreen;
use super::inspector::{self, Inspector};
use super::{NO_SELECTION_MESSAGE, Screen};
use crate::domain::{Role, Time};
use crate::presentation;
use crate::service::recycle_bin::{DropMode, DropTable};
use crate::service::tables::{
    DatabaseRow, Freeze, ListTables, Protect, ShowTable, Source, TableDetail, TableRow, Unprotect,
};
use crate::tui::fetch::DetailCache;
use crate::tui::flows;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, Text};

/// Lists a database's tables and views.
pub struct TablesScreen {
    database: DatabaseRow,
    list: List<TableRow>,
    detail: DetailCache<TableDetail>,
    inspector: Inspector,
}

impl TablesScreen {
    pub fn new(database: DatabaseRow) -> Self {
        Self { database, list: List::default(), detail: DetailCache::default(), inspector: Inspector::default() }
    }

    fn detail_matches(&self, predicate: fn(&TableDetail) -> bool) -> bool {
        self.detail.get_loaded_value().is_some_and(predicate)
    }
}

impl ListItem for TableRow {
    const COLUMNS: &[Column] = &[Column::flexible("Name", 1), Column::fixed("Kind", 8)];

    fn get_key(&self) -> String {
        self.name.to_string()
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        vec![Text::styled(self.name.leaf(), TextStyle::Bold), Text::styled(self.kind.to_string(), TextStyle::Dim)]
    }
}

impl Screen for TablesScreen {
    fn get_title(&self) -> String {
        self.database.name.local()
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        Text::styled(
            if self.database.role >= Role::Edit {
                "You can edit this database."
            } else {
                "You can only read this database."
            },
            TextStyle::Dim,
        )
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        let client = ui.client.clone();
        let within = self.database.name.clone();
        self.list.fetch.start(ui, async move {
            client.list_all_pages(|after| ListTables { within: within.clone(), kind: None, after, limit: None }).await
        });
    }

    fn update_details(&mut self, ui: &UiContext, tab: usize) {
        if let Some(row) = self.list.get_selected_item() {
            self.detail.refresh_if_stale(ui, &row.get_key(), |ui| ui.run_query(ShowTable { name: row.name.clone() }));
            self.inspector.update_details(ui, Source::Table(row.name.clone()), tab);
        }
    }

    fn get_tab_titles(&self) -> &'static [&'static str] {
        inspector::TABS
    }

    fn get_empty_message(&self, _: &UiContext) -> String {
        "This database has no tables.".into()
    }

    fn render_pane(&self, _: &UiContext, tab: usize) -> Option<Pane> {
        let title = self.list.get_selected_item()?.name.local();
        let render_detail = |detail: &TableDetail| {
            if tab == inspector::SCHEMA_TAB {
                inspector::render_schema(&detail.summary)
            } else {
                vec![Block::Fields(presentation::describe_table(detail))]
            }
        };
        Some(
            self.inspector
                .render_pane(&title, tab)
                .unwrap_or_else(|| Pane::from_result(&title, &self.detail.value, render_detail)),
        )
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        let require_selection =
            |command: Command| command.disable_if(self.list.get_selected_item().is_none(), NO_SELECTION_MESSAGE);
        let build_edit_command = |action| {
            require_selection(ui.build_write_command(action))
                .disable_if(self.database.role < Role::Edit, "You need edit access on this database.")
        };
        let is_protected = self.detail_matches(|table| table.protected);
        let is_frozen = self.detail_matches(|table| table.frozen);
        let require_unprotected =
            |command: Command| command.disable_if(is_protected, "It is protected; an administrator lifts that with p.");
        vec![
            require_selection(Action::History.to_command()),
            require_unprotected(build_edit_command(Action::Drop)),
            build_edit_command(Action::Rename),
            require_selection(ui.build_admin_command(Action::Clean)),
            if is_protected {
                ui.build_admin_command(Action::Protect).with_label("Unprotect")
            } else {
                build_edit_command(Action::Protect)
            },
            build_edit_command(Action::Freeze).with_label(if is_frozen { "Unfreeze" } else { "Freeze" }),
            Action::OpenBin.to_command().with_label("Bin"),
            require_unprotected(build_edit_command(Action::DropPartition)).disable_if(
                self.detail_matches(|table| table.summary.partitioning.is_empty()),
                "It is not partitioned.",
            ),
            build_edit_command(Action::Optimize),
            require_selection(ui.build_admin_command(Action::BackUp)),
            require_selection(ui.build_admin_command(Action::Undelete)),
            build_edit_command(Action::SetProperty),
            ui.build_admin_command(Action::AddTable),
            require_unprotected(require_selection(ui.build_admin_command(Action::DropWithoutBin))),
        ]
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        if action == Action::OpenBin {
            return ui.push_screen(BinScreen::new(self.database.name.catalog().to_owned()));
        }
        if action == Action::AddTable {
            return ui.start_flow(|ui| flows::tables::add_table(ui, self.database.name.clone()));
        }
        let Some(name) = self.list.get_selected_item().map(|row| row.name.clone()) else { return };
        let is_frozen = self.detail_matches(|table| table.frozen);
        match action {
            Action::Drop => ui.start_flow(async |ui| {
                ui.run_destructive(DropTable { name, mode: DropMode::Normal, kind: None }, "Drop").await
            }),
            Action::DropWithoutBin => ui.start_flow(|ui| flows::tables::drop_without_bin(ui, name)),
            Action::History => ui.push_screen(HistoryScreen::new(name, self.database.role >= Role::Edit)),
            Action::Clean => ui.start_flow(|ui| flows::clean::clean_table(ui, name)),
            Action::Optimize => ui.start_flow(|ui| flows::clean::enable_optimizer(ui, name)),
            Action::DropPartition => ui.start_flow(|ui| flows::clean::drop_partition(ui, name)),
            Action::BackUp => ui.start_flow(|ui| flows::backup::create_backup(ui, name)),
            Action::Undelete => ui.start_flow(|ui| flows::backup::undelete_files(ui, name)),
            Action::Rename => ui.start_flow(|ui| flows::tables::rename_table(ui, name)),
            Action::SetProperty => ui.start_flow(|ui| flows::tables::set_property(ui, name)),
            Action::Protect if self.detail_matches(|table| table.protected) => {
                ui.start_flow(async |ui| ui.run_change(Unprotect { name }).await)
            }
            Action::Protect => ui.start_flow(async |ui| ui.run_change(Protect { name }).await),
            Action::Freeze => ui.start_flow(async move |ui| ui.run_change(Freeze { name, on: !is_frozen }).await),
            _ => {}
        }
    }
}
