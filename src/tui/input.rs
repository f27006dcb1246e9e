//! Dispatches keyboard, mouse and paste events to the dialog, the list or an action.

use crossterm::event::{Event, KeyEvent, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::app::App;
use super::keys::{self, Action};
use super::widgets::ClickTarget;

impl App {
    pub fn handle_event(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.handle_key(key),
            Event::Mouse(mouse) => self.handle_mouse(mouse),
            // Pasted text goes only to a text input, so that it cannot trigger key bindings.
            Event::Paste(text) => match &mut self.dialog {
                Some(dialog) => dialog.paste_text(&text),
                None => self.get_current_screen().0.list_mut().paste_text(&text),
            },
            _ => {}
        }
        self.process_pending_messages();
    }

    fn handle_key(&mut self, key: KeyEvent) {
        let key_name = keys::format_key(key);
        self.toast = None;
        if key_name == "Ctrl-C" {
            self.perform_action(Action::Quit);
        } else if let Some(dialog) = self.dialog.take() {
            self.dialog = dialog.handle_key(key);
        } else if !self.get_current_screen().0.list_mut().handle_filter_key(key)
            && let Some(command) = self
                .list_commands()
                .into_iter()
                .find(|command| command.action.get_binding().keys.contains(&key_name.as_str()))
        {
            self.perform_action(command.action);
        }
    }

    fn handle_mouse(&mut self, mouse: MouseEvent) {
        let target = self
            .click_targets
            .iter()
            .rfind(|(area, _)| area.contains(Position::new(mouse.column, mouse.row)))
            .map(|(_, target)| *target);
        let scroll_delta = match mouse.kind {
            MouseEventKind::ScrollDown => 1,
            MouseEventKind::ScrollUp => -1,
            MouseEventKind::Down(MouseButton::Left) => return self.handle_click(target),
            _ => return,
        };
        match (&mut self.dialog, target) {
            (Some(dialog), _) => dialog.scroll_by(scroll_delta),
            (None, Some(ClickTarget::Pane | ClickTarget::Tab(_))) => self.pane.scroll_by(scroll_delta),
            (None, _) => self.perform_action(if scroll_delta > 0 { Action::Down } else { Action::Up }),
        }
    }

    fn handle_click(&mut self, target: Option<ClickTarget>) {
        match (self.dialog.take(), target) {
            (Some(dialog), Some(ClickTarget::Choice(index))) => self.dialog = dialog.activate_choice(index),
            (Some(dialog), _) => self.dialog = Some(dialog),
            // A click on the selected row is equivalent to Enter.
            (None, Some(ClickTarget::Row(row))) if self.get_current_screen().0.list_mut().select_row(row) => {
                self.handle_key(crossterm::event::KeyCode::Enter.into())
            }
            (None, Some(ClickTarget::Header(column))) => self.get_current_screen().0.list_mut().sort_by_column(column),
            (None, Some(ClickTarget::Tab(tab))) => self.pane.select_tab(tab),
            (None, Some(ClickTarget::Action(action))) => self.perform_action(action),
            (None, _) => {}
        }
    }
}
