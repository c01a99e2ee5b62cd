//! Typed, layered parameters for Weft.
//!
//! Read [`Sources`] and [`Param`] first. Sources are read into [`Layers`], which give each
//! declared parameter its [`Setting`]: a checked value, and the place that it came from.
//!
//! ```
//! use weft_conf::{Kind, Param, Sources, Value};
//!
//! let limit = Param::new("pml.limit", Kind::Size, "A limit.").default("1 MiB");
//! let layers = Sources::new().set("pml.limit=4 KiB").read()?;
//! assert_eq!(layers.resolve(limit)?.value, Some(Value::Size(4096)));
//! # Ok::<(), weft_conf::Error>(())
//! ```

mod file;
#[cfg(fuzzing)]
pub mod fuzz;
mod hosts;
pub mod launcher;
mod layers;
mod logging;
mod names;
mod origin;
mod param;
mod sources;
mod units;
mod variables;

pub use file::{read_stream, read_text};
pub use layers::{Layers, Setting};
pub use logging::{has_own_logger, init_logging};
pub use names::{OWN_TRANSPORTS, fold, misspelling_of, suggest};
pub use origin::{Error, Origin, Result};
pub use param::{Kind, Param, Value};
pub use sources::Sources;
pub use units::{format_duration, format_size, parse_duration, parse_size};
