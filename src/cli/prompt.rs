//! Interactive prompts on stdin and stderr.

use std::io::{IsTerminal, Write};

use crate::domain::{Error, Result};

pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal()
}

/// Reads one trimmed line, or returns `default` if it is empty. End of input cancels the command, so call this only
/// before the command's first change.
pub fn read_line(prompt: &str, default: &str) -> Result<String> {
    read_optional_line(prompt, default)?.ok_or_else(build_cancelled_error)
}

/// End of input cancels the command, as in [`read_line`].
pub fn read_yes_no(prompt: &str, default: bool) -> Result<bool> {
    read_optional_yes_no(prompt, default)?.ok_or_else(build_cancelled_error)
}

/// Returns `None` at end of input.
pub fn read_optional_yes_no(prompt: &str, default: bool) -> Result<Option<bool>> {
    let input = read_optional_line(&format!("{prompt} {}", if default { "(Y/n)" } else { "(y/N)" }), "")?;
    Ok(input.map(|input| if input.is_empty() { default } else { matches!(input.to_lowercase().as_str(), "y" | "yes") }))
}

fn read_optional_line(prompt: &str, default: &str) -> Result<Option<String>> {
    let hint = if default.is_empty() { String::new() } else { format!(" [{default}]") };
    write!(std::io::stderr(), "{prompt}{hint}: ")?;
    let mut input = String::new();
    if std::io::stdin().read_line(&mut input)? == 0 {
        // The terminal echoes no newline at end of input.
        writeln!(std::io::stderr())?;
        return Ok(None);
    }
    Ok(Some(if input.trim().is_empty() { default } else { input.trim() }.to_owned()))
}

pub fn build_cancelled_error() -> Error {
    Error::refused("cancelled; nothing was changed")
}
