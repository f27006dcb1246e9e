//! The databases screen.

use super::bin::BinScreen;
use super::tables::TablesScreen;
use super::{NO_SELECTION_MESSAGE, Screen};
use crate::domain::Time;
use crate::service::recycle_bin::DropDatabase;
use crate::service::tables::{DatabaseRow, ListDatabases};
use crate::tui::flows;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Column, List, ListItem, ListWidget, Pane, Text};

/// Lists the databases of a catalog that the caller can access.
pub struct DatabasesScreen {
    catalog: String,
    list: List<DatabaseRow>,
}

impl DatabasesScreen {
    pub fn new(catalog: String) -> Self {
        Self { catalog, list: List::default() }
    }
}

impl ListItem for DatabaseRow {
    const COLUMNS: &[Column] = &[Column::flexible("Database", 1), Column::fixed("Your role", 12)];

    fn get_key(&self) -> String {
        self.name.local()
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        vec![Text::styled(self.get_key(), TextStyle::Bold), self.role.to_string().into()]
    }
}

impl Screen for DatabasesScreen {
    fn get_title(&self) -> String {
        self.catalog.clone()
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        Text::styled("The databases that you can see.", TextStyle::Dim)
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        self.list.fetch.start(ui, ui.run_query(ListDatabases { catalog: self.catalog.clone() }));
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        None
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        let require_selection =
            |command: Command| command.disable_if(self.list.get_selected_item().is_none(), NO_SELECTION_MESSAGE);
        vec![
            require_selection(Action::Open.to_command()),
            ui.build_admin_command(Action::NewDatabase),
            require_selection(ui.build_admin_command(Action::Drop)),
            require_selection(ui.build_admin_command(Action::BackUp)),
            Action::OpenBin.to_command(),
        ]
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        match (action, self.list.get_selected_item().cloned()) {
            (Action::NewDatabase, _) => ui.start_flow(|ui| flows::tables::create_database(ui, self.catalog.clone())),
            (Action::OpenBin, _) => ui.push_screen(BinScreen::new(self.catalog.clone())),
            (Action::Open, Some(database)) => ui.push_screen(TablesScreen::new(database)),
            (Action::BackUp, Some(database)) => ui.start_flow(|ui| flows::backup::create_backup(ui, database.name)),
            (Action::Drop, Some(database)) => ui.start_flow(async |ui| {
                ui.run_destructive(DropDatabase { name: database.name, cascade: true }, "Drop").await
            }),
            _ => {}
        }
    }
}
