//! What the fuzz targets share. `docs/testing.md` says how to run them.

pub mod engine;

/// Hands all but the first byte of `data` to the parser that the first byte picks.
pub fn dispatch(data: &[u8], parsers: &[fn(&[u8])]) {
    if let Some((&choice, rest)) = data.split_first()
        && let Some(parser) = parsers.get(usize::from(choice % 16))
    {
        parser(rest);
    }
}
