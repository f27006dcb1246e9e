//! Deep clone of a Delta table. The clone has its own log, and each commit applies the difference to a source version.

use std::collections::HashMap;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::action::{ActionDetail, Add};
use super::backup_runs::compact_runs_for_clone;
use super::log::Log;
use super::protocol::merge_protocols;
use super::state::{CommitChanges, State};
use super::table_info::{FILE_RETENTION, LOG_RETENTION};
use super::{Commit, LOG};
use crate::domain::{Location, Result, Time};
use crate::format::{ClonedVersion, DeepCloneOptions};

/// A file's `add` action in the source and in the clone.
type AddPair = (Arc<Add>, Arc<Add>);

/// Properties that refer to the source's version numbers, or to files that are not cloned.
const EXCLUDED_PROPERTY_PREFIXES: [&str; 4] = [
    "delta.enableInCommitTimestamps",
    "delta.inCommitTimestampEnablement",
    "delta.requireCheckpointProtectionBeforeVersion",
    "delta.universalFormat.",
];
/// Protects every backup run from an engine's `VACUUM` and log clean-up, as tags do in Iceberg.
pub const BACKUP_RETENTION_PROPERTIES: [(&str, &str); 2] =
    [(FILE_RETENTION.0, "interval 36500 days"), (LOG_RETENTION.0, "interval 36500 days")];
const PATH_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'=');

struct CloneLogBuilder<'a> {
    options: &'a DeepCloneOptions<'a>,
    /// The clone's state after `commits`.
    state: Option<State>,
    /// The source version of the last commit in `commits`.
    last_source_version: Option<u64>,
    commits: Vec<Commit>,
    files: Vec<(Location, Option<u64>)>,
}

pub async fn clone_table(
    log: &Log,
    source: &State,
    previous: Option<&State>,
    options: &DeepCloneOptions<'_>,
) -> Result<Vec<Commit>> {
    let mut builder = CloneLogBuilder {
        options,
        state: previous.cloned(),
        last_source_version: None,
        commits: Vec::new(),
        files: Vec::new(),
    };
    if let Some(excluded) = &options.history_exclusions {
        let since: Option<u64> = options.previous.as_ref().and_then(|(_, version)| version.as_ref()?.parse().ok());
        let is_included = |version: u64| {
            Some(version) > since && version < source.version && !excluded.contains(&version.to_string())
        };
        let log = log.with_detail(ActionDetail::Full(None));
        let replay = log.replay(|version, time, step, state| match state.filter(|_| is_included(version)) {
            Some(state) => builder.append_commit(state, Some((step, time))),
            None => Ok(()),
        });
        replay.await?;
    }
    builder.append_commit(source, None)?;
    if options.copier.is_rechecking() {
        source.active.values().try_for_each(|add| builder.enqueue_files(add))?;
    }
    options.copier.copy_data_files(builder.files).await?;
    Ok(builder.commits)
}

