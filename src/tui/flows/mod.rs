//! Flows: async functions that prompt for input, call the service and display the result.

pub mod backup;
pub mod bin;
pub mod clean;
mod console;
pub mod settings;
mod steps;
pub mod tables;
pub mod undo;
pub mod users;

pub use console::{build_help_dialog, open_action_menu, switch_user};
