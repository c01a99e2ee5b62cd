//! Turning one connection's stream back into frames.

#[cfg(any(test, fuzzing))]
pub(crate) mod trial;

use crate::{
    coding::Input,
    frame::{self, Frame, Oversized, PREFIX_LEN},
};
use rustix::io::Errno;
use std::{
    io::{self, ErrorKind},
    ptr::NonNull,
};
use weft_sdk::{Fragment, Header, Status, Upcalls};

/// How far to read into frames not yet seen. More would save calls, but any bulk payload among
/// those bytes is copied twice.
const READ_AHEAD: usize = 16 << 10;
/// The same behind a bulk frame, where another is likely.
const READ_AHEAD_OF_BULK: usize = 512;
/// The most frames in one upcall.
const BATCH: usize = 32;

/// The host's [`Upcalls`], or a trial's stand-in for them.
pub(crate) trait Recipient {
    fn deliver(&mut self, peer: u32, frames: &[Fragment<'_>]);
    /// Lends `len` bytes until `placed`.
    fn place(&mut self, peer: u32, header: &Header, len: usize) -> Option<NonNull<u8>>;
    fn placed(&mut self, peer: u32, header: &Header, len: usize, status: Status);
}

impl Recipient for Upcalls<'_> {
    #[inline]
    fn deliver(&mut self, peer: u32, frames: &[Fragment<'_>]) {
        Upcalls::deliver(self, peer, frames);
    }

    fn place(&mut self, peer: u32, header: &Header, len: usize) -> Option<NonNull<u8>> {
        Upcalls::place(self, peer, header, len)
    }

    fn placed(&mut self, peer: u32, header: &Header, len: usize, status: Status) {
        Upcalls::placed(self, peer, header, len, status);
    }
}

/// A bulk payload on its way into the host's memory.
struct Placement {
    header: Header,
    destination: NonNull<u8>,
    len: usize,
    filled: usize,
}

// SAFETY: the host lends the destination to the module, whichever thread calls it.
unsafe impl Send for Placement {}

impl Placement {
    fn unfilled(&mut self) -> &mut [u8] {
        // SAFETY: the host lends `len` bytes until `placed`, which consumes the placement.
        unsafe {
            let start = self.destination.add(self.filled);
            std::slice::from_raw_parts_mut(start.as_ptr(), self.len - self.filled)
        }
    }

    fn end(self, peer: u32, status: Status, upcalls: &mut impl Recipient) {
        upcalls.placed(peer, &self.header, self.len, status);
    }
}

/// What a read found.
pub(crate) struct Arrival {
    pub(crate) bytes: usize,
    /// Reading again at once is likely to find more.
    pub(crate) more: bool,
}

impl Arrival {
    /// Judges the `result` of a read into so much room, and has `absorb` take the bytes, if any.
    #[inline(always)]
    pub(crate) fn of(
        result: Result<usize, Errno>,
        room: usize,
        absorb: impl FnOnce(usize) -> io::Result<()>,
    ) -> io::Result<Self> {
        match result {
            Err(Errno::AGAIN | Errno::INTR) => Ok(Self { bytes: 0, more: false }),
            Err(error) => Err(error.into()),
            Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "closed by the peer")),
            Ok(bytes) => {
                absorb(bytes)?;
                Ok(Self { bytes, more: bytes == room })
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Inbox {
    /// Starts with the `have` bytes of an unfinished frame.
    buffer: Vec<u8>,
    have: usize,
    /// The length of that frame once it is known, and `place` has been asked; else 0.
    awaited: usize,
    placement: Option<Placement>,
}

impl Inbox {
    /// Whether it is between frames, and so holds nothing of its connection.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.have == 0 && self.placement.is_none()
    }

    /// Reads once, and hands what is complete to the host.
    #[inline]
    pub(crate) fn read(
        &mut self,
        input: impl Input,
        peer: u32,
        upcalls: &mut impl Recipient,
    ) -> io::Result<Arrival> {
        let end = match self.placement {
            Some(_) => READ_AHEAD_OF_BULK,
            None => self.awaited + READ_AHEAD,
        };
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let room = &mut self.buffer[self.have..end];
        let mut offered = room.len();
        let result = match &mut self.placement {
            None => input.receive(room),
            Some(placement) => {
                let unfilled = placement.unfilled();
                offered += unfilled.len();
                input.receive_into_both(unfilled, room)
            }
        };
        Arrival::of(result, offered, |bytes| {
            self.absorb(bytes, peer, upcalls).map_err(|Oversized(len)| {
                io::Error::other(format!("the peer sent a frame of {len} bytes, above the limit"))
            })
        })
    }

    #[inline(always)]
    fn absorb(
        &mut self,
        mut bytes: usize,
        peer: u32,
        upcalls: &mut impl Recipient,
    ) -> Result<(), Oversized> {
        if let Some(placement) = &mut self.placement {
            let placed = bytes.min(placement.len - placement.filled);
            placement.filled += placed;
            bytes -= placed;
            self.end_full_placement(peer, upcalls);
        }
        self.have += bytes;
        let mut start = 0;
        while self.have - start >= self.awaited {
            let asked = std::mem::take(&mut self.awaited) > 0;
            start += deliver(&self.buffer[start..self.have], asked, peer, upcalls);
            let Some(Frame { header, bulk, len, payload }) =
                frame::parse(&self.buffer[start..self.have])?
            else {
                break;
            };
            let Some(destination) =
                (bulk && len > 0).then(|| upcalls.place(peer, header, len)).flatten()
            else {
                self.awaited = PREFIX_LEN + len;
                continue;
            };
            let mut placement = Placement { header: *header, destination, len, filled: 0 };
            placement.unfilled()[..payload.len()].copy_from_slice(payload);
            placement.filled = payload.len();
            start += PREFIX_LEN + payload.len();
            self.placement = Some(placement);
            self.end_full_placement(peer, upcalls);
        }
        if start > 0 {
            self.buffer.copy_within(start..self.have, 0);
            self.have -= start;
        }
        Ok(())
    }

    fn end_full_placement(&mut self, peer: u32, upcalls: &mut impl Recipient) {
        if let Some(placement) =
            self.placement.take_if(|placement| placement.filled == placement.len)
        {
            placement.end(peer, Status::Done, upcalls);
        }
    }

    pub(crate) fn abort(self, peer: u32, upcalls: &mut impl Recipient) {
        if let Some(placement) = self.placement {
            placement.end(peer, Status::Aborted, upcalls);
        }
    }
}

/// Delivers whole frames up to the first that the host should be asked to place, and returns
/// their length. With `asked`, it has declined to place the first.
#[inline(always)]
fn deliver(bytes: &[u8], asked: bool, peer: u32, upcalls: &mut impl Recipient) -> usize {
    const NO_HEADER: Header = Header { bytes: [0; 24] };
    let mut batch = [Fragment::new(&NO_HEADER, &[]); BATCH];
    let (mut count, mut used) = (0, 0);
    while let Ok(Some(frame)) = frame::parse(&bytes[used..]) {
        if frame.payload.len() < frame.len || (frame.bulk && !(asked && used == 0)) {
            break;
        }
        batch[count] = Fragment::new(frame.header, frame.payload);
        count += 1;
        used += PREFIX_LEN + frame.len;
        if count == BATCH {
            upcalls.deliver(peer, &batch);
            count = 0;
        }
    }
    if count > 0 {
        upcalls.deliver(peer, &batch[..count]);
    }
    used
}
