//! Telling a silent link from a busy peer, by the kernel's word.
//!
//! Keepalives watch an idle connection. One with bytes in the kernel is watched through
//! `TCP_INFO`, because `TCP_USER_TIMEOUT` would also end a connection whose peer only reads slowly.

use super::socket::set_option;
use linux_raw_sys::net::tcp_info;
use socket2::{Socket, TcpKeepalive};
use std::{
    io,
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

/// Caps the time between retransmits and between window probes, since Linux 6.15.
const TCP_RTO_MAX_MS: i32 = 44;

/// Has the kernel probe often enough to find silence within `timeout`, or its least of 2 s.
pub(crate) fn keep_probing(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let seconds = (timeout.as_secs() / 3).clamp(1, i16::MAX as u64);
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(seconds))
        .with_interval(Duration::from_secs(seconds))
        .with_retries(if timeout.as_secs() < 3 { 1 } else { 2 });
    let _ = set_option(socket, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, seconds.min(120) as i32 * 1000);
    socket.set_tcp_keepalive(&keepalive)
}

/// What the kernel knows of the bytes that it was given.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    pub(crate) unsent: bool,
    pub(crate) unacknowledged: bool,
    /// It has tried again, and has had no answer since.
    unanswered: bool,
    /// The peer's window is closed, so answers are due only to probes.
    window_closed: bool,
    since_answer: Duration,
}

impl Sample {
    /// A socket that is closed, or that the kernel says nothing of, has nothing outstanding.
    pub(crate) fn of(socket: &Socket) -> Self {
        const CLOSED: u8 = 7;
        // SAFETY: the struct is all integers.
        let mut info: tcp_info = unsafe { std::mem::zeroed() };
        // Kernels before 5.4 leave it as it is.
        info.tcpi_snd_wnd = 1;
        let mut len = size_of_val(&info) as libc::socklen_t;
        let (fd, out) = (socket.as_raw_fd(), (&raw mut info).cast());
        // SAFETY: the kernel writes at most `len` bytes, which is the size of `info`.
        unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, out, &mut len) };
        if info.tcpi_state == CLOSED {
            return Self::default();
        }
        let window_closed = info.tcpi_snd_wnd == 0;
        let retransmitting = if window_closed {
            info.tcpi_unacked > 0 && info.tcpi_last_data_sent < info.tcpi_last_ack_recv
        } else {
            info.tcpi_retransmits > 0
        };
        Self {
            unsent: info.tcpi_notsent_bytes > 0,
            unacknowledged: info.tcpi_unacked > 0,
            // A live peer limits how often it answers probes, so it may leave one out.
            unanswered: retransmitting || info.tcpi_probes > 1,
            window_closed,
            since_answer: Duration::from_millis(info.tcpi_last_ack_recv.into()),
        }
    }
}

/// How the bytes that the kernel was given fare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// The peer has acknowledged everything.
    Settled,
    /// Some are on their way, or wait for the peer to read.
    Waiting,
    /// Its kernel has not answered for the link timeout.
    Silent,
}

/// Follows one connection from sample to sample.
#[derive(Default)]
pub(crate) struct Watch {
    /// Since when an answer has been due.
    due_since: Option<Instant>,
    /// When a retry was first seen unanswered.
    unanswered_since: Option<Instant>,
}

impl Watch {
    /// The time between samples.
    pub(crate) fn period(timeout: Duration) -> Duration {
        (timeout / 16).clamp(Duration::from_millis(10), Duration::from_secs(1))
    }

    pub(crate) fn judge(&mut self, sample: Sample, now: Instant, timeout: Duration) -> Health {
        if !sample.unsent && !sample.unacknowledged {
            *self = Self::default();
            return Health::Settled;
        }
        let lasted = |since: &mut Option<Instant>, holds: bool| {
            *since = holds.then(|| since.unwrap_or(now));
            since.map_or(Duration::ZERO, |since| (now - since).min(sample.since_answer))
        };
        let due = lasted(&mut self.due_since, sample.unanswered || !sample.window_closed);
        // The answer to a retry that has only just left may be on its way.
        let unanswered = lasted(&mut self.unanswered_since, sample.unanswered);
        if due >= timeout && unanswered >= timeout / 4 { Health::Silent } else { Health::Waiting }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a connection whose last answer came at 0 is found silent.
    fn silent_at(window_closed: bool, unanswered: impl Fn(u64) -> bool) -> Option<u64> {
        let (start, mut watch) = (Instant::now(), Watch::default());
        (0..100).find(|&second| {
            let since_answer = Duration::from_secs(second);
            let unanswered = unanswered(second);
            let sample = Sample {
                unsent: true,
                unacknowledged: false,
                unanswered,
                window_closed,
                since_answer,
            };
            watch.judge(sample, start + since_answer, Duration::from_secs(8)) == Health::Silent
        })
    }

    #[test]
    fn unanswered_retransmits_are_silence() {
        assert_eq!(silent_at(false, |second| second > 0), Some(8));
    }

    #[test]
    fn a_closed_window_is_only_busy() {
        assert_eq!(silent_at(true, |second| second % 20 == 0), None);
    }

    #[test]
    fn unanswered_window_probes_are_silence() {
        assert_eq!(silent_at(true, |second| second >= 50), Some(58));
    }
}
