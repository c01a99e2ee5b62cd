//! Gives every rank of a collective call the same outcome.

use bytemuck::{Pod, Zeroable};
use weft_pml::{Min, Rank, Reduction};

use crate::{Error, ErrorKind, Result, error::fail, team::Team};

/// The most that other ranks hear of an error's text.
const REPORT: usize = 1024;

/// Fails on every rank if `outcome` is a failure on any. A rank that had none of its own gets
/// that of the lowest rank that had. No rank returns before all have called.
pub(crate) async fn agree<T>(team: Team<'_>, outcome: Result<T>) -> Result<T> {
    agree_on(team, "", outcome, |_| 0).await
}

/// As [`agree`], and `key`, which gives the argument `what`, must be the same for all.
pub(crate) async fn agree_on<T>(
    team: Team<'_>,
    what: &str,
    outcome: Result<T>,
    key: impl FnOnce(&T) -> u64,
) -> Result<T> {
    let vote = match &outcome {
        Ok(value) => Vote::of(key(value)),
        Err(_) => Vote { failed: team.rank().0.into(), ..Vote::of(0) },
    };
    let Vote { failed, least, greatest } = team.allreduce(vote, Min).await?;
    if let Ok(failed) = u32::try_from(failed).map(Rank) {
        let report = team.broadcast(Report::of(outcome.as_ref().err()), failed).await?;
        return outcome.and(Err(report.into_error(failed)));
    }
    if least != greatest {
        fail!(NotSame, "{what} is not the same on all ranks");
    }
    outcome
}

pub(crate) async fn is_same(team: Team<'_>, value: u64) -> Result<bool> {
    team.allreduce(Vote::of(value), Min).await.map(|vote| vote.least == vote.greatest)
}

/// Has one rank do `action`, and gives all its outcome.
pub(crate) async fn lead(team: Team<'_>, action: impl FnOnce() -> Result<u64>) -> Result<u64> {
    let value = agree(team, if team.leads() { action() } else { Ok(0) }).await?;
    team.broadcast(value, Rank(0)).await
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Vote {
    /// The lowest rank that has failed.
    failed: u64,
    least: u64,
    greatest: u64,
}

impl Vote {
    fn of(key: u64) -> Self {
        Self { failed: u64::MAX, least: key, greatest: key }
    }
}

impl Reduction<Vote> for Min {
    const COMMUTATIVE: bool = true;
    const IS_PURE: bool = true;

    fn combine(left: Vote, right: Vote) -> Vote {
        Vote {
            failed: left.failed.min(right.failed),
            least: left.least.min(right.least),
            greatest: left.greatest.max(right.greatest),
        }
    }
}

/// An error as it travels. Zeros follow its text.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Report {
    kind: u8,
    text: [u8; REPORT],
}

impl Report {
    fn of(error: Option<&Error>) -> Self {
        let kind = bytemuck::cast(error.map_or(ErrorKind::Other, Error::kind));
        let (message, mut text) = (error.map(Error::to_string).unwrap_or_default(), [0; REPORT]);
        text.iter_mut().zip(message.bytes()).for_each(|(slot, byte)| *slot = byte);
        Self { kind, text }
    }

    fn into_error(self, rank: Rank) -> Error {
        let kind = bytemuck::checked::try_cast(self.kind).unwrap_or(ErrorKind::Other);
        let text = String::from_utf8_lossy(&self.text);
        Error::new(kind, format_args!("on rank {rank}, {}", text.trim_end_matches('\0')))
    }
}
