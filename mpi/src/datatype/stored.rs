//! Datatypes as a file sees them: single values, which may have other sizes there than in memory.

use std::{collections::HashMap, sync::Arc};

use weft_pml::Datatype;

use super::{Type, contents::Recipe, get, pack, predefined::Kind, replay::replay};
use crate::{abi::DatatypeHandle, error::Result};

/// What a datatype is, whatever becomes of its handle.
#[derive(Clone)]
pub(crate) struct Description(Arc<Recipe>);

/// A predefined type of one value.
#[derive(Clone)]
pub(crate) struct Value {
    pub(crate) handle: DatatypeHandle,
    recipe: Arc<Recipe>,
}

impl Value {
    fn of(recipe: &Arc<Recipe>) -> Option<Self> {
        let handle = *recipe.permanent.get()?;
        matches!(recipe.kind, Some(Kind::Single(_)))
            .then(|| Self { handle, recipe: recipe.clone() })
    }

    pub(crate) fn size(&self) -> usize {
        self.recipe.layout.size()
    }

    pub(crate) fn external_size(&self) -> usize {
        self.recipe.external_size
    }

    /// Writes such values in `external32`, and spoils `native`.
    pub(crate) fn export(&self, native: &mut [u8], external: &mut [u8]) {
        pack::to_external(&self.recipe, native.len() / self.size(), native, external);
    }

    pub(crate) fn import(&self, native: &mut [u8], external: &mut [u8]) {
        pack::from_external(&self.recipe, native.len() / self.size(), native, external);
    }
}

/// The size of a value in a file.
pub(crate) type Sizes<'a> = &'a dyn Fn(&Value) -> Result<usize>;

impl Description {
    pub(crate) fn of(datatype: &Type) -> Self {
        Self(datatype.recipe.clone())
    }

    pub(crate) fn committed(handle: DatatypeHandle) -> Result<Self> {
        let datatype = get(handle)?;
        datatype.check_committed().map(|()| Self::of(&datatype))
    }

    /// A handle for the program, which frees it unless it is predefined.
    pub(crate) fn handle(&self) -> Result<DatatypeHandle> {
        self.0.handle()
    }

    pub(crate) fn layout(&self) -> &Datatype {
        &self.0.layout
    }

    /// Its layout where values have `sizes` and need no alignment. As MPI says, displacements that
    /// were given in elements scale, and those in bytes stay.
    pub(crate) fn scaled(&self, sizes: Sizes<'_>) -> Result<Datatype> {
        scale(&self.0, sizes, &mut HashMap::new())
    }

    /// The values of `count` elements.
    pub(crate) fn values(&self, count: usize) -> Values {
        Values(vec![Level { recipe: self.0.clone(), left: count, part: 0 }])
    }
}

/// A part may occur many times, so `done` remembers each.
fn scale(
    recipe: &Arc<Recipe>,
    sizes: Sizes<'_>,
    done: &mut HashMap<*const Recipe, Datatype>,
) -> Result<Datatype> {
    if let Some(layout) = done.get(&Arc::as_ptr(recipe)) {
        return Ok(layout.clone());
    }
    let layout = match Value::of(recipe) {
        Some(value) if value.size() == 0 => recipe.layout.clone(),
        Some(value) => Datatype::scalar(sizes(&value)?, 1)?,
        None => {
            let parts = recipe.parts.iter().map(|(_, part)| scale(part, sizes, done));
            replay(recipe, &parts.collect::<Result<Vec<_>>>()?)?
        }
    };
    done.insert(Arc::as_ptr(recipe), layout.clone());
    Ok(layout)
}

/// Walks a type signature. It gives each value with the number of times that it comes in a row.
pub(crate) struct Values(Vec<Level>);

/// `left` more elements of a type, the first of them from its part number `part` on.
struct Level {
    recipe: Arc<Recipe>,
    left: usize,
    part: usize,
}

impl Iterator for Values {
    type Item = (Value, usize);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Level { recipe, left, part } = self.0.pop()?;
            if left == 0 || recipe.elements == 0 {
                continue;
            }
            if let Some(value) = Value::of(&recipe) {
                return Some((value, left));
            }
            let (mut count, inner) = recipe.parts[part].clone();
            match recipe.parts.len() {
                1 => count *= left,
                parts if part + 1 < parts => self.0.push(Level { recipe, left, part: part + 1 }),
                _ => self.0.push(Level { recipe, left: left - 1, part: 0 }),
            }
            self.0.push(Level { recipe: inner, left: count, part: 0 });
        }
    }
}
