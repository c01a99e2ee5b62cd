//! The life of endpoints: linking, failing and closing.

use crate::{
    address::Address,
    endpoint::{CLOSED, OPENED, State},
    liveness::has_exited,
    module::Port,
    operations::Task,
    recovery::blocked,
    ucx::{self, Code, Link},
};
use std::{
    fmt,
    time::{Duration, Instant},
};
use weft_abi::{Failure, TagMatch, Upcalls};

/// UCX ends the requests of a closed link in far fewer calls and far less time than this, unless
/// the peer's shared-memory queue is full. Then it keeps them, though it reads them no more.
const CLOSING: (usize, Duration) = (1000, Duration::from_millis(100));

/// Asks UCX only if the line is shown.
struct Paths<'a>(&'a Link);

impl fmt::Display for Paths<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.paths())
    }
}

impl Port {
    pub(crate) fn worker_address(&self, peer: u32) -> Result<Vec<u8>, String> {
        let (rank, endpoint) = (self.host.job().rank, self.endpoints.get(peer));
        if let Some(rank) = endpoint.and_then(|endpoint| endpoint.blocked_rank) {
            return Err(blocked(rank));
        }
        let address = match endpoint.and_then(|endpoint| endpoint.new_address.as_deref()) {
            Some(address) => Some(address),
            None if peer == rank => Some(&self.address[..]),
            None => match self.host.peer(peer) {
                // No bulletin tells it of our new worker.
                Some(far) if !far.same_host && self.has_moved => {
                    return Err(blocked(rank));
                }
                published => published.and_then(|peer| peer.addresses.first().copied()),
            },
        };
        Ok(Address::decode(address.ok_or("it has not opened mx")?)?.worker.to_vec())
    }

    /// Gives the endpoint a link, unless it has one.
    pub(crate) fn link(&mut self, peer: u32) -> Result<(), String> {
        if self.endpoint(peer).link.is_none() {
            let address = self.worker_address(peer)?;
            // SAFETY: the checksum shows that the address is as a worker gave it.
            let link = unsafe { self.worker.link(&address, peer != self.host.job().rank) }
                .map_err(|cause| {
                    ucx::take_log()
                        .into_iter()
                        .fold(cause, |cause, line| format!("{cause}; {line}"))
                })?;
            self.host.log(
                log::Level::Info,
                format_args!("UCX {} reaches rank {peer} by {}", ucx::version(), Paths(&link)),
            );
            self.endpoint(peer).link = Some(link);
            self.next_watch.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    /// Opens the endpoint if it is closed. UCX queues what is sent while it connects.
    pub(crate) fn begin(&mut self, peer: u32) {
        self.read_bulletins();
        let endpoint = self.endpoint(peer);
        if endpoint.state != State::Closed {
            return;
        }
        endpoint.session = endpoint.session.max(endpoint.their_session);
        endpoint.state = State::Opening;
        self.attention.push(peer);
        match self.link(peer) {
            Ok(()) if self.host.job().native_matching => {}
            Ok(()) => self.notify(peer, OPENED),
            Err(cause) => self.fail(peer, Failure::Unreachable, cause),
        }
    }

    #[cold]
    pub(crate) fn fail(&mut self, peer: u32, failure: Failure, cause: String) {
        let endpoint = self.endpoint(peer);
        match endpoint.state {
            State::Opening | State::Open => {
                if !self.failures.iter().any(|&(failed, ..)| failed == peer) {
                    self.failures.push((peer, failure, cause));
                }
                self.endpoint(peer).broken = true;
            }
            // Only a notice was sent on this link.
            State::Closed => {
                endpoint.link.take().into_iter().for_each(|link| self.worker.close(link))
            }
            State::Failed => {}
        }
    }

    #[cold]
    pub(crate) fn link_broke(&mut self, id: usize, code: Code) {
        let owner = self
            .endpoints
            .iter()
            .find(|(_, e)| e.link.as_ref().is_some_and(|link| link.id() == id));
        if let Some((peer, _)) = owner {
            self.fail_unless_ok(peer, code);
        }
    }

    /// Fails the linked peers on this host whose processes have ended.
    pub(crate) fn fail_exited_peers(&mut self) {
        let pid_of = |peer| {
            let published = self.host.peer(peer).filter(|published| published.same_host)?;
            Some(Address::decode(published.addresses.first()?).ok()?.pid)
        };
        let linked = self.endpoints.iter().filter(|(_, endpoint)| endpoint.link.is_some());
        let exited = linked.map(|(peer, _)| peer).filter(|&p| pid_of(p).is_some_and(has_exited));
        for peer in exited.collect::<Vec<_>>() {
            self.fail(peer, Failure::Exited, "its process has ended".to_owned());
        }
    }

    /// Closes the endpoint, and ends its operations.
    pub(crate) fn end(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        // Even a peer that we have not heard of may have begun to write.
        if !self.is_deaf {
            self.probe.want();
        }
        let Some(endpoint) = self.endpoints.get_mut(peer).filter(|e| e.state != State::Closed)
        else {
            return;
        };
        let peer_must_be_told = !endpoint.broken && !self.host.job().native_matching;
        endpoint.state = State::Failed;
        endpoint.session = endpoint.their_session.max(endpoint.session.saturating_add(1));
        let link = endpoint.link.take();
        self.handle_events(upcalls);
        self.forget_failed_cancels();
        self.drop_stale(peer);
        link.into_iter().for_each(|link| self.worker.close(link));
        self.drain(peer, upcalls);
        self.being_cut_off.retain(|&other| other != peer);
        self.failures.retain(|&(failed, ..)| failed != peer);
        let endpoint = self.endpoint(peer);
        (endpoint.state, endpoint.broken, endpoint.lanes) =
            (State::Closed, false, Default::default());
        self.attention.push(peer);
        if peer_must_be_told && self.link(peer).is_ok() {
            self.notify(peer, CLOSED);
        }
    }

    fn tasks_of(&mut self, peer: u32) -> impl Iterator<Item = (usize, &mut Task)> {
        let tasks = self.operations.iter_mut().map(|(number, task, _)| (number, task));
        tasks.filter(move |(_, task)| task.peer() == Some(peer))
    }

    /// Ends the operations of a link that has been closed.
    fn drain(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        let (mut calls, deadline) = (0, Instant::now() + CLOSING.1);
        while self.tasks_of(peer).next().is_some()
            && (calls < CLOSING.0 || Instant::now() < deadline)
        {
            calls += 1;
            self.pump(None);
            self.handle_events(upcalls);
        }
        let stuck = self
            .tasks_of(peer)
            .map(|(number, task)| (number, std::mem::replace(task, Task::Abandoned)));
        for (number, task) in stuck.collect::<Vec<_>>() {
            self.host.log(
                log::Level::Debug,
                format_args!("UCX has not returned an operation with rank {peer}"),
            );
            self.conclude(task, number, Code::CLOSED, &TagMatch::default(), upcalls);
        }
    }
}
