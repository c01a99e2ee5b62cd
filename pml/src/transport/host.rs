//! The table that the host lends one component.

use crate::{
    loader::{Component, Settings, Wrapped},
    logging::note,
    process::{AddressRecord, Directory},
};
use hashbrown::HashMap;
use log::Level;
use std::{
    ffi::{CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::null_mut,
    sync::{Arc, Mutex, PoisonError, Weak},
};
use weft_abi::raw::{self, Bytes, Opaque, text};

/// As a plugin finds them.
#[repr(C)]
struct Tables {
    host: raw::Host,
    v1_1: raw::HostV1_1,
}

/// The addresses of a peer that was looked up. They point into its record, which the directory
/// keeps until the peer is withdrawn.
#[derive(Default)]
struct Lent {
    record: Weak<AddressRecord>,
    addresses: Vec<Bytes>,
}

/// A [`raw::Host`] and all that it points at. The component's modules share it.
pub(super) struct HostTable {
    tables: Tables,
    /// The name under which its addresses are published: its own, or its wrapper's.
    transport: String,
    wrapped: Vec<Wrapped>,
    settings: Settings,
    log_target: String,
    directory: Arc<Directory>,
    peers: Mutex<HashMap<u32, Lent>>,
    _values: Vec<raw::Value>,
    _items: Vec<(Vec<CString>, Vec<*const c_char>)>,
}

// SAFETY: the pointers lead to immutable data that this struct or its directory owns.
unsafe impl Send for HostTable {}
// SAFETY: as above, and the one part that changes is behind a lock.
unsafe impl Sync for HostTable {}

impl HostTable {
    pub(super) fn new(
        (name, transport): (&str, &str),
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
        let log_target = format!("weft::{name}");
        let shown = Level::iter().filter(|&level| log::log_enabled!(target: &log_target, level));
        let log_level = shown.last().map_or(0, |level| level as u32);
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            tables: Tables {
                host: raw::Host {
                    size: size_of::<Tables>(),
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
                v1_1: raw::HostV1_1 {
                    is_named: component.is_named,
                    is_on_one_host: directory.is_on_one_host(),
                    introduce,
                    open_wrapped,
                },
            },
            wrapped: component.wrapped.clone(),
            settings: settings.clone(),
            transport: transport.to_owned(),
            log_target,
            directory: Arc::clone(directory),
            peers: Mutex::default(),
            _values: values,
            _items: items,
        })
    }

    pub(super) fn job_size(&self) -> u32 {
        self.directory.size()
    }

    /// Has the component open its modules, or gives its reason for having none. The table must
    /// outlive them.
    pub(super) fn open(&self, component: &raw::ComponentV1_0) -> Result<Vec<*mut Opaque>, String> {
        let (mut handles, mut why) = ([null_mut(); raw::MAX_MODULES], raw::Reason::default());
        let open = component.open.expect("the loader checks required functions");
        // SAFETY: the tables are whole, and there is room for `MAX_MODULES`.
        let count =
            unsafe { open((&raw const self.tables).cast(), handles.as_mut_ptr(), &mut why) };
        match handles.get(..count) {
            None => Err(format!("it claims {count} modules; the limit is {}", handles.len())),
            Some([]) if why.get().is_empty() => Err("it gave no module and no reason".into()),
            Some([]) => Err(why.get()),
            Some(handles) => Ok(handles.to_vec()),
        }
    }

    fn open_wrapped(&self, param: usize) -> Result<raw::Wrapped, String> {
        let wrapped = self.wrapped.iter().find(|it| it.param == param);
        let Wrapped { name, component, .. } =
            wrapped.ok_or("it wraps what is no PARAM_TRANSPORT")?;
        let inner = component.as_ref()?;
        let host = Self::new((name, &self.transport), inner, &self.settings, &self.directory);
        let handles = host.open(&inner.descriptor.v1_0).map_err(|why| format!("{name}: {why}"))?;
        Ok(raw::Wrapped {
            component: &inner.descriptor.v1_0,
            modules: std::array::from_fn(|index| handles.get(index).copied().unwrap_or_default()),
            module_count: handles.len(),
            context: Arc::into_raw(host).cast_mut().cast(),
            release,
        })
    }

    fn look_up(&self, rank: u32) -> Option<raw::Peer> {
        if rank >= self.directory.size() {
            self.directory.introduce(rank)?;
        }
        let complain = |error: &_| note!(Warn, "cannot look up rank {rank}: {error}");
        let record = self.directory.record(rank).inspect_err(complain).ok()?;
        let mut peers = self.peers.lock().unwrap_or_else(PoisonError::into_inner);
        let Lent { record: source, addresses } = peers.entry(rank).or_default();
        if source.as_ptr() != Arc::as_ptr(&record) {
            let ours = record.transports.iter().filter(|(name, _)| *name == self.transport);
            *addresses = ours.flat_map(|(_, all)| all).map(|address| Bytes::of(address)).collect();
            *source = Arc::downgrade(&record);
        }
        Some(raw::Peer {
            same_host: record.host_id == self.tables.host.v1_0.job.host_id,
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
            if level as u32 <= host.tables.host.v1_0.log_level {
                let message = host.directory.relabel(&text(message));
                crate::logging::write(level, &host.log_target, format_args!("{message}"));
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

unsafe extern "C" fn introduce(
    context: *mut Opaque,
    peer: u32,
    out: *mut raw::Introduction,
) -> bool {
    // SAFETY: the plugin passes the table's context and a writable `Introduction`.
    unsafe {
        serve(context, |host| host.directory.introduce(peer)).map(|it| out.write(it)).is_some()
    }
}

unsafe extern "C" fn open_wrapped(
    context: *mut Opaque,
    param: usize,
    out: *mut raw::Wrapped,
    why: *mut raw::Reason,
) -> bool {
    // SAFETY: the plugin passes the table's context, and room for either outcome.
    unsafe {
        let opened =
            serve(context, |host| host.open_wrapped(param).map_err(|it| (*why).set(&it)).ok());
        opened.map(|wrapped| out.write(wrapped)).is_some()
    }
}

unsafe extern "C" fn release(context: *mut Opaque) {
    // SAFETY: the plugin gives back, once, what `open_wrapped` has lent it.
    drop(unsafe { Arc::from_raw(context.cast::<HostTable>()) });
}
