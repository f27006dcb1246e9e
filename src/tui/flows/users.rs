//! Flows that manage users, tokens and grants.

use crate::domain::{Access, Outcome, User};
use crate::service::api::ListCatalogs;
use crate::service::auth::{AddUser, GrantAccess, RemoveUser, ReplaceToken, RevokeAccess};
use crate::service::tables::ListDatabases;
use crate::tui::theme::TextStyle;
use crate::tui::ui::{FlowResult, Message, UiContext};
use crate::tui::widgets::{Block, Choice};

pub async fn add_user(ui: UiContext) -> FlowResult {
    let user: String = ui.prompt_value("Add a user", "Their name:", "").await?;
    let role_options = vec![
        (Choice::new("Regular user", "Sees only the databases that you grant"), false),
        (Choice::new("Administrator", "Can do everything"), true),
    ];
    let admin = ui.select_option(&format!("Add {user}"), Vec::new(), role_options).await?;
    show_token(&ui, ui.client.run_change(AddUser { user, admin }).await?);
    Ok(())
}

pub async fn replace_token(ui: UiContext, user: User) -> FlowResult {
    ui.confirm_action(
        &format!("Replace the token of {}", user.name),
        vec![Block::plain("The old token stops working at once.")],
        "Replace",
    )
    .await?;
    show_token(&ui, ui.client.run_change(ReplaceToken { user: user.name }).await?);
    Ok(())
}

fn show_token(ui: &UiContext, outcome: Outcome) {
    ui.send_message(Message::DataChanged);
    let hint = Block::plain("This is the only time that the token is shown. Hold Shift to select it with the mouse.");
    ui.show_notice(
        &outcome.message.to_string(),
        vec![hint, Block::blank_line(), Block::styled(outcome.token.unwrap_or_default(), TextStyle::Bold)],
    );
}

pub async fn remove_user(ui: UiContext, user: User) -> FlowResult {
    ui.confirm_action(
        &format!("Remove {}", user.name),
        vec![Block::plain("Their token stops working, and their grants go.")],
        "Remove",
    )
    .await?;
    ui.run_change(RemoveUser { user: user.name }).await
}

pub async fn grant_access(ui: UiContext, user: User) -> FlowResult {
    let mut databases = Vec::new();
    for catalog in ui.run_query(ListCatalogs::default()).await? {
        // Skip an unreachable catalog, so that the others can still be listed.
        let rows = ui.run_query(ListDatabases { catalog: catalog.bin.catalog }).await.unwrap_or_default();
        databases.extend(rows.into_iter().map(|row| (Choice::new(row.name.to_string(), ""), row.name)));
    }
    let database = ui.select_option(&format!("Give {} access to", user.name), Vec::new(), databases).await?;
    let access_options = vec![
        (Choice::new("Read", "See its tables and bin entries"), Access::Read),
        (Choice::new("Edit", "Also create, write, drop and recover"), Access::Edit),
    ];
    let access = ui.select_option(&format!("{} on {database}", user.name), Vec::new(), access_options).await?;
    ui.run_change(GrantAccess { user: user.name, access, database }).await
}

pub async fn revoke_access(ui: UiContext, user: User) -> FlowResult {
    let grants = user
        .grants
        .into_iter()
        .map(|grant| (Choice::new(grant.database.to_string(), grant.access.to_string()), grant.database));
    let database =
        ui.select_or_cancel(&format!("Take from {} the access to", user.name), Vec::new(), grants.collect()).await?;
    ui.run_change(RevokeAccess { user: user.name, database }).await
}
