//! The engine's lock.

mod biased;
mod sync;

pub(super) use biased::{BiasedLock, Guard};
pub(super) use sync::prepare_to_fence;

#[cfg(test)]
mod tests {
    use super::BiasedLock;
    use std::hint::black_box;

    #[test]
    fn no_update_is_lost_while_the_bias_ends() {
        for _ in 0..20 {
            let lock = BiasedLock::new(0u32);
            let count = || {
                for _ in 0..50_000 {
                    let mut value = lock.lock();
                    *value = black_box(*value) + 1;
                }
            };
            std::thread::scope(|scope| {
                scope.spawn(count);
                count();
            });
            assert_eq!(*lock.lock(), 100_000);
        }
    }

    #[test]
    fn the_owner_keeps_its_bias_however_often_it_collides_with_a_loan() {
        let lock = BiasedLock::new(0u32);
        let own = std::thread::scope(|scope| {
            let borrower = scope.spawn(|| {
                let loans = std::iter::repeat_with(|| lock.borrow()).flatten();
                loans.take(2000).for_each(|mut value| *value = black_box(*value) + 1);
            });
            let mut own = 0;
            while !borrower.is_finished() {
                let mut value = lock.lock();
                assert!(!value.is_shared());
                (*value, own) = (black_box(*value) + 1, own + 1);
                drop(value);
                std::thread::yield_now();
            }
            own
        });
        assert_eq!(*lock.lock_as_owner().expect("it has the bias"), own + 2000);
    }
}
