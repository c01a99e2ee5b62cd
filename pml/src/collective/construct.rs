//! New communicators from old ones.
//!
//! One member makes a fresh context and tells the others. Communicators that one call makes share
//! it, since no process is in two of them.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use bytemuck::{Pod, Zeroable};

use super::{Collective, Root, tree::Tree};
use crate::{
    Comm, Context, Error, ErrorKind, Group, Rank, Result, Tag,
    raw::{self, Buffer, RequestId},
};

/// Sent in place of a context by a member that failed, so that the others do not wait for ever.
const FAILED: u64 = u64::MAX;

/// What a member brings to a split or a merge.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    /// Rank 0's counts.
    context: u64,
    color: i64,
    key: i64,
}

/// A duplicate that [`Comm::idup`] has begun.
pub struct PendingComm {
    parent: Comm,
    context: Arc<AtomicU64>,
}

impl PendingComm {
    /// The communicator. It is an error to ask before the request has completed.
    pub fn get(&self) -> Result<Comm> {
        let remote = self.parent.is_inter().then(|| self.parent.remote_group().clone());
        self.parent.child(self.context.load(Ordering::Acquire), self.parent.group().clone(), remote)
    }
}

impl Comm {
    /// A communicator of the same members, whose messages never meet this one's. Collective.
    pub fn dup(&self) -> Result<Comm> {
        let (request, pending) = self.idup()?;
        raw::wait(self.weft(), request)?.error.map_or_else(|| pending.get(), Err)
    }

    /// Begins a [`dup`](Self::dup), which is done when the request completes.
    pub fn idup(&self) -> Result<(RequestId, PendingComm)> {
        let everyone = self.everyone();
        let context = Arc::new(AtomicU64::new(everyone.propose_context()));
        let buffer = Buffer::bytes(context.as_ptr().cast(), size_of::<u64>());
        let mut chain = Collective::Broadcast { buffer, root: Root::Rank(Rank(0)) }
            .record_with(&everyone, self.next_internal_tag())?;
        chain.keep(context.clone());
        // SAFETY: the chain keeps its only buffer alive.
        let request = unsafe { raw::start_chain(self.weft(), Arc::new(chain)) }?;
        Ok((request, PendingComm { parent: self.clone(), context }))
    }

    /// One communicator for each `color`, ordered by `key` and then by rank. Collective.
    ///
    /// A member with no color gets none. So does one whose color the other group of an
    /// intercommunicator lacks.
    ///
    /// ```
    /// let weft = weft_pml::Weft::init()?;
    /// let rank = weft.world().rank().0;
    /// let row = weft.world().split(Some(rank / 4), 0)?.expect("it has a color");
    /// assert_eq!(row.rank().0, rank % 4);
    /// # weft.finalize()?;
    /// # Ok::<(), weft_pml::Error>(())
    /// ```
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Comm>> {
        let color = color.map_or(-1, i64::from);
        let (context, local, remote) = self.survey(color, key.into())?;
        let select = |entries: &[Entry], group: &Group| {
            let members = entries.iter().zip(group.iter());
            let mut members: Vec<_> = members.filter(|(entry, _)| entry.color == color).collect();
            members.sort_by_key(|(entry, _)| entry.key);
            Group::from_world_ranks(members.into_iter().map(|(_, world)| world).collect())
        };
        let remote = self.is_inter().then(|| select(&remote, self.remote_group()));
        if color < 0 || remote.as_ref().is_some_and(Group::is_empty) {
            return Ok(None);
        }
        self.child(context, select(&local, self.group()), remote).map(Some)
    }

    /// A communicator of `group`, for those in it. Collective over this whole communicator,
    /// whose members may give different groups if those are disjoint.
    pub fn create(&self, group: &Group) -> Result<Option<Comm>> {
        self.check_subgroup(group)?;
        let rank = group.rank_of(self.own_world_rank());
        if self.is_inter() {
            return self.split(rank.map(|_| 0), rank.map_or(0, |rank| rank.0 as i32));
        }
        let mut context = [self.propose_context()];
        self.broadcast(&mut context, Rank(0))?;
        rank.map(|_| self.child(context[0], group.clone(), None)).transpose()
    }

    /// As [`create`](Self::create), but collective over `group` alone. Threads that do this at
    /// once need different tags.
    pub fn create_group(&self, group: &Group, tag: Tag) -> Result<Option<Comm>> {
        self.check_intra()?;
        self.check_tag(tag)?;
        self.check_subgroup(group)?;
        let Some(Rank(rank)) = group.rank_of(self.own_world_rank()) else { return Ok(None) };
        let world_rank = |rank| group.world_rank(Rank(rank)).expect("the tree is of the group");
        let tree = Tree::among(rank, group.len(), 0, 0);
        let mut context = [FAILED];
        match tree.parent() {
            Some(parent) => self.aside_recv(&mut context, world_rank(parent), tag)?,
            None => context[0] = self.fresh_or_failed(),
        }
        let mut sent = Ok(());
        tree.each_child(|child| {
            sent = sent.clone().and(self.aside_send(&context, world_rank(child.rank), tag));
        });
        sent.and_then(|()| self.child(context[0], group.clone(), None)).map(Some)
    }

