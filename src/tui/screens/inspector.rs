//! The Schema, Rows and Files tabs, which live tables and bin entries share.

use crate::format::{Rows, Summary};
use crate::presentation;
use crate::service::files::Verification;
use crate::service::repair::Verify;
use crate::service::tables::{Preview, Source};
use crate::tui::fetch::DetailCache;
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::views::render_preview;
use crate::tui::widgets::{Block, Pane, Text};

pub const TABS: &[&str] = &["Summary", "Schema", "Rows", "Files"];
pub const SCHEMA_TAB: usize = 1;
const ROWS_TAB: usize = 2;
const FILES_TAB: usize = 3;

/// The cached row preview and file verification of the selected table or entry.
#[derive(Default)]
pub struct Inspector {
    rows: DetailCache<Rows>,
    files: DetailCache<Verification>,
}

impl Inspector {
    /// Fetches data only for the active `tab`.
    pub fn update_details(&mut self, ui: &UiContext, source: Source, tab: usize) {
        let cache_key = source.to_string();
        match tab {
            ROWS_TAB => {
                self.rows.refresh_if_stale(ui, &cache_key, |ui| ui.run_query(Preview { source, at: None, limit: 100 }))
            }
            FILES_TAB => self.files.refresh_if_stale(ui, &cache_key, |ui| ui.run_query(Verify { source })),
            _ => false,
        };
    }

    /// Returns `None` for the tabs that the screen renders itself.
    pub fn render_pane(&self, title: &str, tab: usize) -> Option<Pane> {
        match tab {
            ROWS_TAB => Some(Pane::from_result(title, &self.rows.value, render_preview)),
            FILES_TAB => Some(Pane::from_result(title, &self.files.value, |report| {
                let style = if report.fault_count() == 0 { TextStyle::Success } else { TextStyle::Warning };
                presentation::format_verification(report).into_iter().map(|line| Block::styled(line, style)).collect()
            })),
            _ => None,
        }
    }
}

pub fn render_schema(summary: &Summary) -> Vec<Block> {
    let columns = summary.columns.iter().map(|column| {
        vec![
            Text::styled(&column.name, TextStyle::Bold),
            Text::from(&column.kind)
                .append(Text::styled(if column.required { "  required" } else { "" }, TextStyle::Dim)),
        ]
    });
    vec![Block::Grid(columns.collect())]
}
