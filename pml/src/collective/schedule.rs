//! The steps that algorithms are made of, run at once or recorded in a chain.

use std::mem::MaybeUninit;

use super::{
    Elements, Operation,
    scratch::{ALIGNMENT, Scratch},
};
use crate::{
    Comm, Datatype, Error, ErrorKind, Mode, Rank, Result, Status, Tag, Weft, buffer,
    raw::{self, Buffer, Chain, RequestId},
    request::{Author, Health, LocalStep},
};

/// A transfer under way, and the bytes that it should receive.
type Pending = (RequestId, usize);

const STACK_BYTES: usize = 2048;
const STACK_REQUESTS: usize = 64;

/// What a blocking collective needs so that it does not allocate for small messages.
#[repr(C, align(64))]
pub(super) struct Stack {
    bytes: [MaybeUninit<u8>; STACK_BYTES],
    requests: [MaybeUninit<Pending>; STACK_REQUESTS],
}

/// Takes the steps of one collective, in rounds that each end with [`wait`](Self::wait).
///
/// A local step may not touch the memory of a transfer started earlier in its round. `finish`
/// reports a failure, and [`Health`] says what the steps after it do.
pub(super) struct Schedule<'a> {
    weft: &'a Weft,
    tag: Tag,
    chain: Option<&'a mut Chain>,
    health: Health,
    error: Option<Error>,
    free_bytes: &'a mut [MaybeUninit<u8>],
    requests: &'a mut [MaybeUninit<Pending>],
    pending: usize,
    more_requests: Vec<Pending>,
    scratch: Vec<Scratch>,
}

impl<'a> Schedule<'a> {
    /// A schedule that runs each step as it is given.
    ///
    /// # Safety
    /// Every buffer given to it stays valid until it is dropped, and suits its operation.
    #[inline]
    pub(super) unsafe fn direct(
        weft: &'a Weft,
        tag: Tag,
        stack: &'a mut MaybeUninit<Stack>,
    ) -> Self {
        // SAFETY: every field may be uninitialised.
        let stack = unsafe { stack.assume_init_mut() };
        let mut schedule = Self::new(weft, tag, None);
        (schedule.free_bytes, schedule.requests) = (&mut stack.bytes, &mut stack.requests);
        schedule
    }

    /// A schedule that only records. Whoever starts the chain vouches for the buffers.
    pub(super) fn recording(weft: &'a Weft, tag: Tag, chain: &'a mut Chain) -> Self {
        Self::new(weft, tag, Some(chain))
    }

