//! The predefined operations as a window's target applies them: on packed elements, and by a number that is the
//! same in every ABI.

use std::sync::LazyLock;

use weft_pml::raw::{Combiner, Operation};

use super::predefined::operation;
use crate::{
    abi::{OpHandle, constants::*},
    datatype::predefined::{Class, Kind, Scalar},
};

const OPS: [OpHandle; 12] = [SUM, PROD, MIN, MAX, LAND, LOR, LXOR, BAND, BOR, BXOR, MINLOC, MAXLOC];
const CLASSES: [Class; 8] = {
    use Class::*;
    [Signed, Unsigned, Logical, Real, Complex, BFloat, LongDouble, LongDoubleComplex]
};
/// The longest pair, with its padding.
const LONGEST_PAIR: usize = 32;

struct Known {
    operation: Operation,
    kind: Kind,
    combiner: Combiner,
}

/// By number. An accumulate of one element would otherwise spend most of its time on decoding it.
static KNOWN: LazyLock<Vec<Option<Known>>> = LazyLock::new(|| {
    let know = |number| {
        let (op, kind) = decode(number)?;
        let apply = if matches!(kind, Kind::Single(_)) { apply_to_singles } else { apply_to_pairs };
        let combiner = Combiner { apply, element: kind.size() };
        Some(Known { operation: operation(op, kind)?, kind, combiner })
    };
    (0..3 << 10).map(know).collect()
});

#[inline(always)]
fn known(number: u16) -> Option<&'static Known> {
    KNOWN.get(usize::from(number))?.as_ref()
}

/// Four bits for the operation, three each for the value's class and size, and two for a pair's index.
#[inline(always)]
pub(crate) fn number(op: OpHandle, kind: Kind) -> Option<u16> {
    let (value, index) = match kind {
        Kind::Single(value) => (value, 0),
        Kind::Pair(value, index) => (value, if index.class == Class::Real { 2 } else { 1 }),
    };
    let (place, class) = (
        OPS.iter().position(|&known| known == op)?,
        CLASSES.iter().position(|&known| known == value.class)?,
    );
    let size = value.size.trailing_zeros() as usize;
    Some((place | class << 4 | size << 7 | index << 10) as u16).filter(|&it| known(it).is_some())
}

fn decode(number: u16) -> Option<(OpHandle, Kind)> {
    let field = |shift: u16, bits: u16| usize::from(number >> shift & ((1 << bits) - 1));
    let scalar = |class, size| Scalar { class, size, external_size: size };
    let value = scalar(CLASSES[field(4, 3)], 1 << field(7, 3));
    let kind = match field(10, 2) {
        0 => Kind::Single(value),
        1 => Kind::Pair(value, scalar(Class::Signed, 4)),
        _ => Kind::Pair(value, value),
    };
    Some((*OPS.get(field(0, 4))?, kind))
}

pub(crate) fn combiner(number: u16) -> Option<Combiner> {
    known(number).map(|known| known.combiner)
}

/// # Safety
/// Both hold `len` bytes of whole elements of the kind that `number` names.
unsafe fn apply_to_singles(number: u16, left: *const u8, right: *mut u8, len: usize) {
    if let Some(Known { operation, combiner, .. }) = known(number) {
        // SAFETY: the caller's.
        unsafe { operation.apply(left, right, len >> combiner.element.trailing_zeros()) }
    }
}

/// # Safety
/// As above.
unsafe fn apply_to_pairs(number: u16, left: *const u8, right: *mut u8, len: usize) {
    let Some(Known { operation, kind: kind @ Kind::Pair(value, index), .. }) = known(number) else {
        return;
    };
    let (size, index_len) = (usize::from(value.size), usize::from(index.size));
    let fields = [(0, 0, size), (size, size.next_multiple_of(index_len), index_len)];
    for start in (0..len).step_by(kind.size()).filter(|_| size + index_len <= LONGEST_PAIR) {
        let (mut theirs, mut ours) = ([0u8; LONGEST_PAIR], [0u8; LONGEST_PAIR]);
        // SAFETY: the caller's, and each array holds a pair with its padding.
        unsafe {
            for (packed, padded, len) in fields {
                theirs[padded..][..len].as_mut_ptr().copy_from(left.add(start + packed), len);
                ours[padded..][..len].as_mut_ptr().copy_from(right.add(start + packed), len);
            }
            operation.apply(theirs.as_ptr(), ours.as_mut_ptr(), 1);
            fields.into_iter().for_each(|(packed, padded, len)| {
                right.add(start + packed).copy_from(ours[padded..].as_ptr(), len)
            });
        }
    }
}
