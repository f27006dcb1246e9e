//! The three kinds of operation.

use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use super::session::Session;
use crate::domain::{Outcome, Plan, Result, Role};

/// A request or response type of the API.
pub trait Message: Serialize + DeserializeOwned + ToSchema + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + ToSchema + Send + Sync + 'static> Message for T {}

/// A request type in the list of operations, which implements this and one of the three kinds.
pub trait Operation: Message + Clone {
    const NAME: &str;
    /// `Admin` is enforced by the session. An operation on a database checks `Read` or `Edit` once it knows the database.
    const ROLE: Role;

    /// What the audit log records as its subject.
    fn subject(&self) -> String;
}

/// A read-only operation.
pub trait Query: Operation {
    type Response: Message;

    fn run(self, session: &Session) -> impl Future<Output = Result<Self::Response>> + Send;
}

/// An operation that changes state without losing data, and so needs no confirmation.
pub trait Change: Operation {
    fn run(self, session: &Session) -> impl Future<Output = Result<Outcome>> + Send;
}

/// An operation that can lose data. Applying it plans again, and proceeds only if that plan is the confirmed one.
pub trait Destructive: Operation {
    /// What `plan` passes to `apply`.
    type Prepared: Send;

    fn plan(&self, session: &Session) -> impl Future<Output = Result<(Plan, Self::Prepared)>> + Send;
    fn apply(self, prepared: Self::Prepared, session: &Session) -> impl Future<Output = Result<Outcome>> + Send;
}
