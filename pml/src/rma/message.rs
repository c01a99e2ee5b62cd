//! What origins and targets send each other. Numbers are little-endian, and nothing is padded, so
//! that an access of eight bytes fits one cache line of shared memory.
//!
//! A message begins with its window's context (8 bytes), its number on its link (1) and flags (1).
//!
//! | Message | Then |
//! |---|---|
//! | An ask | Records: action (1), count of runs (1), length (2), perhaps a combiner (2), an offset (8) or the runs (32 each), data |
//! | An answer | What the records have fetched, then the place among those of each that was refused (2); or, to a payload, perhaps an address (8) and a key; or a dead holder's `Label`, encoded by postcard |

use super::{Action, Lock, Update, lock::Claim};
use crate::{
    Context, Rank, Tag,
    datatype::Runs,
    envelope::Envelope,
    process::{Addressed, PeerId},
};

/// Common transports send a message of this length eagerly.
pub(super) const LONGEST: usize = 15 << 10;
/// The most bytes of a window in one record, and the most sets of runs.
pub(crate) const PIECE: usize = 12 << 10;
pub(crate) const MOST_RUNS: usize = 64;
const RUNS: usize = 32;
const FLAGS_AT: usize = 9;
const _: () = assert!(32 + MOST_RUNS * RUNS + PIECE <= LONGEST);

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        const ANSWER = 1;
        /// Before the records.
        const LOCK_SHARED = 1 << 1;
        const LOCK_EXCLUSIVE = 1 << 2;
        /// After them.
        const UNLOCK = 1 << 3;
        /// The one record's bytes travel in a message of their own.
        const PAYLOAD = 1 << 4;
        const WANTS_KEY = 1 << 5;
        const LOCK_ALL = 1 << 6;
    }
}

impl From<Claim> for Flags {
    fn from(claim: Claim) -> Self {
        match claim {
            Claim::One(Lock::Shared) => Self::LOCK_SHARED,
            Claim::One(Lock::Exclusive) => Self::LOCK_EXCLUSIVE,
            Claim::All => Self::LOCK_ALL,
        }
    }
}

/// Why a target has not done all that it was asked. It takes an answer's higher flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    OutOfRange = 1,
    DeadHolder,
    Freed,
}

/// The start of a message.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) window: Context,
    pub(super) number: u8,
}

impl Head {
    #[inline]
    pub(super) fn begin(self, flags: Flags, message: &mut Vec<u8>) {
        message.clear();
        message.extend_from_slice(&self.window.0.to_le_bytes());
        message.extend_from_slice(&[self.number, flags.bits()]);
    }

    /// A payload goes on the window's communicator, with the tag of its direction.
    pub(super) fn payload(self, is_get: bool, sender: PeerId, peer: PeerId) -> Addressed {
        let (source, tag) = (Rank(sender.world_rank()), Tag(is_get.into()));
        Addressed { envelope: Envelope { context: self.window, source, tag }, peer }
    }
}

pub(super) fn add_flags(message: &mut [u8], flags: Flags) {
    message[FLAGS_AT] |= flags.bits();
}

pub(super) fn set_fault(answer: &mut [u8], fault: Fault) {
    answer[FLAGS_AT] = Flags::ANSWER.bits() | (fault as u8) << 1;
}

pub(super) enum Message<'a> {
    Ask(Ask<'a>),
    Answer(Answer<'a>),
}

pub(super) struct Ask<'a> {
    pub(super) head: Head,
    pub(super) flags: Flags,
    pub(super) records: &'a [u8],
}

pub(super) struct Answer<'a> {
    pub(super) head: Head,
    pub(super) fault: Option<Fault>,
    pub(super) data: &'a [u8],
}

impl<'a> Message<'a> {
    #[inline]
    pub(super) fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let (window, [number, flags]) =
            (Context(u64::from_le_bytes(take(&mut bytes)?)), take(&mut bytes)?);
        let head = Head { window, number };
        if flags & Flags::ANSWER.bits() == 0 {
            return Some(Self::Ask(Ask { head, flags: Flags::from_bits(flags)?, records: bytes }));
        }
        let faults = [None, Some(Fault::OutOfRange), Some(Fault::DeadHolder), Some(Fault::Freed)];
        Some(Self::Answer(Answer {
            head,
            fault: *faults.get(usize::from(flags >> 1))?,
            data: bytes,
        }))
    }
}

