//! MPI's rules for the bounds of a type map. `None` from any function is an overflow.

/// The least and the greatest of some offsets. Markers of a negative extent have `low > high`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub low: isize,
    pub high: isize,
}

/// All that the bounds of a type map depend on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub data: Option<Limits>,
    /// Set by resizing. They override the data, in this type and in all that are built from it.
    pub markers: Option<Limits>,
    pub alignment: usize,
}

impl Bounds {
    pub(super) const EMPTY: Self = Self { data: None, markers: None, alignment: 1 };

    /// The bounds of `count` copies, `stride` bytes apart, the first at `offset`.
    pub(super) fn repeated(self, offset: isize, count: usize, stride: isize) -> Option<Self> {
        let Some(steps) = count.checked_sub(1) else { return Some(Self::EMPTY) };
        let last = stride.checked_mul(steps.try_into().ok()?)?.checked_add(offset)?;
        let stretch = |limits: Option<Limits>| match limits {
            Some(Limits { low, high }) => Some(Some(Limits {
                low: low.checked_add(offset.min(last))?,
                high: high.checked_add(offset.max(last))?,
            })),
            None => Some(None),
        };
        Some(Self { data: stretch(self.data)?, markers: stretch(self.markers)?, ..self })
    }

    pub(super) fn union(self, other: Self) -> Self {
        let join = |a: Option<Limits>, b: Option<Limits>| match (a, b) {
            (Some(a), Some(b)) => Some(Limits { low: a.low.min(b.low), high: a.high.max(b.high) }),
            _ => a.or(b),
        };
        Self {
            data: join(self.data, other.data),
            markers: join(self.markers, other.markers),
            alignment: self.alignment.max(other.alignment),
        }
    }

    /// The lower bound and the extent.
    pub(super) fn resolve(self) -> Option<(isize, isize)> {
        let data = self.data.unwrap_or(Limits { low: 0, high: 0 });
        let width = data.high.checked_sub(data.low)?;
        if let Some(Limits { low, high }) = self.markers {
            return Some((low, high.checked_sub(low)?));
        }
        let padded = width.unsigned_abs().checked_next_multiple_of(self.alignment)?;
        let extent = isize::try_from(padded).ok()?;
        data.low.checked_add(extent).map(|_| (data.low, extent))
    }
}
