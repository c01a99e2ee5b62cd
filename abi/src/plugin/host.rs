use super::{Wrapped, c_string};
use crate::raw::{self, Introduction, Job, Param};
use std::{
    fmt,
    mem::MaybeUninit,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

/// The host's services, for any thread. Once the last module is closed, a clone that is left
/// logs nothing and knows no peer.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    job: Job,
    transport: String,
    is_named: bool,
    is_on_one_host: bool,
    log_level: u32,
    values: Vec<Value>,
    /// There for as long as the host keeps it.
    table: RwLock<Option<Table>>,
}

struct Value {
    name: String,
    number: i64,
    items: Vec<String>,
}

struct Table(*const raw::Host);

// SAFETY: the table is immutable, and the host's functions may be called from any thread. ABI 1.0
// did not promise that, but its one host keeps it.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

/// What another rank published for this component.
#[non_exhaustive]
pub struct Peer {
    /// It shares this process's memory and namespaces.
    pub same_host: bool,
    /// The address of each of its modules. Check them as any input from a peer.
    pub addresses: Vec<Vec<u8>>,
}

/// The time for which the host lends its table. Dropping it cuts every [`Host`] off.
pub(super) struct Lease(Host);

impl Lease {
    /// # Safety
    /// `table` must be a host's, with one value per entry of `params`, and outlast the lease.
    pub(super) unsafe fn new(table: *const raw::Host, transport: String, params: &[Param]) -> Self {
        // SAFETY: the caller vouches for the table.
        let (v1_0, v1_1) = unsafe { (&(*table).v1_0, raw::Host::v1_1(table)) };
        let value = |(index, param): (usize, &Param)| {
            // SAFETY: there is one value per parameter, with as many strings as it says.
            unsafe {
                let raw::Value { number, items, item_count } = *v1_0.values.add(index);
                let items = (0..item_count).map(|item| raw::text(*items.add(item))).collect();
                let [name, ..] = param.texts();
                Value { name, number, items }
            }
        };
        Self(Host(Arc::new(Shared {
            job: v1_0.job,
            transport,
            is_named: v1_1.is_none_or(|v1_1| v1_1.is_named),
            is_on_one_host: v1_1.is_some_and(|v1_1| v1_1.is_on_one_host),
            log_level: v1_0.log_level,
            values: params.iter().enumerate().map(value).collect(),
            table: RwLock::new(Some(Table(table))),
        })))
    }

