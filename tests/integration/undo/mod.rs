//! History, restore and incidents.

mod restore;