impl Ask<'_> {
    pub(super) fn claim(&self) -> Option<Claim> {
        [Claim::One(Lock::Shared), Claim::One(Lock::Exclusive), Claim::All]
            .into_iter()
            .find(|&claim| self.flags.contains(claim.into()))
    }
}

#[inline(always)]
pub(super) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// One access, to at most [`PIECE`] bytes unless it moves none of them in its message.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) action: Action,
    /// The bytes as they were before come back in the answer.
    pub(crate) fetches: bool,
    /// The bytes in the runs, or 0 if they are only checked or are a payload.
    pub(crate) len: usize,
    pub(crate) runs: &'a [Runs],
}

const FETCHES: u8 = 0x80;

impl Record<'_> {
    /// The most that it adds to its message or to the answer.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        6 + self.runs.len() * RUNS + self.action.data_len(self.len).max(self.len)
    }

    /// Adds all but its data to a message.
    #[inline]
    pub(super) fn write(&self, message: &mut Vec<u8>) {
        let (action, combiner) = match self.action {
            Action::KEEP => (0, None),
            Action::REPLACE => (1, None),
            Action::Update(Update::Combine(number)) => (2, Some(number)),
            Action::CompareAndSwap => (3, None),
        };
        let plain = match *self.runs {
            [Runs { offset, len, count: 1, .. }] if len == self.len => Some(offset),
            _ => None,
        };
        let runs = if plain.is_some() { &[] } else { self.runs };
        let [low, high] = (self.len as u16).to_le_bytes();
        message.extend_from_slice(&[
            action | if self.fetches { FETCHES } else { 0 },
            runs.len() as u8,
            low,
            high,
        ]);
        combiner.into_iter().for_each(|number| message.extend_from_slice(&number.to_le_bytes()));
        plain
            .into_iter()
            .for_each(|offset| message.extend_from_slice(&(offset as u64).to_le_bytes()));
        for &Runs { offset, len, count, stride } in runs {
            let words = [offset as u64, len as u64, count as u64, stride as u64];
            message.extend_from_slice(bytemuck::bytes_of(&words.map(u64::to_le)));
        }
    }
}

impl<'r> Record<'r> {
    /// Takes a record and its data from the front of `bytes`. Its runs are kept in `runs`.
    #[inline]
    pub(super) fn read<'a>(
        bytes: &mut &'a [u8],
        runs: &'r mut Vec<Runs>,
    ) -> Option<(Self, &'a [u8])> {
        let [kind, count, low, high] = take(bytes)?;
        let len = usize::from(u16::from_le_bytes([low, high]));
        let action = match kind & !FETCHES {
            0 => Action::KEEP,
            1 => Action::REPLACE,
            2 => Action::Update(Update::Combine(u16::from_le_bytes(take(bytes)?))),
            3 => Action::CompareAndSwap,
            _ => return None,
        };
        runs.clear();
        if count == 0 {
            runs.push(Runs::one(u64::from_le_bytes(take(bytes)?) as isize, len));
        }
        let mut total = if count == 0 { len } else { 0 };
        for _ in 0..count {
            let words = bytemuck::cast::<[u8; RUNS], [u64; 4]>(take(bytes)?).map(u64::from_le);
            let [offset, len, count, stride] = words.map(|word| word as usize);
            total = len.checked_mul(count).filter(|&bytes| bytes > 0)?.checked_add(total)?;
            runs.push(Runs { offset: offset as isize, len, count, stride: stride as isize });
        }
        let data = bytes.split_off(..action.data_len(len))?;
        (len == total || len == 0)
            .then_some((Self { action, fetches: kind & FETCHES != 0, len, runs }, data))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_read_as_it_was_written_and_never_from_part_of_it() {
        let strided = [Runs { offset: -8, len: 2, count: 3, stride: -16 }, Runs::one(40, 2)];
        for runs in [&[Runs::one(24, 8)][..], &strided] {
            let (action, mut message, mut kept) =
                (Action::Update(Update::Combine(7)), Vec::new(), Vec::new());
            Record { action, fetches: true, len: 8, runs }.write(&mut message);
            message.extend([5; 8]);
            assert!(
                (0..message.len())
                    .all(|len| Record::read(&mut &message[..len], &mut kept).is_none())
            );
            let (record, data) = Record::read(&mut &message[..], &mut kept).unwrap();
            assert_eq!(
                (record.action, record.fetches, record.runs, data),
                (action, true, runs, &[5; 8][..])
            );
        }
    }
}
