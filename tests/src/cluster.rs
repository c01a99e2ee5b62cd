//! Ranks on the hosts of `scripts/cluster`.

use crate::{artifact, repository};
use std::ffi::OsString;

/// How a job's hosts are joined, and how its ranks are spread over them.
#[derive(Clone, Copy, Debug)]
pub struct Cluster {
    /// Those of `scripts/cluster`.
    pub options: &'static [&'static str],
    /// How many ranks a host takes.
    pub ranks_per_host: u32,
    /// How many of them the first host lacks.
    pub vacancies: u32,
    /// Each host runs `weft xdp serve`.
    pub is_served: bool,
    /// If there are any, the ranks are not root, and have only these.
    pub capabilities: &'static str,
}

impl Cluster {
    /// A switch, with a host for each rank, which is root.
    pub const SWITCH: Self =
        Self { options: &[], ranks_per_host: 1, vacancies: 0, is_served: false, capabilities: "" };
    /// The same, for users whose one privilege is to reach the test's files.
    pub const UNPRIVILEGED: Self = Self { capabilities: "+dac_override", ..Self::SWITCH };
    /// The same, with a server.
    pub const SERVED: Self = Self { is_served: true, ..Self::UNPRIVILEGED };

    /// The words to put before the launcher of so many ranks.
    pub fn around(&self, ranks: u32) -> Vec<OsString> {
        let hosts = (ranks + self.vacancies).div_ceil(self.ranks_per_host).max(2);
        let mut words: Vec<OsString> = vec![
            "env".into(),
            format!("_WEFT_RANKS_PER_HOST={}", self.ranks_per_host).into(),
            format!("_WEFT_VACANCIES={}", self.vacancies).into(),
            format!("_WEFT_CAPABILITIES={}", self.capabilities).into(),
            repository().join("scripts/cluster").into(),
            "--hosts".into(),
            hosts.to_string().into(),
        ];
        if self.is_served {
            words.extend(["--serve".into(), artifact("weft").into()]);
        }
        words.extend(self.options.iter().map(OsString::from));
        words
    }

    /// The program that puts a rank on its host.
    pub fn on_host() -> OsString {
        repository().join("scripts/on-host").into()
    }

    /// Whether this process can make one. If not, the test is skipped.
    pub fn is_possible() -> bool {
        let is_root = rustix::process::geteuid().is_root();
        if !is_root {
            crate::skip("XDP needs root");
        }
        is_root
    }
}
