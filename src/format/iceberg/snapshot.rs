//! Builds a table's next snapshot from manifests.

use iceberg::spec::{FormatVersion, ManifestFile, ManifestList, ManifestListWriter};

use super::container::Container;
use super::manifest::{Manifest, ManifestEntry};
use super::metadata::{MAIN_BRANCH, RefKind, Reference, Snapshot, TableMetadata};
use super::{Commit, Requirement, Update, file_io, reachability};
use crate::domain::{Error, Location, Properties, Result, Time};
use crate::storage::TableFileReader;

/// Snapshot summary keys: each total, with its added and removed counters.
const TOTALS: [[&str; 3]; 6] = [
    ["total-records", "added-records", "deleted-records"],
    ["total-data-files", "added-data-files", "deleted-data-files"],
    ["total-delete-files", "added-delete-files", "removed-delete-files"],
    ["total-files-size", "added-files-size", "removed-files-size"],
    ["total-position-deletes", "added-position-deletes", "removed-position-deletes"],
    ["total-equality-deletes", "added-equality-deletes", "removed-equality-deletes"],
];

/// The content type of a data or delete file.
#[derive(Clone, Copy, PartialEq)]
pub enum ContentType {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

/// Collects the manifests and summary counters of a new snapshot. Nothing is visible until its commit is applied.
pub struct SnapshotBuilder<'a> {
    files: &'a TableFileReader,
    table: &'a TableMetadata,
    directory: Location,
    pub snapshot_id: i64,
    pub sequence_number: i64,
    pub manifests: Vec<ManifestFile>,
    /// Added and removed, in the order of `TOTALS`.
    changes: [[u64; 6]; 2],
}

pub async fn read_current_manifest_list(files: &TableFileReader, table: &TableMetadata) -> Result<Vec<ManifestFile>> {
    let Some(snapshot) = table.current_snapshot() else { return Ok(Vec::new()) };
    let list = snapshot
        .manifest_list
        .as_ref()
        .ok_or_else(|| Error::refused("its snapshot has no manifest list; let an engine write to it once"))?;
    let version = get_format_version(table)?;
    reachability::validate_manifest_list(files, snapshot).await?;
    reachability::read_and_decode(files, &list.parse()?, move |bytes| {
        // The `iceberg` crate supports fewer codecs than writers use.
        let container = Container::open(bytes)?;
        let mut decompressed = Vec::new();
        std::io::copy(&mut container.decompress(&container.header.schema)?, &mut decompressed)?;
        Ok(ManifestList::parse_with_version(&decompressed, version)?.consume_entries().into_iter().collect())
    })
    .await
}

pub fn get_format_version(table: &TableMetadata) -> Result<FormatVersion> {
    Ok(serde_json::from_value(table.format_version.into())?)
}

impl<'a> SnapshotBuilder<'a> {
    /// Manifests and the manifest list are written to `directory`.
    pub fn new(files: &'a TableFileReader, table: &'a TableMetadata, directory: Location) -> Self {
        let sequence = if table.format_version > 1 { table.last_sequence_number.unwrap_or(0) + 1 } else { 0 };
        Self {
            files,
            table,
            directory,
            snapshot_id: rand::random_range(1..i64::MAX),
            sequence_number: sequence,
            manifests: Vec::new(),
            changes: Default::default(),
        }
    }

    pub fn new_manifest_location(&self) -> Location {
        self.directory.join(&format!("{}-m0.avro", uuid::Uuid::new_v4()))
    }

    pub fn record_file_change(&mut self, is_removed: bool, content: ContentType, row_count: u64, bytes: u64) {
        let is_content = |expected| u64::from(content == expected);
        let data = is_content(ContentType::Data);
        let change = [
            data * row_count,
            data,
            1 - data,
            bytes,
            is_content(ContentType::PositionDeletes) * row_count,
            is_content(ContentType::EqualityDeletes) * row_count,
        ];
        self.changes[usize::from(is_removed)].iter_mut().zip(change).for_each(|(sum, increment)| *sum += increment);
    }

