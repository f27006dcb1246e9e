//! The protection screen.

use super::{NO_SELECTION_MESSAGE, Screen};
use crate::domain::{Name, Time};
use crate::presentation;
use crate::service::repair::{Protection, ShowProtection, Window};
use crate::tui::flows::backup;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, Text};

/// Lists, for each table of a catalog, which kinds of data loss are recoverable.
pub struct ProtectionScreen {
    catalog: String,
    list: List<Protection>,
}

impl ProtectionScreen {
    pub fn new(catalog: String) -> Self {
        Self { catalog, list: List::default() }
    }
}

impl ListItem for Protection {
    const COLUMNS: &[Column] = &[
        Column::flexible("Table", 1),
        Column::fixed(presentation::LOSS_LABELS[0], 11),
        Column::fixed(presentation::LOSS_LABELS[1], 9),
        Column::fixed(presentation::LOSS_LABELS[2], 10),
        Column::fixed(presentation::LOSS_LABELS[3], 13),
    ];

    fn get_key(&self) -> String {
        self.name.local()
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        let render_cell = |window: &Window| {
            Text::styled(
                presentation::format_answer(window),
                window.can.map_or(TextStyle::Warning, |is_recoverable| {
                    if is_recoverable { TextStyle::Success } else { TextStyle::Error }
                }),
            )
        };
        [Text::styled(self.get_key(), TextStyle::Bold)]
            .into_iter()
            .chain(self.list_windows().map(render_cell))
            .collect()
    }
}

impl Screen for ProtectionScreen {
    fn get_title(&self) -> String {
        format!("{} › Protection", self.catalog)
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        Text::styled(
            if self.list.has_loaded() { "For each table: can I undo…" } else { "Checking the tables…" },
            TextStyle::Dim,
        )
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        self.list.load_on_change(ui, ui.run_query(ShowProtection { within: Name::of_catalog(&self.catalog) }));
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        let table = self.list.get_selected_item()?;
        let values =
            table.list_windows().map(|window| format!("{}: {}", presentation::format_answer(window), window.detail));
        Some(Pane {
            title: table.get_key(),
            blocks: vec![Block::Fields(presentation::LOSS_LABELS.into_iter().zip(values).collect())],
        })
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        [Action::BackUp, Action::Undelete]
            .map(|action| {
                ui.build_admin_command(action).disable_if(self.list.get_selected_item().is_none(), NO_SELECTION_MESSAGE)
            })
            .into()
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        match self.list.get_selected_item().map(|table| table.name.clone()) {
            Some(name) if action == Action::BackUp => ui.start_flow(|ui| backup::create_backup(ui, name)),
            Some(name) => ui.start_flow(|ui| backup::undelete_files(ui, name)),
            None => {}
        }
    }
}
