//! Error handlers, and the choice of the one that hears of an error.

use std::sync::OnceLock;

use super::{Error, Result, Scope, code, fail};
use crate::{
    abi::{ErrhandlerHandle, Handle, Raw, constants::*},
    argument::{Address, Callback, Out},
    comm, file,
    registry::{Counted, Registry},
    runtime, session, window,
};

/// What MPICH's C++ library sets: it throws for the code that is returned.
const THROW_EXCEPTIONS: ErrhandlerHandle = ErrhandlerHandle(0x5400_0002);

/// The kind of object that a handler was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Comm,
    File,
    Win,
    Session,
}

struct Function {
    target: Target,
    call: Callback,
    /// The state and its destructor, for the form that MPICH's Fortran and C++ libraries use.
    closure: Option<(Address, Callback)>,
    /// What calls it for the C++ library of MPICH before 4.3, which numbers the kinds of object as [`Target`] does.
    proxy: OnceLock<Callback>,
}

type Proxy<H> = unsafe extern "C-unwind" fn(i32, *mut Raw<H>, *mut i32, Callback);

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the type that the destructor was declared with, and the state that came with it.
        unsafe {
            if let Some((state, destructor)) = self.closure
                && let Some(destroy) = destructor.cast::<unsafe extern "C" fn(Address)>()
            {
                destroy(state);
            }
        }
    }
}

/// The program's handlers. Each keeps one handle for life, counted by the program's copies and by objects that use it.
static FUNCTIONS: Registry<ErrhandlerHandle, Counted<Function>> = Registry::new();

/// A counted reference to an error handler.
pub(crate) struct Handler(ErrhandlerHandle);

impl Handler {
    pub(crate) const FATAL: Self = Self(ERRORS_ARE_FATAL);
    pub(crate) const RETURN: Self = Self(ERRORS_RETURN);

    pub(crate) fn new(handle: ErrhandlerHandle, target: Target) -> Result<Self> {
        if !is_built_in(handle) {
            let made_for = FUNCTIONS.get(handle)?.object.target;
            if made_for != target {
                fail!(
                    ERR_ERRHANDLER,
                    "the error handler is for an MPI_{made_for:?}, not an MPI_{target:?}"
                );
            }
            FUNCTIONS.retain(handle)?;
        }
        Ok(Self(handle))
    }

    pub(crate) fn is_fatal(&self) -> bool {
        self.0 == ERRORS_ARE_FATAL || self.0 == ERRORS_ABORT
    }

    /// Hands the reference over to the program.
    pub(crate) fn give(self, out: Out<ErrhandlerHandle>) -> Result<()> {
        out.give(std::mem::ManuallyDrop::new(self).0)
    }

    fn call<H: Handle>(&self, object: H, mut code: i32, last_words: impl FnOnce() -> String) {
        if self.is_fatal() {
            runtime::abort(1, &last_words());
        }
        if is_built_in(self.0) {
            return;
        }
        let Ok(function) = FUNCTIONS.get(self.0) else { return };
        let (function, mut object) = (&function.object, Raw::new(object));
        // SAFETY: the types that handlers are declared with; `new` checked the kind of object.
        unsafe {
            if let Some(proxy) = function.proxy.get().and_then(|proxy| proxy.cast::<Proxy<H>>()) {
                proxy(function.target as i32, &raw mut object, &raw mut code, function.call);
            } else if let Some((state, _)) = function.closure {
                if let Some(call) =
                    function.call.cast::<unsafe extern "C-unwind" fn(Raw<H>, i32, Address)>()
                {
                    call(object, code, state);
                }
            } else if let Some(call) =
                function.call.cast::<unsafe extern "C-unwind" fn(*mut Raw<H>, *mut i32, ...)>()
            {
                call(&raw mut object, &raw mut code);
            }
        }
    }
}

impl Clone for Handler {
    fn clone(&self) -> Self {
        if !is_built_in(self.0) {
            FUNCTIONS.retain(self.0).ok();
        }
        Self(self.0)
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        // This fails only if the program has freed the handler once too often.
        release(self.0).ok();
    }
}

