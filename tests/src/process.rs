//! Runs a command to its end, or to a time limit, and keeps what it printed.

use crate::setup::stretched;
use rustix::process::{Pid, Signal, kill_process_group};
use std::{
    fmt,
    fs::File,
    io::{Read, Seek},
    os::unix::process::CommandExt,
    process::{Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

/// Only a hang should meet this, even on a loaded machine.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(90);

/// How a command ended. It prints as the command and all its output.
pub struct Outcome {
    /// The command line.
    pub command: String,
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts an exit status of 0.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.status.success(), "the command failed\n{self}");
        self
    }

    /// Asserts any other exit status.
    #[track_caller]
    pub fn assert_failure(&self) -> &Self {
        assert!(!self.status.success(), "the command should have failed\n{self}");
        self
    }

    /// Asserts that `text` is in either output.
    #[track_caller]
    pub fn assert_says(&self, text: &str) -> &Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "the output lacks {text:?}\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// Runs `command` with no input. A command that hangs is killed, and fails the test.
#[track_caller]
pub fn run_command(command: &mut Command) -> Outcome {
    run_within(command, TIME_LIMIT)
}

#[track_caller]
pub(crate) fn run_within(command: &mut Command, limit: Duration) -> Outcome {
    // Files, unlike pipes, neither fill up nor wait for a straggler to close them.
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
    let share = |file: &File| file.try_clone().expect("a spare descriptor");
    command.stdin(Stdio::null()).stdout(share(&stdout)).stderr(share(&stderr)).process_group(0);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => panic!("cannot start {command:?}: {error}"),
    };

    let limit = stretched(limit);
    let start = Instant::now();
    let mut killed = false;
    let status = loop {
        if let Some(status) = child.try_wait().expect("the child is ours") {
            break status;
        }
        if !killed && start.elapsed() > limit {
            killed = kill_process_group(Pid::from_child(&child), Signal::KILL).is_ok();
        }
        thread::sleep(Duration::from_millis(2));
    };
    let command = format!("{command:?}");
    let outcome = Outcome { command, status, stdout: contents(stdout), stderr: contents(stderr) };
    assert!(!killed, "the command was still running after {limit:?}\n{outcome}");
    outcome
}

fn contents(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("the output can be read");
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "last words")]
    fn a_hang_fails_the_test_and_shows_the_output() {
        let mut hang = Command::new("sh");
        run_within(hang.args(["-c", "echo last  words; sleep 600"]), Duration::from_secs(1));
    }
}
