//! Counting the single values in a message.

use super::{contents::Recipe, get};
use crate::{
    abi::{DatatypeHandle, constants::*},
    argument::{OutCount, length},
    error::{Result, fail},
    status::StatusSlot,
};

/// A measure of one element of a type.
type Measure = fn(&Recipe) -> usize;

const BYTES: Measure = |recipe| recipe.layout.size();
const VALUES: Measure = |recipe| recipe.elements;

/// Measures by `to` the start of a message that measures `amount` by `from`. `None` if that ends
/// within a value, or overflows.
fn convert(recipe: &Recipe, amount: usize, from: Measure, to: Measure) -> Option<usize> {
    let Some(whole) = amount.checked_div(from(recipe)) else { return (amount == 0).then_some(0) };
    let (mut total, mut rest) = (whole.checked_mul(to(recipe))?, amount % from(recipe));
    for (count, part) in &recipe.parts {
        let taken = rest.min(count * from(part));
        if taken > 0 {
            total = total.checked_add(convert(part, taken, from, to)?)?;
            rest -= taken;
        }
    }
    (rest == 0).then_some(total)
}

pub(crate) fn elements(
    status: StatusSlot,
    handle: DatatypeHandle,
    out: impl Into<OutCount>,
) -> Result<()> {
    let values = convert(&get(handle)?.recipe, status.required()?.bytes() as usize, BYTES, VALUES);
    out.into().give_or_undefined(values.map_or(UNDEFINED.into(), |values| values as i64))
}

pub(crate) fn set_elements(status: StatusSlot, handle: DatatypeHandle, count: i64) -> Result<()> {
    let bytes = convert(&get(handle)?.recipe, length(count)?, VALUES, BYTES);
    let Some(bytes) = bytes.filter(|&bytes| bytes <= i64::MAX as usize) else {
        fail!(ERR_COUNT, "no message of the datatype has {count} elements")
    };
    let status = status.required()?;
    status.set_outcome(bytes as u64, status.cancelled());
    Ok(())
}
