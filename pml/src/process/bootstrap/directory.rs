//! The job as one rank sees it.

use super::{
    AddressRecord, Event, Launcher, Placement,
    alone::Alone,
    detect, host, launcher_error,
    record::{Identity, MAX_RECORD},
};
use crate::{
    Error, ErrorKind, Result,
    logging::note,
    process::{Group, Label, LaterPeers, Name, PeerId, Roster},
    traps::Masked,
};
use std::{
    collections::BTreeMap,
    io::Write,
    os::fd::RawFd,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};
use weft_abi::raw::Introduction;

/// In a job of up to so many ranks, a rank may fetch every record to see which share a host.
const MOST_COMPARED: u32 = 32;

/// What tells one host from another.
#[derive(PartialEq, Eq, Hash)]
enum Host {
    Id([u8; 16]),
    Node { job: u64, node: u64 },
}

/// This rank's place in the job, and the records of the peers that it has asked for.
pub struct Directory {
    placement: Placement,
    host_id: [u8; 16],
    wait_fd: Option<RawFd>,
    has_events: AtomicBool,
    identity: OnceLock<Identity>,
    launcher: Mutex<Box<dyn Launcher>>,
    records: Mutex<BTreeMap<u32, Arc<AddressRecord>>>,
    /// Those of the peers that are no ranks of this job.
    introductions: Mutex<BTreeMap<u32, Introduction>>,
    later: LaterPeers,
}

impl Directory {
    /// Joins the job of the launcher that started this process; without one, a job of one.
    pub fn join() -> Result<Self> {
        detect::launcher().map(Self::with)
    }

    /// The launcher that [`join`](Self::join) would use. A process can take it only once.
    pub fn find_launcher() -> Result<Box<dyn Launcher>> {
        detect::launcher()
    }

    /// A job of one, whatever started this process.
    pub fn alone() -> Self {
        Self::with(Box::new(Alone::default()))
    }

    /// A job of one whose transports open as those of a job on several hosts do.
    pub fn alone_on_network() -> Self {
        Self::with(Box::new(Alone::on_network()))
    }

    /// Joins the job of `launcher`.
    pub fn with(launcher: Box<dyn Launcher>) -> Self {
        let placement = launcher.placement();
        let host_id = placement.host_id.or_else(host::identity).unwrap_or_else(|| {
            note!(Warn, "/proc does not identify this host, so no rank counts as a neighbour");
            (u128::from(placement.rank) + 1).to_le_bytes()
        });
        Self {
            placement,
            host_id,
            wait_fd: launcher.wait_fd(),
            has_events: AtomicBool::new(launcher.has_events()),
            identity: OnceLock::new(),
            launcher: Mutex::new(launcher),
            records: Mutex::default(),
            introductions: Mutex::default(),
            later: LaterPeers::new(placement.size),
        }
    }

    /// This process, in `0..size`.
    pub fn rank(&self) -> u32 {
        self.placement.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.placement.size
    }

    /// Holds [`Self::application`] for a rank that `weft run` has prepared, since `srun` cannot number programs.
    pub const APPLICATION_VARIABLE: &str = "_WEFT_APPNUM";

    /// Which of the job's programs this rank runs, if the launcher says.
    pub fn application(&self) -> Option<u32> {
        let given = std::env::var(Self::APPLICATION_VARIABLE).ok().and_then(|it| it.parse().ok());
        given.or_else(|| self.call(|launcher| launcher.application()))
    }

    /// Equal for ranks that can share memory.
    pub fn host_id(&self) -> [u8; 16] {
        self.host_id
    }

    /// The process that started this host's ranks, or 0 if it is unknown.
    pub fn launcher_pid(&self) -> u32 {
        self.placement.launcher_pid
    }

    /// Whether every rank is known to be on this host.
    pub fn loopback_only(&self) -> bool {
        self.placement.loopback_only
    }

    /// Whether the launcher says that every rank is on this host.
    pub(crate) fn is_on_one_host(&self) -> bool {
        let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
        // Hydra and Open MPI may run inside a step of Slurm's or a job of Flux's.
        let here = number("MPI_LOCALNRANKS").or(number("OMPI_COMM_WORLD_LOCAL_SIZE"));
        let of_one_node = [
            ("SLURM_STEP_NUM_NODES", "SLURM_STEP_NUM_TASKS"),
            ("FLUX_JOB_NNODES", "FLUX_JOB_SIZE"),
        ]
        .into_iter()
        .find_map(|(nodes, tasks)| number(tasks).filter(|_| number(nodes) == Some(1)));
        self.loopback_only() || here.or(of_one_node) == Some(self.size())
    }

