//! The table that the host lends one component.

use crate::{
    loader::{Component, Settings, text},
    logging::note,
    process::Directory,
};
use hashbrown::HashMap;
use log::Level;
use std::{
    ffi::{CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, PoisonError, Weak},
};
use weft_abi::raw::{self, Bytes, Opaque};

/// A [`raw::Host`] and all that it points at. The component's modules share it.
pub(super) struct HostTable {
    table: raw::Host,
    transport: String,
    log_target: String,
    directory: Arc<Directory>,
    /// Per rank that was looked up, its addresses, which point into the directory's records.
    peers: Mutex<HashMap<u32, Vec<Bytes>>>,
    _values: Vec<raw::Value>,
    _items: Vec<(Vec<CString>, Vec<*const c_char>)>,
}

// SAFETY: the pointers lead to immutable data that this struct or its directory owns.
unsafe impl Send for HostTable {}
// SAFETY: as above, and the one part that changes is behind a lock.
unsafe impl Sync for HostTable {}

impl HostTable {
    pub(super) fn new(
        transport: &str,
        component: &Component,
        settings: &Settings,
        directory: &Arc<Directory>,
    ) -> Arc<Self> {
        let (mut values, mut items) = (Vec::new(), Vec::new());
        for setting in &component.declared {
            let c_string =
                |item: &String| CString::new(&**item).expect("checked values have no NUL");
            let strings: Vec<_> = setting.items().iter().map(c_string).collect();
            let pointers: Vec<_> = strings.iter().map(|string| string.as_ptr()).collect();
            let number = setting.number().unwrap_or(0);
            values.push(raw::Value {
                number,
                items: pointers.as_ptr(),
                item_count: pointers.len(),
            });
            items.push((strings, pointers));
        }
        let job = raw::Job {
            rank: directory.rank(),
            size: directory.size(),
            host_id: directory.host_id(),
            launcher_pid: directory.launcher_pid(),
            link_timeout_ms: (settings.peer_timeout / 3).as_millis() as u32,
            loopback_only: directory.loopback_only(),
            native_matching: settings.native_matching,
        };
        let log_target = format!("weft::{transport}");
        let shown = Level::iter().filter(|&level| log::log_enabled!(target: &log_target, level));
        let log_level = shown.last().map_or(0, |level| level as u32);
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            table: raw::Host {
                size: size_of::<raw::Host>(),
                v1_0: raw::HostV1_0 {
                    context: this.as_ptr().cast::<Opaque>().cast_mut(),
                    job,
                    values: values.as_ptr(),
                    log_level,
                    log: log_line,
                    secret,
                    peer,
                },
            },
            transport: transport.to_owned(),
            log_target,
            directory: Arc::clone(directory),
            peers: Mutex::default(),
            _values: values,
            _items: items,
        })
    }

    pub(super) fn as_raw(&self) -> *const raw::Host {
        &self.table
    }

    fn look_up(&self, rank: u32) -> Option<raw::Peer> {
        if rank >= self.directory.size() {
            return None;
        }
        let complain = |error: &_| note!(Warn, "cannot look up rank {rank}: {error}");
        let record = self.directory.record(rank).inspect_err(complain).ok()?;
        let mut peers = self.peers.lock().unwrap_or_else(PoisonError::into_inner);
        let addresses = peers.entry(rank).or_insert_with(|| {
            let ours = record.transports.iter().filter(|(name, _)| *name == self.transport);
            ours.flat_map(|(_, addresses)| addresses).map(|address| Bytes::of(address)).collect()
        });
        Some(raw::Peer {
            same_host: record.host_id == self.table.v1_0.job.host_id,
            addresses: addresses.as_ptr(),
            address_count: addresses.len(),
        })
    }
}

/// Serves a plugin's call, and keeps a panic from crossing into the plugin.
///
/// # Safety
/// `context` must be that of a live table.
unsafe fn serve<T>(context: *mut Opaque, call: impl FnOnce(&HostTable) -> Option<T>) -> Option<T> {
    // SAFETY: the caller vouches for the context.
    let host = unsafe { &*context.cast::<HostTable>() };
    catch_unwind(AssertUnwindSafe(|| call(host))).ok().flatten()
}

unsafe extern "C" fn log_line(context: *mut Opaque, level: u32, message: *const c_char) {
    let level = Level::iter().find(|&known| known as u32 >= level).unwrap_or(Level::Trace);
    // SAFETY: the plugin passes the table's context and a string.
    unsafe {
        serve(context, |host| {
            if level as u32 <= host.table.v1_0.log_level {
                crate::logging::write(level, &host.log_target, format_args!("{}", text(message)));
            }
            Some(())
        })
    };
}

unsafe extern "C" fn secret(context: *mut Opaque, out: *mut u8) -> bool {
    // SAFETY: the plugin passes the table's context and room for the secret.
    unsafe {
        let secret = serve(context, |host| host.directory.secret());
        secret.map(|secret| out.cast::<[u8; raw::SECRET_LEN]>().write(secret)).is_some()
    }
}

unsafe extern "C" fn peer(context: *mut Opaque, rank: u32, out: *mut raw::Peer) -> bool {
    // SAFETY: the plugin passes the table's context and a writable `Peer`.
    unsafe { serve(context, |host| host.look_up(rank)).map(|peer| out.write(peer)).is_some() }
}
