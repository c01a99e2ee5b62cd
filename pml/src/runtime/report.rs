//! Gathers the ranks' parts of the job's report up a tree, at whose root rank 0 writes it.

use super::{Interest, Runtime};
use crate::{
    Error, ErrorKind, Mode, Rank, Result, Tag,
    buffer::Buffer,
    logging::note,
    process::{Addressed, PeerId},
    report::{RankReport, Report},
    request::{Call, Slot},
    worker::Worker,
};

/// The children of a rank. One that has died takes their parts with it, so few ranks have any.
const RADIX: u32 = 32;

impl Runtime {
    /// A job that has done its work does not fail for want of its report, so errors are only logged.
    pub(super) fn gather_report(&self) {
        if !self.with(|worker| worker.is_reported()) {
            return;
        }
        let (own, destination) = self.wait_until(Interest::Other, Worker::end_report);
        let (rank, size, mut parts) = (self.directory.rank(), self.directory.size(), vec![own]);
        for child in (rank.saturating_mul(RADIX).saturating_add(1)..size).take(RADIX as usize) {
            match self.receive_parts(child) {
                Ok(theirs) => parts.extend(theirs),
                Err(error) => note!(Warn, "the report lacks the part of rank {child}: {error}"),
            }
        }
        let outcome = match destination {
            Some(destination) => destination.write(&Report::new(size, parts)),
            None => self.send_parts(&parts, (rank - 1) / RADIX),
        };
        if let Err(error) = outcome {
            note!(Error, "cannot pass on or write the job's report: {error}");
        }
    }

    fn receive_parts(&self, child: u32) -> Result<Vec<RankReport>> {
        let from = Addressed::among_all(Rank(child), Tag::REPORT, PeerId::of_rank(child));
        let (status, message) =
            self.wait_until(Interest::Message(from), |worker| worker.claim(from).transpose())?;
        let mut bytes = vec![0; status.sent];
        let buffer = Buffer::bytes(bytes.as_mut_ptr(), bytes.len());
        self.transfer(|worker| worker.receive_claimed(message, buffer))?;
        postcard::from_bytes(&bytes).map_err(|_| Error::new(ErrorKind::Other, "it is garbled"))
    }

    fn send_parts(&self, parts: &[RankReport], parent: u32) -> Result<()> {
        let source = Rank(self.directory.rank());
        let to = Addressed::among_all(source, Tag::REPORT, PeerId::of_rank(parent));
        let mut bytes = postcard::to_allocvec(parts).expect("a vector takes any length");
        let buffer = Buffer::bytes(bytes.as_mut_ptr(), bytes.len());
        self.transfer(|worker| worker.send(to, buffer, Mode::Standard, Call::Alone))
    }

    /// Starts a request, and waits until it has given its buffer back.
    fn transfer(&self, start: impl FnOnce(&mut Worker) -> Result<Slot>) -> Result<()> {
        let slot = self.with(start)?;
        let status = self.wait_until(Interest::Other, |worker| worker.requests().collect(slot));
        status.into_result().map(drop)
    }
}
