//! The flags of Hydra's, Intel's and Open MPI's launchers, and what each does here.

use super::{
    line::{Line, assignment, only, ranks},
    words::Given,
};
use crate::{
    config::McaFlags,
    launch::{Hosts, Launcher},
    run::options::Inherited,
};
use anyhow::{Result, ensure};

pub(super) struct Flag {
    /// The spellings, and then the names of the values, as in `-env NAME VALUE`.
    usage: &'static str,
    pub(super) effect: Effect,
}

type Action = fn(&mut Line, &Given) -> Result<()>;

pub(super) enum Effect {
    /// With the help.
    Does(&'static str, Action),
    /// Its value is a file of further command lines.
    Includes(&'static str),
    /// It matters only when this launcher takes the job over, which is then preferred.
    PassedTo(Launcher),
    /// It changes nothing, for this reason.
    Idle(&'static str),
    Refused(&'static str),
}

impl Flag {
    pub(super) fn spellings(&self) -> impl Iterator<Item = &'static str> {
        self.usage.split(' ').filter(|word| word.starts_with('-'))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &'static str> {
        self.usage.split(' ').filter(|word| !word.starts_with('-'))
    }

    pub(super) fn name(&self) -> &'static str {
        self.spellings().next().unwrap_or_default()
    }

    pub(super) fn arity(&self) -> usize {
        self.values().count()
    }
}

fn all() -> impl Iterator<Item = &'static Flag> {
    SECTIONS.iter().flat_map(|(_, flags)| *flags)
}

/// Every spelling, without its dashes.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    all().flat_map(Flag::spellings).map(|spelling| spelling.trim_start_matches('-'))
}

pub(super) fn find(name: &str) -> Option<&'static Flag> {
    all().find(|flag| flag.spellings().any(|spelling| spelling.trim_start_matches('-') == name))
}

const fn does(usage: &'static str, help: &'static str, action: Action) -> Flag {
    Flag { usage, effect: Effect::Does(help, action) }
}

const fn passed(usage: &'static str, launcher: Launcher) -> Flag {
    Flag { usage, effect: Effect::PassedTo(launcher) }
}

const fn idle(usage: &'static str, why: &'static str) -> Flag {
    Flag { usage, effect: Effect::Idle(why) }
}

const fn refused(usage: &'static str, why: &'static str) -> Flag {
    Flag { usage, effect: Effect::Refused(why) }
}

/// Lets an action be one assignment.
fn set<T>(slot: &mut T, value: T) -> Result<()> {
    *slot = value;
    Ok(())
}

fn push<T>(list: &mut Vec<T>, value: T) -> Result<()> {
    list.push(value);
    Ok(())
}

pub(super) const SECTIONS: [(&str, &[Flag]); 8] = [
    ("Options of one program", PROGRAM),
    ("Hosts", HOSTS),
    ("Binding", BINDING),
    ("Input and output", STREAMS),
    ("The whole job", JOB),
    ("For the site's launcher", LAUNCHER),
    ("Accepted, with no effect", IDLE),
    ("Refused", REFUSED),
];

const PROGRAM: &[Flag] = &[
    does(
        "-n -np -c --ranks N",
        "The number of ranks. By default a lone program gets every slot of the hosts, or 1",
        |line, it| set(&mut line.program.ranks, Some(ranks(it.text(0)?)?)),
    ),
    does("-env NAME VALUE", "Set a variable", |line, it| {
        push(&mut line.program.env, assignment(&it.values[0], &it.values[1])?)
    }),
    does("-x NAME[=VALUE]", "Set a variable. The first program's hold for all", |line, it| {
        line.export(&it.values[0])
    }),
    does("-envlist NAME,...", "Inherit only these variables", |line, it| {
        set(&mut line.program.inherits, only(it.text(0)?))
    }),
    does("-envnone", "Inherit no variable", |line, _| set(&mut line.program.inherits, only(""))),
    does("-envall", "Inherit every variable, which is the default", |line, _| {
        set(&mut line.program.inherits, Some(Inherited::All))
    }),
    does("-wdir -wd DIR", "The working directory", |line, it| {
        set(&mut line.program.wdir, Some((&it.values[0]).into()))
    }),
    does("-path DIR:...", "Look for the program in these folders first", |line, it| {
        set(&mut line.program.path, std::env::split_paths(&it.values[0]).collect())
    }),
    does("-host -H HOST[:SLOTS],...", "Run on these hosts", |line, it| {
        push(&mut line.program.host, it.value()?)
    }),
];

