//! One interface's packets: through the bypass where they can, and through UDP sockets otherwise.

use crate::{
    headers,
    outlet::{LONGEST_TRAIN, Outlet},
};
use rustix::net::{RecvFlags, recv, sockopt};
use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, UdpSocket},
    time::{Duration, Instant},
};
use weft_sdk::{
    Host, Level, PollSet,
    net::{self, Connector},
};
use weft_xdp_socket::Bypass;

/// The keys in the poll set, above those of peers. A UDP socket's is `FIRST_SOCKET` plus its place.
const FIRST_SOCKET: u64 = 1 << 32;
const RING: u64 = 2 << 32;
const SERVER: u64 = 3 << 32;

/// The kernel gives less where its limit is lower.
const SOCKET_BUFFER: usize = 4 << 20;
/// The most packets taken from one source at a time.
const BATCH: usize = 64;
/// After this many packets with no sleep, the ring leaves the poll set, which delays each of them.
const PACKETS_BEFORE_LEAVING: u32 = 16;
/// Beside a bypass, a socket is read on every call only for this long after its last packet.
const WARM_FOR: Duration = Duration::from_millis(20);

weft_sdk::counters! {
    pub(crate) struct Counts {
        sent_by_bypass, sent_by_kernel, received_by_bypass, received_by_kernel, packets_repeated,
    }
}

pub(crate) struct Wire {
    /// Before the sockets, whose ports it stands for.
    bypass: Option<Bypass>,
    sockets: Vec<UdpSocket>,
    /// The places of the sockets that are read on every call, and when each that is quiet leaves them.
    warm: Vec<(usize, Option<Instant>)>,
    /// The last reading of the sockets found a packet.
    is_flowing: bool,
    packets_since_sleep: u32,
    buffer: Box<[u8; 2048]>,
    train: Vec<u8>,
    pub(crate) poll_set: PollSet,
    pub(crate) interface: String,
    /// The interface, with its bypass or the reason for none.
    pub(crate) name: String,
    pub(crate) counts: Counts,
}

impl Wire {
    /// A socket on each address that the connector listens on.
    pub(crate) fn open(host: &Host, connector: &Connector) -> Result<Self, String> {
        let sockets: Vec<_> =
            connector.ports().map(|at| bind(host, at)).collect::<Result<_, _>>()?;
        let interface = connector.interface().name.clone();
        let bypass = Bypass::open(&interface, &sockets, host.text("server").trim().as_ref());
        let name = match &bypass {
            Ok(bypass) => format!("{interface} with bypass, {}", bypass.description),
            Err(_) if connector.interface().is_loopback() => interface.clone(),
            Err(hindrance) => {
                let is_news = host.job().rank == 0 && !hindrance.is_ordinary;
                let level = if is_news { Level::Warn } else { Level::Info };
                host.log(level, format_args!("no bypass on {interface}, {}", hindrance.text));
                format!("{interface} with no bypass, {}", hindrance.text)
            }
        };
        let explain = |error: rustix::io::Errno| net::explain(&error.into());
        let wire = Self {
            bypass: bypass.ok(),
            sockets,
            warm: Vec::new(),
            is_flowing: false,
            packets_since_sleep: 0,
            buffer: Box::new([0; _]),
            train: Vec::with_capacity(LONGEST_TRAIN),
            poll_set: PollSet::new().map_err(explain)?,
            interface,
            name,
            counts: Counts::default(),
        };
        wire.watch_all().map_err(explain).map(|()| wire)
    }

    fn watch_all(&self) -> rustix::io::Result<()> {
        let mut sockets = self.sockets.iter().zip(FIRST_SOCKET..);
        sockets.try_for_each(|(socket, key)| self.poll_set.add(socket, key))?;
        let Some(bypass) = &self.bypass else { return Ok(()) };
        self.poll_set.add(&bypass.receiver, RING)?;
        bypass.server().map_or(Ok(()), |server| self.poll_set.add(server, SERVER))
    }

    pub(crate) fn has_bypass(&self) -> bool {
        self.bypass.is_some()
    }

    /// The place and the port of the socket on this address.
    pub(crate) fn socket_on(&self, ip: IpAddr) -> Option<(usize, SocketAddr)> {
        self.sockets
            .iter()
            .flat_map(UdpSocket::local_addr)
            .enumerate()
            .find(|(_, at)| at.ip() == ip)
    }

