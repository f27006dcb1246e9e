//! The console.

mod console;
mod terminal;
