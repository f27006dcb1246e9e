//! Drawing primitives and the registration of click targets.

use ratatui::Frame;
use ratatui::layout::{Margin, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType};
use tui_input::Input;

use super::Text;
use crate::tui::keys::Action;
use crate::tui::theme::{TextStyle, Theme};

/// A frame being drawn and its clickable areas. Where areas overlap, the last one takes precedence.
pub struct Canvas<'a, 'b> {
    pub frame: &'a mut Frame<'b>,
    pub theme: Theme,
    pub click_targets: Vec<(Rect, ClickTarget)>,
}

impl Canvas<'_, '_> {
    fn build_line<'t>(&self, text: &'t Text) -> Line<'t> {
        text.spans().iter().map(|(span, style)| Span::styled(span.as_str(), self.theme.resolve_style(*style))).collect()
    }

    pub fn draw_line(&mut self, area: Rect, text: &Text) {
        self.frame.render_widget(self.build_line(text), area);
    }

    pub fn draw_lines(&mut self, area: Rect, lines: &[Text]) {
        area.rows().zip(lines).for_each(|(row, text)| self.draw_line(row, text));
    }

    pub fn highlight_area(&mut self, area: Rect) {
        self.frame.buffer_mut().set_style(area, self.theme.get_selection_style());
    }

    /// Draws a border with `title`, and returns the inner area with one column of horizontal padding.
    pub fn draw_box(&mut self, area: Rect, title: &Text, border: TextStyle) -> Rect {
        let border_style = self.theme.resolve_style(border).not_bold();
        self.frame.render_widget(Block::bordered().border_type(BorderType::Rounded).border_style(border_style), area);
        let top = Rect { height: area.height.min(1), ..area }.inner(Margin::new(1, 0));
        self.draw_border_text(top, title, false);
        area.inner(Margin::new(2, 1))
    }

    /// Draws `text` right-aligned on the bottom border of `area`.
    pub fn draw_caption(&mut self, area: Rect, text: &Text) {
        if let Some(bottom) = area.inner(Margin::new(1, 0)).rows().next_back() {
            self.draw_border_text(bottom, text, true);
        }
    }

    fn draw_border_text(&mut self, row: Rect, text: &Text, align_right: bool) {
        if text.width() > 0 {
            let text = Text::from(" ")
                .append(text.clone().fit_to_width(text.width().min(usize::from(row.width).saturating_sub(2)), false))
                .append(" ");
            let width = (text.width() as u16).min(row.width);
            let area = Rect { x: if align_right { row.right() - width } else { row.x }, width, ..row };
            self.frame.render_widget(ratatui::widgets::Clear, area);
            self.draw_line(area, &text);
        }
    }

    /// Draws `items` left to right. Each is a text, its click target and whether it is selected.
    pub fn draw_clickable_row(&mut self, row: Rect, items: impl IntoIterator<Item = (Text, ClickTarget, bool)>) {
        let mut x = row.x;
        for (text, target, is_selected) in items {
            let area = Rect { x, width: text.width() as u16, ..row }.intersection(row);
            self.draw_line(area, &text);
            if is_selected {
                self.highlight_area(area);
            }
            self.click_targets.push((area, target));
            x = x.saturating_add(text.width() as u16);
        }
    }

    /// Draws a text input and positions the terminal cursor in it.
    pub fn draw_text_input(&mut self, area: Rect, input: &Input) {
        let scroll = input.visual_scroll(usize::from(area.width.saturating_sub(1)));
        let paragraph =
            ratatui::widgets::Paragraph::new(Text::from(input.value()).to_plain_string()).scroll((0, scroll as u16));
        self.frame.render_widget(paragraph, area);
        self.frame.set_cursor_position((area.x + input.visual_cursor().saturating_sub(scroll) as u16, area.y));
    }
}

/// The element that a clickable area of the last frame belongs to.
#[derive(Clone, Copy)]
pub enum ClickTarget {
    Row(usize),
    Header(usize),
    Tab(usize),
    Pane,
    Action(Action),
    Choice(usize),
}
