//! A frame in the stream: a little-endian word (the payload's length, with the top bit set on
//! the bulk lane), the host's header, the payload.

use std::mem::MaybeUninit;
use weft_sdk::Header;

/// The bytes before the payload.
pub(crate) const PREFIX_LEN: usize = 4 + size_of::<Header>();
pub(crate) const MAX_PAYLOAD: usize = 1 << 20;
const BULK: u32 = 1 << 31;

#[inline]
pub(crate) fn write_prefix(prefix: &mut [u8], header: &Header, len: usize, bulk: bool) {
    let word = len as u32 | if bulk { BULK } else { 0 };
    prefix[..4].copy_from_slice(&word.to_le_bytes());
    prefix[4..PREFIX_LEN].copy_from_slice(&header.bytes);
}

/// Puts a whole control frame together at the start of `room`.
#[inline(always)]
pub(crate) fn assemble<'a>(
    room: &'a mut [MaybeUninit<u8>],
    header: &Header,
    payload: &[u8],
) -> &'a [u8] {
    let (frame, mut prefix) = (&mut room[..PREFIX_LEN + payload.len()], [0; PREFIX_LEN]);
    write_prefix(&mut prefix, header, payload.len(), false);
    let start = frame.as_mut_ptr().cast::<u8>();
    // SAFETY: the frame has room for both parts, which fill it.
    unsafe {
        start.cast::<[u8; PREFIX_LEN]>().write(prefix);
        start.add(PREFIX_LEN).copy_from_nonoverlapping(payload.as_ptr(), payload.len());
        std::slice::from_raw_parts(start, frame.len())
    }
}

/// The start of a frame.
pub(crate) struct Frame<'a> {
    pub(crate) header: &'a Header,
    pub(crate) bulk: bool,
    /// The length of the whole payload.
    pub(crate) len: usize,
    /// As much of the payload as has arrived.
    pub(crate) payload: &'a [u8],
}

/// A frame that claims a payload above [`MAX_PAYLOAD`].
#[derive(Debug, PartialEq)]
pub(crate) struct Oversized(pub(crate) usize);

/// The frame that `bytes` start with, once its prefix has arrived.
#[inline]
pub(crate) fn parse(bytes: &[u8]) -> Result<Option<Frame<'_>>, Oversized> {
    let Some(([a, b, c, d, header @ ..], rest)) = bytes.split_first_chunk::<PREFIX_LEN>() else {
        return Ok(None);
    };
    let word = u32::from_le_bytes([*a, *b, *c, *d]);
    let len = (word & !BULK) as usize;
    if len > MAX_PAYLOAD {
        return Err(Oversized(len));
    }
    // SAFETY: a header is `repr(C)` and holds just such an array.
    let header = unsafe { &*std::ptr::from_ref::<[u8; size_of::<Header>()]>(header).cast() };
    Ok(Some(Frame { header, bulk: word & BULK != 0, len, payload: &rest[..len.min(rest.len())] }))
}

/// Every frame that parses has the prefix that we would write for it.
#[cfg(fuzzing)]
pub fn fuzz(mut data: &[u8]) {
    while let Ok(Some(frame)) = parse(data) {
        let mut prefix = [0; PREFIX_LEN];
        write_prefix(&mut prefix, frame.header, frame.len, frame.bulk);
        assert!(data.starts_with(&prefix) && frame.len <= MAX_PAYLOAD);
        data = &data[PREFIX_LEN + frame.payload.len()..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_parses_as_far_as_it_has_arrived() {
        let (header, mut bytes) = (Header { bytes: [3; 24] }, [8; PREFIX_LEN + 9]);
        write_prefix(&mut bytes, &header, 5, true);
        for arrived in 0..bytes.len() {
            let frame = parse(&bytes[..arrived]).unwrap();
            let found =
                frame.map(|frame| (*frame.header, frame.bulk, frame.len, frame.payload.len()));
            let payload = arrived.checked_sub(PREFIX_LEN);
            assert_eq!(found, payload.map(|payload| (header, true, 5, payload.min(5))));
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_before_its_payload() {
        let mut bytes = [0; PREFIX_LEN];
        write_prefix(&mut bytes, &Header::default(), MAX_PAYLOAD + 1, false);
        assert_eq!(parse(&bytes).err(), Some(Oversized(MAX_PAYLOAD + 1)));
    }
}
