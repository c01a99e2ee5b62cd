//! The datagram queue pair that carries greetings.

use crate::{
    card::{Completion, Completions, Port, QueuePair, Route},
    pool::{Pool, Purpose},
};
use std::{collections::BTreeMap, io, sync::Arc};
use weft_sdk::{Greeting, Host};

/// The card puts the network's header before every datagram.
const ROUTING_HEADER: usize = 40;
pub(crate) const BUFFER_SIZE: usize = (ROUTING_HEADER + Greeting::LONGEST).next_multiple_of(64);

pub(crate) struct Datagrams {
    pub(crate) pair: QueuePair,
    pool: Pool,
    /// The send buffers that are not posted.
    free: Vec<u32>,
    /// By buffer, the route of each that is. Its peer may be forgotten meanwhile.
    routes: BTreeMap<u32, Arc<Route>>,
    depth: u32,
    /// A request has failed, which stops the pair: a send with no route, or a stranger's
    /// datagram that is too long.
    pub(crate) stalled: bool,
}

impl Datagrams {
    pub(crate) fn new(
        completions: &Arc<Completions>,
        port: &Port,
        depth: usize,
    ) -> io::Result<Self> {
        let pool = Pool::new(&completions.device, 2 * depth, BUFFER_SIZE)?;
        let pair = QueuePair::datagram(completions, port, depth)?;
        let (free, routes) = Default::default();
        let mut datagrams = Self { pair, pool, free, routes, depth: depth as u32, stalled: false };
        datagrams.restock().map(|()| datagrams)
    }

    /// Takes back every buffer from a pair that has just been opened.
    pub(crate) fn restock(&mut self) -> io::Result<()> {
        self.stalled = false;
        self.routes.clear();
        self.free = (self.depth..2 * self.depth).collect();
        (0..self.depth).try_for_each(|buffer| self.post(buffer))
    }

    fn post(&self, buffer: u32) -> io::Result<()> {
        let span = self.pool.span(buffer, BUFFER_SIZE);
        // SAFETY: only `receive` reads the buffer, after its completion; the pair is dropped first.
        unsafe { self.pair.post_receive(Purpose::DatagramIn(buffer).id(), span) }
    }

    /// Sends a sealed greeting to the queue pair `number`. With no buffer free it is lost, as any
    /// datagram may be.
    pub(crate) fn send(
        &mut self,
        route: &Arc<Route>,
        number: u32,
        sealed: &[u8],
    ) -> io::Result<()> {
        let Some(buffer) = self.free.pop_if(|_| !self.stalled) else { return Ok(()) };
        self.pool.bytes_mut(buffer, sealed.len()).copy_from_slice(sealed);
        let work = route.datagram(Purpose::DatagramOut(buffer).id(), number);
        self.routes.insert(buffer, route.clone());
        // SAFETY: the buffer stays off the free list until its completion.
        unsafe { self.pair.post(&mut [(work, self.pool.span(buffer, sealed.len()))]) }
            .inspect_err(|_| self.sent(buffer))
    }

    pub(crate) fn sent(&mut self, buffer: u32) {
        self.routes.remove(&buffer);
        self.free.push(buffer);
    }

    /// The greeting that has arrived in `buffer`, if it is genuine. Posts the buffer again.
    pub(crate) fn receive(
        &self,
        buffer: u32,
        completion: &Completion,
        host: &Host,
    ) -> io::Result<Option<Greeting>> {
        let bytes = self.pool.bytes(buffer, completion.len().clamp(ROUTING_HEADER, BUFFER_SIZE));
        let greeting = Greeting::open(&bytes[ROUTING_HEADER..], host);
        self.post(buffer).map(|()| greeting)
    }
}
