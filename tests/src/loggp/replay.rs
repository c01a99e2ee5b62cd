//! Times a schedule, with no engine and no data.

use super::{Machine, Time, timeline::Timeline};

#[derive(Clone, Copy)]
pub(super) enum Step {
    Send {
        to: u16,
        len: u32,
    },
    Receive {
        from: u16,
    },
    /// For every receive so far.
    Wait,
}

impl Step {
    pub(super) fn send(to: u32, len: usize) -> Self {
        let len = len.try_into().expect("a message is shorter than 4 GiB");
        Self::Send { to: to.try_into().expect("ranks are few enough"), len }
    }

    pub(super) fn receive(from: u32) -> Self {
        Self::Receive { from: from as u16 }
    }
}

/// One rank's.
pub(super) type Steps = Box<dyn Iterator<Item = Step>>;

struct Rank {
    steps: Steps,
    /// By sender: the messages that have come, less those that have been asked for.
    balance: Vec<i16>,
    awaited: u32,
}

impl Rank {
    fn advance(&mut self, rank: u32, timeline: &mut Timeline) {
        for step in &mut self.steps {
            match step {
                Step::Send { to, len } => timeline.send(rank, to.into(), len as usize),
                Step::Receive { from } => {
                    self.balance[usize::from(from)] -= 1;
                    self.awaited += u32::from(self.balance[usize::from(from)] < 0);
                }
                Step::Wait if self.awaited > 0 => return,
                Step::Wait => {}
            }
        }
    }
}

/// All ranks start at once. Gives the time at which the last is done, unless that is past `limit`.
pub(super) fn replay(machine: Machine, steps: impl Fn(u32) -> Steps, limit: Time) -> Option<Time> {
    let mut timeline = Timeline::new(machine);
    let start = |rank| {
        let balance = vec![0; machine.ranks as usize];
        let mut started = Rank { steps: steps(rank), balance, awaited: 0 };
        started.advance(rank, &mut timeline);
        started
    };
    let (mut ranks, mut unasked) = (Vec::from_iter((0..machine.ranks).map(start)), 0);
    while let Some((from, to)) = timeline.next_arrival() {
        if timeline.now() > limit {
            return None;
        }
        let rank = &mut ranks[to as usize];
        rank.balance[from as usize] += 1;
        if rank.balance[from as usize] <= 0 {
            rank.awaited -= 1;
            if rank.awaited == 0 {
                rank.advance(to, &mut timeline);
            }
        }
    }
    for rank in &ranks {
        assert_eq!(rank.awaited, 0, "a rank waits for a message that no one sends");
        unasked |= rank.balance.iter().fold(0, |any, left| any | left);
    }
    assert_eq!(unasked, 0, "a message was sent that no one receives");
    Some(timeline.end()).filter(|&end| end <= limit)
}
