use crate::{
    Context, Error, ErrorKind, Group, Rank, Result, Tag, Weft, envelope::Envelope, group::Members,
    protocol::Addressed,
};
use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

/// Internal tags above this are left for fixed uses.
const FIRST_COLLECTIVE_TAG: i32 = -1025;
const COLLECTIVE_TAGS: u32 = 1 << 21;

/// A group of ranks, and a context that keeps their messages from all others. Clones are the
/// same communicator. Dropping the last frees it, and its pending requests still complete.
#[derive(Clone)]
pub struct Comm {
    pub(crate) weft: Weft,
    context: Context,
    rank: Rank,
    max_tag: u32,
    /// Whom ranks name: the remote group of an intercommunicator, or else the local one.
    peers: Group,
    local: Group,
    is_inter: bool,
    /// How many collectives it has had: passing ones, and persistent ones.
    collective_calls: Arc<[AtomicU32; 3]>,
    _registration: Option<Arc<Registration>>,
}

/// Tells the engine when a communicator is gone.
struct Registration(Weft, Context);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.runtime.with(|engine| {
            let core = &mut engine.core;
            if let Some(members) = core.members.get_mut(&self.1) {
                members.freed = true;
            }
            // Sweeping whenever the table has doubled takes constant time on average.
            if core.posted.is_empty() && core.native.is_none() {
                core.members.remove(&self.1);
            } else if core.members.len() >= core.sweep_members_at {
                let used: hashbrown::HashSet<_> = core
                    .requests
                    .slots()
                    .map(|slot| core.requests[slot].envelope.context.family())
                    .collect();
                core.members.retain(|context, members| !members.freed || used.contains(context));
                core.sweep_members_at = 2 * core.members.len() + core.requests.slots().len();
            }
        });
    }
}

impl Comm {
    /// A communicator whose `context` is new, or derived from that of one which exists.
    pub(crate) fn assemble(
        weft: &Weft,
        context: Context,
        local: Group,
        remote: Option<Group>,
    ) -> Self {
        let comm = Self::unregistered(weft, context, local, remote);
        let registration =
            (context == context.family()).then(|| Arc::new(Registration(weft.clone(), context)));
        Self { _registration: registration, ..comm }
    }

    pub(super) fn predefined(weft: &Weft, index: usize, group: Group) -> Self {
        let comm =
            Self::unregistered(weft, Context((index as u64) << Context::DERIVED_BITS), group, None);
        Self { collective_calls: weft.shared.predefined_calls[index].clone(), ..comm }
    }

    fn unregistered(weft: &Weft, context: Context, local: Group, remote: Option<Group>) -> Self {
        let (is_inter, peers) = (remote.is_some(), remote.unwrap_or_else(|| local.clone()));
        if context == context.family() {
            let members = Members { local: local.clone(), senders: peers.clone(), freed: false };
            weft.runtime.with(|engine| engine.core.members.insert(context, members));
        }
        Self {
            weft: weft.clone(),
            context,
            rank: local.rank_of(weft.rank().0).expect("a rank is in its own communicator"),
            max_tag: weft.max_tag() as u32,
            peers,
            local,
            is_inter,
            collective_calls: Arc::default(),
            _registration: None,
        }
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

    /// The tag of the next collective call. Members agree on it, since they make those calls in
    /// one order; for the same reason no two threads are here at once.
    #[inline]
    pub(crate) fn next_internal_tag(&self) -> Tag {
        self.next_tag_of(0)
    }

    /// A persistent collective may outlive any number of others, so it has a range of its own.
    pub(crate) fn next_persistent_tag(&self) -> Tag {
        self.next_tag_of(1)
    }

    /// Blocking calls are counted apart, so that ranks may order them differently against
    /// non-blocking ones. The standard forbids that, but MPICH allows it and programs rely on it.
    #[inline]
    pub(crate) fn next_blocking_tag(&self) -> Tag {
        self.next_tag_of(2)
    }

    #[inline]
    fn next_tag_of(&self, range: u32) -> Tag {
        let counter = &self.collective_calls[range as usize];
        let calls = counter.load(Relaxed);
        counter.store(calls.wrapping_add(1), Relaxed);
        Tag(FIRST_COLLECTIVE_TAG - (range * COLLECTIVE_TAGS + calls % COLLECTIVE_TAGS) as i32)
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
        let peer = match self.peers.world_rank(to) {
            Some(peer) => peer,
            None if to == Rank::NULL => to.0,
            None => return Err(self.bad_rank(to)),
        };
        Ok(Addressed { envelope: self.envelope(self.rank, tag), peer })
    }

    #[inline(always)]
    pub(crate) fn origin(&self, from: Rank, tag: Tag) -> Result<Addressed> {
        let peer = match self.peers.world_rank(from) {
            Some(peer) => peer,
            None if from >= Rank::NULL => from.0,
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
