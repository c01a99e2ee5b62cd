//! The PMI-1 client, for `weft run`, Hydra and Slurm.
//!
//! A record is stored as Base64 under the keys `weft-RANK-PIECE`, and its first piece begins with
//! the number of pieces and a dot. `weft run` adds `weft=1 cpus=N` to its reply to `init`; a
//! client that then sends `weft_watch` is told of deaths by `cmd=weft_ended rank=N msg=CAUSE`.
//! The end of the first barrier comes with a [`RecordTable`].
//! In a spawned job the reply has `parent=PORT` too. `weft_spawn` passes it a socket, and has no reply.
//!
//! Only `weft run` is ever sent a command while another is unanswered: Slurm runs just the first
//! command of each read.

mod connection;
pub(super) mod line;
mod mapping;
mod names;
mod spawn;
pub(super) mod table;
#[cfg(test)]
mod tests;

use super::{
    Event, Launcher, Placement,
    ancestry::socket_maker,
    launcher_error,
    names::NameService,
    record::MAX_RECORD,
    spawn::{KeeperJob, Launch, SpawnOrders, keeper, own, spawn_error},
};
use crate::{Error, ErrorKind, Result};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use connection::Connection;
use line::PmiLine;
use mapping::Mapping;
use rustix::io::{FdFlags, fcntl_setfd};
use std::{
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
    time::{Duration, Instant},
};
use table::RecordTable;

/// Slurm reads a command into 1,024 bytes.
const MAX_COMMAND: usize = 1000;
/// Room in a value for the number of pieces, the dot and C's terminator.
const VALUE_OVERHEAD: usize = 8;
const MIN_PIECE: usize = 16;
const MAX_KEY: usize = "weft-4294967295-99999".len();

pub(super) struct Pmi {
    connection: Connection,
    placement: Placement,
    store: String,
    piece_len: usize,
    parent_port: Option<String>,
    /// The answer, once it has been asked for.
    mapping: Option<Option<Mapping>>,
    table: Option<RecordTable>,
}

impl Pmi {
    /// Takes over the socket that the launcher left open as descriptor `fd`.
    pub(super) fn inherit(fd: u32, rank: u32, size: u32) -> Result<Self> {
        let Some(launcher_pid) = socket_maker(fd as RawFd) else {
            return Err(launcher_error(format!(
                "PMI_FD={fd} is not an open socket: a program between the launcher and this one \
                 closed it, or this is the child of a rank and should have PMI_* unset"
            )));
        };
        // SAFETY: it is open, the launcher left it for us, and a process joins only once.
        let socket = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
        fcntl_setfd(&socket, FdFlags::CLOEXEC).map_err(launcher_error)?;
        Self::greet(socket, Placement { rank, size, launcher_pid, ..Placement::default() })
    }

    /// As `inherit`, for a keeper, whose rank inherits the socket in turn. Gives the parent's port too.
    pub(super) fn share(fd: u32, rank: u32, size: u32) -> Result<(Self, Option<String>)> {
        let mut pmi = Self::inherit(fd, rank, size)?;
        fcntl_setfd(&pmi.connection.socket, FdFlags::empty()).map_err(launcher_error)?;
        let port = pmi.parent_port();
        Ok((pmi, port))
    }

    /// Finalizes for the keeper's rank, which may have left a reply unread, or have done so itself.
    pub(super) fn vacate(mut self) {
        if self.connection.send("finalize").is_ok() {
            self.connection.skip_to("finalize_ack");
        }
    }

    /// Of the others, Flux refuses to spawn, and Slurm answers a failure in another protocol.
    fn is_hydra(&self) -> bool {
        !self.placement.reports_deaths && self.store.starts_with("kvs_")
    }

