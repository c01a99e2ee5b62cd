//! Making one network's connections, whichever side begins them.

use super::{
    dialer::{Dialer, Proven},
    direct::Direct,
    interface::Interface,
    listener::Listener,
    listening::{Listening, listen_as_configured},
    network::Network,
    rail::{Rail, Source},
    socket::{self, Options},
    stream::Stream,
};
use crate::{Endpoints, PollSet};
use socket2::Socket;
use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Instant,
};
use weft_abi::{Failure, Host, Level, Param, raw};

/// Listens on one interface, dials, and settles attempts that cross. It keeps strangers out, and
/// never takes an abandoned attempt for a new one. Its descriptor is readable when
/// [`advance`](Self::advance) has work.
pub struct Connector<N = Direct> {
    rail: Rail<N>,
    listener: Listener,
    dialers: BTreeMap<u32, Dialer>,
    /// When the dialers between hosts are next checked for silence.
    next_check: Instant,
}

impl Connector {
    /// The parameters that `open` reads. Declare them as the component's, or among those.
    pub const PARAMS: [Param; 5] = [
        Param::new(
            c"interfaces",
            raw::PARAM_LIST,
            c"",
            c"Interfaces to use, by name (eth1, ib*), address or subnet; ^ excludes one. Empty: all.",
        ),
        Param::new(
            c"congestion",
            raw::PARAM_TEXT,
            c"auto",
            c"The congestion control. auto: reno within a host, the system's between hosts.",
        ),
        Param::new(
            c"socket_buffer",
            raw::PARAM_SIZE,
            c"0",
            c"The kernel's send and receive buffer of each socket. 0: the kernel tunes them.",
        )
        .range(0, 1 << 30),
        Param::new(c"first_port", raw::PARAM_INTEGER, c"0", c"The lowest port to listen on. 0: any.")
            .range(0, 65535),
        Param::new(
            c"last_port",
            raw::PARAM_INTEGER,
            c"65535",
            c"The highest port to listen on, if first_port is set.",
        )
        .range(1, 65535),
    ];

    /// Those of them that `open_untuned` reads.
    pub const PLACES: [Param; 3] = {
        let [interfaces, _, _, first_port, last_port] = Self::PARAMS;
        [interfaces, first_port, last_port]
    };

    /// One for each chosen interface, or for loopback alone if every rank is on this host. Make a
    /// module of each, in this order.
    pub fn open(host: &Host) -> Result<Vec<Self>, String> {
        Self::open_tuned(host, false)
    }

    /// As `open`, with a [`Cipher`](super::Cipher) in each stream.
    pub fn open_encrypting(host: &Host) -> Result<Vec<Self>, String> {
        Self::open_tuned(host, true)
    }

    fn open_tuned(host: &Host, encrypts: bool) -> Result<Vec<Self>, String> {
        let congestion = socket::congestion(&host.text("congestion"));
        let options = Options {
            congestion: congestion
                .map_err(|why| format!("transport.{}.congestion: {why}", host.transport()))?,
            buffer: host.size("socket_buffer"),
            link_timeout: host.link_timeout(),
            encrypts,
        };
        Self::open_with(host, options)
    }

    /// As `open`, for streams that carry next to nothing.
    pub fn open_untuned(host: &Host) -> Result<Vec<Self>, String> {
        Self::open_with(host, Options { link_timeout: host.link_timeout(), ..Options::default() })
    }

    fn open_with(host: &Host, options: Options) -> Result<Vec<Self>, String> {
        let listening = listen_as_configured(host, &options)?;
        let addresses: Arc<[_]> = listening.iter().map(|it| it.address.clone()).collect();
        let open = |(index, Listening { interface, sockets, .. })| {
            let (addresses, options) = (addresses.clone(), options.clone());
            let encrypts = options.encrypts;
            let direct = Direct { host: host.clone(), interface, addresses, index, options };
            Self::new(host, direct, sockets, encrypts)
        };
        let opened: io::Result<_> = listening.into_iter().enumerate().map(open).collect();
        opened.map_err(|error| format!("cannot open a module: {}", socket::explain(&error)))
    }

    /// Where it listens.
    pub fn interface(&self) -> &Interface {
        &self.rail.network.interface
    }

    /// Its address and port on each of the interface's networks.
    pub fn ports(&self) -> impl Iterator<Item = SocketAddr> {
        let Direct { addresses, index, .. } = &self.rail.network;
        addresses[*index].ports.iter().map(|port| port.socket_address())
    }
}

impl<N: Network> Connector<N> {
    /// One that gets its sockets from a go-between, and so has a [`Cipher`](super::Cipher) in each
    /// stream.
    pub fn through(host: &Host, network: N) -> io::Result<Self> {
        Self::new(host, network, Vec::new(), true)
    }

    fn new(host: &Host, network: N, sockets: Vec<Socket>, encrypts: bool) -> io::Result<Self> {
        let poll_set = PollSet::new()?;
        network.wait_fd().map(|fd| poll_set.add(fd, Source::Network.key())).transpose()?;
        let rail = Rail { host: host.clone(), network, encrypts, poll_set, serial: 0 };
        let listener = Listener::new(&rail, sockets)?;
        Ok(Self { rail, listener, dialers: BTreeMap::new(), next_check: Instant::now() })
    }

    /// What its module is called.
    pub fn name(&self) -> &str {
        self.rail.network.name()
    }

    /// Where its sockets come from.
    pub fn network(&mut self) -> &mut N {
        &mut self.rail.network
    }

    /// What its module publishes.
    pub fn address(&self) -> Vec<u8> {
        self.rail.network.address()
    }

    /// Whether its network is one of the rails to `peer`, or why not.
    pub fn reach(&self, peer: u32) -> Result<(), String> {
        self.rail.network.way(peer).map(drop)
    }

