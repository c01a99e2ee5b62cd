//! The connecting side of the handshake.

use super::{
    cipher::{Cipher, Exchange},
    handshake::{self, CHALLENGE_LEN, Hello, OUTCOME_LEN, Reader, VERDICT_LEN, Verdict},
    network::{Network, Way},
    rail::{Rail, Source},
    silence::{Health, Sample, Watch},
};
use crate::{Interest, Seal};
use socket2::Socket;
use std::{
    io::{self, ErrorKind},
    time::{Duration, Instant},
};

/// A listener hangs up on a dialer that is slow to speak, or whose attempt crosses its own, so
/// the dialer tries again. What hangs up this often without a challenge is not a rank.
const MAX_HANG_UPS: u32 = 50;
const MAX_PAUSE: Duration = Duration::from_millis(250);

type Watched = crate::Watched<Socket>;

/// A connection whose other end has proved itself.
pub(crate) struct Proven {
    pub(crate) watched: Watched,
    pub(crate) local: bool,
    /// The peer's attempts up to this one are over.
    pub(crate) serial: u64,
    pub(crate) cipher: Option<Box<Cipher>>,
}

enum Step {
    Connecting { hello: Vec<u8> },
    AwaitingChallenge,
    AwaitingVerdict { exchange: Option<Exchange> },
}

struct Attempt {
    watched: Watched,
    step: Step,
    seal: Seal,
    reader: Reader,
    watch: Watch,
}

pub(crate) struct Dialer {
    peer: u32,
    pub(crate) way: Way,
    /// None during the pause before the next, and until the network has given it a socket.
    attempt: Option<Attempt>,
    pub(crate) awaits_socket: bool,
    /// When the attempt or the pause began.
    since: Instant,
    pause: Duration,
    hang_ups: u32,
}

impl Dialer {
    pub(crate) fn new(peer: u32, way: Way) -> Self {
        Self {
            peer,
            way,
            attempt: None,
            awaits_socket: false,
            since: Instant::now(),
            pause: Duration::ZERO,
            hang_ups: 0,
        }
    }

    /// When the pause ends, if this is one.
    pub(crate) fn resumes_at(&self) -> Option<Instant> {
        (self.attempt.is_none() && !self.awaits_socket).then(|| self.since + self.pause)
    }

