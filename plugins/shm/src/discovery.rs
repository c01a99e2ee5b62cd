//! How a job's ranks on one host come by the same [`HostSegment`], while none knows of another.
//!
//! The first to open its module makes the segment, and binds an abstract socket that is named after
//! the launcher. The others ask the kernel whose socket that is, and open that process's file
//! through `/proc`. Nobody waits for an answer.

use crate::{doorbell::socket, host_segment::HostSegment, listener::credentials, memory::File};
use rustix::{
    fd::OwnedFd,
    fs::{self, Dir, Mode, OFlags},
    io::{Errno, Result},
    net::{self, SocketAddrUnix, SocketType},
};
use std::{num::NonZeroU64, time::Duration};

/// A socket refuses callers between `bind` and `listen`, so a rank tries so often, with a pause.
const ATTEMPTS: u32 = 200;
const PAUSE: Duration = Duration::from_micros(100);

/// The socket by which the segment's maker is found. Drop it once every rank has opened its module.
pub(crate) struct Signpost {
    _socket: OwnedFd,
}

/// The segment of the job of so many `ranks` that `launcher` has started for `user`. If it is new,
/// it has this `id`, and comes with its signpost.
pub(crate) fn find_or_create(
    user: u32,
    launcher: u32,
    ranks: u32,
    id: NonZeroU64,
) -> Result<(HostSegment, Option<Signpost>)> {
    let label = format!("weft-host-{user}-{launcher}-{ranks}");
    let name = SocketAddrUnix::new_abstract_name(label.as_bytes())?;
    let socket = socket(SocketType::SEQPACKET)?;
    for _ in 0..ATTEMPTS {
        let bound = net::bind(&socket, &name);
        if bound != Err(Errno::ADDRINUSE) {
            bound?;
            let segment = HostSegment::create(&label, ranks, id)?;
            net::listen(&socket, i32::try_from(ranks).unwrap_or(i32::MAX))?;
            return Ok((segment, Some(Signpost { _socket: socket })));
        }
        match net::connect(&socket, &name) {
            Ok(()) => {
                let file = open_file_of(credentials(&socket)?, user, &label)?;
                return Ok((HostSegment::map(file, ranks)?, None));
            }
            Err(Errno::CONNREFUSED) => std::thread::sleep(PAUSE),
            Err(error) => return Err(error),
        }
    }
    Err(Errno::ADDRINUSE)
}

/// The memfd with this `label` that a process holds, if both are `user`'s.
fn open_file_of((owner, pid): (u32, i32), user: u32, label: &str) -> Result<File> {
    if owner != user {
        return Err(Errno::PERM);
    }
    let flags = OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let mut files = Dir::new(fs::open(format!("/proc/{pid}/fd"), flags, Mode::empty())?)?;
    let target = format!("/memfd:{label} (deleted)");
    while let Some(entry) = files.read().transpose()? {
        let link = fs::readlinkat(files.fd()?, entry.file_name(), Vec::new());
        if link.is_ok_and(|link| link.as_bytes() == target.as_bytes()) {
            let fd =
                fs::openat(files.fd()?, entry.file_name(), flags | OFlags::RDWR, Mode::empty())?;
            return if fs::fstat(&fd)?.st_uid == user { File::adopt(fd) } else { Err(Errno::PERM) };
        }
    }
    Err(Errno::NOENT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Address;

    #[test]
    fn a_segment_is_found_only_by_its_own_job_and_user_while_its_signpost_stands() {
        let Address { user, pid, .. } = Address::fresh().unwrap();
        let find = |user, ranks, id| {
            let found = find_or_create(user, pid as u32, ranks, NonZeroU64::new(id).unwrap());
            found.map(|(segment, signpost)| (segment.id().unwrap().get(), segment, signpost))
        };
        let (_, _segment, signpost) = find(user, 2, 1).unwrap();
        assert_eq!((find(user, 2, 2).unwrap().0, find(user, 3, 3).unwrap().0), (1, 3));
        drop(signpost);
        assert_eq!(find(user, 2, 4).unwrap().0, 4);

        // This process now holds the name that another user's job would look for.
        let _squatter = find(user + 1, 2, 5).unwrap();
        assert_eq!(find(user + 1, 2, 6).err(), Some(Errno::PERM));
    }
}
