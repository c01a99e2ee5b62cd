//! The Ethernet, IP and UDP headers that the kernel would otherwise write and read.

use std::net::{IpAddr, SocketAddr};

const ETHERNET: usize = 14;
const IPV4: usize = 20;
const IPV6: usize = 40;
const UDP: usize = 8;
const TYPE_IPV4: [u8; 2] = [0x08, 0x00];
const TYPE_IPV6: [u8; 2] = [0x86, 0xdd];
const PROTOCOL_UDP: u8 = 17;
const DONT_FRAGMENT: u8 = 0x40;
const HOP_LIMIT: u8 = 64;

/// The bytes of an IP packet to this address that are not UDP's payload.
pub(crate) fn overhead(to: IpAddr) -> usize {
    UDP + if to.is_ipv4() { IPV4 } else { IPV6 }
}

/// The headers of one path, but for the lengths and the checksum.
pub(crate) struct Headers {
    bytes: [u8; 64],
    len: usize,
    /// The sum of the words that the checksum covers and that never change.
    sum: u64,
}

impl Headers {
    /// `hop` is the Ethernet addresses of the receiver and of the sender.
    pub(crate) fn new(hop: [[u8; 6]; 2], from: SocketAddr, to: SocketAddr) -> Option<Self> {
        let ports = [from.port(), to.port(), 0, 0].map(u16::to_be_bytes);
        let (ip, sum) = match (from.ip(), to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let start = [0x45, 0, 0, 0, 0, 0, DONT_FRAGMENT, 0, HOP_LIMIT, PROTOCOL_UDP, 0, 0];
                let ip = [&TYPE_IPV4[..], &start, &from.octets(), &to.octets()].concat();
                let sum = sum(&ip[2..]);
                (ip, sum)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let start = [0x60, 0, 0, 0, 0, 0, PROTOCOL_UDP, HOP_LIMIT];
                let ip = [&TYPE_IPV6[..], &start, &from.octets(), &to.octets()].concat();
                let sum = sum(&ip[10..]) + sum(&[0, PROTOCOL_UDP]) + sum(ports.as_flattened());
                (ip, sum)
            }
            _ => return None,
        };
        let (all, mut bytes) = ([hop.as_flattened(), &ip, ports.as_flattened()].concat(), [0; _]);
        bytes[..all.len()].copy_from_slice(&all);
        Some(Self { bytes, len: all.len(), sum })
    }

    /// Makes a whole Ethernet frame, and gives its length.
    #[inline]
    pub(crate) fn write(&self, frame: &mut [u8], payload: &[u8]) -> usize {
        frame[..self.bytes.len()].copy_from_slice(&self.bytes);
        frame[self.len..][..payload.len()].copy_from_slice(payload);
        let mut set = |at: usize, value: [u8; 2]| frame[at..at + 2].copy_from_slice(&value);
        let udp_len = ((UDP + payload.len()) as u16).to_be_bytes();
        set(self.len - 4, udp_len);
        if self.len == ETHERNET + IPV4 + UDP {
            // UDP's checksum is optional here, and the payload has a better one.
            let ip_len = ((IPV4 + UDP + payload.len()) as u16).to_be_bytes();
            set(ETHERNET + 2, ip_len);
            set(ETHERNET + 10, checksum(self.sum + sum(&ip_len)));
        } else {
            set(ETHERNET + 4, udp_len);
            let checksum = checksum(self.sum + 2 * sum(&udp_len) + sum(payload));
            set(self.len - 2, if checksum == [0; 2] { [0xff; 2] } else { checksum });
        }
        self.len + payload.len()
    }
}

/// The payload of a frame that the XDP program has found to be UDP.
#[inline]
pub(crate) fn payload(frame: &[u8]) -> Option<&[u8]> {
    let ip_len = if *frame.get(ETHERNET - 2..ETHERNET)? == TYPE_IPV4 { IPV4 } else { IPV6 };
    let udp = frame.get(ETHERNET + ip_len..)?;
    let &[.., high, low, _, _] = udp.first_chunk::<UDP>()?;
    udp.get(UDP..u16::from_be_bytes([high, low]).into())
}

/// The sum of RFC 1071, not yet folded. It comes out the same in either byte order.
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let ((words, rest), mut last) = (bytes.as_chunks(), [0; 4]);
    last[..rest.len()].copy_from_slice(rest);
    words.iter().chain([&last]).map(|&word| u64::from(u32::from_ne_bytes(word))).sum()
}

#[inline]
fn checksum(mut sum: u64) -> [u8; 2] {
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (!(sum as u16)).to_ne_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(from: &str, to: &str, payload: &[u8]) -> Vec<u8> {
        let headers = Headers::new([[2; 6], [4; 6]], from.parse().unwrap(), to.parse().unwrap());
        let mut frame = vec![0; 2048];
        let len = headers.unwrap().write(&mut frame, payload);
        frame[..len].to_vec()
    }

    /// As a receiver checks, word by word.
    fn is_sound(bytes: &[u8]) -> bool {
        let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
        bytes.chunks(2).map(word).sum::<u64>().is_multiple_of(0xffff)
    }

    #[test]
    fn a_frame_of_any_length_has_sound_checksums_and_gives_its_payload_back() {
        for len in 0..1400 {
            let bytes: Vec<_> = (0..len).map(|index| (index * 131 + len) as u8).collect();
            let (v4, v6) = (
                frame("10.0.0.1:7", "10.9.8.7:65000", &bytes),
                frame("[fd00::1]:7", "[fd12::ff]:9", &bytes),
            );
            assert!(is_sound(&v4[14..34]));
            assert!(is_sound(&[&v6[22..54], &v6[18..20], &[0, 17], &v6[54..]].concat()));
            for frame in [v4, v6] {
                assert_eq!(payload(&[&frame[..], &[0; 9]].concat()), Some(&bytes[..]));
                assert_eq!(payload(&frame[..frame.len() - 1]), None);
            }
        }
    }
}
