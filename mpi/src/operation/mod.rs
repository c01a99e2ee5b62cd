//! Reduction operations.

mod half;
pub(crate) mod packed;
mod predefined;
pub(crate) mod wide;

use std::{mem::transmute, sync::OnceLock};

use weft_pml::raw::Operation;

use crate::{
    abi::{DatatypeHandle, OpHandle, Raw, constants::*},
    argument::{Address, Callback, Out},
    datatype::{self, Retained, Type},
    error::{Result, fail},
    registry::Registry,
};

type IntFunction = extern "C" fn(*const u8, *mut u8, &mut i32, &mut Raw<DatatypeHandle>);
type Proxy = extern "C" fn(*const u8, *mut u8, i32, Raw<DatatypeHandle>, IntFunction);
/// What Open MPI's C++ library makes an operation from. Its last argument is the program's function.
type Intercept = extern "C" fn(*const u8, *mut u8, &mut i32, &mut Raw<DatatypeHandle>, Callback);

/// The signatures that a program's function may have.
#[derive(Clone, Copy)]
enum Function {
    Int(IntFunction),
    Count(extern "C" fn(*const u8, *mut u8, &mut i64, &mut Raw<DatatypeHandle>)),
    WithState(extern "C" fn(*const u8, *mut u8, i64, Raw<DatatypeHandle>, Address)),
}

/// An operation that a program made. Pending collectives keep it after its handle is freed.
struct Custom {
    function: Function,
    commutative: bool,
    state: Address,
    destructor: Option<extern "C" fn(Address)>,
    /// What calls `function` for the C++ library of MPICH before 4.3.
    proxy: OnceLock<Proxy>,
    /// What `function` calls, if it is an [`Intercept`].
    intercepted: OnceLock<Callback>,
}

impl Drop for Custom {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            destructor(self.state);
        }
    }
}

impl Custom {
    fn apply(
        &self,
        left: *const u8,
        right: *mut u8,
        count: usize,
        handle: DatatypeHandle,
        extent: isize,
    ) {
        let handle = Raw::new(handle);
        match self.function {
            Function::Int(function) => {
                for first in (0..count).step_by(i32::MAX as usize) {
                    let (offset, mut len) =
                        (first as isize * extent, (count - first).min(i32::MAX as usize) as i32);
                    let (left, right) =
                        (left.wrapping_offset(offset), right.wrapping_offset(offset));
                    match (self.proxy.get(), self.intercepted.get()) {
                        (Some(proxy), _) => proxy(left, right, len, handle, function),
                        (_, Some(&inner)) => {
                            // SAFETY: a function that has been given another to call is one.
                            let outer = unsafe { transmute::<IntFunction, Intercept>(function) };
                            outer(left, right, &mut len, &mut { handle }, inner);
                        }
                        _ => function(left, right, &mut len, &mut { handle }),
                    }
                }
            }
            Function::Count(function) => {
                function(left, right, &mut (count as i64), &mut { handle })
            }
            Function::WithState(function) => {
                function(left, right, count as i64, handle, self.state)
            }
        }
    }
}

static CUSTOM: Registry<OpHandle, Custom> = Registry::new();

/// The name of a predefined operation.
fn name(op: OpHandle) -> Option<&'static str> {
    macro_rules! names {
        ($($op:ident)*) => {
            match op {
                $($op => Some(concat!("MPI_", stringify!($op))),)*
                _ => None,
            }
        };
    }
    names!(SUM PROD MIN MAX LAND LOR LXOR BAND BOR BXOR MINLOC MAXLOC REPLACE NO_OP)
}

/// What `op` does to elements of `datatype`, whose handle is `handle`.
#[inline(always)]
pub(crate) fn resolve(op: OpHandle, handle: DatatypeHandle, datatype: &Type) -> Result<Operation> {
    match datatype.kind.and_then(|kind| predefined::operation(op, kind)) {
        Some(operation) => Ok(operation.pure()),
        None => resolve_custom(op, handle, datatype),
    }
}

