//! What the program calls its communicators, windows and files.

use super::Purpose;
use crate::Context;
use std::collections::BTreeMap;

/// A name is cut after so many characters.
const LONGEST: usize = 256;

pub(crate) struct Names(BTreeMap<Context, (Purpose, String)>);

impl Names {
    pub(crate) fn new() -> Self {
        let predefined = (0..).zip(["world", "self"]).map(|(index, name)| {
            (Context(index << Context::DERIVED_BITS), (Purpose::Communicator, name.into()))
        });
        Self(predefined.collect())
    }

    pub(crate) fn set(&mut self, context: Context, purpose: Purpose, name: &str) {
        self.0.insert(context, (purpose, name.chars().take(LONGEST).collect()));
    }

    pub(crate) fn get(&self, context: Context) -> (Purpose, String) {
        self.0.get(&context).cloned().unwrap_or_default()
    }

    pub(crate) fn forget(&mut self, context: Context) {
        self.0.remove(&context);
    }
}
