//! Enforces the layers of docs/architecture.md on the source text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// A module imports only from later rows.
const LAYERS: [&[&str]; 18] = [
    &["cli"],
    &["tui", "server", "demo"],
    &["client", "presentation"],
    &["service::api"],
    &["service::repair", "service::optimizers"],
    &["service::backup", "service::undo", "service::maintenance"],
    &["service::recycle_bin"],
    &["service::tables"],
    &["service::gc"],
    &["service::registry"],
    &["service::jobs", "service::auth"],
    &["service::catalogs", "service::files", "service::audit_log", "service::events"],
    &["catalog", "state"],
    &["format"],
    &["storage"],
    &["net", "sql"],
    &["config"],
    &["domain"],
];

struct SourceFile {
    path: String,
    module: String,
    text: String,
}

fn read_source_files() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(&root) {
        let entry = entry.unwrap();
        let path = entry.path().strip_prefix(&root).unwrap().to_str().unwrap();
        let Some(stem) = path.strip_suffix(".rs").filter(|stem| !["lib", "main", "service/mod"].contains(stem)) else {
            continue;
        };
        let depth = if stem.starts_with("service/") { 2 } else { 1 };
        let module = stem.split('/').take(depth).collect::<Vec<_>>().join("::");
        files.push(SourceFile { path: path.into(), module, text: std::fs::read_to_string(entry.path()).unwrap() });
    }
    assert!(files.len() > 100);
    files
}

/// The modules that `text` names in `crate::` paths.
fn list_imported_modules(text: &str) -> BTreeSet<String> {
    let path = Regex::new(r"crate::(service::)?(\{[^}]*\}|\w+)").unwrap();
    let mut modules = BTreeSet::new();
    for found in path.captures_iter(text) {
        for name in found[2].trim_matches(['{', '}']).split(',').map(str::trim).filter(|name| !name.is_empty()) {
            modules.insert(match found.get(1) {
                // The service's root re-exports only its entry points.
                Some(_) if name.starts_with(char::is_uppercase) => "service::api".into(),
                Some(_) => format!("service::{name}"),
                None => name.into(),
            });
        }
    }
    modules
}

fn get_layer_index(module: &str) -> usize {
    LAYERS.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("{module} is in no layer"))
}

#[test]
fn modules_import_only_from_lower_layers() {
    let mut violations = Vec::new();
    for file in read_source_files() {
        let depth_in_module = file.path.split('/').count() - file.module.split("::").count();
        let parent_count = depth_in_module + usize::from(!file.path.ends_with("/mod.rs"));
        let code = strip_tests(&file.text);
        if code.contains(&"super::".repeat(parent_count)) {
            violations.push(format!("{} leaves its module through `super`", file.path));
        }
        for imported in list_imported_modules(&file.text) {
            if imported != file.module && get_layer_index(&imported) <= get_layer_index(&file.module) {
                violations.push(format!("{} imports {imported}", file.path));
            }
        }
    }
    assert_eq!(violations, Vec::<String>::new());
}

#[test]
fn each_service_type_is_implemented_in_one_file() {
    let inherent_impl = Regex::new(r"(?m)^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{").unwrap();
    let mut paths_by_type: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for file in read_source_files().iter().filter(|file| file.module.starts_with("service::")) {
        assert!(!file.text.contains("impl Deref"), "{}", file.path);
        for found in inherent_impl.captures_iter(&file.text) {
            paths_by_type.entry(found[1].into()).or_default().insert(file.path.clone());
        }
    }
    assert!(paths_by_type.contains_key("TableRegistry"));
    paths_by_type.retain(|_, paths| paths.len() > 1);
    assert_eq!(paths_by_type, BTreeMap::new());
}

#[test]
fn only_gc_calls_the_storage_to_delete_or_move() {
    let removal = Regex::new(r"storage(\(\))?\s*\.(delete\w*|move_files)\(").unwrap();
    let callers: BTreeSet<String> = read_source_files()
        .into_iter()
        .filter(|file| file.module.starts_with("service::") && removal.is_match(&file.text))
        .map(|file| file.module)
        .collect();
    assert_eq!(callers, BTreeSet::from(["service::gc".to_owned()]));
}

#[test]
fn the_service_checks_no_format_catalog_type_or_scheme() {
    let check = Regex::new(r"is_delta\w*\(|CatalogKind::|Scheme::|\bdelta::[a-z]|\biceberg::[a-z]").unwrap();
    let mut paths = read_source_files();
    paths.retain(|file| file.module.starts_with("service::") && check.is_match(strip_tests(&file.text)));
    assert_eq!(Vec::from_iter(paths.into_iter().map(|file| file.path)), Vec::<String>::new());
}

#[test]
fn the_service_builds_no_message_from_text() {
    let text_argument = Regex::new(r#"(Error::\w+|with_cause|Outcome::new|Note::Text)\(\s*&?(format!|")"#).unwrap();
    let mut paths = read_source_files();
    paths.retain(|file| file.module.starts_with("service::") && text_argument.is_match(strip_tests(&file.text)));
    assert_eq!(Vec::from_iter(paths.into_iter().map(|file| file.path)), Vec::<String>::new());
}

fn strip_tests(text: &str) -> &str {
    text.split("#[cfg(test)]").next().unwrap()
}
