//! The PMI-1 server's state. It has no sockets: lines come in, and replies queue up.

use std::collections::HashMap;
use weft_pml::tools::{PmiLine, RecordTable};

/// The bytes of keys and values that one rank may put.
const STORE_PER_RANK: usize = 1 << 20;
/// The longest value. A reply with a longer one might not fit a line.
const MAX_VALUE: usize = 1024;

/// What a command means for the job as a whole.
#[derive(Debug, PartialEq)]
pub(super) enum Notice {
    Abort(i32),
    /// The rank joins through some other MPI library.
    Foreign,
    /// The rank has passed a socket, through which it will order a new job.
    Spawn,
    /// The rank has broken the protocol, in this way.
    Broke(String),
}

#[derive(Default)]
struct Client {
    /// Which of the job's programs it runs.
    appnum: usize,
    joined: bool,
    watching: bool,
    in_barrier: bool,
    finalized: bool,
    ended: bool,
    stored: usize,
}

impl Client {
    fn is_awaited(&self) -> bool {
        !(self.in_barrier || self.finalized || self.ended)
    }
}

#[derive(Default)]
pub(super) struct Server {
    clients: Vec<Client>,
    store: HashMap<String, String>,
    /// Hidden until the next barrier, as they would be from other hosts under Hydra.
    staged: Vec<(String, String)>,
    /// A barrier has added to the store since `take_table` was last called.
    has_grown: bool,
    /// How many clients the barrier still waits for.
    awaited: usize,
    deaths: Vec<String>,
    /// How many CPUs the job may use. A rank that is bound to some of them cannot tell.
    cpus: Option<u32>,
    beyond_loopback: bool,
    universe_size: Option<u32>,
    parent_port: Option<String>,
    /// Some rank has entered a barrier, so the job needs all its ranks to join.
    pub(super) has_met: bool,
    /// Lines to send, each with its rank.
    pub(super) replies: Vec<(u32, String)>,
}

impl Server {
    pub(super) fn new(ranks: u32) -> Self {
        Self {
            clients: (0..ranks).map(|_| Client::default()).collect(),
            store: [("PMI_process_mapping".into(), format!("(vector,(0,1,{ranks}))"))].into(),
            awaited: ranks as usize,
            ..Self::default()
        }
    }

    /// Numbers the programs, given how many ranks each has.
    pub(super) fn of_programs(mut self, ranks: impl Iterator<Item = u32>) -> Self {
        let appnums = ranks.enumerate().flat_map(|(appnum, ranks)| (0..ranks).map(move |_| appnum));
        self.clients.iter_mut().zip(appnums).for_each(|(client, appnum)| client.appnum = appnum);
        self
    }

    pub(super) fn on_cpus(self, cpus: Option<u32>) -> Self {
        Self { cpus, ..self }
    }

    /// Tells the ranks that loopback may not reach them all.
    pub(super) fn beyond_loopback(self, beyond_loopback: bool) -> Self {
        Self { beyond_loopback, ..self }
    }

    pub(super) fn in_universe(self, universe_size: Option<u32>) -> Self {
        Self { universe_size, ..self }
    }

    /// Tells the ranks of a spawned job where its parent waits.
    pub(super) fn spawned_by(self, parent_port: Option<String>) -> Self {
        Self { parent_port, ..self }
    }

    pub(super) fn has_joined(&self, rank: u32) -> bool {
        self.clients[rank as usize].joined
    }

    pub(super) fn has_finalized(&self, rank: u32) -> bool {
        self.clients[rank as usize].finalized
    }

