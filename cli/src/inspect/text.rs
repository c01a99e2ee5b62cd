//! The report for people.

use super::{ask::Rank, findings, words};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Result, Write},
};
use weft_conf::format_size;
use weft_pml::{Snapshot, tools::InspectAddress};

/// How much is shown in full.
#[derive(Clone, Copy)]
pub(super) struct Detail {
    ranks: usize,
    lines: usize,
}

impl Detail {
    pub(super) const USUAL: Self = Self { ranks: 32, lines: 10 };
    pub(super) const ALL: Self = Self { ranks: usize::MAX, lines: usize::MAX };
}

pub(super) fn write_job(
    out: &mut impl Write,
    job: &InspectAddress,
    ranks: &[Rank],
    detail: Detail,
) -> Result<()> {
    let answers = ranks.iter().filter(|rank| rank.snapshot.is_some()).count();
    match (job.size, answers) {
        (1, 1) => write!(out, "Job {}: its only rank answered", job.launcher)?,
        (1, _) => write!(out, "Job {}: its only rank did not answer", job.launcher)?,
        (size, _) => write!(out, "Job {}: {answers} of its {size} ranks answered", job.launcher)?,
    }
    match (job.size as usize).saturating_sub(ranks.len()) {
        0 => writeln!(out)?,
        rest => writeln!(out, "; {rest} on other hosts went unasked")?,
    }
    let findings = findings::find(ranks);
    // If not all are shown, those that the first findings are about go first.
    let mut shown = BTreeSet::new();
    let named = findings.iter().flat_map(|finding| finding.ranks.iter().take(4).copied());
    for rank in named.chain(ranks.iter().map(|it| it.rank)) {
        shown.extend((shown.len() < detail.ranks).then_some(rank));
    }
    for rank in ranks.iter().filter(|it| shown.contains(&it.rank)) {
        write_rank(out, rank, detail.lines)?;
    }
    if ranks.len() > detail.ranks {
        writeln!(out, "\nAll ranks, which --all shows in full")?;
        write_places(out, ranks)?;
    }
    writeln!(out, "\nFindings")?;
    if findings.is_empty() {
        writeln!(out, "  no wait cycle and no near miss")?;
    }
    findings.iter().try_for_each(|finding| writeln!(out, "  {}", finding.text))
}

fn write_places(out: &mut impl Write, ranks: &[Rank]) -> Result<()> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    ranks.iter().for_each(|it| places.entry(words::place(it)).or_default().push(it.rank));
    let mut places = Vec::from_iter(places);
    places.sort_by_key(|(_, ranks)| ranks[0]);
    places
        .iter()
        .try_for_each(|(place, ranks)| writeln!(out, "  {} {place}", words::some_ranks(ranks)))
}

fn write_rank(out: &mut impl Write, rank: &Rank, most: usize) -> Result<()> {
    write!(out, "\nrank {}", rank.rank)?;
    let Some(own) = &rank.snapshot else {
        let process = rank.pid.map(|pid| format!(" (process {pid})")).unwrap_or_default();
        return writeln!(out, "{process} {}", rank.silent.as_deref().unwrap_or_default());
    };
    writeln!(
        out,
        " (process {} on {}): {}{} pending, {} unexpected holding {}",
        own.pid,
        own.host.escape_debug(),
        if own.finalizing { "in finalize, " } else { "" },
        own.pending_count,
        own.unexpected_count,
        format_size(own.unexpected_bytes as u64),
    )?;
    write_waits(out, own)?;
    let pending = own.pending.iter().map(|it| {
        format!("{}, {}: {}", words::operation(own, it), format_size(it.bytes as u64), it.state)
    });
    write_some(out, pending.take(most), own.pending_count)?;
    let unexpected = own.unexpected.iter().map(|it| {
        let peer = words::peer(own, it.peer, it.peer_rank);
        let envelope = words::envelope(own, Some(it.tag), it.context);
        format!("unexpected from {peer}, {envelope}, {}", format_size(it.bytes as u64))
    });
    write_some(out, unexpected.take(most), own.unexpected_count)?;
    own.failures.iter().try_for_each(|failure| writeln!(out, "  failed: {failure}"))?;
    for module in &own.counters {
        let counted = module.values.iter().filter(|(_, value)| *value != 0);
        let counted: Vec<_> = counted.map(|(name, value)| format!("{name} {value}")).collect();
        if !counted.is_empty() {
            writeln!(out, "  {} on {}: {}", module.transport, module.module, counted.join(", "))?;
        }
    }
    Ok(())
}

fn write_waits(out: &mut impl Write, own: &Snapshot) -> Result<()> {
    for wait in &own.waits {
        writeln!(out, "  for {:.2} s in {}", wait.seconds, words::wait(own, wait))?;
    }
    if let Some(probe) = &own.probe {
        writeln!(out, "  has just found nothing: {}", words::operation(own, probe))?;
    }
    own.locks.iter().try_for_each(|lock| {
        let [holders, waiters] =
            [&lock.holders, &lock.waiters].map(|peers| words::peers(own, peers.iter().copied()));
        let lock = words::lock(own, lock.context, own.rank);
        writeln!(out, "  {lock}: held by {holders}, wanted by {waiters}")
    })
}

fn write_some(
    out: &mut impl Write,
    mut lines: impl ExactSizeIterator<Item = String>,
    total: usize,
) -> Result<()> {
    let left_out = total.saturating_sub(lines.len());
    lines.try_for_each(|line| writeln!(out, "  {line}"))?;
    if left_out > 0 { writeln!(out, "  and {left_out} more") } else { Ok(()) }
}
