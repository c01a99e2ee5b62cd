//! A stand-in for a module that may use floating point. It passes each call on, with the
//! program's traps masked if it has enabled any. Other modules are called directly, at no cost.

use crate::traps::{self, Masked};
use weft_abi::raw::{
    ComponentV1_0, CounterSink, Header, ModuleOps, Opaque, Outgoing, Reason, Region, TagMatch,
    Tagged, TaggedOps, Transfer, Upcalls, ZeroCopyOps,
};

/// What the stand-in's handle points at.
pub(super) struct StandIn {
    module: *mut Opaque,
    plugin: &'static ComponentV1_0,
    table: ComponentV1_0,
}

/// A table of functions that take a [`StandIn`], with the same gaps as the plugin's.
macro_rules! masking {
    ($plugin:ident.$part:ident: $Table:ident {
        $($name:ident($($argument:ident: $Type:ty),*) $(-> $Result:ty)?;)*
    }) => {
        $Table {$($name: $plugin.$part.$name.map(|_| {
            #[inline(always)]
            unsafe fn pass_on(this: *mut Opaque, $($argument: $Type),*) $(-> $Result)? {
                // SAFETY: the handle is a stand-in's, whose plugin has this function. The host
                // calls it as it would the plugin.
                unsafe {
                    let StandIn { module, plugin, .. } = *this.cast::<StandIn>();
                    plugin.$part.$name.unwrap_unchecked()(module, $($argument),*)
                }
            }
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn masked(this: *mut Opaque, $($argument: $Type),*) $(-> $Result)? {
                let _masked = Masked::new();
                // SAFETY: the caller's.
                unsafe { pass_on(this, $($argument),*) }
            }
            unsafe extern "C" fn call(this: *mut Opaque, $($argument: $Type),*) $(-> $Result)? {
                // SAFETY: the caller's.
                unsafe {
                    match traps::are_enabled() {
                        true => masked(this, $($argument),*),
                        false => pass_on(this, $($argument),*),
                    }
                }
            }
            call as _
        }),)*}
    };
}

impl StandIn {
    pub(super) fn new(module: *mut Opaque, plugin: &'static ComponentV1_0) -> Self {
        let ops = masking!(plugin.ops: ModuleOps {
            describe(info: *mut weft_abi::raw::ModuleInfo);
            reach(peer: u32, why: *mut Reason) -> bool;
            connect(peer: u32);
            disconnect(peer: u32, upcalls: *const Upcalls);
            reserve(peer: u32, flags: u32, len: usize) -> *mut u8;
            commit(peer: u32, flags: u32, header: *const Header, len: usize, token: u64) -> u32;
            send(peer: u32, flags: u32, frame: *const Outgoing) -> u32;
            flush();
            progress(upcalls: *const Upcalls, flags: u32) -> bool;
            arm() -> u64;
            counters(sink: *const CounterSink);
            close();
        });
        let zero_copy = masking!(plugin.zero_copy: ZeroCopyOps {
            register_region(peer: u32, access: u32, data: *mut u8, len: usize, region: *mut Region) -> bool;
            deregister_region(handle: u64);
            get(peer: u32, transfer: *const Transfer) -> u32;
            put(peer: u32, transfer: *const Transfer) -> u32;
            allocate(len: usize) -> *mut u8;
            release(data: *mut u8, len: usize);
        });
        let tagged = masking!(plugin.tagged: TaggedOps {
            send(peer: u32, flags: u32, message: *const Tagged) -> u32;
            receive(message: *const Tagged, claim: u64, found: *mut TagMatch) -> u32;
            probe(bits: u64, mask: u64, claim: bool, found: *mut TagMatch) -> bool;
            cancel(token: u64);
        });
        Self { module, plugin, table: ComponentV1_0 { ops, zero_copy, tagged, ..*plugin } }
    }

    /// The handle and the functions by which to call the module, while this stays where it is.
    pub(super) fn calls(&self) -> (*mut Opaque, &ComponentV1_0) {
        (std::ptr::from_ref(self).cast_mut().cast(), &self.table)
    }
}
