//! Styled text and its layout for a given width.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::domain::text::{escape_control_characters, format_number};
use crate::tui::theme::TextStyle;

const MAX_CELL_WIDTH: usize = 40;

/// One line of styled spans. Every constructor applies [`escape_control_characters`], so it contains no terminal escape
/// sequences.
#[derive(Debug, Clone, Default)]
pub struct Text(Vec<(String, TextStyle)>);

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        Self::styled(text, TextStyle::Plain)
    }
}

impl Text {
    pub fn styled(text: impl AsRef<str>, style: TextStyle) -> Self {
        Self(vec![(escape_control_characters(text.as_ref()).into_owned(), style)])
    }

    pub fn append(mut self, other: impl Into<Self>) -> Self {
        self.0.extend(other.into().0);
        self
    }

    pub fn spans(&self) -> &[(String, TextStyle)] {
        &self.0
    }

    pub fn to_plain_string(&self) -> String {
        self.0.iter().map(|(text, _)| text.as_str()).collect()
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(text, _)| text.width()).sum()
    }

    /// Truncates with an ellipsis or pads to exactly `width` columns.
    pub fn fit_to_width(mut self, width: usize, align_right: bool) -> Self {
        if self.width() > width {
            let mut available_width = Some(width.saturating_sub(1));
            for (text, _) in &mut self.0 {
                text.retain(|c| {
                    available_width =
                        available_width.and_then(|available_width| available_width.checked_sub(c.width().unwrap_or(0)));
                    available_width.is_some()
                });
            }
            self = self.append(Self::styled("…", TextStyle::Dim));
        }
        let padding = Self::from(" ".repeat(width.saturating_sub(self.width())));
        if align_right { padding.append(self) } else { self.append(padding) }
    }
}

/// Renders a bar of `width` columns, filled to `fraction` (clamped to 0..=1).
pub fn render_progress_bar(fraction: f64, width: usize, style: TextStyle) -> Text {
    let filled_width = (fraction.clamp(0.0, 1.0) * width as f64).ceil() as usize;
    Text::styled("█".repeat(filled_width), style).append(Text::styled("░".repeat(width - filled_width), TextStyle::Dim))
}

/// A unit of dialog or pane content, independent of the available width.
#[derive(Debug, Clone)]
pub enum Block {
    /// Text that is wrapped to the available width.
    Paragraph(String, TextStyle),
    /// A line that is clipped at the available width.
    Line(Text),
    /// Label and value pairs. Values are wrapped.
    Fields(Vec<(&'static str, String)>),
    /// Rows of cells in aligned columns.
    Grid(Vec<Vec<Text>>),
    /// A bar chart of values, and the index of the highlighted one.
    BarChart(Vec<u64>, usize),
}

impl Block {
    pub fn plain(text: impl Into<String>) -> Self {
        Self::Paragraph(text.into(), TextStyle::Plain)
    }

    pub fn styled(text: impl Into<String>, style: TextStyle) -> Self {
        Self::Paragraph(text.into(), style)
    }

    pub fn blank_line() -> Self {
        Self::Line(Text::default())
    }

    pub fn table<H: AsRef<str>>(header: &[H], rows: impl IntoIterator<Item = Vec<Text>>) -> Self {
        Self::Grid(
            [header.iter().map(|title| Text::styled(title, TextStyle::Dim)).collect()]
                .into_iter()
                .chain(rows)
                .collect(),
        )
    }
}

/// Converts `blocks` to lines for `width`. Grids start at `first_column`, their horizontal scroll offset.
pub fn layout_blocks(blocks: &[Block], width: u16, first_column: usize) -> Vec<Text> {
    let width = usize::from(width).max(1);
    let wrap_text = |text: &str, width: usize| {
        textwrap::wrap(&escape_control_characters(text), width.max(1)).into_iter().map(String::from).collect::<Vec<_>>()
    };
    let mut lines = Vec::new();
    for block in blocks {
        match block {
            Block::Paragraph(text, style) => {
                lines.extend(wrap_text(text, width).iter().map(|line| Text::styled(line, *style)))
            }
            Block::Line(text) => lines.push(text.clone()),
            Block::Fields(fields) => {
                let indent = fields.iter().map(|(label, _)| label.width() + 2).max().unwrap_or(0);
                for (label, value) in fields {
                    let labels = std::iter::once(*label).chain(std::iter::repeat(""));
                    let wrapped = wrap_text(value, width.saturating_sub(indent));
                    lines.extend(labels.zip(wrapped).map(|(label, line)| {
                        Text::styled(label, TextStyle::Dim).fit_to_width(indent, false).append(line)
                    }));
                }
            }
            Block::BarChart(values, highlighted_index) => {
                lines.extend(render_bar_chart(values, *highlighted_index, width))
            }
            Block::Grid(rows) => lines.extend(render_grid(rows, first_column)),
        }
    }
    lines
}

/// Renders a bar chart. If `values` do not fit in `width`, shows a window around `highlighted_index`.
fn render_bar_chart(values: &[u64], highlighted_index: usize, width: usize) -> Vec<Text> {
    const HEIGHT: u64 = 5;
    const EIGHTHS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
    let max_value = values.iter().copied().max().unwrap_or(0);
    let axis_width = format_number(max_value).len() + 1;
    let available_width = width.saturating_sub(axis_width).max(1);
    let bar_width = (available_width / values.len().max(1)).clamp(1, 5);
    let visible_count = values.len().min(available_width);
    let first_visible = highlighted_index.saturating_sub(visible_count / 2).min(values.len() - visible_count);
    let render_line = |level: Option<u64>| {
        let label = [(HEIGHT - 1, format_number(max_value)), (0, "0".into())]
            .into_iter()
            .find(|(label_level, _)| Some(*label_level) == level)
            .map(|(_, label)| label)
            .unwrap_or_default();
        (first_visible..first_visible + visible_count).fold(
            Text::styled(label + " ", TextStyle::Dim).fit_to_width(axis_width, true),
            |line, index| {
                let eighths = (values[index] as f64 / max_value.max(1) as f64 * (HEIGHT * 8) as f64).ceil() as u64;
                let glyph = level.map_or(if index == highlighted_index { "▲" } else { " " }, |level| {
                    EIGHTHS[eighths.saturating_sub(level * 8).min(8) as usize]
                });
                let column = glyph.repeat((bar_width - 1).max(1)) + if bar_width > 1 { " " } else { "" };
                line.append(Text::styled(
                    column,
                    if index == highlighted_index { TextStyle::Accent } else { TextStyle::Dim },
                ))
            },
        )
    };
    (0..HEIGHT).rev().map(Some).chain([None]).map(render_line).collect()
}

fn render_grid(rows: &[Vec<Text>], first_column: usize) -> impl Iterator<Item = Text> {
    let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let get_max_width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(Text::width).max().unwrap_or(0);
    let widths: Vec<usize> =
        (0..column_count)
            .map(|column| {
                if column + 1 < column_count {
                    get_max_width(column).min(MAX_CELL_WIDTH)
                } else {
                    get_max_width(column)
                }
            })
            .collect();
    rows.iter().map(move |row| {
        let cells = row.iter().zip(&widths).skip(first_column.min(column_count.saturating_sub(1)));
        cells.fold(Text::default(), |line, (cell, width)| {
            line.append(cell.clone().fit_to_width(*width, false)).append("  ")
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fit_to_width_truncates_and_pads_by_display_width() {
        assert_eq!(Text::from("東京タワー").fit_to_width(6, false).to_plain_string(), "東京… ");
        assert_eq!(Text::from("東京").fit_to_width(6, true).to_plain_string(), "  東京");
    }
}
