//! Comparing names, and finding the one that was meant.

use strsim::osa_distance;

/// Weft's own transports, each with what a build needs to have it.
pub const OWN_TRANSPORTS: [(&str, &str); 8] = [
    ("shm", "the cargo feature `builtin` is on"),
    ("tcp", "the cargo feature `builtin` is on"),
    ("verbs", "libibverbs-dev, libclang-dev and pkg-config are installed"),
    ("mx", "libucx-dev, libclang-dev and pkg-config are installed"),
    ("ofi", "libfabric-dev, libclang-dev and pkg-config are installed"),
    ("xdp", "Weft's whole source is at hand"),
    ("relay", "Weft's whole source is at hand"),
    ("impair", "Weft's whole source is at hand"),
];

/// The form in which names are compared: lower case, with `_` for `-`.
pub fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

/// The variable that sets `key`.
pub(crate) fn variable_for(key: &str) -> String {
    format!("WEFT_{}", key.replace('.', "_").to_uppercase())
}

/// The valid name that is fewest keystrokes from `name`.
pub(crate) fn nearest<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    valid.into_iter().min_by_key(|candidate| osa_distance(name, candidate))
}

/// The `valid` transport that `name` is a single slip away from. One of Weft's own is no slip,
/// even where it was not built.
pub fn misspelling_of<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let is_own = OWN_TRANSPORTS.iter().any(|(own, _)| *own == name);
    nearest(name, valid).filter(|near| !is_own && osa_distance(name, near) == 1)
}

/// The end of a message about the unknown `name`, which offers the nearest valid one.
pub fn suggest<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(name, valid) {
        Some(near) if osa_distance(name, near) <= 1 + name.len() / 3 => {
            format!("; did you mean {near:?}?")
        }
        Some(near) => {
            format!("; the nearest valid name is {near:?}, and `weft info` lists them all")
        }
        None => String::new(),
    }
}
