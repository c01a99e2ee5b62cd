//! `mpiexec --mca`: Open MPI's settings for one job, converted as `weft config import` does.

use super::{
    mapping::{Unconverted, convert},
    mca::{self, Mca},
};
use anyhow::{Result, bail};
use std::path::Path;

/// They are converted together, since the meaning of one may depend on another.
#[derive(Default)]
pub(crate) struct McaFlags(Mca);

impl McaFlags {
    /// The names and values in Open MPI's tuning files. A variable is named `-x NAME`.
    pub(crate) fn read<'a>(paths: impl Iterator<Item = &'a str>) -> Result<Vec<(String, String)>> {
        let mut settings = Vec::new();
        for path in paths.map(Path::new) {
            let file = mca::parse(path, &weft_conf::read_stream(path)?)?;
            settings.extend(file.into_iter().map(|(name, (_, value))| (name, value)));
        }
        Ok(settings)
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.0.insert(mca::setting_name(name), (0, value.trim().into()));
    }

    /// Gives Weft's settings as `KEY=VALUE`, and warns of those that can have no effect.
    pub(crate) fn convert(&self) -> Result<Vec<String>> {
        let mut settings = Vec::new();
        for (name, (_, value)) in &self.0 {
            match convert(name, value, &self.0) {
                Ok(keys) => {
                    settings.extend(keys.iter().map(|(key, value)| format!("{key}={value}")))
                }
                Err(Unconverted::Idle(why)) => {
                    eprintln!("weft: warning: --mca {name} {value} has no effect: {why}");
                }
                Err(Unconverted::Refused(why)) => bail!("--mca {name} {value}: {why}"),
            }
        }
        Ok(settings)
    }
}
