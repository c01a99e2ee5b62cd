//! The packets of a link, and the tickets that they are checked against.
//!
//! A packet is little-endian: a checksum of the rest, the label, four numbers, the kind and a body.
//! The checksum is XXH3, seeded with the receiver's key. So it also tells a packet of this link from
//! a stranger's and from an earlier link's. It is no defence against one who can read the traffic.

use super::WINDOW;
use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) const HEAD_LEN: usize = size_of::<Wire>();
const CHECKSUM_LEN: usize = 8;

/// Bit `n` stands for the packet that comes `n` after the one that the ack asks for.
pub(super) type Early = [u8; WINDOW / 8];

/// What one end needs to send to the other. Pass it where the secret has been proved.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Ticket {
    key: u64,
    label: u32,
    packet_size: u16,
}

impl Ticket {
    /// The length of its bytes.
    pub const LEN: usize = size_of::<Self>();
    /// Packets may always be this long.
    pub const SMALLEST_PACKET: usize = 256;

    /// One for a new link, whose packets bear `label` and are at most `packet_size` long.
    pub fn new(label: u32, packet_size: u16) -> Result<Self, String> {
        let key = getrandom::u64().map_err(|error| format!("cannot get random bytes: {error}"))?;
        Ok(Self::with_key(key, label, packet_size))
    }

    pub(super) fn with_key(key: u64, label: u32, packet_size: u16) -> Self {
        Self { key: key.to_le(), label: label.to_le(), packet_size: packet_size.to_le() }
    }

    /// The bytes to send.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        bytemuck::cast(self)
    }

    /// The ticket that a peer has sent.
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        bytemuck::cast(bytes)
    }

    pub(super) fn packet_size(&self) -> usize {
        usize::from(u16::from_le(self.packet_size)).max(Self::SMALLEST_PACKET)
    }

    #[inline]
    fn checksum(&self, packet: &[u8]) -> [u8; CHECKSUM_LEN] {
        xxh3_64_with_seed(&packet[CHECKSUM_LEN..], u64::from_le(self.key)).to_le_bytes()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Data,
    /// Data whose ack must not wait.
    Urgent,
    Ack,
}

/// The numbers wrap.
#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    pub(super) kind: Kind,
    pub(super) number: u32,
    /// Counts every transmission of data, so that a repeat differs from its original.
    pub(super) stamp: u32,
    /// The number of the first packet that the sender of this one lacks.
    pub(super) ack: u32,
    /// The highest stamp that it had seen when its acks here were the whole truth.
    pub(super) echo: u32,
}

pub(super) enum Body<'a> {
    Data(&'a [u8]),
    Ack(&'a Early),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Wire {
    checksum: [u8; CHECKSUM_LEN],
    label: u32,
    numbers: [u32; 4],
    kind: u8,
}

#[inline]
fn split(packet: &[u8]) -> Option<(Wire, &[u8])> {
    let (wire, body) = packet.split_first_chunk::<HEAD_LEN>()?;
    Some((bytemuck::cast(*wire), body))
}

#[inline]
pub(super) fn label(packet: &[u8]) -> Option<u32> {
    split(packet).map(|(wire, _)| u32::from_le(wire.label))
}

/// Fills the room at the start of `packet`.
#[inline]
pub(super) fn seal(packet: &mut [u8], head: Head, theirs: &Ticket) {
    let numbers = [head.number, head.stamp, head.ack, head.echo].map(u32::to_le);
    let wire = Wire { checksum: [0; _], label: theirs.label, numbers, kind: head.kind as u8 };
    packet[..HEAD_LEN].copy_from_slice(bytemuck::bytes_of(&wire));
    let checksum = theirs.checksum(packet);
    packet[..CHECKSUM_LEN].copy_from_slice(&checksum);
}

pub(super) fn ack(head: Head, early: &Early, theirs: &Ticket) -> [u8; HEAD_LEN + WINDOW / 8] {
    let mut packet = [0; _];
    packet[HEAD_LEN..].copy_from_slice(early);
    seal(&mut packet, head, theirs);
    packet
}

/// The parts of a packet that is whole, and was sealed for this ticket.
#[inline]
pub(super) fn open<'a>(packet: &'a [u8], ours: &Ticket) -> Option<(Head, Body<'a>)> {
    let (wire, body) = split(packet).filter(|(wire, _)| wire.checksum == ours.checksum(packet))?;
    let kind = *[Kind::Data, Kind::Urgent, Kind::Ack].get(usize::from(wire.kind))?;
    let body = match kind {
        Kind::Ack => Body::Ack(body.try_into().ok()?),
        _ if packet.len() > ours.packet_size() => return None,
        _ => Body::Data(body),
    };
    let [number, stamp, ack, echo] = wire.numbers.map(u32::from_le);
    Some((Head { kind, number, stamp, ack, echo }, body))
}

#[cfg(fuzzing)]
pub(super) fn with_checksum(rest: &[u8], ticket: &Ticket) -> Vec<u8> {
    [&ticket.checksum(&[&[0; CHECKSUM_LEN], rest].concat()), rest].concat()
}
