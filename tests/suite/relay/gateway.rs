//! A test's own gateways, and their key.

use std::{
    env,
    io::{self, BufRead, BufReader},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
};
use tempfile::TempDir;
use weft_tests::{Job, artifact, run_command, scratch_dir, weft_command};

const KEY_VARIABLE: &str = "_WEFT_TEST_KEY";

/// The folder of a key. A rank has none, and uses that of its job.
pub(super) struct Keys(Option<TempDir>);

impl Keys {
    pub(super) fn new() -> Self {
        let keys = Self((!Job::is_rank()).then(scratch_dir));
        if !Job::is_rank() {
            run_command(weft_command().args(["relay", "keygen"]).arg(keys.file())).assert_success();
        }
        keys
    }

    pub(super) fn file(&self) -> PathBuf {
        let own = self.0.as_ref().map(|folder| folder.path().join("key"));
        own.unwrap_or_else(|| env::var_os(KEY_VARIABLE).unwrap().into())
    }

    pub(super) fn setting(&self) -> String {
        format!("transport.relay.key_file={}", self.file().display())
    }

    pub(super) fn lend(&self, job: Job) -> Job {
        job.set(&self.setting()).env(KEY_VARIABLE, self.file())
    }
}

/// `weft relay serve`. It ends with this value, or with the thread that started it.
pub(super) struct Gateway {
    child: Child,
    pub(super) address: SocketAddr,
}

impl Gateway {
    pub(super) fn on_loopback(keys: &Keys, options: &[&str]) -> Self {
        Self::start(Command::new("setpriv"), keys, "127.0.0.1:0", options)
    }

    /// From a rank of `scripts/two-sites`.
    pub(super) fn outside(keys: &Keys, address: &str) -> Self {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", env::var("_WEFT_OUTSIDE").unwrap())).arg("setpriv");
        Self::start(command, keys, address, &[])
    }

    fn start(mut setpriv: Command, keys: &Keys, address: &str, options: &[&str]) -> Self {
        setpriv.args(["--pdeathsig", "KILL"]).arg(artifact("weft"));
        setpriv.args(["relay", "serve", "--listen", address, "--key-file"]).arg(keys.file());
        let mut child = setpriv.args(options).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        stderr.read_line(&mut line).unwrap();
        thread::spawn(move || io::copy(&mut stderr, &mut io::sink()));
        let address = line.split([' ', ',']).find_map(|word| word.parse().ok());
        Self { child, address: address.expect(&line) }
    }

    /// Its resident memory, in KiB.
    pub(super) fn memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let row = status.lines().find_map(|row| row.strip_prefix("RssAnon:")).unwrap();
        row.split_whitespace().next().unwrap().parse().unwrap()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
