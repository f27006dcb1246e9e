//! The configuration file.

mod parsing;
