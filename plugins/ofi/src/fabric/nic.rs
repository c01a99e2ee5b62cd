//! An open endpoint with its queue and its address vector, and registered memory.

use super::{Code, Fid, Offer, Remote, Segment, Target, checked, library, monitor, offer::Facts};
use std::{
    ffi::c_void,
    hash::{BuildHasher, RandomState},
    os::fd::RawFd,
    ptr::{NonNull, null_mut},
};
use weft_ofi_sys as sys;
use weft_sdk::raw::{ACCESS_LOCAL, ACCESS_REMOTE_READ, MAX_ADDRESS};

const QUEUE_DEPTH: usize = 4096;

/// The fields are closed in order.
pub(crate) struct Nic {
    pub(super) endpoint: Fid<sys::fid_ep>,
    pub(super) queue: Fid<sys::fid_cq>,
    /// Without one, `efa` aborts the process at an error that belongs to no operation.
    pub(super) events: Fid<sys::fid_eq>,
    targets: Fid<sys::fid_av>,
    domain: Fid<sys::fid_domain>,
    fabric: Fid<sys::fid_fabric>,
    /// Readable after `arm` once there is work, if the provider has such a descriptor.
    pub(crate) wait_fd: Option<RawFd>,
    /// A message shorter than this needs no completion.
    pub(crate) inject_below: usize,
    /// An injected message has failed. The provider does not say to whom it went.
    pub(super) lost_message: Option<Code>,
    keys: (RandomState, u64),
    segment: Option<Segment>,
    offer: Offer,
}

/// Memory that the provider may use until this is dropped. Drop it before its [`Nic`].
pub(crate) struct Registration {
    _region: Fid<sys::fid_mr>,
    pub(crate) descriptor: *mut c_void,
    /// How a peer names its first byte.
    pub(crate) remote: Remote,
}

impl Nic {
    pub(crate) fn open(offer: Offer, ranks: u32) -> Result<Self, String> {
        // Sockets take what does not fit into a queue of the provider's, which only a later call
        // empties. There, only a completion says that a message has left.
        let inject_below = if offer.facts.uses_sockets() { 0 } else { offer.facts.inject_size + 1 };
        let (endpoint, queue, targets, domain, fabric) =
            (Fid::NONE, Fid::NONE, Fid::NONE, Fid::NONE, Fid::NONE);
        let mut nic = Self {
            endpoint,
            queue,
            events: Fid::NONE,
            targets,
            domain,
            fabric,
            wait_fd: None,
            inject_below,
            lost_message: None,
            keys: Default::default(),
            segment: offer.facts.is_shared_memory().then(Segment::new),
            offer,
        };
        nic.set_up(ranks)
            .map_err(|why| format!("{} on {}: {why}", nic.facts().provider, nic.facts().domain))?;
        Ok(nic)
    }

    fn set_up(&mut self, ranks: u32) -> Result<(), String> {
        let (library, info) = (library::load()?, self.offer.info.0);
        // A provider in software pins nothing.
        if !self.facts().is_in_software() {
            monitor::install()?;
        }
        // SAFETY: each object is used only once it has opened, and a provider fills its tables.
        unsafe {
            checked(
                "fi_fabric",
                (library.fabric)((*info).fabric_attr, &mut self.fabric.0, null_mut()),
            )?;
            let open_domain = (*(*self.fabric.0).ops).domain.unwrap_unchecked();
            checked("fi_domain", open_domain(self.fabric.0, info, &mut self.domain.0, null_mut()))?;
            let (domain, calls) = (self.domain.0, &*(*self.domain.0).ops);
            let mut table = sys::fi_av_attr {
                type_: sys::FI_AV_TABLE,
                count: ranks as usize,
                ..Default::default()
            };
            checked(
                "fi_av_open",
                calls.av_open.unwrap_unchecked()(
                    domain,
                    &mut table,
                    &mut self.targets.0,
                    null_mut(),
                ),
            )?;
            let open_queue = |queue: &mut Fid<_>, wait_obj| {
                let mut wanted = sys::fi_cq_attr {
                    size: QUEUE_DEPTH,
                    format: sys::FI_CQ_FORMAT_TAGGED,
                    wait_obj,
                    ..Default::default()
                };
                checked(
                    "fi_cq_open",
                    calls.cq_open.unwrap_unchecked()(domain, &mut wanted, &mut queue.0, null_mut()),
                )
            };
            let mut fd: RawFd = -1;
            if open_queue(&mut self.queue, sys::FI_WAIT_FD).is_err() {
                open_queue(&mut self.queue, sys::FI_WAIT_NONE)?;
            } else if self.queue.control(sys::FI_GETWAIT, (&raw mut fd).cast()) == 0 {
                self.wait_fd = Some(fd);
            }
            checked(
                "fi_endpoint",
                calls.endpoint.unwrap_unchecked()(domain, info, &mut self.endpoint.0, null_mut()),
            )?;
            checked("fi_ep_bind", self.endpoint.bind(&self.targets, 0))?;
            checked("fi_ep_bind", self.endpoint.bind(&self.queue, sys::FI_SEND | sys::FI_RECV))?;
            let (mut wanted, open_events) =
                (sys::fi_eq_attr::default(), (*(*self.fabric.0).ops).eq_open);
            if !self.facts().is_in_software()
                && open_events.is_some_and(|open| {
                    open(self.fabric.0, &mut wanted, &mut self.events.0, null_mut()) == 0
                })
                && self.endpoint.bind(&self.events, 0) != 0
            {
                self.events.close();
            }
            if let Some(address) = self.segment.as_ref().map(Segment::address) {
                Segment::sweep();
                let set_name = (*(*self.endpoint.0).cm).setname.unwrap_unchecked();
                let (name, len) = (address.as_ptr().cast_mut().cast(), address.count_bytes() + 1);
                checked("fi_setname", set_name(self.endpoint.raw(), name, len))?;
            }
            checked("fi_enable", self.endpoint.control(sys::FI_ENABLE, null_mut()))?;
        }
        let claimed = self.segment.as_mut().map_or(Ok(()), Segment::claim);
        claimed.map_err(|why| format!("cannot lock its file in /dev/shm: {why}"))
    }