    pub(super) fn handle(&mut self, rank: u32, line: &PmiLine) -> Option<Notice> {
        let client = &mut self.clients[rank as usize];
        // Weft asks to watch straight after `init`. MPICH's first barrier may be in its finalize.
        let foreign = (client.joined && !client.watching).then_some(Notice::Foreign);
        let reply = match (line.command(), line.get("key"), line.get("value")) {
            ("init", ..) if client.joined => {
                "response_to_init rc=-1 msg=because this rank has joined its job before".into()
            }
            ("init", ..) => {
                client.joined = true;
                let cpus = self.cpus.map(|cpus| format!(" cpus={cpus}")).unwrap_or_default();
                let reach = if self.beyond_loopback { " beyond_loopback=1" } else { "" };
                let parent = self.parent_port.as_ref().map(|port| format!(" parent={port}"));
                let own = format!("weft=1{cpus}{reach}{}", parent.unwrap_or_default());
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc=0 {own}")
            }
            ("weft_watch", ..) => {
                client.watching = true;
                self.replies.extend(self.deaths.iter().map(|death| (rank, death.clone())));
                return None;
            }
            ("weft_spawn", ..) => return Some(Notice::Spawn),
            ("get_maxes", ..) => {
                format!("maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max={MAX_VALUE}")
            }
            ("get_my_kvsname", ..) => {
                format!("my_kvsname rc=0 kvsname=weft_{}", std::process::id())
            }
            ("get_appnum", ..) => format!("appnum rc=0 appnum={}", client.appnum),
            ("get_universe_size", ..) => {
                format!("universe_size rc=0 size={}", self.universe_size.map_or(-1, i64::from))
            }
            ("put", _, Some(value)) if value.len() > MAX_VALUE => {
                "put_result rc=-1 msg=value_too_long".into()
            }
            ("put", Some(key), Some(value)) => {
                client.stored += key.len() + value.len() + 1;
                if client.stored > STORE_PER_RANK {
                    return Some(Notice::Broke("published more than 1 MiB through PMI".into()));
                }
                self.staged.push((key.into(), value.into()));
                "put_result rc=0".into()
            }
            ("get", Some(key), _) => match self.store.get(key) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=key_not_found".into(),
            },
            ("barrier_in", ..) => {
                self.has_met = true;
                self.excuse(rank, |client| client.in_barrier = true);
                return foreign;
            }
            ("finalize", ..) => {
                self.excuse(rank, |client| client.finalized = true);
                "finalize_ack rc=0".into()
            }
            ("abort", ..) => return Some(Notice::Abort(line.number("exitcode").unwrap_or(1))),
            (command, ..) => {
                let cause = format!("sent the unknown or incomplete PMI command {command:?}");
                return Some(Notice::Broke(cause));
            }
        };
        self.replies.push((rank, format!("cmd={reply}\n")));
        foreign
    }

    /// The table to pass with the replies, if a barrier has just made the ranks' records known. A
    /// rank that gets none asks for each record.
    pub(super) fn take_table(&mut self) -> Option<RecordTable> {
        let value_of = |key: &str| self.store.get(key).map(String::as_str);
        let write = || RecordTable::write(self.clients.len() as u32, value_of).ok();
        std::mem::take(&mut self.has_grown).then(write).flatten()
    }

    /// Tells the watching ranks that `rank` has died.
    pub(super) fn announce(&mut self, rank: u32, cause: &str) {
        let death = format!("cmd=weft_ended rank={rank} msg={cause}\n");
        let watchers = (0..).zip(&self.clients).filter(|(_, it)| it.watching && !it.finalized);
        self.replies.extend(watchers.map(|(watcher, _)| (watcher, death.clone())));
        self.deaths.push(death);
    }

    /// No barrier waits for `rank` any more.
    pub(super) fn remove(&mut self, rank: u32) {
        self.excuse(rank, |client| client.ended = true);
    }

    /// Applies a `change` after which the barrier does not wait for `rank`.
    fn excuse(&mut self, rank: u32, change: impl FnOnce(&mut Client)) {
        let client = &mut self.clients[rank as usize];
        self.awaited -= usize::from(client.is_awaited());
        change(client);
        if self.awaited > 0 {
            return;
        }
        self.has_grown |= !self.staged.is_empty();
        self.store.extend(self.staged.drain(..));
        for (rank, client) in (0..).zip(&mut self.clients) {
            if std::mem::take(&mut client.in_barrier) {
                self.replies.push((rank, "cmd=barrier_out\n".into()));
            }
            self.awaited += usize::from(client.is_awaited());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(server: &mut Server, rank: u32, command: &str) -> Vec<(u32, String)> {
        server.handle(rank, &PmiLine::parse(format!("cmd={command}").as_bytes()).unwrap());
        std::mem::take(&mut server.replies)
    }

    #[test]
    fn a_put_is_hidden_until_the_next_barrier() {
        let mut server = Server::new(2);
        send(&mut server, 0, "put key=a value=b");
        assert!(send(&mut server, 1, "get key=a")[0].1.contains("rc=-1"));
        assert_eq!(send(&mut server, 0, "barrier_in"), []);
        assert_eq!(send(&mut server, 1, "barrier_in").len(), 2);
        assert!(send(&mut server, 1, "get key=a")[0].1.ends_with("rc=0 value=b\n"));
    }

    #[test]
    fn another_mpi_shows_at_its_first_command_after_init() {
        let mut server = Server::new(2);
        let mut notice = |rank, command: &str| {
            server.handle(rank, &PmiLine::parse(format!("cmd={command}").as_bytes()).unwrap())
        };
        for command in ["init", "weft_watch", "get_maxes", "barrier_in", "finalize"] {
            assert_eq!(notice(0, command), None);
        }
        assert_eq!(notice(1, "init"), None);
        assert_eq!(notice(1, "get_maxes"), Some(Notice::Foreign));
    }

    #[test]
    fn a_value_over_the_stated_limit_is_refused() {
        for (len, code) in [(MAX_VALUE, "rc=0"), (MAX_VALUE + 1, "rc=-1")] {
            let put = format!("put key=a value={}", "v".repeat(len));
            assert!(send(&mut Server::new(1), 0, &put)[0].1.contains(code));
        }
    }

    #[test]
    fn only_watchers_hear_of_a_death_and_barriers_go_on_without_it() {
        let mut server = Server::new(4);
        let death = "cmd=weft_ended rank=3 msg=was lost\n".to_owned();
        send(&mut server, 0, "weft_watch");
        server.announce(3, "was lost");
        server.remove(3);
        assert_eq!(send(&mut server, 1, "weft_watch"), [(0, death.clone()), (1, death)]);
        for _ in 0..2 {
            let released = [0, 1, 2].map(|rank| send(&mut server, rank, "barrier_in").len());
            assert_eq!(released, [0, 0, 3]);
        }
    }
}