#[inline(never)]
fn resolve_custom(op: OpHandle, handle: DatatypeHandle, datatype: &Type) -> Result<Operation> {
    if let Some(name) = name(op) {
        fail!(ERR_OP, "{name} cannot reduce this datatype");
    }
    let (custom, retained) = (CUSTOM.get(op)?, Retained::new(handle)?);
    let (commutative, extent) = (custom.commutative, datatype.layout.extent());
    Ok(Operation::closure(
        move |left, right, count| custom.apply(left, right, count, retained.handle(), extent),
        commutative,
    ))
}

fn give(
    function: Option<Function>,
    commute: i32,
    state: Address,
    destructor: Option<extern "C" fn(Address)>,
    out: Out<OpHandle>,
) -> Result<()> {
    let Some(function) = function else { fail!(ERR_ARG, "the operation's function is null") };
    out.give(CUSTOM.insert(Custom {
        function,
        commutative: commute != 0,
        state,
        destructor,
        proxy: OnceLock::new(),
        intercepted: OnceLock::new(),
    })?)
}

pub(crate) fn create(function: Callback, commute: i32, out: Out<OpHandle>) -> Result<()> {
    // SAFETY: it is an `MPI_User_function`.
    give(unsafe { function.cast() }.map(Function::Int), commute, Address::NULL, None, out)
}

pub(crate) fn create_large(function: Callback, commute: i32, out: Out<OpHandle>) -> Result<()> {
    // SAFETY: it is an `MPI_User_function_c`.
    give(unsafe { function.cast() }.map(Function::Count), commute, Address::NULL, None, out)
}

pub(crate) fn create_with_state(
    function: Callback,
    destructor: Callback,
    commute: i32,
    state: Address,
    out: Out<OpHandle>,
) -> Result<()> {
    // SAFETY: they are an `MPIX_User_function_x` and an `MPIX_Destructor_function`.
    let (function, destructor) = unsafe { (function.cast(), destructor.cast()) };
    give(function.map(Function::WithState), commute, state, destructor, out)
}

/// `MPII_Op_set_cxx`, which has no way to report an error.
pub(crate) fn set_proxy(op: OpHandle, proxy: Callback) {
    // SAFETY: the type that MPICH's C++ library gives it.
    if let (Ok(custom), Some(proxy)) = (CUSTOM.get(op), unsafe { proxy.cast() }) {
        custom.proxy.get_or_init(|| proxy);
    }
}

/// `ompi_op_set_cxx_callback`, which has none either.
pub(crate) fn set_cxx_function(op: OpHandle, function: Callback) {
    if let Ok(custom) = CUSTOM.get(op) {
        custom.intercepted.get_or_init(|| function);
    }
}

pub(crate) fn free(out: Out<OpHandle>) -> Result<()> {
    if let Some(name) = name(out.get()) {
        fail!(ERR_OP, "{name} is predefined, and cannot be freed");
    }
    CUSTOM.remove(out.get())?;
    out.give(OP_NULL)
}

pub(crate) fn is_commutative(op: OpHandle, out: Out<i32>) -> Result<()> {
    out.give(if name(op).is_some() {
        !matches!(op, REPLACE | NO_OP)
    } else {
        CUSTOM.get(op)?.commutative
    })
}

pub(crate) fn reduce_local(
    left: Address,
    right: Address,
    count: i64,
    handle: DatatypeHandle,
    op: OpHandle,
) -> Result<()> {
    let datatype = datatype::get(handle)?;
    datatype.elements(left, count).and(datatype.elements(right, count))?;
    let operation = resolve(op, handle, &datatype)?;
    if count > 0 {
        if left == right {
            fail!(ERR_BUFFER, "the two buffers are the same");
        }
        // SAFETY: the caller's promise covers both buffers, and the operation is their type's.
        unsafe { operation.apply(left.0, right.0, count as usize) };
    }
    Ok(())
}
