//! The `[run]` section. Only the launcher obeys it, but ranks read the same files and must know
//! its keys.

use crate::{Kind, Param};

/// The key of the default for `--bind`.
pub const BIND: &str = "run.bind";
/// The key of the default for `--map`.
pub const MAP: &str = "run.map";
/// The key that names the site's launcher.
pub const LAUNCHER: &str = "run.launcher";

/// The parameters, in the order above.
pub fn params() -> [Param; 3] {
    [
        Param::new(BIND, Kind::Text, "What ranks are bound to, unless the command line says."),
        Param::new(MAP, Kind::Text, "How ranks are placed, unless the command line says."),
        Param::new(LAUNCHER, Kind::Text, "What starts ranks on other hosts.").default("auto"),
    ]
}
