//! The jobs screen.

use super::Screen;
use crate::domain::{Job, JobState, Time, text};
use crate::service::jobs::{CancelJob, JobReport, ListJobs, ShowJob};
use crate::tui::fetch::DetailCache;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::views::render_job_results;
use crate::tui::widgets::{Column, List, ListItem, ListWidget, Pane, SortKey, Text};

/// Lists recent jobs, with the per-item results of the selected one.
#[derive(Default)]
pub struct JobsScreen {
    list: List<Job>,
    detail: DetailCache<JobReport>,
}

impl ListItem for Job {
    const COLUMNS: &[Column] = &[
        Column::number("Started", 8),
        Column::fixed("Work", 9),
        Column::fixed("State", 9),
        Column::fixed("By", 10),
        Column::flexible("Progress", 1),
    ];

    fn get_key(&self) -> String {
        self.id.to_string()
    }

    fn render_cells(&self, now: Time) -> Vec<Text> {
        let style = match self.state {
            JobState::Running => TextStyle::Accent,
            JobState::Done => TextStyle::Success,
            JobState::Failed | JobState::Cancelled => TextStyle::Warning,
        };
        let progress = if self.state == JobState::Running {
            format!("{} of {} · {}", self.done, self.total, self.note)
        } else {
            self.note.clone()
        };
        let started = format!("{} ago", text::format_duration(now - self.started_at));
        vec![
            started.into(),
            self.kind.to_string().into(),
            Text::styled(self.state.to_string(), style),
            Text::from(&self.started_by),
            progress.into(),
        ]
    }

    fn get_sort_key(&self, column: usize) -> SortKey {
        if column == 0 {
            SortKey::Number(self.started_at.timestamp_millis())
        } else {
            SortKey::Text(self.render_cells(self.started_at)[column].to_plain_string())
        }
    }
}

impl Screen for JobsScreen {
    fn get_title(&self) -> String {
        "Jobs".into()
    }

    fn render_banner(&self, ui: &UiContext) -> Text {
        Text::styled(
            if ui.is_admin() {
                "Long work of the last 30 days, in all catalogs."
            } else {
                "Long work that you started."
            },
            TextStyle::Dim,
        )
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        self.list.fetch.start(ui, ui.run_query(ListJobs {}));
    }

    fn update_details(&mut self, ui: &UiContext, _: usize) {
        if let Some(job) = self.list.get_selected_item() {
            self.detail.refresh_if_stale(ui, &format!("{} {} {}", job.id, job.state, job.done), |ui| {
                ui.run_query(ShowJob { id: job.id.clone(), skip: 0 })
            });
        }
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        Some(Pane::from_result(
            format!("Job {}", self.list.get_selected_item()?.id),
            &self.detail.value,
            render_job_results,
        ))
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        vec![ui.build_admin_command(Action::CancelJob).disable_if(
            self.list.get_selected_item().is_none_or(|job| job.state != JobState::Running),
            "It is not running.",
        )]
    }

    fn perform_action(&mut self, _: Action, ui: &UiContext) {
        if let Some(id) = self.list.get_selected_item().map(|job| job.id.clone()) {
            ui.start_flow(async |ui| ui.run_change(CancelJob { id }).await);
        }
    }
}
