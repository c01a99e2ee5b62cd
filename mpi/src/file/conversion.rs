//! Converts a program's buffer to or from a file's representation, a piece at a time.

use weft_io::{Codec, Data, Direction};
use weft_pml::Datatype;

use super::{error::shared, representation::Representation};
use crate::{
    abi::{DatatypeHandle, constants::ERR_CONVERSION},
    argument::Address,
    datatype::{
        self, Retained,
        stored::{Description, Value, Values},
    },
    error::{Result, fail},
};

/// Checks a buffer, and gives it as the bytes that it is in `representation`.
pub(super) fn data(
    representation: Representation,
    direction: Direction,
    base: Address,
    count: i64,
    handle: DatatypeHandle,
) -> Result<Data> {
    let datatype = datatype::of_elements(count, handle)?;
    let count = datatype.count(base, count)?;
    if representation.is_native() || count == 0 {
        // SAFETY: the program's promise, which lasts until the call or its request has ended.
        return Ok(unsafe { Data::native(direction, base.0, count, &datatype.layout) }?);
    }
    let description = Description::of(&datatype);
    let len = representation.layout(&description)?.packed_len(count)?;
    let converter = Converter {
        representation,
        direction,
        base,
        count,
        handle: Retained::new(handle)?,
        layout: datatype.layout.clone(),
        values: description.values(count),
        unfinished: None,
        done: Tally::default(),
        native: Vec::new(),
    };
    Ok(Data::converted(direction, len, Box::new(converter)))
}

/// An amount of data.
#[derive(Clone, Copy, Default)]
struct Tally {
    values: usize,
    /// Their bytes in memory, and in the file.
    native: usize,
    stored: usize,
}

struct Converter {
    representation: Representation,
    direction: Direction,
    base: Address,
    count: usize,
    handle: Retained,
    layout: Datatype,
    values: Values,
    /// What is left of the latest run of values.
    unfinished: Option<(Value, usize)>,
    done: Tally,
    native: Vec<u8>,
}

impl Converter {
    /// The next values of one type: as many as `fit`, which is given the size of one in the file.
    fn next(&mut self, fit: impl FnOnce(usize) -> usize) -> Result<Option<(Value, Tally)>> {
        let Some((value, left)) = self.unfinished.take().or_else(|| self.values.next()) else {
            return Ok(None);
        };
        let size = self.representation.size(&value)?;
        let values = fit(size).min(left);
        self.unfinished = (values < left).then(|| (value.clone(), left - values));
        let tally = Tally { values, native: values * value.size(), stored: values * size };
        Ok((values > 0).then_some((value, tally)))
    }

    /// Converts the values that [`Self::next`] gave. `stored` has their length in the file.
    fn convert(&mut self, value: &Value, tally: Tally, stored: &mut [u8]) -> Result<()> {
        let (base, count, done) = (self.base, self.count, self.done);
        let is_read = self.direction == Direction::Read;
        // SAFETY: the program's promise covers its elements, and those of a read are writable.
        let (pack, unpack) = unsafe {
            (
                |out: &mut [u8]| self.layout.pack(base.0, count, done.native, out),
                |from: &[u8]| self.layout.unpack(base.0, count, done.native, from),
            )
        };
        match &self.representation {
            Representation::Registered(registered) if registered.converts(self.direction) => {
                let (buffer, values) = ((base, self.handle.handle()), (done.values, tally.values));
                // SAFETY: they are among the buffer's values, and `stored` has their length.
                unsafe { registered.convert(self.direction, buffer, values, stored) }?;
            }
            Representation::External32 => {
                self.native.resize(tally.native, 0);
                if is_read {
                    value.import(&mut self.native, stored);
                    unpack(&self.native);
                } else {
                    pack(&mut self.native);
                    value.export(&mut self.native, stored);
                }
            }
            other if tally.native != tally.stored => {
                fail!(
                    ERR_CONVERSION,
                    "{:?} changes a value's size, but has no function for that",
                    other.name()
                )
            }
            _ if is_read => unpack(stored),
            _ => pack(stored),
        }
        self.done.values += tally.values;
        self.done.native += tally.native;
        Ok(())
    }
}

impl Codec for Converter {
    fn encode(&mut self, bytes: &mut Vec<u8>, wanted: usize) -> weft_io::Result<()> {
        let goal = bytes.len() + wanted;
        while let Some((value, tally)) =
            shared(self.next(|size| goal.saturating_sub(bytes.len()).div_ceil(size)))?
        {
            let start = bytes.len();
            bytes.resize(start + tally.stored, 0);
            shared(self.convert(&value, tally, &mut bytes[start..]))?;
        }
        Ok(())
    }

    fn decode(&mut self, bytes: &mut [u8]) -> weft_io::Result<usize> {
        let mut used = 0;
        while let Some((value, tally)) = shared(self.next(|size| (bytes.len() - used) / size))? {
            shared(self.convert(&value, tally, &mut bytes[used..][..tally.stored]))?;
            used += tally.stored;
        }
        Ok(used)
    }

    fn moved(&self) -> usize {
        self.done.native
    }
}
