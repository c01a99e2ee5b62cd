//! The command under the names `mpiexec` and `mpirun`: their usual flags, as `weft run`'s.

use anyhow::{Context, Result, bail, ensure};
use std::{ffi::OsString, path::Path};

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
    while let Some(word) = words.next() {
        let Some(flag) = word.to_str().filter(|word| word.starts_with('-') && *word != "--") else {
            let command: Vec<_> = [word].into_iter().chain(words).collect();
            ensure!(
                !command.iter().any(|word| word == ":"),
                "a job runs one program: in place of `:`, choose by $PMI_RANK in a script"
            );
            line.extend(command);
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
            "host" | "hosts" | "H" => check_hosts(&value()?.to_string_lossy())?,
            "ppn" | "N" | "npernode" if !line.iter().any(|word| word == "-n") => {
                line.extend(["-n".into(), value()?]);
            }
            "ppn" | "N" | "npernode" => drop(value()?),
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
    Ok(line)
}

const ONE_MACHINE: &str =
    "Weft starts ranks on this machine only; for several, use Hydra, Slurm or a PMIx launcher";

fn check_hosts(list: &str) -> Result<()> {
    let system = rustix::system::uname();
    let own = system.nodename().to_string_lossy();
    for host in list.split(',').filter_map(|entry| entry.split(':').next()) {
        ensure!(["localhost", "127.0.0.1", &own].contains(&host), "host {host}: {ONE_MACHINE}");
    }
    Ok(())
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
        ] {
            assert_eq!(translated(given).unwrap(), expected);
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        for (given, expected) in [
            ("-hosts localhost,other.invalid a", "this machine only"),
            ("-f hosts a", "this machine only"),
            ("-n 1 a : -n 1 b", "one program"),
            ("-l a", "unknown option -l;"),
            ("-n", "needs a value"),
        ] {
            assert!(translated(given).unwrap_err().to_string().contains(expected), "{given}");
        }
    }
}
