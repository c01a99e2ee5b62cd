//! Frames in a stream of bytes: each is its payload's length, its header and its payload.

use super::Pool;
use weft_abi::Header;

const PREFIX: usize = 4 + size_of::<Header>();

#[inline]
pub(super) fn prefix(header: &Header, len: usize) -> [u8; PREFIX] {
    let mut prefix = [0; PREFIX];
    prefix[..4].copy_from_slice(&(len as u32).to_le_bytes());
    prefix[4..].copy_from_slice(&header.bytes);
    prefix
}

/// The header at the start of `bytes`, and the length of its whole frame.
#[inline]
fn peek(bytes: &[u8]) -> Option<(Header, usize)> {
    let &[a, b, c, d, bytes @ ..] = bytes.first_chunk::<PREFIX>()?;
    Some((Header { bytes }, PREFIX + u32::from_le_bytes([a, b, c, d]) as usize))
}

pub(super) struct Reassembly {
    longest: usize,
    /// The start of a frame that spans packets.
    partial: Option<Vec<u8>>,
}

impl Reassembly {
    pub(super) fn new(longest_payload: usize) -> Self {
        Self { longest: PREFIX + longest_payload, partial: None }
    }

    /// Takes the next bytes of the stream. A frame that lies within them is not copied.
    #[inline]
    pub(super) fn absorb(
        &mut self,
        pool: &mut Pool,
        mut bytes: &[u8],
        deliver: &mut impl FnMut(&Header, &[u8]),
    ) -> Result<(), &'static str> {
        while !bytes.is_empty() {
            match peek(bytes) {
                Some((header, len))
                    if self.partial.is_none() && len <= bytes.len().min(self.longest) =>
                {
                    deliver(&header, &bytes[PREFIX..len]);
                    bytes = &bytes[len..];
                }
                _ => bytes = self.gather(pool, bytes, deliver)?,
            }
        }
        Ok(())
    }

    /// Adds to the partial frame, and gives the bytes that are left.
    fn gather<'a>(
        &mut self,
        pool: &mut Pool,
        bytes: &'a [u8],
        deliver: &mut impl FnMut(&Header, &[u8]),
    ) -> Result<&'a [u8], &'static str> {
        let partial = self.partial.get_or_insert_with(|| pool.frames.take(self.longest));
        let wanted = peek(partial).map_or(PREFIX, |(_, len)| len) - partial.len();
        let (taken, rest) = bytes.split_at(wanted.min(bytes.len()));
        partial.extend_from_slice(taken);
        match peek(partial) {
            Some((_, len)) if len > self.longest => return Err("a frame is too long"),
            Some((header, len)) if len == partial.len() => {
                deliver(&header, &partial[PREFIX..]);
                self.partial.take().into_iter().for_each(|whole| pool.frames.give(whole));
            }
            _ => {}
        }
        Ok(rest)
    }
}
