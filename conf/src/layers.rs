//! Gives each parameter its value, and accounts for every name that was written.

use crate::{
    Error, Kind, Origin, Param, Result, Value, launcher, misspelling_of,
    names::{nearest, variable_for},
    param::Written,
    suggest, variables,
};
use std::path::PathBuf;

/// The longest key, variable name or host pattern.
pub(crate) const MAX_NAME: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    EveryHost,
    ThisHost,
    /// Checked, and not applied.
    OtherHosts,
}

#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    /// A folded key, or a variable's name in upper case.
    pub(crate) name: String,
    pub(crate) written: Written,
    pub(crate) origin: Origin,
    pub(crate) scope: Scope,
}

impl Assignment {
    fn is_variable(&self) -> bool {
        matches!(self.origin, Origin::Variable(_))
    }

    /// How `key` is spelt where this assignment was made.
    fn spelling(&self, key: &str) -> String {
        if self.is_variable() { variable_for(key) } else { key.to_owned() }
    }

    /// The transport that it is for, if it lies in a transport's section.
    fn transport(&self, known: &[&str]) -> Option<String> {
        let rest = self.name.strip_prefix(&self.spelling("transport."))?.to_lowercase();
        if !self.is_variable() {
            return rest.rsplit_once('.').map(|(transport, _)| transport.to_owned());
        }
        // In a variable, an underscore may also be part of the transport's name.
        let begins = |name: &&&str| rest.starts_with(&format!("{name}_"));
        let longest = known.iter().filter(begins).max_by_key(|name| name.len()).copied();
        longest.or(rest.split_once('_').map(|(first, _)| first)).map(String::from)
    }

    /// A variable that looks like no setting, and so is someone else's.
    fn is_foreign(&self, declared: &[&Param]) -> bool {
        self.is_variable()
            && !variables::is_in_a_section(&self.name)
            && variables::meant_by(&self.name, declared).is_none()
    }

    fn unknown(&self, declared: &[&Param]) -> Error {
        let name = &self.name;
        if self.is_variable() {
            let valid: Vec<_> = declared.iter().map(|param| param.variable()).collect();
            let hint = match variables::meant_by(name, declared) {
                Some(meant) => format!("; did you mean {meant:?}?"),
                None => suggest(name, valid.iter().map(String::as_str)),
            };
            return self.origin.error(format_args!("unknown variable{hint}"));
        }
        let keys = || declared.iter().map(|param| param.key.as_str());
        let (section, leaf) = split_key(name);
        let hint = match nearest(name, keys().filter(|key| split_key(key).1 == leaf)) {
            Some(key) if key == leaf => format!("; {key:?} belongs above the first [section]"),
            Some(key) => format!("; did you mean {key:?}?"),
            None if nearest(name, keys()).is_some_and(|key| split_key(key).0 == section) => {
                let siblings = keys().map(split_key).filter(|key| key.0 == section);
                suggest(leaf, siblings.map(|key| key.1))
            }
            None => suggest(name, keys()),
        };
        self.origin.error(format_args!("unknown key {name:?}{hint}"))
    }
}

fn split_key(key: &str) -> (&str, &str) {
    key.rsplit_once('.').unwrap_or(("", key))
}

/// A parameter with its value on this host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// The declaration.
    pub param: Param,
    /// The value, unless the parameter is unset and has no default.
    pub value: Option<Value>,
    /// Where the value came from.
    pub origin: Origin,
}

impl Setting {
    /// See [`Value::number`].
    pub fn number(&self) -> Option<i64> {
        self.value.as_ref()?.number()
    }

    /// See [`Value::items`].
    pub fn items(&self) -> &[String] {
        self.value.as_ref().map_or(&[], Value::items)
    }
}

/// All that the [`Sources`](crate::Sources) say, weakest first.
#[derive(Clone, Debug, Default)]
pub struct Layers {
    pub(crate) assignments: Vec<Assignment>,
    pub(crate) files: Vec<PathBuf>,
}

impl Layers {
    /// The files that were read, weakest first.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The strongest value for `param`. Those that lose, or are for other hosts, are checked too.
    pub fn resolve(&self, param: Param) -> Result<Setting> {
        let mut origin = &Origin::Default;
        let default = param.default.as_deref().map(|text| param.check(text));
        let mut value = default.transpose().map_err(|why| origin.error(why))?;
        let variable = param.variable();
        for given in &self.assignments {
            if given.name == *if given.is_variable() { &variable } else { &param.key } {
                let checked = param.parse(&given.written).map_err(|why| given.origin.error(why))?;
                if given.scope != Scope::OtherHosts {
                    (value, origin) = (Some(checked), &given.origin);
                }
            }
        }
        if let (Kind::Path, Some(Value::Text(path)), Origin::File(_) | Origin::Line(..)) =
            (param.kind, &mut value, origin)
            && !path.is_empty()
        {
            let located = origin.locate(&path).into_os_string().into_string();
            *path = located.map_err(|_| origin.error("a path here must start at the root, since the name of this file's folder is not UTF-8"))?;
        }
        Ok(Setting { param, value, origin: origin.clone() })
    }

    /// The `WEFT_*` variables that look like nothing `declared`, such as `WEFT_HOME`.
    pub fn foreign_variables(&self, declared: &[&Param]) -> Vec<String> {
        let own = launcher::params();
        let declared = &[declared, &own.each_ref()].concat();
        let foreign = self.assignments.iter().filter(|given| given.is_foreign(declared));
        foreign.map(|given| given.name.clone()).collect()
    }

    /// Refuses every name that is not `declared`, the launcher's or a foreign variable, except in
    /// the section of a transport that has declared nothing: one that is not loaded, or that is not
    /// among this host's `transports`. Gives those, each with the first place that sets something.
    pub fn check_names(
        &self,
        declared: &[&Param],
        transports: &[&str],
    ) -> Result<Vec<(String, Origin)>> {
        let own = launcher::params();
        let declared = &[declared, &own.each_ref()].concat();
        let mut unchecked = std::collections::BTreeMap::new();
        for given in &self.assignments {
            if declared.iter().any(|param| given.name == given.spelling(&param.key))
                || given.is_foreign(declared)
            {
                continue;
            }
            let is_loaded = |name: &String| {
                let section = format!("transport.{name}");
                declared.iter().any(|param| split_key(&param.key).0 == section)
            };
            let Some(name) = given.transport(transports).filter(|name| !is_loaded(name)) else {
                return Err(given.unknown(declared));
            };
            if given.scope != Scope::OtherHosts
                && let Some(near) = misspelling_of(&name, transports.iter().copied())
            {
                let message = format!("unknown transport {name:?}; did you mean {near:?}?");
                return Err(given.origin.error(message));
            }
            unchecked.entry(name).or_insert_with(|| given.origin.clone());
        }
        Ok(unchecked.into_iter().collect())
    }
}
