//! The life of an endpoint: making and adopting rings, noticing failure, and closing.

use crate::{
    address::Address,
    holding::Holding,
    inlet::Inlet,
    limit::explain,
    lines::{Lines, SMALLEST_SEGMENT},
    mailbox::{self, Letter},
    memory::{File, Window},
    module::ShmModule,
    outlet::Outlet,
    process::Process,
    ring::{Consumer, LINE},
    transfer::Ways,
};
use rustix::{fd::AsFd, io::Errno};
use std::{
    sync::atomic::Ordering::{Acquire, Release},
    time::Instant,
};
use weft_abi::{Failure, Upcalls, raw};

/// Peers after this many get smaller rings.
const FULL_RINGS: usize = 16;
const EXITED: &str = "its process has ended";
const DISCONNECTED: &str = "it has closed the connection";

pub(crate) struct Endpoint {
    /// Missing until the host connects and the peer's mailbox has taken the ring.
    pub(crate) outlet: Option<Outlet>,
    pub(crate) holding: Holding,
    pub(crate) ways: Ways,
    pub(crate) address: Address,
    pub(crate) process: Process,
    /// The number of the last invitation sent.
    pub(crate) invitations: u32,
    /// The host has had its `connected`.
    announced: bool,
    failure: Option<Failure>,
    /// The host has had its `failed`.
    reported: bool,
}

impl Endpoint {
    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.failure == Some(Failure::Exited) || self.process.has_ended()
    }

    fn is_closed_by_peer(&self) -> bool {
        self.outlet.as_ref().is_some_and(|outlet| is_closed(outlet.ring.lines()))
    }
}

/// What the host is yet to be told.
pub(crate) enum News {
    Connected(u32),
    Failed(u32, Failure, String),
}

fn is_closed(lines: &Lines) -> bool {
    lines.flags().closed.load(Acquire) != 0
}

impl ShmModule {
    pub(crate) fn address_of(&self, peer: u32) -> Result<Address, String> {
        let published = self.host.peer(peer).ok_or("its address cannot be looked up")?;
        if !published.same_host {
            return Err("it is on another host, or in another network or PID namespace".to_owned());
        }
        let address = Address::parse(published.addresses.first().ok_or("it has not opened shm")?)?;
        if address.user != self.address.user {
            return Err(format!("it runs as user {}, not {}", address.user, self.address.user));
        }
        Ok(address)
    }

    fn endpoint(&mut self, peer: u32, address: Address) -> &mut Endpoint {
        self.endpoints.get_or_insert_with(peer, || {
            self.peers.push(peer);
            Endpoint {
                outlet: None,
                holding: Holding::default(),
                ways: Ways::default(),
                address,
                process: Process::watch(address.pid, &self.epoll, peer.into()),
                invitations: 0,
                announced: false,
                failure: None,
                reported: false,
            }
        })
    }

    fn tell(&mut self, news: News) {
        self.news.push_back(news);
        self.needs_attention = true;
    }

    pub(crate) fn start(&mut self, peer: u32) {
        let begun = |endpoint: &Endpoint| endpoint.outlet.is_some() || endpoint.has_failed();
        if self.endpoints.get(peer).is_some_and(begun) || self.unposted.contains(&peer) {
            return;
        }
        match self.address_of(peer) {
            Ok(address) => {
                self.endpoint(peer, address);
                self.post_ring(peer);
            }
            Err(cause) => self.tell(News::Failed(peer, Failure::Unreachable, cause)),
        }
    }

    /// Makes the ring to `peer` and posts it, or lists the peer for another try.
    pub(crate) fn post_ring(&mut self, peer: u32) {
        let halved = u32::from(self.peers.iter().take(FULL_RINGS).all(|&early| early != peer));
        let size = (self.settings.ring_size >> halved).max(SMALLEST_SEGMENT);
        let Some(endpoint) = self.endpoints.get_mut(peer) else { return };
        let posted = Lines::create(size).and_then(|(lines, file)| {
            let files = [file.as_fd(), self.pool.heap.file().as_fd()];
            mailbox::post(&endpoint.address, self.rank, files).map(|()| lines)
        });
        match posted {
            Ok(lines) => {
                endpoint.outlet = Some(Outlet::new(lines));
                self.join_rings(peer);
                self.tell(News::Connected(peer));
            }
            Err(_) if endpoint.process.has_ended() => self.fail(peer, Failure::Exited, EXITED),
            Err(error @ (Errno::AGAIN | Errno::PIPE | Errno::CONNRESET | Errno::TOOMANYREFS)) => {
                if error == Errno::TOOMANYREFS && self.counters.postponed_rings == 0 {
                    let why = explain("pass a ring on yet", error);
                    self.host.log(log::Level::Info, format_args!("{why}"));
                }
                self.counters.postponed_rings += 1;
                self.unposted.push_back(peer);
            }
            Err(Errno::CONNREFUSED | Errno::PERM) => {
                self.fail(peer, Failure::Unreachable, "it has closed its shm socket");
            }
            Err(error) => self.fail(peer, Failure::Unreachable, &explain("make a ring", error)),
        }
    }

