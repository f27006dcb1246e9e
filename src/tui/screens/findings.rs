//! The storage check screen.

use super::Screen;
use crate::domain::{Time, text};
use crate::service::repair::{CheckStorage, Finding, Severity};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, Text};

/// Lists the findings of a catalog's storage check.
pub struct StorageCheckScreen {
    catalog: String,
    list: List<Finding>,
}

impl StorageCheckScreen {
    pub fn new(catalog: String) -> Self {
        Self { catalog, list: List::default() }
    }
}

impl ListItem for Finding {
    const COLUMNS: &[Column] = &[
        Column::fixed("", 9),
        Column::flexible("Bucket", 1),
        Column::fixed("Setting", 22),
        Column::flexible("Finding", 3),
    ];

    fn get_key(&self) -> String {
        format!("{} {} {}", self.bucket, self.setting, self.detail)
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        let (symbol, style) = match self.severity {
            Severity::Danger => ("✗", TextStyle::Error),
            Severity::Warning => ("!", TextStyle::Warning),
            Severity::Unknown => ("?", TextStyle::Warning),
            Severity::Fine => ("✓", TextStyle::Success),
        };
        vec![
            Text::styled(format!("{symbol} {}", self.severity), style),
            (&self.bucket).into(),
            Text::styled(&self.setting, TextStyle::Bold),
            (&self.detail).into(),
        ]
    }
}

impl Screen for StorageCheckScreen {
    fn get_title(&self) -> String {
        format!("{} › Storage check", self.catalog)
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        let issue_count = self.list.items().iter().filter(|finding| finding.severity != Severity::Fine).count() as u64;
        let summary = format!("{} to look at. The check changes nothing.", text::format_count(issue_count, "finding"));
        Text::styled(if self.list.has_loaded() { &summary } else { "Reading the buckets' settings…" }, TextStyle::Dim)
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        self.list.load_on_change(ui, ui.run_query(CheckStorage { catalog: self.catalog.clone() }));
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        let finding = self.list.get_selected_item()?.clone();
        let fields = [("Bucket", finding.bucket), ("Finding", finding.detail)]
            .into_iter()
            .chain(finding.fix.map(|fix| ("Fix", fix)));
        Some(Pane { title: finding.setting, blocks: vec![Block::Fields(fields.collect())] })
    }
}
