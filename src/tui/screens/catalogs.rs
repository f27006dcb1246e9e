//! The catalogs screen, which is the root of the navigation stack, and its More menu.

use futures::{StreamExt, stream};

use super::audit::AuditScreen;
use super::backups::BackupsScreen;
use super::bin::BinScreen;
use super::databases::DatabasesScreen;
use super::findings::StorageCheckScreen;
use super::incidents::IncidentsScreen;
use super::jobs::JobsScreen;
use super::optimizers::OptimizersScreen;
use super::protection::ProtectionScreen;
use super::usage::UsageScreen;
use super::users::UsersScreen;
use super::{NO_SELECTION_MESSAGE, Screen};
use crate::client::Client;
use crate::domain::{Time, text};
use crate::presentation;
use crate::service::api::{CatalogRow, ListCatalogs};
use crate::tui::flows::{backup, settings, undo};
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::{FlowResult, UiContext};
use crate::tui::widgets::{Block, Choice, Column, List, ListItem, ListWidget, Pane, SortKey, Text};

/// Lists the catalogs and the status of their bins.
#[derive(Default)]
pub struct CatalogsScreen {
    list: List<CatalogRow>,
}

impl ListItem for CatalogRow {
    const COLUMNS: &[Column] = &[
        Column::flexible("Catalog", 1),
        Column::fixed("Data Recycle Bin", 18),
        Column::number("Entries", 8),
        Column::number("Held", 10),
        Column::number("A month", 8),
        Column::number("", 7),
    ];

    fn get_key(&self) -> String {
        self.bin.catalog.clone()
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        let bin = &self.bin;
        let state = match bin.retention {
            _ if self.problem.is_some() => Text::styled("✗ Unreachable", TextStyle::Error),
            Some(period) => Text::styled(format!("✓ Keeps {}", period.to_long_string()), TextStyle::Success),
            None => Text::styled("! No bin", TextStyle::Warning),
        };
        let totals = [
            text::format_number(bin.entries),
            text::format_bytes(bin.size.bytes),
            text::format_dollars(bin.monthly_cost),
        ];
        let totals = totals.map(|total| if bin.enabled || bin.entries > 0 { total.into() } else { Text::default() });
        [
            Text::styled(&bin.catalog, TextStyle::Bold).append(Text::styled(format!(" {}", self.kind), TextStyle::Dim)),
            state,
        ]
        .into_iter()
        .chain(totals)
        .chain([Text::styled("More ›", TextStyle::Accent)])
        .collect()
    }

    fn get_sort_key(&self, column: usize) -> SortKey {
        match column {
            1 => SortKey::Number(self.bin.retention.map_or(0, |period| period.to_delta().num_seconds())),
            2 => SortKey::Number(-(self.bin.entries as i64)),
            3 | 4 => SortKey::Number(-(self.bin.size.bytes as i64)),
            _ => SortKey::Text(self.get_key()),
        }
    }
}

impl Screen for CatalogsScreen {
    fn get_title(&self) -> String {
        "Catalogs".into()
    }

