//! Renders the service's hints as the console's keys.

use super::keys::Action;
use crate::domain::{Error, Hint, Message};
use crate::presentation;

pub fn format_message(message: &Message) -> String {
    presentation::format_message(message, format_hint)
}

pub fn format_error(error: &Error) -> String {
    presentation::format_error(error, format_hint)
}

/// A hint for which the console has no action keeps its command.
fn format_hint(hint: &Hint) -> String {
    let press = |action: Action| format!("Press {}", action.get_binding().keys[0]);
    // The key may mean something else on the current screen.
    let press_in_bin =
        |action: Action| format!("In the Data Recycle Bin, press {} on it", action.get_binding().keys[0]);
    match hint {
        Hint::RecoverEntry { .. } | Hint::RecoverTable { .. } => {
            format!("{} to bring it back.", press_in_bin(Action::Recover))
        }
        Hint::UndoCleanup { .. } => format!("{} to undo that.", press_in_bin(Action::Recover)),
        Hint::LiftHold { .. } => format!("{} to lift that.", press_in_bin(Action::Hold)),
        Hint::HoldKept { .. } => {
            format!("It is on hold, so it stays in the bin. {} on it to lift that.", press(Action::Hold))
        }
        Hint::HoldTransferred { id } => {
            format!("It was on hold, so the entry {id} keeps its files. {} on it to lift that.", press(Action::Hold))
        }
        Hint::ReleaseEntry => format!("{} to put the files back without it.", press(Action::Release)),
        Hint::EnableBin { .. } => format!("{} on the catalog to turn it on.", press(Action::Configure)),
        Hint::Unfreeze { .. } => format!("{} on the table to lift that.", press(Action::Freeze)),
        Hint::Unprotect => format!("{} on the table, as an administrator, to lift that.", press(Action::Protect)),
        Hint::Unregister => {
            format!("{} on the table, as an administrator, to unregister it.", press(Action::DropWithoutBin))
        }
        Hint::CreateDatabase => format!("{} in the list of databases to make one.", press(Action::NewDatabase)),
        Hint::UndoRestore { undo_point, .. } if !undo_point.with_schema => {
            format!("{} on version {} in its history to undo that.", press(Action::Restore), undo_point.version)
        }
        _ => hint.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{EntryId, Reason};

    #[test]
    fn a_hint_from_a_server_names_a_key() {
        let error = Error::refused(Reason::OnHold { label: "orders".into() })
            .with_hint(Hint::LiftHold { id: EntryId::new("3k9x2m7q") });
        let received: Error = serde_json::from_value(serde_json::json!(error)).unwrap();

        assert_eq!(format_error(&received), "orders is on hold. In the Data Recycle Bin, press H on it to lift that");
    }
}
