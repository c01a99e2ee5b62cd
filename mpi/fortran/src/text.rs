//! Strings, which Fortran pads with blanks and C terminates.

use std::ptr;

use crate::{
    argument::{Argument, Pointer},
    c, marker,
};

/// A string that the call reads.
pub(crate) struct Text(Vec<u8>);

impl Text {
    /// Without blanks at either end.
    pub(crate) fn new(text: Argument<u8>, len: usize) -> Self {
        Self::of(text.elements(len as i64).trim_ascii())
    }

    /// For a name, whose leading blanks count.
    pub(crate) fn indented(text: Argument<u8>, len: usize) -> Self {
        Self::of(text.elements(len as i64).trim_ascii_end())
    }

    fn of(bytes: &[u8]) -> Self {
        Self([bytes, b"\0"].concat())
    }

    pub(crate) fn pointer(&mut self) -> Pointer {
        self.0.as_mut_ptr().cast()
    }
}

/// A string that the call may set. What does not fit is cut off.
pub(crate) struct TextOut {
    own: Argument<u8>,
    len: usize,
    /// It has no terminator until C has written one.
    room: Vec<u8>,
}

impl TextOut {
    pub(crate) fn new(own: Argument<u8>, len: usize) -> Self {
        // C takes there to be room for the longest string of its kind, and none is longer than this.
        let longest = c::MPI_MAX_LIBRARY_VERSION_STRING.max(c::MPI_MAX_PORT_NAME) as usize;
        Self { own, len, room: vec![b' '; len.max(longest) + 1] }
    }

    pub(crate) fn pointer(&mut self) -> Pointer {
        self.room.as_mut_ptr().cast()
    }
}

impl Drop for TextOut {
    fn drop(&mut self) {
        if let Some(end) = self.room.iter().position(|&byte| byte == 0) {
            self.room[end..].fill(b' ');
            self.own.results(self.len as i64).copy_from_slice(&self.room[..self.len]);
        }
    }
}

/// An array of strings, which ends with a null pointer in C.
pub(crate) struct Words {
    /// `None` for `MPI_ARGV_NULL`.
    pointers: Option<Vec<Pointer>>,
    _words: Vec<Text>,
}

impl Words {
    pub(crate) fn new(first: Argument<u8>, len: usize, count: i32) -> Self {
        Self::of((0..count.max(0) as usize).map(|index| word(first, len, index)))
    }

    /// Those before one that is blank.
    pub(crate) fn until_blank(first: Argument<u8>, len: usize) -> Self {
        Self::row(first, len, 0, 1)
    }

    fn row(first: Argument<u8>, len: usize, start: usize, step: usize) -> Self {
        if marker::is_null(first) {
            return Self { pointers: None, _words: Vec::new() };
        }
        let all = (start..).step_by(step).map(|index| word(first, len, index));
        Self::of(all.take_while(|word| !word.is_empty()))
    }

    fn of<'call>(words: impl Iterator<Item = &'call [u8]>) -> Self {
        let mut words: Vec<_> = words.map(Text::of).collect();
        let pointers = words.iter_mut().map(Text::pointer).chain([ptr::null_mut()]).collect();
        Self { pointers: Some(pointers), _words: words }
    }

    pub(crate) fn pointer(&mut self) -> Pointer {
        self.pointers.as_mut().map_or(ptr::null_mut(), |pointers| pointers.as_mut_ptr().cast())
    }
}

fn word<'call>(first: Argument<u8>, len: usize, index: usize) -> &'call [u8] {
    first.elements(((index + 1) * len) as i64)[index * len..].trim_ascii()
}

/// The arguments of `count` commands: a row of a matrix for each.
pub(crate) struct Lines {
    pointers: Vec<Pointer>,
    _lines: Vec<Words>,
}

impl Lines {
    pub(crate) fn new(first: Argument<u8>, len: usize, count: i32) -> Self {
        let count = if marker::is_null(first) { 0 } else { count.max(0) as usize };
        let mut lines: Vec<_> = (0..count).map(|row| Words::row(first, len, row, count)).collect();
        Self { pointers: lines.iter_mut().map(Words::pointer).collect(), _lines: lines }
    }

    pub(crate) fn pointer(&mut self) -> Pointer {
        if self.pointers.is_empty() { ptr::null_mut() } else { self.pointers.as_mut_ptr().cast() }
    }
}
