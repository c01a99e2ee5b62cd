//! Performance variables: the lengths of the PML's queues, and what each transport counts.
//!
//! A transport names its counters only once it is open, so those are added when Weft starts.

use std::sync::Mutex;

use weft_pml::Snapshot;

use super::{
    check_initialized,
    pointer::{self, required, set_datatype, set_optional, set_text},
};
use crate::{
    abi::{DatatypeHandle, Raw, constants::*},
    argument::{Text, TextOut},
    error::Result,
    registry::lock,
    runtime,
};

type Queue = (&'static str, &'static str, fn(&Snapshot) -> usize);

const QUEUES: [Queue; 3] = [
    ("pml.pending_requests", "Sends and receives that have not completed.", |it| it.pending_count),
    ("pml.unexpected_messages", "Messages that no receive has matched.", |it| it.unexpected_count),
    ("pml.unexpected_bytes", "The part of pml.unexpected_limit in use.", |it| it.unexpected_bytes),
];

/// How the names end of the transports' counters that may fall.
const LEVELS: [&str; 3] = ["endpoints", "open_connections", "pairs_closing"];

static VARIABLES: Mutex<Vec<Variable>> = Mutex::new(Vec::new());

/// A variable, with its value at one moment.
#[derive(Clone)]
pub(super) struct Variable {
    name: String,
    description: String,
    class: i32,
    value: usize,
}

impl Variable {
    fn of_transport(transport: &str, counter: &str, value: usize) -> Self {
        let class = if LEVELS.iter().any(|level| counter.ends_with(level)) {
            T_PVAR_CLASS_LEVEL
        } else if counter.contains("bytes") {
            T_PVAR_CLASS_AGGREGATE
        } else {
            T_PVAR_CLASS_COUNTER
        };
        let words = counter.replace('_', " ");
        let description = format!("The {transport} transport's {words}, over all its devices.");
        Self { name: format!("transport.{transport}.{counter}"), description, class, value }
    }

    pub(super) fn value(&self) -> usize {
        self.value
    }

    /// A level is continuous and read-only. Each handle of any other variable has a sum of its own.
    pub(super) fn is_level(&self) -> bool {
        self.class == T_PVAR_CLASS_LEVEL
    }
}

/// Every variable as it is now, by index.
pub(super) fn sample() -> Result<Vec<Variable>> {
    check_initialized()?;
    // No lock is held meanwhile, since a call into Weft may run the program's callbacks.
    let snapshot = runtime::weft().ok().map(|weft| weft.snapshot());
    let queues = QUEUES.map(|(name, description, length)| Variable {
        name: name.into(),
        description: description.into(),
        class: T_PVAR_CLASS_LEVEL,
        value: snapshot.as_ref().map_or(0, length),
    });
    let counters = snapshot.iter().flat_map(|snapshot| &snapshot.counters).flat_map(|module| {
        let values = module.values.iter();
        values.map(|(name, value)| Variable::of_transport(&module.transport, name, *value as usize))
    });
    let mut variables = lock(&VARIABLES);
    variables.iter_mut().for_each(|variable| variable.value = 0);
    for found in queues.into_iter().chain(counters) {
        match variables.iter_mut().find(|known| known.name == found.name) {
            Some(known) => known.value += found.value,
            None => variables.push(found),
        }
    }
    Ok(variables.clone())
}

/// The variables' names, by index.
pub(super) fn names() -> Result<Vec<String>> {
    Ok(sample()?.into_iter().map(|variable| variable.name).collect())
}

pub(crate) fn count(count: *mut i32) -> Result<()> {
    let variables = sample()?;
    required(count)?.give(variables.len() as i32)
}

pub(crate) fn index(name: Text, class: i32, index: *mut i32) -> Result<()> {
    let (variables, name) = (sample()?, name.get()?);
    pointer::give_index(variables.iter().position(|it| it.name == name && it.class == class), index)
}

#[expect(clippy::too_many_arguments, reason = "MPI's signature")]
pub(crate) fn info(
    index: i32,
    name: TextOut,
    name_len: *mut i32,
    verbosity: *mut i32,
    class: *mut i32,
    datatype: *mut Raw<DatatypeHandle>,
    enumeration: *mut usize,
    description: TextOut,
    description_len: *mut i32,
    binding: *mut i32,
    is_read_only: *mut i32,
    is_continuous: *mut i32,
    is_atomic: *mut i32,
) -> Result<()> {
    let variables = sample()?;
    let variable = pointer::at(&variables, index)?;
    set_text(name, name_len, &variable.name);
    set_text(description, description_len, &variable.description);
    set_optional(verbosity, T_VERBOSITY_USER_BASIC);
    set_optional(class, variable.class);
    set_datatype(datatype, UNSIGNED_LONG_LONG);
    set_optional(enumeration, T_ENUM_NULL);
    set_optional(binding, T_BIND_NO_OBJECT);
    set_optional(is_read_only, variable.is_level().into());
    set_optional(is_continuous, variable.is_level().into());
    set_optional(is_atomic, (!variable.is_level()).into());
    Ok(())
}
