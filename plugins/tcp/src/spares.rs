//! Buffers that pass from one connection to the next.

/// The most of one kind that a module keeps.
const MAX_SPARES: usize = 8;

/// Boxes that connections borrow only while they hold bytes, so that an idle peer has none.
#[derive(Default)]
pub(crate) struct Spares<T>(Vec<Box<T>>);

impl<T: Default> Spares<T> {
    #[inline]
    pub(crate) fn take(&mut self) -> Box<T> {
        self.0.pop().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn give(&mut self, spare: Option<Box<T>>) {
        if let Some(spare) = spare.filter(|_| self.0.len() < MAX_SPARES) {
            self.0.push(spare);
        }
    }
}