impl CloneLogBuilder<'_> {
    /// Appends the commit that makes the clone equal `source`. `historical` is set for every version but the last.
    fn append_commit(&mut self, source: &State, historical: Option<(&CommitChanges, Time)>) -> Result<()> {
        let log = self.options.copier.mapping.target_root.join(LOG);
        let time = historical.map_or(self.options.now, |(_, time)| time);
        let parameters = json!({"sourceVersion": source.version.to_string(), "isShallow": "false"});
        let mut commit = Commit::new(&log, self.state.as_ref(), "CLONE", parameters, time);
        let version = self.state.as_ref().map_or(0, |state| state.version + 1);
        let mut state = self.state.take().unwrap_or_default();
        self.push_metadata_actions(&mut commit, &state, source, version, historical.is_none());

        let step = historical
            .map(|(step, _)| step)
            .filter(|_| self.last_source_version.is_some_and(|last| last + 1 == source.version));
        let map_adds = |adds: &mut dyn Iterator<Item = &Arc<Add>>| -> Result<HashMap<String, AddPair>> {
            adds.map(|add| self.map_add(add).map(|mapped| (mapped.file.build_key(), (add.clone(), mapped)))).collect()
        };
        // After a gap in the log, the step lists all active files as added and none as removed.
        let (mut added, removal_candidates): (_, Vec<String>) =
            match step.filter(|step| step.added.len() < source.active.len()) {
                Some(step) => {
                    (map_adds(&mut step.added.iter())?, map_adds(&mut step.removed.iter())?.into_keys().collect())
                }
                None => (map_adds(&mut source.active.values())?, state.active.keys().cloned().collect()),
            };
        for add in
            removal_candidates.iter().filter(|key| !added.contains_key(*key)).filter_map(|key| state.active.get(key))
        {
            // The source already removed these rows, so `delta.appendOnly` is not checked again.
            commit.push_remove(add, &State::default())?;
        }
        added.retain(|key, _| !state.active.contains_key(key));
        for (original, mapped) in added.values() {
            self.enqueue_files(original)?;
            commit.push_add(mapped.parse_fields()?);
        }
        if historical.is_some() {
            state.apply(version, time, commit.parse_actions()?)?;
        }
        (self.state, self.last_source_version) = (Some(state), Some(source.version));
        self.commits.push(commit);
        Ok(())
    }

    fn push_metadata_actions(&self, commit: &mut Commit, state: &State, source: &State, version: u64, is_last: bool) {
        // The clone's earlier versions may need a feature that the source has dropped.
        if let Some(protocol) = merge_protocols(&state.protocol, &source.protocol, &[]) {
            commit.push_action("protocol", protocol);
        }
        let mut properties = source.properties();
        properties.retain(|key, _| !EXCLUDED_PROPERTY_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
        let cloned_version = ClonedVersion {
            version: Some(version.to_string()),
            source_version: Some(source.version.to_string()),
            metadata_ids: None,
            is_last,
        };
        let mut properties = (self.options.map_properties)(properties, cloned_version);
        if self.options.tag.is_some() {
            compact_runs_for_clone(&mut properties, state, is_last);
        }
        let mut metadata = source.metadata.clone();
        (metadata["id"], metadata["configuration"]) = (json!(self.options.uuid), json!(properties));
        if metadata != state.metadata {
            commit.push_action("metaData", metadata);
        }
        for (_, domain) in source.domains.iter().filter(|(name, domain)| state.domains.get(*name) != Some(domain)) {
            commit.push_action("domainMetadata", domain.clone());
        }
    }

    fn enqueue_files(&mut self, add: &Add) -> Result<()> {
        let files = add.file.resolve_locations(&self.options.copier.mapping.source_root)?;
        self.files.extend(files.into_iter().zip([add.file.size, None]));
        Ok(())
    }

    /// Rewrites absolute paths, such as a shallow clone's, to the copies. Relative paths need no change.
    fn map_add(&self, add: &Arc<Add>) -> Result<Arc<Add>> {
        let has_absolute_vector = add.file.deletion_vector.as_ref().is_some_and(|vector| vector.is_absolute());
        if !add.file.has_absolute_path() {
            return Ok(add.clone());
        }
        let layout = &self.options.copier.mapping;
        let mut fields = Value::from(add.parse_fields()?);
        let paths: Vec<String> = add
            .file
            .resolve_locations(&layout.source_root)?
            .iter()
            .map(|file| {
                utf8_percent_encode(
                    layout.target_root.get_relative_path(&layout.map_path(file)).unwrap_or_default(),
                    PATH_ENCODE_SET,
                )
                .to_string()
            })
            .collect();
        fields["path"] = json!(paths[0]);
        if has_absolute_vector {
            let root = layout.target_root.as_str().trim_end_matches('/').replace('%', "%25").replace(' ', "%20");
            fields["deletionVector"]["pathOrInlineDv"] = json!(format!("{root}/{}", paths[1]));
        }
        Add::parse(&serde_json::value::to_raw_value(&fields)?, &ActionDetail::Full(None)).map(Arc::new)
    }
}
