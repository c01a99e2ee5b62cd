//! Counters that are named once.

/// Declares a struct of `u64` fields, with an `emit` for [`Module::counters`](crate::Module::counters).
#[macro_export]
macro_rules! counters {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($(#[$doc:meta])* $field:ident),* $(,)? }) => {
        $(#[$attribute])*
        #[derive(Default)]
        $visibility struct $name {
            $($(#[$doc])* $visibility $field: u64,)*
        }

        impl $name {
            /// Reports each counter under its field's name.
            $visibility fn emit(&self, emit: &mut dyn FnMut(&str, u64)) {
                $(emit(stringify!($field), self.$field);)*
            }
        }
    };
}
