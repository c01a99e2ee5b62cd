//! AF_XDP sockets that receive one rank's UDP packets and no others. The `xdp` transport uses them,
//! and `weft xdp serve` hands them out.
//!
//! A [`Bypass`] is a rank's view: `rings` to send and receive through. Behind it is a `claim` on one
//! queue of a `card`, which the rank makes itself or asks the `server` for. A claim enters its ports
//! in the `steering` program, and the server adds `flow` rules so that the card picks that queue.

// The transport claims `FEATURE_INTEGER_ONLY`.
#![deny(clippy::float_arithmetic)]

mod bpf;
mod bypass;
mod card;
mod claim;
mod ethtool;
mod flow;
mod handover;
mod netlink;
mod program;
mod proof;
mod rings;
mod route;
mod server;
mod socket;
mod steering;

pub use bypass::Bypass;
pub use rings::{Receiver, Transmitter};
pub use route::Route;
pub use server::Server;

use card::Card;
use std::net::IpAddr;

/// Where the server listens unless it is told otherwise.
pub const DEFAULT_SERVER: &std::ffi::CStr = c"/run/weft-xdp/socket";
/// The most UDP sockets whose packets go to one AF_XDP socket.
pub const MOST_PORTS: usize = 8;

/// Why a rank has no bypass, and what to do about it.
#[derive(Debug)]
pub struct Hindrance {
    /// For the user.
    pub text: String,
    /// Nothing is wrong: the interface is of another kind, or other ranks have its queues.
    pub is_ordinary: bool,
}

impl Hindrance {
    fn ordinary(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_ordinary: true }
    }

    /// A system call has failed while `doing` something.
    fn of(doing: &str, error: rustix::io::Errno) -> Self {
        match error {
            rustix::io::Errno::PERM | rustix::io::Errno::ACCESS => format!(
                "no privilege to {doing}: run `weft xdp serve` on this host, or give the process \
                 CAP_BPF, CAP_NET_ADMIN and CAP_NET_RAW"
            ),
            _ => format!("cannot {doing}: {error}"),
        }
        .into()
    }
}

impl From<String> for Hindrance {
    fn from(text: String) -> Self {
        Self { text, is_ordinary: false }
    }
}

/// Checks that the kernel is at least of this version, which `what` needs.
fn require_linux(least: [u32; 2], what: &str) -> Result<(), String> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    if [(); 2].map(|()| numbers.next().unwrap_or(0)) >= least {
        return Ok(());
    }
    let [major, minor] = least;
    Err(format!("{what} needs Linux {major}.{minor} or later, and this is {release}: upgrade it"))
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}
