//! Tells from the environment which launcher started this process.

use super::{Launcher, alone::Alone, ancestry, launcher_error, pmi::Pmi, pmix::Pmix};
use crate::Result;
use std::sync::atomic::{AtomicBool, Ordering};

const USE_ANOTHER: &str = "start the job with `weft run`, Hydra, Slurm or a PMIx launcher";

/// Variables in which launchers give the job's size, and what to do if that is all they give.
const SIZES: [(&str, &str); 6] = [
    ("SLURM_STEP_NUM_TASKS", "start it with `srun --mpi=pmi2` or `srun --mpi=pmix`"),
    ("PMI_SIZE", "the launcher must also set PMI_FD"),
    ("OMPI_COMM_WORLD_SIZE", "use Open MPI 4 or later, which offers PMIx"),
    ("MV2_COMM_WORLD_SIZE", USE_ANOTHER),
    ("JSM_NAMESPACE_SIZE", USE_ANOTHER),
    ("FLUX_JOB_SIZE", "start it with `flux run -o pmi=simple`"),
];

/// Variables that show a launcher, but not the job's size.
const MARKS: [(&str, &str); 5] = [
    ("PMI_PORT", "Weft speaks PMI over PMI_FD only: leave out Hydra's `-pmi-port`"),
    ("PMIX_RANK", "the launcher must also set PMIX_NAMESPACE"),
    ("PMI_RANK", "the launcher must also set PMI_FD and PMI_SIZE"),
    ("PALS_RANKID", "start it with `mpiexec --pmi=pmix`"),
    ("ALPS_APP_PE", USE_ANOTHER),
];

#[derive(Debug, PartialEq)]
enum Found {
    Nothing,
    Pmi { fd: u32, rank: u32, size: u32 },
    Pmix,
}

pub(super) fn launcher() -> Result<Box<dyn Launcher>> {
    static JOINED: AtomicBool = AtomicBool::new(false);
    let found = find(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))?;
    if found != Found::Nothing && JOINED.swap(true, Ordering::Relaxed) {
        return Err(launcher_error("this process has joined its job before, and can only once"));
    }
    Ok(match found {
        Found::Nothing => Box::new(Alone::default()),
        Found::Pmi { fd, rank, size } => Box::new(Pmi::inherit(fd, rank, size)?),
        Found::Pmix => Box::new(Pmix::connect()?),
    })
}

fn find(variable: impl Fn(&str) -> Option<String>) -> Result<Found> {
    let number = |name| {
        let text = variable(name)
            .ok_or_else(|| launcher_error(format!("the launcher set PMI_FD but not {name}")))?;
        text.parse().map_err(|_| launcher_error(format!("{name}={text:?} is not a number")))
    };
    // Either launcher may run inside the other's job, and pass that one's variables on.
    if let Some(namespace) = variable("PMIX_NAMESPACE") {
        let is_nearer = |fd| ancestry::is_nearest_launcher(fd, "PMIX_NAMESPACE", &namespace);
        if !variable("PMI_FD").and_then(|fd| fd.parse().ok()).is_some_and(is_nearer) {
            return Ok(Found::Pmix);
        }
    }
    if variable("PMI_FD").is_some() {
        let (fd, rank, size) = (number("PMI_FD")?, number("PMI_RANK")?, number("PMI_SIZE")?);
        if rank >= size {
            return Err(launcher_error(format!("PMI_RANK={rank} is not below PMI_SIZE={size}")));
        }
        return Ok(Found::Pmi { fd, rank, size });
    }
    let set = |(name, advice)| Some((name, variable(name)?, advice));
    let sizes: Vec<_> = SIZES.into_iter().filter_map(set).collect();
    let stranger = if sizes.is_empty() {
        MARKS.into_iter().find_map(set)
    } else {
        sizes.into_iter().find(|(_, size, _)| size != "1").or_else(|| set(MARKS[0]))
    };
    match stranger {
        None => Ok(Found::Nothing),
        Some((name, value, advice)) => Err(launcher_error(format!(
            "{name}={value} shows a launcher, but it offers neither PMI-1 nor PMIx: {advice}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_in(environment: &str) -> Result<Found> {
        let pairs = || environment.split(' ').filter_map(|pair| pair.split_once('='));
        find(|name| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[test]
    fn the_innermost_launcher_is_found() {
        let pmi = "SLURM_STEP_NUM_TASKS=2 PMI_FD=7 PMI_RANK=1 PMI_SIZE=4";
        assert_eq!(find_in(pmi), Ok(Found::Pmi { fd: 7, rank: 1, size: 4 }));
        assert_eq!(find_in("PMIX_NAMESPACE=a OMPI_COMM_WORLD_SIZE=2"), Ok(Found::Pmix));
    }

    #[test]
    fn a_batch_script_or_a_single_task_is_a_job_of_one() {
        for environment in ["", "SLURM_NTASKS=8 SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1"] {
            assert_eq!(find_in(environment), Ok(Found::Nothing));
        }
    }

    #[test]
    fn a_launcher_that_is_not_understood_is_an_error() {
        for (environment, expected) in [
            ("SLURM_STEP_NUM_TASKS=2", "--mpi=pmi2"),
            ("PMI_PORT=localhost:1 SLURM_STEP_NUM_TASKS=1", "-pmi-port"),
            ("PMI_RANK=0", "PMI_FD"),
            ("PMI_FD=7 PMI_RANK=0", "not PMI_SIZE"),
            ("PMI_FD=x PMI_RANK=0 PMI_SIZE=1", "not a number"),
            ("PMI_FD=7 PMI_RANK=2 PMI_SIZE=2", "not below"),
        ] {
            let message = find_in(environment).unwrap_err().to_string();
            assert!(message.contains(expected), "{environment}: {message}");
        }
    }
}
