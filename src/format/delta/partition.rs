//! Drops whole partitions and reattaches them.
//!
//! Delta has no tags that protect files from an engine's `VACUUM`, so the files and their actions are copied to a
//! separate table, the detached table.

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::action::Add;
use super::log::Log;
use super::restore::check_reader_features;
use super::state::{State, get_physical_name};
use super::{Commit, LOG};
use crate::domain::{EntryId, Error, Location, Reason, Result, Size, Time};
use crate::format::partition::{
    Overlap, SELECTION_PROPERTY, ValueRange, build_partition_not_empty_error, get_overlap, parse_filter_value,
    parse_value,
};
use crate::format::{Filter, Partition, TableCommit};
use crate::storage::PARALLEL_REQUESTS;

/// For each filter column: its physical name, its type and the requested range.
type Selection = Vec<(String, String, ValueRange)>;

/// The partitions of a Delta table that match a filter.
pub struct SelectedPartitions {
    log: Log,
    /// Contains only the selected files.
    state: State,
    filter: Filter,
    selection: Selection,
}

pub fn select_partitions(log: &Log, state: &State, filter: &Filter) -> Result<SelectedPartitions> {
    let schema = state.parse_schema();
    let columns = &state.metadata["partitionColumns"];
    let to_condition = |(name, input): &(String, String)| {
        let is_named = |value: &Value| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name));
        let field = schema["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|field| is_named(&field["name"]) && columns.as_array().into_iter().flatten().any(is_named));
        let field = field.ok_or_else(|| {
            Error::invalid(format!("the table is not partitioned by {name}; its partition columns are {columns}"))
        })?;
        let [stored_name, kind] =
            [&get_physical_name(field), &field["type"]].map(|text| text.as_str().unwrap_or_default().to_owned());
        if kind == "binary" {
            return Err(Error::refused(format!("{name} is binary, and writers differ in how they log such values")));
        }
        Ok((stored_name, kind.clone(), parse_filter_value(&kind, input)?))
    };
    let selection: Selection = filter.iter().map(to_condition).collect::<Result<_>>()?;
    let mut selected = State { active: Default::default(), tombstones: Default::default(), ..state.clone() };
    for (key, add) in &state.active {
        selected.active.extend(is_selected(&selection, add)?.then(|| (key.clone(), add.clone())));
    }
    // The detached table would still reference the originals instead of the copies.
    let root = log.directory.parent();
    if selected.active.values().any(|add| add.file.has_absolute_path_in(&root)) {
        return Err(Error::refused(
            "its log names these files by their full paths, so the bin cannot keep a copy of them",
        ));
    }
    Ok(SelectedPartitions { log: log.clone(), state: selected, filter: filter.clone(), selection })
}

