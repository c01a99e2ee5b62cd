//! What the host lends a plugin.

use super::{Bytes, Opaque};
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
