//! The backups screen.

use super::{NO_SELECTION_MESSAGE, Screen};
use crate::domain::{Location, Name, Time, text};
use crate::service::backup::{BackupRow, CreateBackup, ListBackups};
use crate::tui::flows::backup;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, Text};

/// Lists the backups that are stored in a catalog or made of its tables.
pub struct BackupsScreen {
    catalog: String,
    list: List<BackupRow>,
}

impl BackupsScreen {
    pub fn new(catalog: String) -> Self {
        Self { catalog, list: List::default() }
    }
}

impl ListItem for BackupRow {
    const COLUMNS: &[Column] = &[
        Column::flexible("Backup", 1),
        Column::flexible("Of", 1),
        Column::number("Runs", 5),
        Column::number("Last run", 10),
        Column::number("Size", 10),
    ];

    fn get_key(&self) -> String {
        self.name.to_string()
    }

    fn render_cells(&self, now: Time) -> Vec<Text> {
        vec![
            Text::styled(self.get_key(), TextStyle::Bold),
            self.source
                .as_ref()
                .map_or(Text::styled("cannot be read", TextStyle::Error), |source| source.to_string().into()),
            self.runs.len().to_string().into(),
            self.runs
                .last()
                .map(|run| format!("{} ago", text::format_duration(now - run.at)))
                .unwrap_or_default()
                .into(),
            text::format_bytes(self.size.bytes).into(),
        ]
    }
}

impl Screen for BackupsScreen {
    fn get_title(&self) -> String {
        format!("{} › Backups", self.catalog)
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        Text::styled("Copies that outlive their source. Schedules are among the optimizers.", TextStyle::Dim)
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        self.list.load_on_change(ui, ui.run_query(ListBackups { within: Some(Name::of_catalog(&self.catalog)) }));
    }

    fn get_empty_message(&self, _: &UiContext) -> String {
        "There is no backup in or of this catalog. Press a to make one.".into()
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        let row = self.list.get_selected_item()?;
        let mut blocks: Vec<Block> =
            row.problem.iter().map(|problem| Block::styled(problem, TextStyle::Error)).collect();
        let run_scope = if row.history { "Every version" } else { "The current version" };
        let build_fields =
            |location: &Location| vec![("Location", location.to_string()), ("A run takes", run_scope.into())];
        blocks.extend(row.location.iter().map(build_fields).map(Block::Fields));
        let runs =
            row.runs.iter().rev().map(|run| {
                vec![text::format_exact_time(run.at).into(), run.version.as_deref().unwrap_or("empty").into()]
            });
        blocks.push(Block::table(&["Run", "Version"], runs));
        Some(Pane { title: row.get_key(), blocks })
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        let require_selection = |command: Command| {
            command.disable_if(self.list.get_selected_item().is_none(), NO_SELECTION_MESSAGE).disable_if(
                self.list.get_selected_item().is_some_and(|row| row.problem.is_some()),
                "It cannot be read.",
            )
        };
        vec![
            ui.build_admin_command(Action::AddBackup),
            require_selection(ui.build_admin_command(Action::RunBackup)),
            require_selection(ui.build_admin_command(Action::RestoreBackup)),
            require_selection(Action::VerifyBackup.to_command()),
            require_selection(ui.build_admin_command(Action::Prune)),
        ]
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        match (action, self.list.get_selected_item().cloned()) {
            (Action::AddBackup, _) => ui.start_flow(|ui| backup::add_backup(ui, self.catalog.clone())),
            (Action::RunBackup, Some(BackupRow { name: target, source: Some(name), history, .. })) => ui
                .start_flow(async move |ui| ui.run_change(CreateBackup { name, target, history, repair: false }).await),
            (Action::RestoreBackup, Some(row)) => ui.start_flow(|ui| backup::restore_backup(ui, row)),
            (Action::VerifyBackup, Some(row)) => ui.start_flow(|ui| backup::verify_backup(ui, row)),
            (Action::Prune, Some(row)) => ui.start_flow(|ui| backup::prune_backup(ui, row.name)),
            _ => {}
        }
    }
}
