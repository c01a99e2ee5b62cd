//! `MPI_Dims_create`: the sizes of a grid, as close to each other as they can be.

use super::cartesian::{dimensions, product};
use crate::{
    abi::constants::ERR_DIMS,
    argument::ArrayMut,
    error::{Result, fail},
};

pub(crate) fn choose(nodes: i32, count: i32, sizes: ArrayMut<i32>) -> Result<()> {
    let sizes = sizes.slice(dimensions(count)?)?;
    let fixed = product(sizes.iter().filter(|&&size| size != 0))
        .filter(|fixed| nodes > 0 && nodes % fixed == 0);
    let free = sizes.iter().filter(|&&size| size == 0).count();
    // No `int` has more factors than this, other than 1.
    let Some(factors) = fixed.and_then(|fixed| closest(nodes / fixed, free.min(31) as u32)) else {
        let sizes = &*sizes;
        fail!(ERR_DIMS, "no grid of {nodes} nodes has the sizes {sizes:?}")
    };
    let chosen = factors.into_iter().rev().chain(std::iter::repeat(1));
    sizes
        .iter_mut()
        .filter(|size| **size == 0)
        .zip(chosen)
        .for_each(|(size, factor)| *size = factor);
    Ok(())
}

/// The `count` factors of `number`, in rising order, whose first and last differ least. Of equals, the greater.
fn closest(number: i32, count: u32) -> Option<Vec<i32>> {
    let Some(others) = count.checked_sub(1) else { return (number == 1).then(Vec::new) };
    let divisors = divisors(number);
    let candidates = divisors.iter().enumerate().rev().filter_map(|(index, &least)| {
        Some([vec![least], factors(number / least, others, &divisors[index..])?].concat())
    });
    candidates.min_by_key(|factors| factors[factors.len() - 1] - factors[0])
}

/// In rising order.
fn divisors(number: i32) -> Vec<i32> {
    let low = (1..=number.isqrt()).filter(|divisor| number % divisor == 0);
    let mut all: Vec<_> = low.flat_map(|divisor| [divisor, number / divisor]).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// `count` of `allowed`, in rising order, whose product is `number`. The greatest is as small as it can be, then
/// the next, and so on.
fn factors(number: i32, count: u32, allowed: &[i32]) -> Option<Vec<i32>> {
    if count == 0 {
        return (number == 1).then(Vec::new);
    }
    if allowed[0].checked_pow(count).is_none_or(|smallest| smallest > number) {
        return None;
    }
    allowed.iter().enumerate().find_map(|(index, &greatest)| {
        let fits = number % greatest == 0 && greatest.saturating_pow(count) >= number;
        let mut rest =
            fits.then(|| factors(number / greatest, count - 1, &allowed[..=index]))??;
        rest.push(greatest);
        Some(rest)
    })
}