    /// Takes at most one step. An error is final, unless it is a want of descriptors.
    pub(crate) fn advance(&mut self, rail: &mut Rail<impl Network>) -> io::Result<Option<Proven>> {
        if self.awaits_socket || self.resumes_at().is_some_and(|time| time <= Instant::now()) {
            let socket = rail.network.connect(self.peer)?;
            self.awaits_socket = socket.is_none();
            self.attempt = socket.map(|socket| self.start(rail, socket)).transpose()?;
            self.since = Instant::now();
        }
        let error = match self.step(rail) {
            Ok(proven) => return Ok(proven),
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::WouldBlock => self.check_silence(rail.host.link_timeout())?,
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                self.hang_ups += 1;
                if self.hang_ups > MAX_HANG_UPS {
                    return Err(io::Error::other("what listens there keeps hanging up"));
                }
                self.pause_and_retry(rail);
            }
            // Within a host, only a busy listener's full backlog loses a connect.
            ErrorKind::TimedOut if self.way.is_local => self.pause_and_retry(rail),
            _ => return Err(error),
        }
        Ok(None)
    }

    pub(crate) fn abandon(&mut self, rail: &mut Rail<impl Network>) {
        if std::mem::take(&mut self.awaits_socket) {
            rail.network.abandon(self.peer);
        }
        if let Some(mut attempt) = self.attempt.take() {
            rail.poll_set.forget(&mut attempt.watched);
        }
    }

    fn pause_and_retry(&mut self, rail: &mut Rail<impl Network>) {
        self.abandon(rail);
        self.since = Instant::now();
        self.pause = (self.pause * 2).clamp(Duration::from_millis(4), MAX_PAUSE);
    }

    fn start(&self, rail: &mut Rail<impl Network>, socket: Socket) -> io::Result<Attempt> {
        let begun = rail.begin(self.peer);
        let (mut seal, alias) =
            begun.ok_or_else(|| io::Error::other("the job's secret is unknown"))?;
        let mut watched = Watched::new(socket);
        rail.serial += 1;
        let hello = Hello {
            rail: self.way.rail,
            from: alias,
            to: self.peer,
            serial: rail.serial,
            nonce: handshake::nonce()?,
        };
        rail.poll_set.watch(
            &mut watched,
            Source::Dialer(self.peer).key(),
            Interest::InputAndRoom,
        )?;
        let step = Step::Connecting { hello: seal.seal(&hello.encode()) };
        Ok(Attempt { watched, step, seal, reader: Reader::default(), watch: Watch::default() })
    }

    fn step(&mut self, rail: &Rail<impl Network>) -> io::Result<Option<Proven>> {
        let Some(Attempt { watched, step, seal, reader, .. }) = &mut self.attempt else {
            return Ok(None);
        };
        let impostor = || io::Error::other("what listens there does not know this job's secret");
        match step {
            Step::Connecting { hello } => {
                handshake::send_whole(&watched.fd, hello)?;
                rail.poll_set.watch(watched, Source::Dialer(self.peer).key(), Interest::Input)?;
                *step = Step::AwaitingChallenge;
            }
            Step::AwaitingChallenge => {
                seal.open(reader.read(&watched.fd, CHALLENGE_LEN)?).ok_or_else(impostor)?;
                self.hang_ups = 0;
                let (exchange, proof) = match rail.encrypts {
                    true => offer_keys(seal).ok_or_else(|| io::Error::other("cannot make keys"))?,
                    false => (None, Vec::new()),
                };
                handshake::send_whole(&watched.fd, &seal.seal(&proof))?;
                *step = Step::AwaitingVerdict { exchange };
            }
            Step::AwaitingVerdict { exchange } => {
                let verdict = reader.read(&watched.fd, VERDICT_LEN + rail.exchange_len())?;
                let (outcome, keys) =
                    seal.open(verdict).ok_or_else(impostor)?.split_at(OUTCOME_LEN);
                let Verdict::Accepted { serial } = Verdict::decode(outcome).ok_or_else(impostor)?
                else {
                    return Err(io::Error::other(
                        "that rank is out of file descriptors: raise `ulimit -n` (RLIMIT_NOFILE)",
                    ));
                };
                let finish = |mut exchange: Exchange| {
                    exchange.read(keys).and_then(|()| exchange.finish()).ok_or_else(impostor)
                };
                let cipher = exchange.take().map(finish).transpose()?;
                let (attempt, local) = (self.attempt.take(), self.way.is_local);
                return Ok(attempt.map(|Attempt { watched, .. }| Proven {
                    watched,
                    local,
                    serial,
                    cipher,
                }));
            }
        }
        Ok(None)
    }

    /// The peer's kernel must answer in time. The peer itself may take as long as it likes.
    fn check_silence(&mut self, timeout: Duration) -> io::Result<()> {
        let Some(attempt) = self.attempt.as_mut().filter(|_| !self.way.is_local) else {
            return Ok(());
        };
        let (now, socket) = (Instant::now(), &attempt.watched.fd);
        let silent = match attempt.step {
            Step::Connecting { .. } => now - self.since >= timeout && socket.peer_addr().is_err(),
            _ => attempt.watch.judge(Sample::of(socket), now, timeout) == Health::Silent,
        };
        if silent { Err(io::Error::other(format!("no answer in {timeout:?}"))) } else { Ok(()) }
    }
}

/// Begins the key exchange, and gives its first message.
fn offer_keys(seal: &Seal) -> Option<(Option<Exchange>, Vec<u8>)> {
    let mut exchange = Exchange::new(&seal.derive_key(), true)?;
    let message = exchange.write()?.to_vec();
    Some((Some(exchange), message))
}
