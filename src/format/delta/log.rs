//! Lists a `_delta_log` directory and reads its actions.

use std::collections::BTreeMap;

use arrow_json::WriterBuilder;
use arrow_json::writer::LineDelimited;
use bytes::Bytes;
use futures::future::try_join_all;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::action::{Action, ActionDetail, is_absolute, resolve_path};
use crate::domain::{Error, ErrorKind, Location, Result};
use crate::format::compute::spawn_compute;
use crate::storage::{FileInfo, TableFileReader};

const SMALL_LOG_BYTES: u64 = 256 << 10;

/// A listing of a Delta log. It is not refreshed, and every version in it fits in an `i64`.
#[derive(Clone)]
pub struct Log {
    pub files: TableFileReader,
    pub directory: Location,
    pub detail: ActionDetail,
    /// Every file that is named for a version: commits, checkpoints, checksums and compactions.
    pub versioned_files: Vec<(u64, FileInfo)>,
    pub commits: BTreeMap<u64, FileInfo>,
    /// The parts of one complete checkpoint for each version that has one.
    pub checkpoints: BTreeMap<u64, Vec<Location>>,
}

pub fn format_commit_name(version: u64) -> String {
    format!("{version:020}.json")
}

/// The version that a commit, checkpoint, checksum or compaction is named for.
pub fn parse_version(file: &FileInfo) -> Option<u64> {
    file.location.file_name().split_once('.').filter(|(digits, _)| digits.len() == 20)?.0.parse().ok()
}

/// Whether a log can begin with this file.
pub fn is_log_start(file: &FileInfo) -> bool {
    parse_version(file).is_some_and(|version| version == 0 || file.location.file_name().contains(".checkpoint."))
}

impl Log {
    pub async fn list(files: TableFileReader, directory: &Location) -> Result<Self> {
        let mut versioned: Vec<(u64, FileInfo)> = files
            .list_directory(directory)
            .await?
            .into_iter()
            .filter_map(|file| Some((parse_version(&file)?, file)))
            .collect();
        versioned.sort_by(|a, b| a.1.location.canonical().cmp(b.1.location.canonical()));
        if let Some((_, file)) = versioned.last().filter(|(version, _)| i64::try_from(*version).is_err()) {
            return Err(Error::failed(format!("{} has a version beyond what Delta allows", file.location)));
        }
        let mut commits = BTreeMap::new();
        let mut checkpoints = BTreeMap::new();
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for (version, file) in &versioned {
            match file.location.file_name().split('.').skip(1).collect::<Vec<_>>()[..] {
                ["json"] => drop(commits.insert(*version, file.clone())),
                ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] if file.bytes > 0 => {
                    drop(checkpoints.insert(*version, vec![file.location.clone()]))
                }
                ["checkpoint", _, count, "parquet"] => {
                    parts.entry((*version, count.parse().unwrap_or(0))).or_default().push(file.location.clone())
                }
                _ => {}
            }
        }
        checkpoints.extend(
            parts
                .into_iter()
                .filter(|((_, count), parts)| parts.len() == *count)
                .map(|((version, _), parts)| (version, parts)),
        );
        // A small log is cheap to parse in full, which avoids a second read.
        let base = checkpoints.keys().next_back().copied().unwrap_or(0);
        let bytes: u64 = versioned.iter().filter(|(version, _)| *version >= base).map(|(_, file)| file.bytes).sum();
        let detail = if bytes < SMALL_LOG_BYTES { ActionDetail::Full(None) } else { ActionDetail::Files };
        Ok(Self { files, directory: directory.clone(), detail, versioned_files: versioned, commits, checkpoints })
    }

    pub fn with_detail(&self, detail: ActionDetail) -> Self {
        Self { detail, ..self.clone() }
    }

    pub fn has_full_detail(&self) -> bool {
        matches!(self.detail, ActionDetail::Full(None))
    }

    pub fn get_latest_version(&self) -> Result<u64> {
        let newest = self.commits.keys().chain(self.checkpoints.keys()).max();
        newest
            .copied()
            .ok_or_else(|| ErrorKind::NoSuchFile.with_cause(format!("{} holds no Delta log", self.directory)))
    }

    /// The checkpoint from which to reconstruct `version`. `None` means replaying from version 0.
    pub fn find_base_checkpoint(&self, version: u64) -> Result<Option<u64>> {
        let base = self.checkpoints.range(..=version).next_back().map(|(base, _)| *base);
        let first = base.map_or(0, |base| base + 1);
        if version > self.get_latest_version()? {
            return Err(ErrorKind::NotFound.with_cause(format!(
                "the table has no version {version}; its latest is {}",
                self.get_latest_version()?
            )));
        }
        match (first..=version).find(|commit| !self.commits.contains_key(commit)) {
            Some(missing) => Err(ErrorKind::NoSuchFile.with_cause(format!(
                "version {version} cannot be rebuilt, because {} is gone",
                self.directory.join(&format_commit_name(missing))
            ))),
            None => Ok(base),
        }
    }

    pub async fn read_actions(&self, file: &Location) -> Result<Vec<Action>> {
        let bytes = self.files.read(file).await?;
        let is_parquet = file.file_name().ends_with(".parquet");
        let detail = self.detail.clone();
        let parsed = spawn_compute(move || match is_parquet {
            true => parse_parquet_actions(bytes, &detail).map_err(Error::failed),
            false if bytes.trim_ascii().is_empty() => Err(Error::failed("it is empty")),
            false => Action::parse(&bytes, &detail),
        });
        parsed.await.map_err(|error| ErrorKind::Damaged.with_cause(error).context(format!("cannot read {file}")))
    }

    /// A checkpoint's actions, and the sidecar files that hold some of them.
    pub async fn read_checkpoint(&self, version: u64) -> Result<(Vec<Action>, Vec<Location>)> {
        let mut actions: Vec<Action> =
            try_join_all(self.checkpoints[&version].iter().map(|part| self.read_actions(part)))
                .await?
                .into_iter()
                .flatten()
                .collect();
        // Sidecars are always in the table's own log, regardless of the directory in an absolute path.
        let to_relative_path = |path: &str| {
            if is_absolute(path) { path.rsplit('/').next().unwrap_or_default().to_owned() } else { path.to_owned() }
        };
        let sidecars = actions
            .iter()
            .filter_map(|action| action.sidecar.as_ref())
            .map(|sidecar| resolve_path(&self.directory.join("_sidecars"), &to_relative_path(&sidecar.path)));
        let sidecars: Vec<Location> = sidecars.collect::<Result<_>>()?;
        actions.extend(
            try_join_all(sidecars.iter().map(|sidecar| self.read_actions(sidecar))).await?.into_iter().flatten(),
        );
        Ok((actions, sidecars))
    }
}

