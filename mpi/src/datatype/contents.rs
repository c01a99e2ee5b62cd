//! How each datatype was made, which a program may ask.

use std::sync::{Arc, OnceLock};

use weft_pml::Datatype;

use super::{
    TYPES, Type, get,
    predefined::{Kind, Scalar},
};
use crate::{
    abi::{DatatypeHandle, Raw, constants::*},
    argument::{ArrayMut, Out},
    error::{Result, fail},
};

/// A constructor's arguments, sorted as `MPI_Type_get_contents` returns them.
#[derive(Default)]
pub(super) struct Arguments {
    /// Whether a `_c` constructor took them.
    large: bool,
    integers: Vec<i32>,
    addresses: Vec<i64>,
    counts: Vec<i64>,
    /// How many integers came before the first large count.
    leading: usize,
}

impl Arguments {
    pub(super) fn new(large: bool) -> Self {
        Self { large, ..Self::default() }
    }

    pub(super) fn integers(mut self, values: &[i32]) -> Self {
        self.integers.extend(values);
        if self.counts.is_empty() {
            self.leading = self.integers.len();
        }
        self
    }

    /// Values that are `int`s, except in a `_c` form.
    pub(super) fn counts(mut self, values: &[i64]) -> Self {
        match self.large {
            true => self.counts.extend(values),
            false => self.integers.extend(values.iter().map(|&value| value as i32)),
        }
        self
    }

    /// Values that are `MPI_Aint`s, except in a `_c` form.
    pub(super) fn addresses(mut self, values: &[i64]) -> Self {
        if self.large { &mut self.counts } else { &mut self.addresses }.extend(values);
        self
    }

    /// All of them, in the order that the constructor took them.
    pub(super) fn in_order(&self) -> Vec<i64> {
        let mut all: Vec<_> = self.integers.iter().map(|&value| value.into()).collect();
        all.splice(self.leading..self.leading, self.counts.iter().copied());
        all.extend(&self.addresses);
        all
    }
}

/// What never changes in a datatype. It outlives the handle in the types built from it.
pub(super) struct Recipe {
    pub(super) layout: Datatype,
    pub(super) combiner: i32,
    pub(super) arguments: Arguments,
    /// Its type signature: so many of each part, in order.
    pub(super) parts: Vec<(usize, Arc<Recipe>)>,
    pub(super) kind: Option<Kind>,
    /// The one predefined type that all of its parts are built from.
    pub(super) element_of_parts: Option<Kind>,
    /// The handle of a type that cannot be freed.
    pub(super) permanent: OnceLock<DatatypeHandle>,
    /// How many single values it holds.
    pub(super) elements: usize,
    pub(super) external_size: usize,
}

impl Recipe {
    pub(super) fn new(
        combiner: i32,
        arguments: Arguments,
        parts: Vec<(usize, Arc<Self>)>,
        layout: Datatype,
    ) -> Self {
        // Neither exceeds the layout's size, which has been checked.
        let total =
            |of: fn(&Self) -> usize| parts.iter().map(|(count, part)| count * of(part)).sum();
        let (elements, external_size) =
            (total(|part| part.elements), total(|part| part.external_size));
        let has_data = |(count, part): &&(usize, Arc<Self>)| *count != 0 && part.layout.size() != 0;
        let mut kinds = parts.iter().filter(has_data).map(|(_, part)| part.element());
        let element_of_parts =
            kinds.next().flatten().filter(|&first| kinds.all(|kind| kind == Some(first)));
        Self {
            element_of_parts,
            layout,
            combiner,
            arguments,
            parts,
            kind: None,
            permanent: OnceLock::new(),
            elements,
            external_size,
        }
    }

    pub(super) fn scalar(scalar: Scalar, layout: Datatype) -> Self {
        Self {
            kind: Some(Kind::Single(scalar)),
            elements: usize::from(scalar.size > 0),
            external_size: scalar.external_size.into(),
            ..Self::new(COMBINER_NAMED, Arguments::default(), Vec::new(), layout)
        }
    }

    #[inline]
    pub(super) fn element(&self) -> Option<Kind> {
        self.kind.or(self.element_of_parts)
    }

    /// Its handle if it is predefined, and otherwise a new one.
    pub(super) fn handle(self: &Arc<Self>) -> Result<DatatypeHandle> {
        match self.permanent.get() {
            Some(&handle) => Ok(handle),
            None => TYPES.insert_counted(Type::new(self.clone(), true)),
        }
    }

    /// The datatypes that its constructor took.
    fn inputs(&self) -> &[(usize, Arc<Self>)] {
        if self.permanent.get().is_some() { &[] } else { &self.parts }
    }

    /// How many integers, addresses, large counts and datatypes its constructor took.
    fn envelope(&self) -> [usize; 4] {
        let Arguments { integers, addresses, counts, .. } = &self.arguments;
        [integers.len(), addresses.len(), counts.len(), self.inputs().len()]
    }
}

/// The recipe, if it can be told without large counts.
fn small(handle: DatatypeHandle) -> Result<Arc<Recipe>> {
    let recipe = get(handle)?.recipe.clone();
    if !recipe.arguments.counts.is_empty() {
        fail!(ERR_TYPE, "the datatype was made with large counts; use the _c form");
    }
    Ok(recipe)
}

pub(crate) fn envelope(
    handle: DatatypeHandle,
    integers: Out<i32>,
    addresses: Out<i32>,
    datatypes: Out<i32>,
    combiner: Out<i32>,
) -> Result<()> {
    let recipe = small(handle)?;
    let lengths = recipe.envelope().map(|len| len as i32);
    integers.set(lengths[0]);
    addresses.set(lengths[1]);
    datatypes.set(lengths[3]);
    combiner.give(recipe.combiner)
}

pub(crate) fn envelope_large(
    handle: DatatypeHandle,
    lengths: [Out<i64>; 4],
    combiner: Out<i32>,
) -> Result<()> {
    let recipe = &get(handle)?.recipe;
    lengths.into_iter().zip(recipe.envelope()).for_each(|(out, len)| out.set(len as i64));
    combiner.give(recipe.combiner)
}

/// `room` is in the order of the envelope.
pub(crate) fn contents(
    handle: DatatypeHandle,
    room: [i64; 4],
    integers: ArrayMut<i32>,
    addresses: ArrayMut<i64>,
    counts: Option<ArrayMut<i64>>,
    datatypes: ArrayMut<Raw<DatatypeHandle>>,
) -> Result<()> {
    let recipe = if counts.is_some() { get(handle)?.recipe.clone() } else { small(handle)? };
    let needed = recipe.envelope();
    if recipe.combiner == COMBINER_NAMED {
        fail!(ERR_TYPE, "a predefined datatype has no contents");
    }
    if needed.iter().zip(room).any(|(&needed, room)| needed as i64 > room) {
        fail!(
            ERR_ARG,
            "the arrays have room for {room:?} integers, addresses, counts and types; {needed:?} are needed"
        );
    }
    integers.slice(needed[0])?.copy_from_slice(&recipe.arguments.integers);
    addresses.slice(needed[1])?.copy_from_slice(&recipe.arguments.addresses);
    if let Some(counts) = counts {
        counts.slice(needed[2])?.copy_from_slice(&recipe.arguments.counts);
    }
    for (out, (_, input)) in datatypes.slice(needed[3])?.iter_mut().zip(recipe.inputs()) {
        *out = Raw::new(input.handle()?);
    }
    Ok(())
}
