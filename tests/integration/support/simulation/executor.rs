//! Executes a `Step` on a `TestLake`.

use chrono::TimeDelta;
use lakebin::domain::{Access, Caller, Clock, Confirmation, Error, OperationStatus, Outcome, Period, Result};
use lakebin::service::api::{CycleMode, Destructive};
use lakebin::service::backup::{CreateBackup, PruneBackup, RestoreBackup};
use lakebin::service::jobs::ShowJob;
use lakebin::service::recycle_bin::{Configure, DropDatabase, DropMode, Hold, Recover, Rename};
use lakebin::service::tables::Unprotect;
use lakebin::service::undo::Restore;
use lakebin::service::{Options, Service, Session};
use serde_json::json;

use super::database::build_outage_sql;
use super::model::{Model, get_unconfigured_name};
use super::position_deletes::write_position_delete;
use super::step::Step;
use super::store::to_location;
use super::{direct_access, engines};
use crate::support::*;

/// Executes `step` and waits for its jobs. `model` supplies ids and names, and no expected result.
pub async fn execute_step(lake: &TestLake, session: &Session, model: &Model, step: &Step) -> Result<()> {
    let result = Box::pin(dispatch_step(lake, session, model, step)).await;
    session.service.wait_for_tasks().await;
    result
}

async fn dispatch_step(lake: &TestLake, session: &Session, model: &Model, step: &Step) -> Result<()> {
    let get_entry_id = |entry: &usize| model.bin[entry].id.clone();
    match step {
        Step::Create { name, directory, format_version } => {
            engines::create_table(lake, name, directory, *format_version).await
        }
        Step::Write { table, id, day, mode } => engines::write_row(lake, session, table, (*id, *day), mode).await,
        Step::Checkpoint(table) => engines::write_checkpoint(lake, table),
        Step::Rename(from, to) => {
            session.run_change(Rename { name: parse_name(from), new_name: parse_name(to), kind: None }).await.map(drop)
        }
        Step::Drop(table) => apply_request(session, build_drop_request(table, DropMode::Normal)).await,
        Step::Purge(table) => apply_and_check_job(session, build_drop_request(table, DropMode::Purge)).await,
        Step::DropPartition(table, day) => {
            apply_request(session, build_partition_request(table, &format!("day={day}"))).await
        }
        Step::CleanOrphans(table) => apply_request(session, build_orphans_request(table)).await,
        Step::CleanSnapshots(table) => apply_request(session, build_expiry_request(table, "1d")).await,
        Step::Restore(table, version) => {
            let version = &model.tables[model.find_live_table(table).unwrap()].versions[*version].id;
            apply_request(session, Restore { recover_files: true, ..build_restore_request(table, version) }).await
        }
        Step::Recover(entry, new_name) => session
            .run_change(Recover {
                new_name: new_name.as_deref().map(parse_name),
                ..build_recover_request(&get_entry_id(entry))
            })
            .await
            .map(drop),
        Step::Delete(entry) => apply_and_check_job(session, build_delete_request(&get_entry_id(entry))).await,
        Step::Hold(entry, on) => session.run_change(Hold { entry: get_entry_id(entry), on: *on }).await.map(drop),
        Step::BackUp { table, history } => {
            let target = parse_name(&model.get_backup_name(model.find_live_table(table).unwrap()));
            let request = CreateBackup { name: parse_name(table), target, history: *history, repair: false };
            check_job_result(session, session.run_change(request).await?).await
        }
        Step::RestoreBackup { table_index, name: new_name, history } => {
            let backup = parse_name(&model.get_backup_name(*table_index));
            let new_name = Some(parse_name(new_name));
            let request = RestoreBackup { name: backup, new_name, at: None, history: *history };
            check_job_result(session, session.run_change(request).await?).await
        }
        Step::SetRetentionDays(days) => {
            for catalog in ["prod", "lake"] {
                let retention = Some(Period::days((*days).into()));
                apply_request(session, Configure { catalog: catalog.into(), retention, ..Configure::default() })
                    .await?;
                session.service.wait_for_tasks().await;
            }
            Ok(())
        }
        Step::AdvanceDays(days) => {
            lake.advance_clock(&format!("{days}d"));
            session.service.run_cycle(CycleMode::Server).await
        }
        Step::SkewClock => {
            let skewed = open_skewed_session(lake, TimeDelta::days(3650)).await?;
            // A sync could write an audit row, and every later entry would be dated after that row.
            let result = skewed.service.run_cycle(CycleMode::Console).await;
            skewed.service.wait_for_tasks().await;
            result
        }
        Step::WithClockBehind(step) => {
            // lakebin dates an entry no earlier than the last change in the audit log.
            lake.create_user(&generate_user_name(), &[]).await;
            let skewed = open_skewed_session(lake, TimeDelta::days(-30)).await?;
            Box::pin(execute_step(lake, &skewed, model, step)).await
        }
        Step::SetOutage(is_offline) => {
            lake.execute_sql("other.db", build_outage_sql(*is_offline)).await;
            Ok(())
        }
        Step::DeleteRow(table, id) => {
            engines::commit_updates(session, table, write_position_delete(lake, table, *id).await).await
        }
        Step::AppendInUnconfiguredCatalog { table, id } => {
            let metadata = engines::write_unregistered_append(lake, table, *id).await?;
            direct_access::insert_registration(lake, &get_unconfigured_name(*id), &metadata).await;
            Ok(())
        }
        Step::PruneBackup { table_index } => {
            apply_request(session, PruneBackup { name: parse_name(&model.get_backup_name(*table_index)), keep: 1 })
                .await
        }
        Step::SetLocation { table, directory } => {
            let update = json!({"action": "set-location", "location": to_location(lake, &lake.root.join(directory)).to_string()});
            engines::commit_updates(session, table, json!([update])).await
        }
        Step::Replace(table) => {
            engines::commit_updates(session, table, json!([{"action": "remove-snapshot-ref", "ref-name": "main"}]))
                .await
        }
        Step::RemoveBranches(table) => engines::remove_branches(lake, session, table).await,
        Step::DropDatabase(table) => {
            apply_request(session, DropDatabase { name: parse_name(table).parent(), cascade: true }).await
        }
        Step::RecoverDatabase(name) if model.dropped_databases[name].is_expired => {
            lake.create_database(name).await;
            Ok(())
        }
        Step::RecoverDatabase(name) => {
            let entry = lake.list_entries().await.into_iter().find(|entry| entry.name == parse_name(name));
            let entry = entry.ok_or_else(|| Error::failed(format!("the bin has no entry for {name}")))?;
            let outcome = session.run_change(build_recover_request(entry.id.as_str())).await?;
            if outcome.job.is_some() { check_job_result(session, outcome).await } else { Ok(()) }
        }
        Step::EngineRemoveOrphans(table) => {
            direct_access::remove_orphan_files(lake, table, &model.shared_row_ids).await;
            Ok(())
        }
        Step::EngineExpireSnapshots(table) => {
            direct_access::expire_snapshots(lake, table, &model.shared_row_ids).await;
            Ok(())
        }
        Step::RegisterDuplicate { table, name, commits_ago } => {
            direct_access::register_duplicate(lake, table, name, *commits_ago).await;
            Ok(())
        }
        Step::UnregisterDuplicate(name) => {
            direct_access::unregister_table(lake, name).await;
            Ok(())
        }
        Step::Unprotect(table) => session.run_change(Unprotect { name: parse_name(table) }).await.map(drop),
        Step::AsEditor(step) => {
            let table = &model.tables[model.find_target_table(step).unwrap()];
            let database = parse_name(&table.name).parent().to_string();
            let (editor, _) = lake.create_user(&generate_user_name(), &[(Access::Edit, &database)]).await;
            Box::pin(dispatch_step(lake, &editor, model, step)).await
        }
    }
}