const HOSTS: &[Flag] = &[
    does(
        "-f -hostfile -machinefile -machine FILE",
        "Run on the hosts of this file, whose lines are HOST, HOST:N or HOST slots=N. \
         The first program's file serves the others too",
        |line, it| set(&mut line.program.hostfile, Some((&it.values[0]).into())),
    ),
    does("-hosts -hostlist HOST[:SLOTS],...", "The hosts of all programs", |line, it| {
        let lists = line.request.hosts.take().into_iter().chain([it.value()?]);
        set(&mut line.request.hosts, Hosts::join(lists))
    }),
    does("-ppn -perhost -N -npernode N", "Give every host N slots", |line, it| {
        line.set_ranks_per_host(it.text(0)?)
    }),
    does("--pernode", "The same as -ppn 1", |line, _| line.set_ranks_per_host("1")),
    does("--bynode -rr", "The same as --rank-by node", |line, _| {
        set(&mut line.request.rank_by, Some("node".into()))
    }),
    does("--oversubscribe", "Let ranks share cores even under :PE=N", |line, _| {
        line.modify("oversubscribe")
    }),
    does("--nooversubscribe", "Refuse more ranks than slots", |line, _| {
        line.modify("nooversubscribe")
    }),
];

const BINDING: &[Flag] = &[
    does(
        "-bind-to -bindto --bind HOW",
        "Bind each rank to a hwthread, core, l1cache, l2cache, l3cache, numa or socket; to several, \
         as in core:2; to the CPUs of user:0+1,2+3; to none; or to a share of all cores, the default",
        |line, it| line.set_bind(it.value()?),
    ),
    does(
        "-map-by -mapby --map POLICY",
        "Place each rank on the next such unit, slot or node, or N on each unit with ppr:N:UNIT. \
         :PE=N after it gives each rank N cores",
        |line, it| line.set_map(it.text(0)?),
    ),
    does(
        "--rank-by --rankby ORDER",
        "Number the ranks by slot, by node, or in the order of their CPUs with core or fill",
        |line, it| set(&mut line.request.rank_by, Some(it.text(0)?.into())),
    ),
    does(
        "--cpu-set --cpu-list LIST",
        "Use only these cores, in hwloc's logical numbers, as in 0-3,8",
        |line, it| line.set_cpus(it.text(0)?),
    ),
    does("--use-hwthread-cpus", "Count and bind to hardware threads, not cores", |line, _| {
        line.modify("hwtcpus")
    }),
    does("--report-bindings --display-map", "Print each rank's host and CPUs", |line, _| {
        set(&mut line.request.job.report_bindings, true)
    }),
    does("--display map|bindings", "The same as --report-bindings", |line, it| {
        let is_known = |word: &str| ["map", "bind", "binding", "bindings"].contains(&word);
        ensure!(it.text(0)?.to_lowercase().split(',').all(is_known), "Weft shows map and bindings");
        set(&mut line.request.job.report_bindings, true)
    }),
    does("--cpus-per-proc --cpus-per-rank N", "The same as :PE=N", |line, it| {
        line.modify(&format!("pe={}", it.text(0)?))
    }),
    does("--npersocket N", "The same as --map-by ppr:N:socket", |line, it| {
        line.set_map(&format!("ppr:{}:socket", it.text(0)?))
    }),
    does("--ppr N:UNIT", "The same as --map-by ppr:N:UNIT", |line, it| {
        line.set_map(&format!("ppr:{}", it.text(0)?))
    }),
    does("--bycore", "The same as --map-by core", |line, _| line.set_map("core")),
    does("--bysocket", "The same as --map-by socket", |line, _| line.set_map("socket")),
    does("--bind-to-core", "The same as --bind-to core", |line, _| line.set_bind("core".parse()?)),
    does("--bind-to-socket", "The same as --bind-to socket", |line, _| {
        line.set_bind("socket".parse()?)
    }),
    does("--bind-to-none", "The same as --bind-to none", |line, _| line.set_bind("none".parse()?)),
];

