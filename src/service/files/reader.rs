//! A table that is open for reading.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::listing::{FileListing, head_files};
use super::verification::{Verification, verify_files};
use crate::domain::{Location, Result, Time};
use crate::format;
use crate::format::{FileKind, ReachabilityOptions, Table};
use crate::storage::{SymlinkResolver, TableFileReader};

/// An open table with the reader for its files, which also looks in trash directories.
pub struct TableReader {
    pub table: Arc<dyn Table>,
    pub file_reader: TableFileReader,
    /// The table's own directories, with symlinks resolved.
    pub directories: Vec<Location>,
}

impl TableReader {
    pub async fn new(file_reader: TableFileReader, metadata: &Location) -> Result<Self> {
        let table = format::open_table(file_reader.clone(), metadata).await?;
        Ok(Self {
            directories: SymlinkResolver::default().canonicalize_all(&table.info().own_locations),
            table,
            file_reader,
        })
    }

    /// The current version by default.
    pub async fn open_at(&self, point: Option<Point>, now: Time) -> Result<Arc<dyn Table>> {
        if let Some(point) = point { point.open(&*self.table, now).await } else { Ok(self.table.clone()) }
    }

    pub fn with_table(&self, table: Arc<dyn Table>) -> Self {
        Self { table, file_reader: self.file_reader.clone(), directories: self.directories.clone() }
    }

    /// The same table, reading files from `trash_directories` as if they were at their original locations.
    pub async fn with_trash(&self, trash_directories: impl Iterator<Item = Location>) -> Result<Self> {
        let reader = Self {
            file_reader: self.file_reader.clone().with_trash(trash_directories.collect()),
            ..self.with_table(self.table.clone())
        };
        Ok(if reader.file_reader.trash_directories().is_empty() {
            reader
        } else {
            reader.with_table(reader.reopen(None).await?)
        })
    }

    pub async fn reopen(&self, metadata: Option<&Location>) -> Result<Arc<dyn Table>> {
        format::open_table(self.file_reader.clone(), metadata.unwrap_or(&self.table.info().metadata)).await
    }

    /// The versions that need a file that is missing or has the wrong size.
    pub async fn list_unreadable_versions(&self) -> Result<HashSet<String>> {
        let missing: HashSet<_> = self
            .list_missing_or_damaged_files(&ReachabilityOptions::default())
            .await?
            .iter()
            .map(Location::digest)
            .collect();
        if missing.is_empty() { Ok(HashSet::new()) } else { self.table.find_versions_referencing(&missing).await }
    }

    pub async fn list_missing_files(&self) -> Result<Vec<Location>> {
        self.list_missing_or_damaged_files(&ReachabilityOptions::current()).await
    }

    async fn list_missing_or_damaged_files(&self, options: &ReachabilityOptions) -> Result<Vec<Location>> {
        let options = ReachabilityOptions { with_stats: true, ..options.clone() };
        let listing = FileListing::list_and_mark(&self.file_reader, &self.directories, &*self.table, &options).await?;
        let damaged: Vec<Location> =
            listing.list_size_mismatches().map(|(file, _)| file.logical_location().clone()).collect();
        let mut unlisted = listing.unlisted; // The table was opened from this file, which may be in a trash directory that this reader cannot see.
        unlisted.retain(|(_, file)| *file != self.table.info().metadata);
        // A Delta log references every vacuumed file, and the listing already shows that those are missing.
        let mut resolver = SymlinkResolver::default();
        let is_vacuumed = |(kind, file): &(FileKind, Location)| {
            *kind == FileKind::RemovedData
                && resolver.canonicalize(file).is_within(&self.directories)
                && !SymlinkResolver::is_symlink(file)
        };
        let (vacuumed, unchecked): (Vec<_>, Vec<_>) = unlisted.into_iter().partition(is_vacuumed);
        let missing = head_files(&self.file_reader, unchecked.into_iter().map(|(_, file)| file).collect()).await?.1;
        Ok(vacuumed.into_iter().map(|(_, file)| file).chain(missing).chain(damaged).collect())
    }

    pub async fn verify(&self, options: &ReachabilityOptions) -> Result<Verification> {
        verify_files(&*self.table, &self.file_reader, &self.directories, options).await
    }
}

/// A point in a table's history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    /// A Delta version, or an Iceberg snapshot id, branch or tag.
    Version(String),
    #[schema(value_type = String, format = DateTime)]
    Time(Time),
}

impl Point {
    pub async fn open(&self, table: &dyn Table, now: Time) -> Result<Arc<dyn Table>> {
        table.load_version(&self.resolve_version(table, now).await?).await
    }

    pub async fn resolve_version(&self, table: &dyn Table, now: Time) -> Result<String> {
        match self {
            Self::Version(version) => Ok(version.clone()),
            Self::Time(time) => table.find_version_at(*time, now).await,
        }
    }
}
