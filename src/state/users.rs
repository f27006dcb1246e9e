//! Users, their token hashes and their grants.

use sqlx::any::AnyRow;
use sqlx::query;

use super::State;
use crate::domain::{ErrorKind, Grant, Name, Result, User};
use crate::sql::{RowExt, is_unique_violation};

macro_rules! select_users_where {
    ($condition:literal) => {
        concat!(
            "SELECT name, admin, database_id, database_name, access FROM lakebin_users LEFT JOIN lakebin_grants ON user_name = name WHERE ",
            $condition,
            " ORDER BY name, database_name"
        )
    };
}

impl State {
    pub async fn add_user(&self, name: &str, admin: bool, token_hash: &str) -> Result<()> {
        match query("INSERT INTO lakebin_users VALUES ($1, $2, $3)")
            .bind(name)
            .bind(i64::from(admin))
            .bind(token_hash)
            .execute(self.pool())
            .await
        {
            Err(error) if is_unique_violation(&error) => {
                Err(ErrorKind::NameTaken.with_message(format!("the user {name} already exists")))
            }
            result => Ok(result.map(drop)?),
        }
    }

    pub async fn replace_token(&self, name: &str, token_hash: &str) -> Result<()> {
        query("UPDATE lakebin_users SET token_hash = $2 WHERE name = $1")
            .bind(name)
            .bind(token_hash)
            .execute(self.pool())
            .await?;
        Ok(())
    }

    pub async fn remove_user(&self, name: &str) -> Result<()> {
        query("DELETE FROM lakebin_users WHERE name = $1").bind(name).execute(self.pool()).await?;
        Ok(())
    }

    pub async fn list_users(&self) -> Result<Vec<User>> {
        parse_users(&query(select_users_where!("1 = 1")).fetch_all(self.pool()).await?)
    }

    pub async fn get_user(&self, name: &str) -> Result<User> {
        let user =
            parse_users(&query(select_users_where!("name = $1")).bind(name).fetch_all(self.pool()).await?)?.pop();
        user.ok_or_else(|| ErrorKind::NotFound.with_message(format!("there is no user {name}")))
    }

    pub async fn find_user_by_token(&self, token_hash: &str) -> Result<Option<User>> {
        Ok(parse_users(&query(select_users_where!("token_hash = $1")).bind(token_hash).fetch_all(self.pool()).await?)?
            .pop())
    }

    pub async fn save_grant(&self, user: &str, grant: &Grant) -> Result<()> {
        let sql = "INSERT INTO lakebin_grants VALUES ($1, $2, $3, $4)
                   ON CONFLICT (user_name, database_id) DO UPDATE SET database_name = $3, access = $4";
        let upsert = query(sql)
            .bind(user)
            .bind(&grant.database_id)
            .bind(grant.database.to_string())
            .bind(grant.access.to_string());
        upsert.execute(self.pool()).await?;
        Ok(())
    }

    /// Also revokes the grants on dropped databases of that name. `false` if there was no grant.
    pub async fn revoke_grants(&self, user: &str, database: &Name) -> Result<bool> {
        let sql = "DELETE FROM lakebin_grants WHERE user_name = $1 AND database_name = $2";
        Ok(query(sql).bind(user).bind(database.to_string()).execute(self.pool()).await?.rows_affected() > 0)
    }

    pub async fn remove_grant(&self, user: &str, database_id: &str) -> Result<()> {
        let sql = "DELETE FROM lakebin_grants WHERE user_name = $1 AND database_id = $2";
        query(sql).bind(user).bind(database_id).execute(self.pool()).await?;
        Ok(())
    }

    /// For a database that was recovered under a new name.
    pub async fn rename_grants(&self, database_id: &str, name: &Name) -> Result<()> {
        let sql = "UPDATE lakebin_grants SET database_name = $2 WHERE database_id = $1";
        query(sql).bind(database_id).bind(name.to_string()).execute(self.pool()).await?;
        Ok(())
    }
}

fn parse_users(rows: &[AnyRow]) -> Result<Vec<User>> {
    let mut users: Vec<User> = Vec::new();
    for row in rows {
        let name = row.get_text("name")?;
        if users.last().is_none_or(|user| user.name != name) {
            users.push(User { name, admin: row.get_bool("admin")?, grants: Vec::new() });
        }
        if let (Some(database_id), Some(user)) = (row.get_optional_text("database_id")?, users.last_mut()) {
            user.grants.push(Grant {
                database: row.get_parsed("database_name")?,
                database_id,
                access: row.get_parsed("access")?,
                stale: false,
            });
        }
    }
    Ok(users)
}
