//! The sequential model: a list of posted receives and a list of unexpected messages.

use super::{Message, Pattern, Program};
use weft_pml::{Limits, Mode};

/// What one rank saw of the messages sent to it, in the order of its calls.
#[derive(Debug, Default)]
pub struct History(pub(super) Vec<Event>);

/// A call that bears on matching. Messages are named by their index in the program.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// A receive, and the message that it took in the end.
    Post(Pattern, Option<usize>),
    Probe(Pattern, Option<usize>),
    Claim(Pattern, Option<usize>),
    /// Of the receive at this position.
    Cancel(usize),
    EnterFence,
    LeaveFence,
}

/// What a message's sender saw. Times are counted in fences.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Fate {
    pub(super) cancel_asked: u32,
    pub(super) completed: u32,
    pub(super) cancelled: u32,
}

impl Fate {
    pub(super) const NEVER: u32 = u32::MAX;
    pub(super) const UNKNOWN: Self =
        Self { cancel_asked: Self::NEVER, completed: Self::NEVER, cancelled: 0 };
}

/// Holds `rank`'s history against the model. `fates` has each rank's
/// [`Player::fates`](super::Player::fates).
pub fn check(
    program: &Program,
    rank: u32,
    history: &History,
    fates: &[Vec<Fate>],
    limits: Limits,
) -> Result<(), String> {
    let events = &history.0;
    let mut arrivals = Vec::new();
    for (index, message) in program.messages.iter().enumerate().filter(|(_, m)| m.to == rank) {
        let fate = fates[message.from as usize][index];
        let taken_at = taker(events, index, message, fate, limits)
            .map_err(|rule| format!("message {index} {rule}: {message:?}, {fate:?}"))?;
        arrivals.extend(taken_at.map(|taken_at| Arrival { index, message, taken_at }));
    }
    let timeline = Timeline { events, arrivals };
    timeline.replay(&timeline.order()?)
}

/// The position of the call that took a message, unless it was cancelled.
fn taker(
    events: &[Event],
    index: usize,
    message: &Message,
    fate: Fate,
    limits: Limits,
) -> Result<Option<usize>, &'static str> {
    let takes =
        |event| matches!(event, Event::Post(_, Some(m)) | Event::Claim(_, Some(m)) if m == index);
    let takers: Vec<usize> = (0..events.len()).filter(|&at| takes(events[at])).collect();
    let position = match (&takers[..], fate.cancelled != 0) {
        ([], true) if fate.cancel_asked == Fate::NEVER => return Err("was cancelled unasked"),
        ([], true) => return Ok(None),
        ([], false) => return Err("was neither received nor cancelled"),
        ([position], false) => *position,
        ([_], true) => return Err("was both received and cancelled"),
        _ => return Err("was received more than once"),
    };
    let phase = events[..position].iter().filter(|e| matches!(e, Event::LeaveFence)).count() as u32;
    if message.mode == Mode::Synchronous && fate.completed < phase {
        return Err("completed before it was matched");
    }
    if limits.cancel_sends && fate.cancel_asked < phase {
        return Err("was not cancelled, though it was unmatched");
    }
    Ok(Some(position))
}

struct Arrival<'a> {
    index: usize,
    message: &'a Message,
    taken_at: usize,
}

/// The calls, whose order is known, and the arrivals, whose place among them is not. A moment is
/// a call's position or, after all those, an arrival's. Cancelled messages play no part.
struct Timeline<'a> {
    events: &'a [Event],
    arrivals: Vec<Arrival<'a>>,
}

