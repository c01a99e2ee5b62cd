use crate::{
    Context, Error, ErrorKind, Group, Lease, Rank, Result, Route, Tag, Weft,
    collective::{State, View},
    envelope::Envelope,
    process::{Addressed, Members, PeerId, Ratings},
};
use std::sync::Arc;

/// A group of ranks, and a context that keeps their messages from all others. Clones are the
/// same communicator. Dropping the last frees it, and its pending requests still complete.
#[derive(Clone)]
pub struct Comm {
    weft: Weft,
    context: Context,
    rank: Rank,
    max_tag: u32,
    /// Whom ranks name: the remote group of an intercommunicator, or else the local one.
    peers: Group,
    local: Group,
    is_inter: bool,
    state: Arc<State>,
    /// The predefined ones need none.
    lease: Option<Arc<Lease>>,
}

impl Comm {
    /// A new communicator.
    pub(crate) fn assemble(
        weft: &Weft,
        lease: Arc<Lease>,
        local: Group,
        remote: Option<Group>,
    ) -> Self {
        let comm = Self::of(weft, lease.context(), local, remote).registered();
        Self { lease: Some(lease), ..comm }
    }

    pub(super) fn predefined(weft: &Weft, index: usize, group: Group) -> Self {
        let comm = Self::of(weft, Context((index as u64) << Context::DERIVED_BITS), group, None);
        Self { state: weft.predefined_state(index), ..comm.registered() }
    }

    /// An intracommunicator of some of the members, for this communicator's collectives alone.
    pub(crate) fn view(&self, view: &View) -> Self {
        Self {
            weft: self.weft.clone(),
            context: view.context(self.context),
            rank: view.rank(),
            max_tag: self.max_tag,
            peers: view.group().clone(),
            local: view.group().clone(),
            is_inter: false,
            state: view.state().clone(),
            lease: self.lease.clone(),
        }
    }

    /// For messages between this process and `peer` alone, in which that has the rank that is given.
    /// They are apart from users' messages by context, and from collectives by the tag, a user's.
    pub(crate) fn aside(&self, peer: PeerId) -> (Self, Rank) {
        let rank = Rank(self.weft.runtime().directory().alias(peer));
        let (context, peers) = (Context(self.context.0 | 1), Group::first(peer.index() + 1));
        (Self { context, rank, peers, ..self.clone() }, Rank(peer.index()))
    }

    /// The same members in the context of one of its duplicates.
    pub(crate) fn moved_to(&self, lease: Arc<Lease>) -> Self {
        Self { context: lease.context(), lease: Some(lease), ..self.clone() }
    }

    fn of(weft: &Weft, context: Context, local: Group, remote: Option<Group>) -> Self {
        let pin = |group| weft.runtime().directory().later().pin(group);
        let (local, remote) = (pin(local), remote.map(pin));
        Self {
            weft: weft.clone(),
            context,
            rank: local.rank_of(weft.rank().0).expect("a rank is in its own communicator"),
            max_tag: weft.max_tag() as u32,
            is_inter: remote.is_some(),
            peers: remote.unwrap_or_else(|| local.clone()),
            local,
            state: Arc::default(),
            lease: None,
        }
    }

    fn registered(self) -> Self {
        let members = Members::new(self.local.clone(), self.peers.clone());
        self.weft.runtime().with(|worker| worker.add_communicator(self.context, members));
        self
    }

    /// The same ranks in another context of this one's family. `channel` is 1, 2 or 3.
    pub(crate) fn side_channel(&self, channel: u8) -> Self {
        Self { context: Context(self.context.0 | u64::from(channel & 3) << 1), ..self.clone() }
    }

    /// The job that it belongs to.
    #[inline(always)]
    pub fn weft(&self) -> &Weft {
        &self.weft
    }

    /// This process's rank in it.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> u32 {
        self.local.len()
    }

    /// The number of ranks that can be sent to: the remote group's, in an intercommunicator.
    #[inline]
    pub fn remote_size(&self) -> u32 {
        self.peers.len()
    }

    /// Whether it joins two groups, each of which addresses the other.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.is_inter
    }

    /// Whether its members are of several jobs.
    #[inline]
    pub(crate) fn spans_jobs(&self) -> bool {
        self.local.has_later_peers() || self.peers.has_later_peers()
    }

    /// Whether its members are known to share cores. All find the same.
    pub(crate) fn is_oversubscribed(&self) -> bool {
        self.weft.is_oversubscribed() && !self.spans_jobs()
    }

    /// How fast its links are said to be. All members find the same.
    pub(crate) fn ratings(&self) -> Ratings {
        if self.spans_jobs() { Ratings::default() } else { self.weft.ratings() }
    }

    /// How `peer` is reached, and why each other way lost.
    pub fn route(&self, peer: Rank) -> Result<Route> {
        let peer = self.destination(peer, Tag(0))?.peer;
        self.weft.runtime().with(|worker| worker.explain(peer))
    }

    /// Its context.
    pub fn context(&self) -> Context {
        self.context
    }

    /// The local group.
    pub fn group(&self) -> &Group {
        &self.local
    }

    /// The group that can be sent to.
    #[inline(always)]
    pub fn remote_group(&self) -> &Group {
        &self.peers
    }

    #[inline(always)]
    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn lease(&self) -> Option<&Arc<Lease>> {
        self.lease.as_ref()
    }

    #[inline(always)]
    pub(crate) fn is_users_tag(&self, tag: Tag) -> bool {
        tag.0 as u32 <= self.max_tag
    }

    #[inline(always)]
    pub(crate) fn envelope(&self, source: Rank, tag: Tag) -> Envelope {
        Envelope { context: self.context, source, tag }
    }

    #[inline(always)]
    pub(crate) fn check_tag(&self, tag: Tag) -> Result<()> {
        if self.is_users_tag(tag) { Ok(()) } else { Err(self.bad_tag(tag)) }
    }

    #[inline(always)]
    pub(crate) fn check_pattern_tag(&self, tag: Tag) -> Result<()> {
        if tag.0.wrapping_add(1) as u32 <= self.max_tag + 1 {
            Ok(())
        } else {
            Err(self.bad_tag(tag))
        }
    }

    #[inline(always)]
    pub(crate) fn destination(&self, to: Rank, tag: Tag) -> Result<Addressed> {
        let peer = match self.peers.peer(to) {
            Some(peer) => peer,
            None if to == Rank::NULL => PeerId::NULL,
            None => return Err(self.bad_rank(to)),
        };
        Ok(Addressed { envelope: self.envelope(self.rank, tag), peer })
    }

    #[inline(always)]
    pub(crate) fn origin(&self, from: Rank, tag: Tag) -> Result<Addressed> {
        let peer = match self.peers.peer(from) {
            Some(peer) => peer,
            None if from == Rank::ANY => PeerId::ANY,
            None if from == Rank::NULL => PeerId::NULL,
            None => return Err(self.bad_rank(from)),
        };
        Ok(Addressed { envelope: self.envelope(from, tag), peer })
    }

    #[cold]
    fn bad_tag(&self, tag: Tag) -> Error {
        Error::new(
            ErrorKind::Tag,
            format_args!("tag {} is out of range: tags run from 0 to {}", tag.0, self.max_tag),
        )
    }

    #[cold]
    fn bad_rank(&self, rank: Rank) -> Error {
        let last = self.peers.len().saturating_sub(1);
        Error::new(
            ErrorKind::Rank,
            format_args!(
                "rank {rank} is out of range: this communicator's ranks run from 0 to {last}"
            ),
        )
    }
}
