//! Table formats.

mod delta_protocol;
