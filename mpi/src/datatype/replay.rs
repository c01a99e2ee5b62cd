//! Runs a type's constructor again, on other layouts of its parts.

use weft_pml::Datatype;

use super::{
    construct::{distributed, lengths, shape},
    contents::Recipe,
};
use crate::{abi::constants::*, error::Result};

/// The layout that `recipe` would have if its parts had the layouts `parts`.
pub(super) fn replay(recipe: &Recipe, parts: &[Datatype]) -> Result<Datatype> {
    let given = recipe.arguments.in_order();
    let (number, offset) = (|at: usize| given[at] as usize, |at: usize| given[at] as isize);
    Ok(match (recipe.combiner, parts) {
        (COMBINER_STRUCT, _) => structure(recipe, &given[1..], parts)?,
        (COMBINER_NAMED, [value, index]) => {
            Datatype::structure(&[(0, 1, value), (value.extent(), 1, index)])?
        }
        (COMBINER_CONTIGUOUS, [old]) => Datatype::contiguous(number(0), old)?,
        (COMBINER_VECTOR, [old]) => Datatype::vector(number(0), number(1), offset(2), old)?,
        (COMBINER_HVECTOR, [old]) => Datatype::hvector(number(0), number(1), offset(2), old)?,
        (COMBINER_INDEXED | COMBINER_INDEXED_BLOCK, [old]) => {
            Datatype::indexed(blocks(&given), old)?
        }
        (COMBINER_HINDEXED | COMBINER_HINDEXED_BLOCK, [old]) => {
            Datatype::hindexed(blocks(&given), old)?
        }
        (COMBINER_RESIZED, [old]) => old.resized(offset(0), offset(1))?,
        (COMBINER_SUBARRAY, [old]) => {
            let (len, order) = shape(given[0] as i32, given[given.len() - 1] as i32)?;
            let all = lengths(&given[1..=3 * len])?;
            Datatype::subarray(&all[..len], &all[len..2 * len], &all[2 * len..], order, old)?
        }
        (COMBINER_DARRAY, [old]) => {
            let (len, order) = shape(given[2] as i32, given[given.len() - 1] as i32)?;
            let grid: Vec<_> = given[3 + len..].iter().map(|&value| value as i32).collect();
            let grid = [0, 1, 2].map(|row| &grid[row * len..][..len]);
            distributed(old, given[1] as i32, order, &given[3..3 + len], grid)?
        }
        (COMBINER_DUP, [old]) => old.clone(),
        (combiner, _) => unreachable!("no constructor is numbered {combiner}"),
    })
}

/// `given` is the count, one length or one for each block, and the displacements.
fn blocks(given: &[i64]) -> impl Iterator<Item = (isize, usize)> {
    let (lengths, displacements) = given[1..].split_at(given.len() - 1 - given[0] as usize);
    displacements.iter().zip(lengths.iter().cycle()).map(|(&at, &len)| (at as isize, len as usize))
}

/// `given` is the fields' lengths, and then their displacements.
fn structure(recipe: &Recipe, given: &[i64], parts: &[Datatype]) -> Result<Datatype> {
    let displacements = &given[parts.len()..];
    let fields = displacements.iter().zip(&recipe.parts).zip(parts);
    let fields: Vec<_> = fields.map(|((&at, field), part)| (at as isize, field.0, part)).collect();
    let layout = Datatype::structure(&fields)?;
    #[cfg(not(abi = "standard"))]
    let layout = {
        let named = |part: &Recipe| part.permanent.get().copied().unwrap_or(DATATYPE_NULL);
        let types: Vec<_> = recipe.parts.iter().map(|(_, part)| named(part)).collect();
        super::construct::with_markers(layout, displacements, &types)?
    };
    Ok(layout)
}
