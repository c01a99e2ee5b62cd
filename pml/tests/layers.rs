//! Holds the source to the layers that docs/architecture.md draws.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};
use syn::{ImplItem, Item, Type, Visibility};

/// From the top down. A module may use those of later rows.
const LAYERS: [&[&str]; 12] = [
    &["tools"],
    &["api", "collective", "connection", "raw", "window"],
    &["runtime"],
    &["worker"],
    &["host", "offload", "rma"],
    &["channel", "report"],
    &["inspect", "rail"],
    &["request"],
    &["transport"],
    &["loader"],
    &["process"],
    LEAVES,
];
const LEAVES: &[&str] = &[
    "buffer",
    "clock",
    "datatype",
    "envelope",
    "error",
    "exhaustion",
    "logging",
    "matching",
    "segment",
    "status",
    "traps",
    "wire",
];
/// The modules of these rows may also use each other.
const OPEN_ROWS: [usize; 2] = [1, LAYERS.len() - 1];
/// The rows that hold the engine's state.
const ENGINE: std::ops::RangeInclusive<usize> = 2..=7;

struct Source {
    /// Relative to `src`.
    path: PathBuf,
    module: String,
    /// All but its tests.
    items: Vec<Item>,
}

fn read(root: &Path, folder: &Path, sources: &mut Vec<Source>) {
    for file in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if file.is_dir() {
            read(root, &file, sources);
        } else if !file.ends_with("tests.rs") {
            let mut items = syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap().items;
            items.retain(|item| !matches!(item, Item::Mod(module) if module.ident == "tests"));
            let path = file.strip_prefix(root).unwrap().to_owned();
            let module = Path::new(path.iter().next().unwrap()).file_stem().unwrap();
            sources.push(Source { module: module.to_string_lossy().into(), path, items });
        }
    }
}

/// `lib.rs`, and the other files.
fn sources() -> (Source, Vec<Source>) {
    let (root, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    read(&root, &root, &mut sources);
    (sources.swap_remove(sources.iter().position(|it| it.module == "lib").unwrap()), sources)
}

fn row_of(module: &str) -> usize {
    let row = LAYERS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("{module} has no place among the layers"))
}

/// The first name of a path, or of each path in braces.
fn heads(path: &TokenTree) -> Vec<String> {
    let TokenTree::Group(braces) = path else { return vec![path.to_string()] };
    let tokens: Vec<_> = braces.stream().into_iter().collect();
    tokens
        .split(|token| token.to_string() == ",")
        .filter_map(<[_]>::first)
        .flat_map(heads)
        .collect()
}

/// The names that `code` takes from the crate's root, which is `depth` times `super` away.
fn root_names(code: TokenStream, depth: usize) -> Vec<String> {
    let tokens: Vec<_> = code.into_iter().collect();
    let texts: Vec<_> = tokens
        .iter()
        .map(|it| if let TokenTree::Group(_) = it { String::new() } else { it.to_string() })
        .collect();
    let roots = [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)];
    let mut names = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let follows =
            |root: &Vec<_>| index >= root.len() && texts[index - root.len()..index] == **root;
        if roots.iter().any(follows) {
            names.extend(heads(token));
        } else if let TokenTree::Group(group) = token {
            names.extend(root_names(group.stream(), depth));
        }
    }
    names
}

/// The module of each name that the root exports. It exports all of `api`'s.
fn exports(root: &Source) -> BTreeMap<String, String> {
    let mut homes = BTreeMap::new();
    for item in &root.items {
        if let Item::Use(syn::ItemUse { tree: syn::UseTree::Path(path), .. }) = item {
            let names = path.tree.to_token_stream().into_iter().flat_map(|it| heads(&it));
            homes.extend(names.map(|name| (name, path.ident.to_string())));
        }
    }
    homes
}

#[test]
fn imports_point_downward_only() {
    let (root, sources) = sources();
    let (exports, mut imports, mut faults) = (exports(&root), 0, BTreeSet::new());
    for Source { path, module, items } in &sources {
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        for name in root_names(items.iter().map(ToTokens::to_token_stream).collect(), depth) {
            let home = match exports.get(&name) {
                Some(home) => home,
                None if name.starts_with(char::is_uppercase) => "api",
                None => &name,
            };
            let (own, other) = (row_of(module), row_of(home));
            if home != module && (other < own || (other == own && !OPEN_ROWS.contains(&own))) {
                faults.insert(format!("{} uses {name}, of {home}", path.display()));
            }
            imports += 1;
        }
    }
    assert!(imports > sources.len(), "only {imports} imports were found");
    assert!(faults.is_empty(), "{faults:#?}");
}

/// A type with no method that changes it is a plain record, which may show its fields.
#[test]
fn no_layer_of_the_engine_shows_its_state_to_another() {
    let (mut open, mut stateful) = (BTreeSet::new(), BTreeSet::new());
    let is_shown = |field: &syn::Field| match &field.vis {
        Visibility::Public(_) => true,
        Visibility::Restricted(scope) => scope.path.is_ident("crate"),
        Visibility::Inherited => false,
    };
    let changes_self = |item: &ImplItem| matches!(item, ImplItem::Fn(it) if it.sig.receiver().is_some_and(|it| it.reference.is_some() && it.mutability.is_some()));
    for Source { module, items, .. } in
        sources().1.into_iter().filter(|it| ENGINE.contains(&row_of(&it.module)))
    {
        for item in items {
            match item {
                Item::Struct(it) if it.fields.iter().any(is_shown) => {
                    open.insert(format!("{module}::{}", it.ident));
                }
                Item::Impl(it) if it.items.iter().any(changes_self) => {
                    if let Type::Path(name) = *it.self_ty {
                        stateful.insert(format!("{module}::{}", name.path.segments[0].ident));
                    }
                }
                _ => {}
            }
        }
    }
    assert!(open.contains("channel::Frame") && stateful.contains("channel::Channel"));
    assert_eq!(open.intersection(&stateful).collect::<Vec<_>>(), [""; 0]);
}