    #[inline]
    pub(crate) fn outlet(&mut self) -> Outlet<'_> {
        let transmitter = self.bypass.as_mut().map(|bypass| &mut bypass.transmitter);
        Outlet {
            transmitter,
            sockets: &self.sockets,
            train: &mut self.train,
            counts: &mut self.counts,
        }
    }

    /// Gives `handle` some of the packets that have come, and says whether there were any.
    #[inline]
    pub(crate) fn receive(&mut self, mut handle: impl FnMut(&[u8], &mut Outlet<'_>)) -> bool {
        let Self { bypass, sockets, train, counts, .. } = self;
        let (receiver, transmitter) =
            bypass.as_mut().map(|it| (&mut it.receiver, &mut it.transmitter)).unzip();
        let mut outlet = Outlet { transmitter, sockets, train, counts };
        let mut bypassed = 0;
        if let Some(receiver) = receiver {
            let mut read = |frame: &[u8]| {
                let packet = headers::payload(frame).unwrap_or_default();
                handle(packet, &mut outlet);
            };
            bypassed = (0..BATCH).take_while(|_| receiver.receive(&mut read)).count();
            outlet.counts.received_by_bypass += bypassed as u64;
        }
        // A lone packet is answered before the kernel is asked for another.
        let (most, mut any) = (if self.is_flowing { BATCH } else { 1 }, false);
        for (place, warm_until) in &mut self.warm {
            for _ in 0..most {
                let Ok((len, _)) = recv(&sockets[*place], &mut self.buffer[..], RecvFlags::empty())
                else {
                    break;
                };
                (*warm_until, any) = (None, true);
                outlet.counts.received_by_kernel += 1;
                handle(&self.buffer[..len], &mut outlet);
            }
        }
        drop(outlet);
        self.is_flowing = any;
        if bypassed > 0 && self.packets_since_sleep < PACKETS_BEFORE_LEAVING {
            self.count_towards_leaving();
        }
        any || bypassed > 0
    }

    #[cold]
    fn count_towards_leaving(&mut self) {
        self.packets_since_sleep += 1;
        if self.packets_since_sleep == PACKETS_BEFORE_LEAVING {
            self.bypass.iter().for_each(|bypass| self.poll_set.remove(&bypass.receiver));
        }
    }

    /// Makes a packet end the host's sleep, and says whether it will.
    pub(crate) fn arm(&mut self) -> bool {
        let has_left = std::mem::take(&mut self.packets_since_sleep) == PACKETS_BEFORE_LEAVING;
        let bypass = self.bypass.as_ref().filter(|_| has_left);
        let is_armed = bypass.is_none_or(|it| self.poll_set.add(&it.receiver, RING).is_ok());
        if !is_armed {
            self.packets_since_sleep = PACKETS_BEFORE_LEAVING;
        }
        is_armed
    }

    /// Acts on one of its keys in the poll set.
    pub(crate) fn attend(&mut self, key: u64, host: &Host) {
        match key {
            RING => {}
            SERVER => self.give_up_bypass(host),
            _ => self.warm_up((key - FIRST_SOCKET) as usize),
        }
    }

    fn warm_up(&mut self, place: usize) {
        if self.warm.iter().all(|&(other, _)| other != place) {
            self.warm.push((place, None));
        }
    }

    /// Has every socket read at the next `receive`.
    pub(crate) fn warm_all(&mut self) {
        (0..self.sockets.len()).for_each(|place| self.warm_up(place));
    }

    /// Leaves the sockets that have been quiet to the poll set.
    pub(crate) fn cool_down(&mut self, now: Instant) {
        if let Some(bypass) = &self.bypass {
            bypass.receiver.wake();
            self.warm.retain_mut(|(_, until)| now < *until.get_or_insert(now + WARM_FOR));
        }
    }

    /// What the ring still holds is lost, and is sent again.
    fn give_up_bypass(&mut self, host: &Host) {
        let Some(bypass) = self.bypass.take() else { return };
        self.poll_set.remove(&bypass.receiver);
        bypass.server().into_iter().for_each(|server| self.poll_set.remove(server));
        let name = &self.interface;
        host.log(
            Level::Warn,
            format_args!("`weft xdp serve` has ended: going on with no bypass on {name}"),
        );
    }
}

/// Binds the port that TCP has if it can, and else another of the range.
fn bind(host: &Host, at: SocketAddr) -> Result<UdpSocket, String> {
    let (first, last) = match host.integer("first_port") as u16 {
        0 => (1024, u16::MAX),
        first => (first, host.integer("last_port") as u16),
    };
    let mut tried =
        (at.port()..=last).chain(first..at.port()).map(|port| UdpSocket::bind((at.ip(), port)));
    let is_taken =
        |result: &io::Result<_>| result.as_ref().is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
    let socket = tried.find(|result| !is_taken(result)).ok_or_else(|| {
        format!("every UDP port of {} in {first}..={last} is taken; widen transport.xdp.first_port and last_port", at.ip())
    })?;
    let prepare = |socket: UdpSocket| {
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER)?;
        sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER)?;
        socket.set_nonblocking(true).map(|()| socket)
    };
    socket
        .and_then(prepare)
        .map_err(|error| format!("cannot open UDP on {}: {}", at.ip(), net::explain(&error)))
}
