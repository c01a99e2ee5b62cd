//! The completion queue, and the descriptor to sleep on.

use super::{Device, checked, created, provided};
use ibverbs::ibv_wc_status as status;
use ibverbs_sys as sys;
use rustix::fs::{OFlags, fcntl_setfl};
use std::{
    ffi::CStr,
    io,
    os::fd::BorrowedFd,
    ptr::{NonNull, null_mut},
    sync::Arc,
};
use weft_sdk::PollSet;

pub(crate) type Completion = ibverbs::ibv_wc;

/// Why a work request failed, in words for the user.
#[cold]
pub(crate) fn failure_of(completion: &Completion) -> String {
    let (code, vendor) = completion.error().unwrap_or((status::IBV_WC_SUCCESS, 0));
    // SAFETY: every status has a static string.
    let words = unsafe { CStr::from_ptr(sys::ibv_wc_status_str(code)) }.to_string_lossy();
    match code {
        status::IBV_WC_RETRY_EXC_ERR => {
            format!(
                "the peer's card does not answer: the process has ended or the link is down ({words})"
            )
        }
        _ => format!("the card reports \"{words}\" (vendor code {vendor:#x})"),
    }
}

struct Channel(NonNull<sys::ibv_comp_channel>);

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its queue has been destroyed.
        unsafe { sys::ibv_destroy_comp_channel(self.0.as_ptr()) };
    }
}

pub(crate) struct Completions {
    queue: NonNull<sys::ibv_cq>,
    /// Readable after `arm` once there is a completion, and whenever the device has an event.
    pub(crate) wakeup: PollSet,
    channel: Channel,
    pub(crate) device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Completions {}
// SAFETY: as above.
unsafe impl Sync for Completions {}

impl Completions {
    pub(crate) fn new(device: &Arc<Device>, depth: usize) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let channel = unsafe { sys::ibv_create_comp_channel(device.context()) };
        let channel = Channel(created("ibv_create_comp_channel", channel)?);
        // SAFETY: the descriptor is open as long as the channel.
        let channel_fd = unsafe { BorrowedFd::borrow_raw(channel.0.as_ref().fd) };
        fcntl_setfl(channel_fd, OFlags::NONBLOCK)?;
        let wakeup = PollSet::new()?;
        wakeup.add(channel_fd, 0)?;
        wakeup.add(device.event_fd(), 0)?;
        // SAFETY: the channel belongs to this context.
        let queue = unsafe {
            sys::ibv_create_cq(device.context(), depth as i32, null_mut(), channel.0.as_ptr(), 0)
        };
        let queue = created("ibv_create_cq", queue)?;
        Ok(Arc::new(Self { queue, wakeup, channel, device: device.clone() }))
    }

    pub(super) fn raw(&self) -> *mut sys::ibv_cq {
        self.queue.as_ptr()
    }

    /// Appends up to `most` completions to `out`, and returns their number.
    #[inline]
    pub(crate) fn poll(&self, out: &mut Vec<Completion>, most: usize) -> io::Result<usize> {
        let poll = provided(self.device.operations().poll_cq)?;
        out.reserve(most);
        // SAFETY: there is room for `most`, and the provider fills as many as it says.
        unsafe {
            let count = poll(self.raw(), most as i32, out.as_mut_ptr().add(out.len()));
            let count =
                usize::try_from(count).map_err(|_| io::Error::other("ibv_poll_cq failed"))?;
            out.set_len(out.len() + count);
            Ok(count)
        }
    }

    /// Asks for a wake-up at the next completion. Those already queued cause none.
    pub(crate) fn arm(&self) -> io::Result<()> {
        let notify = provided(self.device.operations().req_notify_cq)?;
        let (mut queue, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel and its only queue are live. Each event is acknowledged at once,
        // or destroying the queue would wait for it.
        unsafe {
            while sys::ibv_get_cq_event(self.channel.0.as_ptr(), &mut queue, &mut context) == 0 {
                sys::ibv_ack_cq_events(queue, 1);
            }
            checked("ibv_req_notify_cq", notify(self.raw(), 0))
        }
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: every queue pair holds this queue, so none is left.
        unsafe { sys::ibv_destroy_cq(self.raw()) };
    }
}
