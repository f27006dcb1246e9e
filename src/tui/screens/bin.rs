//! The recycle bin screen.

use futures::{StreamExt, stream};

use super::Screen;
use super::inspector::{self, Inspector};
use crate::domain::{EntryKind, EntryState, Name, Time, text};
use crate::presentation;
use crate::service::recycle_bin::{
    BinStatus, Delete, EntryDetail, EntryRow, ListEntries, Release, Selection, ShowEntry, Status, SyncCatalog,
};
use crate::service::tables::Source;
use crate::tui::fetch::{DetailCache, Fetch};
use crate::tui::flows;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, SortKey, Text, render_progress_bar};

/// The size of the first page, which is displayed while the full list loads.
const FIRST_PAGE_SIZE: u32 = 200;

/// Lists a catalog's bin entries.
pub struct BinScreen {
    catalog: String,
    status: Option<BinStatus>,
    status_fetch: Fetch<BinStatus>,
    list: List<EntryRow>,
    detail: DetailCache<EntryDetail>,
    inspector: Inspector,
}

impl ListItem for EntryRow {
    const COLUMNS: &[Column] = &[
        Column::flexible("Name", 1),
        Column::fixed("Database", 9),
        Column::fixed("Dropped", 8),
        Column::fixed("By", 8),
        Column::number("Size", 10),
        Column::fixed("  Left", 10),
        Column::number("A month", 7),
    ];

    fn get_key(&self) -> String {
        self.id.to_string()
    }

    fn render_cells(&self, now: Time) -> Vec<Text> {
        let kind = if self.kind == EntryKind::Table {
            String::new()
        } else {
            format!(" {}", self.what.clone().unwrap_or(self.kind.to_string()))
        };
        let flags: String = presentation::list_entry_flags(self).iter().map(|flag| format!(" {flag}")).collect();
        let time_left = presentation::format_time_left(self, now);
        let time_left = match self
            .expires_at
            .filter(|expires_at| *expires_at > now && !self.on_hold && self.state == EntryState::SoftDeleted)
        {
            Some(expires_at) => {
                let remaining_fraction =
                    (expires_at - now).as_seconds_f64() / (expires_at - self.dropped_at).as_seconds_f64();
                render_progress_bar(
                    remaining_fraction,
                    3,
                    if remaining_fraction < 0.1 {
                        TextStyle::Error
                    } else if remaining_fraction < 0.34 {
                        TextStyle::Warning
                    } else {
                        TextStyle::Success
                    },
                )
                .append(format!(" {time_left}"))
            }
            None => Text::styled(
                time_left,
                if self.on_hold || self.found.is_some() { TextStyle::Accent } else { TextStyle::Error },
            ),
        };
        vec![
            Text::styled(self.name.leaf(), TextStyle::Bold)
                .append(Text::styled(kind, TextStyle::Dim))
                .append(Text::styled(flags, TextStyle::Warning)),
            self.database.local().into(),
            format!("{} ago", text::format_duration(now - self.dropped_at)).into(),
            Text::from(&self.dropped_by),
            text::format_bytes(self.bytes).into(),
            Text::from("  ").append(time_left),
            Text::styled(text::format_dollars(self.monthly_cost), TextStyle::Dim),
        ]
    }

    fn get_search_text(&self) -> String {
        format!(
            "{} {} {} {} {} {}",
            self.name.levels().join("."),
            self.what.as_deref().unwrap_or_default(),
            self.dropped_by,
            self.id,
            self.kind,
            presentation::list_entry_flags(self).join(" ")
        )
    }

    fn get_sort_key(&self, column: usize) -> SortKey {
        match column {
            0 => SortKey::Text(self.name.leaf().to_lowercase()),
            1 => SortKey::Text(self.database.levels().join(".")),
            2 => SortKey::Number(self.dropped_at.timestamp_millis()),
            3 => SortKey::Text(self.dropped_by.clone()),
            5 => SortKey::Number(
                self.expires_at.filter(|_| !self.on_hold).map_or(i64::MAX, |expires_at| expires_at.timestamp_millis()),
            ),
            _ => SortKey::Number(-(self.bytes as i64)),
        }
    }
}

impl BinScreen {
    pub fn new(catalog: String) -> Self {
        Self {
            catalog,
            status: None,
            status_fetch: Fetch::default(),
            list: List::default(),
            detail: DetailCache::default(),
            inspector: Inspector::default(),
        }
    }

    fn load_entries(&mut self, ui: &UiContext) {
        let query = ListEntries { catalog: Some(self.catalog.clone()), ..ListEntries::default() };
        let first_page = self
            .list
            .items()
            .is_empty()
            .then(|| ui.run_query(ListEntries { limit: Some(FIRST_PAGE_SIZE), ..query.clone() }));
        let first_page = stream::iter(first_page).then(async |page| Ok(page.await?.items));
        let client = ui.client.clone();
        let all_entries =
            stream::once(async move { client.list_all_pages(|after| ListEntries { after, ..query.clone() }).await });
        self.list.fetch.start_stream(ui, first_page.chain(all_entries));
    }
}

