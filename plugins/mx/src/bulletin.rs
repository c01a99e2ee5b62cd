//! How a rank tells the others on its host that its worker is lost to them.
//!
//! UCX cannot carry that news, as the reader's own queue may be blocked too. It goes in a
//! datagram to an abstract Unix socket, whose name follows from the published address.

use sha2::{Digest, Sha256};
use std::{
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
};
use weft_sdk::{
    Seal,
    raw::{MAX_ADDRESS, SECRET_LEN},
};

const PURPOSE: &str = "mx bulletin";
const LONGEST: usize = 8 + MAX_ADDRESS + Seal::LEN;

type Secret = [u8; SECRET_LEN];

/// On the wire: the two numbers in little-endian, then the address, all sealed.
#[derive(Debug, PartialEq)]
pub(crate) struct Bulletin {
    pub(crate) rank: u32,
    /// How many workers the rank has lost.
    pub(crate) generation: u32,
    /// That of its new worker, or empty if it has none.
    pub(crate) address: Vec<u8>,
}

impl Bulletin {
    pub(crate) fn seal(&self, secret: &Secret) -> Vec<u8> {
        let content =
            [&self.rank.to_le_bytes()[..], &self.generation.to_le_bytes(), &self.address].concat();
        Seal::new(secret, PURPOSE).seal(&content)
    }

    pub(crate) fn open(sealed: &[u8], secret: &Secret) -> Option<Self> {
        let (rank, rest) = Seal::new(secret, PURPOSE).open(sealed)?.split_first_chunk()?;
        let (generation, address) = rest.split_first_chunk()?;
        Some(Self {
            rank: u32::from_le_bytes(*rank),
            generation: u32::from_le_bytes(*generation),
            address: address.to_vec(),
        })
    }
}

fn name_of(published: &[u8]) -> io::Result<SocketAddr> {
    let digest = Sha256::digest(published);
    let digits: String = digest[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    SocketAddr::from_abstract_name(format!("weft-mx-{digits}"))
}

/// Where bulletins come and go.
pub(crate) struct Board {
    socket: UnixDatagram,
    /// Our latest bulletin, and who has yet to get it.
    sealed: Vec<u8>,
    untold: Vec<SocketAddr>,
}

impl Board {
    pub(crate) fn new(published: &[u8]) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&name_of(published)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, sealed: Vec::new(), untold: Vec::new() })
    }

    /// Sends `sealed` to the ranks that published `readers`, in place of any earlier bulletin.
    pub(crate) fn post(&mut self, sealed: Vec<u8>, readers: &[Vec<u8>]) {
        self.sealed = sealed;
        self.untold = readers.iter().filter_map(|reader| name_of(reader).ok()).collect();
        self.retry();
    }

    /// Tries again where there was no room. Any other error means that the reader is gone.
    pub(crate) fn retry(&mut self) {
        self.untold.retain(|reader| {
            let sent = self.socket.send_to_addr(&self.sealed, reader);
            sent.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        });
    }

    pub(crate) fn must_retry(&self) -> bool {
        !self.untold.is_empty()
    }

    /// The next datagram, which anyone on the host may have sent.
    pub(crate) fn take(&self) -> Option<Vec<u8>> {
        let mut room = [0; LONGEST];
        self.socket.recv(&mut room).ok().map(|len| room[..len].to_vec())
    }
}

impl AsFd for Board {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_with_no_room_gets_the_bulletin_later() {
        let names = ["writer", "reader"].map(|name| format!("{name} {}", std::process::id()));
        let [mut writer, reader] = names.each_ref().map(|n| Board::new(n.as_bytes()).unwrap());
        let readers = [names[1].clone().into_bytes()];
        while !writer.must_retry() {
            writer.post(b"old".to_vec(), &readers);
        }
        writer.post(b"new".to_vec(), &readers);
        while reader.take().is_some() {}
        writer.retry();
        assert_eq!((reader.take(), writer.must_retry()), (Some(b"new".to_vec()), false));
    }
}
