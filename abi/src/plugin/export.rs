//! Builds the C tables from the traits, and stops panics at the boundary.
//!
//! Every entry point here relies on the host's side of the contract: the module pointer came
//! from `open`, calls are serialised, and the other pointers are valid for the call.

use super::{
    Component, Description, Failure, Module, SendFlags, Sleep, Status, Transfer, Upcalls, c_string,
    host::Lease,
};
use crate::raw::{self, Opaque};
use std::{
    any::Any,
    ffi::CString,
    os::fd::IntoRawFd,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::{NonNull, null, null_mut},
    sync::Arc,
};

/// Exports a [`Component`], or `static` and its [`descriptor`], from a `cdylib` named
/// `weft_plugin_NAME`.
#[macro_export]
macro_rules! export {
    (static $descriptor:path) => {
        /// The plugin's one exported symbol.
        #[unsafe(no_mangle)]
        pub extern "C" fn weft_plugin_descriptor() -> *const $crate::raw::Descriptor {
            &$descriptor
        }
    };
    ($component:ty) => {
        static WEFT_DESCRIPTOR: $crate::raw::Descriptor = $crate::descriptor::<$component>();
        $crate::export!(static WEFT_DESCRIPTOR);
    };
}

/// The version of the crate that calls it, for [`Component::VERSION`].
#[macro_export]
macro_rules! package_version {
    () => {
        match ::std::ffi::CStr::from_bytes_with_nul(
            concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes(),
        ) {
            Ok(version) => version,
            Err(_) => unreachable!(),
        }
    };
}

/// The descriptor of a component, for [`export!`] or for linking it into a host.
pub const fn descriptor<C: Component>() -> raw::Descriptor {
    raw::Descriptor {
        preamble: raw::Preamble {
            magic: raw::MAGIC,
            abi_major: raw::ABI_MAJOR,
            abi_minor: raw::ABI_MINOR,
            size: size_of::<raw::Descriptor>() as u32,
            layout: Some(raw::layout),
        },
        v1_0: raw::ComponentV1_0 {
            name: C::NAME.as_ptr(),
            version: C::VERSION.as_ptr(),
            params: C::PARAMS.as_ptr(),
            param_count: C::PARAMS.len(),
            open: Some(open::<C>),
            ops: raw::ModuleOps {
                describe: Some(describe::<C::Module>),
                reach: Some(reach::<C::Module>),
                connect: Some(connect::<C::Module>),
                disconnect: Some(disconnect::<C::Module>),
                reserve: Some(reserve::<C::Module>),
                commit: Some(commit::<C::Module>),
                send: Some(send::<C::Module>),
                flush: Some(flush::<C::Module>),
                progress: Some(progress::<C::Module>),
                arm: Some(arm::<C::Module>),
                counters: Some(counters::<C::Module>),
                close: Some(close::<C::Module>),
            },
            zero_copy: raw::ZeroCopyOps {
                register_region: Some(register::<C::Module>),
                deregister_region: Some(deregister::<C::Module>),
                get: Some(get::<C::Module>),
                put: Some(put::<C::Module>),
                allocate: Some(allocate::<C::Module>),
                release: Some(release::<C::Module>),
            },
            tagged: raw::TaggedOps {
                send: Some(tagged_send::<C::Module>),
                receive: Some(tagged_receive::<C::Module>),
                probe: Some(tagged_probe::<C::Module>),
                cancel: Some(tagged_cancel::<C::Module>),
            },
        },
        v1_1: {
            let (variant_switch, variant) = match C::VARIANT {
                Some((switch, variant)) => (switch.as_ptr(), std::ptr::from_ref(variant).cast()),
                None => (null(), null()),
            };
            raw::ComponentV1_1 { meet: Some(meet::<C::Module>), variant_switch, variant }
        },
    }
}

struct Exported<M> {
    /// Gone once it has panicked: dropping it ends its access to the host's buffers.
    module: Option<M>,
    name: CString,
    description: Description,
    unreported_panic: Option<String>,
    /// Last, so that the module can log as it closes.
    _lease: Arc<Lease>,
}

