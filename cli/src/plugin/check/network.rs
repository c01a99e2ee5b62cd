//! Two network namespaces of our own, joined by one link, which stand for two hosts.
//!
//! They lie in a user namespace, so no privilege is needed, and no other network is touched.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

const LINK: &str = "weft0";
const ADDRESSES: [&str; 2] = ["10.199.0.1", "10.199.0.2"];
/// Libraries list the interfaces in `/sys`. The process then holds the namespaces until its input ends.
const HOLD: &str = "mount -t sysfs sys /sys 2>/dev/null; echo ready; exec cat";

/// The namespaces go when this is dropped and their last process has ended.
pub(super) struct Network {
    holders: Vec<Child>,
    daemon: Option<Child>,
    /// Its first line.
    daemon_said: String,
}

impl Network {
    pub(super) fn new() -> Result<Self, String> {
        let mut network = Self { holders: Vec::new(), daemon: None, daemon_said: String::new() };
        network.hold(Command::new("unshare").arg("--map-root-user"))?;
        network.hold(&mut network.command(0, "unshare"))?;
        let second = network.holders[1].id();
        ip(
            network.command(0, "ip"),
            &format!("link add {LINK} type veth peer name {LINK} netns {second}"),
        )?;
        for (host, address) in ADDRESSES.into_iter().enumerate() {
            for step in [
                "link set lo up".to_owned(),
                format!("address add {address}/24 dev {LINK}"),
                format!("link set {LINK} up"),
            ] {
                ip(network.command(host, "ip"), &step)?;
            }
        }
        // The kernel reports a new carrier with some delay.
        let is_up = |host| {
            ip(network.command(host, "ip"), &format!("link show {LINK}"))
                .is_ok_and(|it| it.contains("state UP"))
        };
        for _ in (0..200).take_while(|_| !(is_up(0) && is_up(1))) {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(network)
    }

    fn hold(&mut self, unshare: &mut Command) -> Result<(), String> {
        unshare.args(["--net", "--mount", "sh", "-c", HOLD]);
        let holder =
            unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut holder =
            holder.map_err(|error| format!("cannot run {:?}: {error}", unshare.get_program()))?;
        if holder.stdout.take().and_then(|out| BufReader::new(out).lines().next()).is_none() {
            let said = holder.wait_with_output().map(|output| output.stderr).unwrap_or_default();
            return Err(String::from_utf8_lossy(&said).trim().to_owned());
        }
        self.holders.push(holder);
        Ok(())
    }

    /// Runs a shell command on host 0 for as long as this lives, and waits for its first line.
    pub(super) fn start_daemon(&mut self, command: &str, limit: Duration) -> Result<(), String> {
        let mut shell = self.command(0, "sh");
        shell.args(["-c", &format!("exec {command}")]).stdin(Stdio::null()).stderr(Stdio::piped());
        let daemon = shell.spawn().map_err(|error| format!("cannot start the daemon: {error}"))?;
        let (stderr, (tell, first)) = (self.daemon.insert(daemon).stderr.take(), mpsc::channel());
        thread::spawn(move || {
            let mut lines = stderr.into_iter().flat_map(|it| BufReader::new(it).lines());
            let _ = tell.send(lines.next().and_then(Result::ok));
            lines.map_while(Result::ok).for_each(|line| eprintln!("{line}"));
        });
        let line = first.recv_timeout(limit).ok().flatten();
        self.daemon_said = line.ok_or("the daemon wrote no line to its standard error")?;
        Ok(())
    }

    /// An error if the daemon has ended, which would explain any failure.
    pub(super) fn check_daemon(&mut self) -> Result<(), String> {
        match self.daemon.as_mut().map(Child::try_wait) {
            Some(Ok(Some(status))) => {
                Err(format!("the daemon ended with {status}: {}", self.daemon_said))
            }
            _ => Ok(()),
        }
    }

    /// Runs `program` on `host`, which is 0 or 1.
    pub(super) fn command(&self, host: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--net", "--mount", "--wd", "--preserve-credentials", "--target"]);
        command.arg(self.holders[host].id().to_string()).arg(program);
        command
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.daemon.iter_mut().for_each(|daemon| drop(daemon.kill()));
        self.holders.iter_mut().chain(&mut self.daemon).for_each(|child| drop(child.wait()));
    }
}

/// From inside `host`: sends its packets to a hardware address that nobody has. The link stays
/// up, and no call fails.
pub(super) fn silence(host: u32) -> Result<(), String> {
    let other = ADDRESSES[host as usize ^ 1];
    ip(
        Command::new("ip"),
        &format!("neighbour replace {other} dev {LINK} lladdr 02:00:00:00:00:01 nud permanent"),
    )
    .map(drop)
}

fn ip(mut command: Command, words: &str) -> Result<String, String> {
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    let output = command.args(words.split(' ')).env("PATH", path).output();
    let output = output.map_err(|error| format!("cannot run ip: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(format!("ip {words}: {}", String::from_utf8_lossy(&output.stderr).trim())),
    }
}
