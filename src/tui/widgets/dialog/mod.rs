//! Modal dialogs. Closing one without a reply cancels the flow that opened it.

mod draw;

use crossterm::event::{Event, KeyCode, KeyEvent};
use tokio::sync::{oneshot, watch};
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;

use super::{Block, Text};
use crate::tui::theme::TextStyle;

/// A menu item.
#[derive(Clone)]
pub struct Choice {
    pub label: String,
    pub hint: String,
    /// The reason why the item is disabled. A disabled item is still listed.
    pub disabled_reason: Option<String>,
}

impl Choice {
    pub fn new(label: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { label: label.into(), hint: hint.into(), disabled_reason: None }
    }

    pub fn disable_if(mut self, condition: bool, reason: &str) -> Self {
        self.disabled_reason = self.disabled_reason.or_else(|| condition.then(|| reason.into()));
        self
    }
}

/// Returns an error message if the text is invalid.
type Validator = Box<dyn Fn(&str) -> Option<String> + Send>;

/// The dialog's input control, with the channel that receives its value.
enum Control {
    None,
    /// A `Cancel` button at index 0, which has the initial focus, and a confirm button at index 1.
    Buttons {
        confirm_label: String,
        is_confirm_focused: bool,
        reply: oneshot::Sender<()>,
    },
    Menu {
        choices: Vec<Choice>,
        cursor: usize,
        search: Option<Input>,
        reply: oneshot::Sender<usize>,
    },
    Field {
        input: Input,
        validator: Validator,
        reply: oneshot::Sender<String>,
    },
}

/// A modal window with a scrollable body and at most one input control. It replies at most once.
pub struct Dialog {
    title: String,
    style: TextStyle,
    /// A channel, so that a job can update its progress while the dialog is open.
    body: watch::Receiver<Vec<Block>>,
    /// The width of the last layout and the resulting lines.
    cached_layout: (u16, Vec<Text>),
    scroll: usize,
    control: Control,
    /// The reason why the last input was rejected.
    validation_error: Option<String>,
}

impl Dialog {
    pub fn with_live_body(title: impl Into<String>, body: watch::Receiver<Vec<Block>>) -> Self {
        Self {
            title: title.into(),
            style: TextStyle::Accent,
            body,
            cached_layout: (0, Vec::new()),
            scroll: 0,
            control: Control::None,
            validation_error: None,
        }
    }

    pub fn notice(title: impl Into<String>, body: Vec<Block>) -> Self {
        Self::with_live_body(title, watch::channel(body).1)
    }

    pub fn with_style(self, style: TextStyle) -> Self {
        Self { style, ..self }
    }

    pub fn with_buttons(self, confirm_label: &str) -> (Self, oneshot::Receiver<()>) {
        let (reply, receiver) = oneshot::channel();
        (
            Self {
                control: Control::Buttons { confirm_label: confirm_label.into(), is_confirm_focused: false, reply },
                ..self
            },
            receiver,
        )
    }

    pub fn with_menu(self, choices: Vec<Choice>, cursor: usize, searchable: bool) -> (Self, oneshot::Receiver<usize>) {
        let (reply, receiver) = oneshot::channel();
        (
            Self { control: Control::Menu { choices, cursor, search: searchable.then(Input::default), reply }, ..self },
            receiver,
        )
    }

    pub fn with_field(
        self,
        initial_value: &str,
        validator: impl Fn(&str) -> Option<String> + Send + 'static,
    ) -> (Self, oneshot::Receiver<String>) {
        let (reply, receiver) = oneshot::channel();
        (
            Self {
                control: Control::Field {
                    input: Input::new(initial_value.into()),
                    validator: Box::new(validator),
                    reply,
                },
                ..self
            },
            receiver,
        )
    }

    pub fn scroll_by(&mut self, lines: isize) {
        self.scroll = self.scroll.saturating_add_signed(lines);
    }

    pub fn paste_text(&mut self, text: &str) {
        if let Control::Field { input, .. } = &mut self.control {
            for c in text.trim().chars().filter(|c| !c.is_control()) {
                input.handle(tui_input::InputRequest::InsertChar(c));
            }
        }
    }

