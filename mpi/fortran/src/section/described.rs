//! A datatype for a section, so that a transfer uses the program's own memory.

use super::{Descriptor, Dimension, Refusal, Section, Staging};
use crate::{
    argument::{Argument, Integer, at},
    c,
};

const TOO_SHORT: Refusal =
    Refusal(c::MPI_ERR_BUFFER, c"the count and the datatype reach beyond the array section");
const NOT_BY_BYTES: Refusal = Refusal(
    c::MPI_ERR_TYPE,
    c"this call needs a datatype that fits in one element of an array section with gaps",
);

/// What to do if a value of the datatype spans several elements of the section.
pub(crate) enum Spanning<'call> {
    /// The call ends before it returns, so a copy will do. The flag says whether it writes to the buffer.
    Staged(&'call mut Staging, bool),
    ByBytes,
    /// The call needs the values' types, and not only their bytes.
    Refused,
}

/// A buffer, its count and its datatype. The datatypes that were made for it are freed when it is dropped.
pub(crate) struct Described<I> {
    first: Argument<u8>,
    count: I,
    datatype: i32,
    made: Made,
}

impl<I: Integer> Described<I> {
    #[inline]
    pub(crate) fn new(
        buffer: &Descriptor,
        count: Argument<I>,
        datatype: Argument<i32>,
        spanning: Spanning,
    ) -> Result<Self, Refusal> {
        let (count, datatype) = (count.get(), datatype.get());
        let given = Self { first: buffer.first, count, datatype, made: Made::default() };
        match buffer.with_gaps() {
            Some(section) if count.into() > 0 && datatype != c::MPI_DATATYPE_NULL => {
                given.over(buffer, &section, spanning)
            }
            _ => Ok(given),
        }
    }

    #[inline(never)]
    fn over(
        mut self,
        buffer: &Descriptor,
        section: &Section,
        spanning: Spanning,
    ) -> Result<Self, Refusal> {
        let (bounds, count, len) =
            (Bounds::of(self.datatype), self.count.into(), section.element_len);
        if !bounds.fit(count, section.elements() * len) {
            return Err(TOO_SHORT);
        }
        let extent = bounds.extent;
        self.datatype = match spanning {
            _ if extent > 0 && len % extent == 0 && bounds.fit(1, extent) => {
                let within = Dimension { lower_bound: 0, extent: len / extent, stride: extent };
                self.made.prefix(
                    &[&[within], &section.dimensions[..]].concat(),
                    count,
                    self.datatype,
                )
            }
            Spanning::ByBytes => self.made.by_bytes(section, count, self.datatype, bounds.size),
            Spanning::Refused => return Err(NOT_BY_BYTES),
            Spanning::Staged(staging, is_written) => {
                self.first = staging.add(buffer, is_written);
                return Ok(self);
            }
        };
        self.count = I::truncate(1);
        // SAFETY: it reads one handle.
        unsafe { c::PMPI_Type_commit(at(&mut self.datatype)) };
        Ok(self)
    }

    #[inline]
    pub(crate) fn arguments(&mut self) -> (Argument<u8>, Argument<I>, Argument<i32>) {
        (self.first, Argument::at(&mut self.count), Argument::at(&mut self.datatype))
    }
}

/// Where the values of a datatype lie.
#[derive(Default)]
struct Bounds {
    extent: i64,
    size: i64,
    true_low: i64,
    true_extent: i64,
}

impl Bounds {
    fn of(datatype: i32) -> Self {
        let (mut it, mut low) = (Self::default(), 0_i64);
        // SAFETY: each pointer is to one count, which is what they set.
        unsafe {
            c::PMPI_Type_get_extent_c(datatype, at(&mut low), at(&mut it.extent));
            c::PMPI_Type_get_true_extent_c(datatype, at(&mut it.true_low), at(&mut it.true_extent));
            c::PMPI_Type_size_c(datatype, at(&mut it.size));
        }
        it
    }

    /// Whether `count` values lie within the first `len` bytes.
    fn fit(&self, count: i64, len: i64) -> bool {
        let last = (count - 1).saturating_mul(self.extent);
        self.true_low.saturating_add(last.min(0)) >= 0
            && (self.true_low + self.true_extent).saturating_add(last.max(0)) <= len
    }
}

