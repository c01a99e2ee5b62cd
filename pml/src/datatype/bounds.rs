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
    /// The data, with the padding of the structs in it.
    pub frame: Option<Limits>,
    /// Set by resizing. They override the frame, in this type and in all that are built from it.
    pub markers: Option<Limits>,
    pub alignment: usize,
}

impl Bounds {
    pub(super) const EMPTY: Self = Self { data: None, frame: None, markers: None, alignment: 1 };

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
        Some(Self {
            data: stretch(self.data)?,
            frame: stretch(self.frame)?,
            markers: stretch(self.markers)?,
            ..self
        })
    }

    pub(super) fn union(self, other: Self) -> Self {
        let join = |a: Option<Limits>, b: Option<Limits>| match (a, b) {
            (Some(a), Some(b)) => Some(Limits { low: a.low.min(b.low), high: a.high.max(b.high) }),
            _ => a.or(b),
        };
        Self {
            data: join(self.data, other.data),
            frame: join(self.frame, other.frame),
            markers: join(self.markers, other.markers),
            alignment: self.alignment.max(other.alignment),
        }
    }

    /// Rounds the extent up to the alignment. MPI libraries do that for structs alone, and
    /// programs rely on it.
    pub(super) fn padded(self) -> Option<Self> {
        let Some(Limits { low, high }) = self.frame else { return Some(self) };
        let extent = high.abs_diff(low).checked_next_multiple_of(self.alignment)?;
        Some(Self { frame: Some(Limits { low, high: low.checked_add_unsigned(extent)? }), ..self })
    }

    /// The lower bound and the extent.
    pub(super) fn resolve(self) -> Option<(isize, isize)> {
        let frame = self.frame.unwrap_or(Limits { low: 0, high: 0 });
        frame.high.checked_sub(frame.low)?;
        let Limits { low, high } = self.markers.unwrap_or(frame);
        Some((low, high.checked_sub(low)?))
    }
}
