//! The scenarios. Each runs on every rank, and ends with all its traffic checked.

mod endpoints;
mod frames;
mod memory;
mod network;
mod sleep;
mod tagged;

pub(super) use endpoints::SHORT_LINK_TIMEOUT;

use super::{
    rule::{Checked, Rule},
    session::Session,
};
use weft_abi::raw::{
    FEATURE_ALLOCATE, FEATURE_FREE_REGISTRATION, FEATURE_GET, FEATURE_LASTING_REGISTRATION,
    FEATURE_LATER_PEERS, FEATURE_PUT, FEATURE_TAGGED, FEATURE_TAGGED_BOUNDED,
};

/// How a scenario's processes stand to each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cast {
    /// One job on this host.
    OneHost,
    /// Each is a job of its own, to which the other comes later.
    TwoJobs,
    /// A job of two, in two namespaces. A third process is a stranger beside rank 0.
    TwoHosts,
}

pub(super) struct Scenario {
    /// The rule that it is for. The ledger watches the others all the while.
    pub(super) rule: Rule,
    pub(super) ranks: u32,
    pub(super) cast: Cast,
    /// The features without which it is skipped.
    pub(super) needs: u64,
    pub(super) play: fn(&mut Session) -> Checked,
}

const fn pair(rule: Rule, needs: u64, play: fn(&mut Session) -> Checked) -> Scenario {
    Scenario { rule, ranks: 2, cast: Cast::OneHost, needs, play }
}

const fn trio(rule: Rule, play: fn(&mut Session) -> Checked) -> Scenario {
    Scenario { rule, ranks: 3, cast: Cast::OneHost, needs: 0, play }
}

pub(super) const SCENARIOS: &[Scenario] = &[
    pair(Rule::Describe, 0, endpoints::describe),
    pair(Rule::Connect, 0, endpoints::connect),
    pair(Rule::ConnectBoth, 0, endpoints::connect_both),
    pair(Rule::Intact, 0, frames::every_length),
    pair(Rule::InOrder, 0, frames::mixed_stream),
    pair(Rule::Placement, 0, frames::placement),
    pair(Rule::Busy, 0, frames::back_pressure),
    pair(Rule::DoneArrives, 0, frames::done_arrives),
    pair(Rule::Flush, 0, frames::held_frames),
    pair(Rule::Lanes, 0, frames::control_passes_bulk),
    trio(Rule::Fairness, frames::fairness),
    pair(Rule::Wake, 0, sleep::wake),
    pair(Rule::Idle, 0, sleep::idle),
    pair(Rule::Threads, 0, frames::from_threads),
    pair(Rule::Disconnect, 0, endpoints::disconnect),
    pair(Rule::Close, 0, endpoints::close),
    trio(Rule::Failure, endpoints::failure),
    pair(Rule::Unreachable, 0, endpoints::unreachable),
    pair(Rule::NoFalseFailure, 0, endpoints::busy_peer),
    Scenario { cast: Cast::TwoHosts, ..pair(Rule::TwoHosts, 0, network::two_hosts) },
    Scenario { cast: Cast::TwoHosts, ..pair(Rule::SilentLink, 0, network::silent_link) },
    Scenario { cast: Cast::TwoHosts, ..trio(Rule::Stranger, network::stranger) },
    Scenario {
        cast: Cast::TwoJobs,
        ..pair(Rule::LaterPeers, FEATURE_LATER_PEERS, endpoints::later_peer)
    },
    Scenario {
        cast: Cast::TwoJobs,
        ..pair(Rule::Withdrawal, FEATURE_LATER_PEERS, endpoints::withdrawal)
    },
    pair(Rule::Get, FEATURE_GET, memory::get),
    pair(Rule::Put, FEATURE_PUT, memory::put),
    pair(Rule::ForeignKey, FEATURE_GET, memory::foreign_key),
    pair(Rule::FreeRegistration, FEATURE_FREE_REGISTRATION, memory::free_registration),
    pair(Rule::LastingRegistration, FEATURE_GET | FEATURE_LASTING_REGISTRATION, memory::lasting),
    pair(Rule::Allocate, FEATURE_ALLOCATE, memory::allocate),
    pair(Rule::Tagged, FEATURE_TAGGED, tagged::every_length),
    pair(Rule::TaggedOrder, FEATURE_TAGGED, tagged::order),
    pair(Rule::TaggedSynchronous, FEATURE_TAGGED, tagged::synchronous),
    pair(Rule::TaggedProbe, FEATURE_TAGGED, tagged::probe),
    pair(Rule::TaggedTruncation, FEATURE_TAGGED, tagged::truncation),
    pair(Rule::TaggedCancel, FEATURE_TAGGED, tagged::cancel),
    pair(Rule::TaggedBounded, FEATURE_TAGGED | FEATURE_TAGGED_BOUNDED, tagged::bounded),
    pair(Rule::TaggedFailure, FEATURE_TAGGED, tagged::failure),
];
