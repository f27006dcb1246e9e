//! A table's state: its snapshot, schema, partition spec and sort order. A state may have no snapshot.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde_json::{Value, json};

use super::id_list::{self, LAST_ADDED, SCHEMAS, SORT_ORDERS, SPECS};
use super::metadata::{MAIN_BRANCH, RefKind, Reference, TableMetadata};
use super::{Commit, Requirement, Update, schema};
use crate::domain::{Error, ErrorKind, MetadataIds, Reason, Result};
use crate::format::{NO_VERSION, SchemaMode};

/// Identifies a state. Formatted as `SNAPSHOT` or `SNAPSHOT:SCHEMA.SPEC.ORDER`, where `SNAPSHOT` may be `none`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TableState {
    pub snapshot_id: Option<i64>,
    /// `None` if only the snapshot is known.
    pub metadata_ids: Option<MetadataIds>,
}

impl Display for TableState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.snapshot_id {
            Some(id) => write!(f, "{id}")?,
            None => f.write_str(NO_VERSION)?,
        }
        self.metadata_ids.map_or(Ok(()), |MetadataIds { schema, spec, order }| write!(f, ":{schema}.{spec}.{order}"))
    }
}

impl FromStr for TableState {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parse_id = |id: &str| id.parse::<i64>().map_err(drop);
        let (snapshot, metadata_ids) = match text.split([':', '.']).collect::<Vec<_>>()[..] {
            [snapshot] => (snapshot, None),
            [snapshot, schema, spec, order] => (
                snapshot,
                Some(MetadataIds { schema: parse_id(schema)?, spec: parse_id(spec)?, order: parse_id(order)? }),
            ),
            _ => return Err(()),
        };
        Ok(Self { snapshot_id: (snapshot != NO_VERSION).then(|| parse_id(snapshot)).transpose()?, metadata_ids })
    }
}

impl TableMetadata {
    pub fn get_metadata_ids(&self) -> MetadataIds {
        MetadataIds { schema: self.current_schema_id, spec: self.default_spec_id, order: self.default_sort_order_id }
    }

    pub fn get_state(&self) -> TableState {
        TableState { snapshot_id: self.current_snapshot_id, metadata_ids: Some(self.get_metadata_ids()) }
    }

    /// Resolves a snapshot id, a state id, a branch or a tag.
    pub fn resolve_state(&self, version: &str) -> Result<TableState> {
        let by_ref = self
            .refs
            .get(version)
            .map(|reference| TableState { snapshot_id: Some(reference.snapshot_id), metadata_ids: None });
        let exists = |state: &TableState| state.snapshot_id.is_none_or(|id| self.find_snapshot(id).is_some());
        by_ref.or(version.trim().parse().ok()).filter(exists).ok_or_else(|| {
            let snapshot = version.split(':').next().unwrap_or_default();
            ErrorKind::NotFound.with_cause(Reason::NoSuchSnapshot { snapshot: snapshot.to_string() })
        })
    }

    /// A copy whose current state is `state`. If its schema was removed, the snapshot's schema is used.
    pub fn with_state(&self, state: TableState) -> Result<Self> {
        let mut table = Self { current_snapshot_id: state.snapshot_id, ..self.clone() };
        table.refs.remove(MAIN_BRANCH);
        table.refs.extend(state.snapshot_id.map(|id| (MAIN_BRANCH.into(), Reference::new(RefKind::Branch, id))));
        let snapshot_schema_id = table.current_snapshot().and_then(|snapshot| snapshot.schema_id);
        if let Some(id) = snapshot_schema_id.filter(|id| SCHEMAS.find(&self.schemas, *id).is_some()) {
            table.current_schema_id = id;
        }
        table.set_metadata_ids(state.metadata_ids)?;
        Ok(table)
    }

