//! The output file of `--list`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::domain::{Error, Result};

/// A path that is known to be writable. The file is unchanged, or absent, until [`Self::write_locations`] is called.
pub struct ListFile {
    path: PathBuf,
    /// Stays open so that the reader of a named pipe does not see end of file before the list is written.
    _handle: File,
}

impl ListFile {
    /// Fails if `path` is not writable.
    pub fn open(path: &Path) -> Result<Self> {
        let open_handle = || -> io::Result<File> {
            let is_new = !path.try_exists()?;
            let handle = File::options().write(true).create(true).truncate(false).open(path)?;
            if is_new {
                // If `path` is a symbolic link, the new file is its target.
                fs::remove_file(path.canonicalize()?)?;
            }
            Ok(handle)
        };
        let handle =
            open_handle().map_err(|error| Error::invalid(error).context(format!("cannot write {}", path.display())))?;
        Ok(Self { path: path.to_owned(), _handle: handle })
    }

    /// Replaces the file's content with `locations`, one per line.
    pub fn write_locations(self, locations: &[String]) -> Result<()> {
        let content: String = locations.iter().map(|location| format!("{location}\n")).collect();
        fs::write(&self.path, content)
            .map_err(|error| Error::failed(error).context(format!("cannot write {}", self.path.display())))
    }
}