    /// The node of `rank`, in a job whose records are too many to fetch. If the launcher does not
    /// say, each rank counts as a node.
    pub(crate) fn node(&self, rank: u32) -> Option<u64> {
        let is_large = self.size() > MOST_COMPARED && !self.loopback_only();
        is_large.then(|| self.call(|launcher| launcher.node(rank)).unwrap_or(rank.into()))
    }

    /// The host of each member, numbered in the order of their first members. Every member finds
    /// the same, with no message to another.
    pub(crate) fn number_hosts(&self, group: &Group) -> Result<Vec<u32>> {
        let mut numbers = hashbrown::HashMap::new();
        let number = |peer| {
            let next = numbers.len() as u32;
            Ok(*numbers.entry(self.host_of(peer)?).or_insert(next))
        };
        group.peers().map(number).collect()
    }

    fn host_of(&self, peer: PeerId) -> Result<Host> {
        if !self.roster().is_later(peer)
            && let Some(node) = self.node(peer.world_rank())
        {
            return Ok(Host::Node { job: self.job_id(), node });
        }
        let (Some(name), record) = (self.name(peer), self.record_of(peer)) else {
            return Err(peer.failed("it has gone"));
        };
        let AddressRecord { host_id, node, .. } = *record?;
        Ok(node.map_or(Host::Id(host_id), |node| Host::Node { job: name.job, node }))
    }

    /// Whether every rank is known to be on this host, and they outnumber the job's CPUs.
    pub(crate) fn surely_outnumbers_cores(&self) -> bool {
        self.placement.cpus.is_some_and(|cpus| self.size() > cpus)
    }

    /// The same, but a spawned job shares its CPUs with others, and so assumes that they do.
    pub fn outnumbers_cores(&self) -> bool {
        self.placement.is_spawned || self.surely_outnumbers_cores()
    }

    /// Whether the launcher sends [`Event::RankEnded`], and so has a final barrier.
    pub fn reports_deaths(&self) -> bool {
        self.placement.reports_deaths
    }

