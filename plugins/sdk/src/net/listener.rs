//! The accepting side of the handshake, and keeping strangers out.

use super::{
    cipher::Exchange,
    dialer::Proven,
    handshake::{self, CHALLENGE_LEN, HELLO_LEN, Hello, PROOF_LEN, Reader, Verdict},
    network::Network,
    rail::{Rail, Source},
    socket,
};
use crate::{Interest, Level, Seal};
use socket2::Socket;
use std::{
    collections::{HashMap, VecDeque},
    io::{self, ErrorKind},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    time::{Duration, Instant},
};

type Watched = crate::Watched<Socket>;

/// The most connections held that have shown no knowledge of the secret, and for how long.
/// A rank that is turned away by these limits dials again.
const MAX_UNKNOWN: usize = 16;
const PATIENCE: Duration = Duration::from_secs(3);
const ACCEPTS_AT_ONCE: usize = 32;
/// How long not to accept after the kernel could not give us a connection.
const RESPITE: Duration = Duration::from_millis(50);

/// An accepted connection that has yet to say hello.
struct Unknown {
    watched: Watched,
    reader: Reader,
    since: Instant,
}

/// A connection whose hello was good, and whose proof may take any time.
pub(crate) struct Caller {
    watched: Watched,
    reader: Reader,
    seal: Seal,
    local: bool,
    pub(crate) hello: Hello,
    /// From the proof on, if the connection is to be encrypted.
    exchange: Option<Exchange>,
}

impl Caller {
    /// Reads the proof, and says whether it is good.
    fn prove(&mut self, rail: &Rail<impl Network>) -> io::Result<bool> {
        let proof = self.reader.read(&self.watched.fd, PROOF_LEN + rail.exchange_len())?;
        let key = self.seal.derive_key();
        let Some(keys) = self.seal.open(proof) else { return Ok(false) };
        if !rail.encrypts {
            return Ok(true);
        }
        self.exchange = Exchange::new(&key, false);
        Ok(self.exchange.as_mut().and_then(|exchange| exchange.read(keys)).is_some())
    }

    fn tell(&mut self, verdict: Verdict) -> Option<()> {
        let mut content = verdict.encode();
        if let Some(exchange) = &mut self.exchange {
            content.extend(exchange.write()?);
        }
        handshake::send_whole(&self.watched.fd, &self.seal.seal(&content)).ok()
    }
}

fn id(watched: &Watched) -> u32 {
    watched.fd.as_raw_fd() as u32
}

pub(crate) struct Listener {
    sockets: Vec<Watched>,
    /// Oldest first.
    unknown: VecDeque<Unknown>,
    /// At most one per rank.
    callers: Vec<Caller>,
    /// Each peer's latest serial that we know of. Its earlier attempts are over.
    serials: HashMap<u32, u64>,
    /// Given up to accept a connection when descriptors run out, so that its rank can be told.
    reserve: Option<OwnedFd>,
    resumes_at: Option<Instant>,
    pub(crate) strangers: u64,
}

impl Listener {
    pub(crate) fn new(rail: &Rail<impl Network>, sockets: Vec<Socket>) -> io::Result<Self> {
        let mut listener = Self {
            sockets: sockets.into_iter().map(Watched::new).collect(),
            unknown: VecDeque::new(),
            callers: Vec::new(),
            serials: HashMap::new(),
            reserve: placeholder(rail),
            resumes_at: None,
            strangers: 0,
        };
        listener.watch(rail, Interest::Input)?;
        Ok(listener)
    }

    fn watch(&mut self, rail: &Rail<impl Network>, interest: Interest) -> io::Result<()> {
        (0..).zip(&mut self.sockets).try_for_each(|(index, socket)| {
            rail.poll_set.watch(socket, Source::Listener(index).key(), interest).map_err(Into::into)
        })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.unknown.is_empty() && self.callers.is_empty()
    }