    /// Adopts the rings that peers have posted. Out of descriptors, it keeps trying for a while.
    pub(crate) fn collect_mail(&mut self, upcalls: &mut Upcalls<'_>) {
        let error = loop {
            match self.mailbox.next(&self.epoll) {
                Ok(Some(letter)) => self.open_letter(letter, upcalls),
                Ok(None) => return self.mail_stuck_since = None,
                Err(error) => break error,
            }
        };
        let cause = explain("take a peer's ring", error);
        let since = *self.mail_stuck_since.get_or_insert_with(|| {
            self.host.log(log::Level::Warn, format_args!("{cause}"));
            Instant::now()
        });
        if since.elapsed().as_millis() >= self.host.job().link_timeout_ms.into() && !self.is_down {
            self.is_down = true;
            self.poll_set = Default::default();
            upcalls.failed(raw::EVERY_PEER, Failure::Unreachable, &cause);
        }
    }

    /// A letter is from a member of the job if the kernel names the process that its rank
    /// published through the launcher.
    fn open_letter(&mut self, letter: Letter, upcalls: &mut Upcalls<'_>) {
        let Letter { rank: peer, pid, files: [ring, heap] } = letter;
        let in_job = peer < self.host.job().size && peer != self.rank;
        let address = in_job.then(|| self.address_of(peer).ok()).flatten();
        let Some(address) = address.filter(|address| address.pid == pid) else {
            self.counters.strangers += 1;
            return;
        };
        let inlet = File::adopt(ring).and_then(|ring| {
            let window = Window::open(&File::adopt(heap)?)?;
            Ok((Inlet::new(Consumer::new(Lines::map(&ring)?), peer), window))
        });
        match inlet {
            Ok((inlet, window)) => self.adopt(inlet, window, address, upcalls),
            Err(error) => {
                self.endpoint(peer, address);
                self.fail(peer, Failure::Unreachable, &explain("map its ring", error));
            }
        }
    }

    fn adopt(&mut self, inlet: Inlet, window: Window, address: Address, upcalls: &mut Upcalls<'_>) {
        let (peer, closed) = (inlet.peer, is_closed(inlet.ring.lines()));
        if closed && !inlet.ring.has_entry() {
            return;
        }
        let has_inlet = self.poll_set.find(peer).is_some();
        let endpoint = self.endpoint(peer, address);
        if has_inlet || endpoint.reported || (endpoint.is_closed_by_peer() && !closed) {
            // The peer has connected anew, and our host has not yet let go of the old endpoint.
            self.fail(peer, Failure::Broken, DISCONNECTED);
            return self.parked.push((inlet, window, address));
        }
        endpoint.holding.window = Some(window);
        self.announce(peer, upcalls);
        self.poll_set.insert(inlet);
        self.join_rings(peer);
        if closed {
            self.fail(peer, Failure::Broken, DISCONNECTED);
        }
    }

    /// Called when either ring of a pair has been made, it acts on the second.
    fn join_rings(&mut self, peer: u32) {
        let outlet = self.endpoints.get_mut(peer).and_then(|endpoint| endpoint.outlet.as_mut());
        if let (Some(outlet), Some(index)) = (outlet, self.poll_set.find(peer)) {
            outlet.ring.join(&mut self.poll_set.inlets[index].ring, self.rank < peer);
        }
    }

    fn announce(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        if let Some(endpoint) = self.endpoints.get_mut(peer)
            && !std::mem::replace(&mut endpoint.announced, true)
        {
            upcalls.connected(peer);
        }
    }

    pub(crate) fn note_exit(&mut self, peer: u32) {
        if let Some(endpoint) = self.endpoints.get_mut(peer) {
            endpoint.process.unwatch(&self.epoll);
        }
        self.fail(peer, Failure::Exited, EXITED);
        if let Some(endpoint) = self.endpoints.get_mut(peer) {
            endpoint.failure = Some(Failure::Exited);
        }
    }

