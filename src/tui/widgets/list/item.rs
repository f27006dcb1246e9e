//! The row trait and column definitions of a list.

use ratatui::layout::Constraint;

use crate::domain::Time;
use crate::tui::widgets::Text;

/// A column's title, width and alignment.
pub struct Column {
    pub(super) title: &'static str,
    pub(super) width: Constraint,
    pub(super) align_right: bool,
}

impl Column {
    /// A column that takes a share of the remaining width proportional to `weight`.
    pub const fn flexible(title: &'static str, weight: u16) -> Self {
        Self { title, width: Constraint::Fill(weight), align_right: false }
    }

    pub const fn fixed(title: &'static str, width: u16) -> Self {
        Self { title, width: Constraint::Length(width), align_right: false }
    }

    pub const fn number(title: &'static str, width: u16) -> Self {
        Self { title, width: Constraint::Length(width), align_right: true }
    }
}

/// The value by which a cell is sorted. All rows use the same variant for a given column.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum SortKey {
    Number(i64),
    Text(String),
}

/// A row of a list. `render_cells` returns one cell for each of `COLUMNS`.
pub trait ListItem: Send + 'static {
    const COLUMNS: &[Column];

    /// Returns an identifier that is stable across reloads.
    fn get_key(&self) -> String;
    fn render_cells(&self, now: Time) -> Vec<Text>;

    /// Returns the text that the filter searches.
    fn get_search_text(&self) -> String {
        self.render_cells(Time::default()).iter().map(Text::to_plain_string).collect::<Vec<_>>().join(" ")
    }

    fn get_sort_key(&self, column: usize) -> SortKey {
        SortKey::Text(self.render_cells(Time::default())[column].to_plain_string().to_lowercase())
    }
}

/// Items with precomputed search texts and sort orders, built in the fetch task so that input handling never waits.
///
/// `search_texts` and each of `sort_orders` have the same length as `items`.
pub struct IndexedItems<T> {
    pub(super) items: Vec<T>,
    pub(super) search_texts: Vec<String>,
    /// For each column, the indexes into `items` in sorted order.
    pub(super) sort_orders: Vec<Vec<usize>>,
}

impl<T: ListItem> From<Vec<T>> for IndexedItems<T> {
    fn from(items: Vec<T>) -> Self {
        let compute_order = |column| {
            let mut order: Vec<usize> = (0..items.len()).collect();
            order.sort_by_cached_key(|index| items[*index].get_sort_key(column));
            order
        };
        Self {
            sort_orders: (0..T::COLUMNS.len()).map(compute_order).collect(),
            search_texts: items.iter().map(|item| item.get_search_text().to_lowercase()).collect(),
            items,
        }
    }
}
