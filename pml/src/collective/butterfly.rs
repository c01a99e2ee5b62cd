//! Recursive doubling and halving, in any radix.
//!
//! In each stage of a butterfly, places that differ in one digit exchange. Where there are more
//! members than places, each of the first places is a pair of neighbours, of which one stands for both.

use super::{
    Elements, Operation, Schedule, Shares,
    fold::{Operands, Order, fold},
    powers,
};
use crate::Comm;
use std::ops::Range;

/// The places of a butterfly of `members`: their number with all but its highest digit cleared.
pub(super) fn places(members: u32, radix: u32) -> u32 {
    let highest = radix.pow(members.ilog(radix));
    members / highest * highest
}

/// One member's part in a butterfly.
#[derive(Clone, Copy)]
pub(super) struct Butterfly<'a> {
    comm: &'a Comm,
    operation: &'a Operation,
    radix: u32,
    pairs: u32,
    /// It stands for its pair, if it has one. Elsewhere the first of a pair does.
    root: u32,
    place: u32,
}

/// The places that differ from this member's in one digit.
#[derive(Clone, Copy)]
struct Stage {
    first: u32,
    stride: u32,
    count: u32,
    own: u32,
}

impl Stage {
    fn place(self, digit: u32) -> u32 {
        self.first + digit * self.stride
    }

    fn digit(self, place: u32) -> u32 {
        place / self.stride % self.count
    }

    /// Each starts with its next neighbour, so that no link is everyone's first.
    fn others(self) -> impl Iterator<Item = u32> {
        (1..self.count).map(move |step| (self.own + step) % self.count)
    }
}

impl<'a> Butterfly<'a> {
    pub(super) fn new(comm: &'a Comm, operation: &'a Operation, radix: u32, root: u32) -> Self {
        let pairs = comm.size() - places(comm.size(), radix);
        let butterfly = Self { comm, operation, radix, pairs, root, place: 0 };
        Self { place: butterfly.place_of(comm.rank().0), ..butterfly }
    }

    fn place_of(self, rank: u32) -> u32 {
        rank - (rank / 2 + rank % 2).min(self.pairs)
    }

    /// The ranks that some places stand for.
    fn ranks(self, Range { start, end }: Range<u32>) -> Range<u32> {
        start + start.min(self.pairs)..end + end.min(self.pairs)
    }

    fn rank_at(self, place: u32) -> u32 {
        let ranks = self.ranks(place..place + 1);
        if ranks.contains(&self.root) { self.root } else { ranks.start }
    }

    /// The other member of this one's pair.
    fn partner(self) -> Option<u32> {
        (self.place < self.pairs).then(|| self.comm.rank().0 ^ 1)
    }

    /// The stage whose places are `stride` apart. Going from near to far keeps rank order.
    fn stage(self, stride: u32) -> Stage {
        let count = self.radix.min((self.comm.size() - self.pairs) / stride);
        let own = self.place / stride % count;
        Stage { first: self.place - own * stride, stride, count, own }
    }

    fn stages(self) -> impl Iterator<Item = Stage> {
        powers(self.radix, self.comm.size() - self.pairs).map(move |stride| self.stage(stride))
    }