    fn greet(socket: OwnedFd, mut placement: Placement) -> Result<Self> {
        let mut connection = Connection::new(socket);
        let hello =
            ask(&mut connection, "init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let parent_port = hello.get("parent").map(str::to_owned);
        placement.is_spawned = parent_port.is_some();
        if hello.get("weft").is_some() {
            connection.send("weft_watch")?;
            placement.loopback_only = hello.get("beyond_loopback").is_none();
            placement.reports_deaths = true;
            placement.cpus = hello.number("cpus");
        }
        let limits = ask(&mut connection, "get_maxes", "maxes")?;
        let named = ask(&mut connection, "get_my_kvsname", "my_kvsname")?;
        let (Some(store), Some(max_key), Some(max_value)) = (
            named.get("kvsname"),
            limits.number::<usize>("keylen_max"),
            limits.number::<usize>("vallen_max"),
        ) else {
            return Err(launcher_error("the launcher did not state its store's name and limits"));
        };
        let around = "cmd=put kvsname= key= value=\n".len() + store.len() + MAX_KEY;
        let piece_len =
            max_value.min(MAX_COMMAND.saturating_sub(around)).saturating_sub(VALUE_OVERHEAD);
        if max_key <= MAX_KEY || piece_len < MIN_PIECE {
            return Err(launcher_error(format!(
                "the launcher's limits are too small: keys of {max_key} bytes, values of {max_value}"
            )));
        }
        let store = store.to_owned();
        Ok(Self {
            connection,
            placement,
            store,
            piece_len,
            parent_port,
            mapping: None,
            table: None,
        })
    }

    fn value_of(&mut self, key: &str) -> Result<Option<String>> {
        let command = format!("get kvsname={} key={key}", self.store);
        let reply = self.connection.ask(&command, "get_result")?;
        Ok(reply.get("value").filter(|_| reply.succeeded()).map(str::to_owned))
    }

    fn get(&mut self, rank: u32, piece: usize) -> Result<String> {
        match self.value_of(&table::key(rank, piece))? {
            Some(value) => Ok(value),
            None => Err(Error::new(
                ErrorKind::PeerFailed,
                format!("rank {rank} published no address: it has ended, or does not use Weft"),
            )),
        }
    }
}

impl Launcher for Pmi {
    fn placement(&self) -> Placement {
        self.placement
    }

    fn exchange(&mut self, record: &[u8]) -> Result<()> {
        let (text, rank) = (BASE64.encode(record), self.placement.rank);
        let count = text.len().div_ceil(self.piece_len);
        for (index, start) in (0..text.len()).step_by(self.piece_len).enumerate() {
            let piece = &text[start..text.len().min(start + self.piece_len)];
            let prefix = if index == 0 { format!("{count}.") } else { String::new() };
            let key = table::key(rank, index);
            let command = format!("put kvsname={} key={key} value={prefix}{piece}", self.store);
            ask(&mut self.connection, &command, "put_result")?;
        }
        ask(&mut self.connection, "barrier_in", "barrier_out")?;
        let passed = self.connection.passed.take().filter(|_| self.placement.reports_deaths);
        self.table = passed.and_then(|file| RecordTable::adopt(file, self.placement.size));
        Ok(())
    }

    fn node(&mut self, rank: u32) -> Option<u64> {
        if self.mapping.is_none() {
            let text = self.value_of("PMI_process_mapping").ok().flatten();
            self.mapping = Some(text.as_deref().and_then(Mapping::parse));
        }
        Some(self.mapping.as_ref()?.as_ref()?.node(rank))
    }

    fn application(&mut self) -> Option<u32> {
        ask(&mut self.connection, "get_appnum", "appnum").ok()?.number("appnum")
    }

    fn spawn(&mut self, orders: SpawnOrders) -> Result<Launch> {
        if self.placement.reports_deaths {
            let pass =
                |socket: OwnedFd| self.connection.write("cmd=weft_spawn\n", &[socket.as_fd()]);
            return own::launch(orders, pass);
        } else if !self.is_hydra() {
            return Ok(Box::new(|| own::launch_here(orders)));
        }
        let command = spawn::command(&KeeperJob::of(&orders)?, &orders.port, &self.store)?;
        self.connection.write(&command, &[])?;
        match self.connection.reply("spawn_result")? {
            reply if reply.succeeded() => Ok(Box::new(|| Ok(keeper::launched(orders)))),
            reply => Err(spawn_error(format_args!("Hydra refuses to spawn {}", reply.message()))),
        }
    }

