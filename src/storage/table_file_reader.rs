//! Trash-aware reading of a table's files.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{FileInfo, Storage, SymlinkResolver};
use crate::domain::{Error, ErrorKind, Location, Reason, Result};

/// A read-only view of one table's files by their original locations, including files that were moved to the trash.
#[derive(Clone)]
pub struct TableFileReader {
    storage: Storage,
    trash_directories: Arc<[Location]>,
    allowed_directories: Option<Arc<[Location]>>,
    /// The trash directories belong to partial entries of a table that is still at its original location.
    merges_with_original: bool,
}

impl Storage {
    /// A reader without trash directories.
    pub fn to_file_reader(&self) -> TableFileReader {
        TableFileReader::new(self, Vec::new())
    }
}

impl TableFileReader {
    pub fn new(storage: &Storage, trash_directories: Vec<Location>) -> Self {
        Self {
            storage: storage.clone(),
            trash_directories: trash_directories.into(),
            allowed_directories: None,
            merges_with_original: false,
        }
    }

    pub fn for_local_disk() -> Self {
        Storage::new(Default::default(), None).to_file_reader()
    }

    /// Rejects reads outside `directories`, which must be canonical: a table's manifests can reference any file.
    pub fn with_allowed_directories(self, directories: &[Location]) -> Self {
        Self { allowed_directories: Some(directories.into()), ..self }
    }

    pub fn with_trash(self, trash_directories: Vec<Location>) -> Self {
        Self { trash_directories: trash_directories.into(), merges_with_original: true, ..self }
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn trash_directories(&self) -> &[Location] {
        &self.trash_directories
    }

    pub fn check_allowed(&self, location: &Location) -> Result<()> {
        if self.allowed_directories.is_none() {
            return Ok(());
        }
        let mut resolver = SymlinkResolver::default();
        let canonical = resolver.canonicalize(location);
        let trash_directories = resolver.canonicalize_all(&*self.trash_directories);
        let is_allowed = match trash_directories.iter().find(|trash| trash.contains(&canonical)) {
            // A trash directory may have a copy of any file that the table's manifests name.
            Some(trash) => canonical.to_original_location(trash).is_none_or(|original| self.is_allowed(&original)),
            None => self.is_allowed(&canonical),
        };
        if is_allowed { Ok(()) } else { Err(Error::forbidden(Reason::ReadOutsideTable { location: location.clone() })) }
    }

    /// For a `location` that has no symlinks and is in no trash directory.
    pub fn is_allowed(&self, location: &Location) -> bool {
        self.allowed_directories.as_ref().is_none_or(|directories| location.is_within(directories))
    }

    /// Tries the trash directories first, because a new table may have reused the original location.
    async fn fetch_with_trash_fallback<T, F: Future<Output = Result<T>>>(
        &self,
        location: &Location,
        fetch: impl Fn(Location) -> F,
    ) -> Result<T> {
        self.check_allowed(location)?;
        for trash in self.trash_directories.iter() {
            let canonical = SymlinkResolver::default().canonicalize_parent(location);
            match fetch(canonical.as_ref().unwrap_or(location).to_trash_location(trash)).await {
                Err(error) if error.is(ErrorKind::NoSuchFile) => {}
                result => return result,
            }
        }
        fetch(location.clone()).await
    }

    pub async fn read(&self, location: &Location) -> Result<Bytes> {
        self.fetch_with_trash_fallback(location, |candidate| async move { self.storage.read(&candidate).await }).await
    }

    pub async fn read_range(&self, location: &Location, range: Range<u64>) -> Result<Bytes> {
        let range = &range;
        self.fetch_with_trash_fallback(location, |candidate| async move {
            self.storage.read_range(&candidate, range.clone()).await
        })
        .await
    }

    /// The files directly in `directory`. A Delta log that was moved entirely must not be merged with a new table's
    /// log, so the trash and the original directory are combined only if log clean-up moved the oldest files to the
    /// bin.
    pub async fn list_directory(&self, directory: &Location) -> Result<Vec<FileInfo>> {
        self.check_allowed(directory)?;
        let canonical = SymlinkResolver::default().canonicalize(directory);
        let mut files = Vec::new();
        for trash in self.trash_directories.iter() {
            files.extend(self.storage.list_directory(&canonical.to_trash_location(trash)).await?);
        }
        if files.is_empty() || self.merges_with_original {
            files.extend(self.storage.list_directory(&canonical).await?);
        }
        // A retained file is in both locations.
        let mut names = HashSet::new();
        files.retain(|file| names.insert(file.location.file_name().to_owned()));
        Ok(files
            .into_iter()
            .map(|file| FileInfo { location: directory.join(file.location.file_name()), ..file })
            .collect())
    }

    pub async fn head(&self, location: &Location) -> Result<FileInfo> {
        self.fetch_with_trash_fallback(location, |candidate| async move {
            self.storage
                .head(&candidate)
                .await?
                .ok_or_else(|| ErrorKind::NoSuchFile.with_cause(format!("{candidate} does not exist")))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trash_copy_is_allowed_only_if_its_original_is() {
        let parse = |text: &str| text.parse::<Location>().unwrap();
        let trash = parse("s3://lake/.Trash/3k9x2m7q");
        let reader = TableFileReader::new(&Storage::new(Default::default(), None), vec![trash.clone()])
            .with_allowed_directories(&[parse("s3://lake/sales/orders")]);
        let is_copy_allowed = |file: &str| reader.check_allowed(&parse(file).to_trash_location(&trash)).is_ok();

        assert!(is_copy_allowed("s3://lake/sales/orders/data/1.parquet"));
        assert!(!is_copy_allowed("s3://lake/hr/salaries/data/1.parquet"));
        assert!(reader.check_allowed(&trash.join("extract/1.metadata.json")).is_ok());
    }
}
