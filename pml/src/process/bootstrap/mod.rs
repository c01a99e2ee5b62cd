//! How a process finds its job: its rank, its peers' addresses, and news of their deaths.
//!
//! Read [`Directory`], which the rest of the PML uses, and [`Launcher`], which it stands on.

mod alone;
mod ancestry;
mod detect;
mod directory;
mod host;
mod launcher;
mod names;
mod pmi;
mod pmix;
mod record;
mod spawn;

pub use directory::{Directory, abort_status};
pub use launcher::{Event, Launcher, Placement};
pub use pmi::{line::PmiLine, table::RecordTable};
pub use record::{AddressRecord, Rating, Ratings};
pub use spawn::{FoundProgram, Program, Seat, SpawnChannel, SpawnOrders, Spawned};
pub use spawn::{is_host_name, is_runnable};

use crate::{Error, ErrorKind};

fn launcher_error(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Launcher, message)
}

/// Every launcher can carry such a name as it is. The error never quotes it: it holds a secret.
fn check_port(port: &str) -> Result<(), &'static str> {
    let is_plain = port.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'=');
    (is_plain && (1..=255).contains(&port.len()))
        .then_some(())
        .ok_or("a port's name is 1 to 255 printable ASCII characters, with no space and no `=`")
}

/// The parsers of what launchers and peers send.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use super::pmi::fuzz as pmi_client;

    /// A line of the PMI-1 protocol, in either direction.
    pub fn pmi_line(data: &[u8]) {
        if let Ok(line) = super::PmiLine::parse(data) {
            let _ = (line.number::<u32>("rank"), line.get("value"), line.succeeded());
        }
    }

    /// What a rank publishes.
    pub fn record(data: &[u8]) {
        if let Ok((record, identity)) = super::AddressRecord::decode(data) {
            let again = super::AddressRecord::decode(&record.encode(identity.as_ref()));
            assert_eq!(again, Ok((record, identity)));
        }
    }
}