fn generate_user_name() -> String {
    format!("user-{}", uuid::Uuid::new_v4().simple())
}

/// Opens a second service, whose clock differs by `skew` from that of `lake` and its bucket.
async fn open_skewed_session(lake: &TestLake, skew: TimeDelta) -> Result<Session> {
    let clock = Clock::default();
    clock.shift(lake.admin.service.clock().now() - clock.now() + skew);
    let service = Service::open(&lake.config, Options { clock, ..Options::default() }).await?;
    Ok(service.session(Caller::administrator("admin")))
}

async fn apply_request(session: &Session, request: impl Destructive) -> Result<()> {
    session.apply_plan(request, &Confirmation::Force).await.map(drop)
}

/// Applies a request that does all its work in a job, and returns the job's result.
async fn apply_and_check_job(session: &Session, request: impl Destructive) -> Result<()> {
    check_job_result(session, session.apply_plan(request, &Confirmation::Force).await?).await
}

async fn check_job_result(session: &Session, outcome: Outcome) -> Result<()> {
    session.service.wait_for_tasks().await;
    match session.run_query(ShowJob { id: outcome.job.unwrap(), skip: 0 }).await?.results.pop() {
        Some(result) if result.status == OperationStatus::Done => Ok(()),
        other => Err(Error::failed(format!("the job ended with {other:?}"))),
    }
}
