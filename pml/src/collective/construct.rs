//! New communicators from old ones.
//!
//! One member makes a fresh context and tells the others. Communicators that one call makes share
//! it, since no process is in two of them. That member also waits for the others, so that it cannot
//! run out of contexts by being ahead of those who would free them.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering},
};

use bytemuck::{Pod, Zeroable};

use super::{Collective, Elements, FEW, Min, Operation, tree::Tree};
use crate::{
    Comm, Context, Error, ErrorKind, Group, Lease, Rank, Result, Tag, Weft,
    logging::note,
    process::PeerId,
    raw::{self, RequestId},
    request::{Author, LocalStep},
};

/// Sent in place of a context by a member that failed, so that the others do not wait for ever.
/// It is greater than any context.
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
    lease: Arc<OnceLock<Result<Arc<Lease>>>>,
}

impl PendingComm {
    /// The communicator. It is an error to ask before the request has completed.
    pub fn get(&self) -> Result<Comm> {
        let remote = self.parent.is_inter().then(|| self.parent.remote_group().clone());
        let unfinished = || Error::new(ErrorKind::Communicator, "the duplicate has not been made");
        let lease = self.lease.get().ok_or_else(unfinished)?.clone()?;
        Ok(self.parent.child(lease, self.parent.group().clone(), remote))
    }
}

/// Takes this process's hold on a context that `holders` processes have been told of.
fn lease(weft: &Weft, context: u64, holders: u32) -> Result<Arc<Lease>> {
    if context == FAILED {
        return Err(Error::new(
            ErrorKind::Communicator,
            "the member that leads the making of the communicator has not given it a context",
        ));
    }
    Ok(Lease::new(weft, Context(context), holders))
}

impl Comm {
    /// A communicator of the same members, whose messages never meet this one's. Collective.
    pub fn dup(&self) -> Result<Comm> {
        let (request, pending) = self.idup()?;
        raw::wait(self.weft(), request)?.error.map_or_else(|| pending.get(), Err)
    }

    /// Begins a [`dup`](Self::dup), which is done when the request completes.
    pub fn idup(&self) -> Result<(RequestId, PendingComm)> {
        let (everyone, tag) = (self.everyone(), self.next_non_blocking_tag()?);
        let context = Arc::new(AtomicU64::new(everyone.propose_context()));
        let (recv, operation) = (context.as_ptr().cast(), &Operation::of::<u64, Min>());
        let send = Elements::dense(recv, 1, size_of::<u64>());
        let mut chain = Collective::Allreduce { send, recv, operation }.record_with(
            &everyone,
            tag,
            self.context(),
        )?;
        let pending = PendingComm { parent: self.clone(), lease: Arc::default() };
        let (taken, weft, holders) = (pending.lease.clone(), self.weft().clone(), everyone.size());
        chain.next_round();
        chain.local_by(
            Author::Weft,
            LocalStep::of(move || {
                taken.get_or_init(|| lease(&weft, context.load(Ordering::Acquire), holders));
                Ok(())
            }),
        );
        // SAFETY: the chain's last step keeps its only buffer alive.
        unsafe { raw::start_chain(self.weft(), Arc::new(chain)) }.map(|request| (request, pending))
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
        let (lease, local, remote) = self.survey(color, key.into())?;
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
        Ok(Some(self.child(lease, select(&local, self.group()), remote)))
    }

    /// A communicator of `group`, for those in it. Collective over this whole communicator,
    /// whose members may give different groups if those are disjoint.
    pub fn create(&self, group: &Group) -> Result<Option<Comm>> {
        self.check_subgroup(group)?;
        let rank = group.rank_of(self.own_world_rank());
        if self.is_inter() {
            return self.split(rank.map(|_| 0), rank.map_or(0, |rank| rank.0 as i32));
        }
        let mut context = [FAILED];
        self.allreduce(&[self.propose_context()], &mut context, Min)?;
        let lease = lease(self.weft(), context[0], self.size())?;
        Ok(rank.map(|_| self.child(lease, group.clone(), None)))
    }

