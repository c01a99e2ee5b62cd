//! The waits that end connections with the processes of other jobs.

use super::{Interest, Runtime};
use crate::{Context, process::PeerId, worker::Worker};

impl Runtime {
    /// Waits for what has begun to move on a communicator, whether or not the program still has
    /// its requests.
    pub(crate) fn settle(&self, context: Context) {
        self.wait_until(Interest::Other, |worker| {
            (!worker.is_moving(|request| request.envelope().context.family() == context))
                .then_some(())
        });
    }

    /// Ends the connections with peers that do the same.
    pub(crate) fn part_from(&self, peers: &[PeerId]) {
        self.with(|worker| {
            // A peer that has connected unnoticed waits for an answer.
            worker.poll_thoroughly();
            peers.iter().for_each(|&peer| worker.part_from(peer));
        });
        self.await_parting(peers);
    }

    /// For finalize: ends the connections that the program has left standing.
    pub(super) fn leave_other_jobs(&self) {
        let peers: Vec<_> = self.directory.later().all().into_iter().map(|it| it.0).collect();
        if peers.is_empty() {
            return;
        }
        let roster = self.directory.roster();
        self.wait_until(Interest::Other, |worker| {
            (!worker.is_moving(|request| roster.is_later(request.peer()))).then_some(())
        });
        self.with(|worker| peers.iter().for_each(|&peer| worker.take_leave_of(peer)));
        self.await_parting(&peers);
    }

    fn await_parting(&self, peers: &[PeerId]) {
        let mut left = peers.iter().peekable();
        self.wait_until(Interest::Other, |worker: &mut Worker| {
            while left.next_if(|&&peer| worker.has_parted_from(peer)).is_some() {}
            left.peek().is_none().then_some(())
        });
    }
}