impl Screen for BinScreen {
    fn get_title(&self) -> String {
        format!("{} › Data Recycle Bin", self.catalog)
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        self.status
            .as_ref()
            .map(|bin| {
                Text::styled(
                    presentation::format_bin_status(bin),
                    if bin.enabled { TextStyle::Success } else { TextStyle::Warning },
                )
            })
            .unwrap_or_default()
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    /// Polls only the status. `update_details` lists the entries again when it changes.
    fn reload_list(&mut self, ui: &UiContext) {
        self.status_fetch.start(ui, ui.run_query(Status { catalog: self.catalog.clone() }));
    }

    fn update_details(&mut self, ui: &UiContext, tab: usize) {
        if let Some(status) = self.status_fetch.take_latest_result().map(Result::ok)
            && (status.is_none() || status != self.status || self.list.has_failed())
        {
            self.status = status;
            self.load_entries(ui);
        }
        if let Some(id) = self.list.get_selected_item().map(ListItem::get_key) {
            self.detail.refresh_if_stale(ui, &id, |ui| ui.run_query(ShowEntry { entry: id.clone() }));
            self.inspector.update_details(ui, Source::Entry(id), tab);
        }
    }

    fn get_tab_titles(&self) -> &'static [&'static str] {
        inspector::TABS
    }

    fn get_empty_message(&self, ui: &UiContext) -> String {
        match &self.status {
            Some(bin) if bin.enabled => "The bin is empty. What is dropped from now on waits here.",
            _ if ui.is_admin() => "This catalog has no bin, so its drops are permanent. Press c to enable one.",
            _ => "This catalog has no bin, so its drops are permanent. An administrator can enable one.",
        }
        .into()
    }

    fn render_pane(&self, ui: &UiContext, tab: usize) -> Option<Pane> {
        let row = self.list.get_selected_item()?;
        let title = row.name.local();
        let render_detail = |detail: &EntryDetail| match &detail.summary {
            Some(summary) if tab == inspector::SCHEMA_TAB => inspector::render_schema(summary),
            _ => {
                // The list's row is more recent than the cached detail.
                let detail = EntryDetail { row: row.clone(), ..detail.clone() };
                let warnings = presentation::list_entry_warnings(&detail)
                    .into_iter()
                    .map(|warning| Block::styled(format!("! {warning}"), TextStyle::Warning));
                warnings.chain([Block::Fields(presentation::describe_entry(&detail, ui.now()))]).collect()
            }
        };
        Some(
            self.inspector
                .render_pane(&title, tab)
                .unwrap_or_else(|| Pane::from_result(&title, &self.detail.value, render_detail)),
        )
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        let entry = self.list.get_selected_item();
        let mark_count = self.list.count_marked_items();
        let entry_matches = |predicate: fn(&EntryRow) -> bool| entry.is_some_and(predicate);
        let require_entry = |command: Command| command.disable_if(entry.is_none(), "No entry is selected.");
        let require_not_deleting = |command: Command| {
            require_entry(command)
                .disable_if(entry_matches(|entry| entry.state == EntryState::Deleting), "Its deletion has begun.")
        };
        let require_no_hold =
            |command: Command| command.disable_if(entry_matches(|entry| entry.on_hold), "It is on hold; H lifts that.");
        let recover = require_not_deleting(ui.build_write_command(Action::Recover))
            .disable_if(
                entry_matches(|entry| !entry.can_recover && entry.kind == EntryKind::Database),
                "Only an administrator can recover a database.",
            )
            .disable_if(entry_matches(|entry| !entry.can_recover), "You need edit access on its database.")
            .disable_if(mark_count > 1, "It works on one entry at a time; Esc clears the marks.");
        let batch_delete = ui
            .build_admin_command(Action::BatchDelete)
            .disable_if(mark_count == 0, "Mark entries first, with Space, v or Ctrl-A.");
        vec![
            recover,
            require_no_hold(require_entry(ui.build_admin_command(Action::Delete))),
            if mark_count > 0 {
                batch_delete.with_label(format!("Batch Delete ({})", text::format_number(mark_count as u64)))
            } else {
                batch_delete
            },
            require_entry(Action::Mark.to_command()),
            ui.build_admin_command(Action::Configure),
            require_not_deleting(ui.build_admin_command(Action::Hold))
                .with_label(if entry_matches(|entry| entry.on_hold) { "Lift hold" } else { "Hold" }),
            require_no_hold(require_not_deleting(ui.build_admin_command(Action::Release))),
            require_entry(Action::MarkRange.to_command()),
            require_entry(Action::MarkAll.to_command()),
            ui.build_admin_command(Action::Sync),
            require_not_deleting(ui.build_admin_command(Action::Undelete)),
        ]
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        let delete_entries = |ids: Vec<String>| {
            ui.start_flow(async |ui| ui.run_destructive(Delete { selection: Selection::Entries(ids) }, "Delete").await)
        };
        match (action, self.list.get_selected_item().cloned()) {
            (Action::Configure, _) => ui.start_flow(|ui| flows::settings::configure_bin(ui, self.catalog.clone())),
            (Action::Sync, _) => {
                let catalog = self.catalog.clone();
                ui.start_flow(async |ui| ui.run_change(SyncCatalog { catalog }).await)
            }
            (Action::Undelete, Some(entry)) => {
                ui.start_flow(|ui| flows::backup::undelete_files(ui, Name::of_catalog(entry.id.as_str())))
            }
            (Action::BatchDelete, _) => {
                delete_entries(self.list.get_marked_items().into_iter().map(ListItem::get_key).collect())
            }
            (Action::Delete, Some(entry)) => delete_entries(vec![entry.id.to_string()]),
            (Action::Recover, Some(entry)) => ui.start_flow(|ui| flows::bin::recover_entry(ui, entry)),
            (Action::Hold, Some(entry)) => ui.start_flow(|ui| flows::bin::toggle_hold(ui, entry)),
            (Action::Release, Some(entry)) => {
                let entry = entry.id.to_string();
                ui.start_flow(async |ui| ui.run_destructive(Release { entry }, "Release").await)
            }
            _ => {}
        }
    }
}
