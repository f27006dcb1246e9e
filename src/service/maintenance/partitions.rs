//! Drops whole partitions into the bin.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{Caller, Clock, Entry, EntryKind, Error, ErrorKind, Name, Outcome, Plan, Result, Role, text};
use crate::format::{Filter, Partition};
use crate::service::recycle_bin::{CleanupEntries, DropAction, DropMode, DropPolicy, DroppedPartitions, FileRetainer};
use crate::service::registry::{LoadedTable, TableLoader};
use crate::service::tables::{Source, TableOpener};

/// Removes whole partitions in one commit.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DropPartition {
    pub name: Name,
    /// Pairs of a column or partition field and a value. All must hold.
    #[schema(value_type = Vec<Vec<String>>)]
    pub filter: Filter,
    /// Bypass the bin and free the files now.
    #[serde(default)]
    pub purge: bool,
}

impl DropPartition {
    fn describe_filter(&self) -> String {
        self.filter.iter().map(|(column, value)| format!("{column}={value}")).collect::<Vec<_>>().join("/")
    }
}

/// What planning a partition drop passes to applying it.
pub struct PreparedPartitionDrop {
    live: LoadedTable,
    partition: Box<dyn Partition>,
    action: DropAction,
}

/// Plans and commits the removal of partitions.
pub struct PartitionDropper {
    pub clock: Clock,
    pub loader: Arc<TableLoader>,
    pub opener: Arc<TableOpener>,
    pub retainer: Arc<FileRetainer>,
    pub drop_policy: Arc<DropPolicy>,
    pub cleanup_entries: Arc<CleanupEntries>,
    pub dropped_partitions: Arc<DroppedPartitions>,
}

impl PartitionDropper {
    pub async fn plan_partition_drop(
        &self,
        caller: &Caller,
        request: &DropPartition,
    ) -> Result<(Plan, PreparedPartitionDrop)> {
        let name = &request.name;
        let description = request.describe_filter();
        let live = self.loader.load_authorized(caller, name, Some(EntryKind::Table), Role::Edit).await?;
        live.refuse_if_frozen()?;
        let action = self
            .drop_policy
            .get_drop_action(
                caller,
                name,
                if request.purge { DropMode::Purge } else { DropMode::Normal },
                &live.info,
                &live.attributes,
            )
            .await?;
        if request.filter.is_empty() {
            return Err(Error::invalid("name the partition as COLUMN=VALUE"));
        }
        let partition = self
            .opener
            .open_source(caller, &Source::Table(name.clone()))
            .await?
            .table
            .select_partitions(&request.filter)
            .await?;
        let files = partition.list_files();
        if files.is_empty() {
            return Err(ErrorKind::NotFound.with_message(format!("{name} has no files in {description}")));
        }
        let mut plan = Plan::new(format!("Drop {description} from {name}"));
        let rows = partition
            .get_row_count()
            .map(|rows| format!(" with {}", text::format_count(rows, "row")))
            .unwrap_or_default();
        plan.add_note(format!("One commit removes {}{rows}.", partition.get_total_size()));
        match &action {
            DropAction::Bin(period) => plan.add_note(format!("They can be recovered for {}.", period.to_long_string())),
            DropAction::Purge { because: reason } => {
                plan.add_note(format!("{reason}, so this is immediate and permanent."));
                self.dropped_partitions.describe_freeing(&mut plan, &live, &files, None).await?;
            }
            DropAction::Unregister => {}
        }
        plan.notes.extend(live.describe_stale_formats());
        plan.include_files_in_digest(&files);
        plan.deletes_in.push((name.catalog().to_owned(), live.info.location.clone()));
        plan.size = partition.get_total_size();
        plan.permanent = matches!(action, DropAction::Purge { .. });
        Ok((plan, PreparedPartitionDrop { live, partition, action }))
    }

    pub async fn apply_partition_drop(
        &self,
        caller: &Caller,
        request: DropPartition,
        PreparedPartitionDrop { live, partition, action }: PreparedPartitionDrop,
    ) -> Result<Outcome> {
        let entry = self
            .cleanup_entries
            .build_partial_entry(caller, &live, EntryKind::Partition, request.describe_filter(), Vec::new())
            .await?;
        let entry =
            Entry { size: partition.get_total_size(), purge: matches!(action, DropAction::Purge { .. }), ..entry };
        let id = entry.id.clone();
        let directory = entry.get_extract_directory();
        let prepare = async {
            partition
                .detach(&id, &directory, self.clock.now())
                .await
                .map(|(commit, detached_metadata)| (Some(commit), Some(detached_metadata)))
        };
        let entry = self.cleanup_entries.insert_partial_entry(caller, entry, &live, prepare).await?;

        let job = self.retainer.start_entry_jobs(caller, std::slice::from_ref(&entry)).await?;
        let dropped = format!("{} of {}", request.describe_filter(), request.name);
        Ok(match action {
            DropAction::Bin(period) => Outcome {
                entry: Some(id.clone()),
                ..Outcome::new(format!(
                    "{dropped} is in the bin for {}; `lakebin bin recover {id}` brings it back.",
                    period.to_long_string()
                ))
            },
            _ => Outcome { job, ..Outcome::new(format!("Dropped {dropped}, and deleting its files.")) },
        })
    }
}
