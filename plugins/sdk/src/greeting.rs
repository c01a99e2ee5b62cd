//! The datagrams of a handshake, and what each means to its receiver.
//!
//! Both sides act alike, so it does not matter who begins. Each new endpoint takes a higher
//! *epoch*, and repeats a hello with it, and with an echo of the peer's once it has joined that,
//! until it sees its own echoed. The seal covers both sides and both epochs, so a forged, late or
//! replayed greeting changes nothing.

use crate::Seal;
use serde::{Deserialize, Serialize};
use weft_abi::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// "Here is my end; answer me."
    Hello,
    /// A hello from a side that is ready, which needs no answer.
    Ready,
    /// "My end of your endpoint `echo` is gone."
    Closed,
    /// "I could not make an end for your endpoint `echo`."
    Refused,
}

/// One datagram of a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    pub(crate) kind: Kind,
    /// The sender, by the receiver's number for it.
    pub(crate) from: u32,
    /// The receiver, by the sender's number for it.
    pub(crate) to: u32,
    pub(crate) epoch: u64,
    /// The receiver's epoch, if the sender has joined it, or 0.
    pub(crate) echo: u64,
    /// Yours to fill in and check: names the receiving module, where a rank has several.
    pub rail: u64,
    /// Yours to fill in: what the peer needs to join this end, such as a queue pair's number.
    pub end: u32,
}

impl Greeting {
    /// The most bytes that a sealed one takes.
    pub const LONGEST: usize = 48 + Seal::LEN;

    /// The peer that an opened greeting is from.
    pub fn sender(&self) -> u32 {
        self.from
    }

    /// The bytes to send.
    pub fn seal(&self, host: &Host) -> Option<Vec<u8>> {
        let mut seal = Seal::new(&host.introduce(self.to)?.secret, host.transport());
        Some(seal.seal(&postcard::to_allocvec(self).ok()?))
    }

    /// The greeting in `bytes`, if a peer has sealed it for this process.
    pub fn open(bytes: &[u8], host: &Host) -> Option<Self> {
        let greeting: Self = postcard::from_bytes(bytes).ok()?;
        let sender = host.introduce(greeting.from).filter(|it| it.alias == greeting.to)?;
        Seal::new(&sender.secret, host.transport()).open(bytes).map(|_| greeting)
    }
}

/// What one side knows of its endpoints with one peer. A module's epochs begin at random, so only
/// the peers that it has greeted know them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epochs {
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
    /// That of our endpoint.
    pub fn ours(&self) -> u64 {
        self.ours
    }

    /// That of the peer's.
    pub fn theirs(&self) -> u64 {
        self.theirs
    }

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

    /// What is left once our endpoint is gone.
    pub(crate) fn retired(self) -> Self {
        Self { ours: 0, theirs: 0, retired: self.retired.max(self.theirs) }
    }
}

/// Whatever parses as a greeting can be judged, and fits its limit.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    if let Ok(greeting) = postcard::from_bytes::<Greeting>(data) {
        Epochs { ours: 2, theirs: 3, retired: 1 }.judge(&greeting);
        assert!(postcard::to_allocvec(&greeting).unwrap().len() + Seal::LEN <= Greeting::LONGEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn greeting(kind: Kind, epoch: u64, echo: u64) -> Greeting {
        Greeting { kind, from: u32::MAX, to: u32::MAX, epoch, echo, rail: u64::MAX, end: u32::MAX }
    }

    #[test]
    fn the_longest_greeting_fits_its_limit() {
        let bytes = postcard::to_allocvec(&greeting(Kind::Refused, u64::MAX, u64::MAX)).unwrap();
        assert!(bytes.len() + Seal::LEN <= Greeting::LONGEST);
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
        let epochs = Epochs { ours: 4, theirs: 7, retired: 0 }.retired();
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
