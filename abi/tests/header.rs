//! The C header follows the Rust tables, and both keep all that ABI 1.0 published.

use std::{fs, path::Path};

const CURRENT: &str = include_str!("../include/weft_plugin.h");
const FROZEN: &str = include_str!("../frozen/1.0/weft_plugin.h");
/// The structs to which a minor version appends.
const GROWING: [&str; 3] = ["WeftDescriptor", "WeftHost", "WeftUpcalls"];

#[test]
fn the_header_is_what_the_tables_generate() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(root.join("src/raw/mod.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    if std::env::var_os("_WEFT_BLESS").is_some() {
        return fs::write(root.join("include/weft_plugin.h"), generated).unwrap();
    }
    assert!(CURRENT.as_bytes() == generated, "the header is out of date: see abi/cbindgen.toml");
}

/// Each declaration, on one line and without comments.
fn declarations(header: &str) -> Vec<String> {
    let code = |block: &str| {
        let lines = block.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    };
    header.split("\n\n").map(code).filter(|code| !code.is_empty()).collect()
}

/// The declarations of ABI 1.0 that `header` has dropped or changed.
fn changes(header: &str) -> Vec<String> {
    let now = declarations(header);
    let is_kept = |frozen: &String| {
        let fields = GROWING.iter().find_map(|name| frozen.strip_suffix(&format!("}} {name};")));
        let start =
            frozen.starts_with("#define WEFT_ABI_MINOR ").then_some("#define WEFT_ABI_MINOR ");
        now.iter()
            .any(|it| it == frozen || fields.or(start).is_some_and(|start| it.starts_with(start)))
    };
    declarations(FROZEN).into_iter().filter(|frozen| !is_kept(frozen)).collect()
}

#[test]
fn abi_1_0_is_only_appended_to() {
    assert_eq!(changes(CURRENT), [""; 0]);
}

#[test]
fn a_change_of_layout_is_told_from_an_appended_table() {
    for (before, after, allowed) in [
        ("} WeftDescriptor;", "  void *v1_1;\n} WeftDescriptor;", true),
        ("WEFT_ABI_MINOR 0", "WEFT_ABI_MINOR 1", true),
        ("} WeftModuleOps;", "  void *more;\n} WeftModuleOps;", false),
        ("struct WeftHost {", "struct WeftHost {\n  void *first;", false),
        ("int32_t priority;", "int64_t priority;", false),
        ("WEFT_STATUS_BUSY 2", "WEFT_STATUS_BUSY 7", false),
    ] {
        assert!(FROZEN.contains(before), "{before}");
        assert_eq!(changes(&FROZEN.replace(before, after)).is_empty(), allowed, "{after}");
    }
}