    fn render_banner(&self, ui: &UiContext) -> Text {
        let switch_user_hint = if matches!(ui.client, Client::Local(_)) { " U switches user." } else { "" };
        Text::styled(format!("Dropped something? Go to More › Data Recycle Bin.{switch_user_hint}"), TextStyle::Dim)
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    /// The first load lists without probing first, so that an unreachable catalog does not delay it.
    fn reload_list(&mut self, ui: &UiContext) {
        let probes = if self.list.items().is_empty() { vec![false, true] } else { vec![true] };
        let task_ui = ui.clone();
        self.list
            .fetch
            .start_stream(ui, stream::iter(probes).then(move |probe| task_ui.run_query(ListCatalogs { probe })));
    }

    fn get_empty_message(&self, ui: &UiContext) -> String {
        if ui.is_admin() {
            "No catalog is configured. `lakebin init` adds one."
        } else {
            "You have no access to any database yet. Ask an administrator."
        }
        .into()
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        let row = self.list.get_selected_item()?;
        let mut blocks: Vec<Block> =
            row.problem.iter().map(|problem| Block::styled(problem, TextStyle::Error)).collect();
        if !row.bin.enabled {
            blocks.push(Block::styled(
                "This catalog has no bin, so a drop cannot be undone. An administrator enables it with c.",
                TextStyle::Warning,
            ));
        }
        let mut fields = vec![("Bin", presentation::format_bin_status(&row.bin))];
        fields.extend(
            row.bin
                .rules
                .iter()
                .map(|rule| ("Rule", format!("{} is kept for {}", rule.pattern, rule.period.to_long_string()))),
        );
        fields.push(("Warehouse", row.warehouse.clone()));
        fields.extend(presentation::describe_coverage(&row.bin));
        blocks.push(Block::Fields(fields));
        Some(Pane { title: row.get_key(), blocks })
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        let commands = [
            Action::More.to_command(),
            Action::OpenBin.to_command(),
            Action::Browse.to_command(),
            ui.build_write_command(Action::UndoLoad),
            ui.build_admin_command(Action::Configure),
        ];
        commands.map(|command| command.disable_if(self.list.get_selected_item().is_none(), NO_SELECTION_MESSAGE)).into()
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        let Some(catalog) = self.list.get_selected_item().map(ListItem::get_key) else { return };
        match action {
            Action::OpenBin => ui.push_screen(BinScreen::new(catalog)),
            Action::Browse => ui.push_screen(DatabasesScreen::new(catalog)),
            Action::UndoLoad => ui.start_flow(|ui| undo::undo_load(ui, catalog)),
            Action::Configure => ui.start_flow(|ui| settings::configure_bin(ui, catalog)),
            _ => ui.start_flow(|ui| open_more_menu(ui, catalog)),
        }
    }
}

async fn open_more_menu(ui: UiContext, catalog: String) -> FlowResult {
    enum MenuItem {
        Screen(fn(&UiContext, String)),
        Settings,
        UndoLoad,
        Undelete,
    }
    use MenuItem::*;
    let build_admin_choice =
        |label, hint| Choice::new(label, hint).disable_if(!ui.is_admin(), "Only for administrators");
    let options = vec![
        (
            Choice::new("Data Recycle Bin", "Recover or delete what was dropped"),
            Screen(|ui, catalog| ui.push_screen(BinScreen::new(catalog))),
        ),
        (build_admin_choice("Recycle Bin Configurations", "Enable it, retention, rules"), Settings),
        (
            Choice::new("Databases and tables", "History, restore, clean, drop"),
            Screen(|ui, catalog| ui.push_screen(DatabasesScreen::new(catalog))),
        ),
        (Choice::new("Undo a bad load", "Step by step"), UndoLoad),
        (
            Choice::new("Incidents", "Loads that were undone"),
            Screen(|ui, _| ui.push_screen(IncidentsScreen::default())),
        ),
        (
            build_admin_choice("Storage", "Where the bytes are"),
            Screen(|ui, catalog| ui.push_screen(UsageScreen::new(catalog))),
        ),
        (
            Choice::new("Optimizers", "Scheduled clean-ups and backups"),
            Screen(|ui, catalog| ui.push_screen(OptimizersScreen::new(catalog))),
        ),
        (
            build_admin_choice("Backups", "Copies in another catalog"),
            Screen(|ui, catalog| ui.push_screen(BackupsScreen::new(catalog))),
        ),
        (
            build_admin_choice("Protection", "What can be undone, for each table"),
            Screen(|ui, catalog| ui.push_screen(ProtectionScreen::new(catalog))),
        ),
        (
            build_admin_choice("Storage check", "The buckets' real settings"),
            Screen(|ui, catalog| ui.push_screen(StorageCheckScreen::new(catalog))),
        ),
        (build_admin_choice("Undelete", "Files that were deleted under a table"), Undelete),
        (Choice::new("Jobs", "Long work and its results"), Screen(|ui, _| ui.push_screen(JobsScreen::default()))),
        (build_admin_choice("Users", "Tokens and grants"), Screen(|ui, _| ui.push_screen(UsersScreen::default()))),
        (
            build_admin_choice("Audit log", "Every change and refusal"),
            Screen(|ui, _| ui.push_screen(AuditScreen::default())),
        ),
    ];
    match ui.select_option(&format!("More: {catalog}"), Vec::new(), options).await? {
        Screen(open_screen) => open_screen(&ui, catalog),
        Settings => settings::configure_bin(ui, catalog).await?,
        UndoLoad => undo::undo_load(ui, catalog).await?,
        Undelete => backup::undelete_by_name(ui, catalog).await?,
    }
    Ok(())
}
