//! How values are written in a file: as in memory, in `external32`, or as the program says.

use std::sync::{Arc, Mutex};

use weft_io::Direction;
use weft_pml::Datatype;

use crate::{
    abi::{DatatypeHandle, Raw, constants::*},
    argument::{Address, Callback, Text},
    datatype::stored::{Description, Value},
    error::{Result, fail},
    registry::lock,
};

#[derive(Clone)]
pub(super) enum Representation {
    Native,
    /// The library's choice, which is the same as native.
    Internal,
    External32,
    Registered(Arc<Registered>),
}

static REGISTERED: Mutex<Vec<Arc<Registered>>> = Mutex::new(Vec::new());

impl Representation {
    pub(super) fn named(name: &str) -> Result<Self> {
        match Self::find(name, &lock(&REGISTERED)) {
            Some(found) => Ok(found),
            None => fail!(ERR_UNSUPPORTED_DATAREP, "no data representation is called {name:?}"),
        }
    }

    fn find(name: &str, registered: &[Arc<Registered>]) -> Option<Self> {
        let registered = registered.iter().cloned().map(Self::Registered);
        let mut all =
            [Self::Native, Self::Internal, Self::External32].into_iter().chain(registered);
        all.find(|known| known.name().eq_ignore_ascii_case(name))
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Native => "native",
            Self::Internal => "internal",
            Self::External32 => "external32",
            Self::Registered(registered) => &registered.name,
        }
    }

    pub(super) fn is_native(&self) -> bool {
        matches!(self, Self::Native | Self::Internal)
    }

    /// The bytes that `value` takes in the file.
    pub(super) fn size(&self, value: &Value) -> Result<usize> {
        match self {
            Self::Native | Self::Internal => Ok(value.size()),
            Self::External32 => Ok(value.external_size()),
            Self::Registered(registered) => registered.extent(value.handle),
        }
    }

    /// How `datatype` lies in the file.
    pub(super) fn layout(&self, datatype: &Description) -> Result<Datatype> {
        if self.is_native() {
            return Ok(datatype.layout().clone());
        }
        datatype.scaled(&|value| self.size(value))
    }
}

/// A representation of the program's.
pub(super) struct Registered {
    name: String,
    read: Callback,
    write: Callback,
    extent: Callback,
    state: Address,
    /// Whether its conversions take an `MPI_Count`.
    is_large: bool,
    /// What `extent` has answered.
    extents: Mutex<Vec<(DatatypeHandle, usize)>>,
}

type Conversion<N> =
    unsafe extern "C" fn(Address, Raw<DatatypeHandle>, N, *mut u8, i64, Address) -> i32;
type Extent = unsafe extern "C" fn(Raw<DatatypeHandle>, *mut i64, Address) -> i32;

impl Registered {
    fn extent(&self, handle: DatatypeHandle) -> Result<usize> {
        if let Some(&(_, known)) = lock(&self.extents).iter().find(|known| known.0 == handle) {
            return Ok(known);
        }
        let mut extent = 0;
        // SAFETY: the type that the callback was declared with, and the state that came with it.
        let code = unsafe {
            self.extent
                .cast::<Extent>()
                .map(|ask| ask(Raw::new(handle), &raw mut extent, self.state))
        };
        self.check("extent", code.unwrap_or(ERR_ARG))?;
        if extent <= 0 {
            let name = self.name.clone();
            fail!(
                ERR_CONVERSION,
                "the extent function of {name:?} gave {extent} bytes for a value"
            );
        }
        lock(&self.extents).push((handle, extent as usize));
        Ok(extent as usize)
    }

    fn check(&self, function: &str, code: i32) -> Result<()> {
        if code != SUCCESS {
            fail!(ERR_CONVERSION, "the {function} function of {:?} returned {code}", self.name);
        }
        Ok(())
    }

    fn conversion(&self, direction: Direction) -> Callback {
        if direction == Direction::Read { self.read } else { self.write }
    }

    /// Without a function, values move that way as they are.
    pub(super) fn converts(&self, direction: Direction) -> bool {
        self.conversion(direction).address() != 0
    }

    /// Converts `count` values of the program's buffer, from number `position` on.
    ///
    /// # Safety
    /// The buffer has those values, and `stored` is as long as they are in the file.
    pub(super) unsafe fn convert(
        &self,
        direction: Direction,
        (data, datatype): (Address, DatatypeHandle),
        (position, count): (usize, usize),
        stored: &mut [u8],
    ) -> Result<()> {
        let (function, stored, position) =
            (self.conversion(direction), stored.as_mut_ptr(), position as i64);
        // SAFETY: the type that the callback was declared with; the caller vouches for the rest.
        // Data is staged in pieces, so the count fits an `int`.
        let code = unsafe {
            match self.is_large {
                true => function.cast::<Conversion<i64>>().map(|convert| {
                    convert(data, Raw::new(datatype), count as i64, stored, position, self.state)
                }),
                false => function.cast::<Conversion<i32>>().map(|convert| {
                    convert(data, Raw::new(datatype), count as i32, stored, position, self.state)
                }),
            }
        };
        self.check("conversion", code.unwrap_or(ERR_ARG))
    }
}

pub(crate) fn register(
    name: Text,
    read: Callback,
    write: Callback,
    extent: Callback,
    state: Address,
    is_large: bool,
) -> Result<()> {
    let name = name.get()?.into_owned();
    if !(1..MAX_DATAREP_STRING as usize).contains(&name.len()) {
        fail!(
            ERR_ARG,
            "the name {name:?} is empty, or not shorter than {MAX_DATAREP_STRING} bytes"
        );
    }
    if extent.address() == 0 {
        fail!(ERR_ARG, "the extent function is null");
    }
    let mut registered = lock(&REGISTERED);
    if Representation::find(&name, &registered).is_some() {
        fail!(ERR_DUP_DATAREP, "there is already a data representation called {name:?}");
    }
    let extents = Mutex::default();
    registered.push(Arc::new(Registered { name, read, write, extent, state, is_large, extents }));
    Ok(())
}
