//! Roles and grants.

mod roles;
