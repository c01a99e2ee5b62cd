//! Error codes and their texts: the standard's classes, recent errors with their causes, and the program's own.

use std::{collections::BTreeMap, sync::Mutex};

use crate::{
    abi::{
        OMPI_HABITS,
        constants::{CLASSES, ERR_ARG, ERR_IN_STATUS, ERR_LASTCODE, MAX_ERROR_STRING, SUCCESS},
    },
    argument::{Out, Text, TextOut},
    error::{Result, fail},
    registry::lock,
};

/// A code with a cause is `1 | serial:6 | class:7`, which is below `MPI_ERR_LASTCODE` except in Open MPI's ABI.
/// There it is the bare class, since programs compare it with one, and its text names the class's latest cause.
const HAS_CAUSE: i32 = 1 << 13;
const CLASS_BITS: u32 = 7;
const REMEMBERED: usize = 64;

struct Recent {
    next: usize,
    causes: [(i32, String); REMEMBERED],
}

static RECENT: Mutex<Recent> =
    Mutex::new(Recent { next: 0, causes: [const { (0, String::new()) }; REMEMBERED] });

/// The program's own codes, each with its class and text.
static ADDED: Mutex<BTreeMap<i32, (i32, Vec<u8>)>> = Mutex::new(BTreeMap::new());

fn standard(class: i32) -> Option<(&'static str, &'static str)> {
    CLASSES.iter().find(|row| row.0 == class).map(|row| (row.1, row.2))
}

/// A code of `class`, whose text names `cause` until 64 more errors have happened.
pub(super) fn record(class: i32, cause: String) -> i32 {
    // Programs compare with MPI_ERR_IN_STATUS and MPI_T's results directly, and expect their own codes back.
    if class == ERR_IN_STATUS || standard(class).is_none_or(|(name, _)| name.starts_with("MPI_T_"))
    {
        return class;
    }
    let mut recent = lock(&RECENT);
    let serial = recent.next;
    let code = if OMPI_HABITS { class } else { HAS_CAUSE | (serial as i32) << CLASS_BITS | class };
    recent.causes.iter_mut().filter(|old| old.0 == code).for_each(|old| old.0 = SUCCESS);
    recent.causes[serial] = (code, cause);
    recent.next = (serial + 1) % REMEMBERED;
    code
}

fn class_of(code: i32) -> Result<i32> {
    if let Some((class, _)) = lock(&ADDED).get(&code) {
        return Ok(*class);
    }
    let has_cause = !OMPI_HABITS && (HAS_CAUSE..2 * HAS_CAUSE).contains(&code);
    let class = if has_cause { code % (1 << CLASS_BITS) } else { code };
    match standard(class) {
        Some(_) => Ok(class),
        None => fail!(ERR_ARG, "{code} is not an error code"),
    }
}

/// The name of a code's class, for the last words of a job.
pub(super) fn class_name(code: i32) -> String {
    class_of(code)
        .ok()
        .and_then(standard)
        .map_or_else(|| format!("error code {code}"), |(name, _)| name.into())
}

pub(super) fn text(code: i32) -> Result<Vec<u8>> {
    if let Some((_, text)) = lock(&ADDED).get(&code) {
        return Ok(text.clone());
    }
    let (name, meaning) = standard(class_of(code)?).unwrap_or_default();
    Ok(match lock(&RECENT).causes.iter().find(|(known, _)| *known == code && code != SUCCESS) {
        Some((_, cause)) => format!("{name}: {cause}").into(),
        None => format!("{name}: {meaning}").into(),
    })
}

pub(crate) fn class(code: i32, class: Out<i32>) -> Result<()> {
    class.give(class_of(code)?)
}

pub(crate) fn string(code: i32, string: TextOut, len: Out<i32>) -> Result<()> {
    len.give(string.write(text(code)?, MAX_ERROR_STRING)?)
}

/// The value of the attribute `MPI_LASTUSEDCODE`: the largest class.
pub(crate) fn last_used() -> i32 {
    lock(&ADDED).values().map(|(class, _)| *class).fold(ERR_LASTCODE, i32::max)
}

/// Adds a code of `class`, or a new class.
pub(crate) fn add(class: Option<i32>, out: Out<i32>) -> Result<()> {
    if let Some(class) = class
        && class_of(class)? != class
    {
        fail!(ERR_ARG, "{class} is an error code, not a class");
    }
    let mut added = lock(&ADDED);
    let code = added.last_key_value().map_or(ERR_LASTCODE, |(last, _)| *last) + 1;
    added.insert(code, (class.unwrap_or(code), Vec::new()));
    out.give(code)
}

fn set_text(code: i32, new: &[u8]) -> Result<()> {
    match lock(&ADDED).get_mut(&code) {
        Some((_, text)) => *text = new.into(),
        None => fail!(ERR_ARG, "the program has not added the error code {code}"),
    }
    Ok(())
}

pub(crate) fn add_string(code: i32, text: Text) -> Result<()> {
    let text = text.bytes()?;
    if text.len() >= MAX_ERROR_STRING as usize {
        fail!(ERR_ARG, "an error's text must be shorter than {MAX_ERROR_STRING} bytes");
    }
    set_text(code, text)
}

pub(crate) fn remove_string(code: i32) -> Result<()> {
    set_text(code, &[])
}

pub(crate) fn remove(code: i32, is_class: bool) -> Result<()> {
    let mut added = lock(&ADDED);
    if added.get(&code).is_none_or(|(class, _)| (*class == code) != is_class) {
        fail!(
            ERR_ARG,
            "the program has not added the error {} {code}",
            if is_class { "class" } else { "code" }
        );
    }
    if added.iter().any(|(other, (class, _))| *class == code && *other != code) {
        fail!(ERR_ARG, "the error class {code} still has codes");
    }
    if !added[&code].1.is_empty() {
        fail!(ERR_ARG, "the error {code} still has a text");
    }
    added.remove(&code);
    Ok(())
}
