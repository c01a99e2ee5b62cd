//! The program on one card, which all of Weft's processes there share.
//!
//! Only descriptors hold it, so the kernel detaches it when the last of them ends, however it ends.

use crate::{
    Card, Hindrance,
    bpf::{self, Map},
    program::{self, Owner, Target},
};
use bytemuck::Zeroable;
use rustix::io::{self, Errno};
use std::{
    io::ErrorKind,
    net::{SocketAddr, UdpSocket},
    os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd},
    thread,
    time::Duration,
};

/// Higher queues are not used.
pub(crate) const MOST_QUEUES: u32 = 512;
/// Another process may be attaching the program just now, or letting it go.
const ATTEMPTS: u32 = 20;

pub(crate) struct Steering {
    _link: OwnedFd,
    owners: Map<Owner>,
    sockets: Map<RawFd>,
}

impl Steering {
    /// Attaches the program, or joins the one that another process has attached.
    pub(crate) fn on(name: &str) -> Result<Self, Hindrance> {
        for _ in 0..ATTEMPTS {
            let card = Card::named(name)?;
            let found = match card.program {
                None => Self::attach(&card)?,
                Some(program) => Self::join(&card, program)?,
            };
            match found {
                Some(steering) => return Ok(steering),
                None => thread::sleep(Duration::from_millis(5)),
            }
        }
        Err(taken(name))
    }

    fn attach(card: &Card) -> Result<Option<Self>, Hindrance> {
        let load = || {
            let owners = Map::new(bpf::MAP_TYPE_ARRAY, MOST_QUEUES)?;
            let sockets = Map::new(bpf::MAP_TYPE_XSKMAP, MOST_QUEUES)?;
            let code = program::assemble(owners.fd.as_raw_fd(), sockets.fd.as_raw_fd());
            Ok((bpf::load_xdp_program(program::NAME, &code)?, owners, sockets))
        };
        let (program, owners, sockets) =
            load().map_err(|error| Hindrance::of("load an XDP program", error))?;
        match bpf::attach(&program, card.index) {
            Ok(link) => Ok(Some(Self { _link: link, owners, sockets })),
            Err(Errno::BUSY | Errno::EXIST) => Ok(None),
            Err(error @ (Errno::RANGE | Errno::INVAL | Errno::OPNOTSUPP)) => {
                let or = if card.mtu > 1500 { ", or a lower MTU" } else { "" };
                Err(format!(
                    "its driver refuses XDP, {error}: name a physical card in \
                     transport.xdp.interfaces, and try a newer driver{or}"
                )
                .into())
            }
            Err(error) => Err(Hindrance::of("attach an XDP program", error)),
        }
    }

    fn join(card: &Card, program: u32) -> Result<Option<Self>, Hindrance> {
        let join = || {
            let (name, [owners, sockets]) = bpf::describe_program(program)?;
            if name != program::NAME {
                return Err(Errno::EXIST);
            }
            let (owners, sockets) = (Map::by_id(owners)?, Map::by_id(sockets)?);
            Ok(Self { _link: bpf::link_of(program)?, owners, sockets })
        };
        match join() {
            Ok(steering) => Ok(Some(steering)),
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::EXIST) => Err(taken(&card.name)),
            Err(Errno::PERM) => Err(format!(
                "{} has another process's XDP hook, which Weft leaves alone: remove it or, if it \
                 is Weft's, have `weft xdp serve` serve every rank",
                card.name
            )
            .into()),
            Err(error) => Err(Hindrance::of("share the XDP program", error)),
        }
    }

    /// Sends the packets for `ports` that come on `queue` to `socket`, which is bound to it.
    pub(crate) fn redirect(
        &self,
        queue: u32,
        ports: &[SocketAddr],
        socket: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let mut owner = Owner::zeroed();
        owner.iter_mut().zip(ports).for_each(|(target, &port)| *target = Target::new(port));
        // In this order, since a killed process leaves its ports behind.
        self.owners.set(queue, owner)?;
        self.sockets.set(queue, socket.as_raw_fd())
    }

    /// Call it while the socket is still bound, or the queue may be another's.
    pub(crate) fn stop_redirecting(&self, queue: u32) {
        // Either fails only if there is nothing to remove.
        let _ = (self.sockets.remove(queue), self.owners.set(queue, Owner::zeroed()));
    }

    /// Whether the queue belongs to a port that is still open, and is not one of `ours` by now.
    pub(crate) fn is_in_use(&self, queue: u32, ours: &[SocketAddr]) -> bool {
        let port = self.owners.get(queue).ok().and_then(|owner| owner[0].address());
        port.filter(|it| !ours.contains(it)).is_some_and(|it| {
            UdpSocket::bind(it).is_err_and(|it| it.kind() == ErrorKind::AddrInUse)
        })
    }
}

fn taken(name: &str) -> Hindrance {
    format!(
        "{name} has another program's XDP hook, which Weft leaves alone: remove it, or set \
         transport.xdp.interfaces to another interface"
    )
    .into()
}
