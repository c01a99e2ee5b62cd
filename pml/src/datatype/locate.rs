//! Finds where a byte of packed data lies, without walking the data before it.

use super::{
    Datatype,
    plan::{Plan, Shape},
};

/// Evenly spaced runs of bytes, which follow each other in the packed data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    /// Where the first run starts.
    pub offset: isize,
    /// The bytes in each run.
    pub len: usize,
    /// The distance from the start of one run to that of the next.
    pub stride: isize,
    /// The number of runs: at least one.
    pub count: usize,
}

impl Datatype {
    /// The runs that start with byte `skip` of the packed data of `count` elements, if it has one.
    pub fn locate(&self, count: usize, skip: usize) -> Option<Strided> {
        (skip.checked_div(self.size())? < count)
            .then(|| locate(&self.0.plan, count, self.extent(), skip))
    }
}

fn locate(plan: &Plan, count: usize, stride: isize, skip: usize) -> Strided {
    let (index, skip) = (skip / plan.size, skip % plan.size);
    let found = match plan.shape() {
        None if skip == 0 => Strided { offset: 0, len: plan.size, stride, count: count - index },
        None => Strided { offset: skip as isize, len: plan.size - skip, stride, count: 1 },
        Some(Shape::Loop { count, stride, body }) => locate(body, *count, *stride, skip),
        Some(Shape::Table(rows)) => {
            let row = &rows[rows.partition_point(|row| row.end <= skip)];
            locate(&row.plan, 1, 0, skip - (row.end - row.plan.size))
        }
    };
    let start = stride.wrapping_mul(index as isize).wrapping_add(plan.offset);
    Strided { offset: found.offset.wrapping_add(start), ..found }
}
