//! Truncated files, deeply nested JSON and decompression bombs. Each blocks deletion, and the error names the file.

use std::fs;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder};
use integer_encoding::VarInt;
use lakebin::service::tables::{Preview, Source};

use crate::support::simulation::executor::execute_step;
use crate::support::simulation::fixture::ResettableFixture;
use crate::support::simulation::harness::{DELTA, ICEBERG};
use crate::support::simulation::sample_cases;
use crate::support::simulation::step::Step;
use crate::support::*;

/// Creates the dropped table `t` and the table `t_2`, which references one of its files. Returns the name of `t_2`.
async fn create_fixture(database: &str) -> (ResettableFixture, String) {
    let table = format!("{database}.t");
    let mut fixture = ResettableFixture::new("metadata", &table, &[Step::Drop(table.clone())]).await;
    // Clear the cached referenced prefixes, so that unchanged tables are read again.
    fixture.harness.state.execute_sql("DELETE FROM saved_lakebin_footprints".into()).await;
    (fixture, format!("{table}_2"))
}

fn find_newest_file(fixture: &ResettableFixture, pattern: &str) -> PathBuf {
    let pattern = wildmatch::WildMatch::new(pattern);
    fixture
        .harness
        .lake
        .root
        .join(fixture.harness.list_files().into_iter().rfind(|file| pattern.matches(file)).unwrap())
}

/// Overwrites `file` with `content`, asserts that each operation fails and names it, and returns the deletion's error.
async fn assert_operations_refused(
    fixture: &mut ResettableFixture,
    referencing_table: &str,
    file: &Path,
    content: &[u8],
) -> String {
    fixture.reset().await;
    fs::write(file, content).unwrap();
    let harness = &fixture.harness;
    let case = format!("{} with {} bytes", file.display(), content.len());
    let admin = &harness.lake.admin;
    let files = harness.list_files();
    let refusal =
        execute_step(&harness.lake, admin, &harness.model, &Step::Delete(1)).await.expect_err(&case).to_string();
    let file_name = file.file_name().unwrap().to_str().unwrap();
    assert!(refusal.contains(file_name), "{case}: {refusal}");
    assert_eq!(harness.list_files(), files, "{case}");
    let preview =
        admin.run_query(Preview { source: Source::Table(parse_name(referencing_table)), at: None, limit: 1 }).await;
    let plans = [
        admin.create_plan(build_orphans_request(referencing_table)).await,
        admin.create_plan(build_partition_request(referencing_table, "day=3")).await,
    ];
    for error in plans.map(Result::err).into_iter().chain([preview.err()]) {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(file_name)), "{case}: {error:?}");
    }
    refusal
}

#[tokio::test]
async fn truncated_file_is_never_read_as_valid() {
    let iceberg = ["wh/t_2/*.metadata.json", "wh/t_2/*/snap-*.avro", "wh/t_2/*-m0.avro"];
    for (database, patterns) in [(ICEBERG, &iceberg[..]), (DELTA, &["delta/db/t_2/*.json"])] {
        let (mut fixture, referencing_table) = create_fixture(database).await;
        for file in patterns.iter().map(|pattern| find_newest_file(&fixture, pattern)).collect::<Vec<_>>() {
            fixture.reset().await;
            let original = fs::read(&file).unwrap();
            // Avro is well-formed up to each repetition of its last 16 bytes.
            let marker = &original[original.len() - 16..];
            let block_boundaries = (16..original.len()).filter(|end| original[..*end].ends_with(marker));
            let sampled_lengths = sample_cases((1..original.len() - 1).step_by(13), 7, original.len() / 13);
            // Truncation of a Delta commit at a line boundary is undetectable.
            let is_detectable =
                |end: &usize| *end == 0 || !original[end - 1..=*end].contains(&b'\n') || database == ICEBERG;
            for end in [0].into_iter().chain(block_boundaries).chain(sampled_lengths).filter(is_detectable) {
                assert_operations_refused(&mut fixture, &referencing_table, &file, &original[..end]).await;
            }
        }
    }
}

#[tokio::test]
async fn deeply_nested_json_is_refused() {
    let nested_json = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (database, pattern) in [(ICEBERG, "wh/t_2/*.metadata.json"), (DELTA, "delta/db/t_2/*.json")] {
        let (mut fixture, referencing_table) = create_fixture(database).await;
        let file = find_newest_file(&fixture, pattern);
        let content = format!("{{\"commitInfo\": {nested_json}}}");
        assert!(
            assert_operations_refused(&mut fixture, &referencing_table, &file, content.as_bytes())
                .await
                .contains("recursion limit")
        );
    }
}

#[tokio::test]
async fn avro_block_decompression_is_limited() {
    let (mut fixture, referencing_table) = create_fixture(ICEBERG).await;
    let file = find_newest_file(&fixture, "wh/t_2/*-m0.avro");
    let original = fs::read(&file).unwrap();
    let marker = &original[original.len() - 16..];
    let header = &original[..original.windows(16).position(|bytes| bytes == marker).unwrap() + 16];
    let build_block = |count: i64, length: i64, compressed: &[u8]| {
        [&count.encode_var_vec(), &length.encode_var_vec(), compressed, marker].concat()
    };
    for invalid_block in [build_block(i64::MAX, 1, &[0]), build_block(1, i64::MAX, &[0]), build_block(-1, -1, &[0])] {
        assert_operations_refused(&mut fixture, &referencing_table, &file, &[header, &invalid_block].concat()).await;
    }

    // After a flush, each repetition of these bytes decompresses to 1 MiB of zeros: 1 GiB in total.
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&vec![0; 1 << 20]).and_then(|()| encoder.flush()).unwrap();
    let compressed = encoder.get_ref().repeat(1 << 10);
    let schema = apache_avro::Reader::new(&original[..]).unwrap().writer_schema().clone();
    let codec = apache_avro::Codec::Deflate(Default::default());
    let header = apache_avro::Writer::builder().schema(&schema).writer(Vec::new()).codec(codec);
    let header = header.marker(marker.try_into().unwrap()).build().unwrap().into_inner().unwrap();
    let bomb = [header, build_block(1, compressed.len() as i64, &compressed)].concat();
    assert!(
        assert_operations_refused(&mut fixture, &referencing_table, &file, &bomb).await.contains("unpacks to over")
    );
}

#[tokio::test]
async fn gzip_metadata_decompression_is_limited() {
    let lake = TestLake::new().await;
    let file = lake.create_table("prod.sales.t", "wh/t", &[]).await.get_metadata_location().await;
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&vec![0; 1 << 20]).unwrap();
    fs::write(file.path(), encoder.finish().unwrap().repeat(4 << 10)).unwrap();
    let refusal = lake.admin.create_plan(build_orphans_request("prod.sales.t")).await.unwrap_err().to_string();
    assert!(refusal.contains(file.file_name()) && refusal.contains("over 512 MiB"), "{refusal}");
}

#[tokio::test]
async fn delta_log_with_out_of_range_version_is_refused() {
    let (mut fixture, referencing_table) = create_fixture(DELTA).await;
    let first = find_newest_file(&fixture, "delta/db/t_2/*0.json");
    let file = first.with_file_name(format!("{}.checkpoint.{}.json", u64::MAX, uuid::Uuid::nil()));
    assert_operations_refused(&mut fixture, &referencing_table, &file, &fs::read(first).unwrap()).await;
}
