//! Reusable widgets for screens and dialogs.

mod canvas;
mod dialog;
mod list;
mod pane;
mod text;

pub use canvas::{Canvas, ClickTarget};
pub use dialog::{Choice, Dialog};
pub use list::{Column, List, ListItem, ListWidget, SortKey};
pub use pane::{Pane, PaneState};
pub use text::{Block, Text, layout_blocks, render_progress_bar};