    #[inline]
    fn new(weft: &'a Weft, tag: Tag, chain: Option<&'a mut Chain>) -> Self {
        Self {
            weft,
            tag,
            chain,
            health: Health::Sound,
            error: None,
            free_bytes: &mut [],
            requests: &mut [],
            pending: 0,
            more_requests: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub(super) fn is_blocking(&self) -> bool {
        self.chain.is_none()
    }

    #[inline]
    pub(super) fn is_sound(&self) -> bool {
        self.health == Health::Sound
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.health == Health::Failed
    }

    #[inline]
    pub(super) fn finish(&mut self) -> Result<()> {
        self.wait();
        self.error.take().map_or(Ok(()), Err)
    }

    #[inline]
    pub(super) fn send(&mut self, comm: &Comm, buffer: Buffer<'_>, to: u32) {
        if let Some(chain) = &mut self.chain {
            chain.send_internal(comm, buffer, Rank(to), self.tag);
        } else if self.health != Health::Failed {
            let buffer = if self.health == Health::Sound { buffer } else { Buffer::EMPTY };
            // SAFETY: the buffer outlives the schedule, which waits for the request.
            let sent = unsafe {
                raw::begin_send_internal(comm, buffer, Rank(to), self.tag, Mode::Standard)
            };
            if let Some(request) = sent.transpose() {
                self.started(request, 0);
            }
        }
    }

    #[inline]
    pub(super) fn recv(&mut self, comm: &Comm, buffer: Buffer<'_>, from: u32) {
        if let Some(chain) = &mut self.chain {
            chain.recv_internal(comm, buffer, Rank(from), self.tag);
        } else if self.health != Health::Failed {
            // SAFETY: the buffer outlives the schedule, which waits for the request.
            let posted = unsafe { raw::irecv_internal(comm, buffer, Rank(from), self.tag) };
            self.started(posted, buffer.len);
        }
    }

    /// Receives, and ends the round.
    #[inline]
    pub(super) fn recv_and_wait(&mut self, comm: &Comm, buffer: Buffer<'_>, from: u32) {
        if self.chain.is_some() || self.health == Health::Failed {
            self.recv(comm, buffer, from);
        } else {
            // SAFETY: the buffer outlives the call.
            let status = unsafe { raw::recv_internal(comm, buffer, Rank(from), self.tag) };
            self.ended(status, buffer.len);
        }
        self.wait();
    }

    /// Ends the round: later steps start once its transfers are done.
    #[inline]
    pub(super) fn wait(&mut self) {
        if let Some(chain) = &mut self.chain {
            chain.next_round();
        } else if self.pending > 0 {
            self.wait_for_pending();
        }
    }

    fn wait_for_pending(&mut self) {
        for index in 0..std::mem::take(&mut self.pending) {
            let (request, expected) = match self.requests.get(index) {
                // SAFETY: `started` wrote the first `pending` entries.
                Some(entry) => unsafe { entry.assume_init() },
                None => self.more_requests[index - self.requests.len()],
            };
            if self.health == Health::Failed {
                // The other side may never come. If this is refused, the transfer ends by itself.
                _ = raw::cancel(self.weft, request);
            }
            self.ended(raw::wait(self.weft, request), expected);
        }
        self.more_requests.clear();
    }

    #[inline]
    fn started(&mut self, request: Result<RequestId>, expected: usize) {
        match (request, self.requests.get_mut(self.pending)) {
            (Err(error), _) => return self.fail(error),
            (Ok(request), Some(entry)) => _ = entry.write((request, expected)),
            (Ok(request), None) => self.more_requests.push((request, expected)),
        }
        self.pending += 1;
    }

    #[inline]
    fn ended(&mut self, status: Result<Status>, expected: usize) {
        match status {
            Ok(status) if status.error.is_none() && status.delivered >= expected => {}
            Ok(status) => {
                status.error_in_collective(expected).into_iter().for_each(|error| self.fail(error))
            }
            Err(error) => self.fail(error),
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        let health = Health::after(&error);
        if health > self.health {
            (self.health, self.error) = (health, Some(error));
        }
    }

    /// Copies `from` to `to`, which is as long, and may overlap if `to` comes first.
    #[inline]
    pub(super) fn copy(&mut self, from: Buffer<'_>, to: Buffer<'_>) {
        if from.len != to.len {
            return self.refuse_copy(from.len, to.len);
        }
        if let Some(chain) = &mut self.chain {
            chain.local_by(Author::Weft, copying(from, to));
        } else if self.health == Health::Sound {
            // SAFETY: the buffers are valid, and `to` is long enough.
            unsafe { to.copy_from(&from, from.len) };
        }
    }

    #[cold]
    fn refuse_copy(&mut self, len: usize, room: usize) {
        let kind = if len > room { ErrorKind::Truncated } else { ErrorKind::Count };
        let error = Error::new(
            kind,
            format_args!("this rank gave {len} bytes for its own block of {room}"),
        );
        match &mut self.chain {
            // The other members start their chains, so this one must too.
            Some(chain) => chain.local_by(Author::Weft, LocalStep::of(move || Err(error.clone()))),
            None => self.fail(error),
        }
    }

    /// Copies runs of elements between two areas of [`bytes`](Self::bytes), in one step. A run is
    /// its place in `from`, its place in `to`, and its length.
    pub(super) fn copy_runs(
        &mut self,
        from: Elements<'static>,
        to: Elements<'static>,
        runs: impl Iterator<Item = [usize; 3]> + Clone + Send + Sync + 'static,
    ) {
        let size = from.slice(0, 1).len();
        let [from, to] = [from, to].map(|area| Recorded::new(area.buffer()));
        let step = move || {
            let (from, to) = (from.buffer(), to.buffer());
            runs.clone().for_each(|run| {
                let [source, target, len] = run.map(|count| count * size);
                assert!(source + len <= from.len && target + len <= to.len);
                // SAFETY: the run is within both areas, which last as long as the collective.
                unsafe { to.write(target, from.slice(source, len)) };
            });
        };
        match &mut self.chain {
            Some(chain) => chain.local_by(
                Author::Weft,
                LocalStep::of(move || {
                    step();
                    Ok(())
                }),
            ),
            None if self.health == Health::Sound => step(),
            None => {}
        }
    }

    /// Copies `from` to `to`, unless they are the same memory.
    #[inline]
    pub(super) fn assign(&mut self, from: Elements<'_>, to: Elements<'_>) {
        if from.data != to.data {
            self.copy(from.buffer(), to.buffer());
        }
    }

    /// Combines `left` into `right`.
    #[inline]
    pub(super) fn combine(
        &mut self,
        operation: &Operation,
        left: Elements<'_>,
        right: Elements<'_>,
    ) {
        let count = left.count;
        if count == 0 || self.health != Health::Sound {
            return;
        }
        match &mut self.chain {
            Some(chain) => chain.local_by(operation.author, combining(operation, left, right)),
            // SAFETY: the buffers are valid, and suit the operation.
            None => unsafe { operation.apply(left.data, right.data, count) },
        }
    }

    /// Working memory that lasts as long as the collective.
    #[inline]
    pub(super) fn bytes(&mut self, len: usize) -> Elements<'static> {
        if len > self.free_bytes.len() {
            return Elements::dense(self.borrow(len), len, 1);
        }
        let free = std::mem::take(&mut self.free_bytes);
        let (taken, rest) = free.split_at_mut(len.next_multiple_of(ALIGNMENT));
        self.free_bytes = rest;
        Elements::dense(taken.as_mut_ptr().cast(), len, 1)
    }

    /// Working memory for `count` packed blocks of `len` bytes, each as one element.
    pub(super) fn blocks(&mut self, count: usize, len: usize) -> Elements<'static> {
        Elements::dense(self.bytes(count.saturating_mul(len)).data, count, len)
    }

    /// Working memory laid out like `elements`.
    #[inline]
    pub(super) fn like<'t>(&mut self, elements: Elements<'t>) -> Elements<'t> {
        let footprint = elements.footprint();
        let start = footprint.start & -(ALIGNMENT as isize);
        elements.at(self
            .bytes(footprint.end.abs_diff(start))
            .data
            .wrapping_offset(start.wrapping_neg()))
    }

    fn borrow(&mut self, len: usize) -> *mut u8 {
        if let Some(room) = self.chain.as_mut().and_then(|chain| chain.small_room(len, ALIGNMENT)) {
            return room;
        }
        let Ok(scratch) = Scratch::new(len).map_err(|error| self.fail(error)) else {
            return std::ptr::null_mut();
        };
        let data = scratch.data();
        match &mut self.chain {
            Some(chain) => chain.keep(scratch),
            None => self.scratch.push(scratch),
        }
        data
    }
}

