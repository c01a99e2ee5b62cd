//! A file's view, in the program's terms.

use weft_io::View;

use super::{error::shared, hints, object, representation::Representation};
use crate::{
    abi::{DatatypeHandle, FileHandle, InfoHandle, constants::*},
    argument::{Out, OutCount, Text, TextOut},
    datatype::{self, stored::Description},
    error::{Result, fail},
    registry::lock,
};

/// What the program gave for a view.
#[derive(Clone)]
pub(super) struct Types {
    etype: Description,
    filetype: Description,
    pub(super) representation: Representation,
}

impl Types {
    pub(super) fn bytes() -> Result<Self> {
        let byte = Description::committed(BYTE)?;
        Ok(Self { etype: byte.clone(), filetype: byte, representation: Representation::Native })
    }

    /// `current` is the offset of the shared pointer, if the file is sequential.
    fn view(&self, displacement: i64, current: Option<u64>) -> Result<View> {
        let displacement = match (displacement, current) {
            (DISPLACEMENT_CURRENT, Some(current)) => current,
            (_, Some(_)) => fail!(ERR_ARG, "a sequential file needs MPI_DISPLACEMENT_CURRENT"),
            (0.., None) => displacement as u64,
            (DISPLACEMENT_CURRENT, None) => {
                fail!(ERR_ARG, "MPI_DISPLACEMENT_CURRENT needs a sequential file")
            }
            _ => fail!(ERR_ARG, "the displacement {displacement} is negative"),
        };
        let layout = |datatype| self.representation.layout(datatype);
        Ok(View::new(displacement, &layout(&self.etype)?, layout(&self.filetype)?)?)
    }
}

pub(crate) fn set(
    handle: FileHandle,
    displacement: i64,
    etype: DatatypeHandle,
    filetype: DatatypeHandle,
    representation: Text,
    info: InfoHandle,
) -> Result<()> {
    let (open, mut given) = (object(handle)?, None);
    let mut make = |current| {
        open.split.check_idle()?;
        let types = given.insert(Types {
            etype: Description::committed(etype)?,
            filetype: Description::committed(filetype)?,
            representation: Representation::named(&representation.get()?)?,
        });
        Ok((types.view(displacement, current)?, hints(info)?))
    };
    open.file.set_view(|current| shared(make(current)))?;
    *lock(&open.types) = given.expect("the view was made of them");
    Ok(())
}

pub(crate) fn get(
    handle: FileHandle,
    displacement: Out<i64>,
    etype: Out<DatatypeHandle>,
    filetype: Out<DatatypeHandle>,
    representation: TextOut,
) -> Result<()> {
    let open = object(handle)?;
    let types = lock(&open.types).clone();
    representation.write(types.representation.name(), MAX_DATAREP_STRING)?;
    displacement.set(open.file.view().displacement() as i64);
    etype.set(types.etype.handle()?);
    filetype.give(types.filetype.handle()?)
}

pub(crate) fn type_extent(
    handle: FileHandle,
    datatype: DatatypeHandle,
    out: OutCount,
) -> Result<()> {
    let representation = lock(&object(handle)?.types).representation.clone();
    out.give(representation.layout(&Description::of(&*datatype::get(datatype)?))?.extent() as i64)
}
