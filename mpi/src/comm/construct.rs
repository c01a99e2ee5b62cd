//! New communicators.

use weft_pml::{Comm, Group, Rank, Tag, raw};

use super::{COMMS, Communicator, Hints, get, object};
use crate::{
    abi::{CommHandle, ErrhandlerHandle, GroupHandle, InfoHandle, RequestHandle, constants::*},
    argument::{Out, Text},
    error::{
        Error, Result, Scope, fail,
        handler::{Handler, Target},
    },
    group, info,
    registry::{Ref, is_predefined},
    runtime, session, status,
};

/// Registers a duplicate of `original`, whose handle is `parent`, with its topology and attributes.
fn duplicate(
    parent: CommHandle,
    original: &Communicator,
    comm: Option<Comm>,
    hints: Hints,
) -> Result<CommHandle> {
    let handle =
        COMMS.insert(Communicator { hints, ..original.child(comm, original.topology.clone()) })?;
    if let Err(error) = original.attributes.copy_to(parent, handle) {
        COMMS.remove(handle)?;
        return Err(error);
    }
    Ok(handle)
}

pub(crate) fn dup(comm: CommHandle, hints: InfoHandle, out: Out<CommHandle>) -> Result<()> {
    let hints = Hints::new(hints)?;
    let original = object(comm)?;
    out.give(duplicate(comm, &original, Some(original.comm()?.dup()?), hints)?)
}

pub(crate) fn idup(
    comm: CommHandle,
    hints: InfoHandle,
    out: Out<CommHandle>,
    request: Out<RequestHandle>,
) -> Result<()> {
    let hints = Hints::new(hints)?;
    let (original, weft) = (object(comm)?, runtime::weft()?);
    let (id, pending) = original.comm()?.idup()?;
    let handle =
        duplicate(comm, &original, None, hints).inspect_err(|_| drop(raw::free(weft, id)))?;
    let fill = move |_: &_| {
        let comm = pending.get()?;
        if let Ok(communicator) = object(handle) {
            communicator.comm.get_or_init(|| comm);
        }
        Ok(())
    };
    raw::on_complete(weft, id, Box::new(fill))?;
    out.set(handle);
    request.give(id)
}

pub(crate) fn split(comm: CommHandle, color: i32, key: i32, out: Out<CommHandle>) -> Result<()> {
    if color < 0 && color != UNDEFINED {
        fail!(ERR_ARG, "the color {color} is negative");
    }
    let original = object(comm)?;
    original.give_child(original.comm()?.split(color.try_into().ok(), key)?, None, out)
}

/// The host is the only hardware that Weft can split by.
pub(crate) fn split_type(
    comm: CommHandle,
    kind: i32,
    key: i32,
    hints: InfoHandle,
    out: Out<CommHandle>,
) -> Result<()> {
    let resource = info::hint(hints, "mpi_hw_resource_type")?.unwrap_or_default();
    let set = info::hint(hints, "mpi_pset_name")?.filter(|_| kind == COMM_TYPE_RESOURCE_GUIDED);
    let hints = Hints::new(hints)?;
    let by_host = match kind {
        COMM_TYPE_SHARED => true,
        COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED => {
            matches!(&*resource, b"mpi_shared_memory" | b"weft://Host")
        }
        COMM_TYPE_HW_UNGUIDED | UNDEFINED => false,
        _ => fail!(ERR_ARG, "{kind} is not a type of split"),
    };
    let original = object(comm)?;
    let parent = original.comm()?;
    let everyone = if parent.is_inter() { parent.merge(false)? } else { parent.clone() };
    let own = parent.weft().host_id();
    let mut hosts = vec![own; everyone.size() as usize];
    everyone.allgather(&[own], &mut hosts)?;
    let set = set.filter(|_| original.buffers.session.is_some());
    let first_of_part = match set.map(|name| session::process_set(&String::from_utf8_lossy(&name)))
    {
        Some(Ok(set)) => everyone.group().iter().position(|member| set.rank_of(member).is_some()),
        _ => hosts.iter().position(|&host| by_host && host == own),
    };
    let color = first_of_part.map(|first| first as u32);
    let Some(part) = parent.split(color, key)? else { return out.give(COMM_NULL) };
    out.give(COMMS.insert(Communicator { hints, ..original.child(Some(part), None) })?)
}