    /// Stops sending to `peer`. The host hears of it once the peer's ring is drained.
    #[cold]
    pub(crate) fn fail(&mut self, peer: u32, failure: Failure, cause: &str) {
        let Some(endpoint) = self.endpoints.get_mut(peer).filter(|endpoint| !endpoint.has_failed())
        else {
            return;
        };
        endpoint.failure = Some(failure);
        if let Some(outlet) = &mut endpoint.outlet {
            outlet.ring.forget_room();
        }
        self.unposted.retain(|&other| other != peer);
        self.tell(News::Failed(peer, failure, cause.to_owned()));
    }

    /// Takes back idle peers' blocks, and finds the failures that raise no event.
    pub(crate) fn sweep(&mut self) {
        for index in 0..self.peers.len() {
            let peer = self.peers[index];
            let Some(endpoint) =
                self.endpoints.get_mut(peer).filter(|endpoint| !endpoint.has_failed())
            else {
                continue;
            };
            if let Some(outlet) = &mut endpoint.outlet {
                endpoint.holding.give_back_if_idle(&mut self.pool, &mut outlet.ring);
            }
            if !endpoint.process.is_watched() && endpoint.process.has_ended() {
                self.note_exit(peer);
            } else if endpoint.is_closed_by_peer() {
                self.fail(peer, Failure::Broken, DISCONNECTED);
            }
        }
        for index in 0..self.poll_set.inlets.len() {
            let inlet = &self.poll_set.inlets[index];
            if is_closed(inlet.ring.lines()) {
                self.fail(inlet.peer, Failure::Broken, DISCONNECTED);
            }
        }
    }

    pub(crate) fn report_news(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let any = !self.news.is_empty();
        while let Some(news) = self.news.pop_front() {
            match news {
                News::Connected(peer) => self.announce(peer, upcalls),
                News::Failed(peer, failure, cause) => {
                    self.drain(peer, upcalls);
                    if let Some(endpoint) = self.endpoints.get_mut(peer) {
                        endpoint.reported = true;
                    }
                    upcalls.failed(peer, failure, &cause);
                }
            }
        }
        any
    }

    /// Delivers all that a failed peer has written, in a ring still in the mailbox too.
    fn drain(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.collect_mail(upcalls);
        // Nothing is released meanwhile, so a peer that lives can add at most one lap.
        let Some(index) = self.poll_set.find(peer) else { return };
        for _ in 0..=self.poll_set.inlets[index].ring.lines().capacity() / LINE {
            let inlet = &mut self.poll_set.inlets[index];
            let read = inlet.read_baton(|frames| upcalls.deliver(peer, frames))
                || inlet.read_inline(|frames| upcalls.deliver(peer, frames))
                || self.read_indirect(index, upcalls).is_ok();
            if !read || !self.poll_set.inlets[index].ring.has_entry() {
                break;
            }
        }
        self.drop_inlet(peer);
    }

    pub(crate) fn drop_inlet(&mut self, peer: u32) {
        if let Some(inlet) = self.poll_set.remove(peer) {
            inlet.ring.lines().flags().closed.store(1, Release);
            self.counters.frames_of_closed_rings += inlet.frames;
        }
    }

    pub(crate) fn close_endpoint(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.abort_shared_gets(peer);
        self.report_completions(upcalls);
        self.drop_inlet(peer);
        self.news.retain(|(News::Connected(other) | News::Failed(other, ..))| *other != peer);
        self.unposted.retain(|&other| other != peer);
        self.blocked.retain(|&(other, _)| other != peer);
        self.stagings.retain(|&(other, _)| other != peer);
        self.peers.retain(|&other| other != peer);
        let Some(mut endpoint) = self.endpoints.remove(peer) else { return };
        let may_read = !endpoint.has_exited() && !endpoint.is_closed_by_peer();
        if let Some(outlet) = &mut endpoint.outlet {
            outlet.ring.lines().flags().closed.store(1, Release);
            std::mem::take(&mut endpoint.holding).close(
                &mut self.pool,
                outlet.ring.refresh(),
                may_read,
            );
        }
        endpoint.process.unwatch(&self.epoll);
        self.doorbell.ring(&endpoint.address);
        self.may_unpark = !self.parked.is_empty();
        self.needs_attention |= self.may_unpark;
    }

    /// Adopts the rings that waited for an old endpoint to be closed.
    pub(crate) fn unpark(&mut self, upcalls: &mut Upcalls<'_>) {
        for (inlet, window, address) in std::mem::take(&mut self.parked) {
            self.adopt(inlet, window, address, upcalls);
        }
    }
}
