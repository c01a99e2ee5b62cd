//! What a run measured, and its stored form.

use super::{Case, Contender, Plan, links::Links, testbed::Samples};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fs::File, io::Read, path::Path, time::SystemTime};

const FORMAT: &str = "weft-bench";
/// Every later release reads this one. Adding a field does not change it.
const VERSION: u32 = 1;
const LARGEST_FILE: u64 = 256 << 20;
/// With fewer passes than this, their spread says too little about the noise.
pub(super) const ENOUGH_PASSES: usize = 3;
/// A row is noisy if its passes spread over more percent than this.
const NOISY: f64 = 20.0;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Test {
    /// Half a round trip
    Latency,
    /// One way, in windows of up to 64 messages
    Bandwidth,
    /// Both ways at once
    Bidirectional,
    /// Messages a second, one way
    Rate,
    /// The time per message, with many receives posted and scattered tags
    Depth,
    /// How much of a transfer hides behind computing
    Overlap,
}

impl Test {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Latency => "µs",
            Self::Bandwidth | Self::Bidirectional => "GB/s",
            Self::Rate => "M messages/s",
            Self::Depth => "ns a message",
            Self::Overlap => "%",
        }
    }

    pub(super) fn lower_is_better(self) -> bool {
        matches!(self, Self::Latency | Self::Depth)
    }

    /// Whether it matters which rank leads.
    pub(super) fn has_direction(self) -> bool {
        !matches!(self, Self::Latency | Self::Bidirectional)
    }

    pub(super) fn size_label(self, size: usize) -> String {
        if self == Self::Depth {
            format!("{size} posted")
        } else {
            weft_conf::format_size(size as u64)
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Results {
    format: String,
    version: u32,
    pub weft: String,
    /// Seconds since 1970.
    time: u64,
    pub machine: Machine,
    /// Empty unless a launcher started them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Member>,
    pub transports: Vec<Transport>,
    /// The figures of two ranks.
    pub rows: Vec<Row>,
    /// Those of more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub links: Option<Links>,
}

/// Where a rank ran.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Member {
    /// From 0. Names do not tell hosts apart, since containers may share one.
    pub host_number: usize,
    #[serde(flatten)]
    pub machine: Machine,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Machine {
    pub host: String,
    cpu: String,
    cores: usize,
    kernel: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Transport {
    pub name: String,
    /// None for a built-in, or for several transports together.
    pub file: Option<String>,
    /// Every parameter's value.
    pub config: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    pub transport: String,
    pub test: Test,
    pub size: usize,
    pub unit: String,
    pub median: f64,
    /// 99 in 100 samples were this good or better.
    pub p99: f64,
    /// Each pass's median, whose spread is the noise.
    pub passes: Vec<f64>,
}

/// The value that `share` of the samples do not exceed. There must be some.
pub(crate) fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

impl Row {
    /// `passes` holds the samples of each.
    pub(super) fn new(transport: &str, case: Case, passes: &[Vec<f64>]) -> Self {
        let all = passes.concat();
        Self {
            transport: transport.to_owned(),
            test: case.test,
            size: case.size,
            unit: case.test.unit().to_owned(),
            median: quantile(&all, 0.5),
            p99: quantile(&all, if case.test.lower_is_better() { 0.99 } else { 0.01 }),
            passes: passes.iter().map(|samples| quantile(samples, 0.5)).collect(),
        }
    }

    /// The lowest pass and the highest.
    pub(super) fn range(&self) -> (f64, f64) {
        (quantile(&self.passes, 0.0), quantile(&self.passes, 1.0))
    }

    /// How far those lie apart, in percent of the median. One pass has no spread.
    pub(super) fn spread(&self) -> Option<f64> {
        let (low, high) = (self.passes.len() > 1).then(|| self.range())?;
        // Overlap is a percentage already, and often 0.
        let is_absolute = self.test == Test::Overlap || self.median == 0.0;
        Some(if is_absolute { high - low } else { 100.0 * (high - low) / self.median })
    }

    pub(super) fn is_noisy(&self) -> bool {
        self.spread().is_some_and(|spread| spread > NOISY)
    }
}

impl Machine {
    /// With all its cores, though a launcher has bound this process to one.
    pub(super) fn whole() -> Self {
        // SAFETY: it takes no pointer, and any name is allowed.
        let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        Self { cores: online.try_into().unwrap_or(0), ..Self::this() }
    }

    pub(super) fn this() -> Self {
        let system = rustix::system::uname();
        let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpus
            .lines()
            .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
        Self {
            host: system.nodename().to_string_lossy().into_owned(),
            cpu: model
                .map_or_else(|| system.machine().to_string_lossy().into_owned(), str::to_owned),
            cores: std::thread::available_parallelism().map_or(0, usize::from),
            kernel: system.release().to_string_lossy().into_owned(),
        }
    }
}

impl std::fmt::Display for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, cpu, cores, kernel } = self;
        let noun = if *cores == 1 { "core" } else { "cores" };
        write!(f, "{host}: {cores} {noun} of {cpu}, Linux {kernel}")
    }
}

impl Transport {
    fn of(contender: &Contender) -> Result<Self> {
        let loaded = weft_pml::tools::load(&contender.flags.sources(), &[])?;
        let used = || loaded.plugins.iter().filter(|plugin| plugin.component.is_some());
        let components = used().filter_map(|plugin| plugin.component.as_ref()?.as_ref().ok());
        let settings =
            loaded.parameters.iter().chain(components.flat_map(|component| component.parameters()));
        Ok(Self {
            name: contender.name.clone(),
            file: used()
                .filter(|_| used().count() == 1)
                .find_map(|plugin| Some(plugin.file.as_ref()?.to_string_lossy().into_owned())),
            config: settings
                .filter_map(|setting| {
                    Some((setting.param.key.clone(), setting.value.as_ref()?.to_string()))
                })
                .collect(),
        })
    }
}

