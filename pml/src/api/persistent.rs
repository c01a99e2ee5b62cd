use super::request::give_up;
use crate::{
    Comm, DataMut, Mode, Owned, Rank, Result, Status, Tag, Weft,
    raw::{self, RequestId, State},
    request::Way,
};
use std::{mem::ManuallyDrop, ptr::NonNull};

/// A send or a receive that is started again and again, with one buffer. Dropping it while it is
/// active is as dropping a [`Request`](crate::Request).
#[must_use]
pub struct Persistent<B: Owned> {
    weft: Weft,
    id: RequestId,
    /// It goes to the request when this is dropped.
    buffer: ManuallyDrop<Home<B>>,
    way: Way,
}

/// A buffer at an address that the request's starter knows too. A box may not be pointed into.
struct Home<B>(NonNull<B>);

// SAFETY: it owns the buffer, as a box would.
unsafe impl<B: Send> Send for Home<B> {}

impl<B> Drop for Home<B> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and its request has ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Comm {
    /// A send of whatever `data` holds at each start.
    pub fn send_init<B: Owned>(
        &self,
        mode: Mode,
        data: B,
        to: Rank,
        tag: Tag,
    ) -> Result<Persistent<B>> {
        self.check_tag(tag).and_then(|()| self.destination(to, tag))?;
        // SAFETY: the buffer is out of reach while the request is active, and is kept or leaked.
        let start = move |comm: &Comm, data: &mut B| unsafe {
            raw::isend(comm, data.source()?, to, tag, mode)
        };
        Persistent::new(self, data, Way::Send, start)
    }

    /// A receive into `data`.
    pub fn recv_init<B: Owned + DataMut>(
        &self,
        data: B,
        from: Rank,
        tag: Tag,
    ) -> Result<Persistent<B>> {
        self.check_pattern_tag(tag).and_then(|()| self.origin(from, tag))?;
        // SAFETY: the buffer is out of reach while the request is active, and is kept or leaked.
        let start =
            move |comm: &Comm, data: &mut B| unsafe { raw::irecv(comm, data.target()?, from, tag) };
        Persistent::new(self, data, Way::Receive, start)
    }
}

impl<B: Owned> Persistent<B> {
    fn new(
        comm: &Comm,
        data: B,
        way: Way,
        start: impl Fn(&Comm, &mut B) -> Result<RequestId> + Send + 'static,
    ) -> Result<Self> {
        let (weft, comm) = (comm.weft().clone(), comm.clone());
        let buffer = Home(NonNull::from(Box::leak(Box::new(data))));
        let mut shared = ManuallyDrop::new(Home(buffer.0));
        // SAFETY: it runs only inside `start`, which borrows the request and so its buffer.
        let starter = move || start(&comm, unsafe { shared.0.as_mut() });
        let id = raw::persistent(&weft, Box::new(starter))?;
        Ok(Self { weft, id, buffer: ManuallyDrop::new(buffer), way })
    }

    /// Starts it. It must have been waited for since its last start.
    pub fn start(&mut self) -> Result<()> {
        raw::start(&self.weft, self.id)
    }

    /// Waits for the end of this start. If it is not active, the status is empty.
    pub fn wait(&mut self) -> Result<Status> {
        raw::wait(&self.weft, self.id)?.into_result()
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.weft.progress().and_then(|()| raw::state(&self.weft, self.id)) != Ok(State::Active)
    }

    /// As [`Request::cancel`](crate::Request::cancel), for this start.
    pub fn cancel(&self) {
        // The id is ours, so it is not stale.
        let _ = raw::cancel(&self.weft, self.id);
    }

    /// The buffer, unless the request is active.
    pub fn buffer(&mut self) -> Option<&mut B> {
        let is_inactive = raw::state(&self.weft, self.id) == Ok(State::Inactive);
        // SAFETY: an inactive request does not use its buffer, and cannot start during this borrow.
        is_inactive.then(|| unsafe { self.buffer.0.as_mut() })
    }
}

impl<B: Owned> Drop for Persistent<B> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let buffer = unsafe { ManuallyDrop::take(&mut self.buffer) };
        give_up(&self.weft, self.id, Box::new(buffer), self.way);
    }
}
