//! The plans that `FileDeleter` executes.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::classify::{FileAction, KeepReason, Ownership, OwnershipKind, classify_file};
use super::reference_index::{CompleteReferences, ReferenceIndex, ScanPurpose};
use super::references::{ReferenceScanOptions, References};
use crate::domain::{Digest, Entry, Error, ErrorKind, Location, Result, Size, text};
use crate::format::FileKind;
use crate::service::files::ListedFile;
use crate::storage::SymlinkResolver;

/// The actions for all files of one entry.
#[derive(Default)]
pub struct FileActions {
    /// To delete or move, in that order: data first and metadata last.
    pub to_remove: Vec<ListedFile>,
    /// In the trash directory, and needed again at their original location.
    pub to_restore: Vec<ListedFile>,
    /// Reachable files that another root references, so a move copies them instead.
    pub to_copy: Vec<ListedFile>,
    /// The entries that have their own copy of a file in `to_remove`, and must not be recovered meanwhile.
    pub entries_to_lock: BTreeSet<String>,
    pub kept_counts: BTreeMap<KeepReason, u64>,
    /// Directories that no other table uses.
    pub vacated_directories: Vec<Location>,
}

/// The input of a plan, apart from the references.
pub struct EntryFiles {
    pub files: Vec<ListedFile>,
    pub ownership: Ownership,
    /// Reachable files that lie outside the managed locations.
    pub unmanaged_count: u64,
    pub vacated_directories: Vec<Location>,
}

impl FileActions {
    /// Fails with the location of a file that blocks the entry's deletion.
    fn new(entry_files: EntryFiles, references: &References) -> Result<Self, Location> {
        let EntryFiles { files, ownership, unmanaged_count, vacated_directories } = entry_files;
        let is_checksum =
            |file: &ListedFile| file.origin.is_none() && get_checksummed_file(file.logical_location()).is_some();
        let (checksums, files): (Vec<_>, Vec<_>) = files.into_iter().partition(is_checksum);
        let mut actions = Self { vacated_directories, ..Self::default() };
        actions.count_kept(KeepReason::Unmanaged, unmanaged_count);
        let mut kept_digests = HashSet::new();
        for file in files {
            match classify_file(&file, &ownership, references) {
                FileAction::Block => return Err(file.logical_location().clone()),
                FileAction::Delete => actions.to_remove.push(file),
                FileAction::Keep(reason @ KeepReason::ReferencedInTrashBy(_)) => actions.count_kept(reason, 1),
                FileAction::Keep(reason) => {
                    // A retained file is listed in two locations, and counts once.
                    actions.count_kept(reason, kept_digests.insert(file.logical_location().digest()).into());
                    if file.origin.is_some() {
                        actions.to_restore.push(file);
                    } else if file.kind.is_some() {
                        actions.to_copy.push(file);
                    }
                }
            }
        }
        if let OwnershipKind::DroppedTable(table) = &ownership.kind {
            actions.to_copy.retain(|file| !table.files_in_trash.contains(&file.logical_location().digest()));
        }
        actions.add_checksums(checksums, &kept_digests, &ownership);
        let originals = || actions.to_remove.iter().filter(|file| file.origin.is_none());
        let copies_by_entry = references.satisfied_by_trash_copy.iter();
        let affected_entries = copies_by_entry
            .filter(|(_, copies)| originals().any(|file| copies.contains(&file.logical_location().digest())));
        actions.entries_to_lock = affected_entries.map(|(entry_id, _)| entry_id.clone()).collect();
        actions.to_remove.sort_by_key(|file| file.kind);
        Ok(actions)
    }

    /// A Hadoop checksum file is removed with the file that it covers. Without that file it is an ordinary orphan.
    fn add_checksums(&mut self, checksums: Vec<ListedFile>, kept_digests: &HashSet<Digest>, ownership: &Ownership) {
        if checksums.is_empty() {
            return;
        }
        let removed_digests: HashSet<Digest> =
            self.to_remove.iter().map(|file| file.logical_location().digest()).collect();
        self.to_remove.extend(checksums.into_iter().filter(|checksum| {
            let file = get_checksummed_file(checksum.logical_location()).map_or(0, |file| file.digest());
            !kept_digests.contains(&file) && (removed_digests.contains(&file) || ownership.is_own_orphan_file(checksum))
        }));
    }

    fn count_kept(&mut self, reason: KeepReason, count: u64) {
        if count > 0 {
            *self.kept_counts.entry(reason).or_default() += count;
        }
    }

    pub fn get_removed_size(&self) -> Size {
        self.to_remove.iter().map(self.build_size_counter()).sum()
    }

