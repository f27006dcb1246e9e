//! Renders a [`List`].

use ratatui::layout::{Layout, Margin, Rect};

use super::{List, ListItem};
use crate::domain::{Time, text};
use crate::tui::hints;
use crate::tui::theme::TextStyle;
use crate::tui::widgets::{Block, Canvas, ClickTarget, Text, layout_blocks};

impl<T: ListItem> List<T> {
    pub(super) fn draw_frame(&self, canvas: &mut Canvas, area: Rect) {
        let has_filter = self.is_editing_filter || !self.filter.value().is_empty();
        let title = if has_filter {
            Text::styled("/ ", TextStyle::Accent).append(self.filter.value())
        } else {
            Text::default()
        };
        canvas.draw_box(area, &title, if self.is_editing_filter { TextStyle::Accent } else { TextStyle::Dim });
        if self.is_editing_filter {
            canvas
                .frame
                .set_cursor_position((area.x + 4 + (self.filter.visual_cursor() as u16).min(area.width), area.y));
        }
        let [total_count, visible_count, marked_count] =
            [self.items.len(), self.filtered_indexes.len(), self.count_marked_items()]
                .map(|count| text::format_number(count as u64));
        let mark_text = if self.count_marked_items() > 0 {
            Text::styled(format!("{marked_count} marked · "), TextStyle::Accent)
        } else {
            Text::default()
        };
        let position_text = if has_filter {
            format!("{visible_count} of {total_count} shown")
        } else {
            format!("{} of {total_count}", (self.cursor + 1).min(self.filtered_indexes.len()))
        };
        match &self.load_result {
            _ if self.items.is_empty() => {}
            Some(Err(error)) => {
                canvas.draw_caption(area, &Text::styled(format!("Out of date: {error}"), TextStyle::Error))
            }
            _ => canvas.draw_caption(area, &mark_text.append(Text::styled(position_text, TextStyle::Dim))),
        }
    }

    pub(super) fn draw_rows(&mut self, canvas: &mut Canvas, area: Rect, now: Time, empty_message: &str) {
        let inner_area = area.inner(Margin::new(1, 1));
        if self.filtered_indexes.is_empty() {
            let message = match &self.load_result {
                None => Block::styled("Loading…", TextStyle::Dim),
                Some(Err(error)) => Block::styled(hints::format_error(error), TextStyle::Error),
                Some(Ok(())) => Block::styled(
                    if self.items.is_empty() { empty_message } else { "Nothing matches the filter." },
                    TextStyle::Dim,
                ),
            };
            let message_area = inner_area.inner(Margin::new(2, 1));
            return canvas.draw_lines(message_area, &layout_blocks(&[message], message_area.width, 0));
        }
        let columns = Layout::horizontal(T::COLUMNS.iter().map(|column| column.width)).spacing(1);
        let split_into_cells =
            |row: Rect| columns.split(Rect { x: row.x + 2, width: row.width.saturating_sub(3), ..row });
        let mut rows = inner_area.rows();
        for (index, (column, cell)) in
            T::COLUMNS.iter().zip(rows.next().map(split_into_cells).unwrap_or_default().iter()).enumerate()
        {
            let sort_indicator = if self.sort_column != Some(index) {
                ""
            } else if self.is_reversed {
                "▼"
            } else {
                "▲"
            };
            canvas.draw_line(
                *cell,
                &Text::styled(column.title, TextStyle::Dim)
                    .append(Text::styled(sort_indicator, TextStyle::Accent))
                    .fit_to_width(cell.width.into(), column.align_right),
            );
            canvas.click_targets.push((*cell, ClickTarget::Header(index)));
        }
        self.page_size = usize::from(inner_area.height.saturating_sub(1)).max(1);
        self.first_visible = self
            .first_visible
            .min(self.filtered_indexes.len().saturating_sub(self.page_size))
            .clamp((self.cursor + 1).saturating_sub(self.page_size), self.cursor);
        for (area, row) in rows.zip(self.first_visible..self.filtered_indexes.len()) {
            let item = &self.items[self.filtered_indexes[row]];
            let is_marked = self.get_marked_range().contains(&row) || self.marks.contains(&item.get_key());
            canvas.draw_line(
                area,
                &Text::styled(
                    if is_marked {
                        "●"
                    } else if row == self.cursor {
                        "›"
                    } else {
                        " "
                    },
                    TextStyle::Accent,
                ),
            );
            for ((text, column), cell) in
                item.render_cells(now).into_iter().zip(T::COLUMNS).zip(split_into_cells(area).iter())
            {
                canvas.draw_line(*cell, &text.fit_to_width(cell.width.into(), column.align_right));
            }
            if row == self.cursor {
                canvas.highlight_area(area);
            }
            canvas.click_targets.push((area, ClickTarget::Row(row)));
        }
    }
}
