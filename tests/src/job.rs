//! Runs a closure, or a program, on several ranks over each set-up.

use crate::{
    Cluster, Outcome, Setup,
    artifacts::{artifact, build_dir, scratch_dir, weft_command_within},
    flag::FLAGS_VARIABLE,
    process::{TIME_LIMIT, run_within},
    setup::SETUPS_VARIABLE,
};
use std::{
    cell::Cell,
    env,
    ffi::{OsStr, OsString},
    panic, process, thread,
    time::Duration,
};
use weft_pml::{ErrorKind, Weft};

/// In a rank: which of the test's jobs it belongs to.
const JOB_VARIABLE: &str = "_WEFT_TEST_JOB";
/// What a rank prints when it has come through its closure.
const FINISHED: &str = "[the rank finished]";

thread_local! {
    static JOBS_STARTED: Cell<usize> = const { Cell::new(0) };
}

/// A parallel job in a test.
///
/// Each rank runs the test again from its start, up to the job that it belongs to. Earlier jobs
/// return no outcomes there, so check outcomes in a loop, and give a rank whatever differs from
/// run to run, such as a temporary path, through [`env`](Self::env).
#[derive(Clone)]
#[must_use]
pub struct Job {
    ranks: u32,
    setups: Vec<&'static Setup>,
    options: Vec<String>,
    variables: Vec<(OsString, OsString)>,
    wrapper: Vec<OsString>,
    launcher_wrapper: Vec<OsString>,
    cluster: Option<Cluster>,
    time_limit: Duration,
}

impl Job {
    /// A job of `ranks` ranks, over every selected set-up.
    pub fn new(ranks: u32) -> Self {
        Self {
            ranks,
            setups: Setup::selected(),
            options: Vec::new(),
            variables: Vec::new(),
            wrapper: Vec::new(),
            launcher_wrapper: Vec::new(),
            cluster: None,
            time_limit: TIME_LIMIT,
        }
    }

    /// Whether this process is a rank, and not the test that started it.
    pub fn is_rank() -> bool {
        env::var_os(JOB_VARIABLE).is_some()
    }

    /// Keeps those of the selected set-ups that are named.
    pub fn only(mut self, names: &[&str]) -> Self {
        let named: Vec<_> = names.iter().map(|name| Setup::named(name).name).collect();
        self.setups.retain(|setup| named.contains(&setup.name));
        self
    }

    /// Leaves out the named set-ups.
    pub fn except(mut self, names: &[&str]) -> Self {
        let named: Vec<_> = names.iter().map(|name| Setup::named(name).name).collect();
        self.setups.retain(|setup| !named.contains(&setup.name));
        self
    }

    /// Keeps those of the selected set-ups that are as `wanted`.
    pub fn when(mut self, wanted: impl Fn(&Setup) -> bool) -> Self {
        self.setups.retain(|setup| wanted(setup));
        self
    }

    /// Leaves out the set-ups in which the transport matches.
    pub fn matched_by_pml(self) -> Self {
        self.when(|setup| !setup.is_native())
    }

    /// Keeps the first set-up alone, for a rule in which the transport plays no part.
    pub fn once(mut self) -> Self {
        self.setups.truncate(1);
        self
    }

    /// Adds `--set key=value`, which wins over the set-up's values.
    pub fn set(self, setting: &str) -> Self {
        self.option("--set").option(setting)
    }

    /// Turns the service thread off, for a test in which a rank that is outside Weft must do nothing.
    pub fn unattended(self) -> Self {
        self.set("pml.progress_thread=false")
    }

    /// Lets the other ranks go on when one fails.
    pub fn keep_going(self) -> Self {
        self.option("--keep-going")
    }

    /// Adds any other argument of `weft run`.
    pub fn option(mut self, option: &str) -> Self {
        self.options.push(option.into());
        self
    }

