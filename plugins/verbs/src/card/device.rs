//! An open device with its protection domain, and its asynchronous events.

use super::{checked, created};
use ibverbs_sys as sys;
use rustix::fs::{OFlags, fcntl_setfl};
use std::{ffi::CStr, io, os::fd::BorrowedFd, ptr::NonNull, sync::Arc};

/// The names of this machine's devices.
pub(crate) fn device_names() -> io::Result<Vec<String>> {
    let devices = ibverbs::devices()?;
    Ok(devices.iter().filter_map(|d| Some(d.name()?.to_string_lossy().into_owned())).collect())
}

struct Context(NonNull<sys::ibv_context>);

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that was made from the context has been destroyed.
        unsafe { sys::ibv_close_device(self.0.as_ptr()) };
    }
}

/// Something that the card reports outside the completion queue.
pub(crate) enum Event {
    /// The queue pair of this number has broken.
    QueuePair(u32),
    /// The halted queue pair of this number takes no more from the shared receive queue.
    Drained(u32),
    /// This port has gone down.
    PortDown(u8),
    /// The device, the completion queue or the shared receive queue is beyond use.
    Fatal,
    /// It calls for no action.
    Notice,
}

pub(crate) struct Device {
    context: Context,
    domain: NonNull<sys::ibv_pd>,
    pub(crate) name: String,
    pub(crate) limits: sys::ibv_device_attr,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    pub(crate) fn open(name: &str) -> io::Result<Arc<Self>> {
        let context = Self::open_context(name)?;
        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: the context is open, and `limits` is writable.
        let code = unsafe { sys::ibv_query_device(context.0.as_ptr(), &mut limits) };
        checked("ibv_query_device", code)?;
        // SAFETY: the context is open.
        let domain = created("ibv_alloc_pd", unsafe { sys::ibv_alloc_pd(context.0.as_ptr()) })?;
        let device = Self { context, domain, name: name.to_owned(), limits };
        fcntl_setfl(device.event_fd(), OFlags::NONBLOCK)?;
        Ok(Arc::new(device))
    }

    fn open_context(name: &str) -> io::Result<Context> {
        let mut count = 0;
        // SAFETY: the list has `count` devices, and is freed only after the last use of them.
        unsafe {
            let list = created("ibv_get_device_list", sys::ibv_get_device_list(&mut count))?;
            let context = std::slice::from_raw_parts(list.as_ptr(), count as usize)
                .iter()
                .find(|&&d| {
                    CStr::from_ptr(sys::ibv_get_device_name(d)).to_bytes() == name.as_bytes()
                })
                .ok_or_else(|| io::Error::other("the device has gone"))
                .and_then(|&device| created("ibv_open_device", sys::ibv_open_device(device)));
            sys::ibv_free_device_list(list.as_ptr());
            context.map(Context)
        }
    }

    /// Why its ports cannot be used, if that is so.
    pub(super) fn unfitness(&self) -> Option<&'static str> {
        const AMAZON: u32 = 0x1d0f;
        // SAFETY: an open context points at its device.
        match unsafe { (*(*self.context()).device).transport_type } {
            _ if self.limits.vendor_id == AMAZON => {
                Some("it is an EFA, which the transport \"ofi\" drives")
            }
            sys::IBV_TRANSPORT_IB if self.limits.max_srq > 0 => None,
            sys::IBV_TRANSPORT_IB => {
                Some("it has no shared receive queue; the transport \"ofi\" may drive it")
            }
            _ => Some("it is neither InfiniBand nor RoCE; the transport \"ofi\" may drive it"),
        }
    }

    pub(super) fn context(&self) -> *mut sys::ibv_context {
        self.context.0.as_ptr()
    }

    pub(super) fn domain(&self) -> *mut sys::ibv_pd {
        self.domain.as_ptr()
    }

    #[inline]
    pub(super) fn operations(&self) -> &sys::ibv_context_ops {
        // SAFETY: the provider filled the table when the device was opened.
        unsafe { &(*self.context()).ops }
    }

    /// Readable when there is an event.
    pub(crate) fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.context()).async_fd) }
    }

    /// The next event, with libibverbs' words for it.
    pub(crate) fn next_event(&self) -> Option<(Event, String)> {
        let mut raw = sys::ibv_async_event::default();
        // SAFETY: an event's type says which member is set, and its queue pair cannot be
        // destroyed before the acknowledgement. The description is a static string.
        unsafe {
            if sys::ibv_get_async_event(self.context(), &mut raw) != 0 {
                return None;
            }
            let event = match raw.event_type {
                sys::IBV_EVENT_QP_FATAL
                | sys::IBV_EVENT_QP_REQ_ERR
                | sys::IBV_EVENT_QP_ACCESS_ERR => Event::QueuePair((*raw.element.qp).qp_num),
                sys::IBV_EVENT_QP_LAST_WQE_REACHED => Event::Drained((*raw.element.qp).qp_num),
                sys::IBV_EVENT_PORT_ERR => Event::PortDown(raw.element.port_num as u8),
                sys::IBV_EVENT_DEVICE_FATAL | sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR => {
                    Event::Fatal
                }
                _ => Event::Notice,
            };
            let words = CStr::from_ptr(sys::ibv_event_type_str(raw.event_type));
            sys::ibv_ack_async_event(&mut raw);
            Some((event, words.to_string_lossy().into_owned()))
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: everything in the domain holds the device, so it is empty.
        unsafe { sys::ibv_dealloc_pd(self.domain()) };
    }
}
