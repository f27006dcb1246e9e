//! The result of a reference scan.

use std::collections::{HashMap, HashSet};

use crate::domain::{Digest, Location};

/// What a reference scan leaves out.
#[derive(Default)]
pub struct ReferenceScanOptions {
    /// Tables by name and entries by id.
    pub ignored_roots: Vec<String>,
    /// Ignores the partial entries of the table with this UUID and location.
    pub ignored_parent_table: Option<(String, Location)>,
    /// A dropped table whose files have moved needs only its copies in the trash directory, and not another file with
    /// the same path, such as a restored backup has.
    pub accept_trash_copies: bool,
}

impl ReferenceScanOptions {
    pub fn ignoring(root: impl ToString) -> Self {
        Self { ignored_roots: vec![root.to_string()], ..Self::default() }
    }
}

/// The files that other GC roots reference in the scanned directories.
#[derive(Default)]
pub struct References {
    /// Each file's index in `root_labels`.
    files: HashMap<Digest, u32>,
    root_labels: Vec<String>,
    /// By entry id, the references that its trash copies satisfy while it stays in the bin.
    pub satisfied_by_trash_copy: HashMap<String, HashSet<Digest>>,
    /// The locations of other tables that overlap the scanned directories.
    pub neighbour_locations: Vec<Location>,
    /// The same for dropped tables whose files have moved.
    pub vacated_locations: Vec<Location>,
    is_unknown: bool,
}

impl References {
    /// For a scan that failed: every file counts as referenced.
    pub fn unknown() -> Self {
        Self { is_unknown: true, ..Self::default() }
    }

    /// Returns the index by which [`Self::add_file`] refers to the root.
    pub fn add_root(&mut self, label: &str) -> u32 {
        self.root_labels.push(label.to_owned());
        self.root_labels.len() as u32 - 1
    }

    pub fn add_file(&mut self, file: &Location, root_index: u32) {
        self.files.insert(file.digest(), root_index);
    }

    /// The label of a root that references `file`, which has no symlinks.
    pub fn find_root(&self, file: &Location) -> Option<&str> {
        let label = self.files.get(&file.digest()).map(|index| self.root_labels[*index as usize].as_str());
        label.or(self.is_unknown.then_some("an unreadable table"))
    }
}
