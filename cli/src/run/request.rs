//! Turns what a command line asks for into a job, and runs it here or hands it over.

use super::options::{Inherited, JobOptions, ProgramOptions};
use crate::{
    config::RunSettings,
    launch::{
        self, Bind, Binding, Hosts, Job, Layout, Map, Pattern, Preferences, Program, Slots, Spread,
        Streams, Universe,
    },
};
use anyhow::{Context, Result};
use std::{env, ffi::OsString, path::PathBuf, process::ExitCode};

/// The options of `weft run`, and what only `mpiexec` can say.
#[derive(Default)]
pub(super) struct Request {
    pub(super) job: JobOptions,
    /// There is at least one, and each has a command.
    pub(super) programs: Vec<ProgramOptions>,
    /// It takes a batch job's hosts, and sets Open MPI's variables.
    pub(super) is_mpiexec: bool,
    /// As Open MPI's `mpirun` does, it gives a lone program all cores unless something says otherwise.
    pub(super) fills_cores: bool,
    /// For the programs that name none.
    pub(super) hosts: Option<Hosts>,
    pub(super) directory: Option<PathBuf>,
    pub(super) inherits: Option<Inherited>,
    pub(super) ranks_per_host: Option<u32>,
    /// They apply to whichever map is used, the site's too.
    pub(super) modifiers: Vec<String>,
    pub(super) rank_by: Option<String>,
    /// The options of `weft run` go on top of these.
    pub(super) streams: Streams,
    /// As `KEY=VALUE`. They are weaker than `--set`.
    pub(super) settings: Vec<String>,
    pub(super) launcher: Preferences,
}

impl Request {
    pub(super) fn run(self) -> Result<ExitCode> {
        launch::ensure_not_handed_over()?;
        let options = &self.job;
        let mut sources = options.flags.sources_above(&self.settings);
        if options.explain {
            sources = sources.set("pml.explain=true");
        }
        // One error before any rank starts, in place of one from each rank.
        weft_pml::tools::load(&sources, &[])?;
        let site = RunSettings::read(&sources)?;
        let binding = self.binding(&site)?;
        let (ranks, layout, mut slots) = self.lay_out(&binding)?;
        let asked = self.asked_universe()?;
        // Unless it asks for a universe, a job has only the hosts that its ranks are on.
        slots.retain(|host| host.taken > 0 || asked.is_some());
        let programs = self.programs.iter().zip(ranks).map(|(it, ranks)| self.program(it, ranks));
        let mut job = Job {
            sources,
            keep_going: options.keep_going,
            beyond_loopback: options.beyond_loopback,
            binding,
            streams: self.streams(),
            sets_open_mpi_variables: self.is_mpiexec,
            preload: options.preload,
            timeout: options.timeout,
            universe: asked.unwrap_or_default().among(&slots),
            ..Job::new(programs.collect())
        };
        job.grace = options.grace.unwrap_or(job.grace);
        let universe = if asked.is_some() { slots } else { Vec::new() };
        if layout.other_host().is_some() || universe.iter().any(Slots::is_elsewhere) {
            let wanted = Preferences { choice: site.launcher, universe, ..self.launcher };
            match launch::hand_over(&job, &layout, &wanted)? {}
        }
        Ok(job.run()?.code().into())
    }

    fn asked_universe(&self) -> Result<Option<Universe>> {
        match self.job.universe_size {
            None => super::variable("MPIEXEC_UNIVERSE_SIZE", str::parse),
            given => Ok(given),
        }
    }

