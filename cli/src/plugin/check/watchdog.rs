//! Names the call into the plugin that does not return.

use super::{
    channel::{Channel, Report, Verdict},
    rule::{Rule, Stop},
};
use std::{
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

const TICK: Duration = Duration::from_millis(100);

/// The call under way, and the ticks that it has lasted.
#[derive(Clone, Default)]
pub(super) struct Watchdog(Arc<Mutex<Option<(&'static str, u32)>>>);

impl Watchdog {
    pub(super) fn start(channel: Channel, limit: Duration) -> Self {
        let (watchdog, conductor) = (Self::default(), rustix::process::getppid());
        let watched = watchdog.clone();
        thread::spawn(move || {
            while rustix::process::getppid() == conductor {
                thread::sleep(TICK);
                let mut call = watched.0.lock().unwrap_or_else(PoisonError::into_inner);
                let Some((name, ticks)) = &mut *call else { continue };
                *ticks += 1;
                if TICK * *ticks > limit {
                    let how = format!("`{name}` has not returned after {limit:?}");
                    let outcome = Err(Stop::Broken(Rule::NoBlocking, how));
                    channel.report(&Report::Verdict(Verdict { outcome, modules: Vec::new() }));
                }
            }
            std::process::exit(1);
        });
        watchdog
    }

    pub(super) fn watch<T>(&self, name: &'static str, call: impl FnOnce() -> T) -> T {
        let set = |call| *self.0.lock().unwrap_or_else(PoisonError::into_inner) = call;
        set(Some((name, 0)));
        let result = call();
        set(None);
        result
    }
}