/// Converts to JSON first, so that there is only one action parser.
pub fn parse_parquet_actions(
    bytes: Bytes,
    detail: &ActionDetail,
) -> Result<Vec<Action>, Box<dyn std::error::Error + Send + Sync>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
    let is_projected = |path: &[String]| match (path[0].as_str(), path.get(1).map(String::as_str), detail) {
        // `stats_parsed` duplicates `stats`, and only its row count is needed.
        (_, Some("stats_parsed"), ActionDetail::RowCounts | ActionDetail::Full(_)) => path[2..] == ["numRecords"],
        (_, Some(field), _) if field.ends_with("_parsed") => false,
        ("add", Some("stats"), ActionDetail::RowCounts) | ("add", _, ActionDetail::Full(_)) => true,
        ("add" | "remove", Some(field), _) => matches!(field, "path" | "size" | "deletionTimestamp" | "deletionVector"),
        _ => true,
    };
    let leaves = reader
        .parquet_schema()
        .columns()
        .iter()
        .enumerate()
        .filter(|(_, column)| is_projected(column.path().parts()))
        .map(|(index, _)| index);
    let mask = ProjectionMask::leaves(reader.parquet_schema(), leaves);
    let mut actions = Vec::new();
    for batch in reader.with_projection(mask).build()? {
        let batch = batch?;
        // Most batches have only one kind of action.
        let kinds: Vec<usize> =
            (0..batch.num_columns()).filter(|index| batch.column(*index).null_count() < batch.num_rows()).collect();
        // A null partition value must stay in its map.
        let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        writer.write(&batch.project(&kinds)?)?;
        actions.extend(Action::parse(&writer.into_inner(), detail)?);
    }
    Ok(actions)
}
