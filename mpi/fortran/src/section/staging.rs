//! Contiguous copies of sections, for the calls that no datatype will serve, such as collectives.

use std::slice;

use super::{Descriptor, Refusal, Section};
use crate::{
    argument::{Argument, Pointer},
    c,
};

/// The copies of one call. What the call has changed in them goes back when they are dropped.
#[derive(Default)]
pub(crate) struct Staging(Vec<Copy>);

struct Copy {
    section: Section,
    /// Aligned for any element.
    data: Vec<u128>,
    /// What `data` was, if the call may write to it. Only the elements that differ go back, since the program may be
    /// using the part of the section that the call's count leaves out.
    before: Option<Vec<u8>>,
}

impl Copy {
    fn bytes(&mut self) -> &mut [u8] {
        let len = self.section.elements() * self.section.element_len;
        // SAFETY: `data` has at least as many.
        unsafe { slice::from_raw_parts_mut(self.data.as_mut_ptr().cast(), len as usize) }
    }

    fn fetch(&mut self) {
        let (len, mut copy) =
            (self.section.element_len as usize, self.data.as_mut_ptr().cast::<u8>());
        let is_checked = self.before.is_some() && weft_valgrind::is_memcheck();
        self.section.each(|element| {
            if is_checked {
                // It will be compared, and may be left as it is though the call has set it.
                weft_valgrind::mark_defined(element, len);
            }
            // SAFETY: the program lends the section's elements, and `data` has room for all.
            unsafe { element.copy_to_nonoverlapping(copy, len) };
            copy = copy.wrapping_add(len);
        });
        if self.before.is_some() {
            self.before = Some(self.bytes().to_vec());
        }
    }

    fn put_back(&mut self) {
        let Some(mut before) = self.before.take() else { return };
        let (len, mut copy) = (self.section.element_len as usize, self.data.as_ptr().cast::<u8>());
        let mut olds = before.chunks_exact_mut(len);
        weft_valgrind::mark_defined(copy, len * olds.len());
        self.section.each(|element| {
            // SAFETY: as in `fetch`.
            unsafe {
                let new = slice::from_raw_parts(copy, len);
                if let Some(old) = olds.next().filter(|old| **old != *new) {
                    old.copy_from_slice(new);
                    copy.copy_to_nonoverlapping(element, len);
                }
            }
            copy = copy.wrapping_add(len);
        });
        self.before = Some(before);
    }
}

impl Staging {
    /// What to give C for a buffer.
    #[inline]
    pub(crate) fn add(&mut self, buffer: &Descriptor, is_written: bool) -> Argument<u8> {
        let Some(section) = buffer.with_gaps() else { return buffer.first };
        let len = (section.elements() * section.element_len) as usize;
        let data = vec![0; len.div_ceil(size_of::<u128>())];
        let mut copy = Copy { section, data, before: is_written.then(Vec::new) };
        copy.fetch();
        let first = Argument::at(&mut copy.bytes()[0]);
        self.0.push(copy);
        first
    }

    /// Keeps the copies for as long as the request that a call has made, unless its `code` says that it failed.
    #[inline]
    pub(crate) fn outlast(self, code: i32, request: Argument<i32>) -> Result<i32, Refusal> {
        extern "C" fn on_start(staging: &mut Staging) {
            staging.0.iter_mut().for_each(Copy::fetch);
        }
        extern "C" fn on_end(staging: &mut Staging) {
            staging.0.iter_mut().for_each(Copy::put_back);
        }
        extern "C" fn on_free(staging: Box<Staging>) {
            drop(staging);
        }
        if self.0.is_empty() || code != c::MPI_SUCCESS {
            return Ok(code);
        }
        let state = Box::into_raw(Box::new(self)).cast();
        // SAFETY: the three get the state back, one at a time, and `on_free` is the last to be called.
        Ok(unsafe {
            c::weft_watch_request(
                request.get(),
                on_start as Pointer,
                on_end as Pointer,
                on_free as Pointer,
                state,
            )
        })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Copy::put_back);
    }
}
