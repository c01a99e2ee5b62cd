//! A question of `weft inspect` on its way to a rank, and that rank's answer on the way back.
//!
//! An inquiry holds its whole path, so the ranks that pass it on remember nothing.

use super::Snapshot;
use serde::{Deserialize, Serialize};

/// The most ranks on a path.
const LONGEST_PATH: usize = 16;

/// One line of what a rank tells `weft inspect`.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// The rank that was asked for.
    pub rank: u32,
    /// Its snapshot, or why the question did not reach it.
    pub outcome: Result<Snapshot, String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Inquiry {
    /// Which of the first rank's callers has asked.
    ticket: u64,
    /// From the rank that was called to the one that is to answer.
    path: Vec<u32>,
    /// An [`Answer`] in JSON.
    answer: Option<Vec<u8>>,
}

/// What a rank does with an inquiry.
pub(crate) enum Next {
    Answer,
    PassTo(u32),
    HandToCaller,
}

impl Inquiry {
    pub(super) fn question(ticket: u64, path: Vec<u32>) -> Self {
        Self { ticket, path, answer: None }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a vector takes any length")
    }

    /// Gives nothing if the path does not lead through `rank`, leaves the job, or has a loop.
    pub(crate) fn next(&self, rank: u32, size: u32) -> Option<Next> {
        let path = Some(&self.path).filter(|path| path.len() <= LONGEST_PATH)?;
        if (0..path.len()).any(|at| path[at] >= size || path[..at].contains(&path[at])) {
            return None;
        }
        let at = path.iter().position(|&step| step == rank)?;
        Some(match self.answer {
            None => path.get(at + 1).map_or(Next::Answer, |&next| Next::PassTo(next)),
            Some(_) => at.checked_sub(1).map_or(Next::HandToCaller, |at| Next::PassTo(path[at])),
        })
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.answer.is_some()
    }

    /// Whether another rank than the one that was called is to answer.
    pub(crate) fn travels(&self) -> bool {
        self.path.len() > 1
    }

    /// Turns it round.
    pub(crate) fn answer(&mut self, outcome: Result<Snapshot, String>) {
        let answer = Answer { rank: self.path.last().copied().unwrap_or_default(), outcome };
        self.answer = Some(serde_json::to_vec(&answer).expect("it has only plain fields"));
    }

    pub(super) fn into_answer(self) -> (u64, Vec<u8>) {
        (self.ticket, self.answer.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inquiry_goes_out_and_back_and_a_bad_path_leads_nowhere() {
        let mut inquiry = Inquiry::question(0, vec![4, 2, 7]);
        assert!(matches!(inquiry.next(2, 8), Some(Next::PassTo(7))));
        assert!(matches!(inquiry.next(7, 8), Some(Next::Answer)));
        inquiry.answer(Err(String::new()));
        assert!(matches!(inquiry.next(2, 8), Some(Next::PassTo(4))));
        assert!(matches!(inquiry.next(4, 8), Some(Next::HandToCaller)));
        for path in [vec![], vec![1], vec![0, 99], vec![0, 1, 0, 2], (0..17).collect()] {
            assert!(Inquiry::question(0, path).next(0, 99).is_none());
        }
    }
}
