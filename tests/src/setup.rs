//! The transport set-ups, and the variables that fit the suite to a machine.

use crate::Cluster;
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
    /// What the job may use, for `--transports`.
    pub transport: &'static str,
    /// The file that must provide it.
    pub plugin: &'static str,
    /// Its `--set` values.
    pub settings: &'static [&'static str],
    /// Where its ranks run, if not on this host.
    pub cluster: Option<Cluster>,
}

const DEFAULT_SETUPS: &str = "shm,shm-pipelined,tcp";

const SETUPS: &[Setup] = &[
    local("shm", "shm", "libweft_plugin_shm.so", &[]),
    local("shm-pipelined", "shm", "libweft_plugin_shm.so", &["transport.shm.single_copy=false"]),
    local("tcp", "tcp", "libweft_plugin_tcp.so", &[]),
    local("tcp-encrypted", "tcp", "libweft_plugin_tcp.so", &["transport.tcp.encrypt=true"]),
    local("verbs", "verbs", "libweft_plugin_verbs.so", &[]),
    local("mx", "mx", "libweft_optional_mx.so", &[]),
    local("mx-native", "mx", "libweft_optional_mx.so", &[NATIVE]),
    xdp("xdp", Cluster::SWITCH, &[]),
    // Rank 0 is alone, so that the smallest job has pairs of both kinds.
    xdp("xdp-crowded", Cluster { ranks_per_host: 4, vacancies: 3, ..Cluster::SWITCH }, &[]),
    xdp(
        "xdp-routed",
        Cluster { options: &["--router"], ..Cluster::SERVED },
        &["transport.xdp.interfaces=::/0"],
    ),
    Setup { transport: "xdp,tcp", ..xdp("xdp-tcp", Cluster::SWITCH, &[]) },
    ofi("ofi-shm", &["transport.ofi.provider=shm"]),
    ofi("ofi-shm-native", &["transport.ofi.provider=shm", NATIVE]),
    ofi("ofi-tcp", &["transport.ofi.provider=tcp"]),
    ofi("ofi-tcp-native", &["transport.ofi.provider=tcp", NATIVE]),
    ofi("ofi-verbs", &["transport.ofi.provider=verbs"]),
    ofi("ofi-verbs-native", &["transport.ofi.provider=verbs", NATIVE]),
];

const NATIVE: &str = "pml.matching=native";

type Settings = &'static [&'static str];

const fn local(
    name: &'static str,
    transport: &'static str,
    plugin: &'static str,
    settings: Settings,
) -> Setup {
    Setup { name, transport, plugin, settings, cluster: None }
}

const fn ofi(name: &'static str, settings: Settings) -> Setup {
    local(name, "ofi", "libweft_optional_ofi.so", settings)
}

const fn xdp(name: &'static str, cluster: Cluster, settings: Settings) -> Setup {
    Setup { cluster: Some(cluster), ..local(name, "xdp", "libweft_optional_xdp.so", settings) }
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
