//! Sorts the words of a command line, or of a `-configfile`, into flags and programs.

use super::{
    flags::{self, Effect, Flag},
    line::Line,
};
use crate::run::{JobOptions, LONE_COLON};
use anyhow::{Context, Result, bail, ensure};
use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
    str::FromStr,
};

pub(super) enum Item {
    Flag(Given),
    /// An option of `weft run`, as that spells it.
    Own(Vec<OsString>),
    /// A program and its arguments. The flags since the last one are its own.
    Program(Vec<OsString>),
    Help,
    Version,
}

/// A flag as it was given.
pub(super) struct Given {
    flag: &'static Flag,
    /// The file and the line, if it is from a file.
    place: String,
    spelling: String,
    pub(super) values: Vec<OsString>,
}

impl Given {
    pub(super) fn apply(&self, line: &mut Line) -> Result<()> {
        let result = match self.flag.effect {
            Effect::Does(_, action) => action(line, self),
            Effect::PassedTo(launcher) => line.pass_on(launcher, self.flag.name(), &self.values),
            _ => Ok(()),
        };
        let values = || self.values.join(OsStr::new(" "));
        result.with_context(|| format!("{}{} {}", self.place, self.spelling, values().display()))
    }

    pub(super) fn text(&self, index: usize) -> Result<&str> {
        self.values[index].to_str().context("it is not UTF-8")
    }

    /// The first value, as the type that the flag needs.
    pub(super) fn value<T: FromStr<Err: Into<anyhow::Error>>>(&self) -> Result<T> {
        self.text(0)?.parse().map_err(Into::into)
    }
}

pub(super) fn read(words: impl Iterator<Item = OsString>) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    read_line(words, "", &mut items)?;
    Ok(items)
}

/// `place` begins each error, and is empty on the command line.
fn read_line(
    words: impl Iterator<Item = OsString>,
    place: &str,
    items: &mut Vec<Item>,
) -> Result<()> {
    let mut words = words.peekable();
    while let Some(word) = words.next() {
        if word == "--" {
            ensure!(words.peek().is_some(), "{place}no program follows `--`");
            items.push(Item::Program(words.by_ref().collect()));
        } else if word.as_bytes().starts_with(b"-") {
            let item = read_flag(&word, place, &mut words)?;
            match &item {
                Item::Flag(given) if matches!(given.flag.effect, Effect::Includes(_)) => {
                    ensure!(place.is_empty(), "{place}one such file cannot name another");
                    read_file(given.values[0].as_ref(), items)?;
                }
                // Nothing after these matters.
                Item::Help | Item::Version => {
                    items.push(item);
                    break;
                }
                _ => items.push(item),
            }
        } else {
            ensure!(word != ":", "{place}{LONE_COLON}");
            let arguments = std::iter::from_fn(|| words.next_if(|word| word != ":"));
            items.push(Item::Program([word].into_iter().chain(arguments).collect()));
            ensure!(words.next().is_none() || words.peek().is_some(), "{place}{LONE_COLON}");
        }
    }
    Ok(())
}

/// Each line is a command line, quoted as for a shell, though nothing in it is expanded.
fn read_file(path: &Path, items: &mut Vec<Item>) -> Result<()> {
    let (text, mut whole) = (weft_conf::read_stream(path)?, String::new());
    for (number, line) in (1..).zip(text.lines().chain([""])) {
        if let Some(start) = line.trim_end().strip_suffix('\\')
            && !line.trim_start().starts_with('#')
        {
            whole += start;
            continue;
        }
        let place = format!("{}:{number}: ", path.display());
        let words = shlex::split(&(std::mem::take(&mut whole) + line));
        let words = words.with_context(|| format!("{place}a quote is not closed"))?;
        read_line(words.into_iter().map(OsString::from), &place, items)?;
    }
    Ok(())
}

/// One dash is as good as two, and a value may follow `=`, or follow `-n` directly.
fn read_flag(word: &OsStr, place: &str, rest: &mut impl Iterator<Item = OsString>) -> Result<Item> {
    let (spelling, mut attached) = match split_assignment(word) {
        Some((spelling, value)) => (spelling.to_string_lossy(), Some(value)),
        None => (word.to_string_lossy(), None),
    };
    let mut name = spelling.trim_start_matches('-');
    if let Some(count) = name.strip_prefix('n').filter(|count| count.parse::<u32>().is_ok()) {
        (name, attached) = ("n", Some(count.as_ref()));
    }
    let mut value = || {
        let value = attached.take().map(OsString::from).or_else(|| rest.next());
        value.with_context(|| format!("{place}{spelling} needs a value"))
    };
    let item = match flags::find(name) {
        Some(Flag { effect: Effect::Refused(why), .. }) => bail!("{place}{spelling}: {why}"),
        Some(flag) => {
            let mut values = Vec::new();
            while values.len() < flag.arity() {
                let value = value()?;
                match split_assignment(&value).filter(|_| flag.arity() - values.len() == 2) {
                    Some((name, value)) => values.extend([name.into(), value.into()]),
                    None => values.push(value),
                }
            }
            Item::Flag(Given { flag, place: place.into(), spelling: spelling.to_string(), values })
        }
        None if ["h", "help"].contains(&name) => Item::Help,
        None if ["V", "version", "info"].contains(&name) => Item::Version,
        None => match own_options().find(|option| option.get_long() == Some(name)) {
            Some(option) if option.get_action().takes_values() => {
                Item::Own(vec![format!("--{name}").into(), value()?])
            }
            Some(_) => Item::Own(vec![format!("--{name}").into()]),
            None => {
                let hint =
                    weft_conf::misspelling_of(name, flags::names()).filter(|_| name.len() > 3);
                let hint = hint.map_or("see --help".into(), |it| format!("did you mean -{it}?"));
                bail!("{place}unknown option {spelling}; {hint}")
            }
        },
    };
    ensure!(attached.is_none(), "{place}{spelling} takes no value");
    Ok(item)
}

/// The options of `weft run` whose names the table does not have.
pub(super) fn own_options() -> impl Iterator<Item = clap::Arg> {
    let command = <JobOptions as clap::Args>::augment_args(clap::Command::new("run"));
    let options = Vec::from_iter(command.get_arguments().cloned());
    options
        .into_iter()
        .filter(|option| option.get_long().is_some_and(|it| flags::find(it).is_none()))
}

/// Splits `NAME=VALUE`.
pub(super) fn split_assignment(word: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = word.as_bytes();
    let at = bytes.iter().position(|&byte| byte == b'=')?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}
