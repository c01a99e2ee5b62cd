//! One rank's part in measuring every link.

use super::{
    Failed, Link, Links,
    schedule::{self, Pair},
};
use crate::bench::{
    Case, Contender, Plan,
    control::Control,
    nested::NestedJob,
    results::{Member, Row},
};
use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};
use weft_pml::{Error, ErrorKind, Rank};

/// The results grow with the square of this.
const MOST_RANKS: usize = 512;

pub(in crate::bench) struct Survey<'all> {
    control: &'all Arc<Control>,
    members: &'all [Member],
    plan: &'all Plan,
    /// This rank's pair in each round.
    pairs: Vec<Option<Pair>>,
    rank: u32,
}

/// What this rank has found out about one contender.
#[derive(Default)]
struct Findings {
    /// By case and peer, where this rank leads.
    series: BTreeMap<(Case, u32), Series>,
    /// Why a peer cannot be reached.
    failed: BTreeMap<u32, String>,
}

#[derive(Default)]
struct Series {
    over: String,
    at_once: usize,
    passes: Vec<Vec<f64>>,
}

/// A series as rank 0 gets it.
#[derive(Serialize, Deserialize)]
struct Summary {
    to: u32,
    over: String,
    at_once: usize,
    row: Row,
}

fn is_lost_peer(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(Error::kind);
    matches!(kind, Some(ErrorKind::PeerFailed | ErrorKind::Unreachable))
}

impl<'all> Survey<'all> {
    pub(in crate::bench) fn new(
        control: &'all Arc<Control>,
        members: &'all [Member],
        plan: &'all Plan,
    ) -> Result<Self> {
        let (rank, size) = (control.placement().rank, members.len());
        ensure!(
            size <= MOST_RANKS,
            "links are measured among {MOST_RANKS} ranks at most, not {size}: start one on each \
             host, or take the hosts in parts"
        );
        // A rank connects to every other, and rank 0 does so twice.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let rounds = schedule::rounds(&Vec::from_iter(members.iter().map(|it| it.host_number)));
        let own = |round: Vec<Pair>| round.into_iter().find(|pair| pair.ranks.contains(&rank));
        Ok(Self { control, members, plan, pairs: rounds.into_iter().map(own).collect(), rank })
    }

    /// Only rank 0 gets any links.
    pub(in crate::bench) fn run(
        &self,
        contenders: &[Contender],
        passes: u32,
        slow_factor: f64,
    ) -> Result<Links> {
        let mut findings = Vec::from_iter(contenders.iter().map(|_| Findings::default()));
        for pass in 1..=passes {
            if self.rank == 0 {
                eprintln!("Pass {pass} of {passes}, in {} rounds", self.pairs.len());
            }
            for (contender, findings) in contenders.iter().zip(&mut findings) {
                self.pass(contender, findings)?;
            }
        }
        let (mut rows, mut failed) = (Vec::new(), Vec::new());
        for (contender, findings) in contenders.iter().zip(findings) {
            failed.extend(self.gather_failures(contender, &findings.failed)?);
            rows.extend(self.gather_links(contender, findings.series)?);
        }
        Ok(Links::judge(rows, failed, slow_factor))
    }

    fn pass(&self, contender: &Contender, findings: &mut Findings) -> Result<()> {
        let job = NestedJob::start(self.control, contender)?;
        for peer in (0..job.weft().size()).filter(|&peer| peer != self.rank) {
            if let Err(why) = job.route(Rank(peer))? {
                findings.failed.insert(peer, format!("no route ({why})"));
            }
        }
        // Neither end tries a link that either has given up.
        let given_up = self.control.share(&Vec::from_iter(findings.failed.keys().copied()))?;
        for pair in &self.pairs {
            for &case in &self.plan.cases {
                for leader in 0..if case.test.has_direction() { 2 } else { 1 } {
                    // The pairs that share a card must do the same at the same time.
                    job.barrier()?;
                    let Some(pair) = pair else { continue };
                    let peer = pair.ranks[usize::from(pair.ranks[0] == self.rank)];
                    if !findings.failed.contains_key(&peer)
                        && !given_up[peer as usize].contains(&self.rank)
                    {
                        let leads = pair.ranks[leader] == self.rank;
                        self.measure(&job, (peer, pair.at_once), leads, case, findings)?;
                    }
                }
            }
        }
        match job.finish() {
            // That is a link's failure. A rank's would end the coordinating job too.
            Err(error) if is_lost_peer(&error) => Ok(()),
            finished => finished,
        }
    }

    fn measure(
        &self,
        job: &NestedJob,
        (peer, at_once): (u32, usize),
        leads: bool,
        case: Case,
        findings: &mut Findings,
    ) -> Result<()> {
        let _limit = job.limit(Rank(peer), self.plan.allowance(case))?;
        match self.plan.run_case(job.weft().world(), Rank(peer), leads, case) {
            Ok(samples) if leads => {
                let series = findings.series.entry((case, peer)).or_default();
                // Asked afterwards, since the link may have failed over.
                (series.over, series.at_once) =
                    (job.route(Rank(peer))?.unwrap_or_default(), at_once);
                series.passes.push(samples);
            }
            Ok(_) => {}
            Err(error) if is_lost_peer(&error) => {
                _ = findings.failed.insert(peer, error.to_string())
            }
            Err(error) => self.control.abort(&error.context(format!("the link to rank {peer}"))),
        }
        Ok(())
    }

    fn gather_links(
        &self,
        contender: &Contender,
        series: BTreeMap<(Case, u32), Series>,
    ) -> Result<Vec<Link>> {
        let summary = |((case, to), Series { over, at_once, passes })| Summary {
            to,
            over,
            at_once,
            row: Row::new(&contender.name, case, &passes),
        };
        let all = self.control.gather(&Vec::from_iter(series.into_iter().map(summary)))?;
        let host = |rank: u32| self.members[rank as usize].host_number;
        let link = |from, Summary { to, over, at_once, row }| {
            let within_host = host(from) == host(to);
            Link {
                from,
                to,
                over,
                within_host,
                at_once,
                typical: row.median,
                slow: false,
                unclear: false,
                row,
            }
        };
        let by_rank = (0..).zip(all);
        Ok(by_rank.flat_map(|(from, led)| led.into_iter().map(move |it| link(from, it))).collect())
    }

    /// Each failed link once, in the words of its lower rank.
    fn gather_failures(
        &self,
        contender: &Contender,
        own: &BTreeMap<u32, String>,
    ) -> Result<Vec<Failed>> {
        let mut pairs = BTreeMap::new();
        for (rank, failed) in (0u32..).zip(self.control.gather(own)?) {
            for (peer, why) in failed {
                pairs.entry([rank.min(peer), rank.max(peer)]).or_insert(why);
            }
        }
        let failed = |(ranks, why)| Failed { transport: contender.name.clone(), ranks, why };
        Ok(pairs.into_iter().map(failed).collect())
    }
}
