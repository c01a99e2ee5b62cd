//! The transport set-ups, and the variables that fit the suite to a machine.

use std::{env, io::Write, time::Duration};

/// Names the set-ups to use, separated by commas.
pub(crate) const SETUPS_VARIABLE: &str = "_WEFT_TEST_SETUPS";
/// Divides sizes and counts, for a slow machine such as an emulated one.
const SCALE_VARIABLE: &str = "_WEFT_TEST_SCALE";
/// If set, the seeded tests of faults run in full, which takes minutes.
const FULL_VARIABLE: &str = "_WEFT_TEST_FULL";

/// One way to configure a job's transport.
#[derive(Debug)]
pub struct Setup {
    /// What `_WEFT_TEST_SETUPS` and [`Job::only`](crate::Job::only) call it.
    pub name: &'static str,
    /// The one transport that the job may use.
    pub transport: &'static str,
    /// The file that must provide it.
    pub plugin: &'static str,
    /// Its `--set` values.
    pub settings: &'static [&'static str],
}

const DEFAULT_SETUPS: &str = "shm,shm-pipelined,tcp";

const SETUPS: &[Setup] = &[
    Setup { name: "shm", transport: "shm", plugin: "libweft_plugin_shm.so", settings: &[] },
    Setup {
        name: "shm-pipelined",
        transport: "shm",
        plugin: "libweft_plugin_shm.so",
        settings: &["transport.shm.single_copy=false"],
    },
    Setup { name: "tcp", transport: "tcp", plugin: "libweft_plugin_tcp.so", settings: &[] },
    Setup { name: "verbs", transport: "verbs", plugin: "libweft_plugin_verbs.so", settings: &[] },
    Setup { name: "mx", transport: "mx", plugin: "libweft_optional_mx.so", settings: &[] },
    Setup {
        name: "mx-native",
        transport: "mx",
        plugin: "libweft_optional_mx.so",
        settings: &[NATIVE],
    },
    ofi("ofi-shm", &["transport.ofi.provider=shm"]),
    ofi("ofi-shm-native", &["transport.ofi.provider=shm", NATIVE]),
    ofi("ofi-tcp", &["transport.ofi.provider=tcp"]),
    ofi("ofi-tcp-native", &["transport.ofi.provider=tcp", NATIVE]),
    ofi("ofi-verbs", &["transport.ofi.provider=verbs"]),
    ofi("ofi-verbs-native", &["transport.ofi.provider=verbs", NATIVE]),
];

const NATIVE: &str = "pml.matching=native";

const fn ofi(name: &'static str, settings: &'static [&'static str]) -> Setup {
    Setup { name, transport: "ofi", plugin: "libweft_optional_ofi.so", settings }
}

impl Setup {
    /// The set-up called `name`.
    pub fn named(name: &str) -> &'static Setup {
        SETUPS.iter().find(|setup| setup.name == name).unwrap_or_else(|| {
            let known: Vec<_> = SETUPS.iter().map(|setup| setup.name).collect();
            panic!("no set-up is called {name:?}; there are {known:?}")
        })
    }

    /// Whether the transport matches.
    pub fn is_native(&self) -> bool {
        self.settings.contains(&NATIVE)
    }

    /// The set-ups of this run of the suite.
    pub fn selected() -> Vec<&'static Setup> {
        let names = env::var(SETUPS_VARIABLE).unwrap_or_else(|_| DEFAULT_SETUPS.into());
        names.split(',').map(|name| Self::named(name.trim())).collect()
    }

    /// In a rank, the set-up that it runs over.
    pub fn current() -> &'static Setup {
        let [setup] = Self::selected()[..] else { panic!("only a rank has a current set-up") };
        setup
    }
}

fn scale() -> usize {
    let Ok(text) = env::var(SCALE_VARIABLE) else { return 1 };
    let scale = text.parse().ok().filter(|&scale| scale > 0);
    scale.unwrap_or_else(|| panic!("{SCALE_VARIABLE}={text} is not a positive whole number"))
}

/// A size or a count, divided by `_WEFT_TEST_SCALE`, and at least 1.
pub fn scaled(amount: usize) -> usize {
    (amount / scale()).max(1)
}

/// How often to repeat a seeded trial: `usual` times, or `full` with `_WEFT_TEST_FULL=1`.
pub fn repeats(usual: u64, full: u64) -> u64 {
    if env::var_os(FULL_VARIABLE).is_some() { full } else { usual }
}

/// A time limit, made longer on a machine that is slow enough to need scaling.
pub(crate) fn stretched(limit: Duration) -> Duration {
    if scale() > 1 { limit * 4 } else { limit }
}

/// Says that the calling test is skipped, and why; the test then returns. In CI it fails instead.
#[track_caller]
pub fn skip(why: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(env::var("CI").as_deref() != Ok("true"), "{test} may not be skipped in CI: {why}");
    // Not `eprintln!`, whose output is hidden when a test passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {why}");
}
