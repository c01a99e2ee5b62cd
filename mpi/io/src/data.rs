//! The program's memory, as the stream of bytes that it is in the file.

use std::slice;

use weft_pml::Datatype;

use crate::Result;

/// How much scattered or converted data is staged at a time.
const STAGE: usize = 1 << 20;

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

/// Turns memory into a file's bytes or back, from its start to its end.
pub trait Codec: Send {
    /// Appends the next values to `bytes`: at least `wanted` bytes of them, or all that are left.
    fn encode(&mut self, bytes: &mut Vec<u8>, wanted: usize) -> Result<()>;

    /// Stores the whole values at the start of `bytes` as the next ones, and gives their length.
    fn decode(&mut self, bytes: &mut [u8]) -> Result<usize>;

    /// The bytes of memory that it has got through.
    fn moved(&self) -> usize;
}

/// The memory of one read or write.
pub struct Data {
    direction: Direction,
    len: usize,
    memory: Memory,
}

enum Memory {
    Contiguous(Elements),
    /// A write has handed out the first `mark` bytes of the stage. A read has yet to decode them.
    Staged {
        codec: Box<dyn Codec>,
        stage: Vec<u8>,
        mark: usize,
    },
}

/// Elements that are stored as they are in memory.
struct Elements {
    base: *mut u8,
    count: usize,
    datatype: Datatype,
    moved: usize,
}

// SAFETY: whoever made the `Data` has lent it the memory, whichever thread uses it.
unsafe impl Send for Elements {}

impl Elements {
    fn left(&self) -> usize {
        self.count * self.datatype.size() - self.moved
    }

    /// Where the next `len` bytes of contiguous elements are.
    fn next(&self, len: usize) -> *mut u8 {
        assert!(len <= self.left(), "an access is longer than its data");
        match self.datatype.dense_offset(self.count) {
            Some(start) if len > 0 => self.base.wrapping_offset(start).wrapping_add(self.moved),
            _ => std::ptr::dangling_mut(),
        }
    }
}

impl Codec for Elements {
    fn encode(&mut self, bytes: &mut Vec<u8>, wanted: usize) -> Result<()> {
        let (start, len) = (bytes.len(), wanted.min(self.left()));
        bytes.resize(start + len, 0);
        // SAFETY: the promise made to `Data::native`.
        unsafe { self.datatype.pack(self.base, self.count, self.moved, &mut bytes[start..]) };
        self.moved += len;
        Ok(())
    }

    fn decode(&mut self, bytes: &mut [u8]) -> Result<usize> {
        // SAFETY: the promise made to `Data::native`. Only a read decodes.
        unsafe { self.datatype.unpack(self.base, self.count, self.moved, bytes) };
        self.moved += bytes.len();
        Ok(bytes.len())
    }

    fn moved(&self) -> usize {
        self.moved
    }
}

impl Data {
    /// `count` elements at `base`, which the file holds byte for byte.
    ///
    /// # Safety
    /// Until the access has ended they stay valid, and nothing else writes them. For a read they
    /// are writable, and nothing else reads them.
    pub unsafe fn native(
        direction: Direction,
        base: *mut u8,
        count: usize,
        datatype: &Datatype,
    ) -> Result<Self> {
        let len = datatype.packed_len(count)?;
        let elements = Elements { base, count, datatype: datatype.clone(), moved: 0 };
        Ok(match datatype.dense_offset(count) {
            Some(_) => Self { direction, len, memory: Memory::Contiguous(elements) },
            None => Self::converted(direction, len, Box::new(elements)),
        })
    }

    /// What `codec` turns into `len` bytes of the file.
    pub fn converted(direction: Direction, len: usize, codec: Box<dyn Codec>) -> Self {
        Self { direction, len, memory: Memory::Staged { codec, stage: Vec::new(), mark: 0 } }
    }

    pub(crate) fn direction(&self) -> Direction {
        self.direction
    }

    /// Its length in the file.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The most to take or fill at once, so that the stage stays small.
    pub(crate) fn step(&self) -> usize {
        if matches!(self.memory, Memory::Contiguous(_)) { usize::MAX } else { STAGE }
    }

    /// The bytes of memory that have been written or read.
    pub(crate) fn moved(&self) -> usize {
        match &self.memory {
            Memory::Contiguous(elements) => elements.moved,
            Memory::Staged { codec, .. } => codec.moved(),
        }
    }

    /// The next `len` bytes to write.
    pub(crate) fn take(&mut self, len: usize) -> Result<&[u8]> {
        match &mut self.memory {
            Memory::Contiguous(elements) => {
                let start = elements.next(len);
                elements.moved += len;
                // SAFETY: `next` checked that they are among the bytes promised to `native`.
                Ok(unsafe { slice::from_raw_parts(start, len) })
            }
            Memory::Staged { codec, stage, mark } => {
                if stage.len() - *mark < len {
                    stage.drain(..std::mem::take(mark));
                    let wanted = len.max(STAGE) - stage.len();
                    codec.encode(stage, wanted)?;
                }
                *mark += len;
                Ok(&stage[*mark - len..*mark])
            }
        }
    }

    /// Where the next `len` bytes that are read go. They count once [`Self::filled`] says so.
    pub(crate) fn room(&mut self, len: usize) -> &mut [u8] {
        assert!(self.direction == Direction::Read, "a write's memory is not writable");
        match &mut self.memory {
            // SAFETY: `next` checks that they are among the bytes promised to `native` for a read.
            Memory::Contiguous(elements) => unsafe {
                slice::from_raw_parts_mut(elements.next(len), len)
            },
            Memory::Staged { stage, mark, .. } => {
                stage.resize(stage.len().max(*mark + len), 0);
                &mut stage[*mark..][..len]
            }
        }
    }

    /// The first `len` bytes of the room have been read.
    pub(crate) fn filled(&mut self, len: usize) -> Result<()> {
        match &mut self.memory {
            Memory::Contiguous(elements) => elements.moved += len,
            Memory::Staged { codec, stage, mark } => {
                let end = *mark + len;
                let decoded = codec.decode(&mut stage[..end])?;
                stage.copy_within(decoded..end, 0);
                *mark = end - decoded;
            }
        }
        Ok(())
    }
}
