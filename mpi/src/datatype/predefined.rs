//! The predefined datatypes, and those that stand for Fortran's kinds.

use std::{
    ffi::{c_char, c_long},
    sync::{Arc, Mutex},
};

use weft_pml::Datatype;

use super::{
    TYPES, Type,
    contents::{Arguments, Recipe},
    get,
};
use crate::{
    abi::{DatatypeHandle, constants::*},
    argument::Out,
    error::{Result, fail},
    registry::{Counted, lock},
};

/// How the bytes of a value are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Signed,
    Unsigned,
    Logical,
    /// IEEE, of the value's size.
    Real,
    Complex,
    BFloat,
    LongDouble,
    LongDoubleComplex,
    /// No operation applies.
    Opaque,
}

/// A single value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Scalar {
    pub(crate) class: Class,
    pub(crate) size: u8,
    /// Its size in the `external32` representation.
    pub(crate) external_size: u8,
}

/// What a predefined type holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Single(Scalar),
    /// A value and its index.
    Pair(Scalar, Scalar),
}

impl Kind {
    /// Without padding.
    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Single(value) => value.size.into(),
            Self::Pair(value, index) => usize::from(value.size) + usize::from(index.size),
        }
    }
}

impl Scalar {
    /// The numbers in it: two if it is complex.
    pub(super) fn components(self) -> usize {
        if matches!(self.class, Class::Complex | Class::LongDoubleComplex) { 2 } else { 1 }
    }
}

/// The type called `MPI_` or `MPIX_` and `name`, unless it is a pair.
fn scalar(name: &str) -> Option<Scalar> {
    use Class::*;
    const LONG: u8 = size_of::<c_long>() as u8;
    let sized = |prefix| name.strip_prefix(prefix)?.trim_end_matches("_T").parse::<u8>().ok();
    let (class, size) = match name {
        "CHAR" if c_char::MIN == 0 => (Unsigned, 1),
        "CHAR" | "SIGNED_CHAR" | "CHARACTER" => (Signed, 1),
        "SHORT" => (Signed, 2),
        "INT" | "INTEGER" => (Signed, 4),
        "LONG" => return Some(Scalar { class: Signed, size: LONG, external_size: 4 }),
        "LONG_LONG" | "LONG_LONG_INT" | "AINT" | "COUNT" | "OFFSET" => (Signed, 8),
        "BYTE" | "UNSIGNED_CHAR" => (Unsigned, 1),
        "UNSIGNED_SHORT" => (Unsigned, 2),
        "UNSIGNED" => (Unsigned, 4),
        "UNSIGNED_LONG" => return Some(Scalar { class: Unsigned, size: LONG, external_size: 4 }),
        "UNSIGNED_LONG_LONG" => (Unsigned, 8),
        "WCHAR" => return Some(Scalar { class: Opaque, size: 4, external_size: 2 }),
        "C_BOOL" | "CXX_BOOL" => (Logical, 1),
        "LOGICAL" => (Logical, 4),
        "FLOAT" | "REAL" => (Real, 4),
        "DOUBLE" | "DOUBLE_PRECISION" => (Real, 8),
        "LONG_DOUBLE" => (LongDouble, 16),
        "COMPLEX" | "C_COMPLEX" | "C_FLOAT_COMPLEX" | "CXX_FLOAT_COMPLEX" => (Complex, 8),
        "DOUBLE_COMPLEX" | "C_DOUBLE_COMPLEX" | "CXX_DOUBLE_COMPLEX" => (Complex, 16),
        "C_LONG_DOUBLE_COMPLEX" | "CXX_LONG_DOUBLE_COMPLEX" => (LongDoubleComplex, 32),
        "C_FLOAT16" => (Real, 2),
        "BFLOAT16" => (BFloat, 2),
        "PACKED" => (Opaque, 1),
        "LB" | "UB" => (Opaque, 0),
        _ => [
            ("INT", Signed, 8),
            ("UINT", Unsigned, 8),
            ("INTEGER", Signed, 1),
            ("LOGICAL", Logical, 1),
            ("REAL", Real, 1),
            ("COMPLEX", Complex, 1),
        ]
        .into_iter()
        .find_map(|(prefix, class, unit)| Some((class, sized(prefix)? / unit)))?,
    };
    Some(Scalar { class, size, external_size: size })
}

/// Each pair type, with the types of its value and of its index.
const PAIRS: &[(DatatypeHandle, DatatypeHandle, DatatypeHandle)] = &[
    (FLOAT_INT, FLOAT, INT),
    (DOUBLE_INT, DOUBLE, INT),
    (LONG_INT, LONG, INT),
    (TWO_INT, INT, INT),
    (SHORT_INT, SHORT, INT),
    (LONG_DOUBLE_INT, LONG_DOUBLE, INT),
    (TWO_REAL, REAL, REAL),
    (TWO_DOUBLE_PRECISION, DOUBLE_PRECISION, DOUBLE_PRECISION),
    (TWO_INTEGER, INTEGER, INTEGER),
    #[cfg(abi = "ompi")]
    (TWO_COMPLEX, COMPLEX, COMPLEX),
    #[cfg(abi = "ompi")]
    (TWO_DOUBLE_COMPLEX, DOUBLE_COMPLEX, DOUBLE_COMPLEX),
];

