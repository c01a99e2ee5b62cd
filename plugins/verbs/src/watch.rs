//! Watching for failures: the card's events and silence, and telling the host.

use crate::{card::Event, module::Rail};
use std::time::{Duration, Instant};
use weft_sdk::{Failure, Greeter, Level, Module, Sleep, Upcalls, has_exited, raw::EVERY_PEER};

/// How often a polling host pays a system call to look for the device's events.
const EVENT_PERIOD: Duration = Duration::from_millis(10);

/// When each is next due, if not at once.
#[derive(Default)]
pub(crate) struct Timers {
    events: Option<Instant>,
    probes: Option<Instant>,
}

impl Rail {
    #[cold]
    pub(crate) fn fail(&mut self, peer: u32, failure: Failure, cause: String) {
        if self.endpoints.fail(peer, failure, cause) {
            self.endpoints.get(peer).iter().for_each(|endpoint| endpoint.pair.halt());
        }
    }

    #[cold]
    pub(crate) fn fail_module(&mut self, cause: String) {
        self.fail(EVERY_PEER, Failure::Broken, cause);
    }

    /// The card has given up on a request to `peer`.
    #[cold]
    pub(crate) fn fail_by_card(&mut self, peer: u32, cause: String) {
        let Some(contact) =
            self.contacts.get_mut(peer).filter(|_| !self.endpoints.has_failed(peer))
        else {
            return;
        };
        contact.silent = true;
        if contact.same_host && has_exited(contact.address.pid) {
            self.fail(peer, Failure::Exited, "its process has ended".to_owned());
        } else {
            self.fail(peer, Failure::Broken, cause);
        }
    }

    /// The peer whose endpoint has the queue pair of this number.
    pub(crate) fn owner_of(&self, number: u32) -> Option<u32> {
        let owns = |&peer: &u32| self.endpoints.get(peer).is_some_and(|it| it.number == number);
        self.endpoints.peers().iter().copied().find(owns)
    }

    #[cold]
    pub(crate) fn fail_pair(&mut self, number: u32, cause: String) {
        match self.owner_of(number) {
            Some(peer) => self.fail(peer, Failure::Broken, cause),
            None if number == self.datagrams.pair.number => self.revive_datagrams(),
            None => {}
        }
    }

    /// Tells the host of failures, after the frames that arrived before them.
    #[cold]
    pub(crate) fn report_failures(&mut self, upcalls: &mut Upcalls<'_>) {
        while let Some(peer) = self.next_failure(upcalls) {
            self.endpoints.get(peer).iter().for_each(|endpoint| endpoint.pair.halt());
            self.poll_all();
            self.handle(upcalls);
            self.endpoints.report_failure(peer, upcalls);
        }
    }

    /// Looks at the device's events and the timers.
    pub(crate) fn patrol(&mut self, now: Instant) {
        if self.timers.events.is_none_or(|time| time <= now) {
            self.timers.events = Some(now + EVENT_PERIOD);
            self.take_events();
        }
        self.repeat_hellos(now);
        if self.timers.probes.is_none_or(|time| time <= now) {
            self.timers.probes = Some(now + EVENT_PERIOD.max(self.tuning.link_timeout / 3));
            for index in 0..self.endpoints.peers().len() {
                self.probe(self.endpoints.peers()[index]);
            }
        }
    }

    /// How long `patrol` and `reap` can wait.
    pub(crate) fn sleep(&mut self) -> Sleep {
        // An event may be what ends the sleep.
        self.timers.events = None;
        let probes = self
            .timers
            .probes
            .or(Some(Instant::now()))
            .filter(|_| !self.endpoints.peers().is_empty());
        Sleep::UntilReadable
            .until(probes)
            .until(self.handshakes.deadline())
            .until(self.next_reaping())
    }

    fn take_events(&mut self) {
        while let Some((event, words)) = self.completions.device.next_event() {
            let cause = format!("the card reports \"{words}\"");
            match event {
                Event::QueuePair(number) => self.fail_pair(number, cause),
                Event::Drained(number) => self.note_drained(number),
                Event::Fatal => self.fail_module(cause),
                Event::PortDown(number) if number == self.port.number => {
                    for peer in self.endpoints.peers().to_vec() {
                        self.fail(peer, Failure::Broken, "the port has gone down".to_owned());
                    }
                }
                Event::PortDown(_) | Event::Notice => {
                    self.log(Level::Debug, format_args!("{cause}"))
                }
            }
        }
    }

    /// Makes an idle endpoint find out whether the other end is still there.
    fn probe(&mut self, peer: u32) {
        if let Some(endpoint) = self.endpoints.open(peer)
            && endpoint.receipts.is_empty()
            && self.sender.admits(endpoint, false)
        {
            self.sender.probe(peer, endpoint);
            self.counts.probes += 1;
            self.flush();
        }
    }
}
