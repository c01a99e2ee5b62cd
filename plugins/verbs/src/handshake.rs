//! The greetings that join two queue pairs, and what to do with one. It does no I/O.
//!
//! Both sides act alike, so it does not matter who begins. Each new endpoint takes a higher
//! *epoch*, and repeats a hello with it, and with an echo of the peer's once that is known, until
//! it sees its own echoed. A greeting carries a MAC under the job's secret that covers both
//! modules and both epochs, so a forged, late or replayed one changes nothing.

use bytemuck::{Pod, Zeroable};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use weft_abi::raw::SECRET_LEN;

const MAC_LEN: usize = 32;
pub(crate) const GREETING_LEN: usize = size_of::<Wire>() + MAC_LEN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// "Here is my queue pair; answer me."
    Hello = 0,
    /// A hello from a side that is ready, which needs no answer.
    Ready = 1,
    /// "My end of your endpoint `echo` is gone."
    Closed = 2,
    /// "I could not make an end for your endpoint `echo`."
    Refused = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Greeting {
    pub(crate) kind: Kind,
    pub(crate) rank: u32,
    /// The ids of the sending and the receiving module.
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) queue_pair: u32,
    pub(crate) epoch: u64,
    /// The receiver's epoch as far as the sender knows it, or 0.
    pub(crate) echo: u64,
}

/// Little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Wire {
    kind: u8,
    rank: u32,
    queue_pair: u32,
    from: u64,
    to: u64,
    epoch: u64,
    echo: u64,
}

fn mac_of(body: &[u8], secret: &[u8; SECRET_LEN]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    mac.chain_update(b"weft verbs greeting 1").chain_update(body)
}

impl Greeting {
    pub(crate) fn seal(&self, secret: &[u8; SECRET_LEN]) -> [u8; GREETING_LEN] {
        let mut bytes = [0; GREETING_LEN];
        let (body, mac) = bytes.split_at_mut(size_of::<Wire>());
        body.copy_from_slice(bytemuck::bytes_of(&Wire {
            kind: self.kind as u8,
            rank: self.rank.to_le(),
            queue_pair: self.queue_pair.to_le(),
            from: self.from.to_le(),
            to: self.to.to_le(),
            epoch: self.epoch.to_le(),
            echo: self.echo.to_le(),
        }));
        mac.copy_from_slice(&mac_of(body, secret).finalize().into_bytes());
        bytes
    }

    /// The greeting in `bytes`, if a holder of `secret` sealed it.
    pub(crate) fn open(bytes: &[u8], secret: &[u8; SECRET_LEN]) -> Option<Self> {
        let (body, mac) = bytes.split_at_checked(size_of::<Wire>())?;
        mac_of(body, secret).verify_slice(mac).ok()?;
        let wire: Wire = bytemuck::pod_read_unaligned(body);
        let kinds = [Kind::Hello, Kind::Ready, Kind::Closed, Kind::Refused];
        Some(Self {
            kind: kinds.into_iter().find(|&kind| kind as u8 == wire.kind)?,
            rank: u32::from_le(wire.rank),
            from: u64::from_le(wire.from),
            to: u64::from_le(wire.to),
            queue_pair: u32::from_le(wire.queue_pair),
            epoch: u64::from_le(wire.epoch),
            echo: u64::from_le(wire.echo),
        })
    }
}

/// What one side knows of its handshakes with one peer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Epochs {
    /// That of our endpoint, or 0 while there is none.
    pub(crate) ours: u64,
    /// That of the endpoint which ours is joined to, or 0.
    pub(crate) theirs: u64,
    /// The peer's endpoints up to this one are done with.
    retired: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Ignore,
    /// The greeting is from an endpoint whose other end is gone: say so.
    Disown,
    /// Join our endpoint, made now if there is none, to the greeter's.
    Join,
    /// It is from the endpoint that ours is joined to.
    Continue,
    /// The other end of our endpoint is gone, or was never made.
    Orphaned,
}

