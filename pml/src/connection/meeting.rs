//! The collective by which two groups become an intercommunicator.
//!
//! The leaders first swap an opening, which is all that two groups of one job need. Otherwise three
//! rounds follow, in each of which every member says something to all of the other group: its name
//! and addresses; its numbers and credit for them; and that it is ready. No link is made before
//! that, since a transport would take its caller for a stranger. Any member's error ends the
//! meeting for both groups.

use super::{Bridge, Secret, derive, random};
use crate::{
    Comm, Context, Error, ErrorKind, Group, Lease, Max, Rank, Result, Weft,
    api::routes::Routes,
    channel::Credit,
    process::{AddressRecord, Block, Contexts, Directory, Label, Name, PeerId, number_in_block},
    wire,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{collections::BTreeSet, sync::Arc};
use weft_abi::raw::Introduction;

/// A result as it travels.
type Told<T> = Result<T, (ErrorKind, String)>;

#[derive(Serialize, Deserialize)]
struct Opening {
    wire_version: u16,
    /// The first leader's count.
    context: u64,
    nonce: Secret,
    size: u32,
    /// If all members are of one job: that job, and their ranks in it.
    job: Option<(u64, Vec<u32>)>,
}

/// What a leader tells its group of the openings.
#[derive(Serialize, Deserialize)]
struct Terms {
    is_first: bool,
    context: u64,
    nonce: Secret,
    remote_size: u32,
    /// The other group, if both are all of this job.
    remote_ranks: Option<Vec<u32>>,
}

/// What a member says in the second round.
#[derive(Serialize, Deserialize)]
struct Offer {
    /// Where its block of numbers for the other group begins.
    first_number: u32,
    /// What it allows each new peer.
    credit: usize,
    /// The ranks of the other group that it is connected to already, ascending.
    known: Vec<u32>,
}

struct Meeting<'a> {
    comm: &'a Comm,
    leader: Rank,
    /// The leader's, for as long as the other leader waits for a message.
    bridge: Option<Box<dyn Bridge + 'a>>,
}

/// Collective over `comm`, and over the group at the other end of the bridge. Only the leader's
/// `make_bridge` is called.
pub(super) fn hold<'a, B: Bridge + 'a>(
    comm: &'a Comm,
    leader: Rank,
    make_bridge: impl FnOnce() -> Result<B>,
) -> Result<Comm> {
    comm.check_intra()?;
    if leader.0 >= comm.size() {
        let message = format_args!("the root {leader} is not in a group of {}", comm.size());
        return Err(Error::new(ErrorKind::Root, message));
    }
    let mut meeting = Meeting { comm, leader, bridge: None };
    // This also keeps a leader from running out of contexts, ahead of those who would free them.
    let arrived = comm.barrier();
    let terms = (comm.rank() == leader).then(|| {
        meeting.bridge = Some(Box::new(make_bridge()?));
        arrived.clone().and_then(|()| meeting.open())
    });
    let outcome = meeting.tell_group(terms).and_then(|terms| meeting.conclude(&terms));
    if let (Err(error), Some(_)) = (&outcome, &meeting.bridge) {
        let _ = meeting.swap::<(), ()>(Err(error.clone()));
    }
    outcome.inspect(|met| {
        if comm.weft().explains_routes() && met.spans_jobs() {
            Routes::print_to_other_job(met);
        }
    })
}

fn encode<T: Serialize>(result: &Result<T>) -> Vec<u8> {
    let told = result.as_ref().map_err(|error| (error.kind(), error.to_string()));
    postcard::to_allocvec(&told).expect("a vector takes any length")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let told: Told<T> = postcard::from_bytes(bytes).map_err(|_| garbled())?;
    told.map_err(|(kind, message)| Error::new(kind, message))
}

fn garbled() -> Error {
    let message = "the other group cannot be understood: run the same Weft in both";
    Error::new(ErrorKind::Config, message)
}

