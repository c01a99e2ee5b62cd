//! Finds where a byte of packed data lies, without walking the data before it.

use super::{
    Datatype, Runs,
    plan::{Plan, Shape},
};

impl Datatype {
    /// The runs that start with byte `skip` of the packed data of `count` elements, if it has one.
    pub fn locate(&self, count: usize, skip: usize) -> Option<Runs> {
        (skip.checked_div(self.size())? < count)
            .then(|| locate(&self.0.plan, count, self.extent(), skip))
    }
}

fn locate(plan: &Plan, count: usize, stride: isize, skip: usize) -> Runs {
    let (index, skip) = (skip / plan.size, skip % plan.size);
    let found = match plan.shape() {
        None if skip == 0 => Runs { offset: 0, len: plan.size, stride, count: count - index },
        None => Runs { offset: skip as isize, len: plan.size - skip, stride, count: 1 },
        Some(Shape::Loop { count, stride, body }) => locate(body, *count, *stride, skip),
        Some(Shape::Table(rows)) => {
            let row = &rows[rows.partition_point(|row| row.end <= skip)];
            locate(&row.plan, 1, 0, skip - (row.end - row.plan.size))
        }
    };
    let start = stride.wrapping_mul(index as isize).wrapping_add(plan.offset);
    Runs { offset: found.offset.wrapping_add(start), ..found }
}