#[derive(Default)]
struct Made(Vec<i32>);

impl Made {
    /// The first `count` values of an array: so many whole planes, then whole rows, and so on.
    fn prefix(&mut self, dimensions: &[Dimension], mut count: i64, value: i32) -> i32 {
        let mut units = vec![(1, value)];
        for dimension in &dimensions[..dimensions.len() - 1] {
            let (values, unit) = units[units.len() - 1];
            units.push((
                values * dimension.extent,
                self.repeat(dimension.extent, dimension.stride, unit),
            ));
        }
        let (mut offset, mut fields) = (0, Vec::new());
        for (dimension, (values, unit)) in dimensions.iter().zip(units).rev() {
            let whole = count / values;
            if whole > 0 {
                fields.push((offset, 1, self.repeat(whole, dimension.stride, unit)));
            }
            (offset, count) = (offset + whole * dimension.stride, count % values);
        }
        self.structure(&fields)
    }

    /// For a datatype that spans elements. Packing buffers that hold the digits of each byte's own position shows
    /// which bytes it takes, and in what order.
    fn by_bytes(&mut self, section: &Section, count: i64, datatype: i32, size: i64) -> i32 {
        let (len, packed_len) = (section.elements() * section.element_len, count * size);
        let (mut positions, mut packed) =
            (vec![0_i64; packed_len as usize], vec![0_u8; packed_len as usize]);
        for shift in (0..=len.ilog2()).step_by(8) {
            let mut digits: Vec<_> = (0..len).map(|position| (position >> shift) as u8).collect();
            let (from, to) = (digits.as_mut_ptr().cast(), packed.as_mut_ptr().cast());
            // SAFETY: the values fit in `digits`, and `packed` has room for them.
            if unsafe { c::weft_pack(from, count, datatype, to, packed_len, at(&mut 0_i64)) }
                != c::MPI_SUCCESS
            {
                return c::MPI_DATATYPE_NULL;
            }
            positions
                .iter_mut()
                .zip(&packed)
                .for_each(|(position, &digit)| *position |= i64::from(digit) << shift);
        }
        let offset = |position: i64| {
            section.offset(position / section.element_len) + position % section.element_len
        };
        let runs = positions.chunk_by(|&one, &next| offset(one) + 1 == offset(next));
        self.structure(
            &runs.map(|run| (offset(run[0]), run.len() as i64, c::MPI_BYTE)).collect::<Vec<_>>(),
        )
    }

    fn repeat(&mut self, count: i64, stride: i64, unit: i32) -> i32 {
        // SAFETY: it sets one handle.
        self.keep(|new| unsafe { c::PMPI_Type_create_hvector_c(count, 1, stride, unit, at(new)) })
    }

    /// Each field is an offset, a count and a datatype.
    fn structure(&mut self, fields: &[(i64, i64, i32)]) -> i32 {
        let (mut offsets, mut counts, mut types): (Vec<_>, Vec<_>, Vec<_>) =
            fields.iter().copied().collect();
        let (offsets, counts, types) =
            (offsets.as_mut_ptr(), counts.as_mut_ptr(), types.as_mut_ptr());
        // SAFETY: the arrays have that length, and it sets one handle.
        self.keep(|new| unsafe {
            c::PMPI_Type_create_struct_c(
                fields.len() as i64,
                counts.cast(),
                offsets.cast(),
                types.cast(),
                at(new),
            )
        })
    }

    /// A constructor that fails has called the error handler, and gives a null handle, which the call will refuse.
    fn keep(&mut self, make: impl FnOnce(&mut i32) -> i32) -> i32 {
        let mut new = c::MPI_DATATYPE_NULL;
        if make(&mut new) == c::MPI_SUCCESS {
            self.0.push(new);
        }
        new
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        for datatype in &mut self.0 {
            // SAFETY: it reads and sets one handle. A transfer keeps what it needs.
            unsafe { c::PMPI_Type_free(at(datatype)) };
        }
    }
}