/// Talking.
impl Meeting<'_> {
    fn weft(&self) -> &Weft {
        self.comm.weft()
    }

    fn directory(&self) -> &Directory {
        self.weft().runtime().directory()
    }

    fn bridge(&self) -> &dyn Bridge {
        self.bridge.as_deref().expect("a leader has its bridge until a step fails")
    }

    /// Between the leaders. An error on either side is the last thing that they say.
    fn swap<T: Serialize, U: DeserializeOwned>(&mut self, ours: Result<T>) -> Result<U> {
        let mut bridge = self.bridge.take().expect("only a leader swaps");
        let theirs = bridge.swap(&encode(&ours)).and_then(|theirs| {
            decode(&theirs).map_err(|error| error.noting("says the other group"))
        });
        ours.and(theirs).inspect(|_| self.bridge = Some(bridge))
    }

    /// Gives every member what the leader has.
    fn tell_group<T: Serialize + DeserializeOwned>(&self, own: Option<Result<T>>) -> Result<T> {
        let mut bytes = own.as_ref().map(encode).unwrap_or_default();
        let mut len = [bytes.len()];
        self.comm.broadcast(&mut len, self.leader)?;
        bytes.resize(len[0], 0);
        self.comm.broadcast(&mut bytes, self.leader)?;
        own.unwrap_or_else(|| decode(&bytes))
    }

    /// Gives what each member of the other group has said.
    fn round<T: Serialize + DeserializeOwned>(
        &mut self,
        own: Result<T>,
        terms: &Terms,
    ) -> Result<Vec<T>> {
        let (mut own, mut longest) = (encode(&own), [0]);
        self.comm.allreduce(&[own.len()], &mut longest, Max)?;
        let (leads, each) = (self.comm.rank() == self.leader, longest[0]);
        own.resize(each, 0);
        let mut all = vec![0; if leads { each * self.comm.size() as usize } else { 0 }];
        self.comm.gather(&own, &mut all, self.leader)?;
        let theirs = leads.then(|| {
            let theirs: Vec<T> =
                self.swap(all.chunks(each).map(decode).collect::<Result<Vec<T>>>())?;
            if theirs.len() == terms.remote_size as usize { Ok(theirs) } else { Err(garbled()) }
        });
        self.tell_group(theirs)
    }
}

/// The steps.
impl Meeting<'_> {
    fn open(&mut self) -> Result<Terms> {
        let (is_first, group) = (self.bridge().is_first(), self.comm.group());
        let job = self.directory().job_id();
        let ours = Opening {
            wire_version: wire::VERSION,
            context: if is_first { Lease::fresh_context(self.weft())?.0 } else { 0 },
            nonce: random()?,
            size: group.len(),
            job: (!self.comm.spans_jobs()).then(|| (job, group.iter().collect())),
        };
        let theirs: Opening = self.swap(Ok(&ours))?;
        let ranks = theirs.job.as_ref().filter(|theirs| ours.job.is_some() && theirs.0 == job);
        let remote_ranks = ranks.map(|(_, ranks)| ranks.clone());
        // Both leaders find the same here, so neither waits for the other any more.
        if theirs.wire_version != ours.wire_version || theirs.size == 0 {
            self.bridge = None;
            return Err(garbled());
        } else if remote_ranks.is_some() {
            self.bridge = None;
        }
        let Opening { context, nonce, .. } =
            if is_first { ours } else { Opening { job: None, ..theirs } };
        Ok(Terms { is_first, context, nonce, remote_size: theirs.size, remote_ranks })
    }

    fn conclude(&mut self, terms: &Terms) -> Result<Comm> {
        let holders = self.comm.size() + terms.remote_size;
        let (comm, lease) = (self.comm, Lease::new(self.weft(), Context(terms.context), holders));
        let assemble = |remote: Vec<u32>| {
            let local: BTreeSet<_> = comm.group().iter().collect();
            if remote.iter().any(|member| local.contains(member)) {
                let message = "the two groups have a member in common";
                return Err(Error::new(ErrorKind::Communicator, message));
            }
            let remote = Some(Group::from_world_ranks(remote));
            Ok(Comm::assemble(comm.weft(), lease, comm.group().clone(), remote))
        };
        if let Some(remote) = &terms.remote_ranks {
            return assemble(remote.clone());
        }
        let (me, secret) = (self.directory().roster().me(), self.share_secret(terms)?);
        let name = self.directory().name(me).expect("a process is of its own job");
        let own =
            self.directory().record_of(me).map(|record| (name, AddressRecord::clone(&record)));
        let members = self.round(own, terms)?;

        let admission = Admission::prepare(comm.weft(), members);
        let offers =
            self.round(admission.as_ref().map(Admission::offer).map_err(Error::clone), terms)?;
        let mut admission = admission?;
        let made =
            admission.admit(&offers, (comm.rank(), terms.is_first), secret).and_then(assemble);
        let ready = made.as_ref().map_err(Error::clone).and_then(|_| admission.check());
        let agreed = self.round(ready, terms);
        self.bridge = None;
        agreed.and(made).inspect(|_| admission.keep())
    }

    /// Gives every member the connection's secret. It travels under that which each shares with the
    /// leader, since the transports may not encrypt.
    fn share_secret(&self, Terms { nonce, .. }: &Terms) -> Result<Secret> {
        let mask = |secret: Secret, member: Rank| {
            let peer = self.comm.group().peer(member).map(PeerId::index);
            let introduction = peer.and_then(|peer| self.directory().introduce(peer));
            let pad =
                introduction.map_or_else(Secret::default, |it| derive(&it.secret, "mask", nonce));
            std::array::from_fn(|index| secret[index] ^ pad[index])
        };
        let mut masked: Vec<Secret> = Vec::new();
        if self.comm.rank() == self.leader {
            let secret = derive(&self.bridge().key(), "connection", nonce);
            masked.extend((0..self.comm.size()).map(|member| mask(secret, Rank(member))));
        }
        let mut own = [Secret::default()];
        self.comm.scatter(&masked, &mut own, self.leader)?;
        Ok(mask(own[0], self.leader))
    }
}