const STREAMS: &[Flag] = &[
    does("-stdin RANK|all|none", "The ranks that get the input: by default, rank 0", |line, it| {
        set(&mut line.request.job.stdin, Some(it.value()?))
    }),
    does("-l -prepend-rank --tag-output", "Begin each line with its rank, as in [3]", |line, _| {
        set(&mut line.request.job.tag_output, true)
    }),
    does(
        "-prepend-pattern PATTERN",
        "Begin each line with this, where %r is the rank and %h the host",
        |line, it| set(&mut line.request.streams.tag, Some(it.value()?)),
    ),
    does(
        "-outfile-pattern -outfile --stdout PATTERN",
        "Write each rank's standard output to this file",
        |line, it| set(&mut line.request.job.stdout, Some(it.value()?)),
    ),
    does(
        "-errfile-pattern -errfile --stderr PATTERN",
        "Likewise, its standard error",
        |line, it| set(&mut line.request.job.stderr, Some(it.value()?)),
    ),
    does(
        "--output-filename DIR[:nocopy]",
        "Write to DIR/1/rank.N/stdout and stderr as well, or with :nocopy instead",
        |line, it| line.set_output_filename(it.text(0)?),
    ),
    does("--output-directory DIR", "The same as --output dir=DIR", |line, it| {
        line.set_output(&format!("dir={}", it.text(0)?))
    }),
    does(
        "--output DIRECTIVE,...",
        "tag; merge; dir=DIR, for DIR/1/rank.N/stdout; or file=STEM, for STEM.N.out. \
         With :copy, the files' text is shown too",
        |line, it| line.set_output(it.text(0)?),
    ),
    does("--merge-stderr-to-stdout", "Join each rank's two streams", |line, _| {
        set(&mut line.request.streams.merges, true)
    }),
];

const JOB: &[Flag] = &[
    Flag {
        usage: "-configfile --app FILE",
        effect: Effect::Includes("Read a program, with its options, from each line of this file"),
    },
    does("-genv NAME VALUE", "Set a variable for every program", |line, it| {
        push(&mut line.request.job.genv, assignment(&it.values[0], &it.values[1])?)
    }),
    does("-genvlist NAME,...", "As -envlist, for every program", |line, it| {
        set(&mut line.request.inherits, only(it.text(0)?))
    }),
    does("-genvnone", "As -envnone, for every program", |line, _| {
        set(&mut line.request.inherits, only(""))
    }),
    does("-genvall", "As -envall, for every program", |line, _| {
        set(&mut line.request.inherits, None)
    }),
    does("-gwdir DIR", "As -wdir, for every program", |line, it| {
        set(&mut line.request.directory, Some((&it.values[0]).into()))
    }),
    does(
        "-usize --universe-size N",
        "MPI_UNIVERSE_SIZE: a number, system or infinite",
        |line, it| set(&mut line.request.job.universe_size, Some(it.value()?)),
    ),
    does("--timeout SECONDS", "End the job after this long, with the status 124", |line, it| {
        line.set_timeout(it.text(0)?)
    }),
    does(
        "-disable-auto-cleanup --enable-recovery --keep-going",
        "Let the other ranks go on when one fails",
        |line, _| set(&mut line.request.job.keep_going, true),
    ),
    does(
        "--mca --gmca --omca --gomca NAME VALUE",
        "Apply one of the settings that `weft config import` knows. One that Weft lacks gets a warning",
        |line, it| line.set_mca(it.text(0)?, it.text(1)?),
    ),
    does("--tune -am -amca FILE,...", "Read --mca and -x options from files", |line, it| {
        let mut settings = McaFlags::read(it.text(0)?.split(','))?.into_iter();
        settings.try_for_each(|(name, value)| line.set_mca(&name, &value))
    }),
    does("-iface NAME", "The interface for tcp, and for Hydra if it is used", |line, it| {
        push(&mut line.request.settings, format!("transport.tcp.interfaces={}", it.text(0)?))?;
        set(&mut line.request.launcher.interface, Some(it.values[0].clone()))
    }),
];