    pub(super) fn host(&self) -> Host {
        self.0.clone()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.0.table.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl Host {
    /// Runs `call` on the host's tables, if it still lends them.
    fn ask<T>(
        &self,
        call: impl FnOnce(&raw::HostV1_0, Option<&raw::HostV1_1>) -> Option<T>,
    ) -> Option<T> {
        let table = self.0.table.read().unwrap_or_else(PoisonError::into_inner);
        let table = table.as_ref()?.0;
        // SAFETY: the lease cannot end while the lock is held.
        let (v1_0, v1_1) = unsafe { (&(*table).v1_0, raw::Host::v1_1(table)) };
        call(v1_0, v1_1)
    }

    /// The job's facts.
    #[inline]
    pub fn job(&self) -> &Job {
        &self.0.job
    }

    /// A link that is silent for this long has failed.
    pub fn link_timeout(&self) -> Duration {
        Duration::from_millis(self.job().link_timeout_ms.max(1).into())
    }

    /// What the component calls itself.
    pub fn transport(&self) -> &str {
        &self.0.transport
    }

    /// Whether the configuration asks for this transport by name.
    pub fn is_named(&self) -> bool {
        self.0.is_named
    }

    /// Whether the launcher says that every rank is on this host.
    pub fn is_on_one_host(&self) -> bool {
        self.0.is_on_one_host || self.job().loopback_only
    }

    /// The job's secret, which is not known yet during `open`. Never send or log it.
    pub fn secret(&self) -> Option<[u8; raw::SECRET_LEN]> {
        let mut secret = [0; raw::SECRET_LEN];
        self.ask(|host, _| {
            // SAFETY: the context is the table's own, and the buffer has the agreed length.
            unsafe { (host.secret)(host.context, secret.as_mut_ptr()) }.then_some(secret)
        })
    }

    /// What this process shares with `peer`, unless there is no such peer.
    pub fn introduce(&self, peer: u32) -> Option<Introduction> {
        let Job { rank, size, .. } = *self.job();
        if peer < size {
            return self
                .secret()
                .filter(|_| peer != rank)
                .map(|secret| Introduction { secret, alias: rank });
        }
        let mut found = Introduction::default();
        self.ask(|host, v1_1| {
            // SAFETY: the context is the table's own, and `found` is writable.
            unsafe { (v1_1?.introduce)(host.context, peer, &mut found) }.then_some(found)
        })
    }

    /// In `disconnect`: whether `peer` came later and is gone for good. Drop all that is held for
    /// it, since its number may come to stand for another process.
    pub fn is_withdrawn(&self, peer: u32) -> bool {
        peer >= self.job().size && self.introduce(peer).is_none()
    }

    /// What `rank` published. The first look-up of a rank may wait for the launcher.
    pub fn peer(&self, rank: u32) -> Option<Peer> {
        let mut peer =
            raw::Peer { same_host: false, addresses: std::ptr::null(), address_count: 0 };
        // SAFETY: the context is the table's own, and the host gives as many addresses as it says.
        self.ask(|host, _| unsafe {
            (host.peer)(host.context, rank, &mut peer).then(|| {
                let address = |index| (*peer.addresses.add(index)).as_slice().to_vec();
                let addresses = (0..peer.address_count).map(address).collect();
                Peer { same_host: peer.same_host, addresses }
            })
        })
    }

    /// Opens the modules of the transport that a `PARAM_TRANSPORT` names. Call it during `open`,
    /// and publish their addresses unchanged and in order.
    pub fn open_wrapped(&self, name: &str) -> Result<Vec<Wrapped>, String> {
        let (param, mut why) = (self.index_of(name), raw::Reason::default());
        why.set("this Weft cannot wrap a transport: that takes ABI 1.1");
        let mut opened = MaybeUninit::uninit();
        // SAFETY: the context is the table's own, and on success the host fills `opened`.
        let opened = self.ask(|host, v1_1| unsafe {
            (v1_1?.open_wrapped)(host.context, param, opened.as_mut_ptr(), &mut why)
                .then(|| Wrapped::adopt(self, opened.assume_init()))
        });
        opened.ok_or_else(|| why.get())
    }

    /// Logs a line through the host.
    pub fn log(&self, level: log::Level, message: fmt::Arguments<'_>) {
        if level as u32 <= self.0.log_level {
            let message = c_string(&message.to_string());
            self.ask(|host, _| {
                // SAFETY: the context is the table's own, and the string outlives the call.
                unsafe { (host.log)(host.context, level as u32, message.as_ptr()) };
                Some(())
            });
        }
    }

    /// A `PARAM_BOOL`. This and the other getters panic if `name` was not declared.
    pub fn flag(&self, name: &str) -> bool {
        self.integer(name) != 0
    }

    /// A `PARAM_INTEGER`.
    pub fn integer(&self, name: &str) -> i64 {
        self.0.values[self.index_of(name)].number
    }

    /// A `PARAM_SIZE`, in bytes.
    pub fn size(&self, name: &str) -> usize {
        self.integer(name) as usize
    }

    /// A `PARAM_DURATION`.
    pub fn duration(&self, name: &str) -> Duration {
        Duration::from_nanos(self.integer(name) as u64)
    }

    /// A `PARAM_TEXT` or a `PARAM_PATH`.
    pub fn text(&self, name: &str) -> String {
        self.list(name).pop().unwrap_or_default()
    }

    /// A `PARAM_LIST`.
    pub fn list(&self, name: &str) -> Vec<String> {
        self.0.values[self.index_of(name)].items.clone()
    }

    fn index_of(&self, name: &str) -> usize {
        let index = self.0.values.iter().position(|value| value.name == name);
        index.unwrap_or_else(|| panic!("the parameter {name:?} is not declared"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::Opaque;

    #[test]
    fn a_host_that_outlives_its_lease_no_longer_calls_the_table() {
        extern "C" fn log(_: *mut Opaque, _: u32, _: *const std::ffi::c_char) {}
        extern "C" fn secret(_: *mut Opaque, _: *mut u8) -> bool {
            true
        }
        extern "C" fn peer(_: *mut Opaque, _: u32, _: *mut raw::Peer) -> bool {
            true
        }
        let (context, values) = (std::ptr::null_mut(), std::ptr::null());
        let job = Job { size: 2, ..Job::default() };
        let v1_0 = raw::HostV1_0 { context, job, values, log_level: 0, log, secret, peer };
        let table = raw::Host { size: size_of::<raw::Host>(), v1_0 };
        // SAFETY: the table outlives the lease, and there is no parameter.
        let lease = unsafe { Lease::new(&table, String::new(), &[]) };
        let host = lease.host();
        assert!(host.introduce(1).is_some() && host.peer(1).is_some());
        assert!(host.introduce(0).is_none() && host.introduce(2).is_none());
        drop(lease);
        assert!(host.introduce(1).is_none() && host.peer(1).is_none());
        assert_eq!(host.job().size, 2);
    }
}