    /// Gives the operand of this member's place, which is in `room` if it is a pair's. A member
    /// that does not stand for its pair hands its own over, and gets none.
    fn enter<'t>(
        self,
        s: &mut Schedule,
        own: Elements<'t>,
        room: impl FnOnce(&mut Schedule) -> Elements<'t>,
    ) -> Option<Elements<'t>> {
        let (Some(partner), rank) = (self.partner(), self.comm.rank().0) else { return Some(own) };
        if self.rank_at(self.place) != rank {
            s.send(self.comm, own.buffer(), partner);
            s.wait();
            return None;
        }
        let operands = Operands { count: 2, own, own_index: rank % 2, rank: |_| partner };
        let both = room(s);
        fold(s, self.comm, (self.operation, Order::Cheapest), operands, both, &mut None);
        Some(both)
    }

    /// Gives the member that has handed its operand over its result.
    fn leave(self, s: &mut Schedule, result: impl FnOnce(u32) -> Elements<'a>) {
        if let Some(partner) = self.partner() {
            s.send(self.comm, result(partner).buffer(), partner);
        }
    }

    fn await_result(self, s: &mut Schedule, result: Elements<'_>) {
        s.recv(self.comm, result.buffer(), self.rank_at(self.place));
    }

    /// Sends each place of a stage its `part`, and combines this one's into `result`.
    fn combine<'t>(
        self,
        s: &mut Schedule,
        (stage, order): (Stage, Order),
        part: impl Fn(u32) -> Elements<'t>,
        result: Elements<'t>,
    ) {
        let rank = |digit| self.rank_at(stage.place(digit));
        stage.others().for_each(|digit| s.send(self.comm, part(digit).buffer(), rank(digit)));
        let Stage { count, own: own_index, .. } = stage;
        let operands = Operands { count, own: part(own_index), own_index, rank };
        fold(s, self.comm, (self.operation, order), operands, result, &mut None);
    }

    /// An allreduce in which each stage exchanges all the data.
    pub(super) fn recursive_doubling(
        self,
        s: &mut Schedule,
        send: Elements<'a>,
        recv: Elements<'a>,
    ) {
        let Some(mut own) = self.enter(s, send, |_| recv) else {
            return self.await_result(s, recv);
        };
        for stage in self.stages() {
            self.combine(s, (stage, Order::Strict), |_| own, recv);
            own = recv;
        }
        s.assign(own, recv);
        self.leave(s, |_| recv);
    }

    /// Rabenseifner's allreduce or, unless it is `for_all`, reduce. Every member works in `recv`.
    pub(super) fn rabenseifner(
        self,
        s: &mut Schedule,
        (send, recv): (Elements<'a>, Elements<'a>),
        for_all: bool,
    ) {
        match self.enter(s, send, |_| recv) {
            Some(own) => {
                self.halve_and_gather(s, self.stages(), (own, recv), for_all);
                if for_all {
                    self.leave(s, |_| recv);
                }
            }
            None if for_all => self.await_result(s, recv),
            None => {}
        }
    }

    /// Returns whether this member has all of `result`.
    fn halve_and_gather(
        self,
        s: &mut Schedule,
        mut stages: impl Iterator<Item = Stage>,
        (own, result): (Elements<'a>, Elements<'a>),
        for_all: bool,
    ) -> bool {
        let Some(stage) = stages.next() else {
            s.assign(own, result);
            return true;
        };
        let share = |digit| result.share(digit, stage.count);
        let kept = share(stage.own);
        self.combine(s, (stage, Order::Cheapest), |digit| own.share(digit, stage.count), kept);
        if !self.halve_and_gather(s, stages, (kept, kept), for_all) {
            return false;
        }
        let gathers = |digit| for_all || digit == stage.digit(self.place_of(self.root));
        let rank = |digit| self.rank_at(stage.place(digit));
        for digit in stage.others().filter(|&digit| gathers(digit)) {
            s.send(self.comm, kept.buffer(), rank(digit));
        }
        for digit in stage.others().filter(|_| gathers(stage.own)) {
            s.recv(self.comm, share(digit).buffer(), rank(digit));
        }
        s.wait();
        gathers(stage.own)
    }

    /// A reduce-scatter. It starts with the farthest places, so its operation must be commutative.
    pub(super) fn recursive_halving(self, s: &mut Schedule, shares: &Shares<'a>, recv: *mut u8) {
        let (send, result) = (shares.whole, shares.get(self.comm.rank().0).at(recv));
        let Some(mut held) = self.enter(s, send, |s| s.like(send)) else {
            return self.await_result(s, result);
        };
        // `held` has the shares of these ranks.
        let mut ranks = 0..self.comm.size();
        let within = |held: Elements<'a>, first: u32, wanted: Range<u32>| {
            held.slice(shares.range(first..wanted.start).count, shares.range(wanted).count)
        };
        let mut is_the_programs = self.partner().is_none();
        for stage in Vec::from_iter(self.stages()).into_iter().rev() {
            let ranks_of = |digit| {
                let first = stage.place(digit) / stage.stride * stage.stride;
                self.ranks(first..first + stage.stride)
            };
            let part = |digit| within(held, ranks.start, ranks_of(digit));
            let kept = if is_the_programs { s.like(part(stage.own)) } else { part(stage.own) };
            self.combine(s, (stage, Order::Cheapest), part, kept);
            (held, ranks, is_the_programs) = (kept, ranks_of(stage.own), false);
        }
        let share = |rank| within(held, ranks.start, rank..rank + 1);
        s.assign(share(self.comm.rank().0), result);
        self.leave(s, share);
    }
}
