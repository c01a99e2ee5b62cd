//! How reductions combine elements.

use crate::request::{Author, Kernel};
use std::{
    ops::{Add, Mul},
    sync::Arc,
};

/// An associative way to combine two `T`s. The loop around it is vectorised where it can be.
///
/// ```
/// /// Keeps the value of the lowest rank that has one.
/// struct FirstNonZero;
///
/// impl weft_pml::Reduction<u32> for FirstNonZero {
///     const COMMUTATIVE: bool = false;
///
///     fn combine(left: u32, right: u32) -> u32 {
///         if left != 0 { left } else { right }
///     }
/// }
/// ```
pub trait Reduction<T> {
    /// Whether the operands may be swapped. If not, they are combined in rank order.
    const COMMUTATIVE: bool;

    /// Whether it is plain arithmetic, which Weft's service thread may do while the program computes.
    /// It may then run under Weft's lock, and must neither call Weft nor block.
    const IS_PURE: bool = false;

    /// Combines the value of lower ranks, `left`, with that of higher ones.
    fn combine(left: T, right: T) -> T;
}

/// Adds numbers. Integers wrap.
#[derive(Clone, Copy, Debug)]
pub struct Sum;

/// Multiplies numbers. Integers wrap.
#[derive(Clone, Copy, Debug)]
pub struct Product;

/// Takes the least number.
#[derive(Clone, Copy, Debug)]
pub struct Min;

/// Takes the greatest number.
#[derive(Clone, Copy, Debug)]
pub struct Max;

macro_rules! reductions {
    ($($number:ty)*: $add:ident $multiply:ident) => {$(
        reductions!(Sum, $number, |a, b| a.$add(b));
        reductions!(Product, $number, |a, b| a.$multiply(b));
        reductions!(Min, $number, |a, b| if a < b { a } else { b });
        reductions!(Max, $number, |a, b| if a > b { a } else { b });
    )*};
    ($name:ident, $number:ty, |$a:ident, $b:ident| $result:expr) => {
        impl Reduction<$number> for $name {
            const COMMUTATIVE: bool = true;
            const IS_PURE: bool = true;

            #[inline(always)]
            fn combine($a: $number, $b: $number) -> $number {
                $result
            }
        }
    };
}

reductions!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize: wrapping_add wrapping_mul);
reductions!(f32 f64: add mul);

/// A reduction with its type erased. Its function takes (`left`, `right`, `count`), and stores
/// each combined element over the one in `right`.
#[derive(Clone)]
pub struct Operation {
    code: Code,
    pub(super) commutative: bool,
    pub(super) author: Author,
}

#[derive(Clone)]
enum Code {
    Function(Kernel),
    Closure(Arc<dyn Fn(*const u8, *mut u8, usize) + Send + Sync>),
}

impl Operation {
    /// `R` on elements that are `T`s, aligned or not.
    pub const fn of<T: Copy, R: Reduction<T>>() -> Self {
        let author = if R::IS_PURE { Author::Weft } else { Author::Program };
        Self { code: Code::Function(elementwise::<T, R>), commutative: R::COMMUTATIVE, author }
    }

    /// The operation that `function` performs.
    pub const fn function(
        function: unsafe fn(*const u8, *mut u8, usize),
        commutative: bool,
    ) -> Self {
        Self { code: Code::Function(function), commutative, author: Author::Program }
    }

    /// The operation that `closure` performs. It may be called on any thread.
    pub fn closure(
        closure: impl Fn(*const u8, *mut u8, usize) + Send + Sync + 'static,
        commutative: bool,
    ) -> Self {
        Self { code: Code::Closure(Arc::new(closure)), commutative, author: Author::Program }
    }

    /// Marks it as [pure](Reduction::IS_PURE).
    #[must_use]
    pub fn pure(self) -> Self {
        Self { author: Author::Weft, ..self }
    }

    /// Its function, unless it is a closure.
    pub(super) fn kernel(&self) -> Option<Kernel> {
        if let Code::Function(function) = self.code { Some(function) } else { None }
    }

    /// Combines `count` elements.
    ///
    /// # Safety
    /// Both hold that many elements of the operation's type, and they do not overlap.
    #[inline]
    pub unsafe fn apply(&self, left: *const u8, right: *mut u8, count: usize) {
        match &self.code {
            // SAFETY: the caller's.
            Code::Function(function) => unsafe { function(left, right, count) },
            Code::Closure(closure) => closure(left, right, count),
        }
    }
}

unsafe fn elementwise<T: Copy, R: Reduction<T>>(left: *const u8, right: *mut u8, count: usize) {
    #[inline(always)]
    unsafe fn each<T: Copy, R: Reduction<T>>(left: *const T, right: *mut T, count: usize) {
        for index in 0..count {
            // SAFETY: both hold `count` elements.
            unsafe {
                let (left, right) = (left.add(index), right.add(index));
                right.write_unaligned(R::combine(left.read_unaligned(), right.read_unaligned()));
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    if count >= 16 && is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        unsafe fn wide<T: Copy, R: Reduction<T>>(left: *const T, right: *mut T, count: usize) {
            // SAFETY: the caller's.
            unsafe { each::<T, R>(left, right, count) }
        }
        // SAFETY: the CPU has AVX2; the rest is the caller's.
        return unsafe { wide::<T, R>(left.cast(), right.cast(), count) };
    }
    // SAFETY: the caller's.
    unsafe { each::<T, R>(left.cast(), right.cast(), count) }
}
