//! A table widget with filtering, sorting and multi-selection. Only visible rows are rendered.

mod draw;
mod item;

use std::collections::HashSet;

use crossterm::event::{Event, KeyCode, KeyEvent};
use item::IndexedItems;
pub use item::{Column, ListItem, SortKey};
use memchr::memmem::Finder;
use ratatui::layout::Rect;
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;

use super::Canvas;
use crate::domain::{Error, Time};
use crate::tui::fetch::Fetch;
use crate::tui::keys::Action;
use crate::tui::ui::UiContext;

/// The interface of a [`List`] with its item type erased.
pub trait ListWidget {
    fn poll_fetch(&mut self);
    fn is_loading(&self) -> bool;
    /// Returns `false` if the list does not consume `action`.
    fn handle_action(&mut self, action: Action) -> bool;
    /// Returns `false` if the filter input does not consume `key`.
    fn handle_filter_key(&mut self, key: KeyEvent) -> bool;
    fn paste_text(&mut self, text: &str);
    /// Moves the cursor to `row`. Returns `true` if it was already selected.
    fn select_row(&mut self, row: usize) -> bool;
    fn sort_by_column(&mut self, column: usize);
    /// Returns the height needed to show all items, including the header and the border.
    fn get_preferred_height(&self) -> u16;
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, now: Time, empty_message: &str);
}

/// The items of a screen and their filter, sort and selection state.
///
/// `cursor`, `first_visible` and `range_anchor` index `filtered_indexes`. `marks` holds item keys, so it survives
/// reloads.
pub struct List<T> {
    pub fetch: Fetch<IndexedItems<T>>,
    epoch: Option<u64>,
    items: Vec<T>,
    search_texts: Vec<String>,
    sort_orders: Vec<Vec<usize>>,
    /// `None` until the first load completes.
    load_result: Option<Result<(), Error>>,
    /// Indexes into `items` in sort order. `filtered_indexes` is the subsequence that matches the filter.
    sorted_indexes: Vec<usize>,
    filtered_indexes: Vec<usize>,
    sort_column: Option<usize>,
    is_reversed: bool,
    filter: Input,
    is_editing_filter: bool,
    cursor: usize,
    first_visible: usize,
    page_size: usize,
    marks: HashSet<String>,
    /// The start of the range selection in progress.
    range_anchor: Option<usize>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self {
            fetch: Fetch::default(),
            epoch: None,
            items: Vec::new(),
            search_texts: Vec::new(),
            sort_orders: Vec::new(),
            load_result: None,
            sorted_indexes: Vec::new(),
            filtered_indexes: Vec::new(),
            sort_column: None,
            is_reversed: false,
            filter: Input::default(),
            is_editing_filter: false,
            cursor: 0,
            first_visible: 0,
            page_size: 1,
            marks: HashSet::new(),
            range_anchor: None,
        }
    }
}

impl<T: ListItem> List<T> {
    pub fn get_selected_item(&self) -> Option<&T> {
        self.filtered_indexes.get(self.cursor).map(|index| &self.items[*index])
    }

    /// Fetches `rows` only if the UI's epoch has changed, for queries that are too expensive to poll.
    pub fn load_on_change(
        &mut self,
        ui: &UiContext,
        rows: impl Future<Output = Result<Vec<T>, Error>> + Send + 'static,
    ) {
        if self.epoch.replace(ui.epoch) != Some(ui.epoch) {
            self.fetch.start(ui, rows);
        }
    }

    pub fn has_loaded(&self) -> bool {
        self.load_result.is_some()
    }

