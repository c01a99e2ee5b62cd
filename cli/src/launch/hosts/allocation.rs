//! The hosts and slots that a batch system has given this job.

use super::{Entry, Hosts, count, names};
use anyhow::{Context, Result, bail};

const SLURM_JOB: &str = "SLURM_JOB_ID";
const SLURM_TASKS: &str = "SLURM_TASKS_PER_NODE";
/// Stands in where Slurm leaves the tasks out, as under `--distribution=arbitrary`.
const SLURM_CPUS: &str = "SLURM_JOB_CPUS_PER_NODE";
/// The job's nodes and, inside a step of `srun`, the step's. The tasks are those of one of them.
const SLURM_NODES: [&str; 2] = ["SLURM_JOB_NODELIST", "SLURM_STEP_NODELIST"];
/// PBS's and LSF's files, which have a line for each slot.
const FILES: [&str; 2] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE"];

pub(in crate::launch) fn is_in_slurm() -> bool {
    std::env::var_os(SLURM_JOB).is_some_and(|id| !id.is_empty())
}

pub(super) fn hosts(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Hosts>> {
    if variable(SLURM_JOB).is_some() {
        let hosts = slurm(variable).context("cannot read Slurm's allocation (-host overrides it)");
        return hosts.map(Some);
    }
    let file = FILES.into_iter().find_map(|name| Some((name, variable(name)?)));
    file.map(|(name, path)| Hosts::read(path.as_ref()).context(name)).transpose()
}

fn slurm(variable: impl Fn(&str) -> Option<String>) -> Result<Hosts> {
    let (name, per_slot) = match variable(SLURM_TASKS) {
        Some(_) => (SLURM_TASKS, None),
        None => (SLURM_CPUS, variable("SLURM_CPUS_PER_TASK")),
    };
    let per_slot = per_slot.map_or(Ok(1), |it| count(&it)).context("SLURM_CPUS_PER_TASK")?;
    let tasks = variable(name).with_context(|| format!("{SLURM_TASKS} is not set"))?;
    let runs = tasks.split(',').map(|run| {
        let repeated = run.strip_suffix(')').and_then(|run| run.split_once("(x"));
        let (slots, nodes) = repeated.unwrap_or((run, "1"));
        Ok(std::iter::repeat_n((count(slots)? / per_slot).max(1), count(nodes)? as usize))
    });
    let runs = runs.collect::<Result<Vec<_>>>().context(name)?;
    for list in SLURM_NODES {
        let nodes = names::expand(&variable(list).unwrap_or_default()).context(list)?;
        if nodes.len() == runs.iter().map(ExactSizeIterator::len).sum::<usize>() {
            let entries = nodes.iter().zip(runs.into_iter().flatten());
            let entries = entries.map(|(node, slots)| Ok(Entry { slots, ..Entry::parse(node)? }));
            return entries.collect::<Result<_>>().context(list).map(Hosts);
        }
    }
    bail!("{name}={tasks} does not match the nodes of {}", SLURM_NODES[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocated(environment: &str) -> Result<Option<Hosts>> {
        hosts(|name| {
            let mut pairs = environment.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
        })
    }

    #[test]
    fn slurms_tasks_are_the_slots_of_the_job_or_of_the_step() {
        let job = "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-3] SLURM_STEP_NODELIST=n2";
        for (tasks, expected) in [("4(x2),1", "n1:4,n2:4,n3"), ("5", "n2:5")] {
            let hosts = allocated(&format!("{job} {SLURM_TASKS}={tasks}")).unwrap();
            assert_eq!(hosts, Some(expected.parse().unwrap()));
        }
        for tasks in ["1,1", "2(x", "0(x3)"] {
            assert!(allocated(&format!("{job} {SLURM_TASKS}={tasks}")).is_err(), "{tasks}");
        }
        let by_cpus = allocated(&format!("{job} {SLURM_CPUS}=8,4(x2) SLURM_CPUS_PER_TASK=4"));
        assert_eq!(by_cpus.unwrap(), Some("n1:2,n2,n3".parse().unwrap()));
        assert_eq!(allocated("SLURM_CONF=/etc/slurm.conf").unwrap(), None);
    }
}
