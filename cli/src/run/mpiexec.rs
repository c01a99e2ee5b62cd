//! The command under the names `mpiexec` and `mpirun`: their usual flags, as `weft run`'s.

use crate::launch::Unit;
use anyhow::{Context, Result, bail, ensure};
use std::{ffi::OsString, num::NonZeroU32, path::Path};

/// This process's arguments, rewritten as those of `weft run` if its name asks for that.
pub(crate) fn command_line() -> Result<Vec<OsString>> {
    let words: Vec<_> = std::env::args_os().collect();
    match words.first().and_then(|path| Path::new(path).file_name()) {
        Some(name) if name == "mpiexec" || name == "mpirun" => translate(words.into_iter().skip(1)),
        _ => Ok(words),
    }
}

fn translate(mut words: impl Iterator<Item = OsString>) -> Result<Vec<OsString>> {
    let mut line: Vec<OsString> = vec!["weft".into(), "run".into()];
    let (mut command, mut implied) = (Vec::new(), Implied::default());
    while let Some(word) = words.next() {
        let Some(flag) = word.to_str().filter(|word| word.starts_with('-') && *word != "--") else {
            command = [word].into_iter().chain(words).collect();
            break;
        };
        let name = flag.trim_start_matches('-');
        let (name, mut attached) = match name.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => match name.strip_prefix('n').filter(|count| count.parse::<u32>().is_ok()) {
                Some(count) => ("n", Some(count)),
                None => (name, None),
            },
        };
        let mut value = || {
            let value = attached.take().map(OsString::from).or_else(|| words.next());
            value.with_context(|| format!("{flag} needs a value"))
        };
        match name {
            "n" | "np" | "c" => line.extend(["-n".into(), value()?]),
            "bind-to" => line.extend(["--bind".into(), value()?]),
            "map-by" => {
                let policy = value()?;
                let unit = unit_of(&policy.to_string_lossy())?;
                line.extend(unit.into_iter().flat_map(|unit| ["--map".into(), unit.into()]));
            }
            "use-hwthread-cpus" => implied.binds_to_threads = true,
            "l" | "prepend-rank" => line.push("--tag-output".into()),
            "launcher" | "bootstrap" => {
                let launcher = value()?;
                ensure!(launcher == "fork", "{flag} {}: {ONE_MACHINE}", launcher.display());
            }
            "wd" => line.extend(["--wdir".into(), value()?]),
            "env" | "genv" => {
                let mut assignment = value()?;
                if !assignment.as_encoded_bytes().contains(&b'=') {
                    assignment.extend(["=".into(), value()?]);
                }
                line.extend(["--env".into(), assignment]);
            }
            "x" => {
                // A bare name exports a variable, and ranks inherit them all.
                let assignment = value()?;
                if assignment.as_encoded_bytes().contains(&b'=') {
                    line.extend(["--env".into(), assignment]);
                }
            }
            "host" | "hosts" | "H" => {
                let slots = slots_of(&value()?.to_string_lossy())?;
                implied.slots = implied.slots.saturating_add(slots);
            }
            "ppn" | "N" | "npernode" => implied.ranks_per_host = Some(value()?),
            "f" | "hostfile" | "machinefile" => bail!("{flag}: {ONE_MACHINE}"),
            "mca" => bail!("{flag} is Open MPI's: use --set, or convert with `weft config import`"),
            "oversubscribe" | "allow-run-as-root" | "envall" | "genvall" => {}
            "disable-auto-cleanup" => line.push("--keep-going".into()),
            "h" | "help" => line.push("--help".into()),
            "V" | "version" => return Ok(vec!["weft".into(), "--version".into()]),
            _ => match takes_value(name) {
                Some(true) => line.extend([format!("--{name}").into(), value()?]),
                Some(false) => line.push(format!("--{}", flag.trim_start_matches('-')).into()),
                None => bail!("unknown option {flag}; see --help"),
            },
        }
    }
    implied.add_to(&mut line);
    line.extend(command);
    Ok(line)
}

/// What some flags mean unless another, before or after them, says otherwise.
#[derive(Default)]
struct Implied {
    ranks_per_host: Option<OsString>,
    slots: u32,
    binds_to_threads: bool,
}

