//! C's `long double` and the IEEE type of 16 bytes, whose arithmetic is in `wide.c`.

use weft_pml::raw::Operation;

use crate::{
    abi::{OpHandle, constants::*},
    datatype::predefined::Class,
};

macro_rules! in_c {
    ($name:ident) => {{
        unsafe extern "C" {
            fn $name(left: *const u8, right: *mut u8, count: usize);
        }
        // SAFETY: an operation is applied only to elements of its type.
        Operation::function(|left, right, count| unsafe { $name(left, right, count) }, true)
    }};
}

/// `op` on numbers of `class` whose components have 16 bytes.
pub(super) fn arithmetic(op: OpHandle, class: Class) -> Option<Operation> {
    Some(match (class, op) {
        (Class::LongDouble, SUM) => in_c!(weft_long_double_sum),
        (Class::LongDouble, PROD) => in_c!(weft_long_double_product),
        (Class::LongDouble, MIN) => in_c!(weft_long_double_min),
        (Class::LongDouble, MAX) => in_c!(weft_long_double_max),
        (Class::LongDoubleComplex, SUM) => in_c!(weft_long_double_complex_sum),
        (Class::LongDoubleComplex, PROD) => in_c!(weft_long_double_complex_product),
        (Class::Real, SUM) => in_c!(weft_quad_sum),
        (Class::Real, PROD) => in_c!(weft_quad_product),
        (Class::Real, MIN) => in_c!(weft_quad_min),
        (Class::Real, MAX) => in_c!(weft_quad_max),
        (Class::Complex, SUM) => in_c!(weft_quad_complex_sum),
        (Class::Complex, PROD) => in_c!(weft_quad_complex_product),
        _ => return None,
    })
}

/// `op` on `MPI_LONG_DOUBLE_INT`.
pub(super) fn location(op: OpHandle) -> Option<Operation> {
    match op {
        MINLOC => Some(in_c!(weft_long_double_minloc)),
        MAXLOC => Some(in_c!(weft_long_double_maxloc)),
        _ => None,
    }
}

unsafe extern "C" {
    safe fn weft_long_double_to_quad(bytes: &mut [u8; 16]);
    safe fn weft_quad_to_long_double(bytes: &mut [u8; 16]);
}

pub(crate) fn long_double_to_quad(bytes: &mut [u8]) {
    weft_long_double_to_quad(bytes.try_into().expect("a long double has 16 bytes"));
}

pub(crate) fn quad_to_long_double(bytes: &mut [u8]) {
    weft_quad_to_long_double(bytes.try_into().expect("a long double has 16 bytes"));
}
