//! Sizes and times as people write them.
//!
//! `bytesize` and `parse-size` cannot read `K` as 1024 and `KB` as 1000 at once, and `humantime`
//! refuses `.5s` and `0.001 h`.

const SECOND: u64 = 1_000_000_000;

/// Each unit's spellings and worth. A lone letter is binary, as in Open MPI and UCX.
type Units = [(&'static [&'static str], u64)];

const SIZES: &Units = &[
    (&["", "b", "byte", "bytes"], 1),
    (&["k", "ki", "kib"], 1 << 10),
    (&["m", "mi", "mib"], 1 << 20),
    (&["g", "gi", "gib"], 1 << 30),
    (&["t", "ti", "tib"], 1 << 40),
    (&["kb"], 1_000),
    (&["mb"], 1_000_000),
    (&["gb"], 1_000_000_000),
    (&["tb"], 1_000_000_000_000),
];

const TIMES: &Units = &[
    (&["ns"], 1),
    (&["us", "µs", "μs", "usec"], 1_000),
    (&["ms", "msec"], 1_000_000),
    (&["s", "sec", "second", "seconds"], SECOND),
    (&["m", "min", "minute", "minutes"], 60 * SECOND),
    (&["h", "hour", "hours"], 3600 * SECOND),
];

/// Reads a number of bytes, such as `4096`, `64 KiB` or `1.5M`. Fractions of a byte are dropped.
pub fn parse_size(text: &str) -> Option<u64> {
    parse(text, SIZES)
}

/// Reads a time, such as `20 us` or `1.5s`, as nanoseconds. Only `0` may lack a unit.
pub fn parse_duration(text: &str) -> Option<u64> {
    if text.trim() == "0" { Some(0) } else { parse(text, TIMES) }
}

fn parse(text: &str, units: &Units) -> Option<u64> {
    let text = text.trim().to_lowercase().replace('_', "");
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let (_, worth) = units.iter().find(|(names, _)| names.contains(&unit.trim()))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if *worth == 1 && !fraction.is_empty() {
        // "1.024" bytes is a thousands separator or a mistake, and never 1.
        return None;
    }
    let mantissa: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (mantissa.checked_mul(u128::from(*worth))? / scale).try_into().ok()
}

/// Writes a number of bytes in the largest binary unit that keeps it exact.
pub fn format_size(bytes: u64) -> String {
    let units = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    format(bytes, &units, "B")
}

/// Writes nanoseconds in the largest unit that keeps them exact.
pub fn format_duration(nanoseconds: u64) -> String {
    let units = [("h", 3600 * SECOND), ("s", SECOND), ("ms", 1_000_000), ("us", 1_000)];
    format(nanoseconds, &units, "ns")
}

fn format(amount: u64, units: &[(&str, u64)], least: &str) -> String {
    let fits = units.iter().find(|(_, worth)| amount != 0 && amount.is_multiple_of(*worth));
    let (name, worth) = fits.copied().unwrap_or((least, 1));
    format!("{} {name}", amount / worth)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_units(parse: fn(&str) -> Option<u64>, table: &[(&str, u64)]) {
        for &(names, worth) in table {
            for name in names.split(' ') {
                for text in [format!("3{name}"), format!(" 3 {} ", name.to_ascii_uppercase())] {
                    assert_eq!(parse(&text), Some(3 * worth), "{text}");
                }
            }
        }
    }

    #[test]
    fn every_unit_of_size_has_its_worth_in_any_case() {
        let table = [
            ("b byte bytes", 1),
            ("k ki kib", 1024),
            ("m mi mib", 1024u64.pow(2)),
            ("g gi gib", 1024u64.pow(3)),
            ("t ti tib", 1024u64.pow(4)),
            ("kb", 1000),
            ("mb", 1000u64.pow(2)),
            ("gb", 1000u64.pow(3)),
            ("tb", 1000u64.pow(4)),
        ];
        assert_units(parse_size, &table);
    }

    #[test]
    fn every_unit_of_time_has_its_worth_in_any_case() {
        let table = [
            ("ns", 1),
            ("us \u{b5}s \u{3bc}s usec", 1000),
            ("ms msec", 1_000_000),
            ("s sec second seconds", 1_000_000_000),
            ("m min minute minutes", 60_000_000_000),
            ("h hour hours", 3_600_000_000_000),
        ];
        assert_units(parse_duration, &table);
    }

    #[test]
    fn numbers_take_fractions_underscores_and_any_space() {
        for text in ["65536", "65_536 B", "0.0625 MiB", ".0625M", "64.K", "64\u{a0}KiB", "64\tk"] {
            assert_eq!(parse_size(text), Some(65536), "{text}");
        }
        for text in ["3.6s", "3_600 ms", ".06 min", "0.001 h", "3600.\u{a0}ms"] {
            assert_eq!(parse_duration(text), Some(3_600_000_000), "{text}");
        }
    }

    #[test]
    fn a_fraction_of_a_byte_or_of_a_nanosecond_is_dropped() {
        assert_eq!(parse_size("1.9 K"), Some(1945));
        assert_eq!(parse_duration("1.0009 us"), Some(1000));
    }

    #[test]
    fn doubtful_sizes_are_refused() {
        for text in ["", "KiB", "-1", "1,024", "1.024", "1.2.3 K", "4 pages", "99999999 TiB"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }

    #[test]
    fn a_time_needs_a_unit_unless_it_is_zero() {
        assert_eq!(parse_duration("0"), Some(0));
        assert_eq!(parse_duration("10"), None);
    }

    #[test]
    fn what_is_written_reads_back_the_same() {
        for amount in (0..64).map(|shift| 1u64 << shift).chain([0, 1000, 1536, 7200 * SECOND]) {
            assert_eq!(parse_size(&format_size(amount)), Some(amount));
            assert_eq!(parse_duration(&format_duration(amount)), Some(amount));
        }
    }
}
