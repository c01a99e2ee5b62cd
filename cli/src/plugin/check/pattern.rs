//! Frames and buffers whose every byte can be checked.

use weft_abi::raw::{self, Header};

fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    value ^ value >> 29
}

/// Fills `buffer` with the bytes of `seed`. A shorter buffer gets a prefix of a longer one's.
pub(super) fn fill(seed: u64, buffer: &mut [u8]) {
    let word = |index: usize| mix(mix(!seed).wrapping_add(index as u64)).to_le_bytes();
    let (words, tail) = buffer.as_chunks_mut();
    words.iter_mut().enumerate().for_each(|(index, bytes)| *bytes = word(index));
    tail.copy_from_slice(&word(words.len())[..tail.len()]);
}

pub(super) fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut buffer = vec![0; len];
    fill(seed, &mut buffer);
    buffer
}

/// Says how `found` differs from `expected`, if it does.
pub(super) fn difference(found: &[u8], expected: &[u8]) -> Option<String> {
    if found == expected {
        return None;
    }
    Some(match found.iter().zip(expected).position(|(found, expected)| found != expected) {
        Some(at) => {
            format!("byte {at} of {} is {:#04x}, not {:#04x}", found.len(), found[at], expected[at])
        }
        None => format!("it has {} bytes, not {}", found.len(), expected.len()),
    })
}

/// What a test frame's header says.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) sender: u32,
    /// 0 for control, 1 for bulk.
    pub(super) lane: usize,
    /// Its place in its lane.
    pub(super) number: u64,
    pub(super) len: usize,
}

pub(super) const LANES: [&str; 2] = ["control", "bulk"];

pub(super) fn lane(flags: u32) -> usize {
    usize::from(flags & raw::SEND_BULK != 0)
}

impl Label {
    fn words(self) -> [u64; 2] {
        [self.number, (self.len as u64) << 16 | u64::from(self.sender) << 8 | self.lane as u64]
    }

    /// The seed of its payload, which is also the header's checksum.
    pub(super) fn seed(self) -> u64 {
        let [number, rest] = self.words();
        mix(mix(!number) ^ rest)
    }

    pub(super) fn header(self) -> Header {
        let [number, rest] = self.words();
        Header { bytes: bytemuck::cast([number, rest, self.seed()]) }
    }

    pub(super) fn read(header: &Header) -> Option<Self> {
        let [number, rest, _]: [u64; 3] = bytemuck::cast(header.bytes);
        let (sender, lane) = (u32::from((rest >> 8) as u8), rest as usize & 1);
        Some(Self { sender, lane, number, len: (rest >> 16) as usize })
            .filter(|it| it.header() == *header)
    }
}

impl std::fmt::Display for Label {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} frame {} from rank {}", LANES[self.lane], self.number, self.sender)
    }
}
