//! Moves one round's data between the ranks and the aggregators' blocks.
//!
//! In each step a rank deals with one aggregator and, if it is one, with one rank. So its memory
//! does not grow with their number.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use weft_pml::Rank;

use super::{
    block::{Block, Pieces},
    round::{Header, Round},
};
use crate::{Data, Result, storage::Storage, team::Team};

/// Its calls fail outright if a message does. A failure of the file or of the data is their
/// value instead: the rank has still taken every step, since the others wait for that.
pub(super) struct Exchange<'a> {
    team: Team<'a>,
    storage: &'a Storage,
    block: Block,
    /// The part of the rank that is being served.
    pieces: Vec<Pieces>,
    bytes: Vec<u8>,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(team: Team<'a>, storage: &'a Storage) -> Self {
        Self { team, storage, block: Block::default(), pieces: Vec::new(), bytes: Vec::new() }
    }

    /// Learns each rank's part of this one's block, and takes that block up.
    async fn begin(&mut self, round: &Round) -> Result<Vec<Header>> {
        let headers = self.team.alltoall(round.headers()).await?;
        let parts = || headers.iter().filter(|header| header.entries > 0);
        let low = parts().map(|header| header.low).min().unwrap_or(0);
        let high = parts().map(|header| header.high).max().unwrap_or(0);
        self.block.reset(parts().next().map_or(0, |header| header.block), low..high);
        Ok(headers)
    }

    /// For each step: the aggregator that this rank turns to, and the rank that it serves.
    fn steps(&self) -> impl Iterator<Item = (Rank, Rank)> + use<> {
        let (own, size) = (self.team.rank().0, self.team.size() as u32);
        (1..size).map(move |step| (Rank((own + size - step) % size), Rank((own + step) % size)))
    }

    fn make_room(&mut self, header: Header) {
        self.pieces.resize(header.entries as usize, Pieces::zeroed());
        self.bytes.resize(header.bytes as usize, 0);
    }

    pub(super) async fn write(&mut self, round: &mut Round, data: &mut Data) -> Result<Result<()>> {
        let taken = data.take(round.bytes()).inspect_err(|_| round.clear());
        let (bytes, headers) = (*taken.as_ref().unwrap_or(&&[][..]), self.begin(round).await?);
        let (pieces, share) = round.part(self.team.rank());
        self.block.put(pieces, &bytes[share]);
        for (aggregator, served) in self.steps() {
            let (pieces, share) = round.part(aggregator);
            self.make_room(headers[served.0 as usize]);
            let sent = [cast_slice(pieces), &bytes[share]];
            let received = [cast_slice_mut(&mut self.pieces), &mut self.bytes[..]];
            self.team.shift((aggregator, sent), (served, received)).await?;
            self.block.put(&self.pieces, &self.bytes);
        }
        Ok(taken.and_then(|_| self.block.write(self.storage)))
    }

    pub(super) async fn read(&mut self, round: &Round, data: &mut Data) -> Result<Result<()>> {
        let (room, headers) = (data.room(round.bytes()), self.begin(round).await?);
        let read = self.block.read(self.storage);
        let (pieces, share) = round.part(self.team.rank());
        self.block.get(pieces, &mut room[share]);
        for (aggregator, served) in self.steps() {
            let (pieces, share) = round.part(aggregator);
            self.make_room(headers[served.0 as usize]);
            let asked = [cast_slice_mut(&mut self.pieces)];
            self.team.shift((aggregator, [cast_slice(pieces)]), (served, asked)).await?;
            self.block.get(&self.pieces, &mut self.bytes);
            self.team.shift((served, [&self.bytes[..]]), (aggregator, [&mut room[share]])).await?;
        }
        Ok(read.and_then(|()| data.filled(round.bytes())))
    }
}
