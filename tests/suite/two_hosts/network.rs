//! Breaking and watching the links that `scripts/two-hosts` made, from inside one of its ranks.

use std::{env, fs, process::Command};
use weft_tests::run_command;

pub(super) const RAILS: [&str; 2] = ["rail0", "rail1"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    LinkDown,
    /// Packets vanish, in both directions.
    Drop,
    /// Packets vanish on their way to one host only.
    DropOneWay,
    Reset,
}

impl Fault {
    pub(super) const ALL: [Self; 4] = [Self::LinkDown, Self::Drop, Self::DropOneWay, Self::Reset];

    /// Causes it on `host`, which is 1 or 2.
    pub(super) fn inject(self, host: u32, rail: &str) {
        match self {
            Self::LinkDown => on(host, &["ip", "link", "set", rail, "down"]),
            Self::Drop => [1, 2].into_iter().for_each(|host| Self::DropOneWay.inject(host, rail)),
            Self::DropOneWay => {
                let chain = "chain input { type filter hook input priority 0;";
                on(
                    host,
                    &["nft", &format!("table inet {rail} {{ {chain} iifname {rail} drop; }}; }}")],
                );
            }
            Self::Reset => {
                let subnet = if rail == RAILS[0] { "10.1.0.0/24" } else { "10.2.0.0/24" };
                on(host, &["ss", "--kill", "--tcp", "dst", subnet]);
            }
        }
    }

    pub(super) fn heal(self, host: u32, rail: &str) {
        match self {
            Self::LinkDown => on(host, &["ip", "link", "set", rail, "up"]),
            Self::Drop => [1, 2].into_iter().for_each(|host| Self::DropOneWay.heal(host, rail)),
            Self::DropOneWay => on(host, &["nft", "delete", "table", "inet", rail]),
            Self::Reset => {}
        }
    }
}

fn on(host: u32, command: &[&str]) {
    let namespace = env::var(format!("_WEFT_HOST_{host}")).expect("two-hosts started this rank");
    run_command(Command::new("nsenter").arg(format!("--net={namespace}")).args(command))
        .assert_success();
}

/// What has reached this rank's host over `rail`.
pub(super) fn bytes_received(rail: &str) -> u64 {
    let table = fs::read_to_string("/proc/self/net/dev").unwrap();
    let row = table.lines().find_map(|row| row.trim().strip_prefix(rail)?.strip_prefix(':'));
    row.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}
