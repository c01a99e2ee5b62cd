//! Datatypes through every protocol, against a list of the offsets that each one selects.

use weft_pml::{
    Datatype, ErrorKind, Mode, Order, Rank, Result, Tag,
    raw::{self, Buffer},
};
use weft_tests::{Job, payload, scaled, traffic::meet};

/// A type with 48 bytes of data, its extent, and where those bytes are.
struct Layout(Datatype, usize, Vec<usize>);

impl Layout {
    fn new(datatype: Result<Datatype>, runs: &[(usize, usize)]) -> Self {
        let datatype = datatype.unwrap();
        let offsets: Vec<_> = runs.iter().flat_map(|&(start, len)| start..start + len).collect();
        assert_eq!((datatype.size(), offsets.len()), (48, 48));
        let extent = datatype.extent() as usize;
        Self(datatype, extent, offsets)
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..).flat_map(move |element| self.2.iter().map(move |offset| element * self.1 + offset))
    }

    fn memory(&self, seed: u64, count: usize) -> Vec<u8> {
        payload(seed, count * self.1 + 256)
    }
}

fn layouts() -> Vec<Layout> {
    let (double, int, byte) = (Datatype::of::<f64>(), Datatype::of::<i32>(), Datatype::of::<u8>());
    let pair = Datatype::vector(2, 1, 2, &int).unwrap();
    let every_fourth: Vec<_> = (0..6).map(|i| (32 * i, 8)).collect();
    let nested: Vec<_> =
        [0, 12, 36, 48, 72, 84].into_iter().flat_map(|at| [(at, 4), (at + 8, 4)]).collect();
    vec![
        Layout::new(Datatype::contiguous(6, &double), &[(0, 48)]),
        Layout::new(Datatype::vector(6, 1, 4, &double), &every_fourth),
        Layout::new(Datatype::indexed([(9, 5), (0, 7)], &int), &[(36, 20), (0, 28)]),
        Layout::new(
            Datatype::structure(&[(0, 3, &byte), (8, 5, &double), (50, 5, &byte)]),
            &[(0, 3), (8, 40), (50, 5)],
        ),
        Layout::new(
            Datatype::subarray(&[4, 5], &[2, 3], &[1, 1], Order::RowMajor, &double),
            &[(48, 24), (88, 24)],
        ),
        Layout::new(Datatype::contiguous(48, &byte).and_then(|run| run.resized(0, 61)), &[(0, 48)]),
        Layout::new(Datatype::vector(3, 2, 3, &pair), &nested),
    ]
}

#[test]
fn any_layout_is_received_as_any_other_and_the_gaps_are_left_alone() {
    Job::new(2).run(|weft| {
        let (world, layouts) = (weft.world(), layouts());
        weft.attach_buffer(8 << 20).unwrap();
        let pairs = layouts.iter().flat_map(|from| layouts.iter().map(move |to| (from, to)));
        for (case, (from, to)) in pairs.enumerate() {
            // The last is truncated in the middle of the stream.
            for (count, room) in
                [(0, 1), (1, 1), (70, 71), (scaled(7001), scaled(7001)), (2000, 1501)]
            {
                let mut source = from.memory(1, count);
                if world.rank() == Rank(0) {
                    let mode = [Mode::Standard, Mode::Synchronous, Mode::Buffered][case % 3];
                    let buffer = Buffer::typed(source.as_mut_ptr(), count, &from.0);
                    // SAFETY: the memory spans `count` elements.
                    unsafe { raw::send(&world, buffer, Rank(1), Tag(0), mode) }.unwrap();
                    continue;
                }
                let (mut memory, mut expected) = (to.memory(2, room), to.memory(2, room));
                let buffer = Buffer::typed(memory.as_mut_ptr(), room, &to.0);
                // SAFETY: the memory spans `room` elements.
                let status = unsafe { raw::recv(&world, buffer, Rank(0), Tag(0)) }.unwrap();
                assert_eq!(
                    status.error.map(|error| error.kind()),
                    (room < count).then_some(ErrorKind::Truncated)
                );
                if room >= count || weft.limits().partial_truncation {
                    assert_eq!((status.sent, status.delivered), (48 * count, 48 * count.min(room)));
                    let moves = to.offsets().zip(from.offsets()).take(status.delivered);
                    moves.for_each(|(to, from)| expected[to] = source[from]);
                    assert!(memory == expected, "case {case} with {count} elements");
                }
            }
        }
    });
}

#[test]
fn a_request_keeps_its_datatype_alive() {
    Job::new(2).run(|weft| {
        let (world, count) = (weft.world(), 50_000);
        let mut words: Vec<u64> =
            (0..2 * count).map(|i| if world.rank() == Rank(0) { i } else { 0 }).collect();
        let even = Datatype::vector(count as usize, 1, 2, &Datatype::of::<u64>()).unwrap();
        let buffer = Buffer::typed(words.as_mut_ptr().cast(), 1, &even);
        // SAFETY: the words outlive the request.
        let id = unsafe {
            match world.rank() {
                Rank(0) => raw::isend(&world, buffer, Rank(1), Tag(0), Mode::Standard),
                _ => raw::irecv(&world, buffer, Rank(0), Tag(0)),
            }
        };
        drop(even);
        let _in_its_place = layouts();
        meet(&world);
        assert!(raw::wait(weft, id.unwrap()).unwrap().error.is_none());
        let sent = |i: u64| if world.rank() == Rank(0) || i.is_multiple_of(2) { i } else { 0 };
        assert!(words.into_iter().eq((0..2 * count).map(sent)));
    });
}
