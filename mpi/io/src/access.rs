//! One read or write, once its place in the file is known.

use crate::{
    Data, Result,
    agreement::{agree, agree_on},
    collective::TwoPhase,
    independent::transfer,
    storage::Storage,
    view::Cursor,
};

/// A read or a write that has been checked and has moved its file pointer, but no data yet.
pub(crate) struct Access {
    cursor: Cursor,
    data: Data,
    is_atomic: bool,
}

impl Access {
    pub(crate) fn new(cursor: Cursor, data: Data, is_atomic: bool) -> Self {
        Self { cursor, data, is_atomic }
    }

    /// Moves the data, and gives the bytes of memory that it has moved.
    pub(crate) fn run(mut self, storage: &Storage) -> Result<usize> {
        let (direction, locked) =
            (self.data.direction(), self.is_atomic.then(|| self.cursor.bounds()));
        let mut work = || transfer(storage, &mut self.cursor, &mut self.data);
        match locked.flatten() {
            Some(bytes) => storage.locked(bytes, direction, work),
            None => work(),
        }?;
        Ok(self.data.moved())
    }

    /// As [`Self::run`], with the other ranks.
    pub(crate) async fn run_all(access: Result<Self>, together: TwoPhase<'_>) -> Result<usize> {
        let direction = |access: &Self| access.data.direction() as u64;
        let team = together.team;
        let mut access = agree_on(team, "the direction of the access", access, direction).await?;
        // An aggregator would mix the ranks' data block by block, which atomic mode forbids.
        if !access.is_atomic {
            together.run(&mut access.cursor, &mut access.data).await?;
        }
        agree(team, access.run(together.storage)).await
    }
}
