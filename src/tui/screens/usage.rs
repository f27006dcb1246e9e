//! The storage usage screen.

use super::Screen;
use crate::domain::{Name, Time, text};
use crate::presentation;
use crate::presentation::{USAGE_GLYPHS, render_usage_bar};
use crate::service::maintenance::{ShowUsage, Usage, UsageRow};
use crate::tui::fetch::DetailCache;
use crate::tui::flows;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, SortKey, Text};

const PART_STYLES: [TextStyle; 5] =
    [TextStyle::Success, TextStyle::Accent, TextStyle::Error, TextStyle::Warning, TextStyle::Dim];

/// Lists a catalog's storage usage by table and directory.
pub struct UsageScreen {
    catalog: String,
    /// Not polled, because loading it lists all of the catalog's storage.
    usage: DetailCache<Usage>,
    list: List<ScaledUsageRow>,
}

/// A usage row and the byte count that corresponds to a full-width bar.
struct ScaledUsageRow(UsageRow, u64);

impl UsageScreen {
    pub fn new(catalog: String) -> Self {
        Self { catalog, usage: DetailCache::default(), list: List::default() }
    }

    fn get_selected_table(&self) -> Option<Name> {
        self.list.get_selected_item().filter(|ScaledUsageRow(row, _)| row.live > 0)?.0.name.parse().ok()
    }
}

fn render_styled_bar(row: &UsageRow, full_width_bytes: u64, width: usize) -> Text {
    render_usage_bar(row, full_width_bytes, width)
        .into_iter()
        .zip(PART_STYLES)
        .fold(Text::default(), |bar, (segment, style)| bar.append(Text::styled(segment, style)))
}

impl ListItem for ScaledUsageRow {
    const COLUMNS: &[Column] = &[
        Column::flexible("Table or directory", 1),
        Column::number("In all", 10),
        Column::number("Not live", 10),
        Column::fixed("", 24),
    ];

    fn get_key(&self) -> String {
        self.0.name.clone()
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        let Self(row, full_width_bytes) = self;
        vec![
            Text::styled(&row.name, TextStyle::Bold),
            text::format_bytes(row.bytes()).into(),
            text::format_bytes(row.bytes() - row.live).into(),
            render_styled_bar(row, *full_width_bytes, 24),
        ]
    }

    fn get_sort_key(&self, column: usize) -> SortKey {
        if column == 0 {
            SortKey::Text(self.get_key())
        } else {
            SortKey::Number(-((self.0.bytes() - if column == 2 { self.0.live } else { 0 }) as i64))
        }
    }
}

impl Screen for UsageScreen {
    fn get_title(&self) -> String {
        format!("{} › Storage", self.catalog)
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        let render_total = |Usage { total, .. }: &Usage| {
            render_styled_bar(total, total.bytes(), 24).append(format!(
                " {} in all, {} of it not live",
                text::format_bytes(total.bytes()),
                text::format_bytes(total.bytes() - total.live)
            ))
        };
        self.usage.get_loaded_value().map_or(Text::styled("Listing the storage…", TextStyle::Dim), render_total)
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn update_details(&mut self, ui: &UiContext, _: usize) {
        if self.usage.refresh_if_stale(ui, "usage", |ui| ui.run_query(ShowUsage { catalog: self.catalog.clone() })) {
            let scale_rows = |Usage { rows, .. }| {
                let max_bytes = rows.iter().map(UsageRow::bytes).max().unwrap_or(0);
                rows.into_iter().map(|row| ScaledUsageRow(row, max_bytes)).collect()
            };
            self.list.set_items(self.usage.value.clone().map(|usage| usage.map(scale_rows)));
        }
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        let ScaledUsageRow(row, _) = self.list.get_selected_item()?;
        let total = &self.usage.get_loaded_value()?.total;
        let render_part = |index: usize| {
            let sizes = [row, total].map(|row| Text::from(text::format_bytes(row.parts()[index])));
            [Text::styled(USAGE_GLYPHS[index], PART_STYLES[index])
                .append(format!(" {}", presentation::USAGE_LABELS[index]))]
            .into_iter()
            .chain(sizes)
            .collect()
        };
        let problem = row.problem.iter().map(|problem| Block::styled(problem, TextStyle::Warning));
        Some(Pane {
            title: row.name.clone(),
            blocks: problem.chain([Block::table(&["", "Here", "Catalog"], (0..5).map(render_part))]).collect(),
        })
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        [Action::Clean, Action::Optimize]
            .map(|action| {
                ui.build_admin_command(action)
                    .disable_if(self.get_selected_table().is_none(), "This is not a live table.")
            })
            .into()
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        match self.get_selected_table() {
            Some(name) if action == Action::Clean => ui.start_flow(|ui| flows::clean::clean_table(ui, name)),
            Some(name) => ui.start_flow(|ui| flows::clean::enable_optimizer(ui, name)),
            None => {}
        }
    }
}
