//! The waits that end connections with the processes of other jobs.

use super::{Interest, Runtime};
use crate::{Context, clock, process::PeerId, worker::Worker};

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
        self.wait_for_each(peers, |worker, peer| worker.has_parted_from(peer));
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
        // A job that is stopped, or computes with no service thread, does not answer.
        let deadline = clock::now() + self.with(|worker| worker.patience_in_leaving());
        self.wait_for_each(&peers, |worker, peer| {
            worker.has_parted_from(peer)
                || (worker.has_delivered_all_to(peer) && clock::now() >= deadline)
        });
    }

    fn wait_for_each(&self, peers: &[PeerId], is_done: impl Fn(&mut Worker, PeerId) -> bool) {
        let mut left = peers.iter().peekable();
        self.wait_until(Interest::Other, |worker: &mut Worker| {
            while left.next_if(|&&peer| is_done(worker, peer)).is_some() {}
            left.peek().is_none().then_some(())
        });
    }
}
