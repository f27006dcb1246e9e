//! The audit log.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{AuditRecord, Caller, Clock, Error, OperationStatus, Outcome, Result};
use crate::state::State;

/// Lists the audit log, newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ListAudit {
    pub after: Option<String>,
    pub limit: Option<u32>,
}

/// What the log says about a change that succeeded.
pub trait AuditDetail {
    fn describe(&self) -> String;
}

impl AuditDetail for Outcome {
    fn describe(&self) -> String {
        self.message.clone()
    }
}

impl AuditDetail for () {
    fn describe(&self) -> String {
        String::new()
    }
}

/// One page of a listing.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    #[schema(inline)]
    pub items: Vec<T>,
    /// Pass it as `after` to get the next page; absent on the last one.
    pub next: Option<String>,
}

/// The default number of items in a page.
pub const PAGE_SIZE: u32 = 5_000;

/// Records every change and every refusal.
pub struct AuditLog {
    pub state: Arc<State>,
    pub clock: Clock,
    pub read_only: bool,
}

impl AuditLog {
    pub async fn list_records(&self, request: ListAudit) -> Result<Page<AuditRecord>> {
        let limit = request.limit.unwrap_or(PAGE_SIZE).clamp(1, PAGE_SIZE);
        let items = self.state.list_audit_records(request.after.as_deref(), limit).await?;
        Ok(Page { next: items.last().filter(|_| items.len() == limit as usize).map(|last| last.id.clone()), items })
    }

    /// A write failure is only logged, since the change has already happened.
    pub async fn append_record(&self, actor: &str, action: &str, subject: &str, status: OperationStatus, detail: &str) {
        let [actor, action, subject, detail] = [actor, action, subject, detail].map(str::to_owned);
        let record = AuditRecord {
            id: uuid::Uuid::now_v7().simple().to_string(),
            at: self.clock.now(),
            actor,
            action,
            subject,
            status,
            detail,
        };
        if !self.read_only
            && let Err(error) = self.state.insert_audit_record(&record).await
        {
            tracing::error!(%error, ?record, "cannot write the audit log");
        }
    }

    /// Runs a change and records how it ended.
    pub async fn run_audited<T: AuditDetail>(
        &self,
        caller: &Caller,
        action: &str,
        subject: &str,
        change: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if self.read_only {
            return Err(build_read_only_error());
        }
        let result = change.await;
        let (status, detail) = result.as_ref().map_or_else(
            |error| (get_error_status(error), error.message.clone()),
            |output| (OperationStatus::Done, output.describe()),
        );
        self.append_record(&caller.actor(), action, subject, status, &detail).await;
        result
    }

    /// Runs a read, which is recorded only if it is refused.
    pub async fn audit_refusal<T>(
        &self,
        caller: &Caller,
        action: &str,
        subject: &str,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = read.await;
        if let Some(message) = result.as_ref().err().filter(|error| error.kind.is_refusal()).map(Error::to_string) {
            self.append_record(&caller.actor(), action, subject, OperationStatus::Refused, &message).await;
        }
        result
    }
}

pub fn get_error_status(error: &Error) -> OperationStatus {
    if error.kind.is_refusal() { OperationStatus::Refused } else { OperationStatus::Failed }
}

pub fn build_read_only_error() -> Error {
    Error::refused("lakebin runs with --read-only, so nothing was changed")
}
