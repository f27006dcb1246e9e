//! Authentication and authorization.

mod authorizer;
mod users;

pub(super) use authorizer::Authorizer;
pub(super) use users::Users;
pub use users::{AddUser, GrantAccess, ListUsers, RemoveUser, ReplaceToken, RevokeAccess, is_own_token};
