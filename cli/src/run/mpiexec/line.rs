//! What the flags have asked for so far.

use super::words::split_assignment;
use crate::{
    config::McaFlags,
    launch::{Bind, Launcher, MAX_RANKS, Map, Pattern},
    run::{
        Request,
        options::{self, Inherited, JobOptions, ProgramOptions},
        variable,
    },
};
use anyhow::{Context, Result, bail, ensure};
use std::{
    env,
    ffi::{OsStr, OsString},
};

/// The starts of the names of the MCA settings that belong to Open MPI's launcher.
const LAUNCHER_SETTINGS: [&str; 5] = ["plm", "oob_", "ras", "routed", "prte_"];

pub(super) struct Line {
    pub(super) request: Request,
    /// The one whose flags are being read.
    pub(super) program: ProgramOptions,
    mca: McaFlags,
    has_timeout: bool,
}

impl Line {
    pub(super) fn new(job: JobOptions) -> Self {
        let request = Request { job, is_mpiexec: true, ..Request::default() };
        Self {
            request,
            program: ProgramOptions::default(),
            mca: McaFlags::default(),
            has_timeout: false,
        }
    }

    pub(super) fn end_program(&mut self, command: Vec<OsString>) {
        self.request.programs.push(ProgramOptions { command, ..std::mem::take(&mut self.program) });
    }

    /// Adds what the variables of other launchers say, where no flag has spoken.
    pub(super) fn finish(self) -> Result<Request> {
        let Self { mut request, program, mca, has_timeout } = self;
        let first = request.programs.first_mut().context("no program is named; see --help")?;
        ensure!(!program.has_options(), "no program follows the last flags");
        if request.hosts.is_none() && first.hostfile.is_none() {
            first.hostfile = variable("HYDRA_HOST_FILE", |path| Ok(path.into()))?;
        }
        let job = &mut request.job;
        if job.bind.is_none() && job.map.is_none() {
            job.bind = variable("HYDRA_BINDING", str::parse)?;
            job.map = variable("HYDRA_MAPPING", str::parse)?;
        }
        if !has_timeout {
            job.timeout = variable("MPIEXEC_TIMEOUT", time_limit)?.flatten();
        }
        request.settings.extend(mca.convert()?);
        Ok(request)
    }

    pub(super) fn set_timeout(&mut self, seconds: &str) -> Result<()> {
        (self.request.job.timeout, self.has_timeout) = (time_limit(seconds)?, true);
        Ok(())
    }

    pub(super) fn set_bind(&mut self, bind: Bind) -> Result<()> {
        replace(&mut self.request.job.bind, bind, &self.request.programs)
    }

    pub(super) fn set_map(&mut self, text: &str) -> Result<()> {
        let map: Map = text.parse()?;
        if let Some(modifiers) = text.strip_prefix(':') {
            return modifiers.split(':').try_for_each(|word| self.modify(word));
        }
        replace(&mut self.request.job.map, map, &self.request.programs)
    }

    pub(super) fn set_cpus(&mut self, list: &str) -> Result<()> {
        replace(&mut self.request.job.cpu_set, list.into(), &self.request.programs)
    }

    pub(super) fn set_ranks_per_host(&mut self, text: &str) -> Result<()> {
        replace(&mut self.request.ranks_per_host, ranks(text)?, &self.request.programs)
    }

    pub(super) fn modify(&mut self, word: &str) -> Result<()> {
        Map::default().modify(word)?;
        self.request.modifiers.push(word.into());
        Ok(())
    }

    /// Open MPI's `-x`. Among the first program's flags, it holds for all.
    pub(super) fn export(&mut self, word: &OsStr) -> Result<()> {
        let variables = match self.request.programs[..] {
            [] => &mut self.request.job.genv,
            _ => &mut self.program.env,
        };
        match split_assignment(word) {
            Some((name, value)) => variables.push(assignment(name, value)?),
            None => variables.extend(env::var_os(word).map(|value| (word.into(), value))),
        }
        Ok(())
    }

    pub(super) fn pass_on(
        &mut self,
        launcher: Launcher,
        flag: &str,
        values: &[OsString],
    ) -> Result<()> {
        let words = [flag.into()].into_iter().chain(values.iter().cloned());
        self.request.launcher.options.push((launcher, words.collect()));
        Ok(())
    }

