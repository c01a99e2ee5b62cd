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

impl Claim {
    /// Flow rules are set only with a folder for their `records`, which someone will clear.
    pub(crate) fn new(
        card: &Card,
        steering: Arc<Steering>,
        socket: Socket,
        ports: &[SocketAddr],
        records: Option<&Path>,
    ) -> Result<Self, Hindrance> {
        let ethtool = Ethtool(&card.name);
        let queues = ethtool.receive_queues().min(MOST_QUEUES);
        let records = records.filter(|_| queues > 1 && ethtool.takes_rules());
        let unfed = records.map_or(Vec::new(), |_| flow::unfed_queues(ethtool));
        let (queue, is_zero_copy) = bind(card, &steering, &socket, queues, &unfed)?;

        let description = match (is_zero_copy, unfed.contains(&queue)) {
            (true, _) => format!("queue {queue} in zero-copy mode"),
            (_, true) => format!("queue {queue} in copy mode, as the driver has no zero-copy"),
            _ => format!("queue {queue} in copy mode"),
        };
        let mut claim = Self { rules: Vec::new(), socket, steering, queue, description };
        let redirected = claim.steering.redirect(queue, ports, claim.socket.fd.as_fd());
        redirected.map_err(|error| Hindrance::of("redirect packets", error))?;
        let set_rules = |records| {
            ports.iter().map(|&to| FlowRule::set(records, &card.name, queue, to)).collect()
        };
        match records.map(set_rules) {
            Some(Ok(rules)) => claim.rules = rules,
            Some(Err(error)) => {
                return Err(format!(
                    "the card refuses a flow rule, {error}: see `ethtool -n {}`",
                    card.name
                )
                .into());
            }
            None if queues > 1 => {
                claim.description +=
                    ", with no flow rule: packets on its other queues take the kernel's path"
            }
            None => {}
        }
        Ok(claim)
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
    queues: u32,
    unfed: &[u32],
) -> Result<(u32, bool), Hindrance> {
    let mut choices: Vec<_> = (0..queues).collect();
    choices.sort_by_key(|queue| !unfed.contains(queue));
    let (name, deadline) = (&card.name, Instant::now() + LONGEST_WAIT);
    loop {
        choices.retain(|&queue| !steering.is_in_use(queue));
        for &queue in &choices {
            if unfed.contains(&queue) && socket.bind(card.index, queue, true).is_ok() {
                return Ok((queue, true));
            }
            match socket.bind(card.index, queue, false) {
                Ok(()) => return Ok((queue, false)),
                Err(Errno::BUSY) => {}
                Err(error) => return Err(Hindrance::of(&format!("bind to queue {queue}"), error)),
            }
        }
        let advice = format!("add queues with `ethtool -L {name}`");
        match choices.first() {
            None => {
                return Err(Hindrance::ordinary(format!(
                    "other ranks have all {queues} of its queues: {advice}"
                )));
            }
            Some(queue) if Instant::now() > deadline => {
                return Err(format!(
                    "queue {queue} is busy with another program's AF_XDP socket: end that, or {advice}"
                )
                .into());
            }
            Some(_) => thread::sleep(Duration::from_millis(5)),
        }
    }
}
