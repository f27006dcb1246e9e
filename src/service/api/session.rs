//! Authorizes, runs and audits the operations of one caller.

use std::sync::Arc;

use super::components::Components;
use super::engine::EngineApi;
use super::operation::{Change, Destructive, Operation, Query};
use super::service::Service;
use crate::domain::{Caller, Confirmation, Label, Outcome, Plan, Privilege, Result, Role, StorageIdentity};
use crate::service::catalogs::Catalogs;

/// The service as one caller may use it.
///
/// An operation's future holds all of its steps, so each is boxed.
#[derive(Clone)]
pub struct Session {
    pub service: Service,
    pub caller: Caller,
    pub(super) components: Arc<Components>,
}

impl Session {
    pub async fn run_query<Q: Query>(&self, query: Q) -> Result<Q::Response> {
        self.components
            .audit_log
            .audit_refusal(&self.caller, Q::NAME, &query.subject(), async {
                self.check_admin_role::<Q>()?;
                Box::pin(query.run(self)).await
            })
            .await
    }

    pub async fn run_change<C: Change>(&self, change: C) -> Result<Outcome> {
        self.components
            .audit_log
            .run_audited(&self.caller, C::NAME, &change.subject(), async {
                self.check_admin_role::<C>()?;
                Box::pin(change.run(self)).await
            })
            .await
    }

    pub async fn create_plan<D: Destructive>(&self, request: D) -> Result<Plan> {
        self.components
            .audit_log
            .audit_refusal(&self.caller, D::NAME, &request.subject(), async {
                self.check_admin_role::<D>()?;
                let mut plan = Box::pin(request.plan(self)).await?.0.with_digest();
                if plan.permanent {
                    plan.notes
                        .extend(self.components.protection_reporter.describe_retained_versions(&plan.deletes_in).await);
                }
                Ok(plan)
            })
            .await
    }

    pub async fn apply_plan<D: Destructive>(&self, request: D, confirmation: &Confirmation) -> Result<Outcome> {
        self.components
            .audit_log
            .run_audited(&self.caller, D::NAME, &request.subject(), async {
                self.check_admin_role::<D>()?;
                let (plan, prepared) = Box::pin(request.plan(self)).await?;
                let plan = plan.with_digest();
                plan.check_confirmation(confirmation)?;
                let outcome = Box::pin(request.apply(prepared, self)).await?;
                Ok(Outcome { size: plan.size, locations: plan.locations, commands: plan.commands, ..outcome })
            })
            .await
    }

    /// Refuses a caller who can never run `O`. It needs no request, so the server calls it before it parses one.
    pub async fn authorize_operation<O: Operation>(&self) -> Result<()> {
        self.components
            .audit_log
            .audit_refusal(&self.caller, O::NAME, "", async {
                self.check_admin_role::<O>()?;
                self.caller.require_role(self.caller.get_highest_role(), O::ROLE, Label::AnyDatabase)
            })
            .await
    }

    fn check_admin_role<O: Operation>(&self) -> Result<()> {
        match O::ROLE {
            Role::Admin => self.caller.require_admin(Privilege::RunOperation { operation: O::NAME.into() }),
            _ => Ok(()),
        }
    }

    /// The session for one request of an engine to `catalog`.
    pub fn with_engine_token(self, catalog: &str, token: &str, delegation: Option<&str>) -> Self {
        let token = self.caller.authorizing_catalog.as_ref().map(|_| token);
        self.components
            .catalogs
            .with_engine_token(catalog, token, delegation)
            .map(|catalogs| self.with_catalogs(catalogs))
            .unwrap_or(self)
    }

    /// The session for namespace changes. If an upstream catalog authorizes the caller, lakebin's role check is
    /// skipped.
    pub fn to_namespace_session(&self) -> Self {
        let mut session = self.clone();
        session.caller.user.admin |= self.caller.authorizing_catalog.is_some();
        session
    }

    pub(super) fn with_identity(&self, catalog: &str, identity: Option<&StorageIdentity>) -> Result<Self> {
        let Some(identity) = identity else { return self.components.catalogs.get(catalog).map(|_| self.clone()) };
        Ok(self.with_catalogs(self.components.catalogs.with_identity(catalog, identity)?))
    }

    fn with_catalogs(&self, catalogs: Catalogs) -> Self {
        Self { components: Arc::new(Components::new(self.service.shared(), catalogs)), ..self.clone() }
    }

    pub fn engine(&self) -> EngineApi<'_> {
        EngineApi { session: self, caller: &self.caller, components: &self.components }
    }
}
