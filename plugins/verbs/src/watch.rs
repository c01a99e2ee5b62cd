//! Watching for failures: the timers, the card's events and silence, and telling the host.

use crate::{
    card::Event,
    endpoint::{Endpoint, Peer},
    handshake::Kind,
    module::Rail,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};
use std::time::{Duration, Instant};
use weft_abi::{Failure, Module, Sleep, Upcalls, raw::EVERY_PEER};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How often a polling host pays a system call to look for the device's events.
const EVENT_PERIOD: Duration = Duration::from_millis(10);

/// Timers, and failures that the host has yet to hear of.
pub(crate) struct Watch {
    /// The peers that have an endpoint.
    pub(crate) ranks: Vec<u32>,
    next_events: Option<Instant>,
    next_hellos: Option<Instant>,
    next_probes: Instant,
    failures: Vec<(u32, Failure, String)>,
    module_failed: bool,
}

impl Watch {
    pub(crate) fn new() -> Self {
        Self {
            ranks: Vec::new(),
            next_events: None,
            next_hellos: None,
            next_probes: Instant::now(),
            failures: Vec::new(),
            module_failed: false,
        }
    }

    #[cold]
    pub(crate) fn fail_module(&mut self, cause: String) {
        if !std::mem::replace(&mut self.module_failed, true) {
            self.failures.push((EVERY_PEER, Failure::Broken, cause));
        }
    }

    /// It has failed for good, and the host knows.
    #[inline]
    pub(crate) fn module_is_dead(&self) -> bool {
        self.module_failed && self.failures.is_empty()
    }

    /// The endpoint of `rank` is gone, and with it any failure that the host has not heard of.
    pub(crate) fn forget(&mut self, rank: u32) {
        self.failures.retain(|&(failed, ..)| failed != rank);
        self.ranks.retain(|&other| other != rank);
    }

    pub(crate) fn wake_for_hello(&mut self, time: Instant) {
        self.next_hellos = Some(self.next_hellos.map_or(time, |earlier| earlier.min(time)));
    }

    pub(crate) fn sleep(&mut self, next_reaping: Option<Instant>) -> Sleep {
        // An event may be what ends the sleep.
        self.next_events = None;
        if !self.failures.is_empty() {
            return Sleep::No;
        }
        let timers = self.next_hellos.into_iter().chain([self.next_probes]);
        let wake = timers.filter(|_| !self.ranks.is_empty()).chain(next_reaping).min();
        wake.map_or(Sleep::UntilReadable, |wake| {
            Sleep::AtMost(wake.saturating_duration_since(Instant::now()))
        })
    }
}

fn has_exited(pid: u32) -> bool {
    let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) else { return false };
    match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(process) => {
            poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        }
        Err(error) => error == Errno::SRCH,
    }
}

impl Rail {
    #[cold]
    pub(crate) fn fail(&mut self, rank: u32, failure: Failure, cause: String) {
        let peer = self.peer(rank);
        if !std::mem::replace(&mut peer.failed, true) {
            peer.endpoint.iter().for_each(|endpoint| endpoint.pair.halt());
            self.watch.failures.push((rank, failure, cause));
        }
    }

    /// The card has given up on a request to `rank`.
    #[cold]
    pub(crate) fn fail_by_card(&mut self, rank: u32, cause: String) {
        let peer = self.peer(rank);
        if peer.failed {
            return;
        }
        peer.silent = true;
        if peer.contact.as_ref().is_some_and(|c| c.same_host && has_exited(c.address.pid)) {
            self.fail(rank, Failure::Exited, "its process has ended".to_owned());
        } else {
            self.fail(rank, Failure::Broken, cause);
        }
    }

    /// Fails the endpoint whose queue pair has this number.
    #[cold]
    pub(crate) fn fail_pair(&mut self, number: u32, cause: String) {
        let owns = |&&rank: &&u32| {
            self.peers
                .get(rank)
                .and_then(|peer| peer.endpoint.as_ref())
                .is_some_and(|e| e.pair.number == number)
        };
        match self.watch.ranks.iter().find(owns) {
            Some(&rank) => self.fail(rank, Failure::Broken, cause),
            None if number == self.datagrams.pair.number => self.revive_datagrams(),
            None => {}
        }
    }

