//! Reads Open MPI's MCA files, and their values as Open MPI does.

use std::{collections::BTreeMap, path::Path};
use weft_conf::{Origin, fold};

/// Open MPI's settings: per name, its line and its value. A variable is named `-x NAME`.
pub(super) type Mca = BTreeMap<String, (usize, String)>;

/// Reads `name = value` lines, and the `--mca` and `-x` options of a tuning file. The last wins.
pub(super) fn parse(path: &Path, text: &str) -> weft_conf::Result<Mca> {
    let error = |line, message| Origin::Line(path.into(), line).error(message);
    let (mut mca, mut open_comment) = (Mca::new(), None);
    for (number, line) in (1..).zip(text.lines()) {
        let line = without_comments(line, number, &mut open_comment);
        let pairs = if line.is_empty() || line.starts_with('-') {
            options(line)
                .ok_or_else(|| error(number, "expected `--mca name value` or `-x NAME`"))?
        } else {
            let pair = line.split_once('=');
            let (name, value) = pair.ok_or_else(|| error(number, "expected `name = value`"))?;
            vec![(setting_name(name), value.trim().trim_matches(['"', '\'']))]
        };
        mca.extend(pairs.into_iter().map(|(name, value)| (name, (number, value.trim().into()))));
    }
    open_comment.map_or(Ok(mca), |line| Err(error(line, "this `/*` has no `*/`")))
}

/// `/*` and `//` begin a comment only before a setting, since a value may be a path or a pattern.
/// `open` is the line on which an unfinished comment began.
fn without_comments<'a>(mut line: &'a str, number: usize, open: &mut Option<usize>) -> &'a str {
    loop {
        if open.is_some() {
            let Some((_, after)) = line.split_once("*/") else { return "" };
            (line, *open) = (after, None);
        }
        line = line.trim();
        match line.strip_prefix("/*") {
            Some(inside) => (line, *open) = (inside, Some(number)),
            None if line.starts_with("//") => return "",
            None => return line.split('#').next().unwrap_or_default().trim_end(),
        }
    }
}

fn options(mut line: &str) -> Option<Vec<(String, &str)>> {
    let mut pairs = Vec::new();
    while let Some(option) = next_word(&mut line) {
        let name = next_word(&mut line)?;
        pairs.push(match option.to_lowercase().as_str() {
            "--mca" | "-mca" => (setting_name(name), next_word(&mut line)?),
            "--x" | "-x" => {
                let (name, value) = name.split_once('=').unwrap_or((name, ""));
                (format!("-x {name}"), value)
            }
            _ => return None,
        });
    }
    Some(pairs)
}

/// Takes the text up to the next space outside quotes.
fn next_word<'a>(line: &mut &'a str) -> Option<&'a str> {
    let mut quote = None;
    let ends_word = |c: char| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if open == c => quote = None,
            _ => {}
        }
        quote.is_none() && c.is_whitespace()
    };
    let text = line.trim_start();
    let (word, rest) = text.split_once(ends_word).unwrap_or((text, ""));
    *line = rest;
    (!word.is_empty()).then(|| word.trim_matches(['"', '\'']))
}

/// `vader` is the old name of `sm`.
pub(super) fn setting_name(name: &str) -> String {
    fold(name).replace("btl_vader_", "btl_sm_")
}

/// The items of a list. Open MPI splits at commas alone, but no item can hold a space.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// A number as C writes it, with `k`, `m` or `g` after it. `64KB` is binary too.
pub(super) fn number(text: &str) -> Result<u64, String> {
    let lower = text.to_lowercase();
    let (digits, radix) = match lower.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (&*lower, if lower.starts_with('0') { 8 } else { 10 }),
    };
    let end = digits.find(|c: char| !c.is_digit(radix)).unwrap_or(digits.len());
    let worth = match &digits[end..] {
        "" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let count = u64::from_str_radix(&digits[..end], radix).ok();
    let number = count.zip(worth).and_then(|(count, worth)| count.checked_mul(worth));
    number.ok_or_else(|| format!("Open MPI takes a number such as 65536 or 64k, not {text:?}"))
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match fold(text).as_str() {
        "true" | "t" | "enabled" | "yes" | "y" => Ok(true),
        "false" | "f" | "disabled" | "no" | "n" => Ok(false),
        other => (other.parse::<i64>().map(|number| number != 0))
            .map_err(|_| format!("Open MPI takes 0 or 1, not {text:?}")),
    }
}

/// The components that a framework, such as `btl`, may use.
#[derive(Default)]
pub(super) struct Components {
    /// It may use all but `names`.
    pub excludes: bool,
    pub names: Vec<String>,
}

impl Components {
    /// One leading `^` negates the whole list.
    pub(super) fn parse(list: &str) -> Result<Self, String> {
        let excludes = list.starts_with('^');
        if list.contains('^') && !excludes {
            return Err("Open MPI refuses a `^` that does not begin the list".into());
        }
        Ok(Self { excludes, names: items(&list.replace('^', "")).map(fold).collect() })
    }

    pub(super) fn allows(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|it| it == name) != self.excludes
    }

    /// Whether it asks for some of `names`, and for nothing else.
    pub(super) fn is_only(&self, names: &[&str]) -> bool {
        let among = |name: &String| names.contains(&name.as_str());
        !self.excludes && !self.names.is_empty() && self.names.iter().all(among)
    }
}
