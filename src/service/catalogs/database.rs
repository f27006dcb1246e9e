//! A database and its id.

use crate::domain::{Caller, Name, Properties, Role};

/// The property that identifies a database in grants and entries. It is stored in the catalog, so a re-created database
/// gets a new id even if another program re-created it.
pub const DATABASE_ID: &str = "lakebin.database-id";

/// The property that overrides the directory of a database's new tables.
pub const DATABASE_LOCATION: &str = "location";

/// A database with its properties, as loaded from its catalog.
#[derive(Clone)]
pub struct Database {
    pub name: Name,
    pub properties: Properties,
}

impl Database {
    pub fn get_role(&self, caller: &Caller) -> Role {
        caller.get_role(self.name.catalog(), self.id().unwrap_or_default())
    }

    pub fn id(&self) -> Option<&str> {
        self.properties.get(DATABASE_ID).map(String::as_str)
    }
}
