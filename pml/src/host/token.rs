//! What a transport's completion belongs to.

use crate::request::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token {
    Nothing,
    /// A control frame that holds this request.
    Frame(Slot),
    /// A bulk frame that holds this request.
    Bulk(Slot),
    /// A pending get, by its key.
    Get(u32),
    /// A pending batch, by its key.
    Batch(u32),
}

impl Token {
    #[inline(always)]
    pub(super) fn to_bits(self) -> u64 {
        match self {
            Self::Nothing => 0,
            Self::Frame(slot) => 1 << 32 | u64::from(slot),
            Self::Bulk(slot) => 2 << 32 | u64::from(slot),
            Self::Get(key) => 3 << 32 | u64::from(key),
            Self::Batch(key) => 4 << 32 | u64::from(key),
        }
    }

    pub(super) fn from_bits(bits: u64) -> Self {
        match bits >> 32 {
            1 => Self::Frame(bits as u32),
            2 => Self::Bulk(bits as u32),
            3 => Self::Get(bits as u32),
            4 => Self::Batch(bits as u32),
            _ => Self::Nothing,
        }
    }
}
