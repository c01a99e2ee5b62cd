//! The kernel's word on peers, for a fabric library that gives none.
//!
//! A peer on this host is a process to ask about. One that the library reaches over TCP gets a
//! *pulse*: a connection to a port on which it only listens. Its kernel answers however busy it is,
//! refuses once it has ended, and says nothing when the link is silent.

use crate::{
    Endpoints, has_exited,
    net::{self, Listening, Path},
};
use serde::{Deserialize, Serialize};
use socket2::Socket;
use std::{
    collections::BTreeMap,
    io::ErrorKind,
    time::{Duration, Instant},
};
use weft_abi::{Failure, Host};

/// A link is silent once this many pulses in a row have had no answer.
const MOST_UNANSWERED: u32 = 3;
/// The most pulses begun in one round. With more peers than this, each gets its turn less often.
const PULSES_AT_ONCE: usize = 32;

/// What a [`Liveness`] needs of a peer. Publish it in the module's address.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Whereabouts {
    pid: u32,
    interfaces: Vec<net::Address>,
}

impl Whereabouts {
    /// For a peer on this host: whether its process has ended.
    pub fn has_exited(&self) -> bool {
        has_exited(self.pid)
    }
}

struct Pulse {
    path: Path,
    socket: Option<Socket>,
    unanswered: u32,
    /// Until it has, a firewall may be why it does not.
    has_answered: bool,
}

/// Watches peers, and fails the endpoints of those that have ended or fallen silent.
pub struct Liveness {
    host: Host,
    own: Whereabouts,
    listening: Vec<Listening>,
    processes: BTreeMap<u32, u32>,
    pulses: BTreeMap<u32, Pulse>,
    /// The peer with which the next round begins.
    next_peer: u32,
    next_round: Option<Instant>,
}

impl Liveness {
    /// Listens for pulses on the interfaces that `uses` names, unless every rank is on this host.
    pub fn open(host: &Host, uses: impl Fn(&str) -> bool) -> Result<Self, String> {
        let listening =
            if host.job().loopback_only { Vec::new() } else { net::listen_for_pulses(host, uses)? };
        let interfaces = listening.iter().map(|it| it.address.clone()).collect();
        let (own, (processes, pulses)) =
            (Whereabouts { pid: std::process::id(), interfaces }, Default::default());
        Ok(Self {
            host: host.clone(),
            own,
            listening,
            processes,
            pulses,
            next_peer: 0,
            next_round: None,
        })
    }

    /// This process's.
    pub fn whereabouts(&self) -> Whereabouts {
        self.own.clone()
    }

    /// The time between rounds.
    pub fn period(&self) -> Duration {
        (self.host.link_timeout() / (MOST_UNANSWERED + 1)).max(Duration::from_millis(10))
    }

    /// Watches `peer` from now on. One on another host is watched only if `uses` names an
    /// interface that leads to it.
    pub fn watch(
        &mut self,
        peer: u32,
        theirs: &Whereabouts,
        same_host: bool,
        uses: impl Fn(&str) -> bool,
    ) {
        if same_host {
            self.processes.insert(peer, theirs.pid);
        } else if !self.pulses.contains_key(&peer) {
            let mut used =
                (0..self.listening.len()).filter(|&it| uses(&self.listening[it].interface.name));
            let Some(path) =
                used.find_map(|it| net::path(&self.own.interfaces, it, &theirs.interfaces, true))
            else {
                return;
            };
            let socket = net::send_pulse(&path).ok();
            self.pulses.insert(peer, Pulse { path, socket, unanswered: 0, has_answered: false });
        }
        let first_round = Instant::now() + self.period();
        self.next_round.get_or_insert(first_round);
    }

    /// Stops watching a peer that the host has withdrawn.
    pub fn forget(&mut self, peer: u32) {
        self.processes.remove(&peer);
        self.pulses.remove(&peer);
    }

    /// When `check` next has work.
    pub fn deadline(&self) -> Option<Instant> {
        self.next_round
    }

    /// Takes a round if one is due, and says whether it has.
    pub fn check<T>(&mut self, now: Instant, endpoints: &mut Endpoints<T>) -> bool {
        if self.next_round.is_none_or(|due| now < due) {
            return false;
        }
        self.next_round = Some(now + self.period());
        for (&peer, &pid) in &self.processes {
            if endpoints.live(peer).is_some() && has_exited(pid) {
                endpoints.fail(peer, Failure::Exited, "its process has ended");
            }
        }
        // A pulse sends no byte, and so is never handed over. Whatever is, is a stranger's.
        for socket in self.listening.iter().flat_map(|it| &it.sockets) {
            let _ = (0..PULSES_AT_ONCE).find(|_| socket.accept().is_err());
        }
        for (&peer, pulse) in &mut self.pulses {
            if let Some((failure, cause)) = pulse.judge()
                && endpoints.live(peer).is_some()
            {
                endpoints.fail(peer, failure, cause);
            }
        }
        self.send_pulses(endpoints);
        true
    }

    fn send_pulses<T>(&mut self, endpoints: &mut Endpoints<T>) {
        let in_turn =
            self.pulses.range(self.next_peer..).chain(self.pulses.range(..self.next_peer));
        let mut due: Vec<_> = in_turn.map(|(&peer, pulse)| (peer, pulse.is_suspect())).collect();
        due.retain(|&(peer, _)| endpoints.live(peer).is_some());
        due.sort_by_key(|&(_, is_suspect)| !is_suspect);
        for (peer, _) in due.into_iter().take(PULSES_AT_ONCE) {
            self.next_peer = peer + 1;
            if let Some(pulse) = self.pulses.get_mut(&peer) {
                pulse.socket = net::send_pulse(&pulse.path).ok();
            }
        }
    }
}

impl Pulse {
    fn is_suspect(&self) -> bool {
        self.has_answered && self.unanswered > 0
    }

    /// Ends the pulse that is under way, if one is.
    fn judge(&mut self) -> Option<(Failure, String)> {
        let socket = self.socket.take()?;
        if socket.peer_addr().is_ok() {
            (self.has_answered, self.unanswered) = (true, 0);
            return None;
        }
        self.unanswered = self.unanswered.saturating_add(1);
        let ip = self.path.to.ip();
        match socket.take_error().ok().flatten().map(|error| error.kind()) {
            _ if !self.has_answered => None,
            // A firewall can refuse too, so this is not reported as an exit.
            Some(ErrorKind::ConnectionRefused) => {
                Some((Failure::Broken, format!("its process at {ip} no longer listens")))
            }
            _ => (self.unanswered >= MOST_UNANSWERED)
                .then(|| (Failure::Broken, format!("the link to {ip} is silent"))),
        }
    }
}