impl Implied {
    fn add_to(self, line: &mut Vec<OsString>) {
        let slots = (self.slots > 0).then(|| self.slots.to_string().into());
        let bind = self.binds_to_threads.then(|| "hwthread".into());
        for (spellings, value) in
            [(&["-n", "--ranks"][..], self.ranks_per_host.or(slots)), (&["--bind"], bind)]
        {
            if let Some(value) = value
                && !line.iter().any(|word| spellings.iter().any(|flag| word == flag))
            {
                line.extend([spellings[0].into(), value]);
            }
        }
    }
}

/// The unit in a `--map-by` policy. On one machine, `node` and `slot` ask for nothing.
fn unit_of(policy: &str) -> Result<Option<String>> {
    let lowered = policy.to_lowercase();
    let unit = lowered.strip_suffix(":oversubscribe").unwrap_or(&lowered);
    match unit {
        "" | "node" | "slot" => Ok(None),
        _ if <Unit as clap::ValueEnum>::from_str(unit, false).is_ok() => Ok(Some(unit.to_owned())),
        _ => bail!(
            "--map-by {policy}: Weft maps by hwthread, core, socket, slot or node, and takes no \
             modifier but :OVERSUBSCRIBE; without --map-by, the ranks share out all cores"
        ),
    }
}

const ONE_MACHINE: &str =
    "Weft starts ranks on this machine only; for several, use Hydra, Slurm or a PMIx launcher";

/// Counts the slots in a list of `HOST[:SLOTS]`, which must all be on this machine.
fn slots_of(list: &str) -> Result<u32> {
    let system = rustix::system::uname();
    let own = system.nodename().to_string_lossy();
    list.split(',').try_fold(0u32, |sum, entry| {
        let (host, slots) = entry.split_once(':').unwrap_or((entry, "1"));
        ensure!(["localhost", "127.0.0.1", &own].contains(&host), "host {host}: {ONE_MACHINE}");
        let slots = slots.parse::<NonZeroU32>().ok();
        let slots =
            slots.with_context(|| format!("host {entry}: write it as HOST or HOST:SLOTS"))?;
        Ok(sum.saturating_add(slots.get()))
    })
}

/// Whether `weft run`'s option of this name takes a value, if it has one.
fn takes_value(name: &str) -> Option<bool> {
    let run = <super::Args as clap::Args>::augment_args(clap::Command::new("run"));
    let option = run.get_arguments().find(|it| it.get_long() == Some(name))?;
    Some(option.get_action().takes_values())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> Result<String> {
        let words = translate(line.split(' ').map(OsString::from))?;
        Ok(words[2..].join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn flags_are_translated_up_to_the_program() {
        for (given, expected) in [
            ("-np 4 --oversubscribe a -np 2", "-n 4 a -np 2"),
            ("-n4 -host localhost:4 --bind-to=none a", "-n 4 --bind none a"),
            ("-genv A 1 -env B=2 -x C -x D=4 a", "--env A=1 --env B=2 --env D=4 a"),
            ("-wdir d --set k=v --keep-going a", "--wdir d --set k=v --keep-going a"),
            ("-l -launcher fork a", "--tag-output a"),
            ("--map-by Socket:OVERSUBSCRIBE -bind-to core a", "--map socket --bind core a"),
            ("--map-by node --map-by :oversubscribe a", "a"),
            ("--use-hwthread-cpus a", "--bind hwthread a"),
            ("--use-hwthread-cpus --bind-to none a", "--bind none a"),
            ("-host localhost:3,localhost a", "-n 4 a"),
            ("-ppn 2 -host localhost:3 a", "-n 2 a"),
            ("-ppn 2 -n 4 a", "-n 4 a"),
        ] {
            assert_eq!(translated(given).unwrap(), expected);
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        for (given, expected) in [
            ("-hosts localhost,other.invalid a", "this machine only"),
            ("-f hosts a", "this machine only"),
            ("-launcher ssh a", "-launcher ssh: Weft starts ranks on this machine only"),
            ("-host localhost:many a", "HOST:SLOTS"),
            ("--map-by socket:PE=2 a", "no modifier"),
            ("--map-by ppr:2:socket a", "Weft maps by"),
            ("--rank-by core a", "unknown option --rank-by;"),
            ("-n", "needs a value"),
        ] {
            assert!(translated(given).unwrap_err().to_string().contains(expected), "{given}");
        }
    }
}
