//! The decision to delete or keep a file. It does no I/O.

use std::collections::HashSet;

use super::references::References;
use crate::domain::{Digest, KeepReason, Location, Time};
use crate::format;
use crate::service::files::ListedFile;

/// The result of classifying one file.
#[derive(Debug, Clone, PartialEq)]
pub enum FileAction {
    Delete,
    Keep(KeepReason),
    /// An unknown writer may still use the table, so none of its files may be deleted.
    Block,
}

/// The properties of an entry that the classification of its files depends on.
pub struct Ownership {
    /// When the entry was created, by the clock and without postdating.
    pub created_at: Time,
    /// The entry's trash directory as it is listed, and with symlinks resolved.
    pub trash: Location,
    pub canonical_trash: Location,
    pub kind: OwnershipKind,
}

/// The kind of entry, which determines what it means for a file to be reachable.
pub enum OwnershipKind {
    /// A reachable file is one of the dropped table's.
    DroppedTable(DroppedTableOwnership),
    /// A reachable file is one that the clean-up's table needs again.
    Cleanup(CleanupOwnership),
}

/// The classification inputs that apply only to a clean-up.
pub struct CleanupOwnership {
    /// The files that the table's other writers need.
    pub pending_files: HashSet<Digest>,
    /// The original locations of the files that have moved to the trash directory of its dropped table.
    pub moved_with_table: HashSet<Digest>,
}

/// The classification inputs that apply only to a dropped table.
pub struct DroppedTableOwnership {
    pub location: Location,
    /// Every file that could be moved is in the trash directory.
    pub has_moved: bool,
    /// A file that no known table accounts for is kept, and does not block the deletion.
    pub ignores_unexplained_files: bool,
    /// The original locations of the files in the trash directory.
    pub files_in_trash: HashSet<Digest>,
    /// Unreachable files that its own writers left. Empty if another table shares its location.
    pub own_orphan_files: HashSet<Digest>,
}

impl Ownership {
    fn is_modified_later(&self, file: &ListedFile) -> bool {
        // The entry's time is stored in whole milliseconds.
        file.info.modified.timestamp_millis() > self.created_at.timestamp_millis()
    }

    /// Whether an unreachable file was left by a failed write or an expired snapshot of the dropped table.
    pub fn is_own_orphan_file(&self, file: &ListedFile) -> bool {
        let OwnershipKind::DroppedTable(table) = &self.kind else { return false };
        table.own_orphan_files.contains(&file.logical_location().digest()) && !self.is_modified_later(file)
    }
}

/// Classifies one file, which must be in the entry's own locations or its trash directory.
pub fn classify_file(file: &ListedFile, ownership: &Ownership, references: &References) -> FileAction {
    let is_in_trash = file.origin.is_some();
    if let Some(path) = ownership.trash.get_relative_path(&file.info.location).filter(|_| is_in_trash) {
        if let Some(root) = references.find_root(&ownership.canonical_trash.join(path)) {
            return FileAction::Keep(KeepReason::ReferencedInTrashBy(root.into()));
        }
        // Every Delta log has the same file names, so a reference to this one's original location means another file.
        if format::is_in_log(file.logical_location()) {
            return FileAction::Delete;
        }
        // The table's entry has its own copy, and restores that for whoever needs it.
        if let OwnershipKind::Cleanup(cleanup) = &ownership.kind
            && cleanup.moved_with_table.contains(&file.logical_location().digest())
        {
            return FileAction::Delete;
        }
    }
    if let Some(root) = references.find_root(file.logical_location()) {
        return FileAction::Keep(KeepReason::ReferencedBy(root.into()));
    }
    let is_reachable = file.kind.is_some();
    let is_modified_later = !is_in_trash && ownership.is_modified_later(file);
    match &ownership.kind {
        OwnershipKind::Cleanup(_) if is_reachable => FileAction::Keep(KeepReason::ReachableAgain),
        OwnershipKind::Cleanup(cleanup) if cleanup.pending_files.contains(&file.logical_location().digest()) => {
            FileAction::Keep(KeepReason::PendingCommit)
        }
        OwnershipKind::Cleanup(_) if is_modified_later => FileAction::Keep(KeepReason::Modified),
        OwnershipKind::Cleanup(_) => FileAction::Delete,
        OwnershipKind::DroppedTable(table) => {
            // A later file at the original location of one in the trash directory is another table's.
            let is_replacement = is_modified_later && table.files_in_trash.contains(&file.logical_location().digest());
            if is_in_trash || (is_reachable && !is_replacement) || ownership.is_own_orphan_file(file) {
                FileAction::Delete
            } else if is_modified_later
                && !table.ignores_unexplained_files
                && is_unexplained(file.logical_location(), table, references)
            {
                FileAction::Block
            } else {
                FileAction::Keep(KeepReason::Unreachable)
            }
        }
    }
}

/// Whether `file` suggests an unknown writer. Once the table has moved, other tables may reuse its location, so only a
/// metadata file does.
fn is_unexplained(file: &Location, table: &DroppedTableOwnership, references: &References) -> bool {
    table.location.contains(file)
        && !file.is_within(&references.neighbour_locations)
        && !file.is_within(&references.vacated_locations)
        && (!table.has_moved || format::detect_table_location(file).is_some())
}

#[cfg(test)]
mod tests {
    use FileAction::{Block, Delete, Keep};
    use KeepReason::*;

    use super::*;
    use crate::format::FileKind;
    use crate::storage::FileInfo;

    const DATA: &str = "data/1.parquet";
    const METADATA: &str = "metadata/9.metadata.json";
    const LOG: &str = "_delta_log/00000000000000000000.json";

