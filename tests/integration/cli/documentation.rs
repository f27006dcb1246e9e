//! The commands and links in the README and the docs.

use std::path::{Path, PathBuf};

use clap::Parser;
use regex::Regex;

use crate::support::build_cli_command;

fn read_pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.chain([root.join("README.md")]).map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn extract_commands(page: &str) -> Vec<Vec<String>> {
    let lines = page.lines().map(|line| line.trim_start_matches("$ ")).filter(|line| line.starts_with("lakebin "));
    let is_in_code_block = |line: &&str| page[..page.find(*line).unwrap()].matches("```").count() % 2 == 1;
    lines.filter(is_in_code_block).map(|line| shlex::split(line).unwrap()).collect()
}

#[test]
fn every_documented_command_parses() {
    let commands: Vec<_> = read_pages().iter().flat_map(|(_, page)| extract_commands(page)).collect();
    assert!(commands.len() > 40);
    for arguments in commands {
        lakebin::cli::Cli::try_parse_from(&arguments).unwrap_or_else(|error| panic!("{arguments:?}: {error}"));
    }
}

#[test]
fn commands_for_backups_and_storage_run_on_the_demo() {
    let directory = tempfile::tempdir().unwrap();
    let run_cli = |arguments: &[String]| {
        let output = build_cli_command(&directory.path().join("config.toml")).args(arguments).output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    };
    run_cli(&["demo".into(), "--dir".into(), directory.path().to_str().unwrap().into()]);
    for page in [include_str!("../../../docs/backups.md"), include_str!("../../../docs/storage.md")] {
        for arguments in extract_commands(page) {
            // Substitute the demo's second Iceberg catalog, and a time at which its backups exist.
            let arguments =
                arguments[1..].iter().map(|word| word.replace("vault.", "sandbox.").replace("2d ago", "0s ago"));
            run_cli(&arguments.chain(["--yes".into()]).collect::<Vec<_>>());
        }
    }
}

#[test]
fn every_link_resolves() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    for (path, page) in read_pages() {
        for captures in link.captures_iter(&page) {
            let file = if captures[1].is_empty() { path.clone() } else { path.parent().unwrap().join(&captures[1]) };
            let text = std::fs::read_to_string(file).unwrap_or_else(|_| panic!("{path:?}: {}", &captures[0]));
            let to_anchor = |line: &str| line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
            let has_anchor = |expected_anchor: &str| {
                text.lines().any(|line| line.starts_with('#') && to_anchor(line) == expected_anchor)
            };
            assert!(
                captures.get(2).is_none_or(|expected_anchor| has_anchor(expected_anchor.as_str())),
                "{path:?}: {}",
                &captures[0]
            );
        }
    }
}