    /// The state that restoring `past` leads to.
    pub fn get_restored_state(&self, past: &Self, mode: SchemaMode) -> TableState {
        let schemas = past.current_schema().zip(self.current_schema());
        let restores_schema = match mode {
            SchemaMode::Restore => true,
            SchemaMode::Keep => false,
            SchemaMode::Auto => schemas.is_some_and(|(written, current)| !schema::can_read(current, written)),
        };
        let metadata_ids = if restores_schema { past.get_metadata_ids() } else { self.get_metadata_ids() };
        TableState { snapshot_id: past.current_snapshot_id, metadata_ids: Some(metadata_ids) }
    }

    /// The commit that makes the state of `target` current, unless the table's state changes first.
    pub fn build_restore_commit(&self, target: &Self) -> Commit {
        let mut updates = Vec::new();
        if target.current_schema_id != self.current_schema_id {
            updates.push(Update::SetCurrentSchema { schema_id: target.current_schema_id });
        }
        // `set_metadata_ids` adds an empty spec or sort order if none is compatible with the schema.
        let mut spec_id = target.default_spec_id;
        let mut sort_order_id = target.default_sort_order_id;
        if SPECS.find(&self.partition_specs, spec_id).is_none() {
            updates.push(Update::AddSpec { spec: json!({"spec-id": spec_id, "fields": []}) });
            spec_id = LAST_ADDED;
        }
        if SORT_ORDERS.find(&self.sort_orders, sort_order_id).is_none() {
            updates.push(Update::AddSortOrder { sort_order: json!({"order-id": sort_order_id, "fields": []}) });
            sort_order_id = LAST_ADDED;
        }
        updates.extend((spec_id != self.default_spec_id).then_some(Update::SetDefaultSpec { spec_id }));
        updates.extend(
            (sort_order_id != self.default_sort_order_id).then_some(Update::SetDefaultSortOrder { sort_order_id }),
        );

        let mut commit = self.build_main_branch_commit(updates, target.current_snapshot_id);
        commit.requirements.extend([
            Requirement::CurrentSchema { current_schema_id: self.current_schema_id },
            Requirement::DefaultSpec { default_spec_id: self.default_spec_id },
            Requirement::DefaultSortOrder { default_sort_order_id: self.default_sort_order_id },
        ]);
        commit
    }

    /// Applies `requested` if its schema exists, or else keeps the current ids. A spec or sort order that is
    /// incompatible with the schema is replaced by a compatible one.
    pub fn set_metadata_ids(&mut self, requested: Option<MetadataIds>) -> Result<()> {
        let ids = requested
            .filter(|ids| SCHEMAS.find(&self.schemas, ids.schema).is_some())
            .unwrap_or(self.get_metadata_ids());
        self.current_schema_id = ids.schema;
        let is_compatible = |item: &&Value| self.find_invalid_field(item).is_ok_and(|field| field.is_none());
        let spec = SPECS.find(&self.partition_specs, ids.spec).filter(is_compatible);
        let spec = spec.or_else(|| self.partition_specs.iter().rfind(is_compatible)).cloned();
        let order = SORT_ORDERS.find(&self.sort_orders, ids.order).filter(is_compatible).cloned();
        let build_empty = || json!({"fields": []});
        self.default_spec_id = SPECS.add(&mut self.partition_specs, spec.unwrap_or_else(build_empty))?;
        self.default_sort_order_id = SORT_ORDERS.add(&mut self.sort_orders, order.unwrap_or_else(build_empty))?;
        Ok(())
    }

    /// A field of this spec or order that has no transform, or no column in the current schema.
    pub(super) fn find_invalid_field<'a>(&self, item: &'a Value) -> Result<Option<&'a Value>> {
        let columns =
            schema::index_fields(self.current_schema().ok_or_else(|| Error::invalid("there is no current schema"))?)?;
        Ok(id_list::get_fields(item).iter().filter(|field| field["transform"] != "void").find(|field| {
            let source = field.get("source-id").unwrap_or(&field["source-ids"][0]);
            !source.as_i64().is_some_and(|id| columns.contains_key(&id)) || !field["transform"].is_string()
        }))
    }
}