    /// For `connect`: starts to dial, unless `peer` has an endpoint or is being dialed.
    pub fn dial<T>(&mut self, peer: u32, endpoints: &mut Endpoints<T>) {
        if !endpoints.is_vacant(peer) || self.dialers.contains_key(&peer) {
            return;
        }
        match self.rail.network.way(peer) {
            Ok(way) => {
                self.dialers.insert(peer, Dialer::new(peer, way));
                // The first step only starts the attempt.
                self.step_dialer(peer, endpoints);
            }
            Err(cause) => _ = endpoints.fail(peer, Failure::Unreachable, cause),
        }
    }

    /// For `disconnect`: stops dialing, and forgets a peer that the host has withdrawn.
    pub fn hang_up(&mut self, peer: u32) {
        self.stop_dialing(peer);
        if self.rail.host.is_withdrawn(peer) {
            self.listener.forget(&self.rail, peer);
        }
    }

    fn stop_dialing(&mut self, peer: u32) {
        if let Some(mut dialer) = self.dialers.remove(&peer) {
            dialer.abandon(&mut self.rail);
        }
    }

    /// Whether an attempt of ours is under way.
    #[inline]
    pub fn is_dialing(&self) -> bool {
        !self.dialers.is_empty()
    }

    /// Whether no handshake is under way, on either side.
    pub fn is_idle(&self) -> bool {
        !self.is_dialing() && self.listener.is_idle()
    }

    /// How many callers did not know the secret.
    pub fn strangers(&self) -> u64 {
        self.listener.strangers
    }

    /// When `advance` has work though the descriptor is not readable.
    pub fn deadline(&self) -> Option<Instant> {
        let due = |it: &Dialer| it.resumes_at().or((!it.way.is_local).then_some(self.next_check));
        self.dialers.values().filter_map(due).chain(self.listener.deadline()).min()
    }

    /// Takes every handshake a step further, and gives the new connections. Make an endpoint of each
    /// at once. It fails the peers that cannot be reached, and those that have connected anew.
    pub fn advance<T>(&mut self, endpoints: &mut Endpoints<T>) -> Vec<Stream> {
        let mut streams: Vec<Stream> = Vec::new();
        for key in self.rail.poll_set.ready() {
            match Source::of(key) {
                Source::Listener(index) => self.listener.accept(&self.rail, index),
                Source::Caller(fd) => streams.extend(self.hear(fd, &streams, endpoints)),
                Source::Dialer(peer) => streams.extend(self.step_dialer(peer, endpoints)),
                Source::Network => streams.extend(self.collect(endpoints)),
            }
        }
        let now = Instant::now();
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.next_check = now + Stream::period(self.rail.host.link_timeout());
            self.listener.expire(&self.rail, now);
            let dialed: Vec<_> = self.dialers.keys().copied().collect();
            streams.extend(dialed.into_iter().filter_map(|peer| self.step_dialer(peer, endpoints)));
        }
        streams
    }

    fn collect<T>(&mut self, endpoints: &mut Endpoints<T>) -> Vec<Stream> {
        for socket in self.rail.network.collect() {
            self.listener.adopt(&self.rail, socket);
        }
        let waiting = self.dialers.iter().filter(|(_, dialer)| dialer.awaits_socket);
        let waiting: Vec<_> = waiting.map(|(&peer, _)| peer).collect();
        waiting.into_iter().filter_map(|peer| self.step_dialer(peer, endpoints)).collect()
    }

    fn step_dialer<T>(&mut self, peer: u32, endpoints: &mut Endpoints<T>) -> Option<Stream> {
        let dialer = self.dialers.get_mut(&peer)?;
        let error = loop {
            match dialer.advance(&mut self.rail) {
                Ok(proven) => return proven.map(|proven| self.establish(peer, proven)),
                Err(error)
                    if socket::is_out_of_descriptors(&error) && self.listener.shed(&self.rail) => {}
                Err(error) => break error,
            }
        };
        let cause = format!("cannot connect to {}: {}", dialer.way.to, socket::explain(&error));
        endpoints.fail(peer, Failure::Unreachable, cause);
        self.stop_dialing(peer);
        None
    }

    /// Takes an accepted connection a step further. A rank that we hang up on dials again, unless
    /// our own attempt has reached it by then.
    fn hear<T>(&mut self, fd: u32, new: &[Stream], endpoints: &mut Endpoints<T>) -> Option<Stream> {
        let caller = self.listener.hear(&self.rail, fd)?;
        let (peer, alias) = (caller.hello.from, caller.hello.to);
        if !endpoints.is_vacant(peer) || new.iter().any(|stream| stream.peer() == peer) {
            endpoints.fail(
                peer,
                Failure::Broken,
                "connection lost: the peer has given it up and connected anew",
            );
            return None;
        }
        if let Some(dialer) = self.dialers.get_mut(&peer) {
            // Of two attempts that cross, the lower rank's wins.
            if alias < peer {
                return None;
            }
            dialer.abandon(&mut self.rail);
        }
        self.listener.admit(&self.rail, caller).map(|proven| self.establish(peer, proven))
    }

    fn establish(&mut self, peer: u32, proven: Proven) -> Stream {
        let Proven { mut watched, local, serial, cipher } = proven;
        self.listener.end_attempts(&self.rail, peer, serial);
        self.stop_dialing(peer);
        self.rail.poll_set.forget(&mut watched);
        let name = self.name();
        self.rail.host.log(Level::Debug, format_args!("{name}: connected to rank {peer}"));
        let mut stream = Stream::new(peer, watched, local, self.rail.host.link_timeout());
        stream.cipher = cipher;
        stream
    }
}

impl<N> AsFd for Connector<N> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.rail.poll_set.as_fd()
    }
}