const LAUNCHER: &[Flag] = &[
    does("-launcher -bootstrap NAME", "Passed to Hydra, unless it is slurm", |line, it| {
        match it.text(0)? {
            "slurm" => Ok(()),
            _ => line.pass_on(Launcher::Hydra, "-launcher", &it.values),
        }
    }),
    passed("-launcher-exec -bootstrap-exec PROGRAM", Launcher::Hydra),
    passed("-localhost NAME", Launcher::Hydra),
    passed("-demux ENGINE", Launcher::Hydra),
    passed("-enable-x", Launcher::Hydra),
    does("--prtemca NAME VALUE", "Passed to prterun, unless it is about binding", |line, it| {
        match it.text(0)?.split('_').next() {
            Some("rmaps" | "hwloc") => line.set_mca(it.text(0)?, it.text(1)?),
            _ => line.pass_on(Launcher::Prterun, "--prtemca", &it.values),
        }
    }),
    passed("--pmixmca NAME VALUE", Launcher::Prterun),
    passed("--prefix DIR", Launcher::Prterun),
    passed("--launch-agent PROGRAM", Launcher::Prterun),
    passed("--tmpdir DIR", Launcher::Prterun),
];

const IDLE: &[Flag] = &[
    idle("--allow-run-as-root --byslot --disable-recovery --hetero-nodes -disable-x", "Always so"),
    idle("--leave-session-attached --debug-daemons", "There are no daemons on one machine"),
    idle("--noprefix --novm --do-not-resolve -disable-hostname-propagation", "Always so"),
    idle("-rmk NAME", "The batch system is found from the environment"),
    idle("-topolib NAME", "It is hwloc"),
    idle(
        "-v -verbose -q --quiet --show-progress -print-all-exitcodes",
        "The launcher names the ranks that fail. WEFT_LOG=info tells more",
    ),
];

const REFUSED: &[Flag] = &[
    refused(
        "-rf --rankfile -rankmap -order-nodes",
        "list the hosts in order with -host, and the CPUs with -bind-to user:LIST",
    ),
    refused("--default-hostfile", "name the file with -hostfile, or in HYDRA_HOST_FILE"),
    refused("-nolocal -skip-launch-node", "leave this host out of the list of hosts"),
    refused("-membind", "Weft binds CPUs only: start the program through numactl"),
    refused("-binding", "use -bind-to and -map-by"),
    refused("-gpus-per-proc --gpu-support -memory-alloc-kinds", "Weft does not support GPUs"),
    refused("-s", "Intel MPI and Open MPI differ on it: choose the input's ranks with -stdin"),
    refused("--preload-binary --preload-files -hybrid-hosts", "all hosts need the same paths"),
    refused("--timestamp-output --xml --xml-file", "output is passed on as it is, or with -l"),
    refused(
        "--xterm --debug --debugger -tv -gdb",
        "start the debugger as the program, as in `mpiexec -n 2 xterm -e gdb ./program`",
    ),
    refused(
        "--get-stack-traces --report-state-on-timeout",
        "use `weft inspect` while the job runs",
    ),
    refused("--display-allocation --display-topo --display-devel-map", "use --report-bindings"),
    refused(
        "-nameserver --ompi-server --dvm --hnp --report-uri",
        "Weft needs no server: a published name reaches the user's other jobs on the host",
    ),
    refused("-soft", "a job gets the number of ranks that -n names, or does not start"),
    refused("--with-ft --continuous --max-restarts", "no rank is restarted; see --keep-going"),
    refused("-pmi-port", "Weft speaks PMI over an inherited socket only"),
];

#[cfg(test)]
mod tests {
    #[test]
    fn no_spelling_has_two_meanings() {
        let mut seen = std::collections::HashSet::new();
        super::names().for_each(|name| assert!(seen.insert(name), "{name}"));
    }
}
