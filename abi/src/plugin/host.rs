use super::c_string;
use crate::raw::{self, Job, Param};
use std::{ffi::CStr, fmt, time::Duration};

/// The host's services. Modules may keep a copy, and use it only while the host is calling one
/// of them.
#[derive(Clone, Copy)]
pub struct Host {
    table: &'static raw::HostV1_0,
    params: &'static [Param],
}

// SAFETY: the table is immutable, and the host's functions may be called from any thread.
unsafe impl Send for Host {}

/// What another rank published for this component.
#[non_exhaustive]
pub struct Peer<'a> {
    /// It shares this process's memory and namespaces.
    pub same_host: bool,
    /// The address of each of its modules. Check them as any input from a peer.
    pub addresses: Vec<&'a [u8]>,
}

impl Host {
    /// # Safety
    /// `table` must be a host's, with one value per entry of `params`.
    pub(super) unsafe fn new(table: *const raw::Host, params: &'static [Param]) -> Self {
        // SAFETY: the host keeps the table until the last module, and so the last user, is gone.
        Self { table: unsafe { &(*table).v1_0 }, params }
    }

    /// The job's facts.
    pub fn job(&self) -> &Job {
        &self.table.job
    }

    /// The job's secret, which is not known yet during `open`. Never send or log it.
    pub fn secret(&self) -> Option<[u8; raw::SECRET_LEN]> {
        let mut secret = [0; raw::SECRET_LEN];
        // SAFETY: the context is the table's own, and the buffer has the agreed length.
        unsafe { (self.table.secret)(self.table.context, secret.as_mut_ptr()) }.then_some(secret)
    }

    /// What `rank` published. The first look-up of a rank may wait for the launcher.
    pub fn peer(&self, rank: u32) -> Option<Peer<'_>> {
        let mut peer =
            raw::Peer { same_host: false, addresses: std::ptr::null(), address_count: 0 };
        // SAFETY: the context is the table's own, and `peer` is writable.
        if !unsafe { (self.table.peer)(self.table.context, rank, &mut peer) } {
            return None;
        }
        // SAFETY: the host keeps that many addresses until the last module is closed.
        let address = |index| unsafe { (*peer.addresses.add(index)).as_slice() };
        Some(Peer {
            same_host: peer.same_host,
            addresses: (0..peer.address_count).map(address).collect(),
        })
    }

    /// Logs a line through the host.
    pub fn log(&self, level: log::Level, message: fmt::Arguments<'_>) {
        if level as u32 <= self.table.log_level {
            let message = c_string(&message.to_string());
            // SAFETY: the context is the table's own, and the string outlives the call.
            unsafe { (self.table.log)(self.table.context, level as u32, message.as_ptr()) }
        }
    }

    /// A `PARAM_BOOL`. This and the other getters panic if `name` was not declared.
    pub fn flag(&self, name: &str) -> bool {
        self.integer(name) != 0
    }

    /// A `PARAM_INTEGER`.
    pub fn integer(&self, name: &str) -> i64 {
        self.value(name).number
    }

    /// A `PARAM_SIZE`, in bytes.
    pub fn size(&self, name: &str) -> usize {
        self.integer(name) as usize
    }

    /// A `PARAM_DURATION`.
    pub fn duration(&self, name: &str) -> Duration {
        Duration::from_nanos(self.integer(name) as u64)
    }

    /// A `PARAM_TEXT`.
    pub fn text(&self, name: &str) -> String {
        self.list(name).pop().unwrap_or_default()
    }

    /// A `PARAM_LIST`.
    pub fn list(&self, name: &str) -> Vec<String> {
        let value = self.value(name);
        // SAFETY: the host gives that many strings.
        let item = |index| unsafe { CStr::from_ptr(*value.items.add(index)) };
        (0..value.item_count).map(|index| item(index).to_string_lossy().into_owned()).collect()
    }

    fn value(&self, name: &str) -> raw::Value {
        // SAFETY: a parameter's name is a static string.
        let named =
            |param: &Param| unsafe { CStr::from_ptr(param.name) }.to_bytes() == name.as_bytes();
        let Some(index) = self.params.iter().position(named) else {
            panic!("the parameter {name:?} is not declared")
        };
        // SAFETY: there is one value per parameter.
        unsafe { *self.table.values.add(index) }
    }
}
