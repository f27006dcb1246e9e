//! Bin entries and their stored payloads.

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use utoipa::ToSchema;

use super::{BackupRun, EntryId, Label, Location, Name, Properties, StorageIdentity, TableUuid, Time, text};

/// The type of object that an entry contains.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EntryKind {
    Table,
    View,
    Database,
    Partition,
    /// Files removed by a clean-up.
    Files,
}

/// The lifecycle state of an entry. Each state is persisted before its action, so that crash recovery can complete or
/// roll it back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EntryState {
    #[serde(rename = "entering")]
    #[strum(serialize = "entering")]
    Dropping,
    #[serde(rename = "held")]
    #[strum(serialize = "held")]
    SoftDeleted,
    Recovering,
    Deleting,
}

/// A file count and a total size in bytes. Addition saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Size {
    pub files: u64,
    pub bytes: u64,
}

impl Size {
    pub fn of_file(bytes: u64) -> Self {
        Self { files: 1, bytes }
    }
}

impl std::ops::AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.files = self.files.saturating_add(other.files);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        let mut total = Self::default();
        sizes.for_each(|size| total += size);
        total
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, {}", text::format_count(self.files, "file"), text::format_bytes(self.bytes))
    }
}

/// A soft-deleted object in the bin. The same record is stored in `receipt.json` in its trash directory.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub id: EntryId,
    pub name: Name,
    /// Grants are bound to this id, not to the database name.
    pub database_id: String,
    /// The start of the retention period.
    pub dropped_at: Time,
    /// How far `dropped_at` was advanced past the clock, to order it after an earlier record.
    #[serde(default)]
    pub postdated_ms: u64,
    pub dropped_by: String,
    pub state: EntryState,
    pub size: Size,
    /// Whether `size` was measured on storage rather than taken from the snapshot summary.
    pub measured: bool,
    pub missing_files: u64,
    pub on_hold: bool,
    /// The drop bypassed the bin, so the entry expires immediately.
    pub purge: bool,
    /// The error that stopped the last deletion attempt.
    pub blocked: Option<String>,
    /// The id of the database entry whose cascading drop created this entry.
    pub parent: Option<EntryId>,
    /// The target name of a recovery in progress.
    pub recovering_as: Option<Name>,
    /// This entry's directory under the catalog's trash directory.
    pub trash: Location,
    #[serde(flatten)]
    pub payload: Payload,
}

/// What an entry contains.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "PayloadJson", from = "PayloadJson")]
pub enum Payload {
    Table(DroppedTable),
    View(DroppedTable),
    Database { properties: Properties },
    Partition(PartialEntry),
    Files(PartialEntry),
}

/// A payload without its kind, as it is stored. A schema change gets a new tag, and old tags stay readable.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum StoredPayload {
    #[serde(rename = "table.v1")]
    Table(DroppedTable),
    #[serde(rename = "database.v1")]
    Database { properties: Properties },
    #[serde(rename = "part.v1")]
    Partial(PartialEntry),
}

/// The two fields of a receipt that hold a payload.
#[derive(Serialize, Deserialize)]
struct PayloadJson {
    kind: EntryKind,
    payload: StoredPayload,
}

impl Payload {
    pub fn from_stored(kind: EntryKind, stored: StoredPayload) -> Self {
        match stored {
            StoredPayload::Table(table) => Self::from_table(kind, table),
            StoredPayload::Database { properties } => Self::Database { properties },
            StoredPayload::Partial(partial) if kind == EntryKind::Partition => Self::Partition(partial),
            StoredPayload::Partial(partial) => Self::Files(partial),
        }
    }

    /// A view if that is its `kind`, and otherwise a table.
    pub fn from_table(kind: EntryKind, table: DroppedTable) -> Self {
        if kind == EntryKind::View { Self::View(table) } else { Self::Table(table) }
    }

    pub fn to_stored(&self) -> StoredPayload {
        match self.clone() {
            Self::Table(table) | Self::View(table) => StoredPayload::Table(table),
            Self::Database { properties } => StoredPayload::Database { properties },
            Self::Partition(partial) | Self::Files(partial) => StoredPayload::Partial(partial),
        }
    }

    pub fn kind(&self) -> EntryKind {
        match self {
            Self::Table(_) => EntryKind::Table,
            Self::View(_) => EntryKind::View,
            Self::Database { .. } => EntryKind::Database,
            Self::Partition(_) => EntryKind::Partition,
            Self::Files(_) => EntryKind::Files,
        }
    }
}

impl From<Payload> for PayloadJson {
    fn from(payload: Payload) -> Self {
        Self { kind: payload.kind(), payload: payload.to_stored() }
    }
}

impl From<PayloadJson> for Payload {
    fn from(json: PayloadJson) -> Self {
        Self::from_stored(json.kind, json.payload)
    }
}

