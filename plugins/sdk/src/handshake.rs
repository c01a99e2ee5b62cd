//! Connecting and reconnecting by greetings, which may be lost, repeated or reordered.

use crate::{
    Deadlines, Endpoints,
    greeting::{Epochs, Greeting, Kind, Step},
};
use std::time::{Duration, Instant};
use weft_abi::{Failure, Host, Level, PeerTable, Upcalls};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Handshake {
    epochs: Epochs,
    is_joined: bool,
    /// The peer has joined our end.
    is_echoed: bool,
    /// The peer began it, and the host has not asked for it.
    is_unasked: bool,
    pause: Duration,
    /// The pauses so far, which leave out the time that this rank was away.
    waited: Duration,
}

/// The state of a [`Greeter`].
pub struct Handshakes {
    host: Host,
    last_epoch: u64,
    peers: PeerTable<Handshake>,
    /// When to repeat a hello, by peer and epoch.
    hellos: Deadlines<(u32, u64)>,
}

impl Handshakes {
    /// None yet.
    pub fn new(host: &Host) -> Result<Self, String> {
        let random =
            getrandom::u64().map_err(|error| format!("cannot get random bytes: {error}"))?;
        let (peers, hellos) = Default::default();
        Ok(Self { host: host.clone(), last_epoch: random >> 1, peers, hellos })
    }

    /// When [`Greeter::repeat_hellos`] next has work.
    pub fn deadline(&self) -> Option<Instant> {
        self.hellos.next()
    }

    /// An epoch that no endpoint has had.
    pub fn next_epoch(&mut self) -> u64 {
        self.last_epoch += 1;
        self.last_epoch
    }

    fn with(&mut self, peer: u32) -> &mut Handshake {
        self.peers.get_or_insert_with(peer, Handshake::default)
    }
}

/// How far [`Greeter::join`] has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Joining {
    /// Our end takes the peer's frames.
    Done,
    /// [`Greeter::joined`] or a failure follows.
    Begun,
}

/// A module that connects by greetings. It provides the first five functions, and calls the others.
pub trait Greeter: Sized {
    /// Our end of a connection.
    type Endpoint;

    /// Where it keeps these.
    fn parts(&mut self) -> (&mut Handshakes, &mut Endpoints<Self::Endpoint>);

    /// Makes our end.
    fn create(&mut self, peer: u32) -> Result<Self::Endpoint, String>;

    /// Joins our end to that of the greeting's sender.
    fn join(&mut self, greeting: &Greeting, epochs: Epochs) -> Result<Joining, String>;

    /// Seals and sends a greeting, which may be lost. There may be no endpoint.
    fn post(&mut self, peer: u32, greeting: Greeting);

    /// Closes an endpoint that the host has never used.
    fn discard(&mut self, peer: u32, endpoint: Self::Endpoint);

    /// Called before a hello is repeated. Only the peer's process can answer one, and it may be
    /// busy, so fail the endpoint only on the kernel's or the card's word.
    fn still_waiting(&mut self, _peer: u32, _waited: Duration) {}

    /// Drops all that is kept for a peer that the host has withdrawn, and that has no endpoint.
    fn forget(&mut self, _peer: u32) {}

    /// For `connect`.
    fn begin(&mut self, peer: u32) {
        let (handshakes, endpoints) = self.parts();
        handshakes.with(peer).is_unasked = false;
        if endpoints.is_vacant(peer) {
            match make_end(self, peer) {
                Ok(()) => greet(self, peer, Kind::Hello, 0),
                Err(cause) => _ = self.parts().1.fail(peer, Failure::Unreachable, cause),
            }
        }
    }

    /// Acts on a greeting that has been opened.
    fn hear(&mut self, greeting: &Greeting, upcalls: &mut Upcalls<'_>) {
        let (peer, (handshakes, endpoints)) = (greeting.from, self.parts());
        if endpoints.has_failed(peer) {
            return;
        }
        match handshakes.with(peer).epochs.judge(greeting) {
            Step::Ignore => return,
            Step::Disown => return greet(self, peer, Kind::Closed, greeting.epoch),
            Step::Orphaned => return orphan(self, peer, greeting.kind),
            Step::Continue => {}
            Step::Join => {
                if let Err(cause) = join_ends(self, greeting) {
                    greet(self, peer, Kind::Refused, greeting.epoch);
                    let (handshakes, endpoints) = self.parts();
                    handshakes.host.log(Level::Warn, format_args!("refusing rank {peer}: {cause}"));
                    endpoints.fail(peer, Failure::Unreachable, cause);
                    return;
                }
            }
        }
        self.parts().0.with(peer).is_echoed |= greeting.echo != 0;
        proceed(self, peer, greeting.kind == Kind::Hello, upcalls);
    }

    /// Ends what `join` has begun.
    fn joined(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.parts().0.with(peer).is_joined = true;
        proceed(self, peer, true, upcalls);
    }

