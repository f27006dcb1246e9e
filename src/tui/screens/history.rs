//! The table history screen.

use super::{NO_SELECTION_MESSAGE, Screen};
use crate::domain::{Name, Time, text};
use crate::format::{Rows, Version};
use crate::presentation;
use crate::service::files::Point;
use crate::service::tables::{Preview, Source};
use crate::service::undo::{Compare, Difference, History, ShowHistory};
use crate::tui::fetch::DetailCache;
use crate::tui::flows;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::views::{render_preview, render_row_count_chart};
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, SortKey, Text};

const TABS: &[&str] = &["Rows over time", "Commit", "Rows", "Against now"];

/// Lists a table's versions, with a preview and a diff for the selected one.
pub struct HistoryScreen {
    name: Name,
    can_edit: bool,
    /// Not polled, because loading it checks the files of every version.
    history: DetailCache<History>,
    list: List<Version>,
    rows: DetailCache<Rows>,
    difference: DetailCache<Difference>,
}

impl HistoryScreen {
    pub fn new(name: Name, can_edit: bool) -> Self {
        Self {
            name,
            can_edit,
            history: DetailCache::default(),
            list: List::default(),
            rows: DetailCache::default(),
            difference: DetailCache::default(),
        }
    }
}

impl ListItem for Version {
    const COLUMNS: &[Column] = &[
        Column::flexible("Version", 2),
        Column::fixed("Time", 19),
        Column::flexible("Operation", 1),
        Column::number("Rows", 13),
        Column::flexible("", 2),
    ];

    fn get_key(&self) -> String {
        self.version.clone()
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        let time = self.timestamp.with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M:%S").to_string();
        let flags = Text::styled(
            presentation::list_version_flags(self).join(", "),
            if self.readable { TextStyle::Success } else { TextStyle::Warning },
        );
        vec![
            Text::styled(&self.version, TextStyle::Bold),
            time.into(),
            Text::from(&self.operation),
            self.rows.map(text::format_number).unwrap_or_default().into(),
            flags,
        ]
    }

    fn get_search_text(&self) -> String {
        format!(
            "{} {} {} {}",
            self.version,
            text::format_exact_time(self.timestamp),
            self.operation,
            self.writer.as_deref().unwrap_or_default()
        )
    }

    fn get_sort_key(&self, column: usize) -> SortKey {
        match column {
            2 => SortKey::Text(self.operation.clone()),
            3 => SortKey::Number(self.rows.unwrap_or(0) as i64),
            _ => SortKey::Number(self.timestamp.timestamp_millis()),
        }
    }
}

impl Screen for HistoryScreen {
    fn get_title(&self) -> String {
        format!("{} › History", self.name.leaf())
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        self.history
            .get_loaded_value()
            .map(|history| Text::styled(presentation::format_recovery_window(history), TextStyle::Success))
            .unwrap_or_default()
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn update_details(&mut self, ui: &UiContext, tab: usize) {
        let name = self.name.clone();
        let source = Source::Table(self.name.clone());
        if self.history.refresh_if_stale(ui, "history", |ui| ui.run_query(ShowHistory { source: source.clone() })) {
            self.list.set_items(self.history.value.clone().map(|history| history.map(|history| history.versions)));
        }
        let Some(version) = self.list.get_selected_item().map(ListItem::get_key) else { return };
        let at = Some(Point::Version(version.clone()));
        match tab {
            2 => self.rows.refresh_if_stale(ui, &version, |ui| ui.run_query(Preview { source, at, limit: 100 })),
            3 => {
                self.difference.refresh_if_stale(ui, &version, |ui| ui.run_query(Compare { name, from: None, to: at }))
            }
            _ => false,
        };
    }

    fn get_tab_titles(&self) -> &'static [&'static str] {
        TABS
    }

    fn get_empty_message(&self, _: &UiContext) -> String {
        "Nothing has been written to this table yet.".into()
    }

    fn render_pane(&self, _: &UiContext, tab: usize) -> Option<Pane> {
        let version = self.list.get_selected_item()?;
        let versions = self.list.items();
        let title = format!("Version {}", version.version);
        Some(match tab {
            0 => Pane {
                title,
                blocks: vec![render_row_count_chart(
                    versions,
                    versions.iter().position(|other| other.version == version.version)?,
                )],
            },
            1 => {
                let mut fields = vec![
                    ("Time", text::format_exact_time(version.timestamp)),
                    ("Writer", version.writer.clone().unwrap_or("not recorded".into())),
                ];
                fields.extend(version.bytes.map(|bytes| {
                    (
                        "Size",
                        format!(
                            "{}, {}",
                            text::format_count(version.files.unwrap_or(0), "file"),
                            text::format_bytes(bytes)
                        ),
                    )
                }));
                fields.extend(presentation::build_time_travel_queries(&self.name, &version.version));
                fields.extend(version.metrics.iter().map(|(key, value)| ("Metric", format!("{key} = {value}"))));
                Pane { title, blocks: vec![Block::Fields(fields)] }
            }
            2 => Pane::from_result(title, &self.rows.value, render_preview),
            _ => Pane::from_result(title, &self.difference.value, |difference| {
                ["Restoring it would mean:".into()]
                    .into_iter()
                    .chain(presentation::format_difference(difference))
                    .map(Block::plain)
                    .collect()
            }),
        })
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        let version = self.list.get_selected_item();
        let restore = ui
            .build_write_command(Action::Restore)
            .disable_if(version.is_none(), NO_SELECTION_MESSAGE)
            .disable_if(!self.can_edit, "You need edit access on this database.");
        vec![restore.disable_if(version.is_some_and(|version| version.current), "This is the current version.")]
    }

    fn perform_action(&mut self, _: Action, ui: &UiContext) {
        if let Some((version, history)) = self.list.get_selected_item().zip(self.history.get_loaded_value()) {
            ui.start_flow(|ui| {
                flows::undo::restore_version(ui, self.name.clone(), version.get_key(), history.has_tombstones)
            });
        }
    }
}
