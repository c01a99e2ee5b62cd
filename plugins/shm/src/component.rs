//! The parameters, and opening the one module.

use crate::{
    module::{Settings, ShmModule},
    segment::{LARGEST_SEGMENT, SMALLEST_SEGMENT},
};
use rustix::process::{PTracer, Pid, set_ptracer};
use std::ffi::CStr;
use weft_sdk::{
    Component, Host, Param,
    raw::{PARAM_BOOL, PARAM_SIZE},
};

pub(crate) struct Shm;

impl Component for Shm {
    type Module = ShmModule;
    const NAME: &'static CStr = c"shm";
    const VERSION: &'static CStr = weft_sdk::package_version!();
    const PARAMS: &'static [Param] = &[
        Param::new(
            c"ring_size",
            PARAM_SIZE,
            c"32 KiB",
            c"The size of the first 16 rings; later ones get half of it.",
        )
        .range(SMALLEST_SEGMENT as i64, LARGEST_SEGMENT as i64),
        Param::new(
            c"pool_size",
            PARAM_SIZE,
            c"4 MiB",
            c"Room for payloads over 1 KiB that all peers share. An idle peer gets a block beyond it.",
        ),
        Param::new(
            c"single_copy",
            PARAM_BOOL,
            c"true",
            c"Copy large messages straight from one process to the other.",
        ),
        Param::new(
            c"share_min",
            PARAM_SIZE,
            c"32 KiB",
            c"The smallest single copy that sender and receiver share between them.",
        ),
        Param::new(
            c"set_ptracer",
            PARAM_BOOL,
            c"true",
            c"Let the launcher and its descendants trace this process, as single copy needs under Yama.",
        ),
    ];

    fn open(host: Host) -> Result<Vec<ShmModule>, String> {
        let settings = Settings {
            ring_size: host.size("ring_size"),
            pool_size: host.size("pool_size"),
            single_copy: host.flag("single_copy"),
            share_min: host.size("share_min"),
        };
        if settings.single_copy
            && host.flag("set_ptracer")
            && let Some(launcher) =
                i32::try_from(host.job().launcher_pid).ok().and_then(Pid::from_raw)
        {
            // It fails where there is no Yama, and is not needed there.
            let _ = set_ptracer(PTracer::ProcessID(launcher));
        }
        Ok(vec![ShmModule::open(host, &settings)?])
    }
}
