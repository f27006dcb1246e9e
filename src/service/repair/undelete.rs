//! Repairs a table from its bucket's old versions.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::undelete_target::{Registration, UndeleteTargetFinder};
use crate::catalog::Pointer;
use crate::domain::{
    Caller, Effect, EntryKind, Error, ErrorKind, Hint, JobKind, Label, Location, Message, Name, Note, Outcome, Plan,
    PlanItem, PlanTitle, Progress, Reason, Result, ResultExt, Time,
};
use crate::service::backup::BackupFinder;
use crate::service::catalogs::Catalogs;
use crate::service::files::{UndeletePlan, UndeleteTarget, plan_undelete_files};
use crate::service::jobs::{ItemOutput, JobContext, JobRequest, JobRunner};
use crate::service::recycle_bin::{DetectedDrops, EntryChecker, EntryStateMachine};
use crate::service::registry::{EntryFinder, Freshness, TableRegistry, write_receipt};
use crate::service::tables::{Databases, Source};
use crate::service::undo::{HistoryReader, ShowHistory};
use crate::storage::DeletedObject;
use crate::storage::provider::MissingPath;
use crate::{format, storage};

const MAX_PLAN_ITEMS: usize = 200;

/// Brings back, from a bucket's old versions, exactly the deleted files that a table needs.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Undelete {
    /// A live table, an entry's name or id, or a table that an engine has purged.
    pub name: Name,
    /// Only files that were deleted from then on. By default, from when the first needed file was.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Time>,
    /// The directory of a purged Iceberg table, if it is not where its name suggests.
    pub location: Option<Location>,
}

impl JobRequest for Undelete {
    const KIND: JobKind = JobKind::Undelete;
}

/// What applying an undelete's plan does.
pub enum PreparedUndelete {
    StartJob,
    /// There is nothing that lakebin can undelete.
    Report(Note),
}

/// Plans and runs undeletes.
pub struct Undeleter {
    pub catalogs: Arc<Catalogs>,
    pub jobs: Arc<JobRunner>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub databases: Arc<Databases>,
    pub state_machine: Arc<EntryStateMachine>,
    pub checker: Arc<EntryChecker>,
    pub detected_drops: Arc<DetectedDrops>,
    pub history_reader: Arc<HistoryReader>,
    pub backup_finder: Arc<BackupFinder>,
    pub target_finder: Arc<UndeleteTargetFinder>,
}

impl Undeleter {
    pub async fn plan_undelete(&self, caller: &Caller, request: &Undelete) -> Result<(Plan, PreparedUndelete)> {
        let (name, registration, undelete_plan) = self.plan_request_files(caller, request).await?;
        let mut plan = Plan::new(PlanTitle::Undelete { name: name.clone(), file_count: undelete_plan.size().files });
        let lost = undelete_plan.lost.iter().cloned().map(|file| {
            if format::is_path_based(&file) { MissingPath::DirectoryContents(file) } else { MissingPath::Path(file) }
        });
        plan.commands = self.catalogs.get(name.catalog())?.storage.build_undelete_commands(lost.collect()).await?;
        if !plan.commands.is_empty() {
            let note = Note::RunUndeleteCommands { name: name.clone(), file_count: undelete_plan.lost.len() as u64 };
            plan.add_note(note.clone());
            return Ok((Plan { needs_no_confirmation: true, ..plan }, PreparedUndelete::Report(note)));
        }
        let has_work = undelete_plan.size().files > 0
            || (matches!(registration, Registration::Unregistered) && undelete_plan.lost.is_empty());
        if !has_work {
            self.refuse_if_lost(&name, &undelete_plan).await?;
        }
        plan.notes.extend(
            undelete_plan
                .lost
                .first()
                .map(|file| Note::FilesLost { file: file.clone(), file_count: undelete_plan.lost.len() as u64 }),
        );
        plan.notes.extend(
            (undelete_plan.older_file_count > 0)
                .then(|| Note::OlderFilesStayDeleted { file_count: undelete_plan.older_file_count }),
        );
        plan.notes.extend(undelete_plan.earlier_table.map(|at| Note::EarlierTableStaysDeleted { time: at }));
        if let Some(DeletedObject { file, .. }) = undelete_plan.files().last()
            && let Ok(settings) = self.catalogs.get(name.catalog())?.storage.fetch_bucket_settings(&file.location).await
            && let Some(Ok(rules)) = settings.lifecycle
            && let Some(rule) =
                rules.iter().find(|rule| rule.expires_after.is_some() && file.location.key().starts_with(&rule.prefix))
        {
            plan.add_note(Note::LifecycleRuleMayDelete { rule: rule.name.to_string() });
        }
        plan.notes.extend(
            matches!(registration, Registration::Unregistered).then(|| Note::RegisteredAgain { name: name.clone() }),
        );
        let build_item = |deleted: &DeletedObject| {
            let name = deleted.file.location.key().to_owned();
            let detail = Label::DeletedAt { time: deleted.deleted_at };
            PlanItem { id: String::new(), name, detail, size: deleted.file.size() }
        };
        plan.items = undelete_plan.files().take(MAX_PLAN_ITEMS).map(build_item).collect();
        plan.include_files_in_digest(undelete_plan.files().map(|deleted| &deleted.file.location));
        plan.size = undelete_plan.size();
        plan.needs_no_confirmation = !has_work;
        if has_work {
            return Ok((plan, PreparedUndelete::StartJob));
        }
        let source = if let Registration::Entry(entry) = registration {
            Source::Entry(entry.id.to_string())
        } else {
            Source::Table(name.clone())
        };
        // A view has no history.
        let history = self
            .history_reader
            .get_history(caller, ShowHistory { source: source.clone() })
            .await
            .ignore_kind(ErrorKind::Invalid)?;
        let message = match history.and_then(|history| history.summarize_lost_versions(&source)) {
            Some(lost) => Note::CurrentVersionComplete { name: name.clone(), lost: lost.clone() },
            None => Note::TableComplete { name: name.clone() },
        };
        plan.add_note(message.clone());
        Ok((plan, PreparedUndelete::Report(message)))
    }

