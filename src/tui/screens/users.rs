//! The users screen.

use super::{NO_SELECTION_MESSAGE, Screen};
use crate::domain::{Time, User};
use crate::presentation;
use crate::service::auth::ListUsers;
use crate::tui::flows::users;
use crate::tui::keys::{Action, Command};
use crate::tui::theme::TextStyle;
use crate::tui::ui::UiContext;
use crate::tui::widgets::{Block, Column, List, ListItem, ListWidget, Pane, Text};

/// Lists the users, with the grants of the selected one.
#[derive(Default)]
pub struct UsersScreen {
    list: List<User>,
}

impl ListItem for User {
    const COLUMNS: &[Column] = &[Column::flexible("User", 1), Column::flexible("Access", 3)];

    fn get_key(&self) -> String {
        self.name.clone()
    }

    fn render_cells(&self, _: Time) -> Vec<Text> {
        vec![Text::styled(&self.name, TextStyle::Bold), presentation::format_user_access(self).into()]
    }
}

impl Screen for UsersScreen {
    fn get_title(&self) -> String {
        "Users".into()
    }

    fn render_banner(&self, _: &UiContext) -> Text {
        Text::styled("Roles are enforced for those who come through `lakebin serve`.", TextStyle::Dim)
    }

    fn list_mut(&mut self) -> &mut dyn ListWidget {
        &mut self.list
    }

    fn reload_list(&mut self, ui: &UiContext) {
        self.list.fetch.start(ui, ui.run_query(ListUsers {}));
    }

    fn get_empty_message(&self, _: &UiContext) -> String {
        "There are no users yet. Press a to add one.".into()
    }

    fn render_pane(&self, _: &UiContext, _: usize) -> Option<Pane> {
        let user = self.list.get_selected_item().filter(|user| !user.grants.is_empty())?;
        let grants = user
            .grants
            .iter()
            .map(|grant| vec![grant.database.to_string().into(), presentation::format_grant_access(grant).into()]);
        Some(Pane { title: user.get_key(), blocks: vec![Block::table(&["Database", "Access"], grants)] })
    }

    fn list_commands(&self, ui: &UiContext) -> Vec<Command> {
        let user = self.list.get_selected_item();
        let require_selection =
            |action| ui.build_admin_command(action).disable_if(user.is_none(), NO_SELECTION_MESSAGE);
        let revoke = require_selection(Action::Revoke)
            .disable_if(user.is_some_and(|user| user.grants.is_empty()), "They have no grants.");
        vec![
            ui.build_admin_command(Action::AddUser),
            require_selection(Action::Grant),
            revoke,
            require_selection(Action::NewToken),
            require_selection(Action::RemoveUser),
        ]
    }

    fn perform_action(&mut self, action: Action, ui: &UiContext) {
        match (action, self.list.get_selected_item().cloned()) {
            (Action::AddUser, _) => ui.start_flow(users::add_user),
            (Action::Grant, Some(user)) => ui.start_flow(|ui| users::grant_access(ui, user)),
            (Action::Revoke, Some(user)) => ui.start_flow(|ui| users::revoke_access(ui, user)),
            (Action::NewToken, Some(user)) => ui.start_flow(|ui| users::replace_token(ui, user)),
            (Action::RemoveUser, Some(user)) => ui.start_flow(|ui| users::remove_user(ui, user)),
            _ => {}
        }
    }
}
