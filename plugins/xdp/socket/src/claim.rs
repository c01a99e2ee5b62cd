//! Taking a queue of a card for one socket. This is the part that needs privilege.

use crate::{
    Card, Hindrance,
    ethtool::Ethtool,
    flow::{self, FlowRule},
    socket::Socket,
    steering::{MOST_QUEUES, Steering},
};
use rustix::io::Errno;
use std::{
    net::SocketAddr,
    os::fd::AsFd,
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// The kernel frees a queue some time after its socket has been closed.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// Packets go to the socket until this is dropped.
pub(crate) struct Claim {
    /// Before the socket, so that the queue is unfed by the time it is free.
    rules: Vec<FlowRule>,
    pub(crate) socket: Socket,
    steering: Arc<Steering>,
    queue: u32,
    /// For people.
    pub(crate) description: String,
}

pub(crate) struct Request<'a> {
    pub(crate) ports: &'a [SocketAddr],
    pub(crate) since: Instant,
    /// Flow rules are set only with a folder for their records, which someone will clear.
    pub(crate) records: Option<&'a Path>,
    pub(crate) zero_copy: bool,
}

impl Claim {
    pub(crate) fn new(
        card: &Card,
        steering: Arc<Steering>,
        socket: Socket,
        request: &Request<'_>,
    ) -> Result<Self, Hindrance> {
        let ethtool = Ethtool(&card.name);
        let queues = ethtool.receive_queues().min(MOST_QUEUES);
        let records = request.records.filter(|_| queues > 1 && ethtool.takes_rules());
        let unfed = records.map_or(Vec::new(), |_| flow::unfed_queues(ethtool, queues));
        let (queue, mode) = bind(card, &steering, &socket, request, queues, &unfed)?;

        let description = format!("queue {queue} in {mode}");
        let mut claim = Self { rules: Vec::new(), socket, steering, queue, description };
        let redirected = claim.steering.redirect(queue, request.ports, claim.socket.fd.as_fd());
        redirected.map_err(|error| Hindrance::of("redirect packets", error))?;
        match records {
            Some(records) => request.ports.iter().for_each(|&to| claim.add_rule(records, card, to)),
            None if queues > 1 => {
                claim.description +=
                    ", with no flow rule: packets on its other queues take the kernel's path"
            }
            None => {}
        }
        Ok(claim)
    }

    /// Some cards take none for IPv6, and a table may be full.
    fn add_rule(&mut self, records: &Path, card: &Card, to: SocketAddr) {
        match FlowRule::set(records, &card.name, self.queue, to) {
            Ok(rule) => self.rules.push(rule),
            Err(error) => {
                self.description += &format!(", with no flow rule for {}: {error}", to.ip())
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.steering.stop_redirecting(self.queue);
    }
}

/// Binds to a free queue, an unfed one if it can. Only there may the card write the user's memory.
fn bind(
    card: &Card,
    steering: &Steering,
    socket: &Socket,
    request: &Request<'_>,
    queues: u32,
    unfed: &[u32],
) -> Result<(u32, &'static str), Hindrance> {
    let mut choices: Vec<_> = (0..queues).collect();
    choices.sort_by_key(|queue| !unfed.contains(queue));
    loop {
        for &queue in &choices {
            let may_skip_copy = request.zero_copy && unfed.contains(&queue);
            if may_skip_copy && socket.bind(card.index, queue, true).is_ok() {
                return Ok((queue, "zero-copy mode"));
            }
            match socket.bind(card.index, queue, false) {
                Ok(()) if may_skip_copy => {
                    return Ok((queue, "copy mode, as the driver has no zero-copy"));
                }
                Ok(()) => return Ok((queue, "copy mode")),
                Err(Errno::BUSY) => {}
                Err(error) => return Err(Hindrance::of(&format!("bind to queue {queue}"), error)),
            }
        }
        choices.retain(|&queue| !steering.is_in_use(queue, request.ports));
        let advice = format!("add queues with `ethtool -L {}`", card.name);
        match choices.first() {
            None => {
                return Err(Hindrance::ordinary(format!(
                    "other ranks have all {queues} of its queues: {advice}"
                )));
            }
            Some(queue) if request.since.elapsed() > LONGEST_WAIT => {
                return Err(format!(
                    "queue {queue} is busy with another program's AF_XDP socket: end that, or {advice}"
                )
                .into());
            }
            Some(_) => thread::sleep(Duration::from_millis(5)),
        }
    }
}