impl<M> Exported<M> {
    #[cold]
    fn poison(&mut self, panic: Box<dyn Any + Send>) {
        self.unreported_panic = Some(panic_text(&*panic));
        let module = self.module.take();
        let _ = catch_unwind(AssertUnwindSafe(|| drop(module)));
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("the plugin panicked: {}", text.unwrap_or("no message"))
}

/// Runs `call` on the module. Gives `None` if the module has panicked, now or before.
///
/// # Safety
/// `module` must come from `open`, and no other call may be running on it.
#[inline(always)]
unsafe fn enter<M, R>(module: *mut Opaque, call: impl FnOnce(&mut M) -> R) -> Option<R> {
    // SAFETY: the caller vouches for the pointer and for exclusive use.
    let exported = unsafe { &mut *module.cast::<Exported<M>>() };
    let module = exported.module.as_mut()?;
    catch_unwind(AssertUnwindSafe(|| call(module))).map_err(|panic| exported.poison(panic)).ok()
}

/// Defines entry points that run a body on the module, and answer `or` after a panic.
macro_rules! entries {
    ($(fn $name:ident($module:ident $(, $arg:ident: $ty:ty)*) -> $out:ty, or $fallback:expr, $body:block)*) => {$(
        unsafe extern "C" fn $name<M: Module>(module: *mut Opaque $(, $arg: $ty)*) -> $out {
            // SAFETY: the host's side of the contract covers the module and every argument.
            unsafe { enter(module, |$module: &mut M| $body) }.unwrap_or($fallback)
        }
    )*};
}

entries! {
    fn reach(module, peer: u32, why: *mut raw::Reason) -> bool, or false, {
        module.reach(peer).map_err(|reason| (*why).set(&reason)).is_ok()
    }
    fn connect(module, peer: u32) -> (), or (), { module.connect(peer) }
    fn disconnect(module, peer: u32, upcalls: *const raw::Upcalls) -> (), or (), {
        module.disconnect(peer, &mut Upcalls::new(upcalls))
    }
    fn reserve(module, peer: u32, flags: u32, len: usize) -> *mut u8, or null_mut(), {
        module.reserve(peer, SendFlags(flags), len).map_or(null_mut(), |room| room[..len].as_mut_ptr())
    }
    fn commit(module, peer: u32, flags: u32, header: *const raw::Header, len: usize, token: u64) -> u32,
        or raw::STATUS_PENDING, { module.commit(peer, SendFlags(flags), &*header, len, token) as u32 }
    fn send(module, peer: u32, flags: u32, frame: *const raw::Outgoing) -> u32, or raw::STATUS_BUSY, {
        let frame = &*frame;
        module.send_lent(peer, SendFlags(flags), &frame.header, frame.payload.as_slice(), frame.token) as u32
    }
    fn flush(module) -> (), or (), { module.flush() }
    fn counters(module, sink: *const raw::CounterSink) -> (), or (), {
        module.counters(&mut |name, value| ((*sink).emit)((*sink).context, c_string(name).as_ptr(), value))
    }
    fn register(module, peer: u32, access: u32, data: *mut u8, len: usize, region: *mut raw::Region) -> bool, or false, {
        NonNull::new(data)
            .is_some_and(|data| module.register(peer, access, NonNull::slice_from_raw_parts(data, len), &mut *region))
    }
    fn deregister(module, handle: u64) -> (), or (), { module.deregister(handle) }
    fn get(module, peer: u32, transfer: *const raw::Transfer) -> u32, or raw::STATUS_REFUSED, {
        module.get(peer, Transfer(&*transfer)) as u32
    }
    fn put(module, peer: u32, transfer: *const raw::Transfer) -> u32, or raw::STATUS_REFUSED, {
        module.put(peer, Transfer(&*transfer)) as u32
    }
    fn allocate(module, len: usize) -> *mut u8, or null_mut(), {
        module.allocate(len).filter(|it| it.0.len() >= len).map_or(null_mut(), |it| it.0.cast().as_ptr())
    }
    fn release(module, data: *mut u8, len: usize) -> (), or (), {
        if let Some(data) = NonNull::new(data) {
            module.release(NonNull::slice_from_raw_parts(data, len));
        }
    }
    fn tagged_send(module, peer: u32, flags: u32, message: *const raw::Tagged) -> u32, or Status::Aborted as u32, {
        module.tagged_send(peer, flags & raw::TAGGED_SYNCHRONOUS != 0, &*message) as u32
    }
    fn tagged_receive(module, message: *const raw::Tagged, claim: u64, found: *mut raw::TagMatch) -> u32,
        or Status::Aborted as u32, { module.tagged_receive(&*message, claim, &mut *found) as u32 }
    fn tagged_probe(module, bits: u64, mask: u64, claim: bool, found: *mut raw::TagMatch) -> bool, or false, {
        module.tagged_probe(bits, mask, claim).map(|message| *found = message).is_some()
    }
    fn tagged_cancel(module, token: u64) -> (), or (), { module.tagged_cancel(token) }
    fn meet(module, token: *const u8, is_caller: bool) -> i32, or -1, {
        module.meet(&*token.cast(), is_caller).map_or(-1, IntoRawFd::into_raw_fd)
    }
}

unsafe extern "C" fn open<C: Component>(
    host: *const raw::Host,
    out: *mut *mut Opaque,
    why: *mut raw::Reason,
) -> usize {
    // SAFETY: the host passes its table, with values for the parameters in the descriptor, and
    // keeps it until the last module is closed.
    let lease = Arc::new(unsafe { Lease::new(host, C::NAME.to_string_lossy().into(), C::PARAMS) });
    let export = |module: C::Module| {
        let description = module.describe();
        Box::new(Exported {
            module: Some(module),
            name: c_string(&description.name),
            description,
            unreported_panic: None,
            _lease: lease.clone(),
        })
    };
    let opened = catch_unwind(AssertUnwindSafe(|| -> Result<Vec<_>, String> {
        Ok(C::open(lease.host())?.into_iter().take(raw::MAX_MODULES).map(export).collect())
    }));
    let reason = match opened {
        Ok(Ok(modules)) if !modules.is_empty() => {
            let count = modules.len();
            for (index, module) in modules.into_iter().enumerate() {
                // SAFETY: `out` has room for `MAX_MODULES`.
                unsafe { *out.add(index) = Box::into_raw(module).cast() };
            }
            return count;
        }
        Ok(Ok(_)) => "it opened no module".to_owned(),
        Ok(Err(reason)) => reason,
        Err(panic) => panic_text(&*panic),
    };
    // SAFETY: the host passes a writable reason.
    unsafe { (*why).set(&reason) };
    0
}

unsafe extern "C" fn describe<M: Module>(module: *mut Opaque, info: *mut raw::ModuleInfo) {
    // SAFETY: the module came from `open`, and `info` is writable.
    unsafe {
        let Exported { name, description, .. } = &*module.cast::<Exported<M>>();
        info.write(raw::ModuleInfo {
            name: name.as_ptr(),
            address: raw::Bytes::of(&description.address),
            capabilities: description.capabilities,
            wait_fd: description.wait_fd.unwrap_or(-1),
        });
    }
}

unsafe extern "C" fn progress<M: Module>(
    module: *mut Opaque,
    upcalls: *const raw::Upcalls,
    flags: u32,
) -> bool {
    // SAFETY: the host passes its module and this call's table.
    unsafe {
        let mut upcalls = Upcalls::new(upcalls);
        let thorough = flags & raw::PROGRESS_THOROUGH != 0;
        enter(module, |module: &mut M| module.progress(&mut upcalls, thorough)).unwrap_or_else(
            || {
                let panic = (*module.cast::<Exported<M>>()).unreported_panic.take();
                panic
                    .map(|cause| upcalls.failed(raw::EVERY_PEER, Failure::Broken, &cause))
                    .is_some()
            },
        )
    }
}

unsafe extern "C" fn arm<M: Module>(module: *mut Opaque) -> u64 {
    // SAFETY: the host passes its module.
    match unsafe { enter(module, M::arm) } {
        Some(Sleep::AtMost(time)) => u64::try_from(time.as_nanos()).unwrap_or(raw::NO_DEADLINE),
        Some(Sleep::UntilReadable) => raw::NO_DEADLINE,
        // After a panic, `progress` has a failure to report.
        Some(Sleep::No) | None => 0,
    }
}

unsafe extern "C" fn close<M: Module>(module: *mut Opaque) {
    // SAFETY: the module came from `open`, and the host does not use it again.
    let exported = unsafe { Box::from_raw(module.cast::<Exported<M>>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(exported)));
}
