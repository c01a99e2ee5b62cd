use crate::{
    Comm, Data, DataMut, Message, Mode, Owned, Rank, Request, Result, Status, Tag,
    process::Addressed, raw, request::Way, runtime::Interest, worker::Worker,
};

impl Comm {
    /// Sends `data`, and returns once it may be reused.
    #[inline]
    pub fn send(&self, data: &(impl Data + ?Sized), to: Rank, tag: Tag) -> Result<()> {
        self.send_in(Mode::Standard, data, to, tag)
    }

    /// As [`send`](Self::send), in another mode.
    #[inline]
    pub fn send_in(
        &self,
        mode: Mode,
        data: &(impl Data + ?Sized),
        to: Rank,
        tag: Tag,
    ) -> Result<()> {
        // SAFETY: the data is borrowed until the send is over.
        unsafe { raw::send(self, data.source()?, to, tag, mode) }
    }

    /// Receives the earliest message that fits `from` and `tag`, either of which may be `ANY`.
    /// A longer message fills `data` and gives an error with its
    /// [`truncation`](crate::Error::truncation).
    #[inline]
    pub fn recv(&self, data: &mut (impl DataMut + ?Sized), from: Rank, tag: Tag) -> Result<Status> {
        // SAFETY: the data is borrowed until the receive is over.
        unsafe { raw::recv(self, data.target()?, from, tag) }?.into_result()
    }

    /// Starts a send. The request owns `data` and gives it back.
    #[inline]
    pub fn isend<B: Owned>(&self, data: B, to: Rank, tag: Tag) -> Result<Request<B>> {
        self.isend_in(Mode::Standard, data, to, tag)
    }

    /// As [`isend`](Self::isend), in another mode.
    #[inline]
    pub fn isend_in<B: Owned>(
        &self,
        mode: Mode,
        data: B,
        to: Rank,
        tag: Tag,
    ) -> Result<Request<B>> {
        // SAFETY: the memory does not move with its owner, which the request keeps or leaks.
        let id = unsafe { raw::isend(self, data.source()?, to, tag, mode) }?;
        Ok(Request::new(self.weft(), id, data, Way::Send))
    }

    /// Starts a receive. The request owns `data` and gives it back.
    #[inline]
    pub fn irecv<B: Owned + DataMut>(
        &self,
        mut data: B,
        from: Rank,
        tag: Tag,
    ) -> Result<Request<B>> {
        // SAFETY: the memory does not move with its owner, which the request keeps or leaks.
        let id = unsafe { raw::irecv(self, data.target()?, from, tag) }?;
        Ok(Request::new(self.weft(), id, data, Way::Receive))
    }

    /// Waits for a message that [`recv`](Self::recv) would take, and leaves it there.
    pub fn probe(&self, from: Rank, tag: Tag) -> Result<Status> {
        self.wait_for_message(from, tag, Worker::probe)
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn iprobe(&self, from: Rank, tag: Tag) -> Result<Option<Status>> {
        self.look_for_message(from, tag, Worker::probe)
    }

    /// Waits for a message and takes it out of the queue, so that no other thread can.
    pub fn mprobe(&self, from: Rank, tag: Tag) -> Result<Message> {
        self.wait_for_message(from, tag, Worker::claim)
            .map(|found| Message::new(self.weft(), found))
    }

    /// As [`mprobe`](Self::mprobe), without waiting.
    pub fn improbe(&self, from: Rank, tag: Tag) -> Result<Option<Message>> {
        Ok(self
            .look_for_message(from, tag, Worker::claim)?
            .map(|found| Message::new(self.weft(), found)))
    }

    fn wait_for_message<T>(&self, from: Rank, tag: Tag, probe: Probe<T>) -> Result<T> {
        let from = self.check_pattern_tag(tag).and_then(|()| self.origin(from, tag))?;
        self.weft()
            .runtime()
            .wait_until(Interest::Message(from), |worker| probe(worker, from).transpose())
    }

    #[inline(always)]
    fn look_for_message<T>(&self, from: Rank, tag: Tag, probe: Probe<T>) -> Result<Option<T>> {
        let from = self.check_pattern_tag(tag).and_then(|()| self.origin(from, tag))?;
        self.weft()
            .runtime()
            .poll_while_busy(
                #[inline(always)]
                |worker| probe(worker, from).transpose(),
            )
            .transpose()
    }
}

type Probe<T> = fn(&mut Worker, Addressed) -> Result<Option<T>>;
