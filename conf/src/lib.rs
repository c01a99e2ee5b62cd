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
mod hosts;
mod layers;
mod logging;
mod names;
mod origin;
mod param;
mod sources;
mod units;

pub use file::read_text;
pub use layers::{Layers, Setting};
pub use logging::init_logging;
pub use names::{fold, misspelling_of, suggest};
pub use origin::{Error, Origin, Result};
pub use param::{Kind, Param, Value};
pub use sources::Sources;
pub use units::{format_duration, format_size, parse_duration, parse_size};

/// Entry points for the fuzz targets.
#[cfg(fuzzing)]
pub mod fuzz {
    use crate::{Kind, Param};

    /// Parses a configuration file, and reads each of its values as every kind.
    pub fn config(data: &[u8]) {
        let text = String::from_utf8_lossy(data);
        for found in crate::file::parse("fuzz.toml".as_ref(), &text, "node01").unwrap_or_default() {
            for kind in [Kind::Bool, Kind::Integer, Kind::Size, Kind::Duration, Kind::Paths] {
                let _ = Param::new("key", kind, "").parse(&found.written);
            }
        }
    }
}