impl Drop for Schedule<'_> {
    /// An operation that panics must not leave transfers behind.
    #[inline]
    fn drop(&mut self) {
        if self.pending > 0 {
            self.health = Health::Failed;
            self.wait_for_pending();
        }
    }
}

#[inline]
fn copying(from: Buffer<'_>, to: Buffer<'_>) -> LocalStep {
    if from.datatype.is_none() && to.datatype.is_none() {
        let (count, bytes) = (from.len, from.len);
        return LocalStep::Kernel {
            kernel: buffer::copy,
            from: from.data,
            to: to.data,
            count,
            bytes,
        };
    }
    let (from, to) = (Recorded::new(from), Recorded::new(to));
    LocalStep::of(move || {
        // SAFETY: whoever started the chain vouches for the buffers.
        unsafe { to.buffer().copy_from(&from.buffer(), from.len) };
        Ok(())
    })
}

#[inline]
fn combining(operation: &Operation, left: Elements<'_>, right: Elements<'_>) -> LocalStep {
    let count = left.count;
    if let Some(kernel) = operation.kernel() {
        return LocalStep::Kernel {
            kernel,
            from: left.data,
            to: right.data,
            count,
            bytes: left.len(),
        };
    }
    let address = |elements: Elements<'_>| Recorded::new(Buffer::bytes(elements.data, 0));
    let (operation, left, right) = (operation.clone(), address(left), address(right));
    LocalStep::of(move || {
        // SAFETY: whoever started the chain vouches for the buffers.
        unsafe { operation.apply(left.buffer().data, right.buffer().data, count) };
        Ok(())
    })
}

/// A buffer that a chain's local step holds.
struct Recorded {
    data: *mut u8,
    len: usize,
    datatype: Option<Datatype>,
}

// SAFETY: it only records an address. Whoever starts the chain vouches for the memory.
unsafe impl Send for Recorded {}
// SAFETY: as above.
unsafe impl Sync for Recorded {}

impl Recorded {
    fn new(buffer: Buffer<'_>) -> Self {
        Self { data: buffer.data, len: buffer.len, datatype: buffer.datatype.cloned() }
    }

    fn buffer(&self) -> Buffer<'_> {
        Buffer { data: self.data, len: self.len, datatype: self.datatype.as_ref() }
    }
}
