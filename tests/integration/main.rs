//! All integration tests, in one binary so that it is linked once. None needs an external service.
//!
//! The modules mirror those of `src/`, and share fixtures only through `support`.

mod auth;
mod backup;
mod cli;
mod config;
mod domain;
mod format;
mod gc;
mod layers;
mod maintenance;
mod recycle_bin;
mod registry;
mod server;
mod simulation;
mod support;
mod tables;
mod tui;
mod undo;