    pub async fn apply_undelete(
        &self,
        caller: &Caller,
        request: Undelete,
        prepared: PreparedUndelete,
    ) -> Result<Outcome> {
        if let PreparedUndelete::Report(note) = prepared {
            return Ok(Outcome::new(note));
        }
        let outcome = Outcome::new(Effect::Undeleting { name: request.name.clone() });
        Ok(Outcome { job: self.jobs.start_request_job(caller, &[request]).await?, ..outcome })
    }

    async fn plan_request_files(
        &self,
        caller: &Caller,
        request: &Undelete,
    ) -> Result<(Name, Registration, UndeletePlan)> {
        let (name, registration, target) = self.target_finder.find_undelete_target(caller, request).await?;
        let undelete_plan = plan_undelete_files(
            &self.catalogs.get(name.catalog())?.storage,
            &UndeleteTarget { since: request.since, ..target },
        )
        .await?;
        Ok((name, registration, undelete_plan))
    }

    pub async fn run_undelete(&self, caller: &Caller, request: &Undelete, job: &mut JobContext) -> Result<ItemOutput> {
        let (name, registration, target) = self.target_finder.find_undelete_target(caller, request).await?;
        let mut locked_entry = if let Registration::Entry(entry) = &registration {
            Some(self.state_machine.lock_intact_entry(&entry.id).await?)
        } else {
            None
        };
        let handle = self.catalogs.get(name.catalog())?;
        let undeleted_count = AtomicU64::new(0);
        let target = UndeleteTarget { since: request.since, ..target };
        let undelete_plan = plan_undelete_files(&handle.storage, &target).await?;
        let undelete = async {
            for batch in undelete_plan.groups.iter().flat_map(|group| group.chunks(1_000)) {
                handle.storage.undelete_files(batch).await?;
                undeleted_count.fetch_add(batch.len() as u64, Relaxed);
            }
            Ok(())
        };
        job.run_cancellable(undelete, || Progress::Files {
            name: name.clone(),
            done_count: undeleted_count.load(Relaxed),
            total_count: undelete_plan.size().files,
        })
        .await?;
        let mut message = Message::from(Effect::Undeleted { size: undelete_plan.size() });
        if let Some((entry, _lock)) = &mut locked_entry {
            write_receipt(&handle.storage, entry).await?;
            // If databases are directories, the table's database was deleted too.
            if handle.catalog.resolve_metadata_location(&name)?.is_some()
                && self.entries.find_database_entry(entry).await?.is_none()
            {
                self.databases.ensure_database(caller, &name.parent()).await?;
            }

            if entry.detected_drop().is_some() {
                self.detected_drops.check_recoverability(entry).await?
            } else {
                drop(self.checker.measure_entry(entry).await?)
            }
            message.append(Hint::RecoverTable { id: entry.id.clone() });
        }
        if let (Registration::Unregistered, Some(uuid)) = (registration, &undelete_plan.uuid) {
            if let Some(other) = self
                .registry
                .find_duplicate_registration(
                    uuid,
                    &target.metadata,
                    &[target.metadata.parent()],
                    Some(&name),
                    Freshness::Current,
                )
                .await?
            {
                return Err(Error::refused(Reason::LiveUnderOtherName { other: other.clone() }).with_details(message));
            }
            self.databases.ensure_database(caller, &name.parent()).await?;
            handle.catalog.create_table(&Pointer::new(&name, EntryKind::Table, &target.metadata)).await?;
            self.registry.record_table_named(&name).await;
            message.append(Effect::LiveAgain { name: name.clone() });
        }
        self.refuse_if_lost(&name, &undelete_plan).await.map_err(|error| error.with_details(message.clone()))?;
        Ok(ItemOutput { size: undelete_plan.size(), message })
    }

    async fn refuse_if_lost(&self, name: &Name, undelete_plan: &UndeletePlan) -> Result<()> {
        let Some(file) = undelete_plan.lost.first() else { return Ok(()) };
        let error = ErrorKind::FilesMissing.with_cause(Reason::CannotUndelete {
            name: name.clone(),
            file_count: undelete_plan.lost.len() as u64,
            file: file.clone(),
            is_on_bucket: storage::get_capabilities(file).has_buckets,
        });
        Err(self
            .backup_finder
            .list_backup_remedies(name, undelete_plan.uuid.as_ref(), &undelete_plan.lost)
            .await?
            .into_iter()
            .fold(error, Error::with_note))
    }
}
