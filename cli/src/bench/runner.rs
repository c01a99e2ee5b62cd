//! Starts the measuring jobs, each contender in turn.

use super::{Disturbed, Plan, worker};
use crate::{config::Flags, launch::Job};
use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use std::{
    io::Write,
    sync::{Arc, mpsc},
    time::Duration,
};
use weft_conf::Sources;
use weft_pml::tools::{self, Directory, Module};

/// A job may take this much longer than its plan before it counts as hung.
const SLACK: Duration = Duration::from_secs(120);
/// The machine counts as loaded once one job has been disturbed this often in a row.
const ATTEMPTS: u32 = 5;

/// A configuration to measure.
pub(crate) struct Contender {
    pub name: String,
    pub sources: Sources,
}

/// Samples by contender, case and pass.
pub(crate) type Samples = Vec<Vec<Vec<Vec<f64>>>>;

/// The modules that a job on this machine would have.
pub(crate) fn open_modules(sources: &Sources) -> Result<Vec<Module>> {
    Ok(tools::open(&tools::load(sources, &[])?, &Arc::new(Directory::alone()))?.modules)
}

impl Contender {
    /// One for each of `named`, or else for each selected transport that opens.
    pub(crate) fn choose(named: &[String], flags: &Flags) -> Result<Vec<Self>> {
        let sources = flags.sources();
        let mut named = named.to_vec();
        if named.is_empty() {
            let loaded = tools::load(&sources, &[])?;
            for module in open_modules(&sources)? {
                let file = loaded
                    .plugins
                    .iter()
                    .find(|plugin| plugin.name == module.transport)
                    .and_then(|plugin| plugin.file.as_ref());
                named.push(
                    file.map_or(module.transport.clone(), |file| {
                        file.to_string_lossy().into_owned()
                    }),
                );
            }
            named.dedup();
            ensure!(!named.is_empty(), "no transport opens here; `weft info` says why");
        }
        let mut contenders: Vec<Self> = Vec::new();
        for selector in named {
            // A JSON list is a TOML one too, and keeps any name whole.
            let sources =
                sources.clone().set(format!("transports={}", serde_json::json!([selector])));
            let modules =
                open_modules(&sources).with_context(|| format!("cannot measure {selector:?}"))?;
            let transport = &modules
                .first()
                .with_context(|| format!("{selector:?} selects no transport"))?
                .transport;
            let names = (1..).map(|copy| {
                if copy == 1 { transport.clone() } else { format!("{transport} #{copy}") }
            });
            let name = names
                .into_iter()
                .find(|name| contenders.iter().all(|other| other.name != *name))
                .unwrap_or_default();
            contenders.push(Self { name, sources });
        }
        Ok(contenders)
    }
}

/// Takes the worker's output, and moves the bar on at each line.
struct Progress(ProgressBar, mpsc::Sender<Vec<u8>>);

impl Write for Progress {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.inc(bytes.iter().filter(|&&byte| byte == b'\n').count() as u64);
        self.1.send(bytes.to_vec()).map(|()| bytes.len()).map_err(std::io::Error::other)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Interleaves the contenders, so that the machine's moods fall on all of them alike.
pub(crate) fn measure(contenders: &[Contender], plan: &Plan, passes: u32) -> Result<Samples> {
    let style = ProgressStyle::with_template("{bar:40} {percent:>3}% {eta:>4}  {wide_msg}")?;
    let bar = ProgressBar::new((contenders.len() * plan.cases.len()) as u64 * u64::from(passes))
        .with_style(style);
    let mut samples: Samples = vec![vec![Vec::new(); plan.cases.len()]; contenders.len()];
    for pass in 1..=passes {
        for (contender, by_case) in contenders.iter().zip(&mut samples) {
            bar.set_message(format!("pass {pass} of {passes}: {}", contender.name));
            let measured = run_undisturbed(contender, plan, &bar)
                .with_context(|| format!("measuring {} failed", contender.name));
            for (by_pass, samples) in
                by_case.iter_mut().zip(measured.inspect_err(|_| bar.finish_and_clear())?)
            {
                by_pass.push(samples);
            }
        }
    }
    bar.finish_and_clear();
    Ok(samples)
}

/// Repeats a job that other work disturbed, since even an idle machine has bursts of it.
fn run_undisturbed(contender: &Contender, plan: &Plan, bar: &ProgressBar) -> Result<Vec<Vec<f64>>> {
    let position = bar.position();
    for _ in 1..ATTEMPTS {
        match run_once(contender, plan, bar) {
            Err(error) if error.is::<Disturbed>() => bar.set_position(position),
            other => return other,
        }
    }
    run_once(contender, plan, bar)
}

fn run_once(contender: &Contender, plan: &Plan, bar: &ProgressBar) -> Result<Vec<Vec<f64>>> {
    let mut job = Job::of_weft(2, &["bench", "worker", &serde_json::to_string(plan)?])?;
    job.sources = contender.sources.clone();
    job.capture = true;
    job.timeout = Some(plan.time.saturating_mul(4 * plan.cases.len() as u32).saturating_add(SLACK));
    let (sender, output) = mpsc::channel();
    let outcome = job.run_into(Some(Box::new(Progress(bar.clone(), sender))))?;
    let output: Vec<u8> = output.try_iter().flatten().collect();
    let lines = String::from_utf8_lossy(&output);
    if let Some(report) = lines.lines().find_map(|line| line.strip_prefix(worker::DISTURBED)) {
        return Err(serde_json::from_str::<Disturbed>(report)?.into());
    }
    let said = String::from_utf8_lossy(&outcome.stderr);
    if outcome.timed_out || !outcome.failures.is_empty() {
        bail!("{}{}", if outcome.timed_out { "the job hung\n" } else { "" }, said.trim_end());
    }
    bar.suspend(|| eprint!("{said}"));
    // A plugin may print too.
    let lines = lines.lines().filter_map(|line| line.strip_prefix(worker::SAMPLES));
    let samples: Vec<Vec<f64>> = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
    ensure!(samples.len() == plan.cases.len(), "the job ended before its last test");
    Ok(samples)
}
