//! The help dialog, the action menu and user switching.

use crate::client::Client;
use crate::presentation;
use crate::service::auth::ListUsers;
use crate::tui::keys::Command;
use crate::tui::theme::TextStyle;
use crate::tui::ui::{FlowResult, Message, UiContext};
use crate::tui::widgets::{Block, Choice, Dialog, Text};

pub fn build_help_dialog(commands: &[Command]) -> Dialog {
    let render_row = |command: &Command| {
        let binding = command.action.get_binding();
        let description =
            command.disabled_reason.as_ref().map_or(binding.help.into(), |reason| Text::styled(reason, TextStyle::Dim));
        vec![
            Text::styled(binding.keys.join(" "), TextStyle::Accent),
            Text::styled(&command.label, TextStyle::Bold),
            description,
        ]
    };
    Dialog::notice("Keys", vec![Block::Grid(commands.iter().map(render_row).collect())])
}

/// Does not run as a flow, because the selected action may start one and only one can run at a time.
pub fn open_action_menu(ui: &UiContext, commands: Vec<Command>) {
    let build_choice = |command: &Command| {
        let binding = command.action.get_binding();
        Choice {
            disabled_reason: command.disabled_reason.clone(),
            ..Choice::new(&command.label, format!("{} ({})", binding.help, binding.keys[0]))
        }
    };
    let (dialog, receiver) =
        Dialog::notice("Actions", Vec::new()).with_menu(commands.iter().map(build_choice).collect(), 0, true);
    ui.send_message(Message::OpenDialog(dialog));
    let ui = ui.clone();
    tokio::spawn(
        async move { receiver.await.map(|index| ui.send_message(Message::PerformAction(commands[index].action))) },
    );
}

/// Only for a local client: its user can already open the state database, so impersonation grants no extra access.
pub async fn switch_user(ui: UiContext) -> FlowResult {
    let Client::Local(session) = &ui.client else { return Ok(()) };
    let local_admin = session.service.get_local_caller(None).await?;
    let mut options = vec![(Choice::new(&local_admin.user.name, "administrator (you)"), None)];
    for user in session.service.session(local_admin).run_query(ListUsers {}).await? {
        options.push((Choice::new(&user.name, presentation::format_user_access(&user)), Some(user.name)));
    }
    let name = ui
        .select_option(
            "Switch user",
            vec![Block::plain("See the console as this user does. The audit log names you both.")],
            options,
        )
        .await?;
    let caller = session.service.get_local_caller(name.as_deref()).await?;
    ui.send_message(Message::SwitchUser(ui.with_client(Client::Local(session.service.session(caller))).await?));
    Ok(())
}
