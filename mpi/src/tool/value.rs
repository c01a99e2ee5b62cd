//! How a parameter's value lies in a tool's buffer.

use weft_conf::{Kind, Param, Value};

use super::pointer;
use crate::{
    abi::{DatatypeHandle, constants::*},
    argument::Address,
    error::{Result, fail},
};

/// The room for a text, with its terminator, unless the present value needs more.
const TEXT_ROOM: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// An `int`, which counts among these words.
    Word(&'static [&'static str]),
    /// An `MPI_Count` of this unit, or `MPI_UNDEFINED` where the transport chooses.
    Number(&'static str),
    /// A C string. Commas separate a list's items.
    Text,
}

impl Format {
    pub(super) fn of(param: &Param) -> Self {
        match param.kind {
            Kind::Bool => Self::Word(&["false", "true"]),
            Kind::BoolOrAuto => Self::Word(&["false", "true", "auto"]),
            Kind::Choice(words) => Self::Word(words),
            Kind::Integer => Self::Number(""),
            Kind::Size => Self::Number("B"),
            Kind::Duration => Self::Number("ns"),
            _ => Self::Text,
        }
    }

    pub(super) fn datatype(self) -> DatatypeHandle {
        match self {
            Self::Word(_) => INT,
            Self::Number(_) => COUNT,
            Self::Text => CHAR,
        }
    }

    /// How many elements a buffer needs.
    pub(super) fn count(self, value: Option<&Value>) -> usize {
        match self {
            Self::Text => TEXT_ROOM.max(text_of(value).len() + 1),
            _ => 1,
        }
    }

    /// Fills a buffer of `count` elements.
    pub(super) fn store(self, value: Option<&Value>, buffer: Address, count: usize) -> Result<()> {
        let (number, text) = (value.and_then(Value::number), text_of(value));
        match self {
            Self::Word(words) => {
                let place =
                    number.or(words.iter().position(|word| *word == text).map(|at| at as i64));
                buffer.out::<i32>("buf")?.give(place.map_or(UNDEFINED, |at| at as i32))
            }
            Self::Number(_) => buffer.out::<i64>("buf")?.give(number.unwrap_or(UNDEFINED.into())),
            Self::Text => {
                let text = &text.as_bytes()[..text.len().min(count - 1)];
                buffer.bytes().slice(text.len() + 1)?.copy_from_slice(&[text, b"\0"].concat());
                Ok(())
            }
        }
    }

    /// What a buffer of `count` elements holds, as a user would write it. `None` is `MPI_UNDEFINED`.
    pub(super) fn load(self, buffer: Address, count: usize) -> Result<Option<String>> {
        match self {
            Self::Word(words) => match pointer::at(words, buffer.out("buf")?.get()) {
                Ok(&word) => Ok(Some(word.into())),
                Err(_) => fail!(T_ERR_INVALID, "the value is not in the enumeration"),
            },
            Self::Number(unit) => {
                let number = buffer.out::<i64>("buf")?.get();
                Ok((number != i64::from(UNDEFINED)).then(|| format!("{number} {unit}")))
            }
            Self::Text => {
                // A string may be shorter than the count, so nothing past its end is read.
                for len in 0..count {
                    if let [text @ .., 0] = buffer.array().slice(len + 1)? {
                        return Ok(Some(String::from_utf8_lossy(text).into_owned()));
                    }
                }
                fail!(T_ERR_INVALID, "the string is longer than the handle's count")
            }
        }
    }
}

/// A parameter's help, with what a tool must know to read its number.
pub(super) fn describe(param: &Param) -> String {
    let unit = match param.kind {
        Kind::Size => " In bytes.",
        Kind::Duration => " In nanoseconds.",
        _ => "",
    };
    let unset = param.default.as_ref().map_or(" MPI_UNDEFINED: the transport's own.", |_| "");
    format!("{}{unit}{unset}", param.help)
}

fn text_of(value: Option<&Value>) -> String {
    value.map_or(&[][..], Value::items).join(",")
}
