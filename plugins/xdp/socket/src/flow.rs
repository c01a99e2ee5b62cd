//! Flow rules, which make a card put a rank's packets on that rank's queue.
//!
//! A rule outlives the process that set it. So each has an empty file, named `CARD QUEUE ADDRESS:PORT`,
//! from before it is set until it has been deleted.

use crate::ethtool::{Ethtool, Rule};
use std::{
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

/// The queues that no packet reaches without a new rule. There are none if the card does not say.
pub(crate) fn unfed_queues(card: Ethtool<'_>, queues: u32) -> Vec<u32> {
    let (Ok(table), Ok(rules)) = (card.rss_table(), card.rules()) else { return Vec::new() };
    if table.is_empty() || rules.iter().any(Rule::spreads) || follows_threads(card.0) {
        return Vec::new();
    }
    let is_fed =
        |queue: &u32| table.contains(queue) || rules.iter().any(|it| it.queue == u64::from(*queue));
    // The first also gets whatever cannot be hashed.
    (1..queues).filter(|queue| !is_fed(queue)).collect()
}

/// Whether the kernel may steer any flow to any queue, by accelerated RFS. No list shows those rules.
fn follows_threads(card: &str) -> bool {
    let queues =
        fs::read_dir(format!("/sys/class/net/{card}/queues")).into_iter().flatten().flatten();
    queues
        .flat_map(|queue| fs::read_to_string(queue.path().join("rps_flow_cnt")))
        .any(|flows| flows.trim() != "0")
}

/// A rule, until this is dropped.
pub(crate) struct FlowRule {
    card: String,
    rule: Rule,
    record: PathBuf,
}

impl FlowRule {
    pub(crate) fn set(records: &Path, card: &str, queue: u32, to: SocketAddr) -> io::Result<Self> {
        let record = records.join(format!("{card} {queue} {to}"));
        fs::write(&record, "")?;
        let this = Self { card: card.to_owned(), rule: Rule::new(to, queue), record };
        Ethtool(card).insert(this.rule).map(|()| this)
    }

    /// Deletes the rules that an earlier server has left.
    pub(crate) fn clear_stale(records: &Path) -> io::Result<()> {
        for entry in fs::read_dir(records)? {
            let (record, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            if let [card, queue, to] = name.to_string_lossy().split(' ').collect::<Vec<_>>()[..]
                && let (Ok(queue), Ok(to)) = (queue.parse(), to.parse())
            {
                log::info!("clearing the stale flow rule for {to} on {card}");
                drop(Self { card: card.to_owned(), rule: Rule::new(to, queue), record });
            }
        }
        Ok(())
    }
}

impl Drop for FlowRule {
    fn drop(&mut self) {
        let card = Ethtool(&self.card);
        let listed = card.rules().or_else(|error| match error.raw_os_error() {
            // The card has gone, or has dropped all its rules.
            Some(libc::ENODEV | libc::EOPNOTSUPP) => Ok(Vec::new()),
            _ => Err(error),
        });
        let deleted = listed.and_then(|rules| {
            rules
                .into_iter()
                .filter(|it| it.is_report_of(&self.rule))
                .try_for_each(|it| card.delete(it))
        });
        if let Err(error) = deleted.and_then(|()| fs::remove_file(&self.record)) {
            log::warn!("cannot clear the flow rule of {}: {error}", self.record.display());
        }
    }
}