    /// Publishes `record`, waits for every rank to do so, and checks it against rank 0's.
    pub fn exchange(&self, record: AddressRecord) -> Result<()> {
        if self.rank() == 0 {
            let mut identity = Identity::default();
            let drawn = getrandom::fill(&mut identity.secret).and_then(|()| getrandom::u64());
            identity.number = drawn.map_err(|error| {
                Error::new(ErrorKind::Other, format!("cannot make the job's secret: {error}"))
            })?;
            self.identity.get_or_init(|| identity);
        }
        let bytes = record.encode(self.identity.get());
        if bytes.len() > MAX_RECORD {
            let message = format!(
                "this rank's addresses take {} bytes, and the limit is {MAX_RECORD}: \
                 allow fewer interfaces or devices",
                bytes.len()
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        self.call(|launcher| launcher.exchange(&bytes))?;
        let own = self.keep(self.rank(), record);
        self.check_agreement(&own, &*self.record(0)?)
    }

    fn check_agreement(&self, own: &AddressRecord, first: &AddressRecord) -> Result<()> {
        let matching =
            |record: &AddressRecord| if record.native_matching { "native" } else { "pml" };
        let rank = self.rank();
        let message = if own.wire_version != first.wire_version {
            format!(
                "rank {rank} speaks wire version {} and rank 0 speaks {}: \
                 run the same Weft on every host",
                own.wire_version, first.wire_version
            )
        } else if own.native_matching != first.native_matching {
            format!(
                "pml.matching is {:?} on rank {rank} and {:?} on rank 0: \
                 it must be the same for the whole job",
                matching(own),
                matching(first)
            )
        } else if let Some([key, ours, theirs]) = own.other_algorithm(first) {
            format!(
                "collective.{key} is {ours:?} on rank {rank} and {theirs:?} on rank 0: \
                 it must be the same for the whole job"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, message))
    }

    /// The job's secret, once `exchange` has run.
    pub fn secret(&self) -> Option<[u8; 32]> {
        self.identity.get().map(|identity| identity.secret)
    }

    /// Makes a process of another job known to the transports, as the peer `number`, which must be
    /// unused and not below the job's size.
    pub fn admit(&self, number: u32, record: AddressRecord, introduction: Introduction) {
        assert!(number >= self.size() && number != introduction.alias);
        self.keep(number, record);
        lock(&self.introductions).insert(number, introduction);
    }

    /// Undoes [`admit`](Self::admit). Keep what this gives until every module has disconnected the
    /// peer, since they may have been lent its addresses.
    #[must_use]
    pub fn withdraw(&self, number: u32) -> Option<Arc<AddressRecord>> {
        lock(&self.introductions).remove(&number)?;
        self.later.remove(PeerId::from_index(number));
        lock(&self.records).remove(&number)
    }

    pub(crate) fn later(&self) -> &LaterPeers {
        &self.later
    }

    /// Whether `peer` is another process that this one knows, of whatever job.
    #[inline]
    pub(crate) fn is_peer(&self, peer: PeerId) -> bool {
        self.roster().is_other(peer)
            || (self.roster().is_later(peer) && self.introduce(peer.index()).is_some())
    }

    /// What every process calls `peer`, unless it has been withdrawn.
    pub(crate) fn name(&self, peer: PeerId) -> Option<Name> {
        match self.roster().is_later(peer) {
            true => self.later.name(peer),
            false => Some(Name { job: self.job_id(), rank: peer.world_rank() }),
        }
    }

    pub(crate) fn label(&self, peer: PeerId) -> Label {
        self.label_for(self.roster().me(), peer)
    }

    /// What `reader` calls `peer`.
    pub(crate) fn label_for(&self, reader: PeerId, peer: PeerId) -> Label {
        match (self.name(reader), self.name(peer)) {
            (Some(reader), Some(name)) if reader.job == name.job => Label::Rank(name.rank),
            (_, name) => Label::OfAnotherJob(name.map(|name| name.rank)),
        }
    }

    /// Rewrites the words of a transport, which calls every peer "rank" and its number.
    pub(crate) fn relabel(&self, text: &str) -> String {
        let mut parts = text.split("rank ");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |text, part| {
            let rest = part.trim_start_matches(|it: char| it.is_ascii_digit());
            let number = part[..part.len() - rest.len()].parse().map(PeerId::from_index);
            match number.ok().filter(|&peer| self.later.name(peer).is_some()) {
                Some(peer) if !rest.starts_with(" of another job") => {
                    format!("{text}{}{rest}", self.label(peer))
                }
                _ => format!("{text}rank {part}"),
            }
        })
    }

    /// The number by which `peer` knows this process.
    #[inline]
    pub(crate) fn alias(&self, peer: PeerId) -> u32 {
        let later = self.roster().is_later(peer).then(|| self.introduce(peer.index()));
        later.flatten().map_or(self.rank(), |introduction| introduction.alias)
    }

    /// What this process shares with `peer`, if there is such a peer.
    pub(crate) fn introduce(&self, peer: u32) -> Option<Introduction> {
        if peer >= self.size() {
            return lock(&self.introductions).get(&peer).copied();
        }
        let secret = self.secret().filter(|_| peer != self.rank())?;
        Some(Introduction { secret, alias: self.rank() })
    }

    /// A number that sets this job apart from others, once `exchange` has run.
    pub(crate) fn job_id(&self) -> u64 {
        self.identity.get().map_or(0, |identity| identity.number)
    }

    pub(crate) fn roster(&self) -> Roster {
        Roster::of_job(self.rank(), self.size())
    }

    /// What a peer published.
    pub(crate) fn record_of(&self, peer: PeerId) -> Result<Arc<AddressRecord>> {
        self.record(peer.world_rank())
    }

    /// What `rank` published. The first call for a rank asks the launcher.
    pub fn record(&self, rank: u32) -> Result<Arc<AddressRecord>> {
        if let Some(record) = lock(&self.records).get(&rank) {
            return Ok(record.clone());
        }
        if rank >= self.size() {
            let message = format!("rank {rank} is not in this job of {} ranks", self.size());
            return Err(Error::new(ErrorKind::Rank, message));
        }
        let bytes = self.call(|launcher| launcher.fetch(rank))?;
        let (record, identity) = AddressRecord::decode(&bytes).map_err(|why| {
            launcher_error(format!("cannot read the addresses of rank {rank}: {why}"))
        })?;
        if rank == 0 {
            let identity = identity.ok_or_else(|| launcher_error("rank 0 published no secret"))?;
            self.identity.get_or_init(|| identity);
        }
        Ok(self.keep(rank, record))
    }

    fn keep(&self, rank: u32, record: AddressRecord) -> Arc<AddressRecord> {
        lock(&self.records).entry(rank).or_insert_with(|| Arc::new(record)).clone()
    }

    /// Becomes readable when there are events. After [`Event::LauncherLost`] it may stay so.
    pub fn wait_fd(&self) -> Option<RawFd> {
        self.wait_fd
    }

    /// Whether events are waiting that `wait_fd` does not show. One atomic load.
    pub fn has_events(&self) -> bool {
        self.has_events.load(Ordering::Acquire)
    }

    /// Takes the events so far. Never waits for the launcher.
    pub fn poll(&self) -> Vec<Event> {
        self.call(|launcher| launcher.poll())
    }

    /// Enters the final barrier without waiting: [`Event::FinalBarrierDone`] tells its end.
    pub fn enter_final_barrier(&self) -> Result<()> {
        self.call(|launcher| launcher.enter_final_barrier())
    }

    /// Tells the launcher that this rank has finalized.
    pub fn finish(&self) -> Result<()> {
        self.call(|launcher| launcher.finish())
    }

    /// Prints `message`, if there is one, and ends the whole job with `code`.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        if !message.is_empty() {
            let line = format!("weft: rank {}: {message}\n", self.rank());
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
        // If the launcher is in use, this process's exit ends the job instead.
        if let Ok(mut launcher) = self.launcher.try_lock() {
            launcher.abort(code);
        }
        // SAFETY: always sound. Exit handlers are skipped since they may call into Weft.
        unsafe { libc::_exit(abort_status(code).into()) }
    }

