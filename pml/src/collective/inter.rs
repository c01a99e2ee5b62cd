//! Collectives between the two groups of an intercommunicator.

use super::{
    Collective, Elements, Operation, Root, Schedule, View, barrier, broadcast, reduce,
    reduce_scatter,
};
use crate::{Comm, Group, Rank};

impl Comm {
    /// Whether the local group comes first in the order that both groups agree on.
    pub(super) fn is_first_group(&self) -> bool {
        let name = |group: &Group| self.weft().runtime().directory().name(group.peer(Rank(0))?);
        name(self.group()) <= name(self.remote_group())
    }

    /// The members of both groups.
    pub(super) fn both_groups(&self, local_first: bool) -> Group {
        let (local, remote) = (self.group(), self.remote_group());
        let (first, second) = if local_first { (local, remote) } else { (remote, local) };
        Group::from_world_ranks(first.iter().chain(second.iter()).collect())
    }

    /// An intracommunicator of all the members.
    pub(crate) fn everyone(&self) -> Comm {
        if self.is_inter() {
            let make = || View::of_group(self, self.both_groups(self.is_first_group()));
            self.view(self.state().both_groups.get_or_init(make))
        } else {
            self.clone()
        }
    }
}

pub(super) fn plan(s: &mut Schedule, comm: &Comm, collective: &Collective<'_>) {
    use {Collective::*, Root::Here};
    let make = || View::of_group(comm, comm.group().clone());
    let local = &comm.view(comm.state().local_group.get_or_init(make));
    let (leads, remote) = (comm.rank() == Rank(0), 0..comm.remote_size());
    match *collective {
        Barrier => barrier::barrier(s, &comm.everyone()),
        Broadcast { buffer, root: Here } => s.send(comm, buffer, 0),
        Broadcast { buffer, root: Root::Rank(Rank(root)) } => {
            if leads {
                s.recv_and_wait(comm, buffer, root);
            }
            broadcast::broadcast(s, local, buffer, 0);
        }
        Gather { recv, root: Here, .. } => {
            remote.for_each(|from| s.recv(comm, recv.get(from), from))
        }
        Gather { send: Some(send), root: Root::Rank(Rank(root)), .. } => s.send(comm, send, root),
        Scatter { send, root: Here, .. } => remote.for_each(|to| s.send(comm, send.get(to), to)),
        Scatter { recv: Some(recv), root: Root::Rank(Rank(root)), .. } => s.recv(comm, recv, root),
        Allgather { send: Some(send), recv } => remote.for_each(|other| {
            s.recv(comm, recv.get(other), other);
            s.send(comm, send, other);
        }),
        Alltoall { send: Some(send), recv } => remote.for_each(|other| {
            s.recv(comm, recv.get(other), other);
            s.send(comm, send.get(other), other);
        }),
        Reduce { send, recv, root: Here, .. } => s.recv(comm, send.at(recv).buffer(), 0),
        Reduce { send, operation, root: Root::Rank(Rank(root)), .. } => {
            reduce_and_send(s, comm, local, operation, send, root);
        }
        Allreduce { send, recv, operation } => {
            reduce_and_send(s, comm, local, operation, send, 0);
            if leads {
                s.recv_and_wait(comm, send.at(recv).buffer(), 0);
            }
            broadcast::broadcast(s, local, send.at(recv).buffer(), 0);
        }
        ReduceScatter { send, recv, operation, counts } => {
            reduce_and_send(s, comm, local, operation, send, 0);
            let theirs = if leads { s.like(send) } else { send };
            if leads {
                s.recv_and_wait(comm, theirs.buffer(), 0);
            }
            reduce_scatter::scatter_shares(s, local, theirs, recv, counts);
        }
        // A member beside the root has no part. The other cases were refused.
        _ => {}
    }
}

/// Combines the local group's data on its rank 0, which sends the result to remote rank `to`.
fn reduce_and_send(
    s: &mut Schedule,
    comm: &Comm,
    local: &Comm,
    operation: &Operation,
    send: Elements<'_>,
    to: u32,
) {
    let leads = comm.rank() == Rank(0);
    let result = if leads { s.like(send) } else { send };
    reduce::reduce(s, local, operation, send, result, 0);
    s.wait();
    if leads {
        s.send(comm, result.buffer(), to);
    }
}