fn is_selected(selection: &Selection, add: &Add) -> Result<bool> {
    let values = add.parse_fields()?.remove("partitionValues").unwrap_or_default();
    for (column, kind, requested) in selection {
        // The protocol writes null as an empty string too.
        let value =
            values[column].as_str().filter(|text| !text.is_empty()).map_or(Ok(None), |text| parse_value(kind, text))?;
        if get_overlap(&value, requested) != Overlap::Inside {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Copies the files of `state` under `source_root` to the same relative paths under `target_root`, skipping existing
/// ones. Returns the files that exist in neither.
async fn copy_files(log: &Log, state: &State, source_root: &Location, target_root: &Location) -> Result<Vec<Location>> {
    let mut files: Vec<Location> =
        state.active.values().map(|add| add.file.resolve_locations(source_root)).collect::<Result<Vec<_>>>()?.concat();
    files.sort_by(|a, b| a.canonical().cmp(b.canonical()));
    files.dedup();
    let storage = log.files.storage();
    let plan = async |file: Location| -> Result<_> {
        let Some(target) = source_root.get_relative_path(&file).map(|path| target_root.join(path)) else {
            return Ok(None);
        };
        log.files.check_allowed(&file).or_else(|_| log.files.check_allowed(&target))?;
        if storage.head(&target).await?.is_some() {
            return Ok(None);
        }
        Ok(Some((file, target)))
    };
    let plans: Vec<_> = files.into_iter().map(plan).collect();
    let absent: Vec<_> = stream::iter(plans).buffer_unordered(PARALLEL_REQUESTS).try_collect().await?;
    let lookups: Vec<_> = absent.iter().flatten().map(|(file, _)| storage.head(file)).collect();
    let sources: Vec<_> = stream::iter(lookups).buffered(PARALLEL_REQUESTS).try_collect().await?;
    let mut pairs = Vec::new();
    let mut missing = Vec::new();
    for (source, (file, target)) in sources.into_iter().zip(absent.into_iter().flatten()) {
        match source {
            Some(source) => pairs.push((source, target)),
            None => missing.push(file),
        }
    }
    storage.copy_files(storage, pairs).await.map(|()| missing)
}

#[async_trait]
impl Partition for SelectedPartitions {
    fn list_files(&self) -> Vec<Location> {
        self.state
            .active
            .values()
            .flat_map(|add| add.file.resolve_locations(&self.log.directory.parent()))
            .flatten()
            .collect()
    }

    fn get_total_size(&self) -> Size {
        self.state.active.values().map(|add| Size::of_file(add.file.size.unwrap_or(0))).sum()
    }

    fn get_row_count(&self) -> Option<u64> {
        self.state.get_row_count()
    }

    async fn detach(&self, _: &EntryId, directory: &Location, now: Time) -> Result<(TableCommit, Location)> {
        let predicate: Vec<String> = self.filter.iter().map(|(column, value)| format!("{column} = {value}")).collect();
        let mut commit = Commit::new(
            &self.log.directory,
            Some(&self.state),
            "DELETE",
            json!({"predicate": json!(predicate).to_string()}),
            now,
        );
        self.state.active.values().try_for_each(|add| commit.push_remove(add, &self.state))?;
        commit.set_metric("numRemovedFiles", self.state.active.len());

        if let Some(file) = copy_files(&self.log, &self.state, &self.log.directory.parent(), directory).await?.first() {
            return Err(Error::failed(format!("{file} is missing")));
        }
        let mut detached_commit = Commit::new(&directory.join(LOG), None, "CLONE", json!({}), now);
        let mut metadata = self.state.metadata.clone();
        metadata["configuration"][SELECTION_PROPERTY] = serde_json::to_string(&self.selection)?.into();
        detached_commit.push_action("protocol", self.state.protocol.clone());
        detached_commit.push_action("metaData", metadata);
        self.state
            .active
            .values()
            .try_for_each(|add| add.parse_fields().map(|fields| detached_commit.push_add(fields)))?;
        detached_commit.write(self.log.files.storage()).await?;
        Ok((TableCommit::Log(commit), directory.join(LOG)))
    }
}

pub async fn reattach_partitions(
    log: &Log,
    state: &State,
    detached_table: (&Log, &State),
    now: Time,
) -> Result<Commit> {
    let (detached_log, detached) = detached_table;
    let selection: Selection =
        serde_json::from_str(detached.metadata["configuration"][SELECTION_PROPERTY].as_str().unwrap_or_default())?;
    let recovered: Vec<&Add> =
        detached.active.iter().filter(|(key, _)| !state.active.contains_key(*key)).map(|(_, add)| &**add).collect();
    for add in state.active.iter().filter(|(key, _)| !detached.active.contains_key(*key)).map(|(_, add)| add) {
        if is_selected(&selection, add)? {
            return Err(build_partition_not_empty_error(&add.file.path));
        }
    }
    // Added and renamed columns are compatible. Other changes could make the files unreadable or violate a constraint.
    let list_column_types = |state: &State| -> Vec<_> {
        let field = |field: &Value| (get_physical_name(field), field["type"].clone());
        state.parse_schema()["fields"].as_array().into_iter().flatten().map(field).collect()
    };
    let list_constraints = |state: &State| {
        state.properties().into_iter().filter(|(key, _)| key.starts_with("delta.constraints.")).collect::<Vec<_>>()
    };
    let list_required_columns = |state: &State| -> Vec<_> {
        let fields = state.parse_schema()["fields"].as_array().cloned().unwrap_or_default();
        fields.iter().filter(|field| field["nullable"] == false).map(get_physical_name).collect()
    };
    let old_types = list_column_types(detached);
    let current_types = list_column_types(state);
    let list_partition_columns = |state: &State| -> Vec<Value> {
        let schema = state.parse_schema();
        let names = state.metadata["partitionColumns"].as_array().cloned().unwrap_or_default();
        names
            .iter()
            .filter_map(|name| {
                schema["fields"].as_array()?.iter().find(|field| field["name"] == *name).map(get_physical_name)
            })
            .collect()
    };
    check_reader_features(detached, state)?;
    if old_types.iter().any(|(name, kind)| current_types.iter().any(|other| other.0 == *name && other.1 != *kind))
        || list_partition_columns(detached) != list_partition_columns(state)
        || list_required_columns(state).iter().any(|column| !list_required_columns(detached).contains(column))
        || list_constraints(state).iter().any(|constraint| !list_constraints(detached).contains(constraint))
    {
        return Err(Error::refused(Reason::DefinitionChanged));
    }
    // The caller has checked for missing files, and the user may have chosen to ignore them.
    copy_files(log, detached, &detached_log.directory.parent(), &log.directory.parent()).await?;
    let mut commit = Commit::new(&log.directory, Some(state), "WRITE", json!({"mode": "Append"}), now);
    commit.set_metric("numFiles", recovered.len());
    commit.push_restored_files(recovered, state)?;
    Ok(commit)
}
