//! Commits and format-specific table operations.

mod commits;
mod delta;
