//! lakebin, the recycle bin and undo button for data lakes. `docs/architecture.md` is the map.

pub mod catalog;
pub mod cli;
pub mod client;
pub mod config;
pub mod demo;
pub mod domain;
pub mod format;
mod net;
pub mod presentation;
pub mod server;
pub mod service;
mod sql;
pub mod state;
pub mod storage;
pub mod tui;
