//! The PML's own parameters.

use super::Rules;
use std::{path::PathBuf, time::Duration};
use weft_conf::{Kind, Layers, Param, Setting};

const MILLISECOND: i64 = 1_000_000;
const DAY: i64 = 86_400_000 * MILLISECOND;

/// When a thread of Weft's own makes progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgressThread {
    /// While the program computes.
    Auto,
    /// Whenever no thread of the program's does.
    Always,
    /// Only for futures.
    Never,
}

/// The values of the `[pml]` and `[collective]` sections.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The most memory held for the payloads of unexpected messages.
    pub unexpected_limit: usize,
    /// The transport matches messages, in place of the PML.
    pub native_matching: bool,
    /// When a thread makes progress.
    pub progress_thread: ProgressThread,
    /// How long a silent peer has before it counts as failed.
    pub peer_timeout: Duration,
    /// How long a wait polls before it starts to yield.
    pub spin: Duration,
    /// How long a wait polls and yields before it sleeps.
    pub sleep_after: Duration,
    /// The ranks of a host map each other's parts of allocated windows.
    pub share_windows: bool,
    /// `weft inspect` gets answers.
    pub inspect: bool,
    /// Each rank prints its routes as it starts.
    pub explain: bool,
    /// Where the job's report goes, if it writes one.
    pub report: Option<PathBuf>,
    pub(crate) algorithms: Rules,
}

impl Settings {
    pub(super) fn resolve(layers: &Layers) -> weft_conf::Result<(Self, Vec<Setting>)> {
        let mut all = Vec::new();
        let mut get = |name: &str, kind, default: &str, range, help: &str| {
            let param = Param::new(format!("pml.{name}"), kind, help).default(default).range(range);
            layers.resolve(param).inspect(|setting| all.push(setting.clone()))
        };
        let number = |setting: Setting| setting.number().unwrap_or_default() as u64;
        let time = |setting| Duration::from_nanos(number(setting));
        let settings = Self {
            unexpected_limit: number(get(
                "unexpected_limit",
                Kind::Size,
                "64 MiB",
                0..=1 << 46,
                "The most memory that a rank holds for messages that it has not asked for yet.",
            )?) as usize,
            native_matching: get(
                "matching",
                Kind::Choice(&["pml", "native"]),
                "pml",
                0..=0,
                "Who matches messages: Weft, or a transport that can. All ranks must agree.",
            )?
            .items()
                == ["native"],
            progress_thread: match get(
                "progress_thread",
                Kind::BoolOrAuto,
                "auto",
                0..=1,
                "A thread moves messages: while the program computes (auto), always, or never.",
            )?
            .number()
            {
                None => ProgressThread::Auto,
                Some(0) => ProgressThread::Never,
                Some(_) => ProgressThread::Always,
            },
            peer_timeout: time(get(
                "peer_timeout",
                Kind::Duration,
                "10 s",
                100 * MILLISECOND..=DAY,
                "A dead peer is reported within this time; its links are tried for a quarter of it.",
            )?),
            spin: time(get(
                "spin",
                Kind::Duration,
                "20 us",
                0..=DAY,
                "How long a wait polls before it starts to yield the core.",
            )?),
            sleep_after: time(get(
                "sleep_after",
                Kind::Duration,
                "2 ms",
                0..=DAY,
                "How long a wait polls and yields before it sleeps.",
            )?),
            share_windows: number(get(
                "share_windows",
                Kind::Bool,
                "true",
                0..=1,
                "Reach allocated windows on this host by loads and stores, not through the transport.",
            )?) != 0,
            inspect: number(get(
                "inspect",
                Kind::Bool,
                "true",
                0..=1,
                "Answer `weft inspect`, for the job's owner only.",
            )?) != 0,
            explain: number(get(
                "explain",
                Kind::Bool,
                "false",
                0..=1,
                "Print each rank's routes and the collectives' algorithms as the job starts.",
            )?) != 0,
            report: get(
                "report",
                Kind::Path,
                "",
                0..=0,
                "As the job ends, write a report of its traffic to PATH.json and PATH.html.",
            )?
            .items()
            .iter()
            .find(|path| !path.is_empty())
            .map(PathBuf::from),
            algorithms: Rules::resolve(layers, &mut all)?,
        };
        Ok((settings, all))
    }
}
