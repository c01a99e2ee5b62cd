//! Results as a table for the terminal, and as CSV.

use super::results::{Results, Row, Test};
use anyhow::Result;

/// Three significant digits, or all the whole ones.
pub(super) fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2 - value.log10().floor() as i32).clamp(0, 6) } else { 0 };
    format!("{value:.*}", decimals as usize)
}

/// The spread between a row's passes, marked if it is noisy.
pub(super) fn spread(row: &Row) -> String {
    let mark = if row.is_noisy() { "*" } else { "" };
    row.spread().map_or("-".to_owned(), |spread| format!("{mark}{spread:.0}%"))
}

pub(super) fn heading(test: Test) -> String {
    format!(
        "{}, {} ({} is better)",
        test.name(),
        test.unit(),
        if test.lower_is_better() { "lower" } else { "higher" }
    )
}

/// The header, then a line per size with three cells per transport.
pub(super) fn cells(results: &Results, test: Test, rows: &[Row]) -> Vec<Vec<String>> {
    let titles = results.transports.iter().flat_map(|transport| {
        [format!("{} median", transport.name), "p99".into(), "spread".into()]
    });
    let line = |rows: &[Row]| {
        let figures =
            rows.iter().flat_map(|row| [figure(row.median), figure(row.p99), spread(row)]);
        [test.size_label(rows[0].size)].into_iter().chain(figures).collect()
    };
    let header = [String::new()].into_iter().chain(titles).collect();
    [header]
        .into_iter()
        .chain(rows.chunk_by(|one, other| one.size == other.size).map(line))
        .collect()
}

/// Names cannot steer the terminal.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// Lines of cells in columns.
pub(super) fn align(lines: &[Vec<String>]) -> String {
    let width = |column: usize| {
        lines.iter().filter_map(|line| Some(line.get(column)?.chars().count())).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..lines.first().map_or(0, Vec::len)).map(width).collect();
    let cell = |(cell, width): (&String, &usize)| format!("  {:>width$}", printable(cell));
    lines.iter().map(|line| line.iter().zip(&widths).map(cell).collect::<String>() + "\n").collect()
}

pub(super) fn text(results: &Results) -> String {
    let tables = results
        .by_test()
        .map(|(test, rows)| format!("\n{}\n{}", heading(test), align(&cells(results, test, rows))));
    let links = results.links.iter().map(|links| links.text(&results.ranks));
    let warning = results.noise_warning().map(|warning| format!("\nWarning: {warning}\n"));
    let body: String = tables.chain(links).chain(warning).collect();
    format!("{}. All data was checked.\n{body}", printable(&results.summary()))
}

/// A spreadsheet takes a cell that starts like a formula for one, unless a quote comes first.
fn inert(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if is_formula { format!("'{text}") } else { text.to_owned() }
}

pub(super) fn csv(results: &Results) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let titles = ["transport", "test", "size", "unit", "median", "p99"];
    // ASCII reads the same whatever encoding a spreadsheet guesses.
    let fields = |row: &Row| {
        (inert(&row.transport), row.test, row.size, row.unit.replace('µ', "u"), row.median, row.p99)
    };
    if let Some(links) = &results.links {
        let more = ["from", "from_host", "to", "to_host", "over", "typical", "slow"];
        writer.write_record(titles.iter().chain(&more))?;
        let end = |rank: u32| (rank, inert(&results.ranks[rank as usize].machine.host));
        for link in &links.rows {
            let (from, to, over) = (end(link.from), end(link.to), inert(&link.over));
            writer.serialize((fields(&link.row), from, to, over, link.typical, link.slow))?;
        }
    } else {
        writer.write_record(titles)?;
        results.rows.iter().try_for_each(|row| writer.serialize(fields(row)))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
