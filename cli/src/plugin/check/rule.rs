//! The rules of the contract, by the names that reports and the reference give them.

use serde::{Deserialize, Serialize};

macro_rules! rules {
    ($($variant:ident $name:literal $statement:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub(super) enum Rule { $($variant),* }

        impl Rule {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),*];

            pub(super) fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub(super) fn statement(self) -> &'static str {
                match self { $(Self::$variant => $statement),* }
            }
        }
    };
}

rules! {
    NoCrash "no-crash" "A plugin never ends the process."
    NoBlocking "no-blocking" "No call blocks."
    Answers "answers" "A call gives only the answers that the contract lists for it."
    OneCompletion "one-completion" "A pending operation has exactly one completion, and no other has any."
    NoLoss "no-loss" "On a healthy endpoint, every accepted frame arrives, once."
    Describe "describe" "A module's facts are consistent, and a component can be opened again."
    Connect "connect" "Both sides get one `connected` per endpoint, before its first frame."
    ConnectBoth "connect-both" "Two sides that connect at once share one endpoint."
    Intact "intact" "Headers and payloads of every length up to `max_fragment` arrive unchanged."
    InOrder "in-order" "The frames of one lane arrive in the order in which they were accepted."
    Placement "placement" "Only bulk frames are placed, and each placement ends with one `placed`."
    Busy "busy" "A busy answer changes nothing, and room returns when the peer reads."
    DoneArrives "done-arrives" "A frame that is done arrives with no further call to its sender."
    Flush "flush" "A held frame leaves at `flush`, at `progress` or with a frame that is not held."
    Lanes "lanes" "A stream of bulk frames does not hold up control frames."
    Fairness "fairness" "A peer that floods or stalls does not hold up the others."
    Wake "wake" "An armed module ends the host's sleep for a new endpoint, a frame or room."
    Idle "idle" "An idle module lets the host sleep."
    Threads "threads" "Calls may come from any thread."
    Disconnect "disconnect" "`disconnect` ends every pending operation, and either side may connect anew."
    Close "close" "`close` works with operations pending."
    Failure "failure" "A peer's end is reported once, after its frames, and harms no other endpoint."
    Unreachable "unreachable" "Connecting to a peer that has ended fails."
    NoFalseFailure "no-false-failure" "An endpoint to a peer that lives does not fail, however busy the peer is."
    TwoHosts "two-hosts" "Between two hosts, frames arrive as they do within one."
    SilentLink "silent-link" "An endpoint whose link passes no packets fails, on both sides."
    Stranger "stranger" "A process without the job's secret gets no endpoint, and harms none."
    LaterPeers "later-peers" "With `FEATURE_LATER_PEERS`, a peer of another job is served, by its own number and secret."
    Withdrawal "withdrawal" "Nothing is kept of a later peer that is withdrawn, and its number serves for another."
    Get "get" "`get` reads exactly the bytes asked for, from read-only memory too."
    Put "put" "`put` writes exactly the bytes asked for, and they are there once it is done."
    ForeignKey "foreign-key" "A key that is not the component's own is refused."
    FreeRegistration "free-registration" "With `FEATURE_FREE_REGISTRATION`, registering touches no page."
    LastingRegistration "lasting-registration" "With `FEATURE_LASTING_REGISTRATION`, a region for every peer outlasts any endpoint."
    Allocate "allocate" "Allocated memory is page-aligned and movable, behaves as `malloc`'s does, and outlives the module."
    Tagged "tagged" "Tagged messages arrive unchanged, expected or not, and from a rank to itself."
    TaggedOrder "tagged-order" "A message takes the earliest receive that fits, and a receive the earliest message."
    TaggedSynchronous "tagged-synchronous" "A synchronous send completes only once it is matched."
    TaggedProbe "tagged-probe" "A probe finds the earliest message, and a claim keeps it from other receives."
    TaggedTruncation "tagged-truncation" "A long message is reported truncated, and nothing is written past the buffer."
    TaggedCancel "tagged-cancel" "A cancelled operation delivers no byte, and any other completes as usual."
    TaggedBounded "tagged-bounded" "With `FEATURE_TAGGED_BOUNDED`, unexpected messages take bounded memory."
    TaggedFailure "tagged-failure" "A tagged send to a peer that has ended completes."
}

/// Why a scenario did not pass.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Stop {
    Broken(Rule, String),
    /// The scenario does not apply.
    Skipped(String),
    /// Nothing can be checked.
    Unusable(String),
}

pub(super) type Checked<T = ()> = Result<T, Stop>;

/// Returns from the function with a broken rule unless the condition holds.
macro_rules! require {
    ($condition:expr, $rule:expr, $($how:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::plugin::check::rule::Stop::Broken($rule, format!($($how)*)));
        }
    }};
}
pub(super) use require;

impl Stop {
    /// The same, with the blame on `rule`.
    pub(super) fn under(self, rule: Rule) -> Self {
        match self {
            Self::Broken(_, how) => Self::Broken(rule, how),
            other => other,
        }
    }
}
