//! The active side of connecting: makes the ring to a peer, and sends the connection request.

use crate::{
    directory::Directory,
    endpoints::Endpoints,
    limit::explain,
    listener,
    poll_set::PollSet,
    segment::{SMALLEST_SEGMENT, Segment},
};
use rustix::{fd::AsFd, io::Errno};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};
use weft_sdk::{Failure, Host};

/// Peers after this many get rings of half the size.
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
        let has_begun = endpoints.get(peer).is_some_and(|endpoint| endpoint.send_queue().is_some());
        if has_begun || endpoints.table().has_failed(peer) || self.retries.contains(&peer) {
            return;
        }
        match self.directory.look_up(peer) {
            Ok(neighbour) => {
                endpoints.get_or_open(peer, neighbour);
                self.send_request(peer, endpoints, poll_set);
            }
            Err(cause) => endpoints.fail(peer, Failure::Unreachable, &cause),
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
        let Some(neighbour) = endpoints.live(peer).map(|endpoint| *endpoint.neighbour()) else {
            return;
        };
        let is_early = endpoints.peers().iter().take(FULL_RINGS).any(|&early| early == peer);
        let size = if is_early { self.ring_size } else { self.ring_size / 2 };
        let sent = Segment::create(size.max(SMALLEST_SEGMENT)).and_then(|(segment, file)| {
            let files = [file.as_fd(), endpoints.pool().file().as_fd()];
            listener::send_request(&neighbour.address, neighbour.alias, files).map(|()| segment)
        });
        let endpoint = endpoints.get_or_open(peer, neighbour);
        match sent {
            Ok(segment) => {
                endpoint.start_sending(segment);
                endpoints.join_rings(peer, poll_set);
                endpoints.table().announce_later(peer);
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
            Err(Errno::CONNREFUSED | Errno::PERM) => {
                endpoints.fail(peer, Failure::Unreachable, "it has closed its shm socket");
            }
            Err(error) => {
                endpoints.fail(peer, Failure::Unreachable, &explain("make a ring", error))
            }
        }
    }
}