    /// Repeats the unanswered hellos that are due.
    fn repeat_hellos(&mut self, now: Instant) {
        while let Some((peer, epoch)) = self.parts().0.hellos.take_due(now) {
            let (handshakes, endpoints) = self.parts();
            let Some(it) = handshakes.peers.get_mut(peer) else { continue };
            if it.epochs.ours != epoch || endpoints.is_announced(peer) || endpoints.has_failed(peer)
            {
                continue;
            }
            it.waited += it.pause;
            it.pause = LONGEST_PAUSE.min(it.pause * 2);
            let (waited, pause, echo) =
                (it.waited, it.pause, if it.is_joined { it.epochs.theirs } else { 0 });
            handshakes.hellos.set(now + pause, (peer, epoch));
            self.still_waiting(peer, waited);
            if !self.parts().1.has_failed(peer) {
                greet(self, peer, Kind::Hello, echo);
            }
        }
    }

    /// As [`Endpoints::next_failure`], but an endpoint that the host knows nothing of just goes.
    fn next_failure(&mut self, upcalls: &mut Upcalls<'_>) -> Option<u32> {
        loop {
            let (handshakes, endpoints) = self.parts();
            let peer = endpoints.next_failure(upcalls)?;
            if endpoints.is_announced(peer)
                || !handshakes.peers.get(peer).is_some_and(|it| it.is_unasked)
            {
                return Some(peer);
            }
            abandon(self, peer);
        }
    }

    /// For every `disconnect`, once any endpoint has been removed. With `tell`, the peer hears of it.
    fn part(&mut self, peer: u32, tell: bool) {
        let handshakes = self.parts().0;
        if handshakes.host.is_withdrawn(peer) {
            handshakes.peers.remove(peer);
            return self.forget(peer);
        }
        let Some(it) = handshakes.peers.get_mut(peer) else { return };
        let theirs = it.epochs.theirs;
        *it = Handshake { epochs: it.epochs.retired(), ..Handshake::default() };
        if tell && theirs != 0 {
            greet(self, peer, Kind::Closed, theirs);
        }
    }
}

fn make_end(module: &mut impl Greeter, peer: u32) -> Result<(), String> {
    let endpoint = module.create(peer)?;
    let (handshakes, endpoints) = module.parts();
    endpoints.get_or_insert_with(peer, || endpoint);
    let epoch = handshakes.next_epoch();
    handshakes.hellos.set(Instant::now() + FIRST_PAUSE, (peer, epoch));
    let it = handshakes.with(peer);
    (it.epochs.ours, it.pause) = (epoch, FIRST_PAUSE);
    Ok(())
}

fn join_ends(module: &mut impl Greeter, greeting: &Greeting) -> Result<(), String> {
    let (peer, (handshakes, endpoints)) = (greeting.from, module.parts());
    if endpoints.is_vacant(peer) {
        handshakes.with(peer).is_unasked = true;
        make_end(module, peer)?;
    }
    let epochs = &mut module.parts().0.with(peer).epochs;
    epochs.theirs = greeting.epoch;
    let epochs = *epochs;
    let joining = module.join(greeting, epochs)?;
    module.parts().0.with(peer).is_joined = joining == Joining::Done;
    Ok(())
}

fn proceed(module: &mut impl Greeter, peer: u32, must_answer: bool, upcalls: &mut Upcalls<'_>) {
    let (handshakes, endpoints) = module.parts();
    let Handshake { is_joined: true, is_echoed, epochs, .. } = *handshakes.with(peer) else {
        return;
    };
    if is_echoed {
        endpoints.announce(peer, upcalls);
    }
    if must_answer {
        greet(module, peer, if is_echoed { Kind::Ready } else { Kind::Hello }, epochs.theirs);
    }
}

fn greet(module: &mut impl Greeter, peer: u32, kind: Kind, echo: u64) {
    let handshakes = module.parts().0;
    if let Some(introduction) = handshakes.host.introduce(peer) {
        let (from, epoch) = (introduction.alias, handshakes.with(peer).epochs.ours);
        module.post(peer, Greeting { kind, from, to: peer, epoch, echo, rail: 0, end: 0 });
    }
}

fn orphan(module: &mut impl Greeter, peer: u32, kind: Kind) {
    let (handshakes, endpoints) = module.parts();
    if endpoints.is_announced(peer) {
        endpoints.fail(peer, Failure::Broken, "the peer has closed its end");
    } else if kind == Kind::Refused {
        endpoints.fail(
            peer,
            Failure::Unreachable,
            "the peer could not make its end; its log says why",
        );
    } else {
        // Nothing has been sent on it, so the host need not know.
        let is_wanted = !handshakes.with(peer).is_unasked;
        abandon(module, peer);
        if is_wanted {
            module.begin(peer);
        }
    }
}

fn abandon(module: &mut impl Greeter, peer: u32) {
    let has_failed = module.parts().1.has_failed(peer);
    if let Some(endpoint) = module.parts().1.remove(peer) {
        module.discard(peer, endpoint);
    }
    module.part(peer, !has_failed);
}
