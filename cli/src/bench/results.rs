//! What a run measured, and its stored form.

use super::{Contender, Plan, runner::Samples};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fs::File, io::Read, path::Path, time::SystemTime};

const FORMAT: &str = "weft-bench";
/// Every later release reads this one. Adding a field does not change it.
const VERSION: u32 = 1;
const LARGEST_FILE: u64 = 64 << 20;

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
    pub transports: Vec<Transport>,
    pub rows: Vec<Row>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Machine {
    host: String,
    cpu: String,
    cores: usize,
    kernel: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Transport {
    pub name: String,
    /// None for a built-in.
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

impl Machine {
    fn this() -> Self {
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
        write!(f, "{}: {} cores of {}, Linux {}", self.host, self.cores, self.cpu, self.kernel)
    }
}

impl Transport {
    fn of(contender: &Contender) -> Result<Self> {
        let loaded = weft_pml::tools::load(&contender.sources, &[])?;
        let used = || loaded.plugins.iter().filter(|plugin| plugin.component.is_some());
        let components = used().filter_map(|plugin| plugin.component.as_ref()?.as_ref().ok());
        let settings =
            loaded.parameters.iter().chain(components.flat_map(|component| component.parameters()));
        Ok(Self {
            name: contender.name.clone(),
            file: used()
                .find_map(|plugin| Some(plugin.file.as_ref()?.to_string_lossy().into_owned())),
            config: settings
                .filter_map(|setting| {
                    Some((setting.param.key.clone(), setting.value.as_ref()?.to_string()))
                })
                .collect(),
        })
    }
}

impl Results {
    pub(super) fn new(contenders: &[Contender], plan: &Plan, samples: &Samples) -> Result<Self> {
        let mut rows = Vec::new();
        for (position, case) in plan.cases.iter().enumerate() {
            for (contender, by_case) in contenders.iter().zip(samples) {
                let (passes, all) = (&by_case[position], by_case[position].concat());
                rows.push(Row {
                    transport: contender.name.clone(),
                    test: case.test,
                    size: case.size,
                    unit: case.test.unit().to_owned(),
                    median: quantile(&all, 0.5),
                    p99: quantile(&all, if case.test.lower_is_better() { 0.99 } else { 0.01 }),
                    passes: passes.iter().map(|samples| quantile(samples, 0.5)).collect(),
                });
            }
        }
        Ok(Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            weft: env!("CARGO_PKG_VERSION").to_owned(),
            time: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
            machine: Machine::this(),
            transports: contenders.iter().map(Transport::of).collect::<Result<_>>()?,
            rows,
        })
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
            ensure!(text.len() as u64 <= LARGEST_FILE, "it is larger than 64 MiB");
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
