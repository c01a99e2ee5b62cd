//! A tagged message: its kind, sender and match bits, an offer if it is one, and any bytes of the send.

use crate::regions::Key;
use bytemuck::{Pod, Zeroable};
use weft_sdk::Label;

/// No provider cuts a message of this length in parts, which a dying sender could leave unfinished.
pub(crate) const BUFFER_SIZE: usize = 4096;

const WHOLE: [u8; 4] = *b"data";
const OFFERED: [u8; 4] = *b"rts\0";
const HEAD: usize = 16;

/// The longest send that goes whole, and the longest that goes with its offer.
pub(super) const LONGEST_WHOLE: usize = BUFFER_SIZE - Label::LEN - HEAD;
pub(super) const LONGEST_WITH_OFFER: usize = LONGEST_WHOLE - size_of::<Offer>();

/// A send that waits for its receiver's reply. Little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Offer {
    serial: u64,
    len: u64,
    /// It admits nothing if the bytes are not registered.
    pub(super) key: Key,
}

impl Offer {
    pub(super) fn new(serial: usize, len: usize, key: Key) -> Self {
        Self { serial: (serial as u64).to_le(), len: (len as u64).to_le(), key }
    }

    pub(super) fn serial(&self) -> usize {
        u64::from_le(self.serial) as u32 as usize
    }
}

pub(crate) enum Message<'a> {
    Whole(&'a [u8]),
    /// With all of its bytes, or none.
    Offered(Offer, &'a [u8]),
}

impl<'a> Message<'a> {
    /// Gives its match bits too.
    #[inline(always)]
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<(u64, Self)> {
        let (kind, rest) = bytes.split_first_chunk()?;
        let (&bits, rest) = rest.get(size_of::<u32>()..)?.split_first_chunk()?;
        let message = match *kind {
            WHOLE => Self::Whole(rest),
            OFFERED => {
                let (offer, data) = rest.split_at_checked(size_of::<Offer>())?;
                Self::Offered(bytemuck::pod_read_unaligned(offer), data)
            }
            _ => return None,
        };
        Some((u64::from_le_bytes(bits), message))
    }

    #[inline(always)]
    pub(super) fn sender(bytes: &[u8]) -> Option<u32> {
        bytes.get(WHOLE.len()..)?.first_chunk().copied().map(u32::from_le_bytes)
    }

    /// Writes it to the start of `buffer`, and gives its length there.
    #[inline(always)]
    pub(super) fn write(&self, sender: u32, bits: u64, buffer: &mut [u8]) -> usize {
        let (kind, offer, data) = match self {
            Self::Whole(data) => (WHOLE, &[][..], data),
            Self::Offered(offer, data) => (OFFERED, bytemuck::bytes_of(offer), data),
        };
        let start = HEAD + offer.len();
        buffer[..4].copy_from_slice(&kind);
        buffer[4..8].copy_from_slice(&sender.to_le_bytes());
        buffer[8..HEAD].copy_from_slice(&bits.to_le_bytes());
        buffer[HEAD..start].copy_from_slice(offer);
        buffer[start..][..data.len()].copy_from_slice(data);
        start + data.len()
    }

    /// The length of the send.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Whole(data) => data.len(),
            Self::Offered(offer, _) => u64::from_le(offer.len) as usize,
        }
    }
}
