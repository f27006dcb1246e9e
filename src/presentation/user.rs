//! Formats users and their grants.

use crate::domain::{Grant, User};

pub fn format_grant_access(grant: &Grant) -> String {
    format!("{}{}", grant.access, if grant.stale { " (stale)" } else { "" })
}

pub fn format_user_access(user: &User) -> String {
    let grants: Vec<String> =
        user.grants.iter().map(|grant| format!("{} {}", format_grant_access(grant), grant.database)).collect();
    match grants.is_empty() {
        _ if user.admin => "administrator".into(),
        true => "none".into(),
        false => grants.join(", "),
    }
}