fn is_built_in(handle: ErrhandlerHandle) -> bool {
    [ERRORS_ARE_FATAL, ERRORS_ABORT, ERRORS_RETURN, THROW_EXCEPTIONS].contains(&handle)
}

fn release(handle: ErrhandlerHandle) -> Result<()> {
    if is_built_in(handle) { Ok(()) } else { FUNCTIONS.release(handle) }
}

/// Reports `function`'s error to its handler, and returns the code for the program.
#[cold]
#[inline(never)]
pub(crate) fn raise(function: &'static str, scope: Scope, error: Error) -> i32 {
    let code = if error.0.requested { error.0.class } else { error.code(function) };
    let last_words = || format!("{function}: {} ({})", error.0.cause, code::class_name(code));
    match &error.0.closed_file {
        Some(handler) => handler.call(FILE_NULL, code, last_words),
        None => dispatch(error.0.scope.unwrap_or(scope), code, last_words),
    }
    if error.0.requested { SUCCESS } else { code }
}

fn dispatch(scope: Scope, code: i32, last_words: impl FnOnce() -> String) {
    let comm = match scope {
        Scope::Caller => return,
        Scope::File(handle) => match file::handler(handle) {
            Ok(handler) => return handler.call(handle, code, last_words),
            Err(_) => return dispatch(Scope::File(FILE_NULL), code, last_words),
        },
        Scope::Session(handle) => match session::handler(handle) {
            Ok(handler) => return handler.call(handle, code, last_words),
            Err(_) => None,
        },
        Scope::Errhandler(handle) => match Handler::new(handle, Target::Comm) {
            Ok(handler) => return handler.call(COMM_NULL, code, last_words),
            Err(_) => match Handler::new(handle, Target::Session) {
                Ok(handler) => return handler.call(SESSION_NULL, code, last_words),
                Err(_) => None,
            },
        },
        Scope::Comm(handle) => Some(handle),
        Scope::Win(handle) => match window::handler(handle) {
            Ok(handler) => return handler.call(handle, code, last_words),
            Err(_) => None,
        },
        Scope::Context(context) => match window::with_context(context) {
            Some(handle) => return dispatch(Scope::Win(handle), code, last_words),
            None => comm::with_context(context),
        },
        Scope::Process => None,
    };
    let own = comm.and_then(|handle| Some((handle, comm::handler(handle).ok()?)));
    let (handle, handler) = own.unwrap_or_else(comm::process_handler);
    handler.call(handle, code, last_words);
}

/// `MPI_Comm_call_errhandler` and its kin. [`raise`] calls the handler, where no guard stops its exceptions.
pub(crate) fn call(scope: Scope, code: i32) -> Result<()> {
    match scope {
        Scope::Comm(handle) => drop(comm::handler(handle)?),
        Scope::Win(handle) => drop(window::handler(handle)?),
        Scope::Session(handle) => drop(session::handler(handle)?),
        Scope::File(handle) => drop(file::handler(handle)?),
        _ => {}
    }
    let text = code::text(code).unwrap_or_default();
    let cause = format!("the program raised {:?}", String::from_utf8_lossy(&text));
    let mut error = Error::new(code, cause).within(scope);
    error.0.requested = true;
    Err(error)
}

pub(crate) fn create(
    target: Target,
    call: Callback,
    closure: Option<(Address, Callback)>,
    out: Out<ErrhandlerHandle>,
) -> Result<()> {
    if call.address() == 0 {
        fail!(ERR_ARG, "the handler's function is null");
    }
    out.give(FUNCTIONS.insert_counted(Function {
        target,
        call,
        closure,
        proxy: OnceLock::new(),
    })?)
}

/// `MPII_Errhandler_set_cxx`, which has no way to report an error.
pub(crate) fn set_proxy(handle: ErrhandlerHandle, proxy: Callback) {
    if let Ok(function) = FUNCTIONS.get(handle) {
        function.object.proxy.get_or_init(|| proxy);
    }
}

pub(crate) fn free(handle: Out<ErrhandlerHandle>) -> Result<()> {
    release(handle.get())?;
    handle.give(ERRHANDLER_NULL)
}
