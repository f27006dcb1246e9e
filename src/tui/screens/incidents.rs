//! The incidents screen.

use super::{NO_SELECTION_MESSAGE, Screen};
use crate::domain::{Incident, IncidentState, Time, text};
use crate::presentation;
use crate::service::undo::{FinishIncident, ListIncidents, RevertIncident};
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, Text};

/// Lists the incidents that `undo-load` recorded.
#[derive(Default)]
pub struct IncidentsScreen {
    list: List<Incident>,
}

impl ListItem for Incident {
    const COLUMNS: &[Column] = &[Column::fixed("Opened", 23), Column::fixed("State", 9), Column::flexible("Tables", 1)];

    fn get_key(&self) -> String {
        self.id.clone()
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        let state = Text::styled(
            self.state.to_string(),
            if self.state == IncidentState::Open { TextStyle::Warning } else { TextStyle::Success },
        );
        vec![
            text::format_local_time(self.opened_at).into(),
            state,
            self.tables.iter().map(|table| table.name.to_string()).collect::<Vec<_>>().join(", ").into(),
        ]
    }
}

impl Screen for IncidentsScreen {
    fn get_title(&self) -> String {
        "Incidents".into()
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        Text::styled("Loads that were undone. An open incident's tables are frozen.", TextStyle::Dim)
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        self.list.fetch.start(ui, ui.run_query(ListIncidents {}));
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        self.list.get_selected_item().map(|incident| Pane {
            title: incident.get_key(),
            blocks: presentation::format_incident(incident).lines().map(Block::plain).collect(),
        })
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        let state = self.list.get_selected_item().map(|incident| incident.state);
        let require_selection =
            |action| ui.build_write_command(action).disable_if(state.is_none(), NO_SELECTION_MESSAGE);
        vec![
            require_selection(Action::Finish).disable_if(state != Some(IncidentState::Open), "It is not open."),
            require_selection(Action::Revert)
                .disable_if(state == Some(IncidentState::Reverted), "It is reverted already."),
        ]
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        match self.list.get_selected_item().map(ListItem::get_key) {
            Some(incident) if action == Action::Finish => {
                ui.start_flow(async |ui| ui.run_change(FinishIncident { incident }).await)
            }
            Some(incident) => ui.start_flow(async |ui| ui.run_destructive(RevertIncident { incident }, "Revert").await),
            None => {}
        }
    }
}
