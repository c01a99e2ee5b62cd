//! Lists the runs of bytes in a part of a datatype, for a process that lacks the type.

use super::{
    Datatype,
    plan::{Plan, Shape},
};
use std::ops::Range;

/// Evenly spaced runs of bytes, which follow each other in the packed data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runs {
    /// Where the first run starts.
    pub offset: isize,
    /// The bytes in each run.
    pub len: usize,
    /// The distance from the start of one run to that of the next.
    pub stride: isize,
    /// The number of runs: at least one.
    pub count: usize,
}

impl Runs {
    pub(crate) fn one(offset: isize, len: usize) -> Self {
        Self { offset, len, count: 1, stride: 0 }
    }

    pub(crate) fn offsets(self) -> impl Iterator<Item = isize> {
        (0..self.count as isize)
            .map(move |run| self.offset.wrapping_add(self.stride.wrapping_mul(run)))
    }
}

impl Datatype {
    /// Gives, in order, where these packed bytes of the elements at `base` lie.
    pub(crate) fn runs(&self, base: isize, packed: Range<usize>, each: &mut dyn FnMut(Runs)) {
        if !packed.is_empty() {
            repeat(&self.0.plan, self.extent(), base, packed, each);
        }
    }
}

fn repeat(
    body: &Plan,
    stride: isize,
    base: isize,
    mut packed: Range<usize>,
    each: &mut dyn FnMut(Runs),
) {
    let len = body.size;
    while !packed.is_empty() {
        let element = base.wrapping_add(stride.wrapping_mul((packed.start / len) as isize));
        let (skip, count) = (packed.start % len, packed.len() / len);
        if body.is_run() && skip == 0 && count > 0 {
            each(Runs { offset: element.wrapping_add(body.offset), len, count, stride });
            packed.start += count * len;
        } else {
            let part = skip..len.min(skip + packed.len());
            packed.start += part.len();
            one(body, element, part, each);
        }
    }
}

fn one(plan: &Plan, base: isize, packed: Range<usize>, each: &mut dyn FnMut(Runs)) {
    let base = base.wrapping_add(plan.offset);
    match plan.shape() {
        None => each(Runs::one(base.wrapping_add_unsigned(packed.start), packed.len())),
        Some(Shape::Loop { stride, body, .. }) => repeat(body, *stride, base, packed, each),
        Some(Shape::Table(rows)) => {
            for row in &rows[rows.partition_point(|row| row.end <= packed.start)..] {
                let start = row.end - row.plan.size;
                if start >= packed.end {
                    break;
                }
                one(
                    &row.plan,
                    base,
                    packed.start.max(start) - start..packed.end.min(row.end) - start,
                    each,
                );
            }
        }
    }
}
