//! The line between the conductor and a rank: JSON, one message a line, on a socket that is the
//! rank's standard input.

use super::rule::Checked;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    io::{self, BufRead, BufReader, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::{Arc, Mutex, PoisonError},
};

#[derive(Serialize, Deserialize)]
pub(super) struct Verdict {
    pub(super) outcome: Checked,
    /// The names of the modules, if they opened.
    pub(super) modules: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// Answered with every rank's bytes, once all that are still there have sent theirs.
    Meet(Vec<u8>),
    /// The rank is about to end on purpose.
    Leave,
    Verdict(Verdict),
}

pub(super) fn write(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// The next message, or `None` once the other side has gone.
pub(super) fn read<T: DeserializeOwned>(reader: &mut impl BufRead) -> Option<T> {
    let mut line = String::new();
    reader.read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}

/// A rank's end. A rank whose conductor has gone exits.
#[derive(Clone)]
pub(super) struct Channel {
    socket: Arc<UnixStream>,
    writing: Arc<Mutex<()>>,
}

impl Channel {
    pub(super) fn from_stdin() -> io::Result<Self> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.local_addr()?;
        Ok(Self { socket: socket.into(), writing: Arc::default() })
    }

    pub(super) fn report(&self, report: &Report) {
        let _turn = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        if write(&self.socket, report).is_err() {
            std::process::exit(1);
        }
    }

    pub(super) fn has_answer(&self) -> bool {
        poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Waits for the answer to a `Meet`. Only one is ever under way, so no buffer is kept.
    pub(super) fn answer(&self) -> Vec<Vec<u8>> {
        read(&mut BufReader::new(&*self.socket)).unwrap_or_else(|| std::process::exit(1))
    }
}
