//! Checks that an entry still has its files.

use std::collections::HashMap;
use std::sync::Arc;

use super::recover::Recover;
use super::retain::FileRetainer;
use crate::domain::{Caller, Digest, Entry, ErrorKind, Location, Result, Size};
use crate::format;
use crate::format::ReachabilityOptions;
use crate::service::catalogs::Catalogs;
use crate::service::events::{EventBus, EventKind};
use crate::service::files::{FileListing, Verification, head_files};
use crate::service::gc::{read_file_list, read_file_sizes};
use crate::service::jobs::{ItemOutput, JobContext};
use crate::service::registry::EntryFinder;
use crate::service::tables::{Source, TableOpener};
use crate::state::State;
use crate::storage::TableFileReader;

/// Measures entries, and reports those that have lost files.
pub struct EntryChecker {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub events: Arc<EventBus>,
    pub entries: Arc<EntryFinder>,
    pub opener: Arc<TableOpener>,
    pub retainer: Arc<FileRetainer>,
}

impl EntryChecker {
    /// The periodic check: retains what is not retained yet, then records the entry's size and missing files.
    pub async fn check_entry(&self, entry: &Entry, job: &mut JobContext) -> Result<ItemOutput> {
        self.retainer.retain_entry_files(entry, job).await?;
        self.measure_entry(entry).await
    }

    /// Counts the entry's files on storage, history included, and notes those that are missing.
    pub async fn measure_entry(&self, entry: &Entry) -> Result<ItemOutput> {
        let report = self.verify_entry(entry).await?;
        // A partial entry's size counts only the files that it removed from its table.
        let size = if entry.as_partial().is_some() { entry.size } else { report.size };
        self.state.save_measurement(&entry.id, size, report.fault_count()).await?;
        let Some(faults) = report.describe_faults() else {
            return Ok(ItemOutput { size, message: "All files are there.".into() });
        };
        if entry.missing_files == 0 && self.state.find_entry(&entry.id).await?.is_some() {
            self.events.publish_entry_event(EventKind::Damaged, entry, &format!("has {faults}."));
        }
        Ok(ItemOutput { size, message: format!("It has {faults}.") })
    }

    async fn verify_entry(&self, entry: &Entry) -> Result<Verification> {
        let Some(metadata) = entry.metadata() else { return self.verify_file_list(entry).await };
        let mut reader = match self.entries.open_entry(entry).await {
            Err(error) if error.is(ErrorKind::NoSuchFile) => {
                let mut report = Verification::default();
                report.set_missing(std::slice::from_ref(metadata));
                return Ok(report);
            }
            reader => reader?,
        };
        if let Some(partial) = entry.as_partial().filter(|partial| !format::is_delta_log(&partial.metadata)) {
            // Files that it needs may be in the trash directory of a later clean-up or of its dropped table.
            let related = self.state.list_table_entries(&partial.uuid).await?;
            reader = reader.with_trash(related.into_iter().map(|related| related.trash)).await?;
        }
        reader.verify(&ReachabilityOptions::default()).await
    }

    /// For a clean-up without metadata of its own.
    async fn verify_file_list(&self, entry: &Entry) -> Result<Verification> {
        let handle = self.catalogs.get(entry.name.catalog())?;
        let listed = read_file_list(&handle.storage, &entry.trash).await?;
        let sizes = read_file_sizes(&handle.storage, &entry.trash).await?;
        let trash_listing =
            FileListing::list(&TableFileReader::new(&handle.storage, vec![entry.trash.clone()]), &[]).await?;
        let mut present_sizes: HashMap<Digest, u64> =
            trash_listing.files.iter().map(|file| (file.logical_location().digest(), file.info.bytes)).collect();
        let unretained = listed.iter().filter(|file| !present_sizes.contains_key(&file.digest())).cloned().collect();
        let (original_files, missing) = head_files(&handle.reader(), unretained).await?;
        present_sizes.extend(original_files.iter().map(|file| (file.location.digest(), file.bytes)));

        let describe_mismatch = |(file, expected): (&Location, u64)| {
            let bytes = present_sizes.get(&file.digest()).filter(|bytes| **bytes != expected)?;
            Some(format!("{file} has {bytes} bytes, and had {expected}"))
        };
        let mut report = Verification {
            size: present_sizes.values().copied().map(Size::of_file).sum(),
            unreadable: listed.iter().zip(sizes).filter_map(describe_mismatch).collect(),
            ..Verification::default()
        };
        report.set_missing(&missing);
        Ok(report)
    }

    /// Fails if files are missing, unless `request` allows that. Returns notes for the user.
    pub async fn check_files(&self, caller: &Caller, entry: &Entry, request: &Recover) -> Result<String> {
        let reader = match entry.metadata() {
            Some(_) => {
                Some(self.opener.open_source(caller, &Source::Entry(entry.id.clone())).await.map_err(|error| {
                    error.with_hint("It cannot be recovered without this file, and stays in the bin")
                })?)
            }
            None => None,
        };
        if request.no_verify {
            return Ok(" Its files were not checked; `lakebin table verify` does that.".into());
        }
        let report = match reader {
            Some(reader) => reader.verify(&ReachabilityOptions::default()).await,
            None => self.verify_file_list(entry).await,
        };
        let unchecked_hint = "Its files could not be checked, so it stays in the bin; --no-verify skips the check";
        let later_cleanup_hint =
            if entry.as_partial().is_some() { "If a later clean-up holds them, recover that first. " } else { "" };
        match report.map_err(|error| error.with_hint(unchecked_hint))?.describe_faults() {
            None => Ok(String::new()),
            Some(faults) if request.allow_missing => Ok(format!(" It has {faults}.")),
            Some(faults) => Err(ErrorKind::FilesMissing
                .with_message(format!("{} has {faults}", entry.title()))
                .with_hint(format!("{later_cleanup_hint}It stays in the bin; --allow-missing recovers it as it is"))),
        }
    }
}