impl Epochs {
    pub(crate) fn judge(&self, greeting: &Greeting) -> Step {
        let Greeting { epoch, echo, .. } = *greeting;
        match greeting.kind {
            Kind::Closed | Kind::Refused if echo != 0 && echo == self.ours => Step::Orphaned,
            Kind::Closed | Kind::Refused => Step::Ignore,
            _ if epoch <= self.retired || epoch < self.theirs => Step::Disown,
            _ if self.theirs != 0 && epoch > self.theirs => Step::Orphaned,
            _ if echo != 0 && echo != self.ours => Step::Disown,
            _ if self.theirs == 0 => Step::Join,
            _ => Step::Continue,
        }
    }

    /// Our endpoint is gone.
    pub(crate) fn retire(&mut self) {
        *self = Self { ours: 0, theirs: 0, retired: self.retired.max(self.theirs) };
    }
}

/// Nothing opens without the secret, and whatever opens with it survives a round trip.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    let secret = &[0x5a; SECRET_LEN];
    assert_eq!(Greeting::open(data, secret), None);
    let sealed = [data, &mac_of(data, secret).finalize().into_bytes()].concat();
    if let Some(greeting) = Greeting::open(&sealed, secret) {
        assert_eq!(greeting.seal(secret)[..], sealed);
        Epochs { ours: 2, theirs: 3, retired: 1 }.judge(&greeting);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn greeting(kind: Kind, epoch: u64, echo: u64) -> Greeting {
        Greeting { kind, rank: 3, from: 10, to: 20, queue_pair: 17, epoch, echo }
    }

    #[test]
    fn only_an_unchanged_greeting_under_the_jobs_secret_is_accepted() {
        let hello = greeting(Kind::Hello, 1, 2);
        let sealed = hello.seal(&[1; 32]);
        assert_eq!(Greeting::open(&sealed, &[1; 32]), Some(hello));
        assert_eq!(Greeting::open(&sealed, &[2; 32]), None);
        for index in 0..sealed.len() {
            let mut changed = sealed;
            changed[index] ^= 1;
            assert_eq!(Greeting::open(&changed, &[1; 32]), None);
            assert_eq!(Greeting::open(&sealed[..index], &[1; 32]), None);
        }
    }

    #[test]
    fn a_hello_joins_whether_or_not_this_side_has_begun() {
        let begun = Epochs { ours: 4, ..Epochs::default() };
        assert_eq!(Epochs::default().judge(&greeting(Kind::Hello, 1, 0)), Step::Join);
        assert_eq!(begun.judge(&greeting(Kind::Hello, 1, 0)), Step::Join);
        assert_eq!(begun.judge(&greeting(Kind::Hello, 1, 4)), Step::Join);
    }

    #[test]
    fn greetings_of_an_earlier_connection_neither_join_nor_break_a_later_one() {
        let mut epochs = Epochs { ours: 4, theirs: 7, retired: 0 };
        epochs.retire();
        for (ours, theirs) in [(0, 0), (5, 0), (5, 8)] {
            let epochs = Epochs { ours, theirs, ..epochs };
            assert_eq!(epochs.judge(&greeting(Kind::Hello, 7, 0)), Step::Disown);
            assert_eq!(epochs.judge(&greeting(Kind::Ready, 7, 4)), Step::Disown);
            assert_eq!(epochs.judge(&greeting(Kind::Closed, 0, 4)), Step::Ignore);
        }
    }

    #[test]
    fn a_peer_that_closes_or_begins_anew_orphans_the_endpoint() {
        let joined = Epochs { ours: 4, theirs: 7, retired: 0 };
        assert_eq!(joined.judge(&greeting(Kind::Hello, 7, 0)), Step::Continue);
        assert_eq!(joined.judge(&greeting(Kind::Hello, 8, 0)), Step::Orphaned);
        assert_eq!(joined.judge(&greeting(Kind::Closed, 0, 4)), Step::Orphaned);
    }
}
