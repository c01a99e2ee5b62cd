use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{strided::Lane, *};

/// A type map as the standard writes it, one entry per byte.
#[derive(Clone, Debug, Default)]
struct Naive {
    bytes: Vec<isize>,
    /// Where the padding of each struct in it ends.
    ends: Vec<isize>,
    markers: Vec<(isize, isize)>,
    alignment: isize,
}

impl Naive {
    fn bounds(&self) -> (isize, isize) {
        if let Some(low) = self.markers.iter().map(|marker| marker.0).min() {
            return (low, self.markers.iter().map(|marker| marker.1).max().unwrap() - low);
        }
        let Some(&low) = self.bytes.iter().min() else { return (0, 0) };
        let ends = self.bytes.iter().map(|byte| byte + 1).chain(self.ends.iter().copied());
        (low, ends.max().unwrap() - low)
    }

    fn padded(self) -> Self {
        if self.bytes.is_empty() {
            return self;
        }
        let (low, width) = Self { markers: vec![], ..self.clone() }.bounds();
        let extent = (width..).find(|extent| extent % self.alignment == 0).unwrap();
        Self { ends: vec![low + extent], ..self }
    }

    fn of<'a>(blocks: impl IntoIterator<Item = (isize, usize, &'a Naive)>) -> Self {
        let mut all = Self::default();
        for (start, count, part) in blocks {
            let extent = part.bounds().1;
            for at in (0..count as isize).map(|index| start + index * extent) {
                all.bytes.extend(part.bytes.iter().map(|byte| at + byte));
                all.ends.extend(part.ends.iter().map(|end| at + end));
                all.markers.extend(part.markers.iter().map(|(low, high)| (at + low, at + high)));
                all.alignment = all.alignment.max(part.alignment);
            }
        }
        all
    }
}

fn subarray_cells(axes: &[(usize, usize, usize)]) -> Vec<usize> {
    axes.iter().fold(vec![0], |cells, &(before, inside, after)| {
        let size = before + inside + after;
        cells
            .iter()
            .flat_map(|cell| (before..before + inside).map(move |i| cell * size + i))
            .collect()
    })
}

fn any_type() -> impl Strategy<Value = (Datatype, Naive)> {
    let scalar = (0..5u32).prop_map(|log| {
        let size = 1 << log;
        let naive = Naive { bytes: (0..size).collect(), alignment: size, ..Naive::default() };
        (Datatype::scalar(size as usize, size as usize).unwrap(), naive)
    });
    scalar.prop_recursive(4, 24, 3, |inner| {
        let vector = (inner.clone(), 0..10usize, 0..4usize, -5..9isize, any::<bool>()).prop_map(
            |((of, naive), count, block, stride, in_bytes)| {
                let (made, step) = match in_bytes {
                    true => (Datatype::hvector(count, block, stride * 7, &of), stride * 7),
                    false => (Datatype::vector(count, block, stride, &of), stride * of.extent()),
                };
                (made.unwrap(), Naive::of((0..count as isize).map(|i| (i * step, block, &naive))))
            },
        );
        let contiguous = (inner.clone(), 0..6usize).prop_map(|((of, naive), count)| {
            (Datatype::contiguous(count, &of).unwrap(), Naive::of([(0, count, &naive)]))
        });
        let indexed = (inner.clone(), vec((-6..12isize, 0..3usize), 0..12), any::<bool>())
            .prop_map(|((of, naive), blocks, in_bytes)| {
                let (made, unit) = match in_bytes {
                    true => (Datatype::hindexed(blocks.clone(), &of), 1),
                    false => (Datatype::indexed(blocks.clone(), &of), of.extent()),
                };
                (made.unwrap(), Naive::of(blocks.iter().map(|&(at, n)| (at * unit, n, &naive))))
            });
        let structure = vec((-40..80isize, 0..3usize, inner.clone()), 0..4).prop_map(|fields| {
            let typed: Vec<_> = fields.iter().map(|(at, n, of)| (*at, *n, &of.0)).collect();
            let naive = Naive::of(fields.iter().map(|(at, n, of)| (*at, *n, &of.1)));
            (Datatype::structure(&typed).unwrap(), naive.padded())
        });
        let axes = vec((0..2usize, 0..3usize, 0..2usize), 1..4);
        let subarray =
            (inner.clone(), axes, any::<bool>()).prop_map(|((of, naive), mut axes, c)| {
                let sizes: Vec<_> = axes.iter().map(|axis| axis.0 + axis.1 + axis.2).collect();
                let (starts, subsizes): (Vec<_>, Vec<_>) = axes.iter().map(|a| (a.0, a.1)).unzip();
                let order = if c { Order::RowMajor } else { Order::ColumnMajor };
                if !c {
                    axes.reverse();
                }
                let cells = subarray_cells(&axes).into_iter();
                let mut naive =
                    Naive::of(cells.map(|cell| (cell as isize * of.extent(), 1, &naive)));
                naive.markers = vec![(0, sizes.iter().product::<usize>() as isize * of.extent())];
                (Datatype::subarray(&sizes, &subsizes, &starts, order, &of).unwrap(), naive)
            });
        let resized = (inner, -9..9isize, -20..60isize).prop_map(|((of, naive), low, extent)| {
            let naive = Naive { markers: vec![(low, low + extent)], ..naive };
            (of.resized(low, extent).unwrap(), naive)
        });
        prop_oneof![vector, contiguous, indexed, structure, subarray, resized]
    })
}

