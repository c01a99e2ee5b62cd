//! Stand-ins for Slurm and Flux. Like `srun` without `-K`, they tell no one of a rank's death.

use rustix::io::{FdFlags, fcntl_setfd};
use std::{
    collections::HashMap,
    env,
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::Path,
    process::{self, Child, Command},
    sync::Mutex,
    thread,
};
use weft_pml::{Weft, tools::PmiLine};
use weft_tests::{Job, Outcome, compile_c, scratch_dir};

/// Set in the ranks, and not in the launcher.
const SIZE_VARIABLE: &str = "SLURM_STEP_NUM_TASKS";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Server {
    SlurmPmi,
    SlurmPmix,
    FluxPmix,
}

/// A job under a mock launcher, which is itself the one rank of a `weft run`.
pub(super) struct Mock {
    pub(super) job: Job,
    server: Server,
    ranks: u32,
    /// The ranks get the `PMI_*` variables and the socket that the launcher itself was given.
    pub(super) passes_pmi_on: bool,
}

impl Mock {
    pub(super) fn new(server: Server, ranks: u32) -> Self {
        let job = Job::new(1).except(&["shm-pipelined"]).option("--bind=none");
        let job = job.set("pml.peer_timeout=1s").set("transport.tcp.interfaces=lo");
        // Under such a launcher UCX would listen on every interface.
        let job = job.env("UCX_TLS", "sm,self");
        Self { job, server, ranks, passes_pmi_on: false }
    }

    /// Runs `body` on every rank. It must finalize, and `survivors` ranks must come through it.
    #[track_caller]
    pub(super) fn run(&self, survivors: u32, body: impl FnOnce(&Weft)) -> Vec<Outcome> {
        self.launch(survivors, || body(&Weft::init().unwrap()))
    }

    /// As `run`, leaving it to `body` to start Weft.
    #[track_caller]
    pub(super) fn launch(&self, survivors: u32, body: impl FnOnce()) -> Vec<Outcome> {
        let outcomes = self.job.launch(|| {
            if env::var_os(SIZE_VARIABLE).is_none() {
                self.start_ranks();
                process::exit(0);
            }
            body();
        });
        for outcome in &outcomes {
            outcome.assert_success().assert_finished(survivors);
        }
        outcomes
    }

    fn start_ranks(&self) {
        let scratch = scratch_dir();
        let ranks = match self.server {
            Server::SlurmPmi => self.start_with_pmi(),
            _ => self.start_with_pmix(scratch.path()),
        };
        // Each is reaped as it ends, since UCX takes a zombie to be alive.
        thread::scope(|scope| {
            for mut rank in ranks {
                scope.spawn(move || rank.wait().unwrap());
            }
        });
    }

    fn command(&self) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(env::args_os().skip(1)).env(SIZE_VARIABLE, self.ranks.to_string());
        if !self.passes_pmi_on {
            command.env_remove("PMI_FD").env_remove("PMI_RANK").env_remove("PMI_SIZE");
        }
        command
    }

    fn start_with_pmix(&self, folder: &Path) -> Vec<Child> {
        let flavour = if self.server == Server::FluxPmix { "-DFLUX" } else { "-DSLURM" };
        let library = folder.join("libpmix.so.2");
        compile_c("tests/launch/pmix.c", library, ["-shared", "-fPIC", flavour]);
        let start = |rank: u32| {
            let mut command = self.command();
            command.env("OMPI_LIBDIR_LOC", folder).env("PMIX_NAMESPACE", folder);
            command.env("PMIX_RANK", rank.to_string()).spawn().unwrap()
        };
        (0..self.ranks).map(start).collect()
    }

    fn start_with_pmi(&self) -> Vec<Child> {
        let step = &*Box::leak(Box::new(Step { size: self.ranks, state: Mutex::default() }));
        let start = |rank: u32| {
            let (ours, theirs) = UnixStream::pair().unwrap();
            fcntl_setfd(&theirs, FdFlags::empty()).unwrap();
            thread::spawn(move || step.serve(rank, ours));
            let mut command = self.command();
            command.env("PMI_FD", theirs.as_raw_fd().to_string());
            command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", self.ranks.to_string());
            command.spawn().unwrap()
        };
        (0..self.ranks).map(start).collect()
    }
}

/// Slurm's PMI-1 server.
struct Step {
    size: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    store: HashMap<String, String>,
    in_barrier: HashMap<u32, UnixStream>,
}

impl Step {
    /// Slurm runs only the first command of a read, so it may lose any that is sent behind an
    /// unanswered one. Here such a command ends the job.
    fn serve(&self, rank: u32, mut socket: UnixStream) {
        let mut buffer = [0; 1024];
        while let Ok(length @ 1..) = socket.read(&mut buffer) {
            let mut received = buffer[..length].to_vec();
            let line = PmiLine::take(&mut received).unwrap().unwrap();
            let mut state = self.state.lock().unwrap();
            assert!(
                received.is_empty() && !state.in_barrier.contains_key(&rank),
                "rank {rank} sent `{}` while a command was unanswered",
                line.command()
            );
            let field = |key| line.get(key).unwrap().to_owned();
            let reply = match line.command() {
                "init" => "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into(),
                "get_maxes" => "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
                "get_my_kvsname" => "my_kvsname rc=0 kvsname=1.0".into(),
                "put" => {
                    state.store.insert(field("key"), field("value"));
                    "put_result rc=0".into()
                }
                "get" => {
                    println!("rank {rank} looks up {}", field("key"));
                    format!("get_result rc=0 value={}", state.store[&field("key")])
                }
                "barrier_in" => {
                    state.in_barrier.insert(rank, socket.try_clone().unwrap());
                    if state.in_barrier.len() == self.size as usize {
                        state.in_barrier.drain().for_each(|(_, to)| send(&to, "barrier_out rc=0"));
                    }
                    continue;
                }
                "finalize" => "finalize_ack rc=0".into(),
                other => panic!("rank {rank} sent `{other}`"),
            };
            send(&socket, &reply);
        }
    }
}

fn send(mut socket: &UnixStream, reply: &str) {
    // The rank may have died.
    let _ = socket.write_all(format!("cmd={reply}\n").as_bytes());
}