/// A dropped partition, or the files removed by a clean-up, of a table that still exists.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartialEntry {
    /// The parent table's UUID. `metadata` and `location` are also the parent table's.
    pub uuid: TableUuid,
    pub metadata: Location,
    pub location: Location,
    /// The prefixes under which its files may be deleted.
    #[serde(rename = "within")]
    pub managed_prefixes: Vec<Location>,
    /// A description such as `day=2026-03-01` or `orphan files`.
    #[serde(rename = "what")]
    pub description: String,
    /// Detached table metadata in the trash directory that references only the partition or the expired snapshots.
    #[serde(rename = "extract")]
    pub detached_metadata: Option<Location>,
    /// The cutoff for Delta: the table no longer needs files that it removed before this time.
    pub since: Option<Time>,
    pub identity: Option<StorageIdentity>,
    /// The backup runs that a prune removed.
    #[serde(default)]
    pub runs: Vec<BackupRun>,
}

impl PartialEntry {
    pub fn new(
        uuid: &TableUuid,
        metadata: &Location,
        location: &Location,
        managed_prefixes: Vec<Location>,
        description: Label,
    ) -> Self {
        Self {
            uuid: uuid.clone(),
            metadata: metadata.clone(),
            location: location.clone(),
            managed_prefixes,
            description: description.to_string(),
            detached_metadata: None,
            since: None,
            identity: None,
            runs: Vec::new(),
        }
    }
}

/// A dropped table or view.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DroppedTable {
    pub uuid: TableUuid,
    /// The metadata location that the catalog pointed to before the drop.
    pub metadata: Location,
    pub location: Location,
    /// The table location and the write paths.
    pub own_locations: Vec<Location>,
    #[serde(rename = "custody")]
    pub ownership: TableOwnership,
    /// Whether the data files were also moved to the trash directory.
    pub all_moved: bool,
    /// Catalog-specific data that is needed to restore the table's full record.
    #[serde(default)]
    #[serde(rename = "record")]
    pub catalog_record: Option<String>,
    /// Set if the table was dropped outside lakebin.
    #[serde(default)]
    #[serde(rename = "found")]
    pub detected_drop: Option<Recoverability>,
    /// Earlier locations and write paths, in which it may still have files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub past_locations: Vec<Location>,
    /// For a table that is external only because of newer metadata: the prefixes that lakebin would otherwise manage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retainable_prefixes: Vec<Location>,
}

/// Whether the files of a table that was dropped outside lakebin can be recovered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Recoverability {
    Intact,
    /// The bucket has noncurrent versions of all missing files.
    Repairable,
    Lost,
    /// The storage could not be reached.
    Unchecked,
}

/// Whether lakebin may move and delete a table's files.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableOwnership {
    /// Allowed under these prefixes only, regardless of what the table's metadata references.
    Managed {
        #[serde(rename = "within")]
        managed_prefixes: Vec<Location>,
    },
    External {
        #[serde(rename = "because")]
        reason: ExternalReason,
    },
}

/// Why a table is external. The text completes "because …", and is what entries and receipts store.
#[derive(Debug, Clone, PartialEq, strum::Display, strum::EnumIter)]
pub enum ExternalReason {
    #[strum(to_string = "it was added by its path")]
    AddedByPath,
    #[strum(to_string = "it sets gc.enabled=false")]
    GcDisabled,
    #[strum(to_string = "it is also registered as {0}")]
    AlsoRegisteredAs(String),
    #[strum(to_string = "it is also registered under another name")]
    AlsoRegistered,
    #[strum(to_string = "its directory is a symbolic link")]
    Symlink,
    #[strum(to_string = "it lies outside the catalog's managed locations")]
    OutsideManagedLocations,
    #[strum(to_string = "another writer has committed metadata that its catalog does not know")]
    NewerMetadata,
    #[strum(to_string = "it was handed to another catalog")]
    Released,
    #[strum(to_string = "its metadata could not be read")]
    UnreadableMetadata,
    #[strum(to_string = "another table may use its directory, and the same names for its log")]
    ReusableDirectory,
    /// A text that another release has stored.
    #[strum(to_string = "{0}")]
    Other(String),
}

impl std::str::FromStr for ExternalReason {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.strip_prefix(&Self::AlsoRegisteredAs(String::new()).to_string()) {
            Some(name) => Self::AlsoRegisteredAs(name.into()),
            None => Self::iter().find(|reason| reason.to_string() == text).unwrap_or(Self::Other(text.into())),
        })
    }
}

super::impl_string_serde!(ExternalReason);

/// How an engine can drop a table without lakebin.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DropRoute {
    SqlDatabase,
    RestCatalog,
    Glue,
    Storage,
}

