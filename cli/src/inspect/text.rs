//! Snapshots in words.

use super::ask::Rank;
use std::io::{Result, Write};
use weft_conf::format_size;
use weft_pml::{Operation, Pending};

pub(super) fn write_rank(out: &mut impl Write, rank: &Rank, most: usize) -> Result<()> {
    write!(out, "\nrank {} (process {})", rank.rank, rank.pid)?;
    let Some(snapshot) = &rank.snapshot else {
        return writeln!(out, " {}", rank.silent.as_deref().unwrap_or_default());
    };
    writeln!(
        out,
        ": {}{} pending, {} unexpected holding {}",
        if snapshot.finalizing { "in finalize, " } else { "" },
        snapshot.pending_count,
        snapshot.unexpected_count,
        format_size(snapshot.unexpected_bytes as u64),
    )?;
    let pending = snapshot
        .pending
        .iter()
        .map(|it| format!("{}, {}: {}", operation(it), format_size(it.bytes as u64), it.state));
    write_some(out, pending.take(most), snapshot.pending_count)?;
    let unexpected = snapshot.unexpected.iter().map(|it| {
        let (envelope, size) = (envelope(Some(it.tag), it.context), format_size(it.bytes as u64));
        format!("unexpected from rank {}, {envelope}, {size}", it.peer)
    });
    write_some(out, unexpected.take(most), snapshot.unexpected_count)?;
    snapshot.failures.iter().try_for_each(|failure| writeln!(out, "  failed: {failure}"))?;
    for module in &snapshot.counters {
        let counted = module.values.iter().filter(|(_, value)| *value != 0);
        let counted: Vec<_> = counted.map(|(name, value)| format!("{name} {value}")).collect();
        if !counted.is_empty() {
            writeln!(out, "  {} on {}: {}", module.transport, module.module, counted.join(", "))?;
        }
    }
    Ok(())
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

/// Such as `receive from rank 1, tag 7, context 0`.
pub(super) fn operation(pending: &Pending) -> String {
    let verb = if pending.operation == Operation::Send { "send to" } else { "receive from" };
    let peer = pending.peer.map_or("any rank".into(), |peer| format!("rank {peer}"));
    format!("{verb} {peer}, {}", envelope(pending.tag, pending.context))
}

fn envelope(tag: Option<i32>, context: u64) -> String {
    match tag {
        None => format!("any tag, context {context}"),
        Some(..0) => format!("in a collective, context {context}"),
        Some(tag) => format!("tag {tag}, context {context}"),
    }
}