impl Timeline<'_> {
    fn moments(&self) -> impl Iterator<Item = (usize, &Arrival<'_>)> + Clone {
        (self.events.len()..).zip(&self.arrivals)
    }

    fn arrival_of(&self, message: usize) -> Option<usize> {
        self.moments().find(|(_, arrival)| arrival.index == message).map(|(moment, _)| moment)
    }

    fn positions(&self, wanted: impl Fn(&Event) -> bool) -> Vec<usize> {
        (0..self.events.len()).filter(|&at| wanted(&self.events[at])).collect()
    }

    /// Pairs of moments, of which the first must have come before the second.
    fn precedences(&self) -> Vec<(usize, usize)> {
        let mut pairs: Vec<_> = (1..self.events.len()).map(|at| (at - 1, at)).collect();
        let entries = self.positions(|event| matches!(event, Event::EnterFence));
        let exits = self.positions(|event| matches!(event, Event::LeaveFence));
        for (moment, Arrival { message, .. }) in self.moments() {
            let phase = message.phase as usize;
            pairs.extend(phase.checked_sub(1).map(|fence| (entries[fence], moment)));
            pairs.push((moment, exits[phase]));
            let same_stream = |m: &Message| (m.from, m.comm) == (message.from, message.comm);
            let next = self.moments().find(|(later, a)| *later > moment && same_stream(a.message));
            pairs.extend(next.map(|(later, _)| (moment, later)));
        }
        for (at, event) in self.events.iter().enumerate() {
            let (pattern, found, deadline) = match *event {
                Event::Probe(pattern, found) | Event::Claim(pattern, found) => {
                    (pattern, found, Some(at))
                }
                Event::Post(pattern, found) => {
                    let cancels = self.positions(|e| matches!(e, Event::Cancel(of) if *of == at));
                    (pattern, found, cancels.first().copied())
                }
                _ => continue,
            };
            let arrival = found.and_then(|message| self.arrival_of(message));
            pairs.extend(arrival.zip(deadline));
            // The call was answered before anything that it left to later calls arrived.
            let Some(answered) = (if found.is_some() { arrival } else { deadline }) else {
                continue;
            };
            let left = self.moments().filter(|(_, a)| a.taken_at > at && pattern.fits(a.message));
            pairs.extend(left.filter(|&(m, _)| m != answered).map(|(m, _)| (answered, m)));
        }
        pairs
    }

    /// An order of all moments that could explain the history.
    fn order(&self) -> Result<Vec<usize>, String> {
        let count = self.events.len() + self.arrivals.len();
        let (mut successors, mut waits) = (vec![Vec::new(); count], vec![0; count]);
        for (first, second) in self.precedences() {
            successors[first].push(second);
            waits[second] += 1;
        }
        let mut order: Vec<usize> = (0..count).filter(|&moment| waits[moment] == 0).collect();
        let mut done = 0;
        while let Some(&moment) = order.get(done) {
            done += 1;
            for &next in &successors[moment] {
                waits[next] -= 1;
                order.extend((waits[next] == 0).then_some(next));
            }
        }
        match (0..self.events.len()).find(|&at| waits[at] > 0) {
            Some(at) => {
                Err(format!("no order of arrivals leads to call {at} of {:?}", self.events))
            }
            None => Ok(order),
        }
    }

    /// Runs the model through `order`, and compares what each call finds.
    fn replay(&self, order: &[usize]) -> Result<(), String> {
        let mut posted: Vec<(usize, Pattern)> = Vec::new();
        let mut unexpected: Vec<&Arrival<'_>> = Vec::new();
        let mut finds = vec![None; self.events.len()];
        for &moment in order {
            match self.events.get(moment).copied() {
                None => {
                    let arrival = &self.arrivals[moment - self.events.len()];
                    match posted.iter().position(|(_, pattern)| pattern.fits(arrival.message)) {
                        Some(earliest) => finds[posted.remove(earliest).0] = Some(arrival.index),
                        None => unexpected.push(arrival),
                    }
                }
                Some(
                    call @ (Event::Post(pattern, _)
                    | Event::Probe(pattern, _)
                    | Event::Claim(pattern, _)),
                ) => {
                    let earliest = unexpected.iter().position(|a| pattern.fits(a.message));
                    finds[moment] = earliest.map(|at| unexpected[at].index);
                    match (call, earliest) {
                        (Event::Post(..) | Event::Claim(..), Some(at)) => _ = unexpected.remove(at),
                        (Event::Post(..), None) => posted.push((moment, pattern)),
                        _ => {}
                    }
                }
                Some(Event::Cancel(receive)) => posted.retain(|&(at, _)| at != receive),
                Some(Event::EnterFence | Event::LeaveFence) => {}
            }
        }
        for (at, (event, expected)) in self.events.iter().zip(finds).enumerate() {
            match *event {
                // A probe may see a message that is cancelled later.
                Event::Probe(_, Some(message)) if self.arrival_of(message).is_none() => {}
                Event::Post(_, found) | Event::Probe(_, found) | Event::Claim(_, found)
                    if found != expected =>
                {
                    return Err(format!("call {at} was {event:?}; the model finds {expected:?}"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
