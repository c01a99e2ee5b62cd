//! Declared parameters and their typed values.

use crate::{fold, format_duration, format_size, parse_duration, parse_size};
use std::{fmt, ops::RangeInclusive};

/// What a parameter holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// True or false.
    Bool,
    /// True, false, or the word `auto`.
    BoolOrAuto,
    /// A whole number.
    Integer,
    /// A number of bytes.
    Size,
    /// A time.
    Duration,
    /// Any text.
    Text,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// Texts: an array, or one text with commas.
    List,
    /// A list whose items colons may also separate, as in `PATH`.
    Paths,
    /// A file or a folder, or nothing. Written in a file, it starts at that file's folder.
    Path,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "boolean",
            Self::BoolOrAuto => "auto|true|false",
            Self::Integer => "integer",
            Self::Size => "size",
            Self::Duration => "time",
            Self::Text => "text",
            Self::Path => "path",
            Self::Choice(words) => return f.write_str(&words.join("|")),
            Self::List | Self::Paths => "list",
        })
    }
}

/// A checked value. It displays as TOML that reads back the same.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// True or false.
    Bool(bool),
    /// A whole number.
    Integer(i64),
    /// Bytes.
    Size(u64),
    /// Nanoseconds.
    Duration(u64),
    /// A text or a choice.
    Text(String),
    /// A list.
    List(Vec<String>),
}

impl Value {
    /// A boolean (0 or 1), a number, bytes or nanoseconds.
    pub fn number(&self) -> Option<i64> {
        match *self {
            Self::Bool(flag) => Some(flag.into()),
            Self::Integer(number) => Some(number),
            Self::Size(amount) | Self::Duration(amount) => amount.try_into().ok(),
            Self::Text(_) | Self::List(_) => None,
        }
    }

    /// A list's items, or a text as the only item.
    pub fn items(&self) -> &[String] {
        match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::List(items) => items,
            _ => &[],
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => flag.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Size(bytes) => write!(f, "\"{}\"", format_size(*bytes)),
            Self::Duration(time) => write!(f, "\"{}\"", format_duration(*time)),
            Self::Text(text) => toml::Value::from(text.as_str()).fmt(f),
            Self::List(items) => toml::Value::from(items.clone()).fmt(f),
        }
    }
}

/// A value as it was written, before its parameter gives it a type.
#[derive(Clone, Debug)]
pub(crate) enum Written {
    One(String),
    Many(Vec<String>),
}

impl Written {
    /// Reads a variable or a flag, where a value copied from a file keeps its TOML form.
    pub(crate) fn from_text(text: &str) -> Self {
        let text = text.trim();
        let quoted = text.starts_with(['[', '"', '\'']).then(|| toml::de::DeValue::parse(text));
        let value = quoted.and_then(|parsed| crate::file::written(parsed.ok()?.get_ref()));
        value.unwrap_or_else(|| Self::One(text.to_owned()))
    }
}

/// A declared parameter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Param {
    /// Its full name, such as `transport.tcp.interfaces`.
    pub key: String,
    /// What it holds.
    pub kind: Kind,
    /// Its default, as a user would write it. Without one it may stay unset.
    pub default: Option<String>,
    /// The bounds of a number, size or time.
    pub range: RangeInclusive<i64>,
    /// One sentence for people.
    pub help: String,
}

impl Param {
    /// A parameter with no default. A number may be any from 0 up.
    pub fn new(key: impl Into<String>, kind: Kind, help: impl Into<String>) -> Self {
        Self { key: key.into(), kind, default: None, range: 0..=i64::MAX, help: help.into() }
    }

    /// Gives it a default, as a user would write it.
    pub fn default(self, default: impl Into<String>) -> Self {
        Self { default: Some(default.into()), ..self }
    }

    /// Bounds a number, size or time.
    pub fn range(self, range: RangeInclusive<i64>) -> Self {
        Self { range, ..self }
    }

    /// The environment variable that sets it.
    pub fn variable(&self) -> String {
        crate::names::variable_for(&self.key)
    }

    /// Checks `text` as a value, or says what the parameter takes instead.
    pub fn check(&self, text: &str) -> Result<Value, String> {
        self.parse(&Written::from_text(text))
    }

    pub(crate) fn parse(&self, written: &Written) -> Result<Value, String> {
        let refuse =
            |wanted: &str, found: &str| format!("{:?} takes {wanted}, not {found}", self.key);
        let texts = match written {
            Written::One(text) => std::slice::from_ref(text),
            Written::Many(items) => items,
        };
        if let Some(text) = texts.iter().find(|text| text.contains(['\0', '\u{fffd}'])) {
            return Err(refuse("UTF-8 text with no NUL", &format!("{text:?}")));
        }
        let text = match (self.kind, written) {
            (Kind::List, _) => return Ok(split(texts, &[','])),
            (Kind::Paths, _) => return Ok(split(texts, &[',', ':'])),
            (_, Written::Many(_)) => return Err(refuse("one value", "a list")),
            (_, Written::One(text)) => text.trim(),
        };
        let value = self.scalar(text).map_err(|wanted| refuse(&wanted, &format!("{text:?}")))?;
        let bound: fn(i64) -> String = match value {
            Value::Integer(_) => |number| number.to_string(),
            Value::Size(_) => |bytes| format_size(bytes as u64),
            Value::Duration(_) => |time| format_duration(time as u64),
            _ => return Ok(value),
        };
        let (&least, &most) = (self.range.start(), self.range.end());
        match value.number() {
            Some(number) if self.range.contains(&number) => Ok(value),
            Some(number) if number < least => {
                Err(refuse(&format!("at least {}", bound(least)), text))
            }
            _ => Err(refuse(&format!("at most {}", bound(most)), text)),
        }
    }

    fn scalar(&self, text: &str) -> Result<Value, String> {
        let value = match self.kind {
            Kind::Bool => parse_bool(text).ok_or("true or false"),
            Kind::BoolOrAuto if fold(text) == "auto" => Ok(Value::Text("auto".into())),
            Kind::BoolOrAuto => parse_bool(text).ok_or("auto, true or false"),
            Kind::Integer => text.parse().map(Value::Integer).or(Err("a whole number")),
            Kind::Size => parse_size(text).map(Value::Size).ok_or("a size such as \"64 KiB\""),
            Kind::Duration => parse_duration(text)
                .map(Value::Duration)
                .ok_or("a time with a unit, such as \"2 s\""),
            Kind::Choice(words) => {
                let word = words.iter().find(|word| **word == fold(text));
                return word
                    .map(|&word| Value::Text(word.into()))
                    .ok_or_else(|| words.join(" or "));
            }
            Kind::Path if parse_bool(text).is_some() => Err("a path, or nothing"),
            Kind::Text | Kind::List | Kind::Paths | Kind::Path => Ok(Value::Text(text.to_owned())),
        };
        value.map_err(String::from)
    }
}

fn parse_bool(text: &str) -> Option<Value> {
    match fold(text).as_str() {
        "true" | "yes" | "on" | "1" => Some(Value::Bool(true)),
        "false" | "no" | "off" | "0" => Some(Value::Bool(false)),
        _ => None,
    }
}

fn split(texts: &[String], separators: &[char]) -> Value {
    let items = texts.iter().flat_map(|text| text.split(separators)).map(str::trim);
    Value::List(items.filter(|item| !item.is_empty()).map(String::from).collect())
}
