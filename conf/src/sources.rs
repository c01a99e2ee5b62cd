//! The places that configuration comes from.

use crate::{
    Layers, Origin, Result, file, fold,
    layers::{Assignment, MAX_NAME, Scope},
    logging,
    param::Written,
};
use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

const SYSTEM_FILE: &str = "/etc/weft/weft.toml";

// How a launcher hands its flags down: numbered from 0, up to the first that is empty.
const HANDED_FILE: &str = "_WEFT_FILE_";
const HANDED_SET: &str = "_WEFT_SET_";
const HANDED_LAUNCHER: &str = "_WEFT_LAUNCHER_FILE";

/// Where to read configuration. Later wins: the system's file, the user's file, `WEFT_CONFIG`,
/// each [`file`](Self::file), the `WEFT_*` variables, each [`set`](Self::set).
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// Read if they exist.
    usual_files: Vec<PathBuf>,
    variable_file: Option<PathBuf>,
    files: Vec<PathBuf>,
    variables: Vec<(String, String)>,
    sets: Vec<String>,
    host: Option<String>,
    launcher: Option<PathBuf>,
}

impl Sources {
    /// No source at all, so that every parameter has its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// The usual files, this process's variables, and the flags that its launcher handed down.
    pub fn from_env() -> Self {
        Self::from_variables(std::env::vars_os())
    }

    /// As [`from_env`](Self::from_env), in an environment of just these variables.
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let lossy = |text: &OsString| text.to_string_lossy().into_owned();
        let all: BTreeMap<_, _> = variables.into_iter().map(|(k, v)| (lossy(&k), v)).collect();
        let get = |name: &str| all.get(name).filter(|value| !value.is_empty());
        let handed = |prefix: &'static str| (0..).map_while(move |n| get(&format!("{prefix}{n}")));
        // A relative home would mean the working directory.
        let absolute = |name| get(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let user = absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")));
        let system = absolute("_WEFT_SYSTEM_FILE").unwrap_or_else(|| SYSTEM_FILE.into());
        let is_ours = |name: &str| crate::variables::is_candidate(name) && name != "WEFT_CONFIG";
        Self {
            usual_files: [Some(system), user.map(|folder| folder.join("weft/weft.toml"))]
                .into_iter()
                .flatten()
                .collect(),
            variable_file: get("WEFT_CONFIG").map(PathBuf::from),
            files: handed(HANDED_FILE).map(PathBuf::from).collect(),
            variables: (all.iter().filter(|(name, _)| is_ours(name)))
                .map(|(name, value)| (name.clone(), lossy(value)))
                .collect(),
            sets: handed(HANDED_SET).map(lossy).collect(),
            host: None,
            launcher: absolute(HANDED_LAUNCHER),
        }
    }

    /// Adds a file, which must exist, as `--config` does.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        self.files.push(path.as_ref().to_owned());
        self
    }

    /// Adds a `key=value`, as `--set` does.
    pub fn set(mut self, assignment: impl Into<String>) -> Self {
        self.sets.push(assignment.into());
        self
    }

    /// Applies the sections for the host `name`, in place of this machine's.
    pub fn host(mut self, name: impl Into<String>) -> Self {
        self.host = Some(name.into());
        self
    }

    /// The executable that handed these sources down, whose plugins a rank may use too.
    pub fn launcher(&self) -> Option<&Path> {
        self.launcher.as_deref()
    }

    /// The variables that hand the files and sets down to a child's [`from_env`](Self::from_env).
    pub fn to_env(&self) -> Vec<(OsString, OsString)> {
        let absolute = |path: &PathBuf| Origin::Default.locate(path).into_os_string();
        let numbered = |prefix: &'static str, values: Vec<OsString>| {
            let ended = values.into_iter().chain([OsString::new()]).enumerate();
            ended.map(move |(index, value)| (format!("{prefix}{index}").into(), value))
        };
        numbered(HANDED_FILE, self.files.iter().map(absolute).collect())
            .chain(numbered(HANDED_SET, self.sets.iter().map(OsString::from).collect()))
            .chain(self.variable_file.iter().map(|path| ("WEFT_CONFIG".into(), absolute(path))))
            .chain(std::env::current_exe().map(|path| (HANDED_LAUNCHER.into(), path.into())))
            .collect()
    }

    /// Reads every source. Names and values are checked later, against the declarations.
    pub fn read(&self) -> Result<Layers> {
        let mut layers = Layers::default();
        let host = self
            .host
            .clone()
            .unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
        let usual = self.usual_files.iter().filter(|path| path.symlink_metadata().is_ok());
        for path in usual.chain(&self.variable_file).chain(&self.files) {
            layers.assignments.extend(file::parse(path, &file::read_text(path)?, &host)?);
            layers.files.push(path.clone());
        }
        for (name, value) in &self.variables {
            let origin = Origin::Variable(name.clone());
            if name == logging::VARIABLE {
                logging::Filter::parse(value).map_err(|why| origin.error(why))?;
            } else {
                layers.assignments.push(assignment(name.to_uppercase(), value, origin)?);
            }
        }
        for set in &self.sets {
            let origin = Origin::Flag(set.clone());
            let (key, value) =
                set.split_once('=').ok_or_else(|| origin.error("write it as key=value"))?;
            layers.assignments.push(assignment(fold(key), value, origin)?);
        }
        Ok(layers)
    }
}

fn assignment(name: String, value: &str, origin: Origin) -> Result<Assignment> {
    if name.len() > MAX_NAME {
        return Err(origin.error(format!("the name is longer than the limit of {MAX_NAME} bytes")));
    }
    Ok(Assignment { name, written: Written::from_text(value), origin, scope: Scope::EveryHost })
}