    /// Returns each file's contribution to the total size. A retained file is deleted in two locations, and only the
    /// original counts.
    pub fn build_size_counter(&self) -> impl Fn(&ListedFile) -> Size {
        let has_copies =
            self.to_remove.iter().any(|file| file.origin.is_some() && file.kind < Some(FileKind::OptionalMetadata));
        let originals = self.to_remove.iter().filter(|file| has_copies && file.origin.is_none());
        let originals: HashSet<Digest> = originals.map(|file| file.logical_location().digest()).collect();
        move |file| match file.origin.as_ref().is_some_and(|origin| originals.contains(&origin.digest())) {
            true => Size::default(),
            false => file.info.size(),
        }
    }

    pub fn describe_kept_files(&self) -> String {
        self.kept_counts
            .iter()
            .map(|(reason, count)| format!(" Kept {} {reason}.", text::format_count(*count, "file")))
            .collect()
    }
}

/// For `.name.crc`, the file `name` beside it.
pub fn get_checksummed_file(checksum: &Location) -> Option<Location> {
    Some(checksum.file_name().strip_prefix('.')?.strip_suffix(".crc")?).map(|name| checksum.parent().join(name))
}

/// A plan's type says which references it was built from. The default plan has no files.
pub trait FilePlan: Default + Send + Sized {
    const PURPOSE: ScanPurpose;
    type References: Borrow<References> + Send + Sync;

    fn collect_references(
        index: &mut ReferenceIndex,
        directories: &[Location],
        options: &ReferenceScanOptions,
    ) -> impl Future<Output = Result<Self::References>> + Send;
    /// What a dropped table's plan assumes if the references cannot be collected.
    fn assume_references(error: Error) -> Result<Self::References>;
    /// Fails with the location of a file that blocks the plan.
    fn build(entry_files: EntryFiles, references: &Self::References) -> Result<Self, Location>;
    fn actions(&self) -> &FileActions;
}

/// Permanent deletions. A non-empty plan can only be built from [`CompleteReferences`].
#[derive(Default)]
pub struct DeletionPlan(FileActions);

/// Moves to the trash directory, which are reversible.
#[derive(Default)]
pub struct MovePlan(FileActions);

impl FilePlan for DeletionPlan {
    const PURPOSE: ScanPurpose = ScanPurpose::Delete;

    type References = CompleteReferences;

    async fn collect_references(
        index: &mut ReferenceIndex,
        directories: &[Location],
        options: &ReferenceScanOptions,
    ) -> Result<CompleteReferences> {
        index.collect_references(directories, options).await
    }

    fn assume_references(error: Error) -> Result<CompleteReferences> {
        Err(error)
    }

    fn build(entry_files: EntryFiles, references: &CompleteReferences) -> Result<Self, Location> {
        FileActions::new(entry_files, references.get()).map(Self)
    }

    fn actions(&self) -> &FileActions {
        &self.0
    }
}

impl FilePlan for MovePlan {
    const PURPOSE: ScanPurpose = ScanPurpose::Move;

    type References = References;

    async fn collect_references(
        index: &mut ReferenceIndex,
        directories: &[Location],
        options: &ReferenceScanOptions,
    ) -> Result<References> {
        index.collect_references_for_move(directories, options).await
    }

    /// The trash directory then gets a copy of every file, which breaks no other table.
    fn assume_references(error: Error) -> Result<References> {
        if error.is(ErrorKind::Refused) { Ok(References::unknown()) } else { Err(error) }
    }

    fn build(entry_files: EntryFiles, references: &References) -> Result<Self, Location> {
        let is_dropped_table = matches!(entry_files.ownership.kind, OwnershipKind::DroppedTable(_));
        let mut actions = FileActions::new(entry_files, references)?;
        // A dropped table's files stay in the trash directory for as long as its entry does.
        if is_dropped_table {
            actions.to_restore.clear()
        } else {
            actions.to_copy.clear()
        }
        Ok(Self(actions))
    }

    fn actions(&self) -> &FileActions {
        &self.0
    }
}

/// The error for a deletion that `cause` blocks.
pub fn build_blocked_error(entry: &Entry, cause: Error) -> Error {
    Error::refused(cause).with_hint(format!("To delete only what is certain: lakebin bin exclude {}", entry.id))
}

pub fn build_plan<P: FilePlan>(entry: &Entry, entry_files: EntryFiles, references: &P::References) -> Result<P> {
    P::build(entry_files, references).map_err(|file| {
        build_blocked_error(
            entry,
            Error::refused(format!("{file} was written after the drop, and no known table explains it")),
        )
    })
}

pub fn build_ownership(entry: &Entry, kind: OwnershipKind) -> Ownership {
    let canonical_trash = SymlinkResolver::default().canonicalize(&entry.trash);
    Ownership { created_at: entry.get_clock_time(), trash: entry.trash.clone(), canonical_trash, kind }
}