fn noise(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|i| ((i + seed).wrapping_mul(0x9e37_79b1) >> 11) as u8).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_window_of_any_type_agrees_with_the_naive_type_map(
        (datatype, naive) in any_type(),
        count in 0..12usize,
        cuts in vec(any::<prop::sample::Index>(), 0..4),
    ) {
        prop_assert_eq!(datatype.size(), naive.bytes.len());
        prop_assert_eq!((datatype.lower_bound(), datatype.extent()), naive.bounds());
        let bytes = Naive::of([(0, count, &naive)]).bytes;
        let low = bytes.iter().min().copied().unwrap_or(0);
        let high = bytes.iter().max().map_or(0, |last| last + 1);
        prop_assert_eq!(datatype.span(count), low..high);
        if let Some(start) = datatype.dense_offset(count) {
            prop_assert!(bytes.iter().copied().eq(start..start + bytes.len() as isize));
        }

        let index = |byte: isize| (byte - low) as usize;
        let memory = noise(index(high), 0);
        let expected: Vec<u8> = bytes.iter().map(|&byte| memory[index(byte)]).collect();
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len() + 1)).collect();
        cuts.extend([0, bytes.len()]);
        cuts.sort_unstable();
        for cut in cuts.windows(2) {
            let (from, to) = (cut[0], cut[1]);
            let mut packed = vec![0; to - from];
            // SAFETY: `memory` is the span of the elements.
            unsafe { datatype.pack(memory.as_ptr().wrapping_offset(-low), count, from, &mut packed) };
            prop_assert_eq!(&packed, &expected[from..to]);

            let mut target = noise(memory.len(), 77);
            let mut model = target.clone();
            bytes[from..to].iter().for_each(|&byte| model[index(byte)] = memory[index(byte)]);
            // SAFETY: `target` is the span of the elements.
            unsafe { datatype.unpack(target.as_mut_ptr().wrapping_offset(-low), count, from, &packed) };
            prop_assert_eq!(target, model);
        }
    }
}

#[test]
fn every_copying_loop_moves_its_runs_and_nothing_else() {
    for copy in [strided::copy, strided::portable] {
        for (len, count) in (1..140).flat_map(|len| [0, 1, 7, 37].map(|count| (len, count))) {
            for (from_stride, to_stride) in [(4 * len, len), (len, len + 3)] {
                let mut source = noise(from_stride * count, 1);
                let mut target = noise(to_stride * count + 32, 99);
                let mut model = target.clone();
                for run in 0..count {
                    model[run * to_stride..][..len]
                        .copy_from_slice(&source[run * from_stride..][..len]);
                }
                let from = Lane { at: source.as_mut_ptr(), stride: from_stride as isize };
                let to = Lane { at: target.as_mut_ptr(), stride: to_stride as isize };
                // SAFETY: both vectors hold `count` strides.
                unsafe { copy(from, to, len, count) };
                assert_eq!(target, model, "{count} runs of {len}");
            }
        }
    }
}

#[test]
fn a_huge_type_is_packed_from_any_offset_without_being_expanded() -> Result<()> {
    // 2^41 runs, all within 48 bytes, in a description that names each level twice.
    let mut doubled = Datatype::vector(2, 1, 3, &Datatype::of::<u8>())?;
    for _ in 0..40 {
        let other = Datatype::structure(&[(0, 1, &doubled), (1, 0, &doubled)])?;
        doubled = Datatype::structure(&[(0, 1, &doubled), (1, 1, &other)])?;
    }
    assert_eq!(doubled.size(), 1 << 41);
    let memory: Vec<u8> = (0..48).collect();
    let mut last = [0; 4];
    // SAFETY: `memory` covers the span.
    unsafe { doubled.pack(memory.as_ptr(), 1, (1 << 41) - 4, &mut last) };
    assert_eq!(last, [39, 42, 40, 43]);
    Ok(())
}

#[test]
fn types_without_gaps_compile_to_one_run() -> Result<()> {
    let int = Datatype::of::<i32>();
    let rows = Datatype::subarray(&[9, 5], &[2, 5], &[3, 0], Order::RowMajor, &int)?;
    assert_eq!((rows.dense_offset(1), rows.dense_offset(2)), (Some(60), None));
    assert_eq!(Datatype::vector(7, 3, 3, &int)?.dense_offset(5), Some(0));
    assert_eq!(Datatype::indexed([(1, 2), (3, 1), (9, 0)], &int)?.dense_offset(5), Some(4));
    Ok(())
}

#[test]
fn overflow_and_deep_nesting_are_refused() -> Result<()> {
    let double = Datatype::of::<f64>();
    let deepest = (0..Datatype::MAX_DEPTH).try_fold(double.clone(), |of, _| of.resized(0, 8))?;
    for refused in [
        Datatype::contiguous(1, &deepest),
        Datatype::contiguous(1 << 60, &double),
        Datatype::hvector(1 << 61, 1, 0, &double),
        Datatype::vector(2, 1, isize::MAX / 4, &double),
        Datatype::hindexed([(isize::MIN, 1), (8, 1)], &double),
        Datatype::subarray(&[1 << 31, 1 << 31], &[1, 1], &[0, 0], Order::RowMajor, &double),
        Datatype::subarray(&[4], &[3], &[2], Order::RowMajor, &double),
        double.resized(1, isize::MAX),
    ] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Datatype);
    }
    assert_eq!(double.packed_len(1 << 60).unwrap_err().kind(), ErrorKind::Count);
    Ok(())
}