fn subgroup(comm: &Comm, group: GroupHandle) -> Result<Ref<Group>> {
    let group = group::get(group)?;
    if let Some(rank) = group.iter().position(|member| comm.group().rank_of(member).is_none()) {
        fail!(ERR_GROUP, "rank {rank} of the group is not in the communicator");
    }
    Ok(group)
}

pub(crate) fn create(comm: CommHandle, group: GroupHandle, out: Out<CommHandle>) -> Result<()> {
    let original = object(comm)?;
    let parent = original.comm()?;
    original.give_child(parent.create(&*subgroup(parent, group)?)?, None, out)
}

pub(crate) fn create_group(
    comm: CommHandle,
    group: GroupHandle,
    tag: i32,
    out: Out<CommHandle>,
) -> Result<()> {
    let original = object(comm)?;
    let parent = original.comm()?;
    original.give_child(
        parent.create_group(&*subgroup(parent, group)?, status::tag(tag)?)?,
        None,
        out,
    )
}

pub(crate) fn connect(
    local: CommHandle,
    leader: i32,
    bridge: CommHandle,
    remote_leader: i32,
    tag: i32,
    out: Out<CommHandle>,
) -> Result<()> {
    let original = object(local)?;
    let comm = original.comm()?;
    let leader = member(comm.group(), leader)?;
    let bridge = if comm.rank() == leader {
        Some((get(bridge)?, status::rank(remote_leader)?))
    } else {
        None
    };
    let bridge = bridge.as_ref().map(|(bridge, leader)| (&**bridge, *leader));
    original.give_child(Some(comm.connect(leader, bridge, status::tag(tag)?)?), None, out)
}

fn member(group: &Group, leader: i32) -> Result<Rank> {
    group::world_rank(group, leader).map(|_| Rank(leader as u32))
}

pub(crate) fn merge(comm: CommHandle, high: i32, out: Out<CommHandle>) -> Result<()> {
    let original = object(comm)?;
    original.give_child(Some(original.comm()?.merge(high != 0)?), None, out)
}

/// The tag that stands for a string, by the FNV-1a hash.
fn string_tag(name: Text) -> Result<Tag> {
    let name = name.bytes()?;
    if name.len() > MAX_STRINGTAG_LEN as usize {
        fail!(ERR_ARG, "a string tag of {} bytes is longer than {MAX_STRINGTAG_LEN}", name.len());
    }
    let hash = name
        .iter()
        .fold(0x811c_9dc5_u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    Ok(Tag((hash % runtime::weft()?.max_tag() as u32) as i32))
}

/// The two constructors that need no parent. `remote` is the other group and both leaders, for an intercommunicator.
pub(crate) fn from_groups(
    local: GroupHandle,
    remote: Option<(GroupHandle, i32, i32)>,
    name: Text,
    hints: InfoHandle,
    handler: ErrhandlerHandle,
    out: Out<CommHandle>,
) -> Result<()> {
    let hints = Hints::new(hints)?;
    let handler = Handler::new(handler, Target::Comm)?;
    let (members, tag) = (group::object(local)?, string_tag(name)?);
    if remote.is_some_and(|(remote, ..)| remote == GROUP_EMPTY) {
        return out.give(COMM_NULL);
    }
    let remote = match remote {
        Some((remote, leader, remote_leader)) => Some((group::get(remote)?, leader, remote_leader)),
        None => None,
    };
    let Some(mut comm) = runtime::weft()?.create_comm(&members.ranks, tag)? else {
        return out.give(COMM_NULL);
    };
    if let Some((remote, leader, remote_leader)) = remote {
        let (leader, remote_leader) =
            (member(&members.ranks, leader)?, member(&remote, remote_leader)?);
        comm = comm.connect_to_group(leader, (&remote, remote_leader), tag)?;
    }
    let communicator = Communicator::new(Some(comm), handler, members.session.clone());
    out.give(COMMS.insert(Communicator { hints, ..communicator })?)
}

/// The attributes go first, since their callbacks may still use the communicator.
pub(crate) fn disconnect(comm: Out<CommHandle>) -> Result<()> {
    let handle = comm.get();
    let part = || {
        let communicator = object(handle)?;
        if !is_predefined(handle) {
            communicator.attributes.clear(handle)?;
            communicator.comm()?.clone().disconnect()?;
        }
        Ok(())
    };
    part().map_err(|error: Error| error.within(Scope::Comm(handle)))?;
    super::free(comm)
}
