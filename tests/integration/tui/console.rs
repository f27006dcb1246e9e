//! The console on the demo data, rendered in memory. `INSTA_UPDATE=always cargo test` updates the snapshots.

use std::time::Duration;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use lakebin::client::Client;
use lakebin::config::Config;
use lakebin::service::tables::ShowTable;
use lakebin::service::{Options, Service};
use lakebin::tui::{App, Theme};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use unicode_width::UnicodeWidthStr;

struct Console {
    directory: tempfile::TempDir,
    app: App,
    terminal: Terminal<TestBackend>,
}

impl Console {
    async fn open(width: u16, height: u16, user: Option<&str>) -> Self {
        // Paths are on screen, so their length must not vary.
        let directory = tempfile::Builder::new().prefix("demo").tempdir_in("/tmp").unwrap();
        let config = Config::load(&lakebin::demo::ensure_demo_data(directory.path()).await.unwrap()).unwrap();
        let service = Service::open(&config, Options::default()).await.unwrap();
        let mut caller = service.get_local_caller(user).await.unwrap();
        caller.user.name = user.unwrap_or("admin").into();
        let app = App::new(Client::Local(service.session(caller)), Theme::Dark).await.unwrap();
        let mut console = Self { directory, app, terminal: Terminal::new(TestBackend::new(width, height)).unwrap() };
        console.wait_for_text("Warehouse").await;
        console
    }

    async fn open_bin(width: u16, height: u16, user: Option<&str>) -> Self {
        let mut console = Self::open(width, height, user).await;
        console.press_keys("/prod\nm", "More: prod").await;
        console.press_keys("\n", "Expires").await;
        console
    }

    fn render_text(&mut self) -> String {
        let buffer = self.terminal.draw(|frame| self.app.draw(frame)).unwrap().buffer;
        let render_line = |cells: &[ratatui::buffer::Cell]| {
            let mut line = String::new();
            while let Some(cell) = cells.get(line.width()) {
                line += cell.symbol();
            }
            format!("{}\n", line.trim_end())
        };
        buffer.content.chunks(buffer.area.width.into()).map(render_line).collect()
    }

    async fn wait_for_text(&mut self, expected_text: &str) {
        while !self.render_text().contains(expected_text)
            || self.render_text().contains("Loading…")
            || self.render_text().contains("Working…")
        {
            let wait_result = tokio::time::timeout(Duration::from_secs(20), self.app.wait_for_message()).await;
            assert!(wait_result.is_ok(), "no {expected_text:?} in\n{}", self.render_text());
        }
    }

    /// Types `keys`, then waits for `expected_text`. `\n` is Enter, `\t` Tab, `\x1b` Esc, `\x01` Ctrl-A and `\x15`
    /// Ctrl-U.
    async fn press_keys(&mut self, keys: &str, expected_text: &str) {
        for key in keys.chars() {
            self.app.handle_event(Event::Key(match key {
                '\n' => KeyCode::Enter.into(),
                '\t' => KeyCode::Tab.into(),
                '\x1b' => KeyCode::Esc.into(),
                '\x01' => KeyEvent::new(KeyCode::Char('a'), KeyModifiers::CONTROL),
                '\x15' => KeyEvent::new(KeyCode::Char('u'), KeyModifiers::CONTROL),
                key => KeyCode::Char(key).into(),
            }));
        }
        self.wait_for_text(expected_text).await;
    }

    async fn click(&mut self, label: &str, expected_text: &str) {
        let text = self.render_text();
        let (row, column) =
            text.lines().enumerate().find_map(|(row, line)| Some((row, line[..line.find(label)?].width()))).unwrap();
        let kind = MouseEventKind::Down(MouseButton::Left);
        self.app.handle_event(Event::Mouse(MouseEvent {
            kind,
            column: column as u16,
            row: row as u16,
            modifiers: KeyModifiers::NONE,
        }));
        self.wait_for_text(expected_text).await;
    }

