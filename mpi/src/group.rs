//! Groups.

use std::collections::HashSet;

use weft_pml::{Group, Rank};

use crate::{
    abi::{GroupHandle, constants::*},
    argument::{Array, ArrayMut, Out, length},
    error::{Result, fail},
    registry::{Ref, Registry},
    runtime,
    transfer::buffered::Attachment,
};

/// What a group's handle names.
pub(crate) struct Members {
    pub(crate) ranks: Group,
    /// The buffer for buffered sends of the session that it comes from.
    pub(crate) session: Option<Attachment>,
}

static GROUPS: Registry<GroupHandle, Members> = Registry::new();

pub(crate) fn define_empty() {
    GROUPS
        .define(GROUP_EMPTY, Members { ranks: Group::from_world_ranks(Vec::new()), session: None });
}

pub(crate) fn object(handle: GroupHandle) -> Result<Ref<Members>> {
    GROUPS.get(handle)
}

pub(crate) fn get(handle: GroupHandle) -> Result<Ref<Group>> {
    Ok(object(handle)?.map(|members| &members.ranks))
}

pub(crate) fn give(ranks: Group, session: Option<Attachment>, out: Out<GroupHandle>) -> Result<()> {
    out.give(if ranks.is_empty() {
        GROUP_EMPTY
    } else {
        GROUPS.insert(Members { ranks, session })?
    })
}

fn derive(
    parent: GroupHandle,
    members: impl IntoIterator<Item = u32>,
    out: Out<GroupHandle>,
) -> Result<()> {
    give(runtime::weft()?.group(Vec::from_iter(members)), object(parent)?.session.clone(), out)
}

pub(crate) fn free(handle: Out<GroupHandle>) -> Result<()> {
    // A program cannot tell which of its results are the predefined empty group.
    if handle.get() != GROUP_EMPTY {
        GROUPS.remove(handle.get())?;
    }
    handle.give(GROUP_NULL)
}

pub(crate) fn size(group: GroupHandle, size: Out<i32>) -> Result<()> {
    size.give(get(group)?.len() as i32)
}

fn rank_in(group: &Group, world_rank: u32) -> i32 {
    group.rank_of(world_rank).map_or(UNDEFINED, |rank| rank.0 as i32)
}

pub(crate) fn rank(group: GroupHandle, rank: Out<i32>) -> Result<()> {
    rank.give(rank_in(&*get(group)?, runtime::weft()?.rank().0))
}

pub(crate) fn world_rank(group: &Group, rank: i32) -> Result<u32> {
    let Some(member) = u32::try_from(rank).ok().and_then(|rank| group.world_rank(Rank(rank)))
    else {
        fail!(ERR_RANK, "the rank {rank} is not in a group of {}", group.len());
    };
    Ok(member)
}

pub(crate) fn translate(
    from: GroupHandle,
    n: i32,
    ranks: Array<i32>,
    to: GroupHandle,
    out: ArrayMut<i32>,
) -> Result<()> {
    let (from, to, n) = (get(from)?, get(to)?, length(n)?);
    let translate = |&rank: &i32| {
        Ok(if rank == PROC_NULL { rank } else { rank_in(&to, world_rank(&from, rank)?) })
    };
    let translated = ranks.slice(n)?.iter().map(translate).collect::<Result<Vec<_>>>()?;
    out.slice(n)?.copy_from_slice(&translated);
    Ok(())
}

/// `MPI_IDENT`, `MPI_SIMILAR` or `MPI_UNEQUAL`, which in both ABIs are in rising order.
pub(crate) fn likeness(first: &Group, second: &Group) -> i32 {
    if first.iter().eq(second.iter()) {
        IDENT
    } else if first.len() == second.len()
        && first.iter().all(|member| second.rank_of(member).is_some())
    {
        SIMILAR
    } else {
        UNEQUAL
    }
}

pub(crate) fn compare(first: GroupHandle, second: GroupHandle, result: Out<i32>) -> Result<()> {
    result.give(likeness(&*get(first)?, &*get(second)?))
}

/// The members of `group` that are, or are not, `shared` with `other`.
fn filtered(group: GroupHandle, other: GroupHandle, shared: bool) -> Result<Vec<u32>> {
    let other = get(other)?;
    Ok(get(group)?.iter().filter(|&member| other.rank_of(member).is_some() == shared).collect())
}

pub(crate) fn union(first: GroupHandle, second: GroupHandle, out: Out<GroupHandle>) -> Result<()> {
    let parent = if first == GROUP_EMPTY { second } else { first };
    derive(parent, get(first)?.iter().chain(filtered(second, first, false)?), out)
}

pub(crate) fn intersection(
    first: GroupHandle,
    second: GroupHandle,
    out: Out<GroupHandle>,
) -> Result<()> {
    derive(first, filtered(first, second, true)?, out)
}

pub(crate) fn difference(
    first: GroupHandle,
    second: GroupHandle,
    out: Out<GroupHandle>,
) -> Result<()> {
    derive(first, filtered(first, second, false)?, out)
}

/// The group of the listed ranks if `include`, and otherwise of the rest.
fn select(
    include: bool,
    parent: GroupHandle,
    ranks: impl Iterator<Item = i32>,
    out: Out<GroupHandle>,
) -> Result<()> {
    let group = get(parent)?;
    let (mut listed, mut seen) = (Vec::new(), HashSet::new());
    for rank in ranks {
        let member = world_rank(&group, rank)?;
        if !seen.insert(member) {
            fail!(ERR_RANK, "the rank {rank} is listed twice");
        }
        listed.push(member);
    }
    if include {
        derive(parent, listed, out)
    } else {
        derive(parent, group.iter().filter(|member| !seen.contains(member)), out)
    }
}

pub(crate) fn by_list(
    include: bool,
    group: GroupHandle,
    n: i32,
    ranks: Array<i32>,
    out: Out<GroupHandle>,
) -> Result<()> {
    select(include, group, ranks.slice(length(n)?)?.iter().copied(), out)
}

pub(crate) fn by_ranges(
    include: bool,
    group: GroupHandle,
    n: i32,
    ranges: Array<[i32; 3]>,
    out: Out<GroupHandle>,
) -> Result<()> {
    let ranges = ranges.slice(length(n)?)?;
    if let Some(range) = ranges.iter().find(|range| range[2] == 0) {
        fail!(ERR_ARG, "the range {range:?} has no stride");
    }
    let ranks = ranges.iter().flat_map(|&[first, last, stride]| {
        std::iter::successors(Some(first), move |rank| rank.checked_add(stride))
            .take_while(move |&rank| if stride > 0 { rank <= last } else { rank >= last })
    });
    select(include, group, ranks, out)
}
