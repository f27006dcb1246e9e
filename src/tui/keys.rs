//! The key binding table, from which key dispatch, the footer, the help, the action list and the manual are derived.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// The keys and descriptions of an action. `keys` is never empty; the footer shows the first.
pub struct Binding {
    pub keys: &'static [&'static str],
    pub label: &'static str,
    pub help: &'static str,
}

macro_rules! bindings {
    ($($group:literal { $($action:ident [$($key:literal),+] $label:literal $help:literal;)+ })+) => {
        /// An operation that a key can trigger. Actions of different screens may share a key.
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub enum Action { $($($action,)+)+ }

        const BINDING_GROUPS: &[(&str, &[Action])] = &[$(($group, &[$(Action::$action),+])),+];

        impl Action {
            pub fn get_binding(self) -> Binding {
                match self { $($(Self::$action => Binding { keys: &[$($key),+], label: $label, help: $help },)+)+ }
            }
        }
    };
}

bindings! {
    "Everywhere" {
        Down        ["↓", "j"]          "Down"            "Next row";
        Up          ["↑", "k"]          "Up"              "Previous row";
        PageDown    ["PgDn", "Ctrl-D"]  "Page down"       "Next page of rows";
        PageUp      ["PgUp", "Ctrl-U"]  "Page up"         "Previous page of rows";
        Top         ["g", "Home"]       "Top"             "First row";
        Bottom      ["G", "End"]        "Bottom"          "Last row";
        Back        ["Esc", "←", "h"]   "Back"            "Clear the marks or the filter, or go back";
        Filter      ["/"]               "Filter"          "Show only rows with these words";
        Sort        ["s"]               "Sort"            "Sort by the next column";
        Reverse     ["S"]               "Reverse"         "Reverse the order";
        NextTab     ["Tab"]             "Next tab"        "Next tab of the detail pane";
        PreviousTab ["Shift-Tab"]       "Previous tab"    "Previous tab of the detail pane";
        DetailDown  ["J"]               "Scroll down"     "Scroll the detail pane down";
        DetailUp    ["K"]               "Scroll up"       "Scroll the detail pane up";
        DetailRight [">"]               "Scroll right"    "Show the next columns of the detail pane";
        DetailLeft  ["<"]               "Scroll left"     "Show the previous columns of the detail pane";
        Zoom        ["z"]               "Zoom"            "Give the detail pane the whole screen";
        Refresh     ["Ctrl-R"]          "Refresh"         "Load everything again";
        SwitchUser  ["U"]               "Switch user"     "Act as another user (not through a server)";
        Theme       ["T"]               "Theme"           "Switch between dark and light";
        Actions     [":"]               "Actions"         "Find an action by name";
        Help        ["?"]               "Help"            "Show the keys";
        Quit        ["q", "Ctrl-C"]     "Quit"            "Leave the console";
    }
    "Catalogs" {
        More        ["m", "Enter", "→", "l"] "More"       "The bin, the tables and all else of this catalog";
        OpenBin     ["b"]               "Data Recycle Bin" "Open the catalog's bin";
        Browse      ["t"]               "Tables"          "Browse its databases and tables";
        UndoLoad    ["u"]               "Undo a bad load" "Take tables back to before a load, step by step";
    }
    "Data Recycle Bin" {
        Recover     ["r"]               "Recover"         "Bring this entry back, one at a time";
        Delete      ["d"]               "Delete"          "Delete this entry permanently";
        BatchDelete ["D"]               "Batch Delete"    "Delete the marked entries permanently";
        Mark        ["Space"]           "Mark"            "Mark or unmark this entry";
        MarkRange   ["v"]               "Mark range"      "Start or end marking as you move";
        MarkAll     ["Ctrl-A"]          "Mark all"        "Mark or unmark all shown entries";
        Configure   ["c"]               "Configurations"  "Enable the bin, or change its retention and rules";
        Hold        ["H"]               "Hold"            "Put this entry on hold, or lift its hold";
        Release     ["R"]               "Release"         "Put its files back and remove the entry";
        Sync        ["f"]               "Find drops"      "Detect tables that were dropped without lakebin";
    }
    "Databases and tables" {
        Open        ["Enter", "→", "l"] "Open"            "Go into this row";
        NewDatabase ["n"]               "New"             "Create a database";
        Drop        ["d"]               "Drop"            "Drop it into the bin";
        DropWithoutBin ["D"]             "Purge…"          "Purge the table, or only unregister it";
        Rename      ["r"]               "Rename"          "Rename the table";
        Protect     ["p"]               "Protect"         "Protect the table from drops, or lift that";
        Freeze      ["f"]               "Freeze"          "Refuse commits to the table, or take them again";
        SetProperty ["e"]               "Property"        "Set or remove a property of the table";
        History     ["Enter", "→", "l"] "History"         "See the table's versions, and restore one";
        DropPartition ["P"]             "Drop partition"  "Drop whole partitions into the bin";
        Clean       ["c"]               "Clean"           "Take orphan files or old snapshots, by way of the bin";
        Optimize    ["o"]               "Optimizer"       "Let the server clean it on a schedule";
        AddTable    ["a"]               "Add by path"     "Add a Delta table that lies elsewhere";
        BackUp      ["B"]               "Back up"         "Copy it to another catalog, now or on a schedule";
        Undelete    ["u"]               "Undelete"        "Bring back its deleted files from the bucket's old versions";
    }
    "Backups" {
        AddBackup   ["a"]               "Add"             "Back up a table or a database, now or on a schedule";
        RunBackup   ["n"]               "Run now"         "Copy what is new in its source";
        RestoreBackup ["r"]             "Restore"         "Copy one of its runs to a new table";
        VerifyBackup ["v"]              "Verify"          "Check its files";
        Prune       ["p"]               "Prune"           "Keep only its newest runs";
    }
    "History, incidents and optimizers" {
        Restore     ["r"]               "Restore"         "Make this version the current one";
        Finish      ["f"]               "Finish"          "The job is fixed: unfreeze the incident's tables";
        Revert      ["u"]               "Revert"          "Take back what the incident did";
        AddOptimizer ["a"]              "Add"             "Enable an optimizer for a table, database or catalog";
        DisableOptimizer ["d"]          "Disable"         "Switch this optimizer off";
        Resume      ["r"]               "Resume"          "Let a suspended optimizer run again";
    }
    "Users and jobs" {
        AddUser     ["a"]               "Add"             "Add a user";
        Grant       ["+"]               "Grant"           "Let the user read or edit a database";
        Revoke      ["-"]               "Revoke"          "Take a grant away";
        NewToken    ["t"]               "New token"       "Replace the user's token";
        RemoveUser  ["d"]               "Remove"          "Remove the user";
        CancelJob   ["x"]               "Cancel"          "Stop the job after its current entry";
    }
}

