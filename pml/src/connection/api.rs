//! The public ways to connect and to part.

use super::{Port, bridge::Messages, caller, keepers, line::Call, meeting, port_error};
use crate::{Comm, Error, ErrorKind, Group, Program, Rank, Result, Tag, Weft, process::PeerId};
use std::{os::fd::AsFd, time::Duration};

/// Jobs that grow. Each call is collective over an intracommunicator, and gives an intercommunicator
/// to the other group. Only the arguments of the `root` or `leader` count, and an error of that
/// member's is every member's.
///
/// ```no_run
/// use weft_pml::{Program, Rank, Tag, Weft};
///
/// let weft = Weft::init()?;
/// if let Some(parent) = weft.take_parent() {
///     parent.send(&[weft.rank().0], Rank(0), Tag(0))?;
///     parent.disconnect()?;
/// } else {
///     let workers = Program::new(std::env::current_exe().unwrap()).ranks(4);
///     let workers = weft.self_comm().spawn(&[workers], Rank(0))?;
///     for _ in 0..4 {
///         workers.recv(&mut [0u32], Rank::ANY, Tag(0))?;
///     }
///     workers.disconnect()?;
/// }
/// weft.finalize()?;
/// # Ok::<(), weft_pml::Error>(())
/// ```
impl Comm {
    /// How long to wait for a port to accept, unless the program knows better.
    pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(600);

    /// Starts one new job of all the `programs`. It returns once that has joined Weft, and each of
    /// its ranks has the other end from [`Weft::take_parent`].
    pub fn spawn(&self, programs: &[Program], root: Rank) -> Result<Comm> {
        let _label = self.label_wait("spawn", "the new job to join");
        meeting::hold(self, root, || {
            let port = Port::with_backlog(self.weft(), (None, 0), 1)?;
            let job = self.weft().runtime().directory().spawn(programs, port.name())?;
            keepers::await_job(self.weft(), &port, job)
        })
    }

    /// Waits for a group to [connect](Self::connect_to_port) to the root's `port`.
    pub fn accept(&self, port: Option<&Port>, root: Rank) -> Result<Comm> {
        let _label = self.label_wait("accept", "a job to connect");
        meeting::hold(self, root, || {
            port.ok_or_else(|| port_error("the root has no open port"))?.next_call(|| Ok(()))
        })
    }

    /// Connects to the group that [accepts](Self::accept) at the port of that name, within `timeout`.
    pub fn connect_to_port(&self, name: &str, root: Rank, timeout: Duration) -> Result<Comm> {
        let _label = self.label_wait("connect", "the port to accept");
        meeting::hold(self, root, || caller::call(self.weft(), name, timeout))
    }

    /// Connects to another group that does the same, and that has no member in common with this one.
    ///
    /// `bridge` is a communicator that both leaders are in, and the other leader's rank in it.
    pub fn connect(&self, leader: Rank, bridge: Option<(&Comm, Rank)>, tag: Tag) -> Result<Comm> {
        meeting::hold(self, leader, || {
            let missing = || Error::new(ErrorKind::Communicator, "the leader was given no bridge");
            let (bridge, leader) = bridge.ok_or_else(missing)?;
            Messages::new(bridge, (bridge.remote_group(), leader), tag)
        })
    }

    /// As [`connect`](Self::connect), for a `leader` that has the other group and its leader's rank.
    pub fn connect_to_group(&self, leader: Rank, remote: (&Group, Rank), tag: Tag) -> Result<Comm> {
        meeting::hold(self, leader, || Messages::new(&self.weft().world(), remote, tag))
    }

    /// Lets what has been sent on it arrive, and frees it. Collective over all its members.
    ///
    /// Members of different jobs that have no other communicator in common are then independent:
    /// the death of one does not touch the other, and all that they held for each other is freed.
    pub fn disconnect(self) -> Result<()> {
        let (runtime, everyone) = (self.weft().runtime(), self.everyone());
        runtime.settle(self.context());
        if !self.spans_jobs() {
            return self.barrier();
        }
        let is_later = |peer: &PeerId| runtime.directory().roster().is_later(*peer);
        let later: Vec<_> = everyone.group().peers().filter(is_later).collect();
        let stays = runtime.with(|worker| worker.is_needed_elsewhere(self.context(), &later));
        let mut staying = vec![0; everyone.size() as usize];
        if let Err(error) =
            everyone.allgather_with(&[u8::from(stays)], &mut staying, self.next_blocking_tag())
        {
            // Those that are dead are forgotten only once that shows.
            runtime.with(|worker| later.iter().for_each(|&peer| worker.engage(peer)));
            return Err(error);
        }
        let leaving = everyone.group().peers().zip(staying).filter(|&(_, it)| !stays && it == 0);
        runtime.part_from(&leaving.map(|(peer, _)| peer).filter(is_later).collect::<Vec<_>>());
        Ok(())
    }
}

impl Weft {
    /// An intercommunicator with the process at the other end of a connected `socket`, which calls
    /// this too. The socket must be idle, and is left so.
    pub fn join(&self, socket: impl AsFd) -> Result<Comm> {
        let alone = self.self_comm();
        let _label = alone.label_wait("join", "the socket's other end");
        meeting::hold(&alone, Rank(0), || {
            let unusable = |error| {
                Error::new(
                    ErrorKind::Argument,
                    format_args!("cannot join over that descriptor: {error}"),
                )
            };
            socket2::SockRef::from(&socket).peer_addr().map_err(unusable)?;
            Call::over(self, socket.as_fd().try_clone_to_owned().map_err(unusable)?)
        })
    }

    /// A communicator of `group`, whose members may be of several jobs. Collective over them.
    /// Threads that do this at once need different tags.
    pub fn create_comm(&self, group: &Group, tag: Tag) -> Result<Option<Comm>> {
        let directory = self.runtime().directory();
        let mut seen = std::collections::BTreeSet::new();
        match group.peers().find(|&peer| directory.name(peer).is_none() || !seen.insert(peer)) {
            Some(peer) => {
                let peer = directory.label(peer);
                let message = format_args!("{peer} is in the group twice, or has disconnected");
                Err(Error::new(ErrorKind::Argument, message))
            }
            None => self.world().create_among(group, tag),
        }
    }

    /// Lets other jobs [look up](Self::look_up) a port's name as `service`.
    pub fn publish(&self, service: &str, port: &str) -> Result<()> {
        self.runtime().directory().publish(service, port)
    }

    /// The name of the port that has been published as `service`.
    pub fn look_up(&self, service: &str) -> Result<String> {
        self.runtime().directory().look_up(service)
    }

    /// Undoes [`publish`](Self::publish).
    pub fn unpublish(&self, service: &str, port: &str) -> Result<()> {
        self.runtime().directory().unpublish(service, port)
    }

    /// How many ranks can usefully run in all, this job's among them, if the launcher says.
    pub fn universe_size(&self) -> Option<u32> {
        self.runtime().directory().universe_size()
    }
}