    /// As [`create`](Self::create), but collective over `group` alone. Threads that do this at
    /// once need different tags.
    pub fn create_group(&self, group: &Group, tag: Tag) -> Result<Option<Comm>> {
        self.check_intra()?;
        self.check_subgroup(group)?;
        self.create_among(group, tag)
    }

    /// As `create_group`, for any processes that know each other.
    pub(crate) fn create_among(&self, group: &Group, tag: Tag) -> Result<Option<Comm>> {
        self.check_tag(tag)?;
        let Some(Rank(rank)) = group.rank_of(self.own_world_rank()) else { return Ok(None) };
        let peer = |rank| group.peer(Rank(rank)).expect("the tree is of the group");
        let tree = Tree::among(rank, group.len(), 0, FEW);
        let (mut context, mut children) = ([FAILED], Vec::new());
        tree.each_child(|child| children.push(peer(child.rank)));
        let arrived =
            children.iter().try_for_each(|&child| self.aside_recv(&mut [0u8; 0], child, tag));
        let told = match tree.parent().map(peer) {
            Some(parent) => self
                .aside_send(&[0u8; 0], parent, tag)
                .and_then(|()| self.aside_recv(&mut context, parent, tag)),
            None => arrived.clone().map(|()| context[0] = self.fresh_or_failed()),
        };
        let sent = children.iter().map(|&child| self.aside_send(&context, child, tag));
        sent.fold(arrived.and(told), Result::and)?;
        Ok(Some(self.child(lease(self.weft(), context[0], group.len())?, group.clone(), None)))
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
        let (lease, local, remote) = self.survey(0, high.into())?;
        let local_first =
            (local[0].key, !self.is_first_group()) < (remote[0].key, self.is_first_group());
        Ok(self.child(lease, self.both_groups(local_first), None))
    }

    /// A fresh context, and the entries of the local and of the remote group.
    fn survey(&self, color: i64, key: i64) -> Result<(Arc<Lease>, Vec<Entry>, Vec<Entry>)> {
        let everyone = self.everyone();
        let own = Entry { context: everyone.propose_context(), color, key };
        let mut first = vec![own; everyone.size() as usize];
        everyone.allgather_with(&[own], &mut first, self.next_blocking_tag())?;
        let lease = lease(self.weft(), first[0].context, everyone.size())?;
        Ok(if self.is_first_group() {
            let second = first.split_off(self.size() as usize);
            (lease, first, second)
        } else {
            (lease, first.split_off(self.remote_size() as usize), first)
        })
    }

    fn propose_context(&self) -> u64 {
        if self.rank() == Rank(0) { self.fresh_or_failed() } else { FAILED }
    }

    fn fresh_or_failed(&self) -> u64 {
        let context =
            Lease::fresh_context(self.weft()).inspect_err(|error| note!(Error, "{error}"));
        crate::logging::flush();
        context.map_or(FAILED, |context| context.0)
    }

    fn child(&self, lease: Arc<Lease>, local: Group, remote: Option<Group>) -> Comm {
        Comm::assemble(self.weft(), lease, local, remote)
    }

    fn own_world_rank(&self) -> u32 {
        self.group().world_rank(self.rank()).expect("a process is in its own group")
    }

    pub(crate) fn check_intra(&self) -> Result<()> {
        match self.is_inter() {
            true => Err(Error::new(ErrorKind::Communicator, "an intracommunicator is needed")),
            false => Ok(()),
        }
    }

    fn check_subgroup(&self, group: &Group) -> Result<()> {
        let mut unused: hashbrown::HashSet<u32> = self.group().iter().collect();
        match group.iter().position(|member| !unused.remove(&member)) {
            Some(rank) => Err(Error::new(
                ErrorKind::Argument,
                format_args!("rank {rank} of the group is in it twice, or not in the communicator"),
            )),
            None => Ok(()),
        }
    }

    fn aside_send<T: Pod>(&self, data: &[T], to: PeerId, tag: Tag) -> Result<()> {
        let (aside, to) = self.aside(to);
        aside.send(data, to, tag)
    }

    fn aside_recv<T: Pod>(&self, data: &mut [T], from: PeerId, tag: Tag) -> Result<()> {
        let (aside, from) = self.aside(from);
        aside.recv(data, from, tag)?.error.map_or(Ok(()), Err)
    }
}