    /// Sets a variable for the launcher and the ranks.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Starts each rank through another program, such as `["valgrind", "-q"]`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(OsString::from).collect();
        self
    }

    /// Starts the launcher through another program, such as `["unshare", "-rn"]`.
    pub fn within(mut self, wrapper: &[&str]) -> Self {
        self.launcher_wrapper = wrapper.iter().map(OsString::from).collect();
        self
    }

    /// Runs it on these hosts, in place of the set-up's.
    pub fn on(self, cluster: Cluster) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// Replaces the time limit of each launch.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Runs `body` on every rank, between Weft's start and its end. Every rank must finish.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce(&Weft)) -> Vec<Outcome> {
        let outcomes = self.launch(|| with_weft(body));
        for outcome in &outcomes {
            outcome.assert_success().assert_finished(self.ranks);
        }
        outcomes
    }

    /// As [`run`](Self::run), for a job that must fail.
    #[track_caller]
    pub fn run_failing(&self, body: impl FnOnce(&Weft)) -> Vec<Outcome> {
        let outcomes = self.launch(|| with_weft(body));
        for outcome in &outcomes {
            outcome.assert_failure();
        }
        outcomes
    }

    /// Runs `body` on every rank, leaving it to start Weft. Returns how each launch ended,
    /// well or not.
    #[track_caller]
    pub fn launch(&self, body: impl FnOnce()) -> Vec<Outcome> {
        let number = JOBS_STARTED.replace(JOBS_STARTED.get() + 1).to_string();
        if env::var(JOB_VARIABLE).is_ok_and(|wanted| wanted == number) {
            be_a_rank(body);
        }
        let thread = thread::current();
        let test = thread.name().expect("a job is started from the test's own thread");
        let arguments = [test, "--exact", "--include-ignored", "--nocapture", "--quiet"];
        let binary = env::current_exe().expect("the test binary has a path");
        self.clone().env(JOB_VARIABLE, number).launch_program(binary, arguments)
    }

    /// Runs another program on every rank. Returns how each launch ended, well or not.
    #[track_caller]
    pub fn launch_program(
        &self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>> + Clone,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        if Self::is_rank() {
            return outcomes;
        }
        for setup in self.setups.iter().filter(|it| it.cluster.is_none() || Cluster::is_possible())
        {
            let (mut command, flags) = (self.command(setup), scratch_dir());
            command.env(FLAGS_VARIABLE, flags.path()).arg(&program).args(arguments.clone());
            outcomes.push(run_within(&mut command, self.time_limit));
        }
        outcomes
    }

    /// `weft run` over `setup`, up to the program's name.
    pub fn command(&self, setup: &Setup) -> process::Command {
        artifact(setup.plugin);
        let cluster = self.cluster.or(setup.cluster);
        let around = cluster.map_or(Vec::new(), |cluster| cluster.around(self.ranks));
        let mut command = weft_command_within(&[&around[..], &self.launcher_wrapper].concat());
        command.args(["run", "-n", &self.ranks.to_string(), "--transports", setup.transport]);
        command.args(["--set", &format!("plugin_path=[{:?}]", build_dir())]);
        command.args(setup.settings.iter().flat_map(|setting| ["--set", setting]));
        command.args(&self.options);
        if cluster.is_some() {
            command.arg("--beyond-loopback").arg(Cluster::on_host());
        }
        command.args(&self.wrapper);
        command.env(SETUPS_VARIABLE, setup.name).envs(self.variables.iter().cloned());
        command
    }
}

impl Outcome {
    /// Asserts that exactly `ranks` ranks came through the closure of their [`Job`].
    #[track_caller]
    pub fn assert_finished(&self, ranks: u32) -> &Self {
        let finished = self.stdout.matches(FINISHED).count();
        assert!(finished == ranks as usize, "{finished} ranks finished, not {ranks}\n{self}");
        self
    }
}

fn be_a_rank(body: impl FnOnce()) -> ! {
    // Unwinding could wait for peers that are waiting for this rank.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(101);
    }));
    body();
    println!("{FINISHED}");
    process::exit(0)
}

fn with_weft(body: impl FnOnce(&Weft)) {
    let weft = Weft::init().expect("Weft starts");
    let plugin = artifact(Setup::current().plugin);
    let maps = std::fs::read_to_string("/proc/self/maps").expect("/proc is mounted");
    assert!(maps.contains(&*plugin.to_string_lossy()), "{} is not loaded", plugin.display());
    body(&weft);
    match weft.finalize() {
        Err(error) if error.kind() != ErrorKind::Finalized => panic!("finalize failed: {error}"),
        _ => {}
    }
}
