//! Which bytes of a file a rank sees, and the walk over them.

use std::ops::Range;

use weft_pml::Datatype;

use crate::{Result, error::fail};

/// A file's bytes as one rank sees them: the data of a file type, tiled from a displacement on.
///
/// Positions in it count elementary types (etypes). It is never flattened, so it takes no more
/// memory than its datatype does.
#[derive(Clone)]
pub struct View {
    displacement: u64,
    etype_size: usize,
    filetype: Datatype,
}

impl Default for View {
    /// Every byte.
    fn default() -> Self {
        Self { displacement: 0, etype_size: 1, filetype: Datatype::of::<u8>() }
    }
}

impl View {
    /// Both types are laid out as they are in the file.
    pub fn new(displacement: u64, etype: &Datatype, filetype: Datatype) -> Result<Self> {
        let (etype_size, size) = (etype.size(), filetype.size());
        if etype_size == 0 {
            fail!(Datatype, "the etype is empty");
        }
        if !size.is_multiple_of(etype_size) {
            fail!(Datatype, "a filetype of {size} bytes is not made of etypes of {etype_size}");
        }
        let view = Self { displacement, etype_size, filetype };
        view.span(1).map(|_| view)
    }

    /// Where the first tile starts.
    pub fn displacement(&self) -> u64 {
        self.displacement
    }

    pub(crate) fn etype_size(&self) -> usize {
        self.etype_size
    }

    /// The bytes of the file within which the data of the first `tiles` lies.
    fn span(&self, tiles: usize) -> Result<Range<u64>> {
        let span = self.filetype.span(tiles);
        let place = |offset| self.displacement.checked_add_signed(offset as i64);
        match (place(span.start), place(span.end)) {
            (Some(start), Some(end)) if end < i64::MAX as u64 => Ok(start..end),
            (None, _) => fail!(Datatype, "the filetype reaches before the start of the file"),
            _ => fail!(Argument, "the view reaches past the greatest offset that a file can have"),
        }
    }

    /// How many etypes `len` bytes are.
    pub(crate) fn etypes(&self, len: usize) -> Result<u64> {
        if !len.is_multiple_of(self.etype_size) {
            fail!(Datatype, "{len} bytes are not a whole number of etypes of {}", self.etype_size);
        }
        Ok((len / self.etype_size) as u64)
    }

    /// A walk over the `len` bytes from `position` on.
    pub(crate) fn cursor(&self, position: u64, len: usize) -> Result<Cursor> {
        let start = (position as usize).checked_mul(self.etype_size);
        let Some((next, end)) = start.and_then(|start| Some((start, start.checked_add(len)?)))
        else {
            fail!(Argument, "position {position} is past the greatest offset that a file can have")
        };
        let tiles = match self.filetype.size() {
            _ if len == 0 => 0,
            0 => fail!(Datatype, "the filetype is empty, so the view has no room for {len} bytes"),
            size => end.div_ceil(size),
        };
        self.span(tiles)?;
        Ok(Cursor { view: self.clone(), tiles, next, end })
    }

    /// Where `position` is in the file.
    pub fn byte_offset(&self, position: u64) -> Result<u64> {
        let cursor = self.cursor(position, self.filetype.size().min(1))?;
        Ok(cursor.peek().map_or(self.displacement, |runs| runs.offset))
    }

    /// The first position that starts at or after the end of a file of `size` bytes.
    pub(crate) fn end(&self, size: u64) -> u64 {
        let (mut low, mut high) = (0, if self.filetype.size() == 0 { 0 } else { i64::MAX as u64 });
        while low < high {
            let middle = low.midpoint(high);
            match self.byte_offset(middle) {
                Ok(offset) if offset < size => low = middle + 1,
                _ => high = middle,
            }
        }
        low
    }
}

/// Evenly spaced pieces of a file, in rising order and apart from each other.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub(crate) offset: u64,
    pub(crate) len: usize,
    /// At least `len`.
    pub(crate) stride: usize,
    pub(crate) count: usize,
}

impl Runs {
    fn one(offset: u64, len: usize) -> Self {
        Self { offset, len, stride: len, count: 1 }
    }

    /// The first `count` of them, or if that is none, `len` bytes of the first.
    fn cut(self, count: usize, len: usize) -> Self {
        match count.min(self.count) {
            0 => Self::one(self.offset, len),
            1 => Self::one(self.offset, self.len),
            count => Self { count, ..self },
        }
    }

    pub(crate) fn bytes(self) -> usize {
        self.len * self.count
    }

    pub(crate) fn end(self) -> u64 {
        self.offset + (self.stride * (self.count - 1) + self.len) as u64
    }

    pub(crate) fn offsets(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |index| self.offset + (index * self.stride) as u64)
    }
}

/// What is left of one access, in the order of its data. As an iterator it gives all of that.
#[derive(Clone)]
pub(crate) struct Cursor {
    view: View,
    tiles: usize,
    /// These count the view's bytes.
    next: usize,
    end: usize,
}

impl Cursor {
    pub(crate) fn remaining(&self) -> usize {
        self.end - self.next
    }

    pub(crate) fn peek(&self) -> Option<Runs> {
        let left = Some(self.remaining()).filter(|&left| left > 0)?;
        let found = self.view.filetype.locate(self.tiles, self.next)?;
        let (offset, len) = (self.view.displacement.wrapping_add(found.offset as u64), found.len);
        let runs = match usize::try_from(found.stride) {
            Ok(stride) if stride == len => Runs::one(offset, len * found.count),
            Ok(stride) if stride > len => Runs { offset, len, stride, count: found.count },
            _ => Runs::one(offset, len),
        };
        Some(runs.cut(left / runs.len, left))
    }

    /// Takes as much of the next runs as lies in `bytes`, if they start there.
    pub(crate) fn next_within(&mut self, bytes: &Range<u64>) -> Option<Runs> {
        let runs = self.peek().filter(|runs| bytes.contains(&runs.offset))?;
        let room = (bytes.end - runs.offset) as usize;
        let runs =
            runs.cut(room.checked_sub(runs.len).map_or(0, |gap| gap / runs.stride + 1), room);
        self.next += runs.bytes();
        Some(runs)
    }

    /// From the first byte to the last, which are the least and the greatest in any view that MPI
    /// allows for writing.
    pub(crate) fn bounds(&self) -> Option<Range<u64>> {
        let first = self.peek()?.offset;
        let last = Self { next: self.end - 1, ..self.clone() }.peek()?.offset;
        Some(first.min(last)..first.max(last) + 1)
    }
}

impl Iterator for Cursor {
    type Item = Runs;

    fn next(&mut self) -> Option<Runs> {
        self.peek().inspect(|runs| self.next += runs.bytes())
    }
}
