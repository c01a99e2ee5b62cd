//! Starts a measuring job of two ranks on this machine.

use super::{Contender, Disturbed, Plan};
use crate::launch::Job;
use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use std::{io::Write, process::ExitCode, sync::mpsc, time::Duration};
use weft_pml::{Rank, Weft};

const SAMPLES: &str = "samples ";
const DISTURBED: &str = "disturbed ";

/// Is a rank of that job. Rank 0 prints a line per case.
pub(super) fn worker(plan: &str) -> Result<ExitCode> {
    let plan: Plan = serde_json::from_str(plan)?;
    let weft = Weft::init()?;
    let ran = plan.run(
        &weft.world(),
        |_| Ok(()),
        |samples| {
            if weft.rank() == Rank(0) {
                println!("{SAMPLES}{}", serde_json::to_string(&samples)?);
            }
            Ok(())
        },
    );
    if let Err(error) = ran {
        println!("{DISTURBED}{}", serde_json::to_string(&error.downcast::<Disturbed>()?)?);
    }
    weft.finalize()?;
    Ok(ExitCode::SUCCESS)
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

/// Gives each case's samples. The job may take `timeout` longer than its cases are allowed.
pub(super) fn run(
    contender: &Contender,
    plan: &Plan,
    timeout: Duration,
    bar: &ProgressBar,
) -> Result<Vec<Vec<f64>>> {
    let mut job = Job::of_weft(2, &["bench", "worker", &serde_json::to_string(plan)?])?;
    job.sources = contender.flags.sources();
    job.capture = true;
    job.timeout =
        Some(plan.cases.iter().fold(timeout, |sum, &it| sum.saturating_add(plan.allowance(it))));
    let (sender, output) = mpsc::channel();
    let outcome = job.run_into(Some(Box::new(Progress(bar.clone(), sender))))?;
    let output: Vec<u8> = output.try_iter().flatten().collect();
    let lines = String::from_utf8_lossy(&output);
    if let Some(report) = lines.lines().find_map(|line| line.strip_prefix(DISTURBED)) {
        return Err(serde_json::from_str::<Disturbed>(report)?.into());
    }
    let said = String::from_utf8_lossy(&outcome.stderr);
    if outcome.timed_out || !outcome.failures.is_empty() {
        bail!(
            "{}{}",
            if outcome.timed_out { "the job did not finish within --timeout\n" } else { "" },
            said.trim_end()
        );
    }
    bar.suspend(|| eprint!("{said}"));
    // A plugin may print too.
    let lines = lines.lines().filter_map(|line| line.strip_prefix(SAMPLES));
    let samples: Vec<Vec<f64>> = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
    ensure!(samples.len() == plan.cases.len(), "the job ended before its last test");
    Ok(samples)
}