    #[inline]
    pub(crate) fn facts(&self) -> &Facts {
        &self.offer.facts
    }

    /// That of the library that is loaded.
    pub(crate) fn version() -> String {
        let version = library::load().map_or(0, |library| (library.version)());
        format!("{}.{}", version >> 16, version & 0xffff)
    }

    /// The endpoint's address.
    pub(crate) fn name(&self) -> Result<Vec<u8>, String> {
        let (mut name, mut len) = (vec![0u8; MAX_ADDRESS], MAX_ADDRESS);
        // SAFETY: the endpoint is enabled, and there is room for `len` bytes.
        checked("fi_getname", unsafe {
            (*(*self.open_endpoint().map_err(|code| code.to_string())?).cm)
                .getname
                .unwrap_unchecked()(
                self.endpoint.raw(), name.as_mut_ptr().cast(), &mut len
            )
        })?;
        name.truncate(len);
        Ok(name)
    }

    /// # Safety
    /// `name` must be whole, and that of an endpoint of the same provider.
    pub(crate) unsafe fn target(&mut self, name: &[u8]) -> Result<Target, String> {
        let mut target = Target(0);
        // SAFETY: the caller vouches for the name.
        let inserted = unsafe {
            (*(*self.targets.0).ops).insert.unwrap_unchecked()(
                self.targets.0,
                name.as_ptr().cast(),
                1,
                &mut target.0,
                0,
                null_mut(),
            )
        };
        checked("fi_av_insert", if inserted == 0 { -libc::EADDRNOTAVAIL } else { inserted })
            .map(|()| target)
    }

    /// Ends the use of a target. A provider that cannot remove one keeps it.
    pub(crate) fn remove_target(&mut self, mut target: Target) {
        if self.open_endpoint().is_ok() {
            // SAFETY: the vector is open for as long as the endpoint, and has given this entry.
            unsafe {
                let remove = (*(*self.targets.0).ops).remove;
                remove.map(|remove| remove(self.targets.0, &mut target.0, 1, 0));
            }
        }
    }

    /// Whether the buffers of this process's own operations must be registered.
    pub(crate) fn needs_local_registration(&self) -> bool {
        self.facts().memory_rules & sys::FI_MR_LOCAL != 0
    }

    /// Registers memory for these `ACCESS_` flags.
    ///
    /// # Safety
    /// The memory must stay mapped for as long as the registration.
    pub(crate) unsafe fn register(
        &mut self,
        memory: NonNull<[u8]>,
        access: u32,
    ) -> Result<Registration, String> {
        let (rules, key_bits) = (self.facts().memory_rules, 8 * self.facts().key_size.clamp(1, 8));
        // A key is all that keeps a stranger from the memory, so it must be hard to guess.
        self.keys.1 += 1;
        let key = self.keys.0.hash_one(self.keys.1) >> (64 - key_bits);
        let grant = |wanted, rights| if access & wanted != 0 { rights } else { 0 };
        let access = grant(ACCESS_REMOTE_READ, sys::FI_REMOTE_READ)
            | grant(ACCESS_LOCAL, sys::FI_SEND | sys::FI_RECV | sys::FI_READ);
        let (mut region, start) = (Fid::<sys::fid_mr>::NONE, memory.cast::<c_void>().as_ptr());
        self.open_endpoint().map_err(|code| code.to_string())?;
        // SAFETY: the domain and the endpoint are open, and the caller vouches for the memory.
        let sys::fid_mr { mem_desc, key, .. } = unsafe {
            let register = (*(*self.domain.0).mr).reg.unwrap_unchecked();
            checked(
                "fi_mr_reg",
                register(
                    self.domain.raw(),
                    start,
                    memory.len(),
                    access,
                    0,
                    key,
                    0,
                    &mut region.0,
                    null_mut(),
                ),
            )?;
            if rules & sys::FI_MR_ENDPOINT != 0 {
                checked("fi_mr_bind", region.bind(&self.endpoint, 0))?;
                checked("fi_mr_enable", region.control(sys::FI_ENABLE, null_mut()))?;
            }
            region.0.read()
        };
        let address = if rules & sys::FI_MR_VIRT_ADDR != 0 { start.addr() as u64 } else { 0 };
        Ok(Registration { _region: region, descriptor: mem_desc, remote: Remote { address, key } })
    }

    /// Whether it is safe to sleep on `wait_fd`.
    pub(crate) fn arm(&mut self) -> bool {
        // SAFETY: the fabric and the queue are open.
        unsafe {
            (*(*self.fabric.0).ops).trywait.unwrap_unchecked()(
                self.fabric.0,
                &mut self.queue.raw(),
                1,
            ) != -sys::FI_EAGAIN
        }
    }

    /// Closes the endpoint, which is the only way to end an operation other than a receive. A
    /// provider that binds memory to it refuses until every registration is gone.
    pub(crate) fn shut(&mut self) {
        self.endpoint.close();
    }

    #[inline(always)]
    pub(super) fn open_endpoint(&self) -> Result<*mut sys::fid_ep, Code> {
        if self.endpoint.0.is_null() { Err(Code::CLOSED) } else { Ok(self.endpoint.0) }
    }
}
