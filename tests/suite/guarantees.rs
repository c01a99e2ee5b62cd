//! Whatever `docs/guarantees.md` cites exists.

use std::{fs, path::Path};
use weft_tests::repository;

/// Adds `module::name` for every test below `directory`.
fn find_tests(directory: &Path, found: &mut Vec<String>) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            find_tests(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let module = if path.ends_with("mod.rs") { directory } else { &path };
            let module = module.file_stem().unwrap().display();
            for test in fs::read_to_string(&path).unwrap().split("#[test]\n").skip(1) {
                let name = test.split_once("fn ").and_then(|(_, rest)| rest.split_once('('));
                found.extend(name.map(|(name, _)| format!("{module}::{name}")));
            }
        }
    }
}

#[test]
fn every_guarantee_stands_beside_a_test_that_exists() {
    let mut tests = Vec::new();
    for directory in ["tests/suite", "pml/src", "plugins"] {
        find_tests(&repository().join(directory), &mut tests);
    }
    let page = fs::read_to_string(repository().join("docs/guarantees.md")).unwrap();
    let cells = page.lines().filter_map(|row| Some(row.strip_suffix(" |")?.rsplit_once(" | ")?.1));
    let mut cited = Vec::new();
    for cell in cells.filter(|cell| !["Held by", "No test"].contains(cell)) {
        assert!(cell.starts_with('`'), "{cell:?} cites nothing");
        cited.extend(cell.split('`').skip(1).step_by(2).filter(|word| !word.starts_with("--")));
    }
    assert!(!cited.is_empty());
    let is_script = |name: &str| repository().join(name.split(' ').next().unwrap()).is_file();
    cited.retain(|name| !tests.iter().any(|test| test == name) && !is_script(name));
    assert!(cited.is_empty(), "these do not exist: {cited:#?}");
}
