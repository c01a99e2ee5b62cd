//! Tells a mistyped setting from a `WEFT_*` variable that someone else set, as environment
//! modules set `WEFT_HOME` and `WEFT_VERSION`.

use crate::Param;
use strsim::osa_distance;

const PREFIX: &str = "WEFT_";
/// The variables that set no parameter.
const OWN: [&str; 2] = ["CONFIG", "LOG"];
/// What people add to those, as in `WEFT_LOG_LEVEL`.
const ADDITIONS: [&str; 3] = ["_FILE", "_PATH", "_LEVEL"];
/// A plugin may have a parameter called `dir` or `version`, but a module sets no longer word.
const LONGEST_MODULE_WORD: usize = "VERSION".len();

/// Whether the variable may be a setting. Environment Modules 4 keeps records of its own beside
/// each list that it changes, under the list's name and a suffix.
pub(crate) fn is_candidate(name: &str) -> bool {
    name.starts_with(PREFIX) && !name.ends_with("_modshare") && !name.ends_with("_modquar")
}

/// Whether the variable lies in `[pml]`, `[collective]` or `[transport]`, where every name is Weft's.
pub(crate) fn is_in_a_section(name: &str) -> bool {
    let mut words = name.split('_').skip(1);
    let is_section =
        |first| first == "PML" || is_near(first, "COLLECTIVE") || is_near(first, "TRANSPORT");
    words.next().is_some_and(is_section)
}

/// The variable that `name` is a few slips from, whole or with its sections left out.
pub(crate) fn meant_by(name: &str, declared: &[&Param]) -> Option<String> {
    let name = name.strip_prefix(PREFIX)?;
    let mut near = Vec::new();
    for own in OWN {
        if is_near(name, own) || name.strip_prefix(own).is_some_and(|it| ADDITIONS.contains(&it)) {
            near.push((osa_distance(name, own), format!("{PREFIX}{own}")));
        }
    }
    for param in declared {
        let key = param.key.to_uppercase();
        let parts: Vec<_> = key.split('.').collect();
        for left_out in 0..parts.len() {
            let form = parts[left_out..].join("_");
            let is_distinctive = left_out == 0 || form.len() > LONGEST_MODULE_WORD;
            if (is_distinctive && is_near(name, &form)) || (left_out == 1 && name == form) {
                near.push((osa_distance(name, &form), param.variable()));
            }
        }
    }
    near.into_iter().min().map(|(_, variable)| variable)
}

fn is_near(name: &str, valid: &str) -> bool {
    osa_distance(name, valid) <= if valid.len() < 6 { 1 } else { 2 }
}