    pub(super) fn set_mca(&mut self, name: &str, value: &str) -> Result<()> {
        if let Some(variable) = name.strip_prefix("-x ") {
            let assignment = format!("{variable}={value}");
            return self.export(if value.is_empty() { variable } else { &assignment }.as_ref());
        }
        if LAUNCHER_SETTINGS.iter().any(|start| name.starts_with(start)) {
            return self.pass_on(Launcher::Prterun, "--prtemca", &[name.into(), value.into()]);
        }
        self.mca.set(name, value);
        Ok(())
    }

    /// Open MPI 5's `--output`.
    pub(super) fn set_output(&mut self, directives: &str) -> Result<()> {
        for directive in directives.split(',') {
            let mut words = directive.split(':');
            let first = words.next().unwrap_or_default();
            let (name, value) = first.split_once('=').unwrap_or((first, ""));
            let stem = value.replace('%', "%%");
            match (name.to_lowercase().as_str(), value) {
                ("tag" | "rank", "") => self.request.job.tag_output = true,
                ("merge" | "merge-stderr-to-stdout", "") => self.request.streams.merges = true,
                ("dir" | "directory", dir) if !dir.is_empty() => self.write_in_folder(dir)?,
                ("file" | "filename", file) if !file.is_empty() => {
                    self.write_to(["out", "err"].map(|end| format!("{stem}.%r.{end}")))?;
                }
                _ => bail!("the directives are tag, merge, dir=DIR and file=STEM, not {first:?}"),
            }
            for qualifier in words {
                self.request.streams.copies = match qualifier.to_lowercase().as_str() {
                    "copy" => true,
                    "nocopy" => false,
                    _ => bail!("the qualifiers are copy and nocopy, not {qualifier:?}"),
                };
            }
        }
        Ok(())
    }

    /// Open MPI 4's `--output-filename`, which shows the output too.
    pub(super) fn set_output_filename(&mut self, text: &str) -> Result<()> {
        let quiet = text.strip_suffix(":nocopy");
        self.request.streams.copies = quiet.is_none();
        self.write_in_folder(quiet.unwrap_or(text))
    }

    /// The `1` is the number that Open MPI 4 gives the job.
    fn write_in_folder(&mut self, folder: &str) -> Result<()> {
        ensure!(!folder.is_empty(), "it needs a folder");
        let folder = folder.replace('%', "%%");
        self.write_to(["stdout", "stderr"].map(|file| format!("{folder}/1/rank.%R/{file}")))
    }

    fn write_to(&mut self, [stdout, stderr]: [String; 2]) -> Result<()> {
        let job = &mut self.request.job;
        (job.stdout, job.stderr) = (Some(stdout.parse::<Pattern>()?), Some(stderr.parse()?));
        Ok(())
    }
}

/// Other launchers let each program have its own placement, and Weft has one for the job.
fn replace<T: PartialEq>(slot: &mut Option<T>, value: T, earlier: &[ProgramOptions]) -> Result<()> {
    ensure!(
        earlier.is_empty() || slot.as_ref().is_some_and(|old| *old == value),
        "it holds for the whole job: give it before the first program, and no other after"
    );
    *slot = Some(value);
    Ok(())
}

pub(super) fn ranks(text: &str) -> Result<u32> {
    let ranks = text.parse().ok().filter(|ranks| (1..=MAX_RANKS).contains(ranks));
    ranks.with_context(|| format!("expected a number from 1 to {MAX_RANKS}"))
}

pub(super) fn assignment(name: &OsStr, value: &OsStr) -> Result<(OsString, OsString)> {
    ensure!(!name.is_empty(), "a variable needs a name");
    Ok((name.into(), value.into()))
}

pub(super) fn only(names: &str) -> Option<Inherited> {
    Some(Inherited::Only(names.split(',').map(|name| name.trim().into()).collect()))
}

/// Seconds. To other launchers, zero or less means no limit.
fn time_limit(text: &str) -> Result<Option<std::time::Duration>> {
    let is_none = text.trim().parse::<f64>().context("expected a number of seconds")? <= 0.0;
    if is_none { Ok(None) } else { options::seconds(text.trim()).map(Some) }
}
