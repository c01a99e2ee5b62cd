//! The way of one peer's packets, as the kernel's tables have it.

use crate::headers::{self, Headers};
use std::net::SocketAddr;
use weft_xdp_socket::Route;

/// Longer packets would need frames of several buffers, and gain little on short messages.
const LARGEST_MTU: u32 = 1500;

pub(crate) struct Path {
    /// Our socket's place in the wire.
    pub(crate) socket: usize,
    pub(crate) from: SocketAddr,
    pub(crate) to: SocketAddr,
    /// The longest payload that passes in one piece.
    pub(crate) packet_size: usize,
    /// Without them, packets take the kernel's path.
    pub(crate) headers: Option<Headers>,
}

impl Path {
    pub(crate) fn find(
        interface: &str,
        socket: usize,
        from: SocketAddr,
        to: SocketAddr,
    ) -> Result<Self, String> {
        let Route { mtu, hop } = Route::find(interface, from.ip(), to.ip())?;
        let packet_size =
            (mtu.min(LARGEST_MTU) as usize).saturating_sub(headers::overhead(to.ip()));
        let headers = hop.and_then(|hop| Headers::new(hop, from, to));
        Ok(Self { socket, from, to, packet_size, headers })
    }

    /// The MTU that it keeps to.
    pub(crate) fn mtu(&self) -> usize {
        self.packet_size + headers::overhead(self.to.ip())
    }
}
