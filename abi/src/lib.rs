//! The contract between Weft and a transport.
//!
//! To write a transport in Rust, read [`Component`] and [`Module`], then call [`export!`]. The
//! crate `weft-sdk` has all of this one, and the parts that most transports need.
//! The tables in [`raw`] are the contract itself, and the C header is generated from them.
//!
//! # The life of a transport
//!
//! 1. The host loads `libweft_plugin_NAME.so` and reads its descriptor. A file named
//!    `libweft_optional_NAME.so` is loaded only when the configuration names it.
//! 2. The **component** opens one **module** per device or interface, or says why it has none.
//! 3. The host publishes each module's address, once, and waits until every rank has done so.
//! 4. On first use of a peer, the host asks each module whether it reaches it, and connects
//!    the best. A module has at most one **endpoint** per peer, named by the peer's rank.
//! 5. The host sends **frames**: a 24-byte header that means nothing to the module, and a
//!    payload. It polls `progress`, which calls up with frames, completions and failures.
//! 6. With nothing to do, the host arms each module and sleeps on its descriptor.
//! 7. The host closes each module. The library is never unloaded.
//!
//! The host serialises all calls to a component's modules, though they may come from any thread.
//! An upcall never re-enters the plugin. No call blocks, panics across the boundary or ends
//! the process.

mod plugin;
pub mod raw;

pub use log::Level;
pub use plugin::*;
pub use raw::{Capabilities, Fragment, Header, Param, Region, TagMatch};