impl DroppedTable {
    /// The prefixes whose files the bin keeps from engines' clean-ups.
    pub fn get_retainable_prefixes(&self) -> &[Location] {
        match &self.ownership {
            TableOwnership::Managed { managed_prefixes } => managed_prefixes,
            TableOwnership::External { .. } => &self.retainable_prefixes,
        }
    }

    /// Makes it external because of newer metadata. A crashed writer leaves such metadata too, so the table may have
    /// no other owner, and its files are still retained.
    pub fn mark_newer_metadata(&mut self) {
        self.retainable_prefixes = self.get_retainable_prefixes().to_vec();
        self.ownership = TableOwnership::External { reason: ExternalReason::NewerMetadata };
    }
    /// Its location, its write paths and the directory of its metadata.
    pub fn list_owned_prefixes(&self) -> Vec<Location> {
        Location::remove_nested(
            self.own_locations.iter().cloned().chain([self.location.clone(), self.metadata.parent()]),
        )
    }
}

impl TableOwnership {
    pub fn external_reason(&self) -> Option<&ExternalReason> {
        match self {
            Self::Managed { .. } => None,
            Self::External { reason } => Some(reason),
        }
    }
}

impl Entry {
    pub fn kind(&self) -> EntryKind {
        self.payload.kind()
    }
    pub fn as_table(&self) -> Option<&DroppedTable> {
        match &self.payload {
            Payload::Table(table) | Payload::View(table) => Some(table),
            _ => None,
        }
    }

    pub fn as_table_mut(&mut self) -> Option<&mut DroppedTable> {
        match &mut self.payload {
            Payload::Table(table) | Payload::View(table) => Some(table),
            _ => None,
        }
    }

    pub fn as_partial(&self) -> Option<&PartialEntry> {
        if let Payload::Partition(partial) | Payload::Files(partial) = &self.payload { Some(partial) } else { None }
    }

    pub fn as_partial_mut(&mut self) -> Option<&mut PartialEntry> {
        if let Payload::Partition(partial) | Payload::Files(partial) = &mut self.payload { Some(partial) } else { None }
    }

    /// The UUID of the dropped table, or of a partial entry's parent table.
    pub fn table_uuid(&self) -> Option<&TableUuid> {
        self.as_table().map(|table| &table.uuid).or(self.as_partial().map(|partial| &partial.uuid))
    }

    /// The metadata location that opens the entry as a table: the table's own, or a partial entry's detached metadata.
    pub fn metadata(&self) -> Option<&Location> {
        self.as_table().map(|table| &table.metadata).or_else(|| self.as_partial()?.detached_metadata.as_ref())
    }

    /// Whether this is a partial entry of the given table. A copy at another location has the same UUID but is a
    /// different table.
    pub fn is_partial_entry_of(&self, uuid: &TableUuid, location: &Location) -> bool {
        self.as_partial().is_some_and(|partial| partial.uuid == *uuid && partial.location == *location)
    }

    /// For a partial entry, the entry of its parent table: the first managed one dropped from the same location after
    /// it.
    pub fn find_table_entry<'a>(&self, same_uuid_entries: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        let is_parent_table = |table: &DroppedTable| self.is_partial_entry_of(&table.uuid, &table.location);
        let dropped_later =
            same_uuid_entries.into_iter().filter(|other| other.dropped_at >= self.dropped_at && !other.is_external());
        dropped_later.filter(|other| other.as_table().is_some_and(is_parent_table)).min_by_key(|other| other.dropped_at)
    }

    /// The clock time of the drop, for comparison with file modification times.
    pub fn get_clock_time(&self) -> Time {
        self.dropped_at - std::time::Duration::from_millis(self.postdated_ms)
    }

    pub fn detected_drop(&self) -> Option<Recoverability> {
        self.as_table()?.detected_drop
    }

    /// Whether its deletion is due to the passage of time, rather than requested or begun already.
    pub fn expires_by_clock(&self) -> bool {
        self.state == EntryState::SoftDeleted && !self.purge
    }

    /// Where a partial entry's own table metadata lies, apart from the files that moved to the trash directory.
    pub fn get_detached_directory(&self) -> Location {
        self.trash.join("extract")
    }

    pub fn is_external(&self) -> bool {
        self.as_table().is_some_and(|table| table.ownership.external_reason().is_some())
    }

    pub fn database(&self) -> Name {
        if self.kind() == EntryKind::Database { self.name.clone() } else { self.name.parent() }
    }

    /// The size that a permanent deletion would free.
    pub fn deletable_size(&self) -> Size {
        if self.is_external() { Size::default() } else { self.size }
    }

    /// `prod.sales.orders (entry 3k9x2m7q)`, for messages.
    pub fn label(&self) -> String {
        format!("{} (entry {})", self.title(), self.id)
    }

    pub fn title(&self) -> String {
        self.as_partial()
            .map_or_else(|| self.name.to_string(), |partial| format!("{} of {}", partial.description, self.name))
    }
}
