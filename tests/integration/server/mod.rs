//! The HTTP server.

mod iceberg_rest;
mod runtime;
mod secrets;
