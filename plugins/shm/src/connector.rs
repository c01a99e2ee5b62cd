//! The active side of connecting: opens an endpoint and, once the inbox will not do, makes the ring
//! to its peer and sends the connection request.

use crate::{
    directory::Directory,
    endpoints::Endpoints,
    limit::explain,
    listener::{self, Hello},
    poll_set::PollSet,
    segment::{SMALLEST_SEGMENT, Segment},
};
use rustix::{fd::AsFd, io::Errno};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};
use weft_sdk::{Failure, Host};

/// Rings after this many have half the size.
const FULL_RINGS: usize = 16;
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct Connector {
    host: Host,
    directory: Directory,
    ring_size: usize,
    /// The peers whose socket could not take a request yet.
    retries: VecDeque<u32>,
    retried_at: Instant,
    postponed: u64,
}

impl Connector {
    pub(crate) fn new(host: Host, directory: Directory, ring_size: usize) -> Self {
        let (retries, retried_at) = (VecDeque::new(), Instant::now());
        Self { host, directory, ring_size, retries, retried_at, postponed: 0 }
    }

    /// Starts connecting to `peer`, unless that has been done. The outcome becomes an event.
    pub(crate) fn connect(&mut self, peer: u32, endpoints: &mut Endpoints, poll_set: &mut PollSet) {
        if endpoints.has_ring(peer)
            || endpoints.table().has_failed(peer)
            || self.retries.contains(&peer)
        {
            return;
        }
        let known = endpoints.get(peer).map(|endpoint| *endpoint.neighbour());
        let endpoint = match known.map_or_else(|| self.directory.look_up(peer), Ok) {
            Ok(neighbour) => endpoints.get_or_open(peer, neighbour),
            Err(cause) => return endpoints.fail(peer, Failure::Unreachable, &cause),
        };
        if !endpoint.streams().is_sending() {
            self.send_request(peer, endpoints, poll_set);
        } else if known.is_none() && endpoint.process().is_gone() {
            endpoints.note_exit(peer);
        } else {
            endpoints.table().announce_later(peer);
        }
    }

    /// Moves on to a ring, if frames to `peer` still go through its inbox.
    pub(crate) fn upgrade(&mut self, peer: u32, endpoints: &mut Endpoints, poll_set: &mut PollSet) {
        if let Some(endpoint) = endpoints.live(peer).filter(|it| it.streams().is_sending()) {
            endpoint.streams_mut().stop_sending();
            self.send_request(peer, endpoints, poll_set);
        }
    }

    /// Upgrades the endpoints whose peers have. The baton and staging need both rings of a pair.
    pub(crate) fn answer_rings(&mut self, endpoints: &mut Endpoints, poll_set: &mut PollSet) {
        for peer in poll_set.peers().collect::<Vec<_>>() {
            self.upgrade(peer, endpoints, poll_set);
        }
    }

    /// Sends the postponed requests again, if it is time.
    pub(crate) fn retry(
        &mut self,
        now: Instant,
        endpoints: &mut Endpoints,
        poll_set: &mut PollSet,
    ) {
        if self.retries.is_empty() || now < self.retried_at + RETRY_INTERVAL {
            return;
        }
        self.retried_at = now;
        // What stops one request mostly stops the next, so end at the first that is postponed.
        while let Some(peer) = self.retries.pop_front() {
            self.send_request(peer, endpoints, poll_set);
            if self.retries.back() == Some(&peer) {
                break;
            }
        }
    }

    /// How soon `retry` must be called, if at all.
    pub(crate) fn next_retry(&self) -> Option<Duration> {
        (!self.retries.is_empty()).then_some(RETRY_INTERVAL)
    }

    pub(crate) fn forget(&mut self, peer: u32) {
        self.retries.retain(|&other| other != peer);
    }

    /// How often a request had to wait.
    pub(crate) fn postponed(&self) -> u64 {
        self.postponed
    }

    fn send_request(&mut self, peer: u32, endpoints: &mut Endpoints, poll_set: &mut PollSet) {
        endpoints.watch(peer);
        let Some(endpoint) = endpoints.live(peer) else { return };
        let neighbour = *endpoint.neighbour();
        let hello = Hello::new(neighbour.alias, endpoint.streams().has_sent());
        let mut with_rings = endpoints.peers().iter().filter(|&&other| endpoints.has_ring(other));
        let is_early = with_rings.nth(FULL_RINGS - 1).is_none();
        let size = if is_early { self.ring_size } else { self.ring_size / 2 };
        let sent = Segment::create(size.max(SMALLEST_SEGMENT)).and_then(|(segment, file)| {
            let files = [file.as_fd(), endpoints.pool().file().as_fd()];
            listener::send_request(&neighbour.address, hello, files).map(|()| segment)
        });
        let endpoint = endpoints.get_or_open(peer, neighbour);
        match sent {
            Ok(segment) => {
                endpoint.start_sending(segment);
                endpoints.join_rings(peer, poll_set);
                endpoints.table().announce_later(peer);
                if let Some(inboxes) = endpoints.inboxes().filter(|_| neighbour.shares_inboxes) {
                    inboxes.announce_request(peer);
                }
            }
            Err(_) if endpoint.process().has_ended() => endpoints.note_exit(peer),
            Err(error @ (Errno::AGAIN | Errno::PIPE | Errno::CONNRESET | Errno::TOOMANYREFS)) => {
                if error == Errno::TOOMANYREFS && self.postponed == 0 {
                    let why = explain("pass a ring on yet", error);
                    self.host.log(weft_sdk::Level::Info, format_args!("{why}"));
                }
                self.postponed += 1;
                self.retries.push_back(peer);
            }
            Err(Errno::CONNREFUSED | Errno::PERM) => endpoints.note_refusal(peer),
            Err(error) => {
                endpoints.fail(peer, Failure::Unreachable, &explain("make a ring", error))
            }
        }
    }
}
