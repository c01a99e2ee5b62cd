//! Applies the `transports` list.

use super::discovery::{Candidate, Candidates, Source, name_of};
use std::collections::BTreeMap;
use weft_conf::{
    Kind, OWN_TRANSPORTS, Origin, Param, Result, Setting, fold, misspelling_of, suggest,
};

/// Whether a job may use a transport.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// It was asked for at this place, so it must open.
    Named(Origin),
    /// It is used if it opens.
    Default,
    /// It is neither loaded nor used, for this reason.
    LeftOut(String),
}

pub(super) fn param() -> Param {
    let help = "The transports to use, by name or file, or with ^ those not to use. Empty: all.";
    Param::new("transports", Kind::List, help).default("")
}

/// Decides on every candidate, after adding the files that the list points at.
pub(super) fn select(
    list: &Setting,
    found: &mut Candidates,
) -> Result<BTreeMap<String, Selection>> {
    let (items, origin) = (list.items(), &list.origin);
    let excluded: Vec<_> =
        items.iter().filter_map(|item| item.strip_prefix('^')).map(fold).collect();
    let included = match excluded.len() {
        0 => include(items, origin, found)?,
        count if count == items.len() => Vec::new(),
        _ => {
            let rule = "either names those to use, or has ^ before every name to leave out";
            return Err(origin.error(format_args!("\"transports\" {rule}")));
        }
    };
    // Leaving out what this host lacks is fine, so only a near miss is taken for a slip.
    for name in excluded.iter().filter(|name| !found.contains_key(*name)) {
        if name.is_empty()
            || name.contains([' ', '\t', ';', ':', '/', '^'])
            || name.ends_with(".so")
        {
            let rule = "write the list as \"^tcp,^verbs\"";
            return Err(origin.error(format!("{name:?} is not one transport's name; {rule}")));
        }
        if let Some(near) = misspelling_of(name, found.keys().map(String::as_str)) {
            return Err(origin.error(format!("unknown transport {name:?}; did you mean {near:?}?")));
        }
    }
    let decide = |name, candidate: &Candidate| {
        if included.contains(name) {
            Selection::Named(origin.clone())
        } else if excluded.contains(name) || !included.is_empty() {
            Selection::LeftOut(format!("left out by \"transports\" ({origin})"))
        } else if candidate.optional {
            Selection::LeftOut("used only when \"transports\" names it".into())
        } else {
            Selection::Default
        }
    };
    Ok(found.iter().map(|(name, candidate)| (name.clone(), decide(name, candidate))).collect())
}

fn include(items: &[String], origin: &Origin, found: &mut Candidates) -> Result<Vec<String>> {
    let mut named = BTreeMap::new();
    for item in items {
        let file = (item.contains('/') || item.ends_with(".so")).then(|| origin.locate(item));
        let name = file.as_deref().map_or_else(|| fold(item), name_of);
        if named.insert(name.clone(), file.clone()).is_some_and(|earlier| earlier != file) {
            return Err(origin.error(format!("\"transports\" has two plugins named {name:?}")));
        }
        if let Some(path) = file {
            found.insert(name, Candidate { source: Source::File(path), optional: true });
        } else if !found.contains_key(&name) {
            return Err(origin.error(why_missing(item, found)));
        }
    }
    Ok(named.into_keys().collect())
}

pub(super) fn why_missing(item: &str, found: &Candidates) -> String {
    let name = fold(item);
    if let Some((_, needs)) = OWN_TRANSPORTS.iter().find(|(own, _)| *own == name) {
        return format!(
            "the transport {name:?} is not installed: Weft builds it only where {needs}; \
             run `make` there, or name its folder in plugin_path"
        );
    }
    if item.contains('/') {
        return format!("{item:?} is a path: name the transport, and its folder in plugin_path");
    }
    let known = found.keys().map(String::as_str).chain(OWN_TRANSPORTS.map(|(own, _)| own));
    format!("unknown transport {item:?}{}", suggest(&name, known))
}
