//! Categories, which follow the dots in the variables' names: `transport.shm.priority` is in
//! `transport.shm`, that in `transport`, and that in `weft`.

use std::sync::Mutex;

use super::{
    cvar,
    pointer::{self, required, set_optional, set_text},
    pvar,
};
use crate::{
    argument::{ArrayMut, Text, TextOut, length},
    error::Result,
    registry::lock,
};

const ROOT: &str = "weft";

static CATEGORIES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The names of all that there is now, by index.
struct Names {
    categories: Vec<String>,
    cvars: Vec<String>,
    pvars: Vec<String>,
}

impl Names {
    fn now() -> Result<Self> {
        let (pvars, cvars) = (pvar::names()?, cvar::names());
        let mut categories = lock(&CATEGORIES);
        for name in cvars.iter().chain(&pvars) {
            let sections = name.match_indices('.').map(|(dot, _)| &name[..dot]);
            for category in [ROOT].into_iter().chain(sections) {
                if !categories.iter().any(|known| known == category) {
                    categories.push(category.into());
                }
            }
        }
        Ok(Self { categories: categories.clone(), cvars, pvars })
    }

    /// The indexes of those of `names` that lie directly in a category.
    fn members(&self, category: i32, names: &[String]) -> Result<Vec<i32>> {
        let category = pointer::at(&self.categories, category)?;
        let is_member =
            |name: &str| name != ROOT && name.rsplit_once('.').map_or(ROOT, |it| it.0) == category;
        Ok((0..).zip(names).filter(|(_, name)| is_member(name)).map(|(index, _)| index).collect())
    }
}

fn describe(category: &str) -> String {
    match (category, category.strip_prefix("transport.")) {
        (_, Some(transport)) => format!("The {transport} transport."),
        (ROOT, _) => "All of Weft's variables.".into(),
        ("pml", _) => "Matching, protocols and progress.".into(),
        ("transport", _) => "The transports.".into(),
        _ => format!("The section [{category}] of the configuration."),
    }
}

/// Fills as much of an array of `len` as there are members.
fn list(
    category: i32,
    len: i32,
    indexes: ArrayMut<i32>,
    kind: fn(&Names) -> &[String],
) -> Result<()> {
    let names = Names::now()?;
    let mut members = names.members(category, kind(&names))?;
    members.truncate(length(len)?);
    indexes.slice(members.len())?.copy_from_slice(&members);
    Ok(())
}

pub(crate) fn count(count: *mut i32) -> Result<()> {
    let names = Names::now()?;
    required(count)?.give(names.categories.len() as i32)
}

/// Categories change only by gaining a variable.
pub(crate) fn changed(update_number: *mut i32) -> Result<()> {
    let names = Names::now()?;
    required(update_number)?.give((names.cvars.len() + names.pvars.len()) as i32)
}

pub(crate) fn index(name: Text, index: *mut i32) -> Result<()> {
    let (names, name) = (Names::now()?, name.get()?);
    pointer::give_index(names.categories.iter().position(|known| *known == name), index)
}

#[expect(clippy::too_many_arguments, reason = "MPI's signature")]
pub(crate) fn info(
    index: i32,
    name: TextOut,
    name_len: *mut i32,
    description: TextOut,
    description_len: *mut i32,
    cvars: *mut i32,
    pvars: *mut i32,
    children: *mut i32,
) -> Result<()> {
    let names = Names::now()?;
    let category = pointer::at(&names.categories, index)?;
    set_text(name, name_len, category);
    set_text(description, description_len, &describe(category));
    for (count, kind) in
        [(cvars, &names.cvars), (pvars, &names.pvars), (children, &names.categories)]
    {
        set_optional(count, names.members(index, kind)?.len() as i32);
    }
    Ok(())
}

pub(crate) fn cvars(category: i32, len: i32, indexes: ArrayMut<i32>) -> Result<()> {
    list(category, len, indexes, |names| &names.cvars)
}

pub(crate) fn pvars(category: i32, len: i32, indexes: ArrayMut<i32>) -> Result<()> {
    list(category, len, indexes, |names| &names.pvars)
}

pub(crate) fn children(category: i32, len: i32, indexes: ArrayMut<i32>) -> Result<()> {
    list(category, len, indexes, |names| &names.categories)
}

pub(crate) fn events(category: i32, len: i32, indexes: ArrayMut<i32>) -> Result<()> {
    list(category, len, indexes, |_| &[])
}

pub(crate) fn event_count(category: i32, count: *mut i32) -> Result<()> {
    pointer::at(&Names::now()?.categories, category)?;
    required(count)?.give(0)
}