    /// Sets items that were loaded as part of another response instead of through `fetch`.
    pub fn set_items(&mut self, items: Option<Result<Vec<T>, Error>>) {
        self.load_result = items.map(|items| items.map(|items| self.replace_items(items.into())));
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.load_result, Some(Err(_)))
    }

    pub fn count_marked_items(&self) -> usize {
        self.marks.len() + self.get_marked_range().filter(|row| !self.marks.contains(&self.get_row_key(*row))).count()
    }

    /// Returns the marked items, including those that the filter hides.
    pub fn get_marked_items(&mut self) -> Vec<&T> {
        self.commit_range();
        self.sorted_indexes
            .iter()
            .map(|index| &self.items[*index])
            .filter(|item| self.marks.contains(&item.get_key()))
            .collect()
    }

    fn get_row_key(&self, row: usize) -> String {
        self.items[self.filtered_indexes[row]].get_key()
    }

    fn get_marked_range(&self) -> std::ops::Range<usize> {
        self.range_anchor.map_or(0..0, |range_anchor| {
            range_anchor.min(self.cursor)..(range_anchor.max(self.cursor) + 1).min(self.filtered_indexes.len())
        })
    }

    fn commit_range(&mut self) {
        self.marks.extend(self.get_marked_range().map(|row| self.get_row_key(row)).collect::<Vec<_>>());
        self.range_anchor = None;
    }

    fn apply_sort_and_filter(&mut self) {
        self.sorted_indexes = self
            .sort_column
            .and_then(|column| self.sort_orders.get(column).cloned())
            .unwrap_or_else(|| (0..self.items.len()).collect());
        if self.is_reversed {
            self.sorted_indexes.reverse();
        }
        self.apply_filter();
    }

    fn apply_filter(&mut self) {
        let search_terms = self.filter.value().to_lowercase();
        let search_terms: Vec<Finder> = search_terms
            .split(|c: char| c.is_whitespace() || c == '*')
            .filter(|word| !word.is_empty())
            .map(Finder::new)
            .collect();
        // Scan in storage order, which is several times faster than in sort order.
        let is_match: Vec<bool> = self
            .search_texts
            .iter()
            .map(|text| search_terms.iter().all(|finder| finder.find(text.as_bytes()).is_some()))
            .collect();
        self.filtered_indexes = self.sorted_indexes.iter().copied().filter(|index| is_match[*index]).collect();
        self.cursor = 0;
    }

    /// Keeps the cursor on the same item, so that a concurrent key press does not act on a different one.
    fn replace_items(&mut self, indexed_items: IndexedItems<T>) {
        let key = self.get_selected_item().map(T::get_key);
        let row = self.cursor;
        self.commit_range();
        IndexedItems { items: self.items, search_texts: self.search_texts, sort_orders: self.sort_orders } =
            indexed_items;
        if !self.marks.is_empty() {
            self.marks = self.items.iter().map(T::get_key).filter(|key| self.marks.contains(key)).collect();
        }
        self.apply_sort_and_filter();
        let matching_row =
            key.and_then(|key| (0..self.filtered_indexes.len()).find(|row| self.get_row_key(*row) == key));
        self.cursor = matching_row.unwrap_or(row).min(self.filtered_indexes.len().saturating_sub(1));
    }

    fn update_marks(&mut self, action: Action) {
        match action {
            Action::MarkRange if self.range_anchor.is_none() => self.range_anchor = Some(self.cursor),
            _ if self.range_anchor.is_some() => self.commit_range(),
            Action::Mark => {
                let key = self.get_row_key(self.cursor);
                if !self.marks.remove(&key) {
                    self.marks.insert(key);
                }
                self.handle_action(Action::Down);
            }
            _ => {
                let keys: HashSet<String> = (0..self.filtered_indexes.len()).map(|row| self.get_row_key(row)).collect();
                self.marks = if keys.is_subset(&self.marks) { &self.marks - &keys } else { &self.marks | &keys };
            }
        }
    }
}

impl<T: ListItem> ListWidget for List<T> {
    fn poll_fetch(&mut self) {
        // Defer updates during a range selection, because they would shift its row indexes.
        if self.range_anchor.is_none()
            && let Some(result) = self.fetch.take_latest_result()
        {
            self.load_result = Some(result.map(|indexed_items| self.replace_items(indexed_items)));
        }
    }

    fn is_loading(&self) -> bool {
        self.fetch.is_running()
    }

    fn handle_action(&mut self, action: Action) -> bool {
        let last_row = self.filtered_indexes.len().saturating_sub(1);
        match action {
            Action::Down => self.cursor = (self.cursor + 1).min(last_row),
            Action::Up => self.cursor = self.cursor.saturating_sub(1),
            Action::PageDown => self.cursor = (self.cursor + self.page_size).min(last_row),
            Action::PageUp => self.cursor = self.cursor.saturating_sub(self.page_size),
            Action::Top => self.cursor = 0,
            Action::Bottom => self.cursor = last_row,
            Action::Mark | Action::MarkRange | Action::MarkAll => self.update_marks(action),
            Action::Filter => {
                self.commit_range();
                self.is_editing_filter = true;
            }
            Action::Sort | Action::Reverse => {
                self.commit_range();
                let next_column =
                    Some(self.sort_column.map_or(0, |column| column + 1)).filter(|column| *column < T::COLUMNS.len());
                (self.sort_column, self.is_reversed) =
                    if action == Action::Sort { (next_column, false) } else { (self.sort_column, !self.is_reversed) };
                self.apply_sort_and_filter();
            }
            Action::Back if self.range_anchor.is_some() => self.range_anchor = None,
            Action::Back if !self.filter.value().is_empty() => {
                self.filter.reset();
                self.apply_filter();
            }
            Action::Back if !self.marks.is_empty() => self.marks.clear(),
            _ => return false,
        }
        true
    }

    fn handle_filter_key(&mut self, key: KeyEvent) -> bool {
        match key.code {
            _ if !self.is_editing_filter => return false,
            KeyCode::Up | KeyCode::Down => return false,
            KeyCode::Enter => self.is_editing_filter = false,
            KeyCode::Esc => {
                self.is_editing_filter = false;
                self.filter = Input::default();
                self.apply_filter();
            }
            _ if self.filter.handle_event(&Event::Key(key)).is_some_and(|change| change.value) => self.apply_filter(),
            _ => {}
        }
        true
    }

    fn paste_text(&mut self, text: &str) {
        if self.is_editing_filter {
            self.filter = Input::new(format!("{}{}", self.filter.value(), text.trim()));
            self.apply_filter();
        }
    }

    fn select_row(&mut self, row: usize) -> bool {
        row < self.filtered_indexes.len() && std::mem::replace(&mut self.cursor, row) == row
    }

    fn sort_by_column(&mut self, column: usize) {
        self.commit_range();
        (self.sort_column, self.is_reversed) = (Some(column), self.sort_column == Some(column) && !self.is_reversed);
        self.apply_sort_and_filter();
    }

    fn get_preferred_height(&self) -> u16 {
        self.items.len().min(1_000) as u16 + 3
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, now: Time, empty_message: &str) {
        self.draw_frame(canvas, area);
        self.draw_rows(canvas, area, now, empty_message);
    }
}
