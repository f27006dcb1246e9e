//! Renders a [`Dialog`].

use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::widgets::Clear;

use super::{Control, Dialog};
use crate::tui::theme::TextStyle;
use crate::tui::widgets::{Block, Canvas, ClickTarget, Text, layout_blocks};

const MAX_WIDTH: u16 = 96;

impl Dialog {
    pub fn draw(&mut self, canvas: &mut Canvas) {
        let screen = canvas.frame.area();
        let width = if screen.width < MAX_WIDTH + 12 { screen.width } else { MAX_WIDTH };
        let text_width = width.saturating_sub(4);
        let body = self.body.borrow_and_update();
        if body.has_changed() || self.cached_layout.0 != text_width {
            self.cached_layout = (text_width, layout_blocks(&body, text_width, 0));
        }
        drop(body);
        let validation_error = layout_blocks(
            self.validation_error.as_ref().map(|text| Block::styled(text, TextStyle::Warning)).as_slice(),
            text_width,
            0,
        );
        let control_height = match &self.control {
            Control::None => 0,
            Control::Buttons { .. } | Control::Field { .. } => 1,
            Control::Menu { choices, search, .. } => {
                (choices.len() as u16 + u16::from(search.is_some())).min(screen.height * 3 / 5)
            }
        };
        let gap = u16::from(control_height > 0 && !self.cached_layout.1.is_empty());
        let footer_height = gap + control_height + validation_error.len() as u16;
        let height =
            (self.cached_layout.1.len().min(1_000) as u16 + footer_height + 2).min(screen.height.saturating_sub(2));
        let area = screen.centered(Constraint::Length(width), Constraint::Length(height));

        canvas.frame.buffer_mut().set_style(screen, Style::new().dim());
        canvas.frame.render_widget(Clear, area);
        let inner_area = canvas.draw_box(area, &Text::styled(&self.title, self.style), self.style);
        let row_layout = [
            Constraint::Fill(1),
            Constraint::Length(gap),
            Constraint::Length(control_height),
            Constraint::Length(validation_error.len() as u16),
        ];
        let [body, _, control_area, error_area] = Layout::vertical(row_layout).areas(inner_area);
        let hidden_line_count = self.cached_layout.1.len().saturating_sub(body.height.into());
        self.scroll = self.scroll.min(hidden_line_count);
        canvas.draw_lines(body, &self.cached_layout.1[self.scroll..]);
        canvas.draw_lines(error_area, &validation_error);
        let key_hints = self.draw_control(canvas, control_area);
        let scroll_hint = if hidden_line_count > 0 {
            Text::styled(format!("{} more lines: PgUp/PgDn · ", hidden_line_count - self.scroll), TextStyle::Warning)
        } else {
            Text::default()
        };
        canvas.draw_caption(area, &scroll_hint.append(Text::styled(key_hints, TextStyle::Dim)));
    }

    /// Draws the input control and returns its key hints.
    fn draw_control(&self, canvas: &mut Canvas, area: Rect) -> &'static str {
        let draw_field = |canvas: &mut Canvas, row: Rect, input| {
            canvas.draw_line(row, &Text::styled("› ", TextStyle::Accent));
            canvas
                .draw_text_input(Layout::horizontal([Constraint::Length(2), Constraint::Fill(1)]).split(row)[1], input);
        };
        match &self.control {
            Control::None => "Esc close",
            Control::Field { input, .. } => {
                draw_field(canvas, area, input);
                "Enter go on · Esc cancel"
            }
            Control::Buttons { confirm_label, is_confirm_focused, .. } => {
                let [cancel, confirm_label] = ["Cancel", confirm_label].map(|label| Text::from(format!("[ {label} ]")));
                canvas.draw_clickable_row(
                    area,
                    [
                        (cancel, ClickTarget::Choice(0), !is_confirm_focused),
                        (Text::from("  "), ClickTarget::Pane, false),
                        (confirm_label, ClickTarget::Choice(1), *is_confirm_focused),
                    ],
                );
                "y yes · ←/→ choose · Esc cancel"
            }
            Control::Menu { choices, cursor, search, .. } => {
                let mut rows = area.rows();
                if let Some(search) = search {
                    draw_field(canvas, rows.next().unwrap_or_default(), search);
                }
                let label_width = choices.iter().map(|choice| Text::from(&choice.label).width()).max().unwrap_or(0);
                let first_visible = (cursor + 1).saturating_sub(rows.size_hint().0);
                for (row, (position, index)) in
                    rows.zip(self.find_matching_choices().into_iter().enumerate().skip(first_visible))
                {
                    let choice = &choices[index];
                    let label = Text::styled(
                        &choice.label,
                        if choice.disabled_reason.is_some() { TextStyle::Dim } else { TextStyle::Plain },
                    )
                    .fit_to_width(label_width + 2, false);
                    let hint = Text::styled(choice.disabled_reason.as_ref().unwrap_or(&choice.hint), TextStyle::Dim);
                    let line = Text::from(if position == *cursor { "› " } else { "  " }).append(label).append(hint);
                    canvas.draw_clickable_row(
                        row,
                        [(line.fit_to_width(row.width.into(), false), ClickTarget::Choice(index), position == *cursor)],
                    );
                }
                "Enter choose · Esc cancel"
            }
        }
    }
}
