//! Reads a TOML file into assignments, each with its line.

use crate::{
    Origin, Result, fold, hosts,
    layers::{Assignment, MAX_NAME, Scope},
    param::Written,
};
use std::{collections::HashMap, fs, io::Read, path::Path};
use toml::de::{DeTable, DeValue};

const MAX_FILE: u64 = 1 << 20;

/// Reads a configuration file of at most 1 MiB, with LF line ends and no byte order mark. Bytes
/// that are not UTF-8 become U+FFFD, which is harmless in a comment and refused in a value.
pub fn read_text(path: &Path) -> Result<String> {
    // Every rank reads the file for itself, and would wait for ever on a pipe.
    if fs::metadata(path).is_ok_and(|it| !it.is_file()) && path != Path::new("/dev/null") {
        return Err(Origin::File(path.to_owned()).error("cannot read it: it is not a regular file"));
    }
    read_stream(path)
}

/// As [`read_text`], for a file that is read only once, and so may be a pipe.
pub fn read_stream(path: &Path) -> Result<String> {
    let origin = Origin::File(path.to_owned());
    let unreadable = |error| origin.error(format_args!("cannot read it: {error}"));
    let mut bytes = Vec::new();
    let file = fs::File::open(path).map_err(unreadable)?;
    file.take(MAX_FILE + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(origin.error("it is larger than the limit of 1 MiB"));
    }
    if bytes.contains(&0) {
        return Err(origin.error("it is UTF-16 or not text at all; save it as UTF-8"));
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The assignments of a file, weakest first: those for every host, then those for some hosts.
pub(crate) fn parse(path: &Path, text: &str, host: &str) -> Result<Vec<Assignment>> {
    let newlines = text.match_indices('\n').map(|(at, _)| at).collect();
    let mut reader = Reader { path, host, newlines, found: Vec::new() };
    let lowered;
    let table = match DeTable::parse(text) {
        Ok(table) => table,
        Err(_) => {
            lowered = lower_booleans(text);
            DeTable::parse(&lowered).map_err(|error| {
                let at = error.span().map_or(0, |span| span.start);
                let line = text.lines().nth(reader.line(at) - 1).unwrap_or_default();
                // Escaped, so that a pasted no-break space or curly quote shows.
                let shown: String = line.chars().take(80).map(visible).collect();
                reader.origin(at).error(format!("malformed TOML: {}, in: {shown}", error.message()))
            })?
        }
    };
    reader.section(table.get_ref(), Scope::EveryHost)?;
    Ok(reader.found)
}

fn visible(c: char) -> String {
    if c == ' ' || c.is_ascii_graphic() { c.into() } else { c.escape_default().collect() }
}

/// TOML refuses `True` and `FALSE`. Lowering just the words that it stumbles on moves no line.
fn lower_booleans(text: &str) -> String {
    let mut lowered = text.to_owned();
    for span in DeTable::parse_recoverable(text).1.iter().filter_map(toml::de::Error::span) {
        if let Some(word) = lowered.get_mut(span)
            && ["true", "false"].iter().any(|known| word.eq_ignore_ascii_case(known))
        {
            word.make_ascii_lowercase();
        }
    }
    lowered
}

struct Reader<'a> {
    path: &'a Path,
    host: &'a str,
    newlines: Vec<usize>,
    found: Vec<Assignment>,
}

/// A key with its place in the text, and its value.
type Entry<'a, 'i> = (usize, String, &'a DeValue<'i>);

impl Reader<'_> {
    fn line(&self, offset: usize) -> usize {
        self.newlines.partition_point(|&at| at < offset) + 1
    }

    fn origin(&self, offset: usize) -> Origin {
        Origin::Line(self.path.to_owned(), self.line(offset))
    }

    /// The table's entries in the order of the text.
    fn entries<'a, 'i>(&self, table: &'a DeTable<'i>) -> Result<Vec<Entry<'a, 'i>>> {
        let mut entries = Vec::new();
        for (key, value) in table {
            if key.get_ref().len() > MAX_NAME {
                let message = format!("a name is longer than the limit of {MAX_NAME} bytes");
                return Err(self.origin(key.span().start).error(message));
            }
            entries.push((key.span().start, key.get_ref().to_string(), value.get_ref()));
        }
        entries.sort_by_key(|entry| entry.0);
        Ok(entries)
    }

    fn section(&mut self, table: &DeTable<'_>, scope: Scope) -> Result<()> {
        let (for_hosts, own): (Vec<_>, Vec<_>) = (self.entries(table)?.into_iter())
            .partition(|(_, key, _)| scope == Scope::EveryHost && fold(key) == "hosts");
        let mut seen = HashMap::new();
        for (at, key, value) in own {
            self.assign((at, fold(&key), value), scope, &mut seen)?;
        }
        for (at, _, value) in for_hosts {
            let wanted = "a section for some hosts begins like [hosts.\"gpu*\"]";
            let patterns = value.as_table().ok_or_else(|| self.origin(at).error(wanted))?;
            for (at, pattern, value) in self.entries(patterns)? {
                let origin = self.origin(at);
                let here = hosts::matches(&pattern, self.host).map_err(|why| {
                    origin.error(format_args!("bad host pattern {pattern:?}: {why}"))
                })?;
                let table = value.as_table().ok_or_else(|| origin.error(wanted))?;
                self.section(table, if here { Scope::ThisHost } else { Scope::OtherHosts })?;
            }
        }
        Ok(())
    }

    fn assign(
        &mut self,
        (at, key, value): Entry<'_, '_>,
        scope: Scope,
        seen: &mut HashMap<String, Origin>,
    ) -> Result<()> {
        let origin = self.origin(at);
        if key.len() > MAX_NAME {
            return Err(origin.error(format!("a key is longer than the limit of {MAX_NAME} bytes")));
        }
        if let DeValue::Table(table) = value {
            return self.entries(table)?.into_iter().try_for_each(|(at, name, value)| {
                self.assign((at, format!("{key}.{}", fold(&name)), value), scope, seen)
            });
        }
        let written = written(value).ok_or_else(|| {
            origin.error(format_args!("{key:?} must be a number, a boolean, a text or a flat list"))
        })?;
        if let Some(first) = seen.insert(key.clone(), origin.clone()) {
            return Err(origin.error(format_args!("{key:?} is already set at {first}")));
        }
        self.found.push(Assignment { name: key, written, origin, scope });
        Ok(())
    }
}

pub(crate) fn written(value: &DeValue<'_>) -> Option<Written> {
    match value {
        DeValue::Array(items) => items
            .iter()
            .map(|item| scalar(item.get_ref()))
            .collect::<Option<_>>()
            .map(Written::Many),
        _ => scalar(value).map(Written::One),
    }
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
        }
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