    /// Tells the host of failures, after the frames that arrived before them.
    #[inline]
    pub(crate) fn report_failures(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        if self.watch.failures.is_empty() {
            return false;
        }
        // Those that arise below wait for the next call, and for its poll.
        let failures = std::mem::take(&mut self.watch.failures);
        self.poll_all();
        self.handle(upcalls);
        for (rank, failure, cause) in failures {
            let unknown_to_host = self.peers.get(rank).is_some_and(|peer| {
                !peer.wanted && peer.endpoint.as_ref().is_none_or(|e| e.attempt.is_some())
            });
            if unknown_to_host {
                self.end(rank);
            } else {
                upcalls.failed(rank, failure, &cause);
            }
        }
        true
    }

    /// Looks at the device's events and the timers.
    pub(crate) fn patrol(&mut self, now: Instant) {
        if self.watch.next_events.is_none_or(|time| time <= now) {
            self.watch.next_events = Some(now + EVENT_PERIOD);
            self.take_events();
        }
        if self.watch.next_hellos.take_if(|time| *time <= now).is_some() {
            for rank in self.watch.ranks.clone() {
                self.persevere(rank, now);
            }
        }
        if self.watch.next_probes <= now {
            self.watch.next_probes = now + self.tuning.patience.max(EVENT_PERIOD);
            for index in 0..self.watch.ranks.len() {
                self.probe(self.watch.ranks[index]);
            }
        }
    }

    fn take_events(&mut self) {
        while let Some((event, words)) = self.completions.device.next_event() {
            let cause = format!("the card reports \"{words}\"");
            match event {
                Event::QueuePair(number) => self.fail_pair(number, cause),
                Event::Drained(number) => self.note_drained(number),
                Event::Fatal => self.watch.fail_module(cause),
                Event::PortDown(number) if number == self.port.number => {
                    for rank in self.watch.ranks.clone() {
                        self.fail(rank, Failure::Broken, "the port has gone down".to_owned());
                    }
                }
                Event::PortDown(_) | Event::Notice => {
                    self.log(log::Level::Debug, format_args!("{cause}"))
                }
            }
        }
    }

    /// Makes an idle endpoint find out whether the other end is still there.
    fn probe(&mut self, rank: u32) {
        if let Some(endpoint) = self.peers.get_mut(rank).and_then(Peer::ready)
            && endpoint.receipts.is_empty()
            && self.sender.admits(endpoint, false)
        {
            self.sender.probe(rank, endpoint);
            self.counts.probes += 1;
            self.flush();
        }
    }

    /// Repeats an unanswered hello. Only its process can answer one, so silence alone may mean
    /// a busy peer: it takes the kernel's or the card's word to give up.
    fn persevere(&mut self, rank: u32, now: Instant) {
        let Some(Peer {
            endpoint: Some(Endpoint { attempt: Some(attempt), .. }),
            contact: Some(contact),
            failed: false,
            silent,
            epochs,
            ..
        }) = self.peers.get_mut(rank)
        else {
            return;
        };
        if attempt.next_hello > now {
            return self.watch.wake_for_hello(attempt.next_hello);
        }
        attempt.pause = LONGEST_PAUSE.min(attempt.pause * 2);
        attempt.next_hello = now + attempt.pause;
        self.watch.wake_for_hello(attempt.next_hello);
        let waited = now.saturating_duration_since(attempt.began);
        let (echo, gid) = (epochs.theirs, contact.address.gid);
        if contact.same_host && has_exited(contact.address.pid) {
            self.fail(rank, Failure::Exited, "its process has ended".to_owned());
        } else if !self.completions.device.port_is_active(self.port.number) {
            self.fail(rank, Failure::Unreachable, "the port is down".to_owned());
        } else if *silent && waited > self.tuning.patience {
            self.fail(
                rank,
                Failure::Unreachable,
                format!("{gid} fell silent, and still does not answer"),
            );
        } else {
            if !contact.same_host
                && waited > self.tuning.patience * 20
                && !std::mem::replace(&mut attempt.warned, true)
            {
                self.log(log::Level::Warn, format_args!("rank {rank} at {gid} has not answered for {} s: it is busy, or this port does not reach it (see transport.verbs.devices)", waited.as_secs()));
            }
            self.greet(rank, Kind::Hello, echo);
        }
    }
}