/// One process's taking in of another group. Unless it is kept, dropping it undoes that.
struct Admission<'a> {
    weft: &'a Weft,
    members: Vec<(Name, AddressRecord)>,
    /// By rank, the peer that a member is already.
    known: Vec<Option<PeerId>>,
    /// There is none if all are of this job.
    block: Option<Arc<Block>>,
    share: usize,
    /// The credit that has been set aside, and that no peer has.
    reserved: usize,
    admitted: Vec<PeerId>,
}

impl<'a> Admission<'a> {
    fn prepare(weft: &'a Weft, members: Vec<(Name, AddressRecord)>) -> Result<Self> {
        let directory = weft.runtime().directory();
        let (job, later) = (directory.job_id(), directory.later());
        let theirs: BTreeSet<_> = members.iter().map(|(name, _)| name.job).collect();
        let ours: BTreeSet<_> = later.all().into_iter().map(|(_, name)| name.job).collect();
        let clashes =
            |&one: &u64| ours.iter().chain([&job]).any(|&it| Contexts::may_clash(one, it));
        if theirs.iter().any(clashes) {
            let message = "two of the jobs have drawn the same number for their contexts, as one \
                           pair in 16 million does; start one of them again";
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let own = directory.record(directory.rank())?;
        if let Some([key, ours, theirs]) = members.iter().find_map(|it| own.other_algorithm(&it.1))
        {
            let message = format_args!(
                "collective.{key} is {ours:?} in one job and {theirs:?} in the other: \
                 it must be the same in jobs that connect"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        let strangers = members.iter().filter(|(name, _)| name.job != job).count();
        let (mut block, mut share) = (None, 0);
        if strangers != 0 {
            block = Some(later.reserve(members.len())?);
            share = weft.runtime().with(|worker| worker.reserve_credit(strangers))?;
        }
        let known = members.iter().map(|&(name, _)| later.find(name)).collect();
        Ok(Self {
            weft,
            members,
            known,
            block,
            share,
            reserved: share * strangers,
            admitted: Vec::new(),
        })
    }

    fn offer(&self) -> Offer {
        let known = (0..).zip(&self.known).filter_map(|(rank, peer)| peer.map(|_| rank)).collect();
        let first_number = self.block.as_ref().map_or(0, |block| block.first());
        Offer { first_number, credit: self.share, known }
    }

    /// Gives this process's number for each member. Two that both know each other keep their link.
    fn admit(
        &mut self,
        offers: &[Offer],
        (me, is_first): (Rank, bool),
        secret: Secret,
    ) -> Result<Vec<u32>> {
        let (runtime, mut numbers) = (self.weft.runtime(), Vec::new());
        let directory = runtime.directory();
        for (rank, ((name, record), offer)) in self.members.iter_mut().zip(offers).enumerate() {
            let known = &mut self.known[rank];
            *known = known.filter(|_| offer.known.binary_search(&me.0).is_ok());
            let Some(block) = self.block.as_ref().filter(|_| name.job != directory.job_id()) else {
                numbers
                    .push(Some(name.rank).filter(|&it| it < directory.size()).ok_or_else(garbled)?);
                continue;
            };
            let number = number_in_block(block.first(), rank as u32, is_first);
            numbers.push(known.map_or(number, PeerId::index));
            let alias = number_in_block(offer.first_number, me.0, !is_first);
            if alias == number {
                return Err(garbled());
            } else if known.is_none() {
                let peer = PeerId::from_index(number);
                runtime.with(|worker| {
                    directory.later().insert(peer, *name, block);
                    directory.admit(number, std::mem::take(record), Introduction { secret, alias });
                    worker.admit(peer, Credit { given: self.share, taken: offer.credit });
                });
                self.reserved -= self.share;
                self.admitted.push(peer);
            }
        }
        Ok(numbers)
    }

    /// Call it once a communicator holds the members: one that was known may have gone before that.
    fn check(&self) -> Result<()> {
        let later = self.weft.runtime().directory().later();
        let mut known = self.members.iter().zip(&self.known).filter(|(_, peer)| peer.is_some());
        match known.find(|&(&(name, _), &peer)| later.find(name) != peer) {
            Some(((name, _), _)) => {
                Err(Label::OfAnotherJob(Some(name.rank)).failed("it has gone while the groups met"))
            }
            None => Ok(()),
        }
    }

    fn keep(&mut self) {
        self.admitted.clear();
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.weft.runtime().with(|worker| {
            worker.release_credit(self.reserved);
            self.admitted.iter().for_each(|&peer| worker.fail_peer(peer, Label::GONE.left()));
        });
    }
}
