//! The endpoint of one peer.

use crate::{component::MAX_FRAGMENT, control::Control, outlet::Outlet, path::Path, wire::Wire};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};
use weft_sdk::{
    Host, Interest, Level,
    net::{self, Stream},
    reliable::{Limits, Link, Mark, Occasion, Pool, Ticket},
};

/// From so many packets on, one call that the kernel or the card cuts up is cheaper than the bypass.
const SHORTEST_TRAIN: usize = 4;
/// While packets are being lost, the route is looked up this often.
const LOOK_UP_EVERY: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Connection {
    /// There is one once the peer has introduced itself.
    pub(crate) link: Option<Link>,
    path: Path,
    /// The end of the last train. Until that has arrived it may wait in the kernel's queue, and a
    /// packet that overtook it by the bypass would make it look lost.
    last_train: Mark,
    /// The frames that have not left yet, with their tokens.
    pub(crate) pending: VecDeque<(Mark, u64)>,
    /// It is in the module's list of those with timers, and of those that hold frames.
    pub(crate) is_timed: bool,
    pub(crate) is_held: bool,
    /// Packets may have been lost since the route was last looked up.
    is_path_in_doubt: bool,
    next_look_up: Instant,
    ticket: Ticket,
    pub(crate) control: Control,
}

impl Connection {
    /// Packets will pass between the addresses that the stream joins.
    pub(crate) fn new(host: &Host, wire: &Wire, mut stream: Stream) -> Result<Self, String> {
        let explain = |error| net::explain(&error);
        let ends = [stream.socket().local_addr(), stream.socket().peer_addr()];
        let [Some(ours), Some(theirs)] = ends.map(|end| end.ok()?.as_socket()) else {
            return Err("connection lost: closed by the peer".to_owned());
        };
        let (socket, from) = wire.socket_on(ours.ip()).ok_or("the interface has a new address")?;
        let path = Path::find(&wire.interface, socket, from, theirs)?;
        let (ticket, now) = (Ticket::new(stream.peer(), path.packet_size as u16)?, Instant::now());
        stream.watch(&wire.poll_set, Interest::Input).map_err(explain)?;
        let mut control = Control::new(stream, host.link_timeout());
        if let Err(cause) = control.introduce(ticket, from.port(), now) {
            control.stream.close(&wire.poll_set, true);
            return Err(cause);
        }
        Ok(Self {
            link: None,
            path,
            last_train: Mark::default(),
            pending: VecDeque::new(),
            is_timed: false,
            is_held: false,
            is_path_in_doubt: false,
            next_look_up: now,
            ticket,
            control,
        })
    }

    /// Reads the stream, and makes the link if the peer has introduced itself.
    pub(crate) fn listen(
        &mut self,
        host: &Host,
        interface: &str,
        now: Instant,
    ) -> Result<(), String> {
        // A peer that asks may be sending more than our side now takes.
        self.is_path_in_doubt |= self.link.is_some();
        if let Some((theirs, port)) = self.control.read(now)? {
            let Path { socket, from, to, .. } = self.path;
            self.path = Path::find(interface, socket, from, (to.ip(), port).into())?;
            // Many attempts must fit into the time after which the link is given up.
            let longest_pause = LONGEST_PAUSE.min(host.link_timeout() / 64);
            let limits = Limits { longest_payload: MAX_FRAGMENT, longest_pause };
            self.link = Some(Link::new(self.ticket, theirs, limits, now));
        }
        Ok(())
    }

    /// Sends a few new packets before anything else is done for them. `transmit` must follow.
    #[inline]
    pub(crate) fn transmit_early(&mut self, mut outlet: Outlet<'_>) {
        let is_clear =
            |link: &&mut Link| link.backlog() < SHORTEST_TRAIN && link.has_arrived(self.last_train);
        let Some(link) = self.link.as_mut().filter(is_clear) else { return };
        let mut departure = outlet.departure(&self.path, true);
        link.transmit_early(|packet, occasion| departure.send(packet, occasion));
    }

    /// Sends what is due, and adds the tokens of the frames that have thus left to `done`.
    pub(crate) fn transmit(
        &mut self,
        outlet: &mut Outlet<'_>,
        pool: &mut Pool,
        now: Instant,
        done: &mut Vec<u64>,
    ) {
        let Some(link) = &mut self.link else { return };
        let is_train = link.backlog() >= SHORTEST_TRAIN;
        let mut departure =
            outlet.departure(&self.path, !is_train && link.has_arrived(self.last_train));
        link.transmit(pool, now, |packet, occasion| {
            self.is_path_in_doubt |= occasion == Occasion::Repeat;
            departure.send(packet, occasion);
        });
        if is_train {
            self.last_train = link.sent();
        }
        while let Some(&(_, token)) = self.pending.front().filter(|(end, _)| link.has_left(*end)) {
            self.pending.pop_front();
            done.push(token);
        }
    }

    /// Whether the peer has acked all that was sent.
    pub(crate) fn is_settled(&self) -> bool {
        self.link.as_ref().is_none_or(|link| link.waiting_since().is_none())
    }

    /// When `transmit` or `watch` next has work.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.link.as_ref().and_then(Link::deadline).into_iter().chain(self.control.deadline()).min()
    }

    /// Follows the route, and finds out whether the link has failed.
    pub(crate) fn watch(
        &mut self,
        host: &Host,
        interface: &str,
        now: Instant,
    ) -> Result<(), String> {
        if self.is_path_in_doubt && now >= self.next_look_up {
            (self.is_path_in_doubt, self.next_look_up) = (false, now + LOOK_UP_EVERY);
            self.look_up(host, interface);
        }
        if self.control.watch(self.link.as_ref().and_then(Link::waiting_since), now)? {
            let (from, to, mtu) = (self.path.from, self.path.to, self.path.mtu());
            return Err(format!(
                "TCP passes, but UDP between {from} and {to} does not: open those ports in the \
                 firewalls, and see that every link on the way has an MTU of {mtu}"
            ));
        }
        Ok(())
    }

    fn look_up(&mut self, host: &Host, interface: &str) {
        let Path { socket, from, to, .. } = self.path;
        // Without a route the stream falls silent too.
        let (Ok(path), Some(link)) = (Path::find(interface, socket, from, to), &mut self.link)
        else {
            return;
        };
        if path.packet_size < link.packet_size().min(self.path.packet_size) {
            link.shrink_packets(path.packet_size);
            let (peer, old, new) = (self.control.stream.peer(), self.path.mtu(), path.mtu());
            let message = format_args!(
                "the MTU from {interface} to rank {peer} has fallen from {old} to {new}: using \
                 shorter packets; give every link on the way the same MTU"
            );
            host.log(Level::Warn, message);
        }
        self.path = path;
    }
}