    fn parent_port(&mut self) -> Option<String> {
        match self.is_hydra() && std::env::var_os("PMI_SPAWNED").is_some() {
            true => self.value_of(spawn::PARENT_KEY).ok()?,
            false => self.parent_port.clone(),
        }
    }

    fn names(&mut self) -> Option<&mut dyn NameService> {
        (!self.placement.reports_deaths && self.has_name_service()).then_some(self)
    }

    fn universe_size(&mut self) -> Option<u32> {
        let reply = ask(&mut self.connection, "get_universe_size", "universe_size").ok()?;
        reply.number("size").filter(|&size| size > 0)
    }

    fn fetch(&mut self, rank: u32) -> Result<Vec<u8>> {
        let malformed = || launcher_error(format!("the launcher garbled rank {rank}'s addresses"));
        let row = self.table.as_ref().and_then(|table| table.get(rank));
        let first = row.map_or_else(|| self.get(rank, 0), Ok)?;
        let (count, text) = first.split_once('.').ok_or_else(malformed)?;
        let mut text = text.to_owned();
        for piece in 1..count.parse().map_err(|_| malformed())? {
            text += &self.get(rank, piece)?;
            if text.len().max(piece) > 2 * MAX_RECORD {
                return Err(malformed());
            }
        }
        BASE64.decode(text).map_err(|_| malformed())
    }

    fn enter_final_barrier(&mut self) -> Result<()> {
        self.connection.in_final_barrier = true;
        self.connection.send("barrier_in")
    }

    fn poll(&mut self) -> Vec<Event> {
        self.connection.poll();
        std::mem::take(&mut self.connection.events)
    }

    fn wait_fd(&self) -> Option<RawFd> {
        Some(self.connection.socket.as_raw_fd())
    }

    fn has_events(&self) -> bool {
        !self.connection.events.is_empty()
    }

    fn finish(&mut self) -> Result<()> {
        ask(&mut self.connection, "finalize", "finalize_ack")?;
        self.connection.finish();
        Ok(())
    }

    fn abort(&mut self, code: i32) {
        if !self.placement.reports_deaths {
            wait_until_stderr_is_read();
        }
        // Without a launcher there is no job left to end.
        let _ = self.connection.send(&format!("abort exitcode={code}"));
    }
}

fn ask(connection: &mut Connection, command: &str, expected: &str) -> Result<PmiLine> {
    let reply = connection.ask(command, expected)?;
    if reply.succeeded() {
        return Ok(reply);
    }
    let name = command.split(' ').next().unwrap_or(command);
    Err(launcher_error(format!("the launcher refused PMI's `{name}` {}", reply.message())))
}

/// Hydra drops the output that it has not read when an abort arrives, the cause included.
fn wait_until_stderr_is_read() {
    let deadline = Instant::now() + Duration::from_millis(500);
    while rustix::io::ioctl_fionread(std::io::stderr()).is_ok_and(|unread| unread > 0)
        && Instant::now() < deadline
    {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// All that a launcher says to one rank. A zero byte ends what one read gives.
#[cfg(fuzzing)]
pub fn fuzz(replies: &[u8]) {
    use rustix::net::{self, AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType};
    let (family, packets) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    let (ours, theirs) = net::socketpair(family, packets, SocketFlags::empty(), None).unwrap();
    // So few that neither side's buffer fills.
    for reply in replies.split(|&byte| byte == 0).take(32) {
        net::send(&theirs, reply, SendFlags::empty()).unwrap();
    }
    net::shutdown(&theirs, Shutdown::Write).unwrap();
    let _ = Pmi::greet(ours, Placement::default()).and_then(|mut pmi| {
        pmi.exchange(b"record")?;
        let _ = (pmi.fetch(1), pmi.node(1));
        pmi.enter_final_barrier()?;
        pmi.poll();
        pmi.finish()
    });
}
