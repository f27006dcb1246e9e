//! Users, their tokens and their grants.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::authorizer::Authorizer;
use crate::domain::{Access, Caller, Error, ErrorKind, Grant, Name, Outcome, Result, Role, User};
use crate::service::catalogs::Catalogs;
use crate::state::{LockKey, State};

const TOKEN_PREFIX: &str = "lkb_";

/// Lists the users with their grants.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ListUsers {}

/// Adds a user and returns their token, which is stored only as a hash.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct AddUser {
    pub user: String,
    #[serde(default)]
    pub admin: bool,
}

/// Revokes a user's token and returns a new one.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ReplaceToken {
    pub user: String,
}

/// Removes a user with their token and grants.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RemoveUser {
    pub user: String,
}

/// Lets a user read or edit a database.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct GrantAccess {
    pub user: String,
    pub access: Access,
    pub database: Name,
}

/// Takes away a user's access to a database.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RevokeAccess {
    pub user: String,
    pub database: Name,
}

/// Manages users and grants, and authenticates callers.
pub struct Users {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub authorizer: Arc<Authorizer>,
}

impl Users {
    pub async fn list_users(&self, _request: ListUsers) -> Result<Vec<User>> {
        let mut users = self.state.list_users().await?;
        let mut is_stale = HashMap::new();
        for grant in users.iter_mut().flat_map(|user| &mut user.grants) {
            if !is_stale.contains_key(&grant.database_id) {
                is_stale.insert(grant.database_id.clone(), self.is_stale_grant(grant).await?);
            }
            grant.stale = is_stale[&grant.database_id];
        }
        Ok(users)
    }

    pub async fn add_user(&self, request: AddUser) -> Result<Outcome> {
        // Engines send `user:token`, so a colon would be ambiguous.
        if !(1..=128).contains(&request.user.chars().count())
            || request.user.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control())
        {
            return Err(Error::invalid("a user's name has 1 to 128 characters, and no colon or space"));
        }
        let token = generate_token();
        self.state.add_user(&request.user, request.admin, &hash_token(&token)).await?;
        let role = if request.admin { "administrator" } else { "user" };
        Ok(Outcome { token: Some(token), ..Outcome::new(format!("Added the {role} {}.", request.user)) })
    }

    pub async fn replace_token(&self, request: ReplaceToken) -> Result<Outcome> {
        let user = self.state.get_user(&request.user).await?;
        let token = generate_token();
        self.state.replace_token(&user.name, &hash_token(&token)).await?;
        Ok(Outcome { token: Some(token), ..Outcome::new(format!("The old token of {} no longer works.", user.name)) })
    }

    pub async fn remove_user(&self, caller: &Caller, request: RemoveUser) -> Result<Outcome> {
        let _lock = self.state.lock(LockKey::Users, "the list of users").await?;
        let user = self.state.get_user(&request.user).await?;
        let users = self.state.list_users().await?;
        // A local caller is an administrator without a user record, and can add one again.
        let is_last_admin = user.admin && users.iter().filter(|other| other.admin).count() == 1;
        if is_last_admin && caller.user.name == user.name {
            return Err(Error::refused(format!("{} is the last administrator; add another one first", user.name)));
        }
        self.state.remove_user(&user.name).await?;
        Ok(Outcome::new(format!("Removed {}; their token no longer works.", request.user)))
    }

    pub async fn grant_access(&self, caller: &Caller, request: GrantAccess) -> Result<Outcome> {
        let user = self.state.get_user(&request.user).await?;
        let database_id = self
            .catalogs
            .ensure_database_id(&self.authorizer.authorize_database(caller, &request.database, Role::Admin).await?)
            .await?;
        let message = format!("{} can {} {}.", user.name, request.access, request.database);
        for existing in user.grants.iter().filter(|existing| existing.database == request.database) {
            if self.is_stale_grant(existing).await? {
                self.state.remove_grant(&user.name, &existing.database_id).await?;
            }
        }
        let grant = Grant { database: request.database, database_id, access: request.access, stale: false };
        self.state.save_grant(&user.name, &grant).await?;
        Ok(Outcome::new(message))
    }

    pub async fn revoke_access(&self, request: RevokeAccess) -> Result<Outcome> {
        if !self.state.revoke_grants(&self.state.get_user(&request.user).await?.name, &request.database).await? {
            return Err(
                ErrorKind::NotFound.with_message(format!("{} has no grant on {}", request.user, request.database))
            );
        }
        Ok(Outcome::new(format!("{} no longer has access to {}.", request.user, request.database)))
    }

    /// A grant is stale if its database is gone and has no entries. It is not stale while its catalog is unreachable.
    async fn is_stale_grant(&self, grant: &Grant) -> Result<bool> {
        let Ok(database) = self.catalogs.find_database(&grant.database).await else { return Ok(false) };
        let is_live = database.is_some_and(|database| database.id() == Some(&grant.database_id));
        Ok(!is_live && self.state.list_database_entries(&grant.database_id).await?.is_empty())
    }

    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        let user = self.state.find_user_by_token(&hash_token(token)).await?;
        user.map(Caller::new)
            .ok_or_else(|| ErrorKind::Unauthenticated.with_message("the token is unknown or was revoked"))
    }

    /// A local caller can open the state database, and so is an administrator or the user `acting_as`.
    pub async fn get_local_caller(&self, acting_as: Option<&str>) -> Result<Caller> {
        let os_user = whoami::username().unwrap_or_else(|_| "unknown".into());
        Ok(match acting_as {
            Some(name) => Caller { via: Some(os_user), ..Caller::new(self.state.get_user(name).await?) },
            None => Caller::administrator(os_user),
        })
    }

    /// A caller that an identity provider has authenticated, with grants on the databases that now have the names in
    /// `access`.
    pub async fn build_external_caller(
        &self,
        name: String,
        admin: bool,
        access: Vec<(&Name, Access)>,
    ) -> Result<Caller> {
        let mut grants = Vec::new();
        for (name, access) in access {
            // A catalog that is down must not lock them out of the others.
            if let Ok(Some(database)) = self.catalogs.find_database(name).await {
                let database_id = self.catalogs.ensure_database_id(&database).await?;
                grants.push(Grant { database_id, database: database.name, access, stale: false });
            }
        }
        Ok(Caller::new(User { name, admin, grants }))
    }
}

fn generate_token() -> String {
    format!("{TOKEN_PREFIX}{}", hex::encode(rand::random::<[u8; 32]>()))
}

/// A token is 256 random bits, so a fast hash is as safe as a slow one.
fn hash_token(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

pub fn is_own_token(token: &str) -> bool {
    token.starts_with(TOKEN_PREFIX)
}