    /// Returns the indexes of the choices that match the search text, label prefix matches first.
    fn find_matching_choices(&self) -> Vec<usize> {
        let Control::Menu { choices, search, .. } = &self.control else { return Vec::new() };
        let search_text = search.as_ref().map(|search| search.value().to_lowercase()).unwrap_or_default();
        let contains_search_text = |text: &str| text.to_lowercase().contains(&search_text);
        let mut matches: Vec<usize> = (0..choices.len())
            .filter(|index| contains_search_text(&choices[*index].label) || contains_search_text(&choices[*index].hint))
            .collect();
        matches.sort_by_key(|index| !choices[*index].label.to_lowercase().starts_with(&search_text));
        matches
    }

    /// Returns the dialog if it remains open.
    pub fn handle_key(mut self, key: KeyEvent) -> Option<Self> {
        let matches = self.find_matching_choices();
        self.validation_error = None;
        match (&mut self.control, key.code) {
            (_, KeyCode::Esc) => return None,
            (_, KeyCode::PageDown) => self.scroll_by(10),
            (_, KeyCode::PageUp) => self.scroll_by(-10),
            (Control::Field { .. }, KeyCode::Enter) => return self.submit_input(),
            (Control::Field { .. }, KeyCode::Down) => self.scroll_by(1),
            (Control::Field { .. }, KeyCode::Up) => self.scroll_by(-1),
            (Control::Field { input, .. }, _) => drop(input.handle_event(&Event::Key(key))),
            (Control::Menu { cursor, .. }, KeyCode::Enter) => {
                let selected_index = matches.get(*cursor).copied();
                return if let Some(index) = selected_index { self.activate_choice(index) } else { Some(self) };
            }
            (Control::Menu { cursor, .. }, KeyCode::Down | KeyCode::Tab)
            | (Control::Menu { cursor, search: None, .. }, KeyCode::Char('j')) => {
                *cursor = (*cursor + 1) % matches.len().max(1);
            }
            (Control::Menu { cursor, .. }, KeyCode::Up | KeyCode::BackTab)
            | (Control::Menu { cursor, search: None, .. }, KeyCode::Char('k')) => {
                *cursor = cursor.checked_sub(1).unwrap_or(matches.len().saturating_sub(1));
            }
            (Control::Menu { cursor, search: Some(search), .. }, _) => {
                *cursor = search.handle_event(&Event::Key(key)).map_or(*cursor, |_| 0)
            }
            (Control::Buttons { is_confirm_focused, .. }, KeyCode::Enter) => {
                let index = usize::from(*is_confirm_focused);
                return self.activate_choice(index);
            }
            (Control::Buttons { .. }, KeyCode::Char('y')) => return self.activate_choice(1),
            (
                Control::Buttons { is_confirm_focused, .. },
                KeyCode::Left | KeyCode::Right | KeyCode::Tab | KeyCode::BackTab | KeyCode::Char('h' | 'l'),
            ) => *is_confirm_focused = !*is_confirm_focused,
            (_, KeyCode::Down | KeyCode::Char('j')) => self.scroll_by(1),
            (_, KeyCode::Up | KeyCode::Char('k')) => self.scroll_by(-1),
            (_, KeyCode::Enter | KeyCode::Left | KeyCode::Char('q' | 'n' | 'h' | '?')) => return None,
            _ => {}
        }
        Some(self)
    }

    /// Activates the menu item or button at `index`. Sending the reply fails only if the flow has ended.
    pub fn activate_choice(mut self, index: usize) -> Option<Self> {
        if let Control::Menu { choices, .. } = &self.control {
            self.validation_error = choices.get(index).and_then(|choice| choice.disabled_reason.clone());
        }
        match self.control {
            _ if self.validation_error.is_some() => return Some(self),
            Control::Menu { reply, .. } => drop(reply.send(index)),
            Control::Buttons { reply, .. } if index == 1 => drop(reply.send(())),
            _ => {}
        }
        None
    }

    fn submit_input(mut self) -> Option<Self> {
        if let Control::Field { input, validator, .. } = &self.control {
            self.validation_error = validator(input.value().trim());
        }
        match self.control {
            Control::Field { input, reply, .. } if self.validation_error.is_none() => {
                reply.send(input.value().trim().into()).ok().and(None)
            }
            _ => Some(self),
        }
    }
}