/// Seconds since 1970, as a date and a time.
fn date(seconds: u64) -> String {
    // SAFETY: zeroes are a valid `tm`, and both pointers are to live values of the right types.
    let time = unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::gmtime_r(&(seconds as _), &mut time);
        time
    };
    let (year, month, day) = (time.tm_year + 1900, time.tm_mon + 1, time.tm_mday);
    format!("{year}-{month:02}-{day:02} {:02}:{:02} UTC", time.tm_hour, time.tm_min)
}

impl Results {
    /// With no figures yet.
    pub(super) fn new(contenders: &[Contender], ranks: &[Member]) -> Result<Self> {
        Ok(Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            weft: env!("CARGO_PKG_VERSION").to_owned(),
            time: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
            machine: ranks.first().map_or_else(Machine::this, |rank| rank.machine.clone()),
            ranks: ranks.to_vec(),
            transports: contenders.iter().map(Transport::of).collect::<Result<_>>()?,
            rows: Vec::new(),
            links: None,
        })
    }

    pub(super) fn add_rows(&mut self, plan: &Plan, samples: &Samples) {
        for (position, &case) in plan.cases.iter().enumerate() {
            for (transport, by_case) in self.transports.iter().zip(samples) {
                self.rows.push(Row::new(&transport.name, case, &by_case[position]));
            }
        }
    }

    /// Every row, with its two ranks if there were more.
    pub(super) fn all_rows(&self) -> impl Iterator<Item = (Option<(u32, u32)>, &Row)> {
        let links = self.links.iter().flat_map(|links| &links.rows);
        (self.rows.iter().map(|row| (None, row)))
            .chain(links.map(|link| (Some((link.from, link.to)), &link.row)))
    }

    /// Where the ranks ran, worded to follow "on".
    pub(super) fn place(&self) -> String {
        let hosts = self.ranks.iter().map(|rank| rank.host_number + 1).max().unwrap_or(1);
        match &self.ranks[..] {
            _ if hosts == 1 => self.machine.to_string(),
            [first, second] => format!("two hosts ({}; {})", first.machine, second.machine),
            _ => format!("{hosts} hosts"),
        }
    }

    /// Who measured, where and when.
    pub(super) fn summary(&self) -> String {
        let ranks = match self.ranks.len() {
            0 | 2 => "Two".to_owned(),
            ranks => ranks.to_string(),
        };
        format!("{ranks} ranks on {}, {}", self.place(), date(self.time))
    }

    /// Why the figures may not be trusted, if there is cause.
    pub(super) fn noise_warning(&self) -> Option<String> {
        let rows = || self.all_rows().map(|(_, row)| row);
        let (noisy, all) = (rows().filter(|row| row.is_noisy()).count(), rows().count());
        if noisy > 0 {
            return Some(format!(
                "noise in {noisy} of {all} figures, marked *: their passes spread over more than \
                 {NOISY}%. Raise --time, or measure on idle hosts with a core for each rank."
            ));
        }
        (rows().any(|row| row.passes.len() < ENOUGH_PASSES))
            .then(|| format!("with fewer than {ENOUGH_PASSES} passes, noise may go unnoticed."))
    }

    pub(super) fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Label {
            format: String,
            version: u32,
        }
        let parse = || {
            let mut text = String::new();
            File::open(path)?.take(LARGEST_FILE + 1).read_to_string(&mut text)?;
            ensure!(text.len() as u64 <= LARGEST_FILE, "it is larger than 256 MiB");
            let text = text.trim_start_matches('\u{feff}');
            let Label { format, version } = serde_json::from_str(text)?;
            ensure!(format == FORMAT, "its format is {format:?}");
            ensure!(
                version <= VERSION,
                "it has version {version}, from a later Weft; this one reads up to {VERSION}"
            );
            Ok(serde_json::from_str(text)?)
        };
        parse().with_context(|| {
            format!("cannot read {} as a result of `weft bench --json`", path.display())
        })
    }

    /// The rows of each test, which stand together.
    pub(super) fn by_test(&self) -> impl Iterator<Item = (Test, &[Row])> {
        self.rows.chunk_by(|one, other| one.test == other.test).map(|rows| (rows[0].test, rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/bench-v1.json");

    #[test]
    fn a_file_of_version_1_opens_whole() {
        let stored: serde_json::Value =
            serde_json::from_slice(&std::fs::read(VERSION_1).unwrap()).unwrap();
        let read = Results::read(VERSION_1.as_ref()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), stored);
    }

    #[test]
    fn the_page_and_the_table_give_the_date_and_the_spread_and_warn_of_noise() {
        let mut results = Results::read(VERSION_1.as_ref()).unwrap();
        results.time = 1_709_251_140;
        let mut shown = |passes: &[f64]| {
            results.rows.iter_mut().for_each(|row| row.passes = vec![1.0; passes.len()]);
            results.rows[1].passes = passes.to_vec();
            [super::super::page::html(&results).unwrap(), super::super::table::text(&results)]
        };
        for text in shown(&[1.0, 0.95, 1.07]) {
            assert!(text.contains("2024-02-29 23:59 UTC") && text.contains("12%"), "{text}");
            assert!(!text.contains("Warning"), "{text}");
        }
        for text in shown(&[1.0, 0.9, 1.5]) {
            assert!(text.contains("*60%") && text.contains("noise in 1 of 2 figures"), "{text}");
        }
        for text in shown(&[1.0]) {
            assert!(text.contains("fewer than 3 passes"), "{text}");
        }
    }
}
