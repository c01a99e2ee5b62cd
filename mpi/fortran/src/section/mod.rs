//! Array sections, which `mpi_f08` passes by descriptor.
//!
//! A call works as if the section's elements lay side by side. Nearly always they do. Otherwise the section is
//! [`Described`] by a datatype, or [`Staging`] holds a copy of it.

mod described;
mod staging;

use std::ffi::CStr;

pub(crate) use described::{Described, Spanning};
pub(crate) use staging::Staging;

use crate::{argument::Argument, c};

/// gfortran's `CFI_cdesc_t`, which `rank` of [`Dimension`] follow.
#[repr(C)]
pub(crate) struct Descriptor {
    first: Argument<u8>,
    element_len: i64,
    version: i32,
    rank: u8,
    attribute_and_type: [u8; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Dimension {
    lower_bound: i64,
    /// -1 for the last of an array of assumed size.
    extent: i64,
    /// In bytes.
    stride: i64,
}

impl Descriptor {
    pub(crate) fn first(&self) -> Argument<u8> {
        self.first
    }

    /// For memory that the library keeps and uses as a whole.
    pub(crate) fn whole(&self) -> Result<Argument<u8>, Refusal> {
        match self.with_gaps() {
            Some(_) => Err(Refusal(
                c::MPI_ERR_BUFFER,
                c"this array section has gaps, and must be contiguous",
            )),
            None => Ok(self.first),
        }
    }

    #[inline]
    fn with_gaps(&self) -> Option<Section> {
        // Programs pass an array that is not allocated for a buffer that the call ignores. Its dimensions are unset.
        if self.first.pointer().is_null() {
            return None;
        }
        // SAFETY: a descriptor is followed by its dimensions.
        let dimensions: &[Dimension] = unsafe {
            std::slice::from_raw_parts(std::ptr::from_ref(self).add(1).cast(), self.rank.into())
        };
        let (mut len, mut has_gaps) = (self.element_len, false);
        for dimension in dimensions {
            has_gaps |= dimension.extent > 1 && dimension.stride != len;
            len *= dimension.extent;
        }
        (has_gaps && len > 0).then(|| Section {
            first: self.first.pointer().cast(),
            element_len: self.element_len,
            dimensions: dimensions.into(),
        })
    }
}

/// A section that has gaps, and so has elements.
struct Section {
    first: *mut u8,
    element_len: i64,
    /// The one that varies fastest comes first.
    dimensions: Vec<Dimension>,
}

impl Section {
    fn elements(&self) -> i64 {
        self.dimensions.iter().map(|dimension| dimension.extent).product()
    }

    /// Calls `visit` with each element's address, in order.
    fn each(&self, mut visit: impl FnMut(*mut u8)) {
        let Dimension { extent, stride, .. } = self.dimensions[0];
        for row in (0..self.elements()).step_by(extent as usize).map(|index| self.offset(index)) {
            (0..extent)
                .for_each(|at| visit(self.first.wrapping_offset((row + at * stride) as isize)));
        }
    }

    /// The bytes from the first element to the one numbered `index`.
    fn offset(&self, mut index: i64) -> i64 {
        let mut offset = 0;
        for Dimension { extent, stride, .. } in &self.dimensions {
            offset += index % extent * stride;
            index /= extent;
        }
        offset
    }
}

/// Why a section cannot be used: an error's class, and its cause.
pub(crate) struct Refusal(i32, &'static CStr);

impl Refusal {
    /// Reports it to the handler of `comm`, and returns the code.
    #[cold]
    pub(crate) fn raise(self, function: &CStr, comm: i32) -> i32 {
        let [function, cause] = [function, self.1].map(|text| text.as_ptr().cast_mut().cast());
        // SAFETY: it reads two strings.
        unsafe { c::weft_refuse_section(comm, function, self.0, cause) }
    }
}
