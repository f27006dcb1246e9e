//! Checks that a table's files are present and have their recorded sizes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::listing::{FileListing, ListedFile, head_files};
use crate::domain::{Error, ErrorKind, Location, Result, Size, text};
use crate::format::{FileKind, ReachabilityOptions, Table};
use crate::storage::TableFileReader;

const MAX_REPORTED_FILES: usize = 100;

/// Whether every file that a table needs is there.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Verification {
    /// The files that are there.
    #[serde(flatten)]
    pub size: Size,
    pub missing_count: u64,
    /// The first hundred of them.
    pub missing: Vec<String>,
    /// Manifests that cannot be read and files that have the wrong size, each with the cause.
    pub unreadable: Vec<String>,
    /// The ways to get the missing files back.
    #[serde(default)]
    pub remedies: Vec<String>,
    /// Earlier versions whose files an expiry or a vacuum has deleted. They do not count as faults.
    #[serde(default)]
    pub lost_versions: Vec<String>,
}

/// Checks the presence and size of each file. `directories` only saves requests: other files are looked up one by one.
pub async fn verify_files(
    table: &dyn Table,
    reader: &TableFileReader,
    directories: &[Location],
    options: &ReachabilityOptions,
) -> Result<Verification> {
    let mut listing = FileListing::list_and_mark(
        reader,
        directories,
        table,
        &ReachabilityOptions { with_stats: true, ..options.clone() },
    )
    .await?;
    if let Some(error) = listing.read_errors.iter().find(|error| error.is(ErrorKind::Forbidden)) {
        return Err(error.clone());
    }
    let required = listing.unlisted.drain(..).filter(|(kind, _)| kind.is_required()).map(|(_, file)| file);
    let (unlisted_files, missing) = head_files(reader, required.collect()).await?;
    listing.files.extend(unlisted_files.into_iter().map(|file| ListedFile {
        info: file,
        origin: None,
        kind: Some(FileKind::Data),
    }));

    // A manifest that is missing is named among the missing files.
    let errors = listing.read_errors.iter().filter(|error| !error.is(ErrorKind::NoSuchFile)).map(Error::to_string);
    let mismatches = listing
        .list_size_mismatches()
        .filter(|(file, _)| file.kind.is_some_and(FileKind::is_required))
        .map(|(file, bytes)| {
            format!("{} has {} bytes, and its table records {bytes}", file.logical_location(), file.info.bytes)
        });
    let mut report = Verification {
        size: listing.list_reachable().map(|file| file.info.size()).sum(),
        unreadable: errors.chain(mismatches).take(MAX_REPORTED_FILES).collect(),
        ..Verification::default()
    };
    report.set_missing(&missing);
    Ok(report)
}

impl Verification {
    pub fn set_missing(&mut self, missing: &[Location]) {
        self.missing_count = missing.len() as u64;
        self.missing = missing.iter().take(MAX_REPORTED_FILES).map(Location::to_string).collect();
        self.missing.sort();
    }

    pub fn fault_count(&self) -> u64 {
        self.missing_count + self.unreadable.len() as u64
    }

    /// Describes the faults and names the first few files. `None` if there are no faults.
    pub fn describe_faults(&self) -> Option<String> {
        let examples: Vec<&str> = self.missing.iter().chain(&self.unreadable).take(5).map(String::as_str).collect();
        let remaining_count = self.fault_count() - examples.len() as u64;
        let suffix = if remaining_count > 0 {
            format!(" and {} more", text::format_number(remaining_count))
        } else {
            String::new()
        };
        (self.fault_count() > 0).then(|| {
            format!(
                "{} missing or unreadable: {}{suffix}",
                text::format_count(self.fault_count(), "file"),
                examples.join(", ")
            )
        })
    }
}