    pub(super) fn call<T>(&self, operation: impl FnOnce(&mut dyn Launcher) -> T) -> T {
        let (mut launcher, _masked) = (lock(&self.launcher), Masked::new());
        let result = operation(launcher.as_mut());
        self.has_events.store(launcher.has_events(), Ordering::Release);
        result
    }
}

/// The exit status for an abort's `code`. It is one byte, and must not turn a failure into success.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rank 1 of a large job, in which only rank 0 has published.
    struct Second(Option<Vec<u8>>);

    impl Launcher for Second {
        fn placement(&self) -> Placement {
            Placement { rank: 1, size: 100_000, ..Placement::default() }
        }
        fn exchange(&mut self, _record: &[u8]) -> Result<()> {
            Ok(())
        }
        fn node(&mut self, rank: u32) -> Option<u64> {
            Some((rank / 64).into())
        }
        fn fetch(&mut self, rank: u32) -> Result<Vec<u8>> {
            assert_eq!(rank, 0);
            Ok(self.0.take().expect("a record is fetched once"))
        }
    }

    fn second() -> Directory {
        let identity = Identity { secret: [5; 32], number: 6 };
        Directory::with(Box::new(Second(Some(AddressRecord::default().encode(Some(&identity))))))
    }

    #[test]
    fn joining_fetches_only_rank_zero_and_takes_its_secret() {
        let directory = second();
        directory.exchange(AddressRecord::default()).unwrap();
        assert_eq!(directory.secret(), Some([5; 32]));
        assert_eq!(*directory.record(0).unwrap(), AddressRecord::default());
        assert_eq!(directory.record(100_000).unwrap_err().kind(), ErrorKind::Rank);
    }

    #[test]
    fn a_large_job_finds_its_hosts_without_fetching_a_record() {
        let hosts = second().number_hosts(&Group::first(100_000)).unwrap();
        assert!(hosts.into_iter().eq((0..100_000).map(|rank| rank / 64)));
    }

    #[test]
    fn ranks_must_agree_on_the_wire_on_matching_and_on_algorithms() {
        let refusal = |record| second().exchange(record).unwrap_err().to_string();
        assert!(
            refusal(AddressRecord { wire_version: 9, ..AddressRecord::default() })
                .contains("wire version 9")
        );
        assert!(
            refusal(AddressRecord { native_matching: true, ..AddressRecord::default() })
                .contains("matching")
        );
        let algorithms = vec![("scan".into(), "direct".into())];
        assert!(
            refusal(AddressRecord { algorithms, ..AddressRecord::default() })
                .contains("collective.scan is \"direct\" on rank 1 and \"auto\" on rank 0")
        );
    }

    #[test]
    fn each_job_has_its_own_secret() {
        let [first, second] = [Directory::alone(), Directory::alone()];
        first.exchange(AddressRecord::default()).unwrap();
        second.exchange(AddressRecord::default()).unwrap();
        assert_ne!(first.secret(), second.secret());
        assert_eq!(first.host_id(), second.host_id());
    }
}
