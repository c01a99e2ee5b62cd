//! Attributes, whose values are integers in Fortran. `I` is their type.

use std::ptr;

use crate::{
    argument::{Argument, Integer, Pointer, Procedure, at},
    c,
    handle::{Comm, Datatype, Kind, Win, Word},
};

/// Tells the C library that a value is an integer, which C then sees through a pointer.
const FORTRAN: i32 = 1;

/// A kind of object that has attributes.
pub(crate) trait Owner: Kind<InC = Word> {
    const GET: unsafe extern "C" fn(Word, i32, Pointer, Pointer, i32) -> i32;
    const SET: unsafe extern "C" fn(Word, i32, Pointer, i32) -> i32;
}

macro_rules! owners {
    ($($kind:ident: $get:ident, $set:ident;)*) => {$(
        impl Owner for $kind {
            const GET: unsafe extern "C" fn(Word, i32, Pointer, Pointer, i32) -> i32 = c::$get;
            const SET: unsafe extern "C" fn(Word, i32, Pointer, i32) -> i32 = c::$set;
        }
    )*};
}

owners! {
    Comm: MPII_Comm_get_attr, MPII_Comm_set_attr;
    Datatype: MPII_Type_get_attr, MPII_Type_set_attr;
    Win: MPII_Win_get_attr, MPII_Win_set_attr;
}

fn as_pointer(value: impl Integer) -> Pointer {
    ptr::with_exposed_provenance_mut(value.into() as usize)
}

pub(crate) fn get<K: Owner, I: Integer>(
    _call: impl Copy,
    owner: Argument<i32>,
    key: Argument<i32>,
    value: Argument<I>,
    flag: Argument<i32>,
) -> i32 {
    let (mut found, mut word) = (0, 0);
    // SAFETY: it sets one word and one flag.
    let code =
        unsafe { K::GET(K::to_c(owner.get()), key.get(), at(&mut word), at(&mut found), FORTRAN) };
    flag.set(found);
    if found != 0 {
        value.set(I::truncate(word));
    }
    code
}

pub(crate) fn set<K: Owner, I: Integer>(
    _call: impl Copy,
    owner: Argument<i32>,
    key: Argument<i32>,
    value: Argument<I>,
) -> i32 {
    // SAFETY: the value is only stored.
    unsafe { K::SET(K::to_c(owner.get()), key.get(), as_pointer(value.get()), FORTRAN) }
}

pub(crate) fn create_key<K: Owner, I: Integer>(
    call: unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer) -> i32,
    copy: Procedure,
    delete: Procedure,
    key: Argument<i32>,
    state: Argument<I>,
) -> i32 {
    // SAFETY: no attribute has the key before it has its proxies, which alone call the subroutines.
    unsafe {
        let code = call(copy.0, delete.0, key.pointer(), as_pointer(state.get()));
        if code == c::MPI_SUCCESS {
            c::MPII_Keyval_set_proxy(
                key.get(),
                call_copy::<K, I> as Pointer,
                call_delete::<K, I> as Pointer,
            );
        }
        code
    }
}

extern "C" fn call_copy<K: Owner, I: Integer>(
    copy: Procedure,
    owner: Word,
    mut key: i32,
    state: i64,
    _language: i32,
    value: i64,
    result: Argument<i64>,
    flag: Argument<i32>,
) -> i32 {
    let [mut state, mut value, mut new] = [state, value, 0].map(I::truncate);
    let (mut owner, mut code) = (K::from_c(owner), c::MPI_SUCCESS);
    let [owner, key, code_at] = [&mut owner, &mut key, &mut code].map(at);
    // SAFETY: the arguments of a copy callback.
    unsafe {
        copy.call([
            owner,
            key,
            at(&mut state),
            at(&mut value),
            at(&mut new),
            flag.pointer(),
            code_at,
        ])
    };
    result.set(new.into());
    code
}

extern "C" fn call_delete<K: Owner, I: Integer>(
    delete: Procedure,
    owner: Word,
    mut key: i32,
    _language: i32,
    value: i64,
    state: i64,
) -> i32 {
    let [mut state, mut value] = [state, value].map(I::truncate);
    let (mut owner, mut code) = (K::from_c(owner), c::MPI_SUCCESS);
    // SAFETY: the arguments of a delete callback.
    unsafe {
        delete.call([at(&mut owner), at(&mut key), at(&mut value), at(&mut state), at(&mut code)])
    };
    code
}

/// Exports the predefined callbacks whose names begin with `$prefix`.
macro_rules! predefined {
    ($($prefix:literal $suffix:literal: $integer:ty;)*) => {$(
        const _: () = {
            type Value = Argument<$integer>;
            type Out = Argument<i32>;

            #[unsafe(export_name = concat!($prefix, "dup_fn", $suffix))]
            extern "C" fn dup(_: Out, _: Out, _: Value, old: Value, new: Value, flag: Out, code: Out) {
                new.set(old.get());
                flag.set(1);
                code.set(c::MPI_SUCCESS);
            }

            #[unsafe(export_name = concat!($prefix, "null_copy_fn", $suffix))]
            extern "C" fn null_copy(_: Out, _: Out, _: Value, _: Value, _: Value, flag: Out, code: Out) {
                flag.set(0);
                code.set(c::MPI_SUCCESS);
            }

            #[unsafe(export_name = concat!($prefix, "null_delete_fn", $suffix))]
            extern "C" fn null_delete(_: Out, _: Out, _: Value, _: Value, code: Out) {
                code.set(c::MPI_SUCCESS);
            }
        };
    )*};
}

predefined! {
    "mpi_" "_": i32;
    "mpi_comm_" "_": i64;
    "mpi_type_" "_": i64;
    "mpi_win_" "_": i64;
}

#[cfg(abi = "ompi")]
predefined! {
    "__mpi_f08_callbacks_MOD_mpi_comm_" "": i64;
    "__mpi_f08_callbacks_MOD_mpi_type_" "": i64;
    "__mpi_f08_callbacks_MOD_mpi_win_" "": i64;
}