    /// One condition on the file, its entry or the other roots.
    #[derive(Debug, PartialEq)]
    enum Given {
        Cleanup,
        Reachable,
        InTrash,
        HasTrashCopy,
        Late,
        OwnOrphan,
        Pending,
        Moved,
        Excluded,
        Referenced,
        TrashPathReferenced,
        Neighbour,
        FormerNeighbour,
        ReferencesUnknown,
    }

    fn classify(path: &str, given: &[Given]) -> FileAction {
        let is_given = |condition: Given| given.contains(&condition);
        let location: Location = "s3://bucket/table".parse().unwrap();
        let trash: Location = "s3://bucket/.Trash/entry".parse().unwrap();
        let original = location.join(path);
        let digests_if = |condition: Given| HashSet::from_iter(is_given(condition).then(|| original.digest()));
        let file = ListedFile {
            info: FileInfo {
                location: if is_given(Given::InTrash) { original.to_trash_location(&trash) } else { original.clone() },
                bytes: 1,
                modified: Time::from_timestamp_millis(if is_given(Given::Late) { 1_001 } else { 1_000 }).unwrap(),
            },
            origin: is_given(Given::InTrash).then(|| original.clone()),
            kind: is_given(Given::Reachable).then_some(FileKind::Data),
        };
        let mut references =
            if is_given(Given::ReferencesUnknown) { References::unknown() } else { References::default() };
        let root_index = references.add_root("other");
        if is_given(Given::Referenced) {
            // Another spelling of the same location.
            references.add_file(&format!("s3a://bucket/table//{path}").parse().unwrap(), root_index);
        }
        if is_given(Given::TrashPathReferenced) {
            references.add_file(&original.to_trash_location(&trash), root_index);
        }
        references.neighbour_locations.extend(is_given(Given::Neighbour).then(|| location.clone()));
        references.vacated_locations.extend(is_given(Given::FormerNeighbour).then(|| location.clone()));
        let kind = match is_given(Given::Cleanup) {
            true => OwnershipKind::Cleanup(CleanupOwnership {
                pending_files: digests_if(Given::Pending),
                moved_with_table: digests_if(Given::Moved),
            }),
            false => OwnershipKind::DroppedTable(DroppedTableOwnership {
                location,
                has_moved: is_given(Given::Moved),
                ignores_unexplained_files: is_given(Given::Excluded),
                files_in_trash: digests_if(Given::HasTrashCopy),
                own_orphan_files: digests_if(Given::OwnOrphan),
            }),
        };
        let created_at = Time::from_timestamp_millis(1_000).unwrap();
        classify_file(&file, &Ownership { created_at, canonical_trash: trash.clone(), trash, kind }, &references)
    }

    #[test]
    fn files_of_a_dropped_table_are_classified() {
        use Given::*;
        let cases: [(&str, &[Given], FileAction); _] = [
            (DATA, &[Reachable], Delete),
            (DATA, &[Reachable, Late], Delete),
            (DATA, &[InTrash, Late], Delete),
            (DATA, &[OwnOrphan], Delete),
            (DATA, &[], Keep(Unreachable)),
            (DATA, &[Reachable, Referenced], Keep(ReferencedBy("other".into()))),
            (DATA, &[OwnOrphan, Referenced], Keep(ReferencedBy("other".into()))),
            (DATA, &[InTrash, Referenced], Keep(ReferencedBy("other".into()))),
            (DATA, &[InTrash, TrashPathReferenced], Keep(ReferencedInTrashBy("other".into()))),
            (DATA, &[Reachable, ReferencesUnknown], Keep(ReferencedBy("an unreadable table".into()))),
            (LOG, &[InTrash, Referenced], Delete),
            (LOG, &[InTrash, TrashPathReferenced], Keep(ReferencedInTrashBy("other".into()))),
            (LOG, &[Reachable, Referenced], Keep(ReferencedBy("other".into()))),
            (DATA, &[Reachable, Late, HasTrashCopy, Moved], Keep(Unreachable)),
            (DATA, &[Late], Block),
            (DATA, &[Late, OwnOrphan], Block),
            (DATA, &[Late, Excluded], Keep(Unreachable)),
            (DATA, &[Late, Neighbour], Keep(Unreachable)),
            (DATA, &[Late, FormerNeighbour], Keep(Unreachable)),
            (DATA, &[Late, Moved], Keep(Unreachable)),
            (METADATA, &[Late, Moved], Block),
        ];
        for (path, given, expected) in cases {
            assert_eq!(classify(path, given), expected, "{path} {given:?}");
        }
    }

    #[test]
    fn files_of_a_clean_up_are_classified() {
        use Given::*;
        let cases: [(&[Given], FileAction); _] = [
            (&[Cleanup], Delete),
            (&[Cleanup, InTrash, Late], Delete),
            (&[Cleanup, Late], Keep(Modified)),
            (&[Cleanup, Reachable], Keep(ReachableAgain)),
            (&[Cleanup, InTrash, Reachable], Keep(ReachableAgain)),
            (&[Cleanup, Pending], Keep(PendingCommit)),
            (&[Cleanup, Referenced], Keep(ReferencedBy("other".into()))),
            (&[Cleanup, InTrash, Referenced], Keep(ReferencedBy("other".into()))),
            (&[Cleanup, InTrash, Referenced, Moved], Delete),
            (&[Cleanup, Referenced, Moved], Keep(ReferencedBy("other".into()))),
        ];
        for (given, expected) in cases {
            assert_eq!(classify(DATA, given), expected, "{given:?}");
        }
    }
}