    /// Takes new connections from a listening socket that is ready.
    pub(crate) fn accept(&mut self, rail: &Rail<impl Network>, index: u32) {
        for round in 0..ACCEPTS_AT_ONCE {
            let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
            match self.sockets[index as usize].fd.accept4(flags) {
                Ok((socket, _)) => self.adopt(rail, socket),
                // The kernel reports a want of descriptors even if no one is waiting.
                Err(error) if round > 0 || error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    let freed = socket::is_out_of_descriptors(&error)
                        && (self.shed(rail) || self.reserve.take().is_some());
                    if !freed {
                        self.resumes_at = Some(Instant::now() + RESPITE);
                        let _ = self.watch(rail, Interest::Nothing);
                        return;
                    }
                }
            }
        }
    }

    /// Takes a new connection.
    pub(crate) fn adopt(&mut self, rail: &Rail<impl Network>, socket: Socket) {
        let (watched, since) = (Watched::new(socket), Instant::now());
        self.greet(rail, Unknown { watched, reader: Reader::default(), since });
        if self.unknown.len() > MAX_UNKNOWN {
            self.shed(rail);
        }
    }

    /// Hangs up on the oldest connection that has not said hello, if there is one.
    pub(crate) fn shed(&mut self, rail: &Rail<impl Network>) -> bool {
        let Some(mut oldest) = self.unknown.pop_front() else { return false };
        rail.poll_set.forget(&mut oldest.watched);
        self.strangers += 1;
        true
    }

    /// Reads from an accepted connection, and gives it up once it has proved itself.
    pub(crate) fn hear(&mut self, rail: &Rail<impl Network>, fd: u32) -> Option<Caller> {
        if let Some(index) = self.unknown.iter().position(|unknown| id(&unknown.watched) == fd) {
            let unknown = self.unknown.remove(index)?;
            self.greet(rail, unknown);
            return None;
        }
        let index = self.callers.iter().position(|caller| id(&caller.watched) == fd)?;
        let proven = match self.callers[index].prove(rail) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
            proven => proven.unwrap_or(false),
        };
        let mut caller = self.callers.swap_remove(index);
        rail.poll_set.forget(&mut caller.watched);
        proven.then_some(caller)
    }

    fn greet(&mut self, rail: &Rail<impl Network>, mut unknown: Unknown) {
        let source = Source::Caller(id(&unknown.watched)).key();
        let greeting = match unknown.reader.read(&unknown.watched.fd, HELLO_LEN) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if rail.poll_set.watch(&mut unknown.watched, source, Interest::Input).is_ok() {
                    let place = self.unknown.partition_point(|other| other.since <= unknown.since);
                    self.unknown.insert(place, unknown);
                }
                return;
            }
            message => message.ok().and_then(|message| open_hello(rail, message)),
        };
        let Unknown { mut watched, reader, .. } = unknown;
        let challenged = match greeting {
            Some((hello, mut seal)) => self
                .challenge(rail, &mut watched, &hello, &mut seal)
                .map(|local| (hello, seal, local)),
            None => {
                // A challenge that proves nothing stops a rank of another job from trying again.
                let _ = handshake::send_whole(&watched.fd, &[0; CHALLENGE_LEN]);
                self.strangers += 1;
                None
            }
        };
        match challenged {
            Some((hello, seal, local)) => {
                self.callers.push(Caller { watched, reader, seal, local, hello, exchange: None })
            }
            None => rail.poll_set.forget(&mut watched),
        }
    }

    /// Answers a hello that is current, and says whether its path is local.
    fn challenge(
        &mut self,
        rail: &Rail<impl Network>,
        watched: &mut Watched,
        hello: &Hello,
        seal: &mut Seal,
    ) -> Option<bool> {
        if self.serials.get(&hello.from).is_some_and(|&latest| hello.serial <= latest) {
            return None;
        }
        self.end_attempts(rail, hello.from, hello.serial);
        let local = rail.network.way(hello.from).is_ok_and(|way| way.is_local);
        if !local {
            socket::tune_for_network(&watched.fd, rail.host.link_timeout()).ok()?;
        }
        handshake::send_whole(&watched.fd, &seal.seal(&handshake::nonce().ok()?)).ok()?;
        rail.poll_set.watch(watched, Source::Caller(id(watched)).key(), Interest::Input).ok()?;
        Some(local)
    }

    /// Hangs up on `peer`'s attempts up to `serial`, now and whenever they arrive.
    pub(crate) fn end_attempts(&mut self, rail: &Rail<impl Network>, peer: u32, serial: u64) {
        let latest = self.serials.entry(peer).or_default();
        *latest = serial.max(*latest);
        let over = |caller: &mut Caller| caller.hello.from == peer && caller.hello.serial <= serial;
        for mut caller in self.callers.extract_if(.., over) {
            rail.poll_set.forget(&mut caller.watched);
        }
    }

    /// Drops all that it knows of a peer whose number may come to stand for another process.
    pub(crate) fn forget(&mut self, rail: &Rail<impl Network>, peer: u32) {
        self.end_attempts(rail, peer, u64::MAX);
        self.serials.remove(&peer);
    }

    /// Ends the handshake of a caller that the module wants.
    pub(crate) fn admit(
        &mut self,
        rail: &Rail<impl Network>,
        mut caller: Caller,
    ) -> Option<Proven> {
        let Caller { local, hello, .. } = caller;
        while !self.restore_reserve(rail) && self.shed(rail) {}
        if self.reserve.is_none() {
            let cause = socket::explain(&io::Error::from_raw_os_error(libc::EMFILE));
            rail.host.log(Level::Warn, format_args!("refusing rank {}: {cause}", hello.from));
            caller.tell(Verdict::Exhausted);
            drop(caller);
            self.restore_reserve(rail);
            return None;
        }
        caller.tell(Verdict::Accepted { serial: rail.serial })?;
        let cipher = match caller.exchange {
            Some(exchange) => Some(exchange.finish()?),
            None => None,
        };
        Some(Proven { watched: caller.watched, local, serial: hello.serial, cipher })
    }

    fn restore_reserve(&mut self, rail: &Rail<impl Network>) -> bool {
        self.reserve = self.reserve.take().or_else(|| placeholder(rail));
        self.reserve.is_some()
    }

    /// When `expire` next has work.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let oldest = self.unknown.front().map(|unknown| unknown.since + PATIENCE);
        oldest.into_iter().chain(self.resumes_at).min()
    }

    pub(crate) fn expire(&mut self, rail: &Rail<impl Network>, now: Instant) {
        while self.unknown.front().is_some_and(|oldest| oldest.since + PATIENCE <= now) {
            self.shed(rail);
        }
        self.restore_reserve(rail);
        if self.resumes_at.is_some_and(|time| time <= now) {
            self.resumes_at = self.watch(rail, Interest::Input).is_err().then_some(now + RESPITE);
        }
    }
}

/// A descriptor that only holds a place in the process's table.
fn placeholder(rail: &Rail<impl Network>) -> Option<OwnedFd> {
    rail.poll_set.as_fd().try_clone_to_owned().ok()
}

/// The hello in `message`, if it is from a peer and for this module.
fn open_hello(rail: &Rail<impl Network>, message: &[u8]) -> Option<(Hello, Seal)> {
    let hello = Hello::decode(message)?;
    let (mut seal, alias) = rail.begin(hello.from)?;
    seal.open(message)?;
    (hello.to == alias && usize::from(hello.rail) == rail.network.index()).then_some((hello, seal))
}