/// An action with its label and availability in the current state of a screen.
#[derive(Clone)]
pub struct Command {
    pub action: Action,
    pub label: String,
    /// The reason why the command is disabled. A disabled command is still listed.
    pub disabled_reason: Option<String>,
}

impl Action {
    pub fn list_global_actions() -> &'static [Self] {
        BINDING_GROUPS[0].1
    }

    pub fn to_command(self) -> Command {
        Command { action: self, label: self.get_binding().label.into(), disabled_reason: None }
    }
}

impl Command {
    /// Disables the command if `condition` holds. An earlier `reason` takes precedence.
    pub fn disable_if(mut self, condition: bool, reason: &str) -> Self {
        self.disabled_reason = self.disabled_reason.or_else(|| condition.then(|| reason.into()));
        self
    }

    pub fn with_label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }
}

/// Formats `key` as it is spelled in the binding table.
pub fn format_key(key: KeyEvent) -> String {
    match key.code {
        KeyCode::Char(c) if key.modifiers.contains(KeyModifiers::CONTROL) => format!("Ctrl-{}", c.to_ascii_uppercase()),
        KeyCode::Char(' ') => "Space".into(),
        KeyCode::Char(c) => c.into(),
        KeyCode::Up => "↑".into(),
        KeyCode::Down => "↓".into(),
        KeyCode::Left => "←".into(),
        KeyCode::Right => "→".into(),
        KeyCode::PageUp => "PgUp".into(),
        KeyCode::PageDown => "PgDn".into(),
        KeyCode::BackTab => "Shift-Tab".into(),
        other => format!("{other:?}"),
    }
}

/// Renders the manual's key tables as Markdown.
pub fn render_key_reference() -> String {
    let format_row = |action: &Action| {
        let Binding { keys, label, help } = action.get_binding();
        format!("| `{}` | {label} | {help} |\n", keys.join("` `"))
    };
    let format_table = |(group, actions): &(&str, &[Action])| {
        format!(
            "### {group}\n\n| Keys | Action | What it does |\n|---|---|---|\n{}",
            actions.iter().map(format_row).collect::<String>()
        )
    };
    BINDING_GROUPS.iter().map(format_table).collect::<Vec<_>>().join("\n")
}
