//! What follows when a dead writer has blocked a rank's shared-memory queue.
//!
//! In fragment mode the rank opens a new worker, and the host replays what the old one lost. In
//! offload mode nothing can replay, so the rank and the others on its host fail each other.

use crate::{
    bulletin::Bulletin,
    module::Port,
    operations::Operations,
    probe::Probe,
    ucx::{Code, Worker},
};
use std::time::Instant;
use weft_sdk::{Failure, Level, Module, TagMatch, Upcalls};

/// Strangers may never pause.
const MOST_BULLETINS_AT_ONCE: usize = 64;

pub(crate) fn blocked(rank: u32) -> String {
    format!("rank {rank}'s shared-memory queue in UCX is blocked by a rank that died writing to it")
}

impl Port {
    pub(crate) fn check_queue(&mut self, upcalls: &mut Upcalls<'_>) {
        if self.probe.due().is_none_or(|due| Instant::now() < due) {
            return;
        }
        if let Err(cause) = self.probe.begin_round(&self.worker) {
            let line = format_args!("cannot check UCX's queue after a peer's failure: {cause}");
            return self.host.log(Level::Warn, line);
        }
        let worked = self.pump(Some(upcalls));
        if self.probe.end_round(worked, Self::watch_period(&self.host)) {
            self.probe = Probe::default();
            self.give_up_worker(upcalls);
        }
    }

    #[cold]
    fn give_up_worker(&mut self, upcalls: &mut Upcalls<'_>) {
        let (host, rank) = (self.host.clone(), self.host.job().rank);
        let (neighbours, readers): (Vec<_>, Vec<_>) = (0..host.job().size)
            .filter(|&peer| peer != rank)
            .filter_map(|peer| {
                let published = host.peer(peer).filter(|published| published.same_host)?;
                Some((peer, published.addresses.first()?.clone()))
            })
            .unzip();
        let successor = match host.job().native_matching {
            true => Err("offload mode cannot recover what it held".to_owned()),
            false => self.successor(),
        };
        self.generation += 1;
        let address = match successor {
            Ok((worker, address)) => {
                host.log(Level::Warn, format_args!("{}: opening a new one", blocked(rank)));
                self.replace_worker(worker, upcalls);
                address
            }
            Err(cause) => {
                host.log(Level::Error, format_args!("{}: {cause}", blocked(rank)));
                neighbours.into_iter().for_each(|peer| self.cut_off(peer, rank));
                self.is_deaf = true;
                Vec::new()
            }
        };
        if let Some(secret) = host.secret() {
            let bulletin = Bulletin { rank, generation: self.generation, address };
            self.board.post(bulletin.seal(&secret), &readers);
        }
    }

    fn successor(&self) -> Result<(Worker, Vec<u8>), String> {
        let worker = self.worker.sibling()?;
        let address = Self::enlist(&worker, &self.liveness, &self.poll_set)?;
        Ok((worker, address))
    }

    /// Fails every endpoint, and ends every operation.
    fn replace_worker(&mut self, worker: Worker, upcalls: &mut Upcalls<'_>) {
        self.handle_events(upcalls);
        for peer in self.contacted() {
            self.break_link(peer, blocked(self.host.job().rank));
            self.unlink(peer);
        }
        self.strays.clear();
        let tasks: Vec<_> = self.operations.drain().map(|(task, _request)| task).collect();
        // Once the worker is gone, nothing reaches the slots or the host's buffers.
        (self.worker, self.has_moved) = (worker, true);
        self.operations = Operations::default();
        for task in tasks {
            self.conclude(task, 0, Code::CLOSED, &TagMatch::default(), upcalls);
        }
    }

    /// Fails a peer for good, whether or not it has been used: the host may be waiting for it.
    fn cut_off(&mut self, peer: u32, blocked_rank: u32) {
        // Closing a link ends the transfers that UCX began with that peer by itself.
        self.connect(peer);
        self.contact(peer).blocked_rank = Some(blocked_rank);
        self.endpoints.fail(peer, Failure::Unreachable, blocked(blocked_rank));
        self.being_cut_off.push(peer);
    }

    /// A blocked rank posts its bulletin and then takes back the buffers of its sends, which UCX
    /// can read until our link to it is closed. UCX does not say who sent a message.
    #[inline(never)]
    pub(crate) fn may_have_read_a_returned_buffer(&mut self) -> bool {
        self.read_bulletins();
        !self.being_cut_off.is_empty()
    }

    pub(crate) fn read_bulletins(&mut self) {
        for _ in 0..MOST_BULLETINS_AT_ONCE {
            let Some(sealed) = self.board.take() else { return };
            let bulletin = self.host.secret().and_then(|secret| Bulletin::open(&sealed, &secret));
            let job = self.host.job();
            if let Some(bulletin) = bulletin.filter(|b| b.rank < job.size && b.rank != job.rank) {
                self.heed(bulletin);
            }
        }
    }

    #[cold]
    fn heed(&mut self, Bulletin { rank, generation, address }: Bulletin) {
        let contact = self.contact(rank);
        if generation <= contact.generation {
            return;
        }
        contact.generation = generation;
        if address.is_empty() {
            return self.cut_off(rank, rank);
        }
        contact.new_address = Some(address);
        self.break_link(rank, blocked(rank));
    }
}