    /// The site's defaults fill in what the command line leaves open, unless they contradict it.
    fn binding(&self, site: &RunSettings) -> Result<Binding> {
        let with = |bind: &Option<Bind>, map: &Option<Map>| {
            let mut map = self.job.map.clone().or_else(|| map.clone()).unwrap_or_default();
            self.modifiers.iter().try_for_each(|word| map.modify(word))?;
            if let Some(list) = &self.job.cpu_set {
                map.modify(&format!("pe-list={list}")).context("--cpu-set")?;
            }
            if let Some(order) = &self.rank_by {
                map.rank_by(order).with_context(|| format!("--rank-by {order}"))?;
            }
            Binding::new(self.job.bind.clone().or_else(|| bind.clone()), map)
        };
        let mut binding = with(&site.bind, &site.map)
            .or_else(|_| with(&None, &site.map))
            .or_else(|_| with(&site.bind, &None))
            .or_else(|_| with(&None, &None))?;
        binding.is_reported = self.job.report_bindings;
        Ok(binding)
    }

    /// Each program's number of ranks, each rank's host, and the slots of the hosts that are named.
    fn lay_out(&self, binding: &Binding) -> Result<(Vec<u32>, Layout, Vec<Slots>)> {
        let spread = Spread {
            per_host: self.ranks_per_host.map_or(binding.ranks_per_host(), |it| Ok(Some(it)))?,
            by_host: binding.map().by_host,
            is_strict: binding.map().oversubscribes == Some(false),
        };
        let (mut common, mut own) = (self.hosts.clone(), Vec::new());
        for program in &self.programs {
            let mut file = program.hostfile.as_deref().map(Hosts::read).transpose()?;
            if own.is_empty() {
                common = file.take().or(common);
            }
            own.push(Hosts::join(program.host.clone()).or(file));
        }
        if common.is_none() && self.is_mpiexec && own.contains(&None) {
            common = Hosts::allocated()?;
        }
        let count = |(program, own): (&ProgramOptions, &Option<Hosts>)| {
            let alone = (self.programs.len() == 1).then_some(common.as_ref()).flatten();
            let slots = own.as_ref().or(alone).map(|hosts| hosts.slots(spread));
            match program.ranks.or(slots).or(spread.per_host) {
                None if self.fills_cores && self.programs.len() == 1 => binding.slots(),
                given => Ok(given.unwrap_or(1)),
            }
        };
        let ranks: Vec<_> = self.programs.iter().zip(&own).map(count).collect::<Result<_>>()?;
        let named = Hosts::join(common.iter().chain(own.iter().flatten()).cloned());
        let common = match common {
            Some(hosts) => hosts,
            None => Hosts::here(if spread.is_strict { binding.slots()? } else { 1 }),
        };
        let programs = ranks.iter().copied().zip(own.iter().map(Option::as_ref));
        let layout = Layout::new(&Vec::from_iter(programs), &common, spread)?;
        let slots = named.map(|hosts| layout.slots_on(&hosts, spread));
        Ok((ranks, layout, slots.unwrap_or_default()))
    }

    fn program(&self, options: &ProgramOptions, ranks: u32) -> Program {
        let name = &options.command[0];
        let found = options.path.iter().map(|it| it.join(name)).find(|it| launch::is_runnable(it));
        let unset = match options.inherits.as_ref().or(self.inherits.as_ref()) {
            Some(Inherited::Only(kept)) => {
                env::vars_os().map(|(name, _)| name).filter(|name| !kept.contains(name)).collect()
            }
            Some(Inherited::All) | None => Vec::new(),
        };
        Program {
            ranks,
            name: found.map_or_else(|| name.clone(), OsString::from),
            args: options.command[1..].to_vec(),
            env: self.job.genv.iter().chain(&options.env).cloned().collect(),
            unset,
            directory: options.wdir.clone().or_else(|| self.directory.clone()),
            is_in_directory: self.is_mpiexec,
        }
    }

    fn streams(&self) -> Streams {
        Streams {
            input: self.job.stdin.unwrap_or_default(),
            tag: self.streams.tag.clone().or(self.job.tag_output.then(Pattern::rank_tag)),
            files: [self.job.stdout.clone(), self.job.stderr.clone()],
            ..self.streams
        }
    }
}
