//! Parsing of configuration files with varied encodings, URL forms and typos.

use std::path::Path;

use lakebin::config::{CatalogKind, Config};
use lakebin::domain::{ErrorKind, Result};

use crate::support::*;

fn parse_catalog(uri: &str, warehouse: &str) -> Result<(String, String)> {
    let text = format!("state = 'sqlite:///s.db'\n[catalogs.a]\nuri = '{uri}'\nwarehouse = '{warehouse}'");
    let catalog = Config::parse(&text, Path::new("/etc/lakebin"))?.catalogs.remove("a").unwrap();
    let CatalogKind::Sql(url) = catalog.kind else { panic!("{uri} is not a SQL catalog") };
    Ok((url.to_string(), catalog.warehouse.canonical().to_owned()))
}

fn get_home_directory() -> String {
    std::env::home_dir().unwrap().display().to_string().trim_end_matches('/').to_owned()
}

#[test]
fn warehouse_is_resolved_like_engines_resolve_it() {
    for (input, expected) in [
        ("wh/", "file:///etc/lakebin/wh"),
        ("./a/../my wh", "file:///etc/lakebin/my wh"),
        (" /data/wh// ", "file:///data/wh"),
        ("~/wh", &format!("file://{}/wh", get_home_directory())),
        ("file:/data/wh", "file:///data/wh"),
        ("FILE:///data/wh/", "file:///data/wh"),
        ("file://localhost/data/wh", "file:///data/wh"),
        ("S3A://bucket/wh/", "s3://bucket/wh"),
        ("abfss://c@account.dfs.core.windows.net/wh", "abfss://c@account/wh"),
    ] {
        assert_eq!(parse_catalog("sqlite:///c.db", input).unwrap().1, expected, "{input}");
    }
}

#[test]
fn database_url_is_parsed_like_pyiceberg_and_jdbc() {
    for (input, expected) in [
        ("sqlite:///~/c.db", &*format!("{}/c.db", get_home_directory())),
        ("sqlite+pysqlite:////data/c.db?timeout=5", "/data/c.db"),
        ("jdbc:sqlite:file:/data/c.db", "/data/c.db"),
        ("postgres://u:p%40ss@db/lake", "postgresql://db:5432/lake"),
        ("PostgreSQL://u:p@ss@db/lake", "postgresql://db:5432/lake"),
        ("postgresql+psycopg2://u@[::1]:6/lake?password=a@b", "postgresql://[::1]:6/lake"),
    ] {
        assert_eq!(parse_catalog(input, "wh").unwrap().0, expected, "{input}");
    }
}

#[test]
fn malformed_url_is_rejected_without_echoing_the_password() {
    for (uri, warehouse, expected_text) in [
        ("sqlite:///c.db", "s3:/bucket/wh", "s3://"),
        ("sqlite:///c.db", "C:\\data\\wh", "is neither"),
        ("sqlite:///c.db", "~ana/wh", "~ana"),
        ("sqlite:///c.db", "hdfs://node/wh", "scheme"),
        ("sqlite:///c.db", "s3a://key:hunter2@bucket/wh", "properties"),
        ("sqlite:///c.db", "abfss://c@account.dfs.core.windows.net/wh?sv=1&sig=hunter2", "properties"),
        ("postgresql://u:12/hunter2@db/lake", "wh", "percent-encode"),
        ("postgresql://u:12#hunter2@db/lake", "wh", "percent-encode"),
        ("postgresql://u:hunter2/x@db/lake", "wh", "percent-encode"),
        ("host=db password=hunter2", "wh", "postgresql://"),
    ] {
        let result = parse_catalog(uri, warehouse);
        assert!(!format!("{result:?}").contains("hunter2"), "{result:?}");
        assert_fails(result.clone(), ErrorKind::Invalid, "[catalogs.a]");
        assert_fails(result, ErrorKind::Invalid, expected_text);
    }
}

#[tokio::test]
async fn editor_formatting_is_accepted_or_the_error_is_located() {
    let lake = TestLake::new().await;
    let file = lake.root.join("config.toml");
    let text = std::fs::read_to_string(lake.root.join("config.toml")).unwrap();
    let run_with_config = |content: &[u8]| {
        std::fs::write(&file, content).unwrap();
        let output = lake.run_cli("database list prod");
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let expected = run_with_config(text.as_bytes());
    assert!(expected.1.contains("prod.sales"));
    for content in
        [format!("\u{feff}{}", text.replace('\n', " \r\n\r\n\t")), text.replace('\'', "\"").trim().to_owned()]
    {
        assert_eq!(run_with_config(content.as_bytes()), expected, "{content:?}");
    }
    let utf16_content: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, expected_text) in [
        (utf16_content, "UTF-8"),
        (text.replace("'wh'", "“wh”").into(), "line 7"),
        (text.replace("'wh'", "wh").into(), "line 7"),
        (format!("{text}[catalogs.prod]").into(), "line 8"),
    ] {
        let (status, message) = run_with_config(&content);
        assert!(status == Some(2) && message.contains(expected_text), "{message}");
    }
}
