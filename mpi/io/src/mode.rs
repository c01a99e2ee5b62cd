//! What a file is opened for.

use crate::{Direction, Result, error::fail};

bitflags::bitflags! {
    /// MPI's access modes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Mode: u32 {
        /// For reading only.
        const READ_ONLY = 1;
        /// For writing only.
        const WRITE_ONLY = 1 << 1;
        /// For both.
        const READ_WRITE = 1 << 2;
        /// The file is made if it is missing.
        const CREATE = 1 << 3;
        /// With `CREATE`, it must be missing.
        const EXCLUSIVE = 1 << 4;
        /// Closing deletes it.
        const DELETE_ON_CLOSE = 1 << 5;
        /// A promise that no one else has it open.
        const UNIQUE_OPEN = 1 << 6;
        /// Only the shared pointer is used, and it only moves forward.
        const SEQUENTIAL = 1 << 7;
        /// The pointers start at its end.
        const APPEND = 1 << 8;
    }
}

impl Mode {
    pub(crate) fn checked(self) -> Result<Self> {
        if (self & (Self::READ_ONLY | Self::WRITE_ONLY | Self::READ_WRITE)).bits().count_ones() != 1
        {
            fail!(Mode, "the mode needs exactly one of read-only, write-only and read-write");
        }
        if self.contains(Self::READ_ONLY) && self.intersects(Self::CREATE | Self::EXCLUSIVE) {
            fail!(Mode, "the mode is read-only, so it cannot create");
        }
        if self.contains(Self::READ_WRITE | Self::SEQUENTIAL) {
            fail!(Mode, "the mode is sequential, so it cannot be read-write");
        }
        Ok(self)
    }

    pub(crate) fn allows(self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read if self.contains(Self::WRITE_ONLY) => {
                fail!(Access, "the mode is write-only")
            }
            Direction::Write if self.contains(Self::READ_ONLY) => {
                fail!(ReadOnly, "the mode is read-only")
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn allows_seeking(self) -> Result<()> {
        if self.contains(Self::SEQUENTIAL) {
            fail!(Unsupported, "the mode is sequential, so only the shared pointer gives access");
        }
        Ok(())
    }
}
