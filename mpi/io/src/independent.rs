//! One rank's own reads and writes.

use crate::{
    Data, Direction, Result,
    storage::Storage,
    view::{Cursor, Runs},
};

/// Pieces and gaps up to this length cost less to copy than a system call does.
const SMALL: usize = 8 << 10;

/// The most that one read fetches for the small pieces in it.
const SIEVE: u64 = 512 << 10;

/// Moves what is left of an access. A read stops at the end of the file.
pub(crate) fn transfer(storage: &Storage, cursor: &mut Cursor, data: &mut Data) -> Result<()> {
    match data.direction() {
        Direction::Write => write(storage, cursor, data),
        Direction::Read => read(storage, cursor, data),
    }
}

/// The pieces of `runs`, each cut to at most `step` bytes.
fn pieces(runs: Runs, step: usize) -> impl Iterator<Item = (u64, usize)> {
    runs.offsets().flat_map(move |offset| {
        (0..runs.len).step_by(step).map(move |at| (offset + at as u64, step.min(runs.len - at)))
    })
}

/// The gaps may be other ranks' bytes, so each piece is a write of its own.
fn write(storage: &Storage, cursor: &mut Cursor, data: &mut Data) -> Result<()> {
    let step = data.step();
    cursor
        .flat_map(|runs| pieces(runs, step))
        .try_for_each(|(offset, len)| storage.write(offset, data.take(len)?))
}

fn read(storage: &Storage, cursor: &mut Cursor, data: &mut Data) -> Result<()> {
    let mut sieve = Sieve::default();
    while let Some(runs) = cursor.peek() {
        let is_whole = if is_small(runs) && runs.len < cursor.remaining() {
            sieve.read(storage, runs.offset, cursor, data)?
        } else {
            cursor.next();
            read_pieces(storage, runs, data)?
        };
        if !is_whole {
            break;
        }
    }
    Ok(())
}

/// Says whether the file had all of them.
fn read_pieces(storage: &Storage, runs: Runs, data: &mut Data) -> Result<bool> {
    for (offset, len) in pieces(runs, data.step()) {
        let got = storage.read(offset, data.room(len))?;
        data.filled(got)?;
        if got < len {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_small(runs: Runs) -> bool {
    runs.len <= SMALL && runs.stride - runs.len <= SMALL
}

/// Reads small pieces that lie close together in one call, gaps and all.
#[derive(Default)]
struct Sieve {
    batch: Vec<Runs>,
    block: Vec<u8>,
}

impl Sieve {
    /// Reads a batch that begins at `start`. Says whether the file had all of it.
    fn read(
        &mut self,
        storage: &Storage,
        start: u64,
        cursor: &mut Cursor,
        data: &mut Data,
    ) -> Result<bool> {
        let (mut end, mut wanted) = (start, 0);
        self.batch.clear();
        while cursor.peek().is_some_and(|runs| is_small(runs) && runs.offset <= end + SMALL as u64)
            && let Some(runs) = cursor.next_within(&(end..start + SIEVE))
        {
            (end, wanted) = (runs.end(), wanted + runs.bytes());
            self.batch.push(runs);
        }
        self.block.resize((end - start) as usize, 0);
        let present = storage.read(start, &mut self.block)?;
        let (room, mut got) = (data.room(wanted), 0);
        for runs in &self.batch {
            for at in runs.offsets().map(|offset| (offset - start) as usize) {
                let piece = &self.block[at.min(present)..(at + runs.len).min(present)];
                room[got..][..piece.len()].copy_from_slice(piece);
                got += piece.len();
            }
        }
        data.filled(got).map(|()| got == wanted)
    }
}
