//! Weft's parameters, which a tool may set until Weft starts with them.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
};

use weft_conf::{Param, Setting, Value};
use weft_pml::{Builder, Weft};

use super::pointer;
use crate::{
    abi::constants::*,
    error::{Error, Result, fail},
    registry::lock,
};

/// Values by key. They win over every other source.
type Written = BTreeMap<String, String>;

static PARAMETERS: Mutex<Parameters> = Mutex::new(Parameters {
    declared: Vec::new(),
    settings: Vec::new(),
    written: Written::new(),
    has_started: false,
});

pub(super) struct Parameters {
    /// All that have been seen, in that order.
    declared: Vec<Param>,
    /// Those that Weft has started with, or would now. A transport that is left out has none.
    settings: Vec<Setting>,
    written: Written,
    has_started: bool,
}

pub(super) fn get() -> MutexGuard<'static, Parameters> {
    lock(&PARAMETERS)
}

/// Joins the job, with what tools have written.
pub(crate) fn start_weft() -> Result<Weft> {
    let mut parameters = get();
    let weft = builder(&parameters.written).init()?;
    parameters.adopt(weft.parameters().to_vec());
    parameters.has_started = true;
    Ok(weft)
}

impl Parameters {
    pub(super) fn declared(&self) -> &[Param] {
        &self.declared
    }

    /// `None` if it is left to the transport.
    pub(super) fn value(&self, index: i32) -> Result<Option<&Value>> {
        let key = &pointer::at(&self.declared, index)?.key;
        match self.settings.iter().find(|setting| setting.param.key == *key) {
            Some(setting) => Ok(setting.value.as_ref()),
            None => fail!(T_ERR_NOT_ACCESSIBLE, "the transport of {key} is left out"),
        }
    }

    /// Reads the configuration again, unless Weft has started.
    pub(super) fn reload(&mut self) -> Result<()> {
        if !self.has_started {
            let settings = builder(&self.written).parameters();
            self.adopt(settings.map_err(|error| refuse(T_ERR_CANNOT_INIT, error))?);
        }
        Ok(())
    }

    /// Takes a value as `--set` would, or with `None` takes back what was written. If the
    /// configuration is then wrong, nothing changes.
    pub(super) fn write(&mut self, index: i32, text: Option<String>) -> Result<()> {
        if self.has_started {
            fail!(T_ERR_CVAR_SET_NEVER, "Weft reads its parameters only as it starts");
        }
        self.value(index)?;
        let (key, mut written) =
            (pointer::at(&self.declared, index)?.key.clone(), self.written.clone());
        match text {
            Some(text) => written.insert(key, text),
            None => written.remove(&key),
        };
        let settings = builder(&written).parameters();
        self.adopt(settings.map_err(|error| refuse(T_ERR_INVALID, error))?);
        self.written = written;
        Ok(())
    }

    fn adopt(&mut self, settings: Vec<Setting>) {
        for Setting { param, .. } in &settings {
            if self.declared.iter().all(|known| known.key != param.key) {
                self.declared.push(param.clone());
            }
        }
        self.settings = settings;
    }
}

fn builder(written: &Written) -> Builder {
    written
        .iter()
        .fold(Weft::builder(), |builder, (key, text)| builder.set(format!("{key}={text}")))
}

/// Logs the cause, which the code cannot carry.
fn refuse(class: i32, cause: weft_pml::Error) -> Error {
    weft_conf::init_logging(None);
    log::warn!("MPI_T: {cause}");
    Error::new(class, cause)
}
