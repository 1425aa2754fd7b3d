//! The table in docs/architecture.md is true: a folder imports only from those above it.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::root;

/// From the top of the table down.
fn listed() -> Vec<String> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let (_, rest) = page.split_once("| In `src/` |").unwrap();
    let rows = rest.lines().skip(2).take_while(|line| line.starts_with('|'));
    rows.map(|row| row.split('`').nth(1).unwrap().into()).collect()
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn rust_files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        return children(&path).flat_map(rust_files).collect();
    }
    if path.extension().is_some_and(|extension| extension == "rs") { vec![path] } else { vec![] }
}

/// The top-level modules that a source text names, outside its comments.
fn imports(source: &str) -> Vec<String> {
    let code = Regex::new("(?m)^ *//.*").unwrap().replace_all(source, "");
    let paths = Regex::new(r"\bcrate::(\w+|\{[^;]*)").unwrap();
    let heads = Regex::new(r"(?:^|[{,]\s*)(\w+)").unwrap();

    let mut names = Vec::new();
    for path in paths.captures_iter(&code) {
        names.extend(heads.captures_iter(&path[1]).map(|head| head[1].to_owned()));
    }
    names
}

#[test]
fn imports_are_found_however_they_are_grouped() {
    let source = "use crate::{a, b::C};\n/// See [`crate::d`].\nfn f() { crate::e::g() }";
    assert_eq!(imports(source), ["a", "b", "e"]);
}

#[test]
fn a_folder_imports_only_from_those_above_it() {
    let listed = listed();
    let src = root().join("src");
    for file in rust_files(src.clone()) {
        let top = file.strip_prefix(&src).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            continue;
        }

        let row = listed.iter().position(|name| name == module);
        let below = &listed[row.unwrap_or_else(|| panic!("`{module}` is not in the table")) + 1..];
        for import in imports(&fs::read_to_string(&file).unwrap()) {
            assert!(!below.contains(&import), "{} imports `{import}`", file.display());
        }
    }
}
