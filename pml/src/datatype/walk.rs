//! Moves bytes between memory laid out by a plan and their packed form.
//!
//! `PACK` is the direction. Every function needs the same of its caller: the window lies within
//! the plan's data, and both sides are valid for that direction and do not overlap.

use super::{
    plan::{Plan, Shape},
    strided::{self, Lane},
};

/// Elements with at most this many runs are moved run by run, a batch of elements at a time.
const FEW_RUNS: usize = 16;

/// The packed bytes in such a batch, which should stay in the first-level cache.
const BATCH_BYTES: usize = 4096;

/// The `len` packed bytes at `packed`, which follow the first `skip` bytes of the data.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub skip: usize,
    pub packed: *mut u8,
    pub len: usize,
}

impl Window {
    /// Splits off what lies in the next `size` bytes of data. `skip` is less than `size`.
    #[inline]
    fn take(&mut self, size: usize) -> Self {
        let head = Self { len: self.len.min(size - self.skip), ..*self };
        *self =
            Self { skip: 0, packed: self.packed.wrapping_add(head.len), len: self.len - head.len };
        head
    }
}

/// Moves a window of the elements that are `stride` apart from `base` on.
pub(super) unsafe fn repeat<const PACK: bool>(
    body: &Plan,
    stride: isize,
    base: *mut u8,
    mut window: Window,
) {
    if window.len == 0 {
        return;
    }
    let size = body.size;
    let element = |index: usize| base.wrapping_offset(stride.wrapping_mul(index as isize));
    let mut index = window.skip / size;
    window.skip %= size;
    // SAFETY: each call covers a part of this window.
    unsafe {
        if body.is_run() && stride == size as isize {
            return run::<PACK>(element(index).wrapping_offset(body.offset), window);
        }
        if window.skip > 0 {
            one::<PACK>(body, element(index), window.take(size));
            index += 1;
        }
        let batch = if body.is_run() { usize::MAX } else { BATCH_BYTES / size };
        while batch >= 4 && window.len / 4 >= size && body.runs() <= FEW_RUNS {
            let count = (window.len / size).min(batch);
            let packed = Lane { at: window.take(count * size).packed, stride: size as isize };
            columns::<PACK>(body, Lane { at: element(index), stride }, packed, count);
            index += count;
        }
        while window.len > 0 {
            one::<PACK>(body, element(index), window.take(size));
            index += 1;
        }
    }
}

/// Moves a window of one element.
#[inline]
unsafe fn one<const PACK: bool>(plan: &Plan, base: *mut u8, window: Window) {
    let base = base.wrapping_offset(plan.offset);
    // SAFETY: the same window.
    unsafe {
        match plan.shape() {
            None => run::<PACK>(base, window),
            Some(shape) => nested::<PACK>(shape, base, window),
        }
    }
}

unsafe fn nested<const PACK: bool>(shape: &Shape, base: *mut u8, mut window: Window) {
    match shape {
        // SAFETY: the same window.
        Shape::Loop { stride, body, .. } => unsafe { repeat::<PACK>(body, *stride, base, window) },
        Shape::Table(rows) => {
            let mut first = 0;
            if window.skip > 0 {
                first = rows.partition_point(|row| row.end <= window.skip);
                window.skip -= rows[first].end - rows[first].plan.size;
            }
            for row in &rows[first..] {
                if window.len == 0 {
                    break;
                }
                // SAFETY: the part of the window that lies in this row.
                unsafe { one::<PACK>(&row.plan, base, window.take(row.plan.size)) };
            }
        }
    }
}

#[inline(always)]
unsafe fn run<const PACK: bool>(start: *mut u8, Window { skip, packed, len }: Window) {
    let memory = start.wrapping_add(skip);
    let (from, to) = if PACK { (memory, packed) } else { (packed, memory) };
    // SAFETY: the window lies within this run.
    unsafe { strided::copy_run(from, to, len) }
}

/// Moves `count` whole elements: the first run of each, then the second, and so on.
unsafe fn columns<const PACK: bool>(plan: &Plan, memory: Lane, packed: Lane, count: usize) {
    let memory = memory.shifted(plan.offset);
    // SAFETY: each call covers a part of each of these elements.
    unsafe {
        match plan.shape() {
            None if PACK => strided::copy(memory, packed, plan.size, count),
            None => strided::copy(packed, memory, plan.size, count),
            Some(&Shape::Loop { count: turns, stride, ref body }) => {
                for turn in 0..turns as isize {
                    let packed = packed.shifted(turn * body.size as isize);
                    columns::<PACK>(body, memory.shifted(stride.wrapping_mul(turn)), packed, count);
                }
            }
            Some(Shape::Table(rows)) => {
                for row in rows {
                    let packed = packed.shifted((row.end - row.plan.size) as isize);
                    columns::<PACK>(&row.plan, memory, packed, count);
                }
            }
        }
    }
}