/// Called once, when the library starts.
pub(crate) fn define_predefined() -> Result<()> {
    // Some have two names, which the table lists together.
    for names in DATATYPES.chunk_by(|one, other| one.0 == other.0) {
        let (handle, name) = names[0];
        if let Some(scalar) = scalar(name.split_once('_').unwrap_or_default().1) {
            let size = usize::from(scalar.size);
            let layout = Datatype::scalar(size, (size / scalar.components()).max(1))?;
            define(handle, Recipe::scalar(scalar, layout));
        }
    }
    for &(handle, value, index) in PAIRS {
        let (value, index) = (get(value)?, get(index)?);
        let offset = value.layout.size().next_multiple_of(index.layout.size());
        let layout =
            Datatype::structure(&[(0, 1, &value.layout), (offset as isize, 1, &index.layout)])?;
        let parts = vec![(1, value.recipe.clone()), (1, index.recipe.clone())];
        let mut recipe = Recipe::new(COMBINER_NAMED, Arguments::default(), parts, layout);
        if let (Some(Kind::Single(value)), Some(Kind::Single(index))) = (value.kind, index.kind) {
            recipe.kind = Some(Kind::Pair(value, index));
        }
        define(handle, recipe);
    }
    Ok(())
}

fn define(handle: DatatypeHandle, recipe: Recipe) {
    let name = match handle {
        LONG_LONG_INT => "MPI_LONG_LONG_INT",
        _ => DATATYPES.iter().find(|named| named.0 == handle).map_or("", |named| named.1),
    };
    let is_dense = recipe.layout.dense_offset(2).is_some();
    let datatype = Type {
        plain_size: if is_dense { recipe.layout.size() as u32 } else { 0 },
        name: Mutex::new(name.into()),
        ..Type::new(Arc::new(Recipe { permanent: handle.into(), ..recipe }), true)
    };
    TYPES.define(handle, Counted::new(datatype));
}

pub(crate) fn value_index(
    value: DatatypeHandle,
    index: DatatypeHandle,
    out: Out<DatatypeHandle>,
) -> Result<()> {
    get(value).and(get(index))?;
    out.give(
        PAIRS
            .iter()
            .find(|pair| (pair.1, pair.2) == (value, index))
            .map_or(DATATYPE_NULL, |pair| pair.0),
    )
}

pub(crate) fn match_size(class: i32, size: i32, out: Out<DatatypeHandle>) -> Result<()> {
    let candidates: &[_] = match class {
        TYPECLASS_INTEGER => &[INTEGER1, INTEGER2, INTEGER4, INTEGER8, INTEGER16],
        TYPECLASS_REAL => &[REAL2, REAL4, REAL8, REAL16],
        TYPECLASS_COMPLEX => &[COMPLEX4, COMPLEX8, COMPLEX16, COMPLEX32],
        _ => fail!(ERR_ARG, "{class} is not a type class"),
    };
    for &candidate in candidates {
        if get(candidate)?.layout.size() as i64 == i64::from(size) {
            return out.give(candidate);
        }
    }
    fail!(ERR_ARG, "no type of that class has {size} bytes")
}

pub(crate) fn f90_integer(range: i32, out: Out<DatatypeHandle>) -> Result<()> {
    let kinds = [(2, INTEGER1), (4, INTEGER2), (9, INTEGER4), (18, INTEGER8), (38, INTEGER16)];
    let Some((_, like)) = kinds.into_iter().find(|kind| range != UNDEFINED && range <= kind.0)
    else {
        fail!(ERR_ARG, "no integer has a range of {range} digits")
    };
    fortran_kind(COMBINER_F90_INTEGER, &[range], like, out)
}

pub(crate) fn f90_real(
    combiner: i32,
    precision: i32,
    range: i32,
    out: Out<DatatypeHandle>,
) -> Result<()> {
    // With x87's long double, Fortran compilers offer it before the IEEE type of 16 bytes.
    let extended = if cfg!(target_arch = "x86_64") { 18 } else { 0 };
    let kinds = [
        (6, 37, REAL4, COMPLEX8),
        (15, 307, REAL8, COMPLEX16),
        (extended, 4931 * extended.min(1), LONG_DOUBLE, C_LONG_DOUBLE_COMPLEX),
        (33, 4931, REAL16, COMPLEX32),
    ];
    let is_given = (precision, range) != (UNDEFINED, UNDEFINED);
    let Some((.., real, complex)) =
        kinds.into_iter().find(|kind| is_given && precision <= kind.0 && range <= kind.1)
    else {
        fail!(
            ERR_ARG,
            "no real number has a precision of {precision} digits and a range of {range}"
        )
    };
    fortran_kind(
        combiner,
        &[precision, range],
        if combiner == COMBINER_F90_REAL { real } else { complex },
        out,
    )
}

/// Such a type is never freed, so the same arguments give the same handle.
fn fortran_kind(
    combiner: i32,
    integers: &[i32],
    like: DatatypeHandle,
    out: Out<DatatypeHandle>,
) -> Result<()> {
    static MADE: Mutex<Vec<(i32, Vec<i32>, DatatypeHandle)>> = Mutex::new(Vec::new());
    let mut made = lock(&MADE);
    if let Some(&(.., handle)) = made.iter().find(|made| made.0 == combiner && made.1 == integers) {
        return out.give(handle);
    }
    let like = get(like)?;
    let (arguments, parts) =
        (Arguments::default().integers(integers), vec![(1, like.recipe.clone())]);
    let recipe = Arc::new(Recipe {
        kind: like.kind,
        ..Recipe::new(combiner, arguments, parts, like.layout.clone())
    });
    let handle = TYPES.insert_counted(Type::new(recipe.clone(), true))?;
    made.push((combiner, integers.into(), *recipe.permanent.get_or_init(|| handle)));
    out.give(handle)
}
