//! The compiled form of a datatype: runs of bytes, loops and tables.
//!
//! Neighbouring runs are merged, nested loops are fused, evenly spaced tables become loops and
//! short tables are spliced into their parents. What stays nested is shared, never copied, so a
//! plan is no larger than its description. `None` from a builder is an overflow.
//!
//! Offsets wrap: the bounds of the whole type are checked, so every final address is right.

use std::sync::Arc;

/// The longest table that is spliced into the table that holds it.
const SPLICE_LIMIT: usize = 8;

/// `size` bytes of data, laid out from `offset`.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub offset: isize,
    pub size: usize,
    /// `None` is one run of bytes.
    pub nest: Option<Arc<Nest>>,
}

#[derive(Debug)]
pub(super) struct Nest {
    pub shape: Shape,
    runs: usize,
}

#[derive(Debug)]
pub(super) enum Shape {
    Loop { count: usize, stride: isize, body: Plan },
    Table(Box<[Row]>),
}

#[derive(Debug)]
pub(super) struct Row {
    /// Where the row's data ends among the table's packed bytes.
    pub end: usize,
    pub plan: Plan,
}

impl Plan {
    pub(super) const fn run(size: usize) -> Self {
        Self { offset: 0, size, nest: None }
    }

    #[inline]
    pub(super) fn is_run(&self) -> bool {
        self.nest.is_none()
    }

    #[inline]
    pub(super) fn shape(&self) -> Option<&Shape> {
        self.nest.as_ref().map(|nest| &nest.shape)
    }

    /// How many runs of bytes it has.
    pub(super) fn runs(&self) -> usize {
        self.nest.as_ref().map_or(1, |nest| nest.runs)
    }

    pub(super) fn shifted(self, by: isize) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    pub(super) fn repeated(self, count: usize, stride: isize) -> Option<Self> {
        let size = self.size.checked_mul(count).filter(|&size| size <= isize::MAX as usize)?;
        if size == 0 {
            return Some(Self::run(0));
        }
        if count == 1 || self.is_run() && stride == self.size as isize {
            return Some(Self { size, ..self });
        }
        let runs = self.runs() * count;
        let shape = match self.shape() {
            Some(&Shape::Loop { count: inner, stride: step, ref body })
                if step.checked_mul(inner as isize) == Some(stride) =>
            {
                Shape::Loop { count: count * inner, stride: step, body: body.clone() }
            }
            _ => Shape::Loop { count, stride, body: Self { offset: 0, ..self.clone() } },
        };
        Some(Self { offset: self.offset, size, nest: Some(Arc::new(Nest { shape, runs })) })
    }

    /// Whether the two differ at most in their offsets.
    fn is_like(&self, other: &Self) -> bool {
        let nest = |plan: &Self| plan.nest.as_ref().map(Arc::as_ptr);
        self.size == other.size && nest(self) == nest(other)
    }
}

/// Builds a plan from its parts, in order.
#[derive(Default)]
pub(super) struct Table(Vec<Row>);

impl Table {
    pub(super) fn push(&mut self, plan: Plan) -> Option<()> {
        match plan.shape() {
            Some(Shape::Table(rows)) if rows.len() <= SPLICE_LIMIT => {
                rows.iter().try_for_each(|row| self.push_row(row.plan.clone().shifted(plan.offset)))
            }
            _ if plan.size == 0 => Some(()),
            _ => self.push_row(plan),
        }
    }

    fn push_row(&mut self, plan: Plan) -> Option<()> {
        let end = self.size().checked_add(plan.size).filter(|&end| end <= isize::MAX as usize)?;
        match self.0.last_mut() {
            Some(last)
                if last.plan.is_run()
                    && plan.is_run()
                    && last.plan.offset.wrapping_add_unsigned(last.plan.size) == plan.offset =>
            {
                last.plan.size += plan.size;
                last.end = end;
            }
            _ => self.0.push(Row { end, plan }),
        }
        Some(())
    }

    fn size(&self) -> usize {
        self.0.last().map_or(0, |row| row.end)
    }

    pub(super) fn finish(self) -> Option<Plan> {
        let step = |pair: &[Row]| pair[1].plan.offset.wrapping_sub(pair[0].plan.offset);
        let rows = &self.0[..];
        let even =
            |pair: &[Row]| pair[0].plan.is_like(&pair[1].plan) && step(pair) == step(&rows[..2]);
        match rows {
            [] => Some(Plan::run(0)),
            [only] => Some(only.plan.clone()),
            [first, ..] if rows.windows(2).all(even) => {
                first.plan.clone().repeated(rows.len(), step(rows))
            }
            _ => {
                let (size, runs) = (self.size(), rows.iter().map(|row| row.plan.runs()).sum());
                let nest = Nest { shape: Shape::Table(self.0.into()), runs };
                Some(Plan { offset: 0, size, nest: Some(Arc::new(nest)) })
            }
        }
    }
}
