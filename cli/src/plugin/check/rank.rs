//! One process of a scenario: loads the plugin, joins the others, and reports its verdict.

use super::{
    channel::{Channel, Report, Verdict},
    rule::{Checked, Rule, Stop},
    scenarios::{Cast, SCENARIOS, Scenario},
    session::Session,
    watchdog::Watchdog,
};
use anyhow::Context;
use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};
use weft_abi::raw;
use weft_conf::Sources;
use weft_pml::tools::{
    self, AddressRecord, Directory, Event, Launcher, Loaded, Module, Placement, Selection,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    plugin: PathBuf,
    scenario: usize,
    module: usize,
    rank: u32,
    time_limit: u64,
    #[arg(long)]
    beyond_loopback: bool,
}

/// The conductor, as the launcher of this job.
struct Conducted {
    channel: Channel,
    rank: u32,
    size: u32,
    loopback_only: bool,
    records: Vec<Vec<u8>>,
}

impl Launcher for Conducted {
    fn placement(&self) -> Placement {
        Placement {
            rank: self.rank,
            size: self.size,
            host_id: None,
            launcher_pid: std::os::unix::process::parent_id(),
            loopback_only: self.loopback_only,
            cpus: None,
            reports_deaths: false,
            is_spawned: false,
        }
    }

    fn exchange(&mut self, record: &[u8]) -> weft_pml::Result<()> {
        self.channel.report(&Report::Meet(record.to_vec()));
        self.records = self.channel.answer();
        Ok(())
    }

    fn fetch(&mut self, rank: u32) -> weft_pml::Result<Vec<u8>> {
        Ok(self.records.get(rank as usize).cloned().unwrap_or_default())
    }

    fn enter_final_barrier(&mut self) -> weft_pml::Result<()> {
        Ok(())
    }

    fn poll(&mut self) -> Vec<Event> {
        Vec::new()
    }
}

/// The plugin under test, loaded.
pub(super) struct Subject {
    loaded: Loaded,
    pub(super) directory: Arc<Directory>,
}

impl Subject {
    /// Opens its modules, or gives its reason for having none.
    pub(super) fn open(&self) -> Result<Vec<Module>, String> {
        let mut named =
            self.loaded.plugins.iter().filter(|it| matches!(it.selection, Selection::Named(_)));
        let plugin = named.next().ok_or("it was not loaded")?;
        let Some(Ok(component)) = &plugin.component else { return Err("it was not loaded".into()) };
        tools::open_component(&plugin.name, component, &self.loaded.settings, &self.directory)
            .map_err(|error| error.to_string())?
    }

    /// What a process with these modules publishes.
    pub(super) fn record(&self, modules: &mut Vec<Module>) -> AddressRecord {
        let open = tools::Transports { modules: std::mem::take(modules), unusable: Vec::new() };
        let transports = open.addresses();
        *modules = open.modules;
        AddressRecord {
            host_id: self.directory.host_id(),
            native_matching: self.loaded.settings.native_matching,
            transports,
            ..AddressRecord::default()
        }
    }
}

pub(crate) fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let channel = Channel::from_stdin().context("only `weft plugin check` runs this command")?;
    let scenario = SCENARIOS.get(args.scenario).context("there is no such scenario")?;
    weft_conf::init_logging(Some(args.rank));
    let mut modules = Vec::new();
    let outcome = play(args, scenario, &channel, &mut modules);
    let passed = outcome.is_ok();
    channel.report(&Report::Verdict(Verdict { outcome, modules }));
    if !passed {
        // Stay until the conductor ends this process, or the peers would report its exit instead.
        loop {
            channel.answer();
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn play(args: &Args, scenario: &Scenario, channel: &Channel, names: &mut Vec<String>) -> Checked {
    let unusable = |error: weft_pml::Error| Stop::Unusable(error.to_string());
    let patience = Duration::from_secs(args.time_limit);
    // Sooner than a peer gives up waiting for this rank, so that the cause is what gets named.
    let watchdog = Watchdog::start(channel.clone(), patience / 2);
    let native_matching = scenario.needs & raw::FEATURE_TAGGED != 0;
    let list = serde_json::json!([args.plugin.to_string_lossy()]);
    let sources = Sources::from_env().set(format!("transports={list}"));
    let mut loaded = watchdog.watch("dlopen", || tools::load(&sources, &[])).map_err(unusable)?;
    loaded.settings.native_matching = native_matching;
    if matches!(scenario.rule, Rule::NoFalseFailure | Rule::SilentLink) {
        loaded.settings.peer_timeout = 3 * super::scenarios::SHORT_LINK_TIMEOUT;
    }
    let (rank, size) = match scenario.cast {
        Cast::OneHost => (args.rank, scenario.ranks),
        Cast::TwoJobs => (0, 1),
        Cast::TwoHosts => (args.rank % 2, 2),
    };
    let loopback_only = scenario.cast != Cast::TwoHosts && !args.beyond_loopback;
    let launcher =
        Conducted { channel: channel.clone(), rank, size, loopback_only, records: Vec::new() };
    let subject = Subject { loaded, directory: Arc::new(Directory::with(Box::new(launcher))) };

    let mut modules =
        watchdog.watch("open", || subject.open()).map_err(|why| match native_matching {
            true => Stop::Skipped(format!("it does not open for native matching: {why}")),
            false if scenario.cast == Cast::TwoHosts => {
                Stop::Skipped(format!("it does not open there: {why}"))
            }
            false => Stop::Unusable(format!("cannot open {}: {why}", args.plugin.display())),
        })?;
    names.extend(modules.iter().map(|module| module.name.clone()));
    let tested = modules.get(args.module).ok_or(Stop::Skipped("the module is gone".into()))?;
    if tested.capabilities.features & scenario.needs != scenario.needs {
        return Err(Stop::Skipped("not claimed".into()));
    }
    subject.directory.exchange(subject.record(&mut modules)).map_err(unusable)?;

    let mut session =
        Session::new(subject, modules, args.module, channel.clone(), watchdog, patience);
    match scenario.cast {
        Cast::OneHost => {}
        Cast::TwoJobs => session.join_other_job(args.rank),
        Cast::TwoHosts => session.is_stranger = args.rank == 2,
    }
    let outcome = session.reach_all(scenario.cast).and_then(|()| (scenario.play)(&mut session));
    let outcome = outcome.and_then(|()| session.finish());
    // A plugin that has broken a rule may still use the buffers, or hang in `close`.
    std::mem::forget(session);
    outcome
}