    pub async fn add_manifest(&mut self, template: &Manifest, entries: Vec<(i32, ManifestEntry)>) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        for (status, entry) in entries.iter().filter(|(status, _)| *status != super::manifest::EXISTING) {
            let content = match template.has_data() {
                true => ContentType::Data,
                false if entry.is_equality_delete() => ContentType::EqualityDeletes,
                false => ContentType::PositionDeletes,
            };
            self.record_file_change(
                *status == super::manifest::DELETED,
                content,
                entry.row_count(),
                entry.size_in_bytes(),
            );
        }
        let location = self.new_manifest_location();
        let (bytes, listed) = template.write(entries, &location, (self.snapshot_id, self.sequence_number))?;
        self.manifests.push(listed);
        self.files.storage().write(&location, bytes).await
    }

    /// Writes the manifest list. Summary totals are computed from those of `parent`.
    pub async fn write_snapshot(
        self,
        parent: Option<&Snapshot>,
        mut summary: Properties,
        now: Time,
    ) -> Result<Snapshot> {
        let id = self.snapshot_id;
        let parent_id = parent.map(|parent| parent.snapshot_id);
        let first_row_id = self.table.next_row_id.filter(|_| self.table.format_version > 2);
        let list = self.directory.join(&format!("snap-{id}-0-{}.avro", uuid::Uuid::new_v4()));
        let output = file_io::build_file_io(self.files).new_output(list.as_str())?.writer().await?;
        let mut writer = match get_format_version(self.table)? {
            FormatVersion::V1 => ManifestListWriter::v1(output, id, parent_id),
            FormatVersion::V2 => ManifestListWriter::v2(output, id, parent_id, self.sequence_number),
            FormatVersion::V3 => {
                ManifestListWriter::v3(output, id, parent_id, self.sequence_number, first_row_id.map(|id| id as u64))
            }
        };
        writer.add_manifests(self.manifests.into_iter())?;
        let added_rows = writer.next_row_id().zip(first_row_id).map(|(next, first)| next as i64 - first);
        writer.close().await?;

        let [added, removed] = self.changes;
        let operation = match (added[1] + added[2] > 0, removed[1] + removed[2] > 0) {
            (false, _) => "delete",
            (true, false) if added[2] == 0 => "append",
            _ => "overwrite",
        };
        summary.extend([("operation".into(), operation.into()), ("engine-name".into(), "lakebin".into())]);
        for (index, [total, added_key, removed_key]) in TOTALS.into_iter().enumerate() {
            let before = parent.map_or(Some(0), |parent| parent.get_summary_count(total));
            let after = before.map(|before| (total, (before + added[index]).saturating_sub(removed[index])));
            let changes =
                [(added_key, added[index]), (removed_key, removed[index])].into_iter().filter(|(_, count)| *count > 0);
            summary.extend(changes.chain(after).map(|(key, count)| (key.into(), count.to_string())));
        }
        Ok(Snapshot {
            snapshot_id: id,
            parent_snapshot_id: parent_id,
            sequence_number: Some(self.sequence_number),
            timestamp_ms: now.timestamp_millis(),
            manifest_list: Some(list.to_string()),
            summary,
            schema_id: Some(self.table.current_schema_id),
            first_row_id,
            added_rows,
            ..Snapshot::default()
        })
    }

    /// The commit that puts the snapshot on the main branch.
    pub async fn into_commit(self, summary: Properties, now: Time) -> Result<Commit> {
        let table = self.table;
        let snapshot = self.write_snapshot(table.current_snapshot(), summary, now).await?;
        let id = snapshot.snapshot_id;
        Ok(table.build_main_branch_commit(vec![Update::AddSnapshot { snapshot: Box::new(snapshot) }], Some(id)))
    }
}

impl TableMetadata {
    /// A commit that applies `updates` and then sets the main branch to `snapshot_id`, or removes it if `None`. It
    /// fails if the branch changed concurrently. The branch keeps its retention settings.
    pub fn build_main_branch_commit(&self, mut updates: Vec<Update>, snapshot_id: Option<i64>) -> Commit {
        match snapshot_id {
            _ if snapshot_id == self.current_snapshot_id => {}
            Some(snapshot_id) => {
                let main = self.refs.get(MAIN_BRANCH).cloned().unwrap_or(Reference::new(RefKind::Branch, snapshot_id));
                updates.push(Update::SetSnapshotRef {
                    ref_name: MAIN_BRANCH.into(),
                    reference: Reference { snapshot_id, ..main },
                });
            }
            None => updates.push(Update::RemoveSnapshotRef { ref_name: MAIN_BRANCH.into() }),
        }
        let uuid_requirement = self.table_uuid.clone().map(|uuid| Requirement::Uuid { uuid });
        let ref_requirement = Requirement::Ref { name: MAIN_BRANCH.into(), snapshot_id: self.current_snapshot_id };
        Commit { requirements: uuid_requirement.into_iter().chain([ref_requirement]).collect(), updates }
    }
}