    /// Masks times, ids and the temporary directory, which differ between runs.
    fn assert_snapshot(&mut self, name: &str) {
        let mut text = self.render_text().replace(self.directory.path().to_str().unwrap(), "/tmp/demo______");
        for directory in
            walkdir::WalkDir::new(self.directory.path().join("prod")).min_depth(2).max_depth(2).into_iter().flatten()
        {
            text = text.replace(directory.file_name().to_str().unwrap().rsplit('-').next().unwrap(), "________");
        }
        for (pattern, mask) in [
            (r"\d{4}-\d\d-\d\d \d\d:\d\d [+-]\d\d:\d\d", "YYYY-MM-DD hh:mm +zz:zz"),
            (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d( [+-]\d\d:\d\d)?", "YYYY-MM-DD hh:mm:ss"),
            (r"(Entry +)[a-z0-9]{8}\b", "${1}________"),
            // The suffix of the temporary directory's name, when a dialog covers the rest.
            (r"│[[:alnum:]]{3}/prod/", "│___/prod/"),
            (r"[0-9a-f]{8}-[0-9a-f-]{27}", "________-____-____-____-____________"),
        ] {
            text = regex::Regex::new(pattern).unwrap().replace_all(&text, mask).into_owned();
        }
        insta::assert_snapshot!(name, text);
    }
}

#[tokio::test]
async fn browse_recover_and_drop_at_80_by_24() {
    let mut console = Console::open(80, 24, None).await;
    console.press_keys("/prod\n\x1b", "sandbox").await;
    console.assert_snapshot("catalogs");
    console.press_keys("/prod\n\n", "More: prod").await;
    console.assert_snapshot("more");
    console.press_keys("\n", "Expires").await;
    console.assert_snapshot("bin");
    console.press_keys("\t\t", "customer_id  city").await;
    console.assert_snapshot("rows");
    console.press_keys("r", "Recovered prod.sales.customers").await;
    console.press_keys("\x1bt", "finance").await;
    console.press_keys("j\n", "UUID").await;
    console.assert_snapshot("tables");
    console.press_keys("d", "[ Cancel ]").await;
    console.assert_snapshot("drop");
    console.press_keys("\n", "UUID").await;
    console.press_keys("d", "[ Cancel ]").await;
    console.press_keys("y", "prod.sales.customers is in the bin").await;
}

#[tokio::test]
async fn name_conflict_offers_both_rename_options() {
    let mut console = Console::open_bin(150, 30, None).await;
    console.press_keys("jjjjjj", "exists again").await;
    console.assert_snapshot("bin_wide");
    console.press_keys("r", "The name is taken").await;
    console.assert_snapshot("name_taken");
    console.press_keys("jj\n", "sales.orders_new").await;
    console.press_keys("\n", "The table that had its name is now prod.sales.orders_new").await;
}

#[tokio::test]
async fn dropped_database_can_be_recovered_first() {
    let mut console = Console::open_bin(80, 24, None).await;
    console.press_keys("/leads\n", "is gone").await;
    console.press_keys("r", "Its database is gone").await;
    console.assert_snapshot("database_gone");
    console.press_keys("j\n", "Recovered the database prod.marketing with 2 tables").await;
}

#[tokio::test]
async fn batch_delete_lists_filtered_marks_and_requires_typed_confirmation() {
    let mut console = Console::open_bin(80, 24, None).await;
    console.press_keys("vjv/clicks\n\x01r", "one entry at a time").await;
    console.press_keys("D", "cannot be undone").await;
    console.press_keys("yes\n", "or press Esc").await;
    console.assert_snapshot("batch_delete");
    console.press_keys("\x1b", "Batch Delete (3)").await;
    console.press_keys("D", "cannot be undone").await;
    console.press_keys("delete\n", "Finished. 3 of 3 entries").await;
    assert_eq!(console.render_text().matches("✓ prod.").count(), 3);
    console.press_keys("\x1b", "Nothing matches").await;
}

#[tokio::test]
async fn shorter_retention_lists_the_entries_to_delete() {
    let mut console = Console::open_bin(80, 24, None).await;
    console.press_keys("c", "Recycle Bin Configurations").await;
    console.assert_snapshot("configurations");
    console.press_keys("j\n", "cannot be undone").await;
    console.assert_snapshot("shorter_retention");
    console.press_keys("delete\n", "Finished. 2 of 2").await;
    console.press_keys("\x1b", "keeps 7 days").await;
}

#[tokio::test]
async fn regular_user_sees_reasons_for_disabled_actions() {
    let mut console = Console::open_bin(80, 24, Some("analyst")).await;
    console.press_keys("d", "Only an administrator").await;
    console.assert_snapshot("regular_user");
    console.press_keys("/clicks\nr", "You need edit access").await;
    console.press_keys("?", "Keys").await;
    console.assert_snapshot("help");
    console.press_keys("\x1b:switch\n", "See the console as").await;
    console.press_keys("\n", "sandbox").await;
}

#[tokio::test]
async fn mouse_and_the_administrators_screens_work() {
    let mut console = Console::open(100, 24, None).await;
    console.click("m More", "Audit log").await;
    console.click("Users", "edit prod.sales").await;
    console.assert_snapshot("users");
    console.press_keys("a", "Their name").await;
    console.press_keys("bo\n", "Regular user").await;
    console.press_keys("\n", "lkb_").await;
    console.press_keys("\x1b\x1bm", "Audit log").await;
    console.click("Audit log", "Added the user bo").await;
    console.press_keys("\x1bm", "Audit log").await;
    console.click("Jobs", "Long work of the last").await;
    for (width, height) in [(0, 0), (5, 3), (20, 6), (300, 100)] {
        console.terminal.backend_mut().resize(width, height);
        for key in ['?', '?', ':', 'q'] {
            console.app.handle_event(Event::Key(KeyCode::Char(key).into()));
            console.terminal.draw(|frame| console.app.draw(frame)).unwrap();
        }
    }
}

#[tokio::test]
async fn undo_wizard_reverts_the_demo_load() {
    let mut console = Console::open(80, 24, None).await;
    console.press_keys("/retail\nu", "Step 1 of 5").await;
    console.press_keys("\n", "Only what one job").await;
    console.press_keys("\n", "Step 2 of 5").await;
    console.press_keys("j\n", "Step 3 of 5").await;
    console.press_keys("y", "Step 4 of 5").await;
    console.assert_snapshot("last_good_version");
    console.press_keys("\n", "7,500 → 3,000 rows").await;
    console.press_keys("\n", "item_totals: leave as it is").await;
    console.press_keys("\n", "item_totals: restore to the same moment").await;
    console.press_keys("j\n", "Take 2 tables back").await;
    console.press_keys("y", "Is the job fixed?").await;
    assert!(console.render_text().contains("60 rows, now 24"), "{}", console.render_text());
    console.press_keys("y", "(finished)").await;
}

#[tokio::test]
async fn undo_wizard_unfreezes_the_remaining_tables_after_one_fails() {
    let mut console = Console::open(100, 30, None).await;
    console.press_keys("/retail\nu", "Step 1 of 5").await;
    console.press_keys("\n", "Only what one job").await;
    console.press_keys("\n", "Step 2 of 5").await;
    console.press_keys("j\n", "Step 3 of 5").await;
    console.press_keys("y", "Step 4 of 5").await;
    console.press_keys("\n", "This version is good").await;
    console.press_keys("\n", "item_totals: leave as it is").await;
    console.press_keys("\n", "item_totals: restore to the same moment").await;
    console.press_keys("j\n", "Take 2 tables back").await;

    let config = Config::load(&console.directory.path().join("config.toml")).unwrap();
    let service = Service::open(&config, Options::default()).await.unwrap();
    let session = service.session(service.get_local_caller(None).await.unwrap());
    let request = ShowTable { name: "retail.shop.item_totals".parse().unwrap() };
    assert!(session.run_query(request.clone()).await.unwrap().frozen);

    // Without its directory, the first table can be neither restored nor unfrozen.
    std::fs::remove_dir_all(console.directory.path().join("retail/shop/purchases")).unwrap();
    console.press_keys("y", "cannot unfreeze retail.shop.purchases").await;
    // Both the restore's error and the unfreeze error start with the table's name.
    let screen_text = console.render_text();
    assert_eq!(screen_text.matches("retail.shop.purchases: ").count(), 2, "{screen_text}");
    assert!(!session.run_query(request).await.unwrap().frozen);
}

#[tokio::test]
async fn undo_wizard_allows_correcting_the_time_and_includes_newer_tables() {
    let mut console = Console::open(100, 30, None).await;
    console.press_keys("/retail\nu", "Step 1 of 5").await;
    console.press_keys("\x153/1/26\n", "is not a time").await;
    console.press_keys("\x15900d ago\n", "Only what one job").await;
    console.press_keys("\n", "Step 2 of 5").await;
    console.press_keys("j\n", "Step 3 of 5").await;
    console.press_keys("y", "Step 4 of 5").await;
    console.press_keys("\n", "This version is good").await;
    console.press_keys("\n", "item_totals: leave as it is").await;
    console.press_keys("\n", "item_totals: restore to the same moment").await;
}

#[tokio::test]
async fn history_plots_rows_and_restores() {
    let mut console = Console::open(80, 24, None).await;
    console.press_keys("/retail\nt", "shop").await;
    console.press_keys("\n", "UUID").await;
    console.press_keys("j\n", "A restore works back to").await;
    console.press_keys("j", "Version 5").await;
    console.assert_snapshot("history");
    console.press_keys("r", "7,500 → 3,000 rows").await;
    console.press_keys("y", "RESTORE").await;
}

#[tokio::test]
async fn storage_screen_starts_cleanup_and_enables_an_optimizer() {
    let mut console = Console::open(100, 24, None).await;
    console.press_keys("/prod\nm", "More: prod").await;
    console.click("Storage", "Catalog  ").await;
    console.press_keys("/refunds\nc", "Old snapshots").await;
    console.press_keys("j\n", "Older than what").await;
    console.press_keys("1s\n", "at least how many").await;
    console.press_keys("\n", "Expire 1 version").await;
    console.press_keys("y", "in the bin (").await;
    console.press_keys("o", "Orphan files").await;
    for prompt in ["Older than what", "How often", "Only in one", "storage identity", "every 1d"] {
        console.press_keys("\n", prompt).await;
    }
    console.press_keys("\x1b\x1bm", "More: prod").await;
    console.click("Optimizers", "Next: ").await;
    console.press_keys("d", "[ Disable ]").await;
    console.press_keys("y", "No optimizer is on").await;
}

#[tokio::test]
async fn protection_screen_creates_a_backup_that_verifies_and_restores() {
    let mut console = Console::open(120, 30, None).await;
    console.press_keys("/prod\nm", "More: prod").await;
    console.click("Protection", "there is no backup").await;
    console.press_keys("/refunds\nB", "To which catalog?").await;
    console.click("sandbox", "The backup's name").await;
    console.press_keys("\n", "The full history").await;
    console.press_keys("j\n", "On a schedule").await;
    console.press_keys("\n", "which has 1 run").await;
    console.press_keys("\x1b\x1b\x1bm", "More: prod").await;
    console.click("Backups", "Location").await;
    console.press_keys("n", "which has 2 runs").await;
    console.press_keys("\x1b", "Every version").await;
    console.press_keys("r", "Which run?").await;
    for prompt in ["Only that run", "must be free", "Restored prod.sales.refunds_restored"] {
        console.press_keys("\n", prompt).await;
    }
    console.press_keys("\x1bv", "Contents too").await;
    console.press_keys("j\n", "Equal to the source").await;
}

#[test]
fn documented_key_reference_is_current() {
    let keys = lakebin::tui::render_key_reference();
    assert!(include_str!("../../../docs/console.md").contains(&keys), "docs/console.md should hold:\n{keys}");
}
