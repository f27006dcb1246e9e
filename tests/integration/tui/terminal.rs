//! The `lakebin` binary in a pseudo-terminal.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use portable_pty::{Child, CommandBuilder, PtySize, native_pty_system};

use crate::support::build_cli_command;

/// Ctrl-D.
const END_OF_INPUT: &str = "\x04";

struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    input_writer: Box<dyn Write + Send>,
    screen: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    fn spawn(arguments: &[&str]) -> Self {
        let pty = native_pty_system().openpty(PtySize { rows: 24, cols: 80, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::new(env!("CARGO_BIN_EXE_lakebin"));
        command.args(arguments);
        command.env_remove("LAKEBIN_SERVER");
        let screen = Arc::new(Mutex::new(vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0)));
        let mut output = pty.master.try_clone_reader().unwrap();
        let shared_screen = screen.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(byte_count @ 1..) = output.read(&mut bytes) {
                shared_screen.lock().process(&bytes[..byte_count]);
            }
        });
        Self {
            child: pty.slave.spawn_command(command).unwrap(),
            input_writer: pty.master.take_writer().unwrap(),
            screen,
        }
    }

    #[track_caller]
    fn wait_until(&self, condition: impl Fn(&vt100::Screen) -> bool) {
        let start = Instant::now();
        while !condition(self.screen.lock().screen()) {
            assert!(start.elapsed() < Duration::from_secs(60), "{}", self.screen.lock().screen().contents());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    fn press_keys(&mut self, keys: &str, expected_text: &str) {
        self.input_writer.write_all(keys.as_bytes()).unwrap();
        self.wait_until(|screen| screen.contents().contains(expected_text));
    }

    fn assert_exits_and_restores_terminal(mut self) {
        assert!(self.child.wait().unwrap().success());
        self.wait_until(|screen| {
            !screen.alternate_screen()
                && !screen.hide_cursor()
                && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
        });
    }
}

#[test]
fn demo_recovers_a_table_with_one_key() {
    let mut terminal = Terminal::spawn(&["demo"]);
    terminal.press_keys("", "Keeps 15 days");
    terminal.press_keys("/prod\rm", "More: prod");
    terminal.press_keys("\r", "sales.customers");
    terminal.press_keys("r", "Recovered prod.sales.customers");
    terminal.press_keys("q", "");
    terminal.assert_exits_and_restores_terminal();
}

#[test]
fn signal_restores_the_terminal() {
    let mut terminal = Terminal::spawn(&["demo"]);
    terminal.press_keys("", "Keeps 15 days");
    let process_id = terminal.child.process_id().unwrap();
    assert!(
        std::process::Command::new("sh").args(["-c", &format!("kill -TERM {process_id}")]).status().unwrap().success()
    );
    terminal.assert_exits_and_restores_terminal();
}

#[test]
fn init_prompts_and_enables_the_bin_by_default() {
    let directory = tempfile::tempdir().unwrap();
    let get_path = |file: &str| directory.path().join(file).display().to_string();
    let mut terminal = Terminal::spawn(&[
        "init",
        "--config",
        &get_path("config.toml"),
        "--state",
        &format!("sqlite:///{}", get_path("state.db")),
    ]);
    terminal.press_keys("", "Catalog name");
    terminal.press_keys(
        &format!("prod\r\rsqlite:///{}\r{}\r", get_path("catalog.db"), get_path("wh")),
        "Enable the bin? (Y/n)",
    );
    terminal.press_keys("\r\r", "keeps entries for 7 days");
    terminal.assert_exits_and_restores_terminal();
}

#[tokio::test]
async fn end_of_input_after_undo_load_succeeds_and_leaves_the_incident_open() {
    let directory = tempfile::tempdir().unwrap();
    let config_file = lakebin::demo::ensure_demo_data(directory.path()).await.unwrap();
    let config_path = config_file.to_str().unwrap();
    let mut terminal =
        Terminal::spawn(&["undo-load", "retail.shop.purchases", "--at", "12h ago", "--config", config_path]);
    terminal.press_keys("", "Go on? (y/N)");
    terminal.press_keys("y\r", "Is the job fixed");
    terminal.press_keys(END_OF_INPUT, "");
    terminal.assert_exits_and_restores_terminal();

    let output = build_cli_command(&config_file).args(["incident", "list"]).output().unwrap();
    let incidents = String::from_utf8(output.stdout).unwrap();
    assert!(incidents.contains("Restored retail.shop.purchases") && incidents.contains("are frozen"), "{incidents}");
}

#[test]
fn end_of_input_during_init_enables_no_bin() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().display();
    let format_catalog =
        |name: &str| format!("  {name}:\n    uri: sqlite:///{root}/{name}.db\n    warehouse: {root}/{name}\n");
    let pyiceberg_path = format!("{root}/pyiceberg.yaml");
    std::fs::write(&pyiceberg_path, format!("catalog:\n{}{}", format_catalog("first"), format_catalog("second")))
        .unwrap();
    let config_path = format!("{root}/config.toml");
    let state_url = format!("sqlite:///{root}/state.db");
    let arguments = ["init", "--config", &config_path, "--state", &state_url, "--from-pyiceberg", &pyiceberg_path];

    let mut terminal = Terminal::spawn(&arguments);
    terminal.press_keys("", "Enable the bin? (Y/n)");
    terminal.press_keys("\r", "Keep entries for (7d");
    terminal.press_keys(&format!("\r{END_OF_INPUT}"), "cancelled; nothing was changed");
    assert_eq!(terminal.child.wait().unwrap().exit_code(), 3);

    let run_cli = |arguments: &[&str]| build_cli_command(config_path.as_ref()).args(arguments).output().unwrap();
    assert!(run_cli(&[&arguments[..], &["--no-bin"]].concat()).status.success());
    let status = String::from_utf8(run_cli(&["bin", "status"]).stdout).unwrap();
    assert!(status.contains("first: No bin"), "{status}");
}
