//! Two-phase collective access: ranks exchange their small pieces with a few aggregators, which
//! read or write whole blocks of the file.
//!
//! Blocks are dealt to the aggregators in turn. A round covers one block for each, and starts at
//! the least offset that any rank has left, so that empty stretches cost nothing.

mod block;
mod coverage;
mod exchange;
mod placement;
mod round;
mod survey;

use weft_pml::Min;

pub(crate) use placement::Placement;

use crate::{
    Data, Direction, Result,
    agreement::agree,
    hints::{Buffering, Hints},
    storage::Storage,
    team::Team,
    view::Cursor,
};
use exchange::Exchange;
use round::{Layout, Round};
use survey::Survey;

/// In place of a rank's next offset. It is the least of all, and without its sign past any limit.
const FAILED: i64 = -1;

/// One rank's part in a collective access.
pub(crate) struct TwoPhase<'a> {
    pub(crate) team: Team<'a>,
    pub(crate) storage: &'a Storage,
    pub(crate) placement: &'a Placement,
    pub(crate) hints: Hints,
}

impl TwoPhase<'_> {
    /// Moves as much of the access as is worth aggregating: nothing, all, or what is before the
    /// end of the file. A failure reaches every rank.
    pub(crate) async fn run(&self, cursor: &mut Cursor, data: &mut Data) -> Result<()> {
        let (team, direction) = (self.team, data.direction());
        let buffering = self.hints.buffering(direction);
        if buffering == Buffering::NEVER || team.size() == 1 {
            return Ok(());
        }
        // Without the size, each rank reads alone and finds the cause by itself.
        let size = (direction == Direction::Read && team.leads())
            .then(|| self.storage.size().unwrap_or_default());
        let survey = team.allreduce(Survey::of(cursor, size), Min).await?;
        if buffering == Buffering::AUTOMATIC && !survey.gains_by_aggregating() {
            return Ok(());
        }
        let layout = Layout {
            aggregators: self.placement.aggregators(&self.hints),
            block_size: self.hints.block_size(),
            limit: survey.limit(),
        };
        let (mut round, mut exchange) =
            (Round::new(team.size()), Exchange::new(team, self.storage));
        let (mut start, mut outcome) = (survey.start(), Ok(()));
        while start < layout.limit {
            round.plan(&layout, start, cursor);
            outcome = match direction {
                Direction::Write => exchange.write(&mut round, data).await?,
                Direction::Read => exchange.read(&round, data).await?,
            };
            let next = cursor.peek().map_or(i64::MAX, |runs| runs.offset as i64);
            start = team.allreduce(if outcome.is_ok() { next } else { FAILED }, Min).await? as u64;
        }
        if start as i64 == FAILED { agree(team, outcome).await } else { Ok(()) }
    }
}
