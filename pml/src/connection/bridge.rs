//! What joins the leaders of two groups.

use super::Secret;
use crate::{Comm, Error, ErrorKind, Group, Rank, Result, Tag};

pub(super) trait Bridge {
    /// True for one of the two leaders.
    fn is_first(&self) -> bool;

    /// Both leaders know it, and no stranger does.
    fn key(&self) -> Secret;

    /// Sends a message, and gives the one that the other leader sends at the same step.
    fn swap(&mut self, ours: &[u8]) -> Result<Vec<u8>>;
}

/// Messages in the context of a communicator that both leaders have.
pub(super) struct Messages {
    comm: Comm,
    other: Rank,
    tag: Tag,
    key: Secret,
}

impl Messages {
    pub(super) fn new(comm: &Comm, (group, leader): (&Group, Rank), tag: Tag) -> Result<Self> {
        comm.check_tag(tag)?;
        let directory = comm.weft().runtime().directory();
        let peer = group.peer(leader);
        let introduction = peer.and_then(|peer| directory.introduce(peer.index()));
        let (peer, introduction) = peer.zip(introduction).ok_or_else(|| {
            let message = format_args!("the remote leader {leader} is not another rank");
            Error::new(ErrorKind::Rank, message)
        })?;
        let (comm, other) = comm.aside(peer);
        Ok(Self { comm, other, tag, key: introduction.secret })
    }
}

impl Bridge for Messages {
    fn is_first(&self) -> bool {
        self.comm.rank() < self.other
    }

    fn key(&self) -> Secret {
        self.key
    }

    fn swap(&mut self, ours: &[u8]) -> Result<Vec<u8>> {
        let sending = self.comm.isend(ours.to_vec(), self.other, self.tag)?;
        let message = self.comm.mprobe(self.other, self.tag)?;
        let mut theirs = vec![0; message.status().sent];
        message.recv(&mut theirs)?;
        sending.wait().1.map(|_| theirs)
    }
}
