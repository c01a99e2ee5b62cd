//! The functions that take subroutines. C gets a function of ours, which calls the subroutine as Fortran would.

use std::ptr;

use crate::{
    argument::{Argument, Integer, Pointer, Procedure, at},
    c,
    handle::{Comm, Datatype, Errhandler, File, Handles, Kind, Op, Request, Session, Win, Word},
    text::Text,
};

type CreateHandler = unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer) -> i32;

/// A kind of object that has an error handler.
pub(crate) trait Handled: Kind {
    const CREATE: CreateHandler;
}

impl Handled for Comm {
    const CREATE: CreateHandler = c::PMPIX_Comm_create_errhandler_x;
}

impl Handled for File {
    const CREATE: CreateHandler = c::PMPIX_File_create_errhandler_x;
}

impl Handled for Session {
    const CREATE: CreateHandler = c::PMPIX_Session_create_errhandler_x;
}

impl Handled for Win {
    const CREATE: CreateHandler = c::PMPIX_Win_create_errhandler_x;
}

pub(crate) fn create_handler<K: Handled>(
    _call: impl Copy,
    handler: Procedure,
    out: Argument<i32>,
) -> i32 {
    extern "C" fn hear<K: Kind>(object: K::InC, mut code: i32, handler: Procedure) {
        // SAFETY: the arguments of an error handler.
        unsafe { handler.call([at(&mut K::from_c(object)), at(&mut code)]) }
    }
    let mut out = Handles::<Errhandler>::result(out);
    // SAFETY: `hear` gets the state back, which needs no destructor.
    unsafe { K::CREATE(hear::<K> as Pointer, ptr::null_mut(), handler.0, out.pointer()) }
}

pub(crate) fn create_operation(
    call: unsafe extern "C" fn(Pointer, i32, Pointer) -> i32,
    operation: Procedure,
    commutes: Argument<i32>,
    out: Argument<i32>,
) -> i32 {
    // Open MPI's ABI has no large counts, so this one fits.
    extern "C" fn apply(
        left: Pointer,
        right: Pointer,
        count: i64,
        datatype: Word,
        operation: Procedure,
    ) {
        let (mut count, mut datatype) = (count as i32, Datatype::from_c(datatype));
        // SAFETY: the arguments of an operation.
        unsafe { operation.call([left, right, at(&mut count), at(&mut datatype)]) }
    }
    let (commutes, mut out) = (commutes.get(), Handles::<Op>::result(out));
    // SAFETY: C's operations take what Fortran's do, if the handles are the same. `apply` gets the state back.
    unsafe {
        match Datatype::IS_SAME {
            true => call(operation.0, commutes, out.pointer()),
            false => c::PMPIX_Op_create_x(
                apply as Pointer,
                ptr::null_mut(),
                commutes,
                operation.0,
                out.pointer(),
            ),
        }
    }
}

/// The state that C holds for three subroutines and their own.
struct Three {
    procedures: [Procedure; 3],
    state: i64,
}

impl Three {
    /// Runs `register`, which keeps the state unless it fails.
    fn lend(
        procedures: [Procedure; 3],
        state: Argument<i64>,
        register: impl FnOnce(Pointer) -> i32,
    ) -> i32 {
        let three = Box::into_raw(Box::new(Self { procedures, state: state.get() }));
        let code = register(three.cast());
        if code != c::MPI_SUCCESS {
            // SAFETY: nothing else has it.
            drop(unsafe { Box::from_raw(three) });
        }
        code
    }

    /// Calls a subroutine with what `arrange` makes of its state and its code, and returns that code.
    ///
    /// # Safety
    /// Those are its arguments.
    unsafe fn call<const N: usize>(
        &self,
        which: usize,
        arrange: impl FnOnce(Pointer, Pointer) -> [Pointer; N],
    ) -> i32 {
        let (mut state, mut code) = (self.state, c::MPI_SUCCESS);
        // SAFETY: the caller's promise.
        unsafe { self.procedures[which].call(arrange(at(&mut state), at(&mut code))) };
        code
    }
}

pub(crate) fn start_request(
    call: unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer, Pointer) -> i32,
    query: Procedure,
    free: Procedure,
    cancel: Procedure,
    state: Argument<i64>,
    out: Argument<i32>,
) -> i32 {
    extern "C" fn on_query(three: &Three, status: Pointer) -> i32 {
        // SAFETY: the arguments of a query callback.
        unsafe { three.call(0, |state, code| [state, status, code]) }
    }
    extern "C" fn on_free(three: Box<Three>) -> i32 {
        // SAFETY: the arguments of a free callback.
        unsafe { three.call(1, |state, code| [state, code]) }
    }
    extern "C" fn on_cancel(three: &Three, mut is_complete: i32) -> i32 {
        // SAFETY: the arguments of a cancel callback.
        unsafe { three.call(2, |state, code| [state, at(&mut is_complete), code]) }
    }
    let mut out = Handles::<Request>::result(out);
    // SAFETY: the three get the state back, and `on_free` is the last to be called.
    Three::lend([query, free, cancel], state, |three| unsafe {
        call(on_query as Pointer, on_free as Pointer, on_cancel as Pointer, three, out.pointer())
    })
}

/// `I` is the type of the conversions' count.
pub(crate) fn register_representation<I: Integer>(
    call: unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer, Pointer) -> i32,
    name: Argument<u8>,
    read: Procedure,
    write: Procedure,
    extent: Procedure,
    state: Argument<i64>,
    name_len: usize,
) -> i32 {
    extern "C" fn convert<I, const WHICH: usize>(
        data: Pointer,
        datatype: Word,
        mut count: I,
        stored: Pointer,
        mut position: i64,
        three: &Three,
    ) -> i32 {
        let mut datatype = Datatype::from_c(datatype);
        let [datatype, count, position] = [at(&mut datatype), at(&mut count), at(&mut position)];
        // SAFETY: the arguments of a conversion.
        unsafe {
            three.call(WHICH, |state, code| [data, datatype, count, stored, position, state, code])
        }
    }
    extern "C" fn measure(datatype: Word, extent: Pointer, three: &Three) -> i32 {
        let mut datatype = Datatype::from_c(datatype);
        // SAFETY: the arguments of an extent callback.
        unsafe { three.call(2, |state, code| [at(&mut datatype), extent, state, code]) }
    }
    let unless_null = |given, ours| if is_null_conversion(given) { ptr::null_mut() } else { ours };
    let reading = unless_null(read, convert::<I, 0> as Pointer);
    let writing = unless_null(write, convert::<I, 1> as Pointer);
    let mut name = Text::new(name, name_len);
    // SAFETY: the three get the state back, which lasts for ever as a representation does.
    Three::lend([read, write, extent], state, |three| unsafe {
        call(name.pointer(), reading, writing, measure as Pointer, three)
    })
}

/// Exports `MPI_CONVERSION_FN_NULL` under each name. It is known by its address, and is never called.
macro_rules! null_conversions {
    ($($name:ident)*) => {
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                // Equal functions would be merged, and the loader could then not put a program's own address for one.
                std::hint::black_box(stringify!($name));
            }
        )*

        fn is_null_conversion(given: Procedure) -> bool {
            [$($name as Pointer),*].contains(&given.0)
        }
    };
}

#[cfg(abi = "mpich")]
null_conversions!(mpi_conversion_fn_null_ mpi_conversion_fn_null_c_);
#[cfg(abi = "ompi")]
null_conversions!(mpi_conversion_fn_null_ __mpi_f08_callbacks_MOD_mpi_conversion_fn_null);
