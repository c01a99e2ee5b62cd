//! The names of the collectives' algorithms, and the `[collective]` section that asks for them.

use std::fmt;
use weft_conf::{Kind, Layers, Param, Setting, fold, format_size, parse_size};

/// A collective that has several algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CollectiveKind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

/// docs/collectives.md says what each does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Bruck,
    Direct,
    Dissemination,
    GatherScatter,
    Knomial,
    MultiLeader,
    Pairwise,
    Pipeline,
    Rabenseifner,
    RecursiveDoubling,
    RecursiveHalving,
    Ring,
    ScatterAllgather,
    Shared,
    TwoLevel,
}

impl CollectiveKind {
    pub(crate) const ALL: [Self; 10] = [
        Self::Barrier,
        Self::Broadcast,
        Self::Reduce,
        Self::Allreduce,
        Self::ReduceScatter,
        Self::Scan,
        Self::Gather,
        Self::Scatter,
        Self::Allgather,
        Self::Alltoall,
    ];

    /// Its key in the section.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Allreduce => "allreduce",
            Self::ReduceScatter => "reduce_scatter",
            Self::Scan => "scan",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Allgather => "allgather",
            Self::Alltoall => "alltoall",
        }
    }

    /// Of two that seem about as fast, the earlier one is chosen: it asks less of the network.
    pub(crate) fn algorithms(self) -> &'static [Algorithm] {
        use Algorithm::*;
        match self {
            Self::Barrier => &[TwoLevel, Knomial, Dissemination, Shared],
            Self::Broadcast => &[TwoLevel, Knomial, Pipeline, ScatterAllgather, Direct, Shared],
            Self::Reduce => &[TwoLevel, Knomial, Pipeline, Rabenseifner, Direct, Shared],
            Self::Allreduce => &[
                TwoLevel,
                MultiLeader,
                Ring,
                Knomial,
                RecursiveDoubling,
                Rabenseifner,
                Direct,
                Shared,
            ],
            Self::ReduceScatter => &[TwoLevel, Ring, Knomial, RecursiveHalving, Direct],
            Self::Scan => &[TwoLevel, Pipeline, RecursiveDoubling, Direct],
            Self::Gather | Self::Scatter => &[Direct, TwoLevel, Knomial],
            Self::Allgather => &[Ring, TwoLevel, Bruck, Direct, Shared],
            Self::Alltoall => &[Direct, Pairwise, TwoLevel, Bruck, GatherScatter, Shared],
        }
    }

    fn choices(self) -> String {
        let mut names: Vec<_> = self.algorithms().iter().map(|it| it.name()).collect();
        names.sort_unstable();
        format!("auto, {}", names.join(", "))
    }
}

impl Algorithm {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bruck => "bruck",
            Self::Direct => "direct",
            Self::Dissemination => "dissemination",
            Self::GatherScatter => "gather_scatter",
            Self::Knomial => "knomial",
            Self::MultiLeader => "multi_leader",
            Self::Pairwise => "pairwise",
            Self::Pipeline => "pipeline",
            Self::Rabenseifner => "rabenseifner",
            Self::RecursiveDoubling => "recursive_doubling",
            Self::RecursiveHalving => "recursive_halving",
            Self::Ring => "ring",
            Self::ScatterAllgather => "scatter_allgather",
            Self::Shared => "shared",
            Self::TwoLevel => "two_level",
        }
    }

    /// The radixes that it can have, if it has one.
    pub(crate) fn radixes(self) -> &'static [u32] {
        match self {
            Self::Pipeline => &[1, 2, 4],
            Self::Bruck
            | Self::Dissemination
            | Self::Knomial
            | Self::Rabenseifner
            | Self::RecursiveDoubling
            | Self::RecursiveHalving
            | Self::ScatterAllgather => &[2, 4, 8, 16, 32, 64],
            _ => &[],
        }
    }
}

/// What to use for calls of up to some length. It displays as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    /// Weft chooses whatever is `None`.
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) radix: Option<u32>,
    pub(crate) up_to: usize,
}

impl Rule {
    pub(crate) const AUTO: Self = Self { algorithm: None, radix: None, up_to: usize::MAX };

