//! The floating-point types of 16 bits. Each step is computed as an `f32`, and rounded to the nearest, ties to even.

use std::{
    cmp::Ordering,
    ops::{Add, Mul, Sub},
};

/// IEEE's binary16.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Half(u16);

/// The upper half of an `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct BFloat(u16);

/// Drops the low `bits` of `value`, rounding.
fn round(value: u32, bits: u32) -> u32 {
    (value + (1 << (bits - 1)) - 1 + (value >> bits & 1)) >> bits
}

impl Half {
    const SIGN: u16 = 0x8000;
    const INFINITY: u16 = 0x7c00;
    const NAN: u16 = 0x7e00;
    const LEAST_NORMAL: u16 = 0x400;
    /// How many more bits of fraction an `f32` has.
    const WIDENING: u32 = 13;
    /// How much greater its exponent's bias is, in that field's place.
    const REBIAS: u32 = (127 - 15) << 23;
    /// The inverse of the least value above zero.
    const SUBNORMAL_SCALE: f32 = (1 << 24) as f32;

    fn widen(self) -> f32 {
        let magnitude = match self.0 & !Self::SIGN {
            bits @ ..Self::LEAST_NORMAL => f32::from(bits) / Self::SUBNORMAL_SCALE,
            bits @ ..Self::INFINITY => {
                f32::from_bits((u32::from(bits) << Self::WIDENING) + Self::REBIAS)
            }
            Self::INFINITY => f32::INFINITY,
            _ => f32::NAN,
        };
        if self.0 & Self::SIGN == 0 { magnitude } else { -magnitude }
    }

    fn narrow(value: f32) -> Self {
        let bits = value.abs().to_bits();
        let magnitude = if value.is_nan() {
            Self::NAN
        } else if bits < Self(Self::LEAST_NORMAL).widen().to_bits() {
            (value.abs() * Self::SUBNORMAL_SCALE).round_ties_even() as u16
        } else {
            round(bits - Self::REBIAS, Self::WIDENING).min(Self::INFINITY.into()) as u16
        };
        Self(if value.is_sign_negative() { Self::SIGN | magnitude } else { magnitude })
    }
}

impl BFloat {
    const NAN: u16 = 0x7fc0;

    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    fn narrow(value: f32) -> Self {
        Self(if value.is_nan() { Self::NAN } else { round(value.to_bits(), 16) as u16 })
    }
}

macro_rules! through_f32 {
    ($name:ident: $($operator:ident $method:ident),*) => {
        $(impl $operator for $name {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::narrow(self.widen().$method(other.widen()))
            }
        })*

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.widen() == other.widen()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.widen().partial_cmp(&other.widen())
            }
        }
    };
}

through_f32!(Half: Add add, Sub sub, Mul mul);
through_f32!(BFloat: Add add, Sub sub, Mul mul);
