//! The parts that Weft's transports share, and all of `weft-abi`. Read [`Module`] first, then
//! [`Endpoints`]. Take the parts that fit: none of them owns the progress loop.
//!
//! | To | Use |
//! |---|---|
//! | Keep endpoints, and make upcalls only where they are allowed | [`Endpoints`] |
//! | Publish an address that another version cannot misread | [`Address`] |
//! | Choose which of a peer's devices each of ours talks to | [`pair_rails`] |
//! | Prove that a message comes from the job | [`Seal`] |
//! | Connect and reconnect by datagrams | [`Greeter`], [`Handshakes`] |
//! | Connect and reconnect by TCP | [`net::Connector`] |
//! | Encrypt such connections | [`net::Cipher`] |
//! | Order frames, keep strangers' out, and notice lost ones | [`Lanes`] |
//! | Send frames over a link that loses packets | [`reliable::Link`] |
//! | Notice a dead peer where the fabric does not | [`Liveness`] |
//! | Let the host sleep | [`PollSet`], [`Deadlines`] |
//! | Register a buffer once | [`RegistrationCache`] |
//! | Count | [`counters!`] |
//! | Wrap another transport | [`Wrapped`] |

// Transports that claim `FEATURE_INTEGER_ONLY` use it.
#![deny(clippy::float_arithmetic)]

mod address;
mod counters;
mod endpoints;
mod greeting;
mod handshake;
mod lanes;
mod liveness;
pub mod net;
mod pairing;
mod poll;
mod process;
mod registration;
pub mod reliable;
mod seal;
mod thread;

pub use address::{Address, Published};
pub use endpoints::Endpoints;
pub use greeting::{Epochs, Greeting};
pub use handshake::{Greeter, Handshakes, Joining};
pub use lanes::{Audit, Label, Lane, Lanes};
pub use liveness::{Liveness, Whereabouts};
pub use pairing::{Pair, pair_rails};
pub use poll::{Deadlines, Interest, PollSet, Watched};
pub use process::{has_exited, open_process};
pub use registration::RegistrationCache;
pub use seal::Seal;
pub use thread::spawn_quietly;
pub use weft_abi::*;

/// The parsers of foreign bytes.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::{
        address::fuzz as address, greeting::fuzz as greeting, net::fuzz::*,
        reliable::fuzz as packets,
    };
}
