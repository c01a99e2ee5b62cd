//! The predefined operations, on each type that they apply to.

use std::{
    mem::offset_of,
    ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub},
};

use weft_pml::{Max, Min, Product, Reduction, Sum, raw::Operation};

use super::{
    half::{self, Half},
    wide,
};
use crate::{
    abi::{OpHandle, constants::*},
    datatype::predefined::{Class, Kind},
};

macro_rules! reduction {
    ($name:ident<$t:ident: [$($bound:tt)*]> for $element:ty, |$a:ident, $b:ident| $result:expr) => {
        struct $name;

        impl<$t: $($bound)*> Reduction<$element> for $name {
            const COMMUTATIVE: bool = true;

            #[inline(always)]
            fn combine($a: $element, $b: $element) -> $element {
                $result
            }
        }
    };
}

trait Truth: Copy + PartialEq + From<bool> {
    #[inline(always)]
    fn holds(self) -> bool {
        self != false.into()
    }
}

impl<T: Copy + PartialEq + From<bool>> Truth for T {}

trait Real: Copy + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}

impl Real for Half {}
impl Real for half::BFloat {}
impl Real for f32 {}
impl Real for f64 {}

reduction!(And<T: [Truth]> for T, |a, b| (a.holds() & b.holds()).into());
reduction!(Or<T: [Truth]> for T, |a, b| (a.holds() | b.holds()).into());
reduction!(Xor<T: [Truth]> for T, |a, b| (a.holds() ^ b.holds()).into());
reduction!(BitsAnd<T: [BitAnd<Output = T>]> for T, |a, b| a & b);
reduction!(BitsOr<T: [BitOr<Output = T>]> for T, |a, b| a | b);
reduction!(BitsXor<T: [BitXor<Output = T>]> for T, |a, b| a ^ b);
reduction!(RealSum<T: [Real]> for T, |a, b| a + b);
reduction!(RealProduct<T: [Real]> for T, |a, b| a * b);
reduction!(RealMin<T: [Real]> for T, |a, b| if a < b { a } else { b });
reduction!(RealMax<T: [Real]> for T, |a, b| if a > b { a } else { b });
reduction!(ComplexSum<T: [Real]> for [T; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
reduction!(ComplexProduct<T: [Real]> for [T; 2], |a, b| [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]);

/// `op` on `kind`, if it applies.
#[inline]
pub(super) fn operation(op: OpHandle, kind: Kind) -> Option<Operation> {
    use Class::*;
    macro_rules! choose {
        ($t:ty: $($op:ident $reduction:ident),*) => {
            match op {
                $($op => Some(Operation::of::<$t, $reduction>()),)*
                _ => None,
            }
        };
    }
    // Only order depends on the sign.
    macro_rules! integer {
        ($class:ident, $signed:ty, $unsigned:ty) => {
            match ($class, op) {
                (Logical, _) | (_, LAND | LOR | LXOR) => choose!($unsigned: LAND And, LOR Or, LXOR Xor),
                (Signed, MIN | MAX) => choose!($signed: MIN Min, MAX Max),
                _ => choose!($unsigned: SUM Sum, PROD Product, MIN Min, MAX Max, BAND BitsAnd, BOR BitsOr, BXOR BitsXor),
            }
        };
    }
    match kind {
        Kind::Single(scalar) => match (scalar.class, scalar.size) {
            (Real, 8) => choose!(f64: SUM Sum, PROD Product, MIN Min, MAX Max),
            (Real, 4) => choose!(f32: SUM Sum, PROD Product, MIN Min, MAX Max),
            (Real, 2) => choose!(Half: SUM RealSum, PROD RealProduct, MIN RealMin, MAX RealMax),
            (BFloat, _) => {
                choose!(half::BFloat: SUM RealSum, PROD RealProduct, MIN RealMin, MAX RealMax)
            }
            (Complex, 4) => choose!([Half; 2]: SUM ComplexSum, PROD ComplexProduct),
            (Complex, 8) => choose!([f32; 2]: SUM ComplexSum, PROD ComplexProduct),
            (Complex, 16) => choose!([f64; 2]: SUM ComplexSum, PROD ComplexProduct),
            (class @ (Signed | Unsigned | Logical), size) => match size {
                1 => integer!(class, i8, u8),
                2 => integer!(class, i16, u16),
                4 => integer!(class, i32, u32),
                8 => integer!(class, i64, u64),
                _ => integer!(class, i128, u128),
            },
            (Real, 16) | (Complex, 32) | (LongDouble | LongDoubleComplex, _) => {
                wide::arithmetic(op, scalar.class)
            }
            _ => None,
        },
        Kind::Pair(value, index) => match (value.class, value.size, index.class) {
            (Signed, 2, _) => location::<i16, i32>(op),
            (Signed, 4, _) => location::<i32, i32>(op),
            (Signed, _, _) => location::<i64, i32>(op),
            (Real, 4, Signed) => location::<f32, i32>(op),
            (Real, _, Signed) => location::<f64, i32>(op),
            (Real, 4, _) => location::<f32, f32>(op),
            (Real, _, _) => location::<f64, f64>(op),
            _ => wide::location(op),
        },
    }
}

fn location<V: PartialOrd, I: PartialOrd>(op: OpHandle) -> Option<Operation> {
    match op {
        MINLOC => Some(Operation::function(locate::<V, I, true>, true)),
        MAXLOC => Some(Operation::function(locate::<V, I, false>, true)),
        _ => None,
    }
}

/// Goes field by field, because the padding of a pair is not the library's to touch.
unsafe fn locate<V: PartialOrd, I: PartialOrd, const LEAST: bool>(
    left: *const u8,
    right: *mut u8,
    count: usize,
) {
    #[repr(C)]
    struct Pair<V, I>(V, I);

    for start in (0..count).map(|element| element * size_of::<Pair<V, I>>()) {
        // SAFETY: both hold `count` pairs.
        unsafe {
            let fields = |base: *mut u8| {
                (
                    base.add(start).cast::<V>(),
                    base.add(start + offset_of!(Pair<V, I>, 1)).cast::<I>(),
                )
            };
            let (from, to) = (fields(left.cast_mut()), fields(right));
            let (value, index, rival) =
                (from.0.read_unaligned(), from.1.read_unaligned(), to.0.read_unaligned());
            let wins = if LEAST { value < rival } else { value > rival };
            if wins || value == rival && index < to.1.read_unaligned() {
                to.0.write_unaligned(value);
                to.1.write_unaligned(index);
            }
        }
    }
}
