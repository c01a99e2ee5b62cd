//! `PMIx_Spawn`, and what a keeper tells its rank.

use super::{
    super::spawn::{KeeperJob, Seat, spawn_error},
    sys::{self, Api, App, Info},
};
use crate::Result;
use std::{
    env,
    ffi::{CString, c_int},
    os::unix::{ffi::OsStrExt, process::parent_id},
    ptr::null,
};

/// Holds the parent's port for a keeper.
pub(in super::super) const PORT_VARIABLE: &str = "_WEFT_SPAWN_PORT";
/// Holds a [`Kept`], and then its job's namespace.
const KEPT_VARIABLE: &str = "_WEFT_KEPT";

/// What a rank knows only from its keeper.
pub(in super::super) struct Kept {
    /// The keeper's parent.
    pub(super) launcher_pid: u32,
    pub(super) port: String,
}

impl Kept {
    /// For the keeper to set.
    pub(in super::super) fn variable(port: &str) -> (&'static str, String) {
        let namespace = env::var("PMIX_NAMESPACE").unwrap_or_default();
        (KEPT_VARIABLE, format!("{} {port} {namespace}", parent_id()))
    }

    /// The ranks of an `mpirun` that a kept rank runs inherit the variable, in another namespace.
    pub(super) fn inherited() -> Option<Self> {
        let text = env::var(KEPT_VARIABLE).ok()?;
        let fields = text.strip_suffix(&format!(" {}", env::var("PMIX_NAMESPACE").ok()?))?;
        let (pid, port) = fields.split_once(' ')?;
        Some(Self { launcher_pid: pid.parse().ok()?, port: port.into() })
    }
}

/// Starts the keepers, and tells whether this launcher can. It waits for the launcher.
pub(super) fn start(api: &Api, job: &KeeperJob, port: &str) -> Result<bool> {
    let text = |bytes: &[u8]| CString::new(bytes).expect("paths, hosts and ports have no zero");
    let (weft, word) = (text(job.weft.as_os_str().as_bytes()), text(Seat::SUBCOMMAND.as_bytes()));
    let variable = text(format!("{PORT_VARIABLE}={port}").as_bytes());
    let (words, variables) = ([weft.as_ptr(), word.as_ptr(), null()], [variable.as_ptr(), null()]);
    let with_slots = |(host, count): &(Option<String>, u32)| {
        host.as_ref().map(|host| text(format!("{host}:{count}").as_bytes()))
    };
    let hosts = Vec::from_iter(job.runs.iter().map(with_slots));
    let hints = hosts.iter().map(|host| host.as_ref().map(|host| Info::text(sys::HOST, host)));
    let hints = Vec::from_iter(hints);
    let apps = job.runs.iter().zip(&hints).map(|(run, hint)| App {
        command: weft.as_ptr(),
        words: words.as_ptr(),
        variables: variables.as_ptr(),
        directory: c"/".as_ptr(),
        processes: run.1 as c_int,
        hints: hint.as_ref().map_or(null(), |hint| hint),
        hint_count: hint.iter().len(),
    });
    let (apps, mut namespace) = (Vec::from_iter(apps), [0; 256]);
    // The launcher would bind them with no regard for the ranks that Weft has bound.
    let rules = [Info::text(sys::MAP_BY, c"slot"), Info::text(sys::BIND_TO, c"none")];
    // SAFETY: all that `apps` points to lives through the call, and each list ends in a null.
    let status = unsafe {
        (api.spawn)(rules.as_ptr(), rules.len(), apps.as_ptr(), apps.len(), &mut namespace)
    };
    if status == sys::NOT_SUPPORTED {
        return Ok(false);
    }
    api.check("PMIx_Spawn", status).map(|()| true).map_err(|error| {
        spawn_error(format_args!(
            "cannot spawn: {error}; the launcher needs free slots, or `--oversubscribe`, and {} \
             on each host",
            job.weft.display()
        ))
    })
}
