//! The `lakebin` binary, run non-interactively.

use std::process::Output;

use lakebin::domain::Access;
use serde_json::Value;

use crate::support::*;

#[track_caller]
fn assert_output(output: Output, status: i32, expected_text: &str) -> Value {
    let combined_output = String::from_utf8_lossy(&[output.stdout.clone(), output.stderr].concat()).into_owned();
    assert!(
        output.status.code() == Some(status) && combined_output.contains(expected_text),
        "{:?}: {combined_output}",
        output.status
    );
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

#[tokio::test]
async fn drop_list_recover_and_delete_return_json_and_exit_codes() {
    let lake = TestLake::new().await;
    lake.create_table("prod.sales.t", "wh/t", &[1, 2]).await;
    assert_output(lake.run_cli("table drop prod.sales.t"), 3, "pass --yes");
    assert_output(lake.run_cli("table drop prod.sales.t --dry-run --yes"), 0, "nothing was changed");
    assert_output(lake.run_cli("--read-only table drop prod.sales.t --yes"), 3, "--read-only");
    assert!(lake.list_entry_names().await.is_empty());

    assert_output(lake.run_cli("table drop prod.sales.t --yes"), 0, "is in the bin for 7 days");
    let entry = &assert_output(lake.run_cli("--json bin list prod --match sales.* --since 1h"), 0, "")[0];
    assert_eq!((&entry["kind"], &entry["name"], &entry["files"]), (&"table".into(), &"prod.sales.t".into(), &2.into()));
    let parse_timestamp = |key: &str| chrono::DateTime::parse_from_rfc3339(entry[key].as_str().unwrap()).unwrap();
    assert_eq!((parse_timestamp("expires_at") - parse_timestamp("dropped_at")).num_days(), 7);
    assert_eq!(assert_output(lake.run_cli("table preview prod.sales.t --count --json"), 0, "")["rows"], 2);
    assert_output(lake.run_cli(&format!("bin show {}", entry["id"].as_str().unwrap())), 0, "Iceberg v2, 2 snapshots");
    assert_output(lake.run_cli("bin recover prod.sales.t --as t2"), 0, "Recovered prod.sales.t as prod.sales.t2");
    assert_output(lake.run_cli("table verify prod.sales.t2"), 0, "All files are there");

    let files = lake.list_files("wh").len();
    assert_output(lake.run_cli("table drop prod.sales.t2 -y"), 0, "");
    assert_eq!(assert_output(lake.run_cli("bin delete prod --match t2 --yes --json"), 0, "")["files"], files);
    assert!(lake.list_files("wh").is_empty());
    assert_output(lake.run_cli("bin expire"), 0, "No entry's time is up");
    assert_output(lake.run_cli("audit"), 0, "entry.delete");
}

#[tokio::test]
async fn list_file_is_written_only_by_a_dry_run_or_an_applied_cleanup() {
    let lake = TestLake::new().await;
    lake.admin.service.clock().shift(chrono::TimeDelta::days(-40));
    lake.create_table("prod.sales.t", "wh/t", &[1]).await;
    lake.advance_clock("40d");
    let orphan_file = std::fs::File::options().write(true).open(lake.write_file("wh/t/data/orphan.parquet")).unwrap();
    orphan_file.set_modified((chrono::Utc::now() - chrono::TimeDelta::days(30)).into()).unwrap();
    let list_path = lake.root.join("list.txt");
    let run_cleanup =
        |flags: &str| lake.run_cli(&format!("clean orphans prod.sales.t --list {}{flags}", list_path.display()));

    assert_output(run_cleanup(""), 3, "pass --yes");
    assert!(!list_path.exists());
    let previous_content = "previous line\n".repeat(100);
    std::fs::write(&list_path, &previous_content).unwrap();
    assert_output(run_cleanup(""), 3, "pass --yes");
    assert_output(run_cleanup(" --yes --read-only"), 3, "--read-only");
    assert_eq!(std::fs::read_to_string(&list_path).unwrap(), previous_content);

    let unwritable_path = lake.root.join("absent/list.txt");
    let arguments = format!("clean orphans prod.sales.t --yes --list {}", unwritable_path.display());
    assert_output(lake.run_cli(&arguments), 2, "cannot write");

    for flags in [" --dry-run", " --yes"] {
        std::fs::write(&list_path, &previous_content).unwrap();
        assert_output(run_cleanup(flags), 0, "");
        let content = std::fs::read_to_string(&list_path).unwrap();
        assert!(content.lines().count() == 1 && content.ends_with("/data/orphan.parquet\n"), "{flags}: {content}");
    }
}

#[tokio::test]
async fn invalid_input_error_names_the_cause() {
    let lake = TestLake::new().await;
    assert_output(lake.run_cli("table drop prod.sales.nope --yes"), 1, "the table prod.sales.nope does not exist");
    assert_output(lake.run_cli("table drop prod.nope --yes"), 2, "catalog.database.table");
    assert_output(lake.run_cli("bin list nope"), 2, "no catalog named nope");
    assert_output(lake.run_cli("bin recover nope"), 1, "no entry nope");
    let failure: Value = serde_json::from_slice(&lake.run_cli("bin recover nope --json").stderr).unwrap();
    assert_eq!(failure["error"]["kind"], "not_found");
    assert_output(lake.run_cli("bin retention prod 7"), 2, "such as 7d");
    assert_output(
        build_cli_command(&lake.root.join("absent.toml")).args(["bin", "list"]).output().unwrap(),
        2,
        "lakebin init",
    );

    let config = lake.root.join("config.toml");
    let text = std::fs::read_to_string(&config).unwrap()
        + "\n[catalogs.down]\nwarehouse = 'x'\nuri = 'postgresql://u:hunter2@127.0.0.1:1/db'\n";
    std::fs::write(&config, &text).unwrap();
    let output = lake.run_cli("table list down");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"));
    assert_output(output, 1, "cannot open the catalog down");
    assert_output(lake.run_cli("database list prod"), 0, "prod.sales");
    std::fs::write(&config, text + "retension = '7d'").unwrap();
    assert_output(lake.run_cli("bin list"), 2, "unknown field `retension`");
}

#[tokio::test]
async fn escape_sequences_in_names_are_escaped() {
    let lake = TestLake::new().await;
    lake.create_table("prod.sales.\"a\u{1b}[2Jb\"", "wh/t", &[]).await;
    lake.drop_table("prod.sales.\"a\u{1b}[2Jb\"").await;
    for command in ["bin list", "audit", "bin delete prod --match * --dry-run"] {
        let output = lake.run_cli(command);
        assert!(!output.stdout.contains(&0x1b));
        assert_output(output, 0, "a\\u{1b}[2Jb");
    }
}

#[test]
fn init_writes_a_configuration_independent_of_working_directory() {
    let directory = tempfile::tempdir().unwrap();
    let run_cli = |arguments: &str| {
        build_cli_command(&directory.path().join("etc/config.toml"))
            .current_dir(directory.path())
            .args(arguments.split(' '))
            .output()
            .unwrap()
    };
    assert_output(
        run_cli("init --catalog prod --uri sqlite:///c.db --warehouse wh/ --state sqlite:///s.db --retention 15d"),
        0,
        "still cost storage",
    );
    assert_output(
        run_cli("init --catalog dev --uri sqlite:///c.db --warehouse dev --no-bin --property s3.region=x"),
        0,
        "drops are permanent",
    );
    assert_output(run_cli("init --catalog prod --warehouse elsewhere"), 2, "already");
    assert_output(run_cli("bin status"), 0, "dev: No bin: drops are permanent\n  To catch drops");
    assert_output(run_cli("bin status"), 0, "prod: Enabled · keeps 15 days");
    assert!(directory.path().join("c.db").exists() && directory.path().join("s.db").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn remote_client_needs_only_a_token() {
    let lake = TestLake::new().await;
    lake.create_table("prod.sales.t", "wh/t", &[1]).await;
    let server = lake.start_server().await;
    let (_, ana) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
    let run_cli = |token: &str, arguments: &str| {
        let mut command = build_cli_command("/no/config".as_ref());
        tokio::task::block_in_place(|| {
            command
                .env("LAKEBIN_TOKEN", token)
                .args(["--server", &server.url])
                .args(arguments.split(' '))
                .output()
                .unwrap()
        })
    };
    assert_output(run_cli(&ana, "table drop prod.sales.t --yes --read-only"), 3, "--read-only");
    assert_output(run_cli(&ana, "table drop prod.sales.t --yes"), 0, "is in the bin");
    assert_output(run_cli(&ana, "bin delete prod.sales.t --yes"), 3, "only an administrator");
    assert_output(run_cli(&ana, "table preview prod.sales.t"), 0, "(1 row)");
    assert_output(run_cli("lkb_wrong", "bin list"), 3, "unknown or was revoked");
    assert_output(run_cli(&server.token, "bin delete prod.sales.t --yes"), 0, "Deleted 5 files");
}
