//! What the host lends a plugin.

use super::{Bytes, ComponentV1_0, MAX_MODULES, Opaque, Reason};
use abi_stable::StableAbi;
use std::ffi::c_char;

/// The length of a job's secret.
pub const SECRET_LEN: usize = 32;

/// Log level: the job cannot go on as asked.
pub const LOG_ERROR: u32 = 1;
/// Log level: the job goes on, and the user should know.
pub const LOG_WARN: u32 = 2;
/// Log level: a choice that was made.
pub const LOG_INFO: u32 = 3;
/// Log level: steps of set-up.
pub const LOG_DEBUG: u32 = 4;
/// Log level: everything.
pub const LOG_TRACE: u32 = 5;

/// The host, as one component sees it.
#[repr(C)]
#[derive(StableAbi)]
pub struct Host {
    /// The size of this struct and of the tables that follow it.
    pub size: usize,
    /// The table of ABI 1.0. Those of later versions follow it in memory.
    pub v1_0: HostV1_0,
}

impl Host {
    /// The table of ABI 1.1, if the host has it.
    ///
    /// # Safety
    /// `host` must be as a host passed it, and stay valid for `'a`.
    pub unsafe fn v1_1<'a>(host: *const Self) -> Option<&'a HostV1_1> {
        // SAFETY: the host's `size` says how far its tables reach.
        unsafe {
            let has_it = (*host).size >= size_of::<Self>() + size_of::<HostV1_1>();
            has_it.then(|| &*host.add(1).cast())
        }
    }
}

/// The host, as of ABI 1.0.
#[repr(C)]
#[derive(StableAbi)]
pub struct HostV1_0 {
    /// The first argument of every function here.
    pub context: *mut Opaque,
    /// The job's facts.
    pub job: Job,
    /// One checked value per declared parameter, in their order.
    pub values: *const Value,
    /// The most verbose `LOG_` level that is shown, or 0.
    pub log_level: u32,
    /// Logs a line.
    pub log: unsafe extern "C" fn(context: *mut Opaque, level: u32, message: *const c_char),
    /// Writes the job's [`SECRET_LEN`] secret bytes, which are not known yet during `open`.
    /// Never send or log them.
    pub secret: unsafe extern "C" fn(context: *mut Opaque, secret: *mut u8) -> bool,
    /// Looks up what `rank` published, which stays valid until the last module is closed.
    /// The first look-up of a rank may wait for the launcher. Not for use during `open`.
    pub peer: unsafe extern "C" fn(context: *mut Opaque, rank: u32, peer: *mut Peer) -> bool,
}

/// What follows a [`Host`] whose `size` has room for it. From 1.1 on, any thread may call the
/// host's functions until the last module is closed.
#[repr(C)]
#[derive(StableAbi)]
pub struct HostV1_1 {
    /// The configuration asks for this transport by name.
    pub is_named: bool,
    /// The launcher says that every rank is on this host. `loopback_only` implies it.
    pub is_on_one_host: bool,
    /// Fills `introduction` if `peer` is a peer: another rank of the job or, with a number from
    /// the job's `size` up, a process that came later. Not for use during `open`.
    pub introduce: unsafe extern "C" fn(
        context: *mut Opaque,
        peer: u32,
        introduction: *mut Introduction,
    ) -> bool,
    /// Opens the transport that the `PARAM_TRANSPORT` at index `param` names, or fills `why`.
    /// Only for use during `open`. It finds its peers' addresses under the caller's name, so
    /// publish those of its modules unchanged, and in their order.
    pub open_wrapped: unsafe extern "C" fn(
        context: *mut Opaque,
        param: usize,
        wrapped: *mut Wrapped,
        why: *mut Reason,
    ) -> bool,
}

/// What this process and one peer share.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Default)]
pub struct Introduction {
    /// Both know it. Never send or log it.
    pub secret: [u8; SECRET_LEN],
    /// The peer's number for this process, which within a job is its rank. It differs from this
    /// process's number for the peer, so comparing the two breaks a tie alike on both sides.
    pub alias: u32,
}

/// A transport that a plugin has opened. The plugin is its host, and keeps a host's rules.
#[repr(C)]
#[derive(StableAbi)]
pub struct Wrapped {
    /// Its functions. Those that the contract requires are there.
    pub component: *const ComponentV1_0,
    /// Its open modules.
    pub modules: [*mut Opaque; MAX_MODULES],
    /// The length of `modules`: at least 1.
    pub module_count: usize,
    /// The argument of `release`.
    pub context: *mut Opaque,
    /// To be called once, when every module has been closed.
    pub release: unsafe extern "C" fn(context: *mut Opaque),
}

/// The job's facts.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, Default)]
pub struct Job {
    /// This process, in `0..size`. A module is never asked to reach its own rank.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
    /// Equal for processes with the same boot id and the same network and PID namespaces.
    pub host_id: [u8; 16],
    /// The process that started this host's ranks, or 0 if it is unknown.
    pub launcher_pid: u32,
    /// A link that the kernel or the card finds silent for this long has failed, and so has an
    /// attempt to connect. A peer that is only busy or stopped has not, however long it takes.
    pub link_timeout_ms: u32,
    /// Every rank is on this host: accept nothing from outside it.
    pub loopback_only: bool,
    /// The host uses the tagged operations and sends no frames.
    pub native_matching: bool,
}

/// A parameter's value.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct Value {
    /// A boolean (0 or 1), a number, bytes or nanoseconds.
    pub number: i64,
    /// A list's items, or a text as the only item.
    pub items: *const *const c_char,
    /// The length of `items`.
    pub item_count: usize,
}

/// What another rank published for this component.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct Peer {
    /// Its `host_id` is ours.
    pub same_host: bool,
    /// The address of each of its modules. Check them as any input from a peer.
    pub addresses: *const Bytes,
    /// The length of `addresses`: 0 if the peer has not opened this component.
    pub address_count: usize,
}
