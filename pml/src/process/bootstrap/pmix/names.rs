//! The names that a PMIx launcher keeps.

use super::{
    super::names::NameService,
    Pmix,
    sys::{self, Info, Published},
};
use crate::Result;
use std::{
    ffi::{CStr, CString},
    ptr::null,
};

impl Pmix {
    /// Slurm's and Flux's servers have none.
    pub(super) fn has_name_service(&self) -> bool {
        self.find(c"weft").0 != sys::NOT_SUPPORTED
    }

    fn find(&self, key: &CStr) -> (sys::Status, Option<String>) {
        let mut entry = Published::named(key);
        // SAFETY: there is one entry, and no directive. A string that comes is malloc's, and ours.
        unsafe {
            let status = (self.api.look_up)(&mut entry, 1, null(), 0);
            let text = (entry.value.kind == sys::TYPE_STRING).then_some(entry.value.data.text);
            let value = text.filter(|text| !text.is_null()).map(|text| {
                let value = CStr::from_ptr(text).to_string_lossy().into_owned();
                libc::free(text.cast_mut().cast());
                value
            });
            (status, value)
        }
    }
}

impl NameService for Pmix {
    fn publish(&mut self, key: &str, value: &str) -> Result<()> {
        let value = c_string(value);
        let entry = Info::text(&c_string(key), &value);
        // SAFETY: there is one entry, whose value lives through the call.
        self.api.check("PMIx_Publish", unsafe { (self.api.publish)(&entry, 1) })
    }

    fn look_up(&mut self, key: &str) -> Result<Option<String>> {
        match self.find(&c_string(key)) {
            (sys::NOT_FOUND, _) => Ok(None),
            (status, value) => self.api.check("PMIx_Lookup", status).map(|()| value),
        }
    }

    fn unpublish(&mut self, key: &str) -> Result<()> {
        let key = c_string(key);
        // SAFETY: the list ends in a null, and there are no directives.
        let status = unsafe { (self.api.unpublish)([key.as_ptr(), null()].as_ptr(), null(), 0) };
        self.api.check("PMIx_Unpublish", status)
    }
}

fn c_string(word: &str) -> CString {
    CString::new(word).expect("Base64 has no zero")
}
