//! The console's state and its transitions.

use std::time::{Duration, Instant};

use ratatui::layout::Rect;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::keys::{Action, Command};
use super::screens::{CatalogsScreen, Screen};
use super::theme::{TextStyle, Theme};
use super::ui::{Message, UiContext};
use super::widgets::{Block, ClickTarget, Dialog, PaneState};
use super::{flows, hints};
use crate::client::Client;
use crate::domain::Result;

const TOAST_DURATION: Duration = Duration::from_secs(8);

/// The state of the console.
///
/// `screens` is never empty. At most one dialog is open and at most one flow runs.
pub struct App {
    pub(super) ui: UiContext,
    /// The navigation stack: the catalog list first, the visible screen last.
    pub(super) screens: Vec<Box<dyn Screen>>,
    pub(super) dialog: Option<Dialog>,
    pub(super) pane: PaneState,
    pub(super) toast: Option<(TextStyle, String, Instant)>,
    pub(super) theme: Theme,
    pub(super) click_targets: Vec<(Rect, ClickTarget)>,
    pub(super) is_flow_running: bool,
    messages: UnboundedReceiver<Message>,
    has_quit: bool,
}

impl App {
    pub async fn new(client: Client, theme: Theme) -> Result<Self> {
        let (sender, messages) = unbounded_channel();
        let ui = UiContext::new(client, sender).await?;
        let mut app = Self {
            ui,
            screens: Vec::new(),
            dialog: None,
            pane: PaneState::default(),
            toast: None,
            theme,
            click_targets: Vec::new(),
            is_flow_running: false,
            messages,
            has_quit: false,
        };
        app.push_screen(Box::new(CatalogsScreen::default()));
        Ok(app)
    }

    pub fn has_quit(&self) -> bool {
        self.has_quit
    }

    /// Waits for a message from a background task, then processes all pending messages.
    pub async fn wait_for_message(&mut self) {
        if let Some(message) = self.messages.recv().await {
            self.handle_message(message);
            self.process_pending_messages();
        }
    }

    pub fn handle_tick(&mut self) {
        self.toast.take_if(|(_, _, shown_at)| shown_at.elapsed() > TOAST_DURATION);
        let (screen, ui) = self.get_current_screen();
        if !screen.list_mut().is_loading() {
            screen.reload_list(ui);
        }
    }

    pub(super) fn get_current_screen(&mut self) -> (&mut dyn Screen, &UiContext) {
        let top_index = self.screens.len() - 1;
        (&mut *self.screens[top_index], &self.ui)
    }

    /// Applies the pending messages and fetch results without blocking.
    pub(super) fn process_pending_messages(&mut self) {
        while let Ok(message) = self.messages.try_recv() {
            self.handle_message(message);
        }
        let tab = self.pane.tab;
        let (screen, ui) = self.get_current_screen();
        screen.list_mut().poll_fetch();
        screen.update_details(ui, tab);
    }

    fn handle_message(&mut self, message: Message) {
        match message {
            Message::Redraw => {}
            Message::OpenDialog(dialog) => self.dialog = Some(dialog),
            Message::ShowToast(style, text) => self.toast = Some((style, text, Instant::now())),
            Message::PushScreen(screen) => self.push_screen(screen),
            Message::PerformAction(action) => self.perform_action(action),
            Message::SwitchUser(ui) => {
                self.ui = ui;
                self.screens = Vec::new();
                self.push_screen(Box::new(CatalogsScreen::default()));
            }
            Message::DataChanged => self.refresh_screen(),
            Message::FlowStarted => self.is_flow_running = true,
            Message::FlowEnded(error) => {
                self.is_flow_running = false;
                if let Some(error) = error {
                    let title = if error.kind.is_refusal() { "Refused" } else { "That did not work" };
                    self.dialog = Some(
                        Dialog::notice(title, hints::format_error(&error).lines().map(Block::plain).collect())
                            .with_style(TextStyle::Error),
                    );
                    self.refresh_screen();
                }
            }
        }
    }

    fn push_screen(&mut self, mut screen: Box<dyn Screen>) {
        screen.reload_list(&self.ui);
        self.screens.push(screen);
        self.pane = PaneState::default();
    }

    fn refresh_screen(&mut self) {
        self.ui.epoch += 1;
        let (screen, ui) = self.get_current_screen();
        screen.reload_list(ui);
    }

    /// Returns the current screen's commands, followed by the global ones.
    pub(super) fn list_commands(&mut self) -> Vec<Command> {
        let (screen, ui) = self.get_current_screen();
        let is_remote = matches!(ui.client, Client::Remote(_));
        let global_commands = Action::list_global_actions().iter().map(|action| {
            action.to_command().disable_if(
                *action == Action::SwitchUser && is_remote,
                "Through a server, your token says who you are.",
            )
        });
        screen.list_commands(ui).into_iter().chain(global_commands).collect()
    }

    pub(super) fn perform_action(&mut self, action: Action) {
        let commands = self.list_commands();
        let Some(command) = commands.iter().find(|command| command.action == action) else { return };
        if let Some(reason) = &command.disabled_reason {
            return self.ui.show_toast(TextStyle::Warning, format!("{}: {reason}", command.label));
        }
        let tab_count = self.get_current_screen().0.get_tab_titles().len().max(1);
        let is_flow_running = self.is_flow_running;
        match action {
            Action::Quit => self.has_quit = true,
            Action::Theme => self.theme = self.theme.toggle_palette(),
            Action::Refresh => self.refresh_screen(),
            Action::Back => self.navigate_back(),
            Action::NextTab => self.pane.select_tab((self.pane.tab + 1) % tab_count),
            Action::PreviousTab => self.pane.select_tab((self.pane.tab + tab_count - 1) % tab_count),
            Action::DetailDown => self.pane.scroll_by(3),
            Action::DetailUp => self.pane.scroll_by(-3),
            Action::DetailRight => self.pane.first_column += 1,
            Action::DetailLeft => self.pane.first_column = self.pane.first_column.saturating_sub(1),
            Action::Zoom => self.pane.is_zoomed = !self.pane.is_zoomed,
            _ if self.get_current_screen().0.list_mut().handle_action(action) => self.pane.scroll = 0,
            _ if is_flow_running => self.ui.show_toast(TextStyle::Warning, "The last action is still under way."),
            Action::Help => self.dialog = Some(flows::build_help_dialog(&commands)),
            Action::Actions => flows::open_action_menu(&self.ui, commands),
            Action::SwitchUser => self.ui.start_flow(flows::switch_user),
            _ => {
                let (screen, ui) = self.get_current_screen();
                screen.perform_action(action, ui);
            }
        }
    }

    fn navigate_back(&mut self) {
        if std::mem::take(&mut self.pane.is_zoomed)
            || self.get_current_screen().0.list_mut().handle_action(Action::Back)
            || self.screens.len() == 1
        {
            return;
        }
        self.screens.pop();
        self.pane = PaneState::default();
        self.refresh_screen();
    }
}
