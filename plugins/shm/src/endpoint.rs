//! What is kept for one peer, but for its receive queue, which is in the poll set.

use crate::{
    buffer_cache::{BufferCache, Room},
    directory::Neighbour,
    get_policy::GetPolicy,
    inbox::Streams,
    poller::Poller,
    pool::Pool,
    process::Process,
    segment::Segment,
    send_queue::SendQueue,
};
use rustix::io::Errno;

/// Why no block could be reserved.
pub(crate) enum NoRoom {
    /// The ring has not been made yet, or the peer has failed.
    NotConnected,
    /// The peer must first read past this position.
    Full { consumed: u64 },
    /// The pool could not grow.
    NoMemory(Errno),
}

pub(crate) struct Endpoint {
    /// Missing until a ring is needed and the peer's socket has taken the request.
    send_queue: Option<SendQueue>,
    buffers: BufferCache,
    get_policy: GetPolicy,
    neighbour: Neighbour,
    process: Process,
    streams: Streams,
}

impl Endpoint {
    pub(crate) fn new(neighbour: Neighbour, streams: Streams) -> Self {
        Self {
            send_queue: None,
            buffers: BufferCache::default(),
            get_policy: GetPolicy::new(),
            neighbour,
            process: Process::new(neighbour.address.pid),
            streams,
        }
    }

    pub(crate) fn neighbour(&self) -> &Neighbour {
        &self.neighbour
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    pub(crate) fn process_mut(&mut self) -> &mut Process {
        &mut self.process
    }

    pub(crate) fn streams(&self) -> &Streams {
        &self.streams
    }

    pub(crate) fn streams_mut(&mut self) -> &mut Streams {
        &mut self.streams
    }

    #[inline]
    pub(crate) fn buffers(&mut self) -> &mut BufferCache {
        &mut self.buffers
    }

    pub(crate) fn get_policy(&mut self) -> &mut GetPolicy {
        &mut self.get_policy
    }

    pub(crate) fn send_queue(&self) -> Option<&SendQueue> {
        self.send_queue.as_ref()
    }

    #[inline(always)]
    pub(crate) fn send_queue_mut(&mut self) -> Option<&mut SendQueue> {
        self.send_queue.as_mut()
    }

    /// Starts sending through a ring that the peer has been given.
    pub(crate) fn start_sending(&mut self, segment: Segment) {
        self.send_queue = Some(SendQueue::new(segment));
    }

    #[inline]
    pub(crate) fn reserve_block(
        &mut self,
        pool: &mut Pool,
        len: usize,
        bulk: bool,
    ) -> Result<Room, NoRoom> {
        let queue = self.send_queue.as_mut().ok_or(NoRoom::NotConnected)?;
        let room = queue.reserve_block(pool, &mut self.buffers, len, bulk);
        room.map_err(NoRoom::NoMemory)?
            .ok_or_else(|| NoRoom::Full { consumed: queue.ring().consumed() })
    }

    pub(crate) fn release_idle_blocks(&mut self, pool: &mut Pool) {
        if let Some(queue) = &mut self.send_queue {
            queue.release_idle_blocks(pool, &mut self.buffers);
        }
    }

    pub(crate) fn is_ring_closed(&self) -> bool {
        self.send_queue().is_some_and(|queue| queue.ring().segment().is_closed())
    }

    /// Marks the ring as closed, and returns its blocks to the pool.
    pub(crate) fn close(self, pool: &mut Pool, poller: &Poller) {
        if let Some(queue) = self.send_queue {
            queue.close(pool, self.buffers, self.neighbour.address.pid as u32);
        }
        self.process.unwatch(poller);
    }
}
