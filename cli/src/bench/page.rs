//! Results as one HTML page that needs no other file.

use super::{
    results::{Results, Row, Test},
    table,
};
use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};
use std::fmt::Write;
use weft_pml::tools::escape_html;

/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(0, 0, 0),
];
const STYLE: &str = "body{font:15px system-ui,sans-serif;max-width:72rem;margin:2rem auto;padding:0 1rem;color:#222;background:#fff}\
    section{display:flex;flex-wrap:wrap;gap:2rem;align-items:center}svg{max-width:100%;height:auto}h2{font-size:1.1rem;margin:2rem 0 0}\
    table{border-collapse:collapse;font-variant-numeric:tabular-nums}td,th{padding:.25rem .7rem;text-align:right;border-bottom:1px solid #ddd}\
    details td{text-align:left}details{margin:.5rem 0}b{margin-right:1.5rem}\
    .warning{background:#fff4dc;border-left:4px solid #e69f00;padding:.5rem .8rem}";

pub(super) fn html_table(lines: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |(number, cells): (usize, Vec<String>)| {
        let tag = if number == 0 { "th" } else { "td" };
        format!(
            "<tr>{}</tr>\n",
            cells
                .iter()
                .map(|cell| format!("<{tag}>{}</{tag}>", escape_html(cell)))
                .collect::<String>()
        )
    };
    format!("<table>\n{}</table>\n", lines.into_iter().enumerate().map(line).collect::<String>())
}

/// Medians over size, each with a bar over its passes. Both axes are logarithmic, but for percentages.
fn plot(results: &Results, test: Test, rows: &[Row]) -> Result<String> {
    let linear = test == Test::Overlap;
    let x_of = |size: usize| (size as f64).max(0.5).log2();
    let at = |row: &Row, value: f64| (x_of(row.size), if linear { value } else { value.log10() });
    let point = |row: &Row| at(row, row.median);
    let bar = |row: &Row| [at(row, row.range().0), at(row, row.range().1)];
    let shown = || rows.iter().filter(|row| linear || row.range().0 > 0.0);
    let span = |of: fn((f64, f64)) -> f64| {
        shown()
            .flat_map(bar)
            .map(of)
            .fold((f64::MAX, f64::MIN), |(low, high), at| (low.min(at), high.max(at)))
    };
    if shown().next().is_none() {
        return Ok(String::new());
    }
    let ((left, right), (low, high)) = (span(|point| point.0), span(|point| point.1));
    let (low, high) = if linear { (0.0, 100.0) } else { (low.floor(), high.floor() + 1.0) };
    let mut sizes: Vec<usize> = rows.iter().map(|row| row.size).collect();
    sizes.dedup();
    let x_ticks: Vec<f64> =
        sizes.iter().step_by(sizes.len().div_ceil(8)).map(|&size| x_of(size)).collect();
    let y_ticks: Vec<f64> =
        (low as i32..=high as i32).step_by(if linear { 25 } else { 1 }).map(f64::from).collect();

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (560, 300)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(14)
        .x_label_area_size(24)
        .y_label_area_size(56)
        .build_cartesian_2d(left - 1.0..right + 1.0, low..high)?;
    let font = ("sans-serif", 15).into_font().color(&BLACK);
    let grid = RGBColor(221, 221, 221);
    for &x in &x_ticks {
        chart.draw_series(LineSeries::new([(x, low), (x, high)], grid))?;
        let label = test.size_label(x.exp2().round() as usize * usize::from(x >= 0.0));
        let (at_x, at_y) = chart.backend_coord(&(x, low));
        area.draw_text(&label, &font.pos(Pos::new(HPos::Center, VPos::Top)), (at_x, at_y + 8))?;
    }
    for &y in &y_ticks {
        chart.draw_series(LineSeries::new([(left - 1.0, y), (right + 1.0, y)], grid))?;
        let label = if linear {
            y.to_string()
        } else {
            format!("{:.*}", (-y).max(0.0) as usize, 10f64.powf(y))
        };
        let (at_x, at_y) = chart.backend_coord(&(left - 1.0, y));
        area.draw_text(&label, &font.pos(Pos::new(HPos::Right, VPos::Center)), (at_x - 6, at_y))?;
    }
    for (transport, colour) in results.transports.iter().zip(COLOURS.iter().cycle()) {
        let own = || shown().filter(|row| row.transport == transport.name);
        for row in own() {
            chart.draw_series(LineSeries::new(bar(row), colour.mix(0.45).stroke_width(5)))?;
        }
        let line = LineSeries::new(own().map(point), colour.filled().stroke_width(2));
        chart.draw_series(line.point_size(3))?;
    }
    area.present()?;
    drop(chart);
    drop(area);
    Ok(svg)
}

pub(super) fn html(results: &Results) -> Result<String> {
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>weft bench</title>\n<style>{STYLE}</style>\n"
    );
    let (weft, summary) = (escape_html(&results.weft), escape_html(&results.summary()));
    writeln!(page, "<h1>weft bench</h1>\n<p>Weft {weft}. {summary}.</p>")?;
    if let Some(warning) = results.noise_warning() {
        writeln!(page, "<p class=\"warning\">Warning: {}</p>", escape_html(&warning))?;
    }
    match &results.links {
        Some(links) => page += &links.html(&results.ranks)?,
        None => writeln!(
            page,
            "<p>The plots show medians, and a bar from the lowest pass to the highest. The spread \
             is that bar's length, in percent of the median. 99 in 100 samples were as good as \
             p99, or better.</p>"
        )?,
    }
    let key = |(transport, RGBColor(red, green, blue)): (&super::results::Transport, &RGBColor)| {
        format!(
            "<b style=\"color:rgb({red},{green},{blue})\">● {}</b>",
            escape_html(&transport.name)
        )
    };
    let legend: String = results.transports.iter().zip(COLOURS.iter().cycle()).map(key).collect();
    for (test, rows) in results.by_test() {
        writeln!(page, "<h2>{}</h2>\n<p>{legend}</p>", table::heading(test))?;
        writeln!(
            page,
            "<section>\n{}{}</section>",
            plot(results, test, rows)?,
            html_table(table::cells(results, test, rows))
        )?;
    }
    writeln!(page, "<h2>Configuration</h2>")?;
    for transport in &results.transports {
        let settings = transport.config.iter().map(|(key, value)| vec![key.clone(), value.clone()]);
        let file = transport.file.as_ref().map_or(String::new(), |file| format!(": {file}"));
        let title = escape_html(&format!("{}{file}", transport.name));
        writeln!(
            page,
            "<details><summary>{title}</summary>\n{}</details>",
            html_table([Vec::new()].into_iter().chain(settings))
        )?;
    }
    Ok(page + "</html>\n")
}
