//! The [`Screen`] trait and its implementations, one for each file.

mod audit;
mod backups;
mod bin;
mod catalogs;
mod databases;
mod findings;
mod history;
mod incidents;
mod inspector;
mod jobs;
mod optimizers;
mod protection;
mod tables;
mod usage;
mod users;

pub use catalogs::CatalogsScreen;

use super::keys::{Action, Command};
use super::ui::UiContext;
use super::widgets::{ListWidget, Pane, Text};

const NO_SELECTION_MESSAGE: &str = "There is nothing here.";

/// A list with an optional detail pane and its commands. No method blocks: data is loaded in the background.
pub trait Screen: Send {
    /// Returns the screen's segment of the header's breadcrumbs.
    fn get_title(&self) -> String;
    fn render_banner(&self, ui: &UiContext) -> Text;
    fn list_mut(&mut self) -> &mut dyn ListWidget;
    /// Starts loading the list. Called when the screen opens, after every write, and on every refresh tick.
    fn reload_list(&mut self, _ui: &UiContext) {}
    fn render_pane(&self, ui: &UiContext, tab: usize) -> Option<Pane>;

    /// Applies completed fetches, and starts those that the pane needs for the selected row.
    fn update_details(&mut self, _ui: &UiContext, _tab: usize) {}

    fn get_tab_titles(&self) -> &'static [&'static str] {
        &[]
    }

    fn get_empty_message(&self, _ui: &UiContext) -> String {
        NO_SELECTION_MESSAGE.into()
    }

    /// Returns the screen's commands in footer order.
    fn list_commands(&self, _ui: &UiContext) -> Vec<Command> {
        Vec::new()
    }

    /// Called only for an enabled command.
    fn perform_action(&mut self, _action: Action, _ui: &UiContext) {}
}
