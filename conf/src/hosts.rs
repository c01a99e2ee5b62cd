//! The patterns of `[hosts."..."]` sections: `login1,gpu*,node[01-16,20],rack?-a`.

enum Piece {
    Char(char),
    AnyChar,
    AnyRun,
    /// Inclusive ranges, each with the width that its numbers are padded to.
    Numbers(Vec<(u64, u64, usize)>),
}

/// Whether `pattern` takes in `host`, by its full name or by the part before the first dot.
pub(crate) fn matches(pattern: &str, host: &str) -> Result<bool, String> {
    let full: Vec<char> = host.to_lowercase().chars().collect();
    let short = full.split(|&c| c == '.').next().unwrap_or_default();
    Ok(parse(pattern)?.iter().any(|pieces| fits(pieces, &full) || fits(pieces, short)))
}

fn parse(pattern: &str) -> Result<Vec<Vec<Piece>>, String> {
    let pattern = pattern.to_lowercase();
    let (mut done, mut pieces) = (Vec::new(), Vec::new());
    let mut rest = pattern.chars();
    while let Some(next) = rest.next() {
        match next {
            ',' => done.push(std::mem::take(&mut pieces)),
            // A space separates names as a comma does, but not a name from its numbers.
            ' ' if rest.as_str().starts_with([' ', '[']) => {}
            ' ' => done.push(std::mem::take(&mut pieces)),
            '*' => pieces.push(Piece::AnyRun),
            '?' => pieces.push(Piece::AnyChar),
            '[' => {
                let (inside, after) = rest.as_str().split_once(']').ok_or("a `[` has no `]`")?;
                let ranges: Option<_> = inside.split(',').map(range).collect();
                pieces.push(Piece::Numbers(ranges.ok_or("brackets hold numbers: [01-16,20]")?));
                rest = after.chars();
            }
            c if c.is_alphanumeric() || "-_.".contains(c) => pieces.push(Piece::Char(c)),
            c => return Err(format!("a host's name has no {c:?}")),
        }
    }
    done.push(pieces);
    if done.iter().all(Vec::is_empty) { Err("it is empty".into()) } else { Ok(done) }
}

fn range(text: &str) -> Option<(u64, u64, usize)> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let (low, high) = (low.trim(), high.trim());
    Some((low.parse().ok()?, high.parse().ok()?, low.len())).filter(|(low, high, _)| low <= high)
}

/// Tracks every position that the pieces so far can end at, so no pattern backtracks.
fn fits(pieces: &[Piece], name: &[char]) -> bool {
    let mut ends = vec![0];
    for piece in pieces {
        let takes = |end: usize| ends.iter().any(|&at| at <= end && piece.is(&name[at..end]));
        ends = (0..=name.len()).filter(|&end| takes(end)).collect();
    }
    ends.contains(&name.len())
}

impl Piece {
    fn is(&self, text: &[char]) -> bool {
        match self {
            Self::Char(c) => text == [*c],
            Self::AnyChar => text.len() == 1,
            Self::AnyRun => true,
            Self::Numbers(ranges) => {
                let text = String::from_iter(text);
                text.parse::<u64>().is_ok_and(|number| {
                    ranges.iter().any(|&(low, high, width)| {
                        (low..=high).contains(&number) && text == format!("{number:0width$}")
                    })
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_take_in_the_hosts_that_they_name_and_no_others() {
        for (pattern, inside, outside) in [
            ("gpu*", "GPU12.example.org", "mygpu1"),
            ("*.lab.example.org", "a.lab.example.org", "a.example.org"),
            ("login1, login?b", "login2b", "login2"),
            ("login1 n[1-2] gpu*", "gpu1", "login1n1gpu"),
            ("node [1-2]", "node2", "node"),
            ("node[01-16,20]", "node20", "node17"),
            ("node[01-16]", "node07", "node7"),
            ("n[8-12]x", "n10x", "n1x"),
        ] {
            assert_eq!(matches(pattern, inside), Ok(true), "{pattern}");
            assert_eq!(matches(pattern, outside), Ok(false), "{pattern}");
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for pattern in ["", "node[1-", "node[a-c]", "node[9-1]", "^gpu", "a|b"] {
            assert!(matches(pattern, "node1").is_err(), "{pattern}");
        }
    }
}
