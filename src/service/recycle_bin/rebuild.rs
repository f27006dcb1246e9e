//! Rebuilds the bin from its receipts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state_machine::EntryStateMachine;
use super::store::ProvisionalHold;
use crate::domain::{
    Clock, Effect, Entry, EntryId, EntryState, ErrorKind, Hint, Location, Message, Note, Outcome, Result, ResultExt,
    TableOwnership, intersection,
};
use crate::service::catalogs::Catalogs;
use crate::service::registry::read_receipt;
use crate::state::State;

/// Adds the entries that have a receipt in the trash directory and that the state database lacks. They start on hold.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Rebuild {
    pub catalog: String,
}

/// Adds the entries that the state database has lost.
pub struct BinRebuilder {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub state_machine: Arc<EntryStateMachine>,
}

impl BinRebuilder {
    pub async fn rebuild_bin(&self, request: Rebuild) -> Result<Outcome> {
        let handle = self.catalogs.get(&request.catalog)?;
        let mut rebuilt_count = 0;
        let mut warnings = Vec::new();
        for trash in handle.config.list_trash_directories() {
            for directory in handle.storage.list_subdirectories(&trash).await? {
                if self.state.find_entry(&EntryId::new(directory.file_name())).await?.is_some() {
                    continue;
                }
                match read_receipt(&handle.storage, &directory).await {
                    // Catalogs may share a warehouse.
                    Ok(entry) if entry.name.catalog() != request.catalog => {}
                    Ok(entry) => rebuilt_count += u64::from(self.insert_from_receipt(entry, directory).await?),
                    Err(error) if error.is(ErrorKind::NoSuchFile) => {}
                    Err(error) => {
                        warnings.push(Note::ReceiptSkipped { directory: directory.clone(), error: error.clone() })
                    }
                }
            }
        }
        let mut message =
            Message::from(Effect::Rebuilt { entry_count: rebuilt_count, catalog: request.catalog.clone() })
                .with_notes(warnings);
        if self.state.get_retention(&request.catalog).await?.is_none() {
            message.append(Message::from(Note::BinOff).with_hint(Hint::EnableBin { catalog: request.catalog }));
        }
        Ok(Outcome::new(message))
    }

    /// `false` if the receipt was left by a drop that never happened.
    async fn insert_from_receipt(&self, entry: Entry, trash: Location) -> Result<bool> {
        let id = EntryId::new(trash.file_name());
        // If its files have moved, the drop completed. A live table with its UUID and name is a copy.
        let has_moved = entry.as_table().is_some_and(|table| table.all_moved);
        let state = if has_moved { EntryState::SoftDeleted } else { EntryState::Dropping };
        if !entry.on_hold {
            self.state.save_record(id.as_str(), self.clock.now(), &ProvisionalHold {}).await?;
        }
        let mut entry = Entry { id, trash, state, on_hold: true, purge: false, recovering_as: None, ..entry };
        // Anyone who can write to the bucket can write a receipt, so the configuration bounds what it claims.
        let configured_prefixes =
            self.catalogs.get(entry.name.catalog())?.list_managed_prefixes(&entry.trash, &Default::default());
        if let Some(TableOwnership::Managed { managed_prefixes }) =
            entry.as_table_mut().map(|table| &mut table.ownership)
        {
            *managed_prefixes = intersection(managed_prefixes, &configured_prefixes);
        }
        if let Some(table) = entry.as_table_mut() {
            table.retainable_prefixes = intersection(&table.retainable_prefixes, &configured_prefixes);
        }
        entry.as_partial_mut().into_iter().for_each(|partial| {
            partial.managed_prefixes = intersection(&partial.managed_prefixes, &configured_prefixes)
        });
        self.state.insert_entry(&entry).await?;
        Ok(self.state_machine.lock_entry(&entry.id).await.ignore_kind(ErrorKind::NotFound)?.is_some())
    }
}