    /// Reads `NAME [radix N] [up to SIZE]`, or says what it should have been.
    fn parse(kind: CollectiveKind, text: &str) -> Result<Self, String> {
        const FORM: &str = "a name, which \"radix N\" and then \"up to SIZE\" may follow";
        let text = fold(text);
        let words: Vec<_> = text.split_whitespace().collect();
        let (&name, rest) = words.split_first().ok_or(FORM)?;
        let algorithm = kind.algorithms().iter().copied().find(|it| it.name() == name);
        if algorithm.is_none() && name != "auto" {
            return Err(format!("one of {}", kind.choices()));
        }
        let radixes = match (kind, algorithm) {
            // A prefix passes through every member in turn.
            (CollectiveKind::Scan, Some(Algorithm::Pipeline)) => &[1],
            _ => algorithm.map_or(&[][..], Algorithm::radixes),
        };
        let (radix, rest) = match rest {
            ["radix", ..] if radixes.is_empty() => return Err(format!("no radix for {name}")),
            ["radix", number, rest @ ..] => {
                let radix = number.parse().ok().filter(|radix| radixes.contains(radix));
                (Some(radix.ok_or_else(|| format!("a radix among {radixes:?} for {name}"))?), rest)
            }
            _ => (None, rest),
        };
        let up_to = match rest {
            [] => usize::MAX,
            ["up", "to", size @ ..] => parse_size(&size.join(" "))
                .ok_or("a size such as \"64 KiB\" after \"up to\"")?
                as usize,
            _ => return Err(FORM.into()),
        };
        Ok(Self { algorithm, radix, up_to })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.algorithm.map_or("auto", Algorithm::name))?;
        self.radix.iter().try_for_each(|radix| write!(f, " radix {radix}"))?;
        match self.up_to {
            usize::MAX => Ok(()),
            len => write!(f, " up to {}", format_size(len as u64)),
        }
    }
}

/// The values of the `[collective]` section.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules(Vec<(CollectiveKind, Rule)>);

impl Rules {
    /// Adds the section's parameters to `all`.
    pub(super) fn resolve(layers: &Layers, all: &mut Vec<Setting>) -> weft_conf::Result<Self> {
        let mut rules = Vec::new();
        for kind in CollectiveKind::ALL {
            let key = format!("collective.{}", kind.name());
            let help = format!("Its algorithm: {}. All ranks must agree.", kind.choices());
            let setting = layers.resolve(Param::new(&key, Kind::List, help).default("auto"))?;
            let mut covered = None;
            for text in setting.items() {
                let refuse = |wanted: &str| {
                    setting.origin.error(format_args!("{key:?} takes {wanted}, not {text:?}"))
                };
                let rule = Rule::parse(kind, text).map_err(|wanted| refuse(&wanted))?;
                if covered.replace(rule.up_to) >= Some(rule.up_to) {
                    return Err(refuse("items that each reach further than the one before"));
                }
                rules.extend((rule != Rule::AUTO).then_some((kind, rule)));
            }
            all.push(setting);
        }
        Ok(Self(rules))
    }

    /// Whether every choice is left to Weft.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The rule for a call of `len` bytes.
    #[inline]
    pub(crate) fn of(&self, kind: CollectiveKind, len: usize) -> Rule {
        let applies = |(of, rule): &&(CollectiveKind, Rule)| *of == kind && len <= rule.up_to;
        self.0.iter().find(applies).map_or(Rule::AUTO, |&(_, rule)| rule)
    }

    /// The lengths at which the rule changes.
    pub(crate) fn limits(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(_, rule)| rule.up_to)
    }

    /// Each key that is set, with its value in one spelling, for ranks to compare.
    pub(crate) fn published(&self) -> Vec<(String, String)> {
        let publish = |rules: &[(CollectiveKind, Rule)]| {
            let texts: Vec<_> = rules.iter().map(|(_, rule)| rule.to_string()).collect();
            (rules[0].0.name().to_owned(), texts.join(", "))
        };
        self.0.chunk_by(|a, b| a.0 == b.0).map(publish).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use weft_conf::Sources;

    fn allreduce(value: &str) -> Result<Rules, String> {
        let layers = Sources::new().set(format!("collective.allreduce={value}")).read().unwrap();
        Rules::resolve(&layers, &mut Vec::new()).map_err(|error| error.message)
    }

    #[test]
    fn a_call_gets_the_first_rule_that_reaches_its_length() {
        let rules = allreduce("auto up to 8, Recursive-Doubling radix 4 up to 4k,ring up to 1 MiB");
        let rules = rules.unwrap();
        let at = |len| rules.of(CollectiveKind::Allreduce, len).to_string();
        assert_eq!(at(8), "auto up to 8 B");
        assert_eq!([at(9), at(4096)], ["recursive_doubling radix 4 up to 4 KiB"; 2]);
        assert_eq!([at(4097), at(2 << 20)], ["ring up to 1 MiB", "auto"]);
        assert_eq!(rules.of(CollectiveKind::Reduce, 100), Rule::AUTO);
        assert!(allreduce("auto").unwrap().is_empty() && allreduce("").unwrap().is_empty());
    }

    #[test]
    fn a_bad_rule_is_refused_with_what_would_do() {
        for (value, wanted) in [
            ("bruck", "one of auto, direct, knomial, "),
            ("ring radix 2", "no radix for ring"),
            ("knomial radix 3", "a radix among [2, 4, 8, 16, 32, 64] for knomial"),
            ("knomial radix", "\"radix N\" and then"),
            ("ring up to 4 pages", "a size such as"),
            ("ring 4 KiB", "\"up to SIZE\" may follow"),
            ("ring, knomial", "reach further than the one before, not \"knomial\""),
            ("ring up to 8k, knomial up to 4k", "reach further"),
        ] {
            let message = allreduce(value).unwrap_err();
            assert!(message.contains(wanted), "{value}: {message}");
        }
    }
}
