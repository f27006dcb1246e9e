//! Users, roles, grants and audit records.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Entry, Error, ExternalReason, Label, Name, Privilege, Reason, Result, Time};

static SYSTEM: std::sync::LazyLock<Caller> = std::sync::LazyLock::new(|| Caller::administrator("lakebin"));

/// The privilege level that an operation requires. Each role includes the preceding ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// Any authenticated user. Responses are filtered by the user's grants.
    User,
    Read,
    Edit,
    Admin,
}

/// The access level of a grant on one database.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Access {
    Read,
    Edit,
}

/// A user's access to one database. It is bound to `database_id`, not to the name.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub database: Name,
    pub database_id: String,
    pub access: Access,
    /// Its database exists neither in the catalog nor in the bin. Only `user.list` checks that.
    #[serde(default)]
    pub stale: bool,
}

/// A user and their grants.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub name: String,
    pub admin: bool,
    pub grants: Vec<Grant>,
}

/// The authenticated principal of a request.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Caller {
    #[serde(flatten)]
    pub user: User,
    /// The OS user who acts as this user in-process.
    pub via: Option<String>,
    /// The REST catalog that authenticated this caller and authorizes their requests to it instead of lakebin.
    #[serde(skip)]
    pub authorizing_catalog: Option<String>,
}

impl Caller {
    pub fn administrator(name: impl Into<String>) -> Self {
        Self::new(User { name: name.into(), admin: true, grants: Vec::new() })
    }

    pub fn new(user: User) -> Self {
        Self { user, via: None, authorizing_catalog: None }
    }

    pub fn from_upstream(catalog: &str, name: &str) -> Self {
        let user = User { name: name.into(), admin: false, grants: Vec::new() };
        Self { user, via: Some(format!("the catalog {catalog}")), authorizing_catalog: Some(catalog.into()) }
    }

    /// The administrator as whom lakebin does its background work.
    pub fn system() -> &'static Self {
        &SYSTEM
    }

    pub fn get_entry_role(&self, entry: &Entry) -> Role {
        self.get_role(entry.name.catalog(), &entry.database_id)
    }

    /// Fails unless the caller's `granted` role on `subject` includes the `required` one.
    pub fn require_role(&self, granted: Role, required: Role, subject: Label) -> Result<()> {
        if granted >= required {
            return Ok(());
        }
        Err(Error::forbidden(Reason::MissingRole { user: self.user.name.clone(), required, subject }))
    }

    pub fn require_admin(&self, privilege: Privilege) -> Result<()> {
        if self.is_admin() {
            return Ok(());
        }
        Err(Error::forbidden(Reason::NotAdministrator { user: self.user.name.clone(), privilege }))
    }

    /// The cause of a failure may name tables that the caller cannot see.
    pub fn redact_error(&self, cause: Option<String>) -> Option<String> {
        cause.map(|cause| if self.is_admin() { cause } else { Label::RedactedError.to_string() })
    }

    /// Why a table is external, without the name of a duplicate registration that the caller may not see.
    pub fn redact_reason(&self, reason: &ExternalReason) -> ExternalReason {
        match reason {
            ExternalReason::AlsoRegisteredAs(_) if !self.is_admin() => ExternalReason::AlsoRegistered,
            reason => reason.clone(),
        }
    }

    pub fn is_admin(&self) -> bool {
        self.user.admin
    }

    pub fn get_role(&self, catalog: &str, database_id: &str) -> Role {
        if self.is_admin() {
            return Role::Admin;
        }
        if self.authorizing_catalog.as_deref() == Some(catalog) {
            return Role::Edit;
        }
        let grants = self.user.grants.iter();
        let roles = grants.filter(|grant| grant.database.catalog() == catalog && grant.database_id == database_id).map(
            |grant| match grant.access {
                Access::Read => Role::Read,
                Access::Edit => Role::Edit,
            },
        );
        roles.max().unwrap_or(Role::User)
    }

    /// The highest role on any database.
    pub fn get_highest_role(&self) -> Role {
        let granted = self.user.grants.iter().map(|grant| self.get_role(grant.database.catalog(), &grant.database_id));
        granted.fold(self.get_role(self.authorizing_catalog.as_deref().unwrap_or_default(), ""), Role::max)
    }

    pub fn can_see_catalog(&self, catalog: &str) -> bool {
        self.get_role(catalog, "") > Role::User
            || self.user.grants.iter().any(|grant| grant.database.catalog() == catalog)
    }

    /// The name that the audit log records.
    pub fn actor(&self) -> String {
        match &self.via {
            Some(via) => format!("{} (via {via})", self.user.name),
            None => self.user.name.clone(),
        }
    }
}

/// The result of an operation or job item.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OperationStatus {
    Done,
    Refused,
    Failed,
}

/// One record of the audit log.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct AuditRecord {
    /// Sorts in insertion order.
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    pub actor: String,
    pub action: String,
    pub subject: String,
    #[serde(rename = "verdict")]
    pub status: OperationStatus,
    pub detail: String,
}
