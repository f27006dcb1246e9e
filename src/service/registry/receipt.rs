//! The copy of an entry in its trash directory, from which the bin can be rebuilt.

use serde::{Deserialize, Serialize};

use crate::domain::{Entry, Error, Location, Result};
use crate::storage::Storage;

const RECEIPT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Receipt<E> {
    version: u32,
    entry: E,
}

pub fn get_receipt_location(trash: &Location) -> Location {
    trash.join("receipt.json")
}

pub async fn write_receipt(storage: &Storage, entry: &Entry) -> Result<()> {
    storage
        .write(
            &get_receipt_location(&entry.trash),
            serde_json::to_vec_pretty(&Receipt { version: RECEIPT_VERSION, entry })?,
        )
        .await
}

pub async fn read_receipt(storage: &Storage, directory: &Location) -> Result<Entry> {
    let receipt: Receipt<serde_json::Value> =
        serde_json::from_slice(&storage.read(&get_receipt_location(directory)).await?)?;
    if receipt.version > RECEIPT_VERSION {
        return Err(Error::failed("a newer lakebin wrote it"));
    }
    Ok(serde_json::from_value(receipt.entry)?)
}
