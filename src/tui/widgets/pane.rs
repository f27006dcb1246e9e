//! The detail pane.

use ratatui::layout::{Constraint, Layout, Rect};

use super::{Block, Canvas, ClickTarget, Text, layout_blocks};
use crate::domain::Result;
use crate::tui::hints;
use crate::tui::theme::TextStyle;

/// The content of the detail pane for the selected row.
pub struct Pane {
    pub title: String,
    pub blocks: Vec<Block>,
}

impl Pane {
    /// Renders `value` with `render`, a placeholder if it is still loading, or its error.
    pub fn from_result<T>(
        title: impl Into<String>,
        value: &Option<Result<T>>,
        render: impl FnOnce(&T) -> Vec<Block>,
    ) -> Self {
        let blocks = match value {
            None => vec![Block::styled("Loading…", TextStyle::Dim)],
            Some(Err(error)) => vec![Block::styled(hints::format_error(error), TextStyle::Warning)],
            Some(Ok(value)) => render(value),
        };
        Self { title: title.into(), blocks }
    }
}

/// The detail pane's tab, scroll and zoom state. Scroll offsets are clamped when it is drawn.
#[derive(Default)]
pub struct PaneState {
    pub tab: usize,
    pub scroll: usize,
    pub first_column: usize,
    pub is_zoomed: bool,
}

impl PaneState {
    pub fn select_tab(&mut self, tab: usize) {
        *self = Self { tab, is_zoomed: self.is_zoomed, ..Self::default() };
    }

    pub fn scroll_by(&mut self, lines: isize) {
        self.scroll = self.scroll.saturating_add_signed(lines);
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, pane: &Pane, tabs: &[&str]) {
        canvas.click_targets.push((area, ClickTarget::Pane));
        let inner_area = canvas.draw_box(area, &Text::styled(&pane.title, TextStyle::Bold), TextStyle::Dim);
        let [tab_row, body] =
            Layout::vertical([Constraint::Length(u16::from(!tabs.is_empty())), Constraint::Fill(1)]).areas(inner_area);
        let render_tab = |(index, title): (usize, &&str)| {
            (Text::styled(format!(" {title} "), TextStyle::Dim), ClickTarget::Tab(index), index == self.tab)
        };
        canvas.draw_clickable_row(tab_row, tabs.iter().enumerate().map(render_tab));

        let column_count = pane
            .blocks
            .iter()
            .filter_map(|block| if let Block::Grid(rows) = block { rows.first() } else { None })
            .map(Vec::len)
            .max();
        self.first_column = self.first_column.min(column_count.unwrap_or(1).saturating_sub(1));
        let lines = layout_blocks(&pane.blocks, body.width, self.first_column);
        let hidden_line_count = lines.len().saturating_sub(body.height.into());
        self.scroll = self.scroll.min(hidden_line_count);
        canvas.draw_lines(body, &lines[self.scroll..]);
        let has_hidden_columns =
            self.first_column > 0 || lines.iter().any(|line| line.width() > usize::from(body.width) + 2);
        let hints = [
            (!tabs.is_empty(), "Tab"),
            (hidden_line_count > 0, "J/K scroll"),
            (has_hidden_columns, "</> columns"),
            (hidden_line_count > 0 || has_hidden_columns || self.is_zoomed, "z zoom"),
        ];
        let hints: Vec<&str> = hints.into_iter().filter_map(|(applies, hint)| applies.then_some(hint)).collect();
        canvas.draw_caption(area, &Text::styled(hints.join(" · "), TextStyle::Dim));
    }
}
