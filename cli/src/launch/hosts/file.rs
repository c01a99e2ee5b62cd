//! Host files: Hydra's `HOST:4`, Open MPI's `HOST slots=4`, and PBS's line for each slot.

use super::{Entry, count};
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;

pub(super) fn parse(path: &Path, text: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default();
        entries.extend(entry(line).with_context(|| format!("{}:{number}", path.display()))?);
    }
    ensure!(!entries.is_empty(), "{}: it names no host", path.display());
    Ok(entries)
}

fn entry(line: &str) -> Result<Option<Entry>> {
    let line = ["=", ":"].iter().fold(line.to_owned(), |line, sign| {
        Vec::from_iter(line.split(sign).map(str::trim)).join(sign)
    });
    let mut words = line.split_whitespace();
    let Some(host) = words.next() else { return Ok(None) };
    let (mut entry, mut slots) = (Entry::parse(host)?, None);
    if entry.name != host {
        slots = Some(entry.slots);
    }
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or(("", word));
        match weft_conf::fold(key).as_str() {
            "slots" | "cpu" | "count" => {
                ensure!(slots.replace(count(value)?).is_none(), "the slots are given twice");
            }
            "max_slots" | "slots_max" => entry.max_slots = Some(count(value)?),
            "binding" => bail!("one binding holds for all hosts: give it with -bind-to"),
            "ifhn" => bail!("choose the network with transport.tcp.interfaces, and not {key}"),
            "user" | "username" | "port" => bail!("set the {key} in ssh's configuration"),
            _ => bail!("a line is HOST, HOST:N or HOST slots=N, and has no {word:?}"),
        }
    }
    entry.slots = slots.or(entry.max_slots).unwrap_or(1);
    ensure!(entry.max_slots.is_none_or(|most| most >= entry.slots), "max_slots is below slots");
    Ok(Some(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_launchers_form_gives_the_slots() {
        let text =
            "# all\n\na\n b:4 # four\nc\tSlots = 2 max-slots=3\nd max_slots=5\nfd00::1\ne : 6";
        let entries = parse("hosts".as_ref(), text).unwrap();
        let read: Vec<_> = entries.iter().map(|it| (&*it.name, it.slots)).collect();
        assert_eq!(read, [("a", 1), ("b", 4), ("c", 2), ("d", 5), ("fd00::1", 1), ("e", 6)]);
        assert_eq!(entries[2].max_slots, Some(3));
    }

    #[test]
    fn an_error_names_the_line_and_the_cause() {
        for (line, cause) in [
            ("a:0", "slots, not \"0\""),
            ("a slots=many", "slots, not \"many\""),
            ("a 4", "has no \"4\""),
            ("a:2 slots=3", "twice"),
            ("a slots=3 max_slots=2", "below slots"),
            ("a binding=core", "-bind-to"),
            ("me@a", "names a user"),
            ("-oProxyCommand", "not a host's name"),
            ("a;b", "not a host's name"),
        ] {
            let error = parse("hosts".as_ref(), &format!("first\n\n{line}")).unwrap_err();
            let error = format!("{error:#}");
            assert!(error.starts_with("hosts:3: ") && error.contains(cause), "{error}");
        }
    }
}
