use super::{FORMS, bins::Bins, fifo::Fifo, form_of, key_in_form, key_of};
use crate::envelope::Envelope;

/// Receives that wait for a message, each named by its request's slot.
#[derive(Default)]
pub(crate) struct Posted {
    /// Those that no message has passed over. All of them are younger than any in a bin.
    fresh: Fifo<(Envelope, u32)>,
    bins: Bins,
    binned_by_form: [u32; FORMS],
    /// A bit for each form that has receives in the bins.
    forms: u8,
    /// By slot, a binned receive's turn.
    turns: Vec<u64>,
    last_turn: u64,
}

impl Posted {
    /// Whether `push` would need no allocation.
    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        self.fresh.has_room()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, slot: u32, pattern: Envelope) {
        self.fresh.push((pattern, slot));
    }

    /// Removes the earliest receive that takes `message`.
    #[inline(always)]
    pub(crate) fn take(&mut self, message: &Envelope) -> Option<u32> {
        if self.forms == 0 {
            let (pattern, slot) = self.fresh.front()?;
            if pattern.takes(message) {
                self.fresh.advance(1);
                return Some(slot);
            }
        }
        self.search(message.to_words())
    }

    /// Removes the earliest receives, as long as `ends` each. Gives their number.
    #[inline(always)]
    pub(crate) fn take_while(&mut self, mut ends: impl FnMut(&Envelope, u32) -> bool) -> usize {
        let earliest = if self.forms == 0 { self.fresh.as_slice() } else { &[] };
        let count = earliest.iter().take_while(|(pattern, slot)| ends(pattern, *slot)).count();
        self.fresh.advance(count);
        count
    }

    /// Removes a receive that is posted.
    pub(crate) fn remove(&mut self, slot: u32) {
        if self.fresh.as_slice().last().is_some_and(|&(_, newest)| newest == slot) {
            self.fresh.pop_back();
            return;
        }
        while let Some((pattern, slot)) = self.fresh.pop_front() {
            self.bin(&pattern, slot);
        }
        self.unbin(slot, form_of(&Envelope::from_words(self.bins.key(slot))));
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.bins.is_empty() && self.fresh.as_slice().is_empty()
    }

    #[inline(never)]
    fn search(&mut self, message: (u64, u64)) -> Option<u32> {
        let message = Envelope::from_words(message);
        // With one form in use, as is usual, there is nothing to compare.
        let binned = match self.forms {
            0 => None,
            1 => self.first_in_form(&message, 0),
            _ => self.earliest_binned(&message),
        };
        match binned {
            Some((slot, form)) => {
                self.unbin(slot, form);
                Some(slot)
            }
            None => self.search_fresh(&message),
        }
    }

    #[inline(always)]
    fn first_in_form(&self, message: &Envelope, form: usize) -> Option<(u32, usize)> {
        Some((self.bins.first(key_in_form(message, form)?)?, form))
    }

    #[inline(never)]
    fn earliest_binned(&self, message: &Envelope) -> Option<(u32, usize)> {
        if self.forms.is_power_of_two() {
            return self.first_in_form(message, self.forms.trailing_zeros() as usize);
        }
        let in_use = (0..FORMS).filter(|&form| self.forms & 1 << form != 0);
        let firsts = in_use.filter_map(|form| self.first_in_form(message, form));
        firsts.min_by_key(|&(slot, _)| self.turns[slot as usize])
    }

    #[inline(never)]
    fn search_fresh(&mut self, message: &Envelope) -> Option<u32> {
        loop {
            let (pattern, slot) = self.fresh.pop_front()?;
            if pattern.takes(message) {
                return Some(slot);
            }
            self.bin(&pattern, slot);
        }
    }

    #[inline(always)]
    fn bin(&mut self, pattern: &Envelope, slot: u32) {
        if slot as usize >= self.turns.len() {
            self.turns.resize((slot as usize + 1).next_multiple_of(64), 0);
        }
        self.last_turn += 1;
        self.turns[slot as usize] = self.last_turn;
        self.binned_by_form[form_of(pattern)] += 1;
        self.forms |= 1 << form_of(pattern);
        self.bins.push(key_of(pattern), slot);
    }

    #[inline(always)]
    fn unbin(&mut self, slot: u32, form: usize) {
        self.bins.remove(slot);
        self.binned_by_form[form] -= 1;
        if self.binned_by_form[form] == 0 {
            self.forms &= !(1 << form);
        }
    }
}
