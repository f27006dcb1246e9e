//! The audit log screen.

use futures::TryFutureExt;

use super::Screen;
use crate::domain::{AuditRecord, OperationStatus, Time, text};
use crate::service::audit_log::ListAudit;
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, SortKey, Text};

const MAX_RECORDS: u32 = 2_000;

/// Lists the most recent `MAX_RECORDS` audit records.
#[derive(Default)]
pub struct AuditScreen {
    list: List<AuditRecord>,
}

impl ListItem for AuditRecord {
    const COLUMNS: &[Column] = &[
        Column::number("When", 8),
        Column::flexible("Who", 1),
        Column::fixed("Action", 16),
        Column::flexible("Subject", 2),
        Column::fixed("Result", 7),
    ];

    fn get_key(&self) -> String {
        self.id.clone()
    }

    fn render_cells(&self, now: Time) -> Vec<Text> {
        let status = Text::styled(
            self.status.to_string(),
            if self.status == OperationStatus::Done { TextStyle::Success } else { TextStyle::Warning },
        );
        vec![
            format!("{} ago", text::format_duration(now - self.at)).into(),
            Text::from(&self.actor),
            Text::from(&self.action),
            Text::from(&self.subject),
            status,
        ]
    }

    fn get_search_text(&self) -> String {
        format!("{} {} {} {} {}", self.actor, self.action, self.subject, self.status, self.detail)
    }

    fn get_sort_key(&self, column: usize) -> SortKey {
        SortKey::Text(if column == 0 { self.get_key() } else { self.render_cells(self.at)[column].to_plain_string() })
    }
}

impl Screen for AuditScreen {
    fn get_title(&self) -> String {
        "Audit log".into()
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        Text::styled(
            format!(
                "The last {} changes and refusals. `lakebin audit --limit` goes further back.",
                text::format_number(MAX_RECORDS.into())
            ),
            TextStyle::Dim,
        )
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        self.list
            .fetch
            .start(ui, ui.run_query(ListAudit { after: None, limit: Some(MAX_RECORDS) }).map_ok(|page| page.items));
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        let record = self.list.get_selected_item()?;
        let fields = [
            ("When", text::format_local_time(record.at)),
            ("Who", record.actor.clone()),
            ("Subject", record.subject.clone()),
            ("Detail", record.detail.clone()),
        ];
        Some(Pane {
            title: format!("{}: {}", record.action, record.status),
            blocks: vec![Block::Fields(fields.into())],
        })
    }
}
