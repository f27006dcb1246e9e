//! Asserts that lakebin eventually deletes every file that nothing needs.

use std::path::Path;

use super::direct_access::read_live_table;
use super::engines::get_row_file_name;
use super::harness::Harness;
use super::step::Step;

/// Empties the bin and cleans up every table, then asserts that only the data files of current rows remain.
pub async fn assert_no_unneeded_files(harness: &mut Harness) {
    empty_bin(harness).await;
    for name in harness.model.list_live_tables() {
        harness.run_step(&Step::RemoveBranches(name)).await;
    }
    // The first iteration removes a recovered partition's tag, and the second its snapshot.
    for _ in 0..2 {
        harness.run_step(&Step::AdvanceDays(31)).await;
        for name in harness.model.list_live_tables() {
            harness.run_step(&Step::CleanSnapshots(name.clone())).await;
            harness.run_step(&Step::CleanOrphans(name)).await;
        }
        empty_bin(harness).await;
    }
    let rows = harness.model.tables.iter().filter(|table| table.is_live).flat_map(|table| table.rows.keys());
    let needed: Vec<String> = rows.map(|id| format!("/{}", get_row_file_name(*id))).collect();
    let mut unneeded_files = list_deletable_files(harness);
    unneeded_files.retain(|file| file.ends_with(".parquet") || file.contains(".Trash"));
    unneeded_files.retain(|file| !needed.iter().any(|name| file.ends_with(name)));
    let root = &harness.lake.root;
    for table in harness.model.tables.iter().filter(|table| table.is_live) {
        let contents = read_live_table(&harness.lake, &table.name).await;
        let past_directories: Vec<_> = table.directories.iter().filter(|path| **path != contents.directory).collect();
        // An orphan file at a past location stays until its table is deleted.
        let is_past_orphan = |path: &Path| {
            past_directories.iter().any(|directory| path.starts_with(directory))
                && harness.model.uncommitted_row_ids.iter().any(|id| path.ends_with(get_row_file_name(*id)))
        };
        let is_needed_delete_file =
            |file: &str| file.contains("/deletes-") && contents.files.contains(&root.join(file));
        unneeded_files.retain(|file| !is_past_orphan(&root.join(file)) && !is_needed_delete_file(file));
    }
    assert!(unneeded_files.is_empty(), "these files have leaked: {unneeded_files:#?}");
}

/// Deletes every entry and table, then asserts that no file remains.
pub async fn assert_no_files_after_purge(harness: &mut Harness) {
    empty_bin(harness).await;
    for name in harness.model.list_live_tables() {
        if harness.model.tables.iter().any(|table| table.is_protected && table.name == name) {
            harness.run_step(&Step::Unprotect(name.clone())).await;
        }
        harness.run_step(&Step::Purge(name)).await;
    }
    let remaining_files = list_deletable_files(harness);
    assert!(remaining_files.is_empty(), "these files have leaked: {remaining_files:#?}");
}

async fn empty_bin(harness: &mut Harness) {
    if harness.model.has_outage {
        harness.run_step(&Step::SetOutage(false)).await;
    }
    for name in harness.model.duplicates.clone().into_keys() {
        harness.run_step(&Step::UnregisterDuplicate(name)).await;
    }
    for (entry_number, _) in harness.model.bin.clone().into_iter().filter(|(_, entry)| entry.on_hold) {
        harness.run_step(&Step::Hold(entry_number, false)).await;
    }
    // The partial entries of an external table expire only in the cycle after the table's entry.
    for _ in 0..3 {
        if !harness.model.bin.is_empty() {
            delete_detected_drops(harness).await;
            harness.run_step(&Step::AdvanceDays(31)).await;
        }
    }
    assert!(harness.model.bin.is_empty(), "these entries have not expired: {:#?}", harness.model.bin);
}

/// A sync records the removal of a duplicate registration as a detected drop. That entry never expires, and keeps the
/// table's partition entries in the bin.
async fn delete_detected_drops(harness: &Harness) {
    for entry in harness.lake.list_entries().await.iter().filter(|entry| entry.name.catalog() == "other") {
        harness.lake.delete_entry(entry.id.as_str()).await;
    }
}

/// Excludes backups and the files that the deletion rules retain: shared files, and any file in a shared
/// directory or in that of a table that may be external.
pub fn list_deletable_files(harness: &Harness) -> Vec<String> {
    let mut files = harness.list_files();
    files.retain(|file| !file.contains("backups/"));
    files.retain(|file| {
        let is_shared_file =
            harness.model.shared_row_ids.iter().any(|id| file.ends_with(&format!("/{}", get_row_file_name(*id))));
        let mut shared = harness.model.table_count_by_directory.iter().filter(|(_, tables)| **tables > 1);
        let is_in_shared_directory = shared.any(|(directory, _)| file.starts_with(&format!("{directory}/")));
        let duplicated_tables = harness.model.tables.iter().filter(|table| table.was_duplicated);
        let may_be_external = duplicated_tables
            .flat_map(|table| &table.directories)
            .any(|directory| harness.lake.root.join(file).starts_with(directory));
        file.contains(".Trash")
            || !(may_be_external
                || is_shared_file
                || is_in_shared_directory
                || file.ends_with("_lakebin_database.json"))
    });
    files
}
