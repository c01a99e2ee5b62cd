//! Sending packets: singly through the bypass, or through the kernel, in trains where they are many.

use crate::{path::Path, wire::Counts};
use socket2::{MsgHdr, SockAddr, SockRef};
use std::{io::IoSlice, net::UdpSocket};
use weft_sdk::reliable::Occasion;
use weft_xdp_socket::Transmitter;

/// A train fits into one IP packet.
pub(crate) const LONGEST_TRAIN: usize = 65_000;
const MOST_SEGMENTS: usize = 64;

/// The sending side of a wire. Dropping it sends what the bypass has queued.
pub(crate) struct Outlet<'a> {
    pub(crate) transmitter: Option<&'a mut Transmitter>,
    pub(crate) sockets: &'a [UdpSocket],
    /// Packets of one path and one length, but for the last. It is empty between two `Departure`s.
    pub(crate) train: &'a mut Vec<u8>,
    pub(crate) counts: &'a mut Counts,
}

impl<'a> Outlet<'a> {
    /// For the packets that are due on one path.
    #[inline]
    pub(crate) fn departure<'b>(
        &'b mut self,
        path: &'b Path,
        may_bypass: bool,
    ) -> Departure<'a, 'b> {
        Departure { outlet: self, path, may_bypass, segment: 0 }
    }

    #[inline]
    fn flush(&mut self) {
        self.transmitter.iter_mut().for_each(|transmitter| transmitter.flush());
    }
}

impl Drop for Outlet<'_> {
    #[inline]
    fn drop(&mut self) {
        self.flush();
    }
}

/// Dropping it sends its train.
pub(crate) struct Departure<'a, 'b> {
    outlet: &'b mut Outlet<'a>,
    path: &'b Path,
    may_bypass: bool,
    /// The length of the train's first packet, or 0.
    segment: usize,
}

impl Departure<'_, '_> {
    /// A repeat takes the kernel's path, which finds a neighbour anew and hears of a smaller MTU.
    #[inline]
    pub(crate) fn send(&mut self, packet: &[u8], occasion: Occasion) {
        if let (Some(transmitter), Some(headers)) =
            (&mut self.outlet.transmitter, &self.path.headers)
            && self.may_bypass
            && occasion == Occasion::First
            && packet.len() <= self.path.packet_size
            && transmitter.push(|frame| headers.write(frame, packet))
        {
            self.outlet.counts.sent_by_bypass += 1;
        } else {
            self.outlet.counts.packets_repeated += u64::from(occasion == Occasion::Repeat);
            self.board(packet);
        }
    }

    #[inline(never)]
    fn board(&mut self, packet: &[u8]) {
        // Those that follow must not overtake it.
        self.may_bypass = false;
        let room = LONGEST_TRAIN.min(MOST_SEGMENTS * self.segment) - self.outlet.train.len();
        if packet.len() > self.segment.min(room) {
            self.send_train();
            self.segment = packet.len();
        }
        self.outlet.train.extend_from_slice(packet);
        self.outlet.counts.sent_by_kernel += 1;
        if packet.len() < self.segment {
            self.send_train();
        }
    }

    /// A packet that the kernel refuses is a loss like any other.
    fn send_train(&mut self) {
        self.outlet.flush();
        let (socket, train) = (&self.outlet.sockets[self.path.socket], &self.outlet.train[..]);
        let (to, segment) = (self.path.to, std::mem::take(&mut self.segment).max(1));
        let at_once = || {
            let (to, bytes, control) =
                (SockAddr::from(to), [IoSlice::new(train)], segmentation(segment));
            let message = MsgHdr::new().with_addr(&to).with_buffers(&bytes).with_control(&control);
            SockRef::from(socket).sendmsg(&message, 0)
        };
        // It cuts no train for a card without checksums, or into packets above the MTU.
        if train.len() <= segment || at_once().is_err() {
            train.chunks(segment).for_each(|packet| _ = socket.send_to(packet, to));
        }
        self.outlet.train.clear();
    }
}

impl Drop for Departure<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        if self.segment != 0 {
            self.send_train();
        }
    }
}

/// The control message `UDP_SEGMENT`.
fn segmentation(segment: usize) -> [u8; 24] {
    let mut message = [0; _];
    message[..8].copy_from_slice(&18u64.to_ne_bytes());
    message[8..16]
        .copy_from_slice([libc::SOL_UDP, libc::UDP_SEGMENT].map(i32::to_ne_bytes).as_flattened());
    message[16..18].copy_from_slice(&(segment as u16).to_ne_bytes());
    message
}