    /// An intercommunicator between this communicator and another that has no member in common
    /// with it. Collective over both.
    ///
    /// Each has a `leader`. Only the leader's `bridge` counts: a communicator that both leaders
    /// are in, and the other leader's rank in it.
    pub fn connect(&self, leader: Rank, bridge: Option<(&Comm, Rank)>, tag: Tag) -> Result<Comm> {
        self.check_intra()?;
        let met = (self.rank() == leader).then(|| self.meet_leader(bridge, tag));
        let (context, mut members) =
            met.clone().and_then(Result::ok).unwrap_or((FAILED, Vec::new()));
        let mut header = [context, members.len() as u64];
        self.broadcast(&mut header, leader)?;
        members.resize(header[1] as usize, 0);
        self.broadcast(&mut members, leader)?;
        met.transpose()?;
        if members.contains(&self.own_world_rank()) {
            return Err(Error::new(
                ErrorKind::Communicator,
                "the two groups have a member in common",
            ));
        }
        self.child(header[0], self.group().clone(), Some(Group::from_world_ranks(members)))
    }

    /// Swaps groups with the other leader, and agrees on a context.
    fn meet_leader(&self, bridge: Option<(&Comm, Rank)>, tag: Tag) -> Result<(u64, Vec<u32>)> {
        let no_bridge = || Error::new(ErrorKind::Communicator, "the leader was given no bridge");
        let (bridge, rank) = bridge.ok_or_else(no_bridge)?;
        bridge.check_tag(tag)?;
        let other =
            bridge.remote_group().world_rank(rank).filter(|&other| other != self.own_world_rank());
        let other = other.ok_or_else(|| {
            Error::new(
                ErrorKind::Rank,
                format_args!("the remote leader {rank} is not another rank"),
            )
        })?;
        let mut members = Vec::new();
        let mut header = [0; 2];
        let mut listen = |header: &mut [u64; 2]| {
            bridge.aside_recv(header, other, tag)?;
            members.resize(header[1].min(self.weft().world().size().into()) as usize, 0);
            bridge.aside_recv(&mut members, other, tag)
        };
        let speak = |context| {
            bridge.aside_send(&[context, self.size().into()], other, tag)?;
            bridge.aside_send(&self.group().iter().collect::<Vec<_>>(), other, tag)
        };
        if self.own_world_rank() < other {
            speak(self.fresh_or_failed())?;
            listen(&mut header)?;
        } else {
            listen(&mut header)?;
            speak(header[0])?;
        }
        Ok((header[0], members))
    }

    /// An intracommunicator of both groups of this intercommunicator. A group that says `high`
    /// comes after one that does not. Collective.
    pub fn merge(&self, high: bool) -> Result<Comm> {
        if !self.is_inter() {
            return Err(Error::new(
                ErrorKind::Communicator,
                "only an intercommunicator can be merged",
            ));
        }
        let (context, local, remote) = self.survey(0, high.into())?;
        let local_first =
            (local[0].key, !self.is_first_group()) < (remote[0].key, self.is_first_group());
        self.child(context, self.both_groups(local_first), None)
    }

    /// A fresh context, and the entries of the local and of the remote group.
    fn survey(&self, color: i64, key: i64) -> Result<(u64, Vec<Entry>, Vec<Entry>)> {
        let everyone = self.everyone();
        let own = Entry { context: everyone.propose_context(), color, key };
        let mut first = vec![own; everyone.size() as usize];
        everyone.allgather_with(&[own], &mut first, self.next_blocking_tag())?;
        let context = first[0].context;
        Ok(if self.is_first_group() {
            let second = first.split_off(self.size() as usize);
            (context, first, second)
        } else {
            (context, first.split_off(self.remote_size() as usize), first)
        })
    }

    fn propose_context(&self) -> u64 {
        if self.rank() == Rank(0) { self.fresh_or_failed() } else { FAILED }
    }

    fn fresh_or_failed(&self) -> u64 {
        let context = self.weft().fresh_context().inspect_err(|error| log::error!("{error}"));
        context.map_or(FAILED, |context| context.0)
    }

    fn child(&self, context: u64, local: Group, remote: Option<Group>) -> Result<Comm> {
        if context == FAILED {
            return Err(Error::new(
                ErrorKind::Communicator,
                "the member that leads the making of the communicator has not given it a context",
            ));
        }
        Ok(Comm::assemble(self.weft(), Context(context), local, remote))
    }

    fn own_world_rank(&self) -> u32 {
        self.group().world_rank(self.rank()).expect("a process is in its own group")
    }

    pub(super) fn check_intra(&self) -> Result<()> {
        match self.is_inter() {
            true => Err(Error::new(ErrorKind::Communicator, "an intracommunicator is needed")),
            false => Ok(()),
        }
    }

    fn check_subgroup(&self, group: &Group) -> Result<()> {
        let mut unused: hashbrown::HashSet<u32> = self.group().iter().collect();
        match group.iter().find(|member| !unused.remove(member)) {
            Some(member) => Err(Error::new(
                ErrorKind::Argument,
                format_args!(
                    "world rank {member} is in the group twice, or not in the communicator"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Sends to a rank of the world, apart from users' messages by context and from collectives
    /// by the tag, which is a user's.
    fn aside_send<T: Pod>(&self, data: &[T], to: u32, tag: Tag) -> Result<()> {
        self.view(self.weft().world().group().clone()).send(data, Rank(to), tag)
    }

    fn aside_recv<T: Pod>(&self, data: &mut [T], from: u32, tag: Tag) -> Result<()> {
        let status = self.view(self.weft().world().group().clone()).recv(data, Rank(from), tag)?;
        status.error.map_or(Ok(()), Err)
    }
}
