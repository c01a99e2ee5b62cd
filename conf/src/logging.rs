//! Weft's own logger, set by `WEFT_LOG`: a level, and levels for parts, as in `info,tcp=trace`.
//!
//! `env_filter` would take `warning`, or a misspelt level, for the name of a part.

use crate::fold;
use log::{LevelFilter, Log, Metadata, Record};
use std::{
    io::Write,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub(crate) const VARIABLE: &str = "WEFT_LOG";

static FILTER: OnceLock<Filter> = OnceLock::new();
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
static RANK: OnceLock<u32> = OnceLock::new();

/// Sends Weft's log to standard error, unless the program already has a logger. Warnings and
/// errors are shown by default. Call it again once the rank is known.
pub fn init_logging(rank: Option<u32>) {
    if let Some(rank) = rank {
        RANK.get_or_init(|| rank);
    }
    // A malformed variable is reported by `Sources::read`.
    let filter = FILTER.get_or_init(|| {
        Filter::parse(&std::env::var(VARIABLE).unwrap_or_default()).unwrap_or(Filter::WARNINGS)
    });
    if log::set_logger(filter).is_ok() {
        IS_INSTALLED.store(true, Relaxed);
        log::set_max_level(filter.parts.iter().map(|part| part.1).fold(filter.level, Ord::max));
    }
}

/// Whether the process logs through Weft's logger, and not through one of the program's.
pub fn has_own_logger() -> bool {
    IS_INSTALLED.load(Relaxed)
}

pub(crate) struct Filter {
    level: LevelFilter,
    parts: Vec<(String, LevelFilter)>,
}

impl Filter {
    const WARNINGS: Self = Self { level: LevelFilter::Warn, parts: Vec::new() };

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let level = |word: &str| match fold(word).as_str() {
            "warning" => Ok(LevelFilter::Warn),
            other => other.parse().map_err(|_| {
                format!("unknown level {word:?}; use off, error, warn, info, debug or trace")
            }),
        };
        let mut filter = Self::WARNINGS;
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            match item.split_once('=') {
                Some((part, word)) => filter.parts.push((fold(part), level(word)?)),
                None => filter.level = level(item)?,
            }
        }
        Ok(filter)
    }
}

/// The part of Weft that a target such as `weft_pml::loader` or `weft::tcp` belongs to.
fn part(target: &str) -> Option<&str> {
    let rest = target.strip_prefix("weft")?.trim_start_matches(['_', ':']);
    rest.split("::").next()
}

impl Log for Filter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        part(metadata.target()).is_some_and(|part| {
            let own = self.parts.iter().rev().find(|(name, _)| name == part);
            metadata.level() <= own.map_or(self.level, |(_, level)| *level)
        })
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let rank = RANK.get().map(|rank| format!("[{rank}]")).unwrap_or_default();
            let level = record.level().as_str().to_lowercase();
            let part = part(record.target()).unwrap_or_default();
            // One write, so that the lines of several ranks do not mix.
            let line = format!("weft{rank} {level} {part}: {}\n", record.args());
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use log::Level;

    fn shows(filter: &str, target: &str, level: Level) -> bool {
        let metadata = Metadata::builder().target(target).level(level).build();
        Filter::parse(filter).unwrap().enabled(&metadata)
    }

    #[test]
    fn warnings_are_shown_by_default() {
        assert!(shows("", "weft_pml::loader", Level::Warn));
        assert!(!shows("", "weft_pml::loader", Level::Info));
    }

    #[test]
    fn every_spelling_of_a_filter_gives_each_part_its_level() {
        use LevelFilter::{Debug, Error, Info, Off, Trace, Warn};
        for (filter, pml, my_net) in [
            ("off", Off, Off),
            (" Error ", Error, Error),
            ("WARNING", Warn, Warn),
            ("trace,info", Info, Info),
            ("pml=debug", Debug, Warn),
            ("error,PML=Debug", Debug, Error),
            ("pml=warning,trace", Warn, Trace),
            ("pml=trace,pml=warn", Warn, Warn),
            (", My-Net = info ,", Warn, Info),
            ("my=trace", Warn, Warn),
        ] {
            for (target, most) in [("weft_pml::loader", pml), ("weft::my_net", my_net)] {
                for level in Level::iter() {
                    assert_eq!(shows(filter, target, level), level <= most, "{filter}: {target}");
                }
            }
        }
    }

    #[test]
    fn a_word_that_is_no_level_is_refused() {
        for filter in ["verbose", "tcp", "tcp=", "tcp=loud", "3"] {
            assert!(Filter::parse(filter).is_err(), "{filter}");
        }
    }

    #[test]
    fn the_log_of_other_crates_is_left_alone() {
        assert!(!shows("trace", "solver", Level::Error));
    }
}
