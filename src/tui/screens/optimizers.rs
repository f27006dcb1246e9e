//! The optimizers screen.

use super::{NO_SELECTION_MESSAGE, Screen};
use crate::domain::{Name, OperationStatus, Optimizer, OptimizerRun, Time, text};
use crate::presentation;
use crate::service::optimizers::{EnableOptimizer, ListOptimizers, ListRuns};
use crate::tui::fetch::DetailCache;
use crate::tui::flows;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, Text};

/// Lists a catalog's optimizers, with the runs of the selected one.
pub struct OptimizersScreen {
    catalog: String,
    list: List<Optimizer>,
    runs: DetailCache<Vec<OptimizerRun>>,
}

impl OptimizersScreen {
    pub fn new(catalog: String) -> Self {
        Self { catalog, list: List::default(), runs: DetailCache::default() }
    }
}

impl ListItem for Optimizer {
    const COLUMNS: &[Column] = &[
        Column::flexible("For", 1),
        Column::fixed("Type", 9),
        Column::fixed("State", 14),
        Column::flexible("Settings", 1),
    ];

    fn get_key(&self) -> String {
        Optimizer::key(self)
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        let state = Text::styled(
            self.state(),
            if self.suspended {
                TextStyle::Error
            } else if self.failures > 0 {
                TextStyle::Warning
            } else {
                TextStyle::Success
            },
        );
        vec![
            Text::styled(self.name.to_string(), TextStyle::Bold),
            self.kind.to_string().into(),
            state,
            presentation::format_optimizer_settings(self).into(),
        ]
    }
}

impl Screen for OptimizersScreen {
    fn get_title(&self) -> String {
        format!("{} › Optimizers", self.catalog)
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        Text::styled(
            "Clean-ups and backups that `lakebin serve` runs. Four failures in a row suspend one.",
            TextStyle::Dim,
        )
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        self.list.fetch.start(ui, ui.run_query(ListOptimizers { within: Some(Name::of_catalog(&self.catalog)) }));
    }

    fn update_details(&mut self, ui: &UiContext, _: usize) {
        if let Some(optimizer) = self.list.get_selected_item() {
            let cache_key = format!("{} {} {}", optimizer.get_key(), optimizer.next_run, optimizer.failures);
            self.runs
                .refresh_if_stale(ui, &cache_key, |ui| ui.run_query(ListRuns { within: Some(optimizer.name.clone()) }));
        }
    }

    fn get_empty_message(&self, _: &UiContext) -> String {
        "No optimizer is on. Press a to add one.".into()
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        let optimizer = self.list.get_selected_item()?;
        let render_run = |run: &OptimizerRun| {
            let text = format!(
                "{} {} {}: {}",
                text::format_local_time(run.started_at),
                run.name.leaf(),
                run.status,
                presentation::format_run_result(run)
            );
            Block::styled(text, if run.status == OperationStatus::Done { TextStyle::Plain } else { TextStyle::Warning })
        };
        let next_run_line = (optimizer.state() == "on")
            .then(|| Block::styled(format!("Next: {}", text::format_local_time(optimizer.next_run)), TextStyle::Dim));
        Some(Pane::from_result("Runs", &self.runs.value, |runs| {
            next_run_line
                .into_iter()
                .chain(runs.iter().filter(|run| run.kind == optimizer.kind).map(render_run))
                .collect()
        }))
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        let require_selection = |action| {
            ui.build_write_command(action).disable_if(self.list.get_selected_item().is_none(), NO_SELECTION_MESSAGE)
        };
        let resume = require_selection(Action::Resume).disable_if(
            self.list.get_selected_item().is_some_and(|optimizer| !optimizer.suspended),
            "It is not suspended.",
        );
        vec![ui.build_write_command(Action::AddOptimizer), require_selection(Action::DisableOptimizer), resume]
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        match (action, self.list.get_selected_item().cloned()) {
            (Action::AddOptimizer, _) => ui.start_flow(|ui| flows::clean::add_optimizer(ui, self.catalog.clone())),
            (Action::Resume, Some(Optimizer { name, kind, settings, .. })) => {
                ui.start_flow(async move |ui| ui.run_change(EnableOptimizer { name, kind, settings }).await)
            }
            (_, Some(optimizer)) => {
                ui.start_flow(|ui| flows::clean::disable_optimizer(ui, optimizer.name, optimizer.kind))
            }
            _ => {}
        }
    }
}
