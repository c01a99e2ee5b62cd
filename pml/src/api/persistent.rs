use crate::{
    Comm, DataMut, Error, ErrorKind, Mode, Owned, Rank, Result, Status, Tag,
    raw::{self, RequestId, State},
};

type Start<B> = Box<dyn Fn(&Comm, &mut B) -> Result<RequestId> + Send>;

/// A send or a receive that is started again and again, with one buffer. Dropping it while it is
/// active is as dropping a [`Request`](crate::Request).
#[must_use]
pub struct Persistent<B: Owned> {
    comm: Comm,
    start: Start<B>,
    /// Gone only while it is dropped.
    buffer: Option<B>,
    active: Option<RequestId>,
    receives: bool,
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
        let start: Start<B> = Box::new(move |comm, data| unsafe {
            raw::isend(comm, B::source(data)?, to, tag, mode)
        });
        Ok(Persistent {
            comm: self.clone(),
            start,
            buffer: Some(data),
            active: None,
            receives: false,
        })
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
        let start: Start<B> =
            Box::new(move |comm, data| unsafe { raw::irecv(comm, B::target(data)?, from, tag) });
        Ok(Persistent {
            comm: self.clone(),
            start,
            buffer: Some(data),
            active: None,
            receives: true,
        })
    }
}

impl<B: Owned> Persistent<B> {
    /// Starts it. It must have been waited for since its last start.
    pub fn start(&mut self) -> Result<()> {
        let (None, Some(buffer)) = (self.active, &mut self.buffer) else {
            return Err(Error::new(
                ErrorKind::Request,
                "cannot start a request that is still active",
            ));
        };
        self.active = Some((self.start)(&self.comm, buffer)?);
        Ok(())
    }

    /// Waits for the end of this start. If it is not active, the status is empty.
    pub fn wait(&mut self) -> Result<Status> {
        self.active
            .take()
            .map_or(Ok(Status::default()), |id| raw::wait(self.comm.weft(), id)?.into_result())
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        let weft = self.comm.weft();
        self.active.is_none_or(|id| {
            weft.progress().and_then(|()| raw::state(weft, id)) != Ok(State::Active)
        })
    }

    /// As [`Request::cancel`](crate::Request::cancel), for this start.
    pub fn cancel(&self) {
        // The id is ours, so it is not stale.
        let _ = self.active.map(|id| raw::cancel(self.comm.weft(), id));
    }

    /// The buffer, unless the request is active.
    pub fn buffer(&mut self) -> Option<&mut B> {
        self.buffer.as_mut().filter(|_| self.active.is_none())
    }
}

impl<B: Owned> Drop for Persistent<B> {
    fn drop(&mut self) {
        if let (Some(id), Some(buffer)) = (self.active, self.buffer.take()) {
            self.comm.weft.runtime.give_up(id, Box::new(buffer), self.receives);
        }
    }
}
