//! A report as one HTML page, with no script and no other file. Its size has a bound: the charts
//! show blocks of ranks, and the tables their first rows.

use super::{Count, RankReport, Report};
use std::{
    cmp::Reverse,
    io::{Result, Write},
};

const ROWS: usize = 20;
/// A chart's width, and a heat map's height, without the labels.
const SIDE: f64 = 448.0;
const MARGIN: f64 = 56.0;
/// From little to much. They darken steadily, so they also work in grey.
const COLOURS: [&str; 8] =
    ["#edf8b1", "#c7e9b4", "#7fcdbb", "#41b6c4", "#1d91c0", "#225ea8", "#253494", "#081d58"];
const STYLE: &str = "\
    body{font:15px system-ui,sans-serif;max-width:72rem;margin:2rem auto;padding:0 1rem;color:#222;background:#fff}\
    section{display:flex;flex-wrap:wrap;gap:1rem 2rem;align-items:start}h2{font-size:1.15rem;margin:2rem 0 .3rem}\
    svg{max-width:100%;height:auto;font-size:12px}rect{shape-rendering:crispEdges}p{margin:.3rem 0 .8rem}\
    table{border-collapse:collapse;font-variant-numeric:tabular-nums;display:block;overflow-x:auto}\
    td,th{padding:.25rem .7rem;text-align:right;border-bottom:1px solid #ddd}.warn{color:#a30000}";

/// Makes `text` safe in an element, or in an attribute in double quotes.
pub fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// With three digits, in the first of `units` that leaves fewer than `base`.
fn scaled(amount: u64, base: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (amount as f64, 0);
    while value >= base && unit + 1 < units.len() {
        (value, unit) = (value / base, unit + 1);
    }
    let digits = if value.fract() == 0.0 {
        0
    } else {
        usize::from(value < 100.0) + usize::from(value < 10.0)
    };
    format!("{value:.digits$}{}", units[unit])
}

fn bytes(amount: u64) -> String {
    scaled(amount, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB"])
}

fn number(amount: u64) -> String {
    scaled(amount, 1000.0, &["", " k", " M", " G", " T"])
}

fn time(seconds: f64) -> String {
    scaled((seconds * 1e6) as u64, 1000.0, &[" µs", " ms", " s"])
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { part / whole * 100.0 } else { 0.0 })
}

fn peer(rank: Option<u32>) -> String {
    rank.map_or("other jobs".into(), |rank| rank.to_string())
}

fn waiting_share(part: &RankReport) -> f64 {
    (part.waiting_seconds / part.seconds.max(1e-9)).min(1.0)
}

fn table<const N: usize>(
    out: &mut impl Write,
    heads: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    writeln!(out, "<table><tr>{}</tr>", heads.map(|head| format!("<th>{head}</th>")).concat())?;
    for row in rows {
        writeln!(
            out,
            "<tr>{}</tr>",
            row.map(|cell| format!("<td>{}</td>", escape_html(&cell))).concat()
        )?;
    }
    writeln!(out, "</table>")
}

fn text(out: &mut impl Write, (x, y): (f64, f64), anchor: &str, text: &str) -> Result<()> {
    write!(out, r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{text}</text>"#)
}

fn rect(out: &mut impl Write, [x, y, w, h]: [f64; 4], fill: &str, title: &str) -> Result<()> {
    write!(out, r#"<rect x="{x:.1}" y="{y:.1}" width="{w:.1}" height="{h:.1}" fill="{fill}">"#)?;
    writeln!(out, "<title>{title}</title></rect>")
}

fn begin_chart(out: &mut impl Write, height: f64, label: &str) -> Result<()> {
    let width = MARGIN + SIDE + 24.0;
    write!(out, r#"<svg width="{width}" height="{height}" viewBox="0 0 {width} {height}" "#)?;
    writeln!(out, r#"role="img" aria-label="{label}">"#)
}

pub(super) fn write(out: &mut impl Write, report: &Report) -> Result<()> {
    let title = format!("Weft report: {}", escape_html(&report.program));
    writeln!(out, "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\">")?;
    writeln!(out, "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">")?;
    writeln!(out, "<title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>")?;
    let page = Page { report, blocks: report.size.div_ceil(report.ranks_per_block) as usize };
    page.summary(out)?;
    page.pairs(out)?;
    page.sizes(out)?;
    page.waiting(out)?;
    page.failovers(out)?;
    writeln!(out, "</html>")
}

struct Page<'a> {
    report: &'a Report,
    blocks: usize,
}

impl Page<'_> {
    fn block_of(&self, part: &RankReport) -> usize {
        (part.rank / self.report.ranks_per_block) as usize
    }

    fn name_block(&self, block: usize) -> String {
        let first = block as u32 * self.report.ranks_per_block;
        match (first + self.report.ranks_per_block).min(self.report.size) - 1 {
            last if last == first => format!("rank {first}"),
            last => format!("ranks {first}-{last}"),
        }
    }

    fn cell(&self) -> f64 {
        SIDE / self.blocks as f64
    }

    /// Up to eight blocks' first ranks, each with the middle of its block along an axis.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        (0..self.blocks).step_by(self.blocks.div_ceil(8)).map(|block| {
            let rank = block as u32 * self.report.ranks_per_block;
            ((block as f64 + 0.5) * self.cell(), rank.to_string())
        })
    }

    fn summary(&self, out: &mut impl Write) -> Result<()> {
        let Report { size, sent, missing, ranks, .. } = self.report;
        let hosts = std::collections::BTreeSet::from_iter(ranks.iter().map(|part| &part.host));
        let sum = |of: fn(&RankReport) -> f64| ranks.iter().map(of).sum::<f64>();
        let row = [
            size.to_string(),
            hosts.len().to_string(),
            time(ranks.iter().map(|part| part.seconds).fold(0.0, f64::max)),
            number(sent.messages),
            bytes(sent.bytes),
            percent(sum(|part| part.waiting_seconds), sum(|part| part.seconds)),
            ranks.iter().map(|part| part.failover_count).sum::<usize>().to_string(),
        ];
        table(out, ["Ranks", "Hosts", "Time", "Messages", "Bytes", "Waiting", "Failovers"], [row])?;
        if !missing.is_empty() {
            let first = Vec::from_iter(missing.iter().take(ROWS).map(u32::to_string)).join(", ");
            let (count, more) = (missing.len(), if missing.len() > ROWS { ", …" } else { "" });
            writeln!(
                out,
                "<p class=\"warn\">{count} of the ranks did not report: {first}{more}.</p>"
            )?;
        }
        Ok(())
    }

    fn pairs(&self, out: &mut impl Write) -> Result<()> {
        let mut cells = vec![Count::default(); self.blocks * self.blocks];
        for part in &self.report.ranks {
            let row = &mut cells[self.block_of(part) * self.blocks..][..self.blocks];
            row.iter_mut().zip(&part.blocks).for_each(|(cell, &count)| *cell += count);
        }
        write!(out, "<h2>Who sent to whom</h2>\n<p>Rows send, and columns receive. ")?;
        if let width @ 2.. = self.report.ranks_per_block {
            write!(out, "Each is a block of {width} ranks. ")?;
        }
        writeln!(out, "The scale is logarithmic. Point at a cell for its numbers.</p>\n<section>")?;
        self.heat_map(out, "Bytes", &cells, |count| count.bytes, bytes)?;
        self.heat_map(out, "Messages", &cells, |count| count.messages, number)?;
        writeln!(out, "</section>\n<h2>The busiest pairs</h2>")?;
        let parts = self.report.ranks.iter();
        let mut pairs =
            Vec::from_iter(parts.flat_map(|part| part.pairs.iter().map(|pair| (part.rank, pair))));
        pairs.sort_by_key(|(_, pair)| Reverse((pair.bytes, pair.messages)));
        let rows = pairs.into_iter().take(ROWS).map(|(from, pair)| {
            let mut transports = Vec::from_iter(pair.sizes.iter().map(|class| &*class.transport));
            transports.dedup();
            let (messages, amount) = (number(pair.messages), bytes(pair.bytes));
            [from.to_string(), peer(pair.to), transports.join(", "), messages, amount]
        });
        table(out, ["From", "To", "Transport", "Messages", "Bytes"], rows)
    }

    fn heat_map(
        &self,
        out: &mut impl Write,
        title: &str,
        cells: &[Count],
        value: fn(&Count) -> u64,
        show: fn(u64) -> String,
    ) -> Result<()> {
        const TOP: f64 = 44.0;
        let used = || cells.iter().enumerate().filter(|(_, count)| count.messages != 0);
        let values = || used().map(|(_, count)| value(count));
        let (least, most) = (values().min().unwrap_or(0), values().max().unwrap_or(0));
        let log = |value: u64| (value as f64).ln_1p();
        begin_chart(out, TOP + SIDE + 48.0, &format!("{title} by sender and receiver"))?;
        text(out, (MARGIN + SIDE / 2.0, 14.0), "middle", &format!("{title}, to rank"))?;
        text(out, (MARGIN - 6.0, 14.0), "end", "From")?;
        for (at, rank) in self.ticks() {
            text(out, (MARGIN + at, TOP - 6.0), "middle", &rank)?;
            text(out, (MARGIN - 6.0, TOP + at + 4.0), "end", &rank)?;
        }
        rect(out, [MARGIN, TOP, SIDE, SIDE], "#f4f4f4", "no messages")?;
        for (at, count) in used() {
            let (from, to, side) = (at / self.blocks, at % self.blocks, self.cell());
            let heat = (log(value(count)) - log(least)) / (log(most) - log(least));
            let heat = if least == most { 1.0 } else { heat };
            let colour = COLOURS[((heat * COLOURS.len() as f64) as usize).min(COLOURS.len() - 1)];
            let [sender, receiver] = [from, to].map(|block| self.name_block(block));
            let place = [MARGIN + to as f64 * side, TOP + from as f64 * side, side, side];
            rect(out, place, colour, &format!("{sender} to {receiver}: {}", show(value(count))))?;
        }
        let (step, y) = (SIDE / COLOURS.len() as f64, TOP + SIDE + 12.0);
        for (at, colour) in COLOURS.iter().enumerate() {
            rect(out, [MARGIN + at as f64 * step, y, step, 12.0], colour, "the scale")?;
        }
        text(out, (MARGIN, y + 28.0), "start", &show(least))?;
        text(out, (MARGIN + SIDE, y + 28.0), "end", &show(most))?;
        writeln!(out, "</svg>")
    }

    fn sizes(&self, out: &mut impl Write) -> Result<()> {
        let Report { sent, sizes, .. } = self.report;
        writeln!(out, "<h2>Transports and sizes</h2>\n<section>")?;
        for classes in sizes.chunk_by(|a, b| a.transport == b.transport) {
            let row = |size: String, count: Count| {
                let messages = percent(count.messages as f64, sent.messages as f64);
                let amount = percent(count.bytes as f64, sent.bytes as f64);
                [size, number(count.messages), messages, bytes(count.bytes), amount]
            };
            let all = row("all".into(), classes.iter().map(|class| class.count()).sum());
            let rows = classes.iter().map(|it| row(format!("≤ {}", bytes(it.up_to)), it.count()));
            let transport = escape_html(&classes[0].transport);
            table(out, [&transport, "Messages", "Share", "Bytes", "Share"], rows.chain([all]))?;
        }
        writeln!(out, "</section>")
    }

    fn waiting(&self, out: &mut impl Write) -> Result<()> {
        const AT_EITHER_END: usize = 4;
        const HEIGHT: f64 = 200.0;
        const BOTTOM: f64 = HEIGHT + 12.0;
        write!(
            out,
            "<h2>Time spent waiting</h2>\n<p>The share of its time that a rank waited in "
        )?;
        write!(
            out,
            "blocking calls. Those that wait least are often the ones that hold up the rest."
        )?;
        if self.report.ranks_per_block > 1 {
            write!(out, " In each block, dark is the least share and light the greatest.")?;
        }
        writeln!(out, " The table lists those that waited least and most.</p>\n<section>")?;
        begin_chart(out, BOTTOM + 40.0, "Share of the time spent waiting, by rank")?;
        rect(out, [MARGIN, BOTTOM - HEIGHT, SIDE, HEIGHT], "#f4f4f4", "not waiting")?;
        for share in [0.0, 0.5, 1.0] {
            let place = (MARGIN - 6.0, BOTTOM - share * HEIGHT + 4.0);
            text(out, place, "end", &format!("{}%", share * 100.0))?;
        }
        for (at, rank) in self.ticks() {
            text(out, (MARGIN + at, BOTTOM + 16.0), "middle", &rank)?;
        }
        text(out, (MARGIN + SIDE / 2.0, BOTTOM + 34.0), "middle", "Rank")?;
        for parts in self.report.ranks.chunk_by(|a, b| self.block_of(a) == self.block_of(b)) {
            let (block, shares) = (self.block_of(&parts[0]), parts.iter().map(waiting_share));
            let (least, most) = (shares.clone().fold(1.0, f64::min), shares.fold(0.0, f64::max));
            for (share, colour) in [(most, COLOURS[2]), (least, COLOURS[5])] {
                let (x, height) = (MARGIN + (block as f64 + 0.1) * self.cell(), share * HEIGHT);
                let title = format!("{}: {}", self.name_block(block), percent(share, 1.0));
                rect(out, [x, BOTTOM - height, self.cell() * 0.8, height], colour, &title)?;
            }
        }
        writeln!(out, "</svg>")?;
        let mut parts = Vec::from_iter(&self.report.ranks);
        parts.sort_by(|a, b| waiting_share(a).total_cmp(&waiting_share(b)));
        if parts.len() > 2 * AT_EITHER_END {
            parts.drain(AT_EITHER_END..parts.len() - AT_EITHER_END);
        }
        let rows = parts.into_iter().map(|part| {
            let (waited, share) = (time(part.waiting_seconds), percent(waiting_share(part), 1.0));
            [part.rank.to_string(), part.host.clone(), time(part.seconds), waited, share]
        });
        table(out, ["Rank", "Host", "Time", "Waiting", "Share"], rows)?;
        writeln!(out, "</section>")
    }

    fn failovers(&self, out: &mut impl Write) -> Result<()> {
        let parts = self.report.ranks.iter();
        let mut all =
            Vec::from_iter(parts.flat_map(|part| part.failovers.iter().map(|it| (part.rank, it))));
        all.sort_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds));
        writeln!(out, "<h2>Failovers</h2>")?;
        match all.len() {
            0 => return writeln!(out, "<p>No rail failed.</p>"),
            count if count > ROWS => writeln!(out, "<p>The first {ROWS}. The JSON has more.</p>")?,
            _ => {}
        }
        let rows = all.into_iter().take(ROWS).map(|(rank, it)| {
            let next = it.continued_on.clone().unwrap_or("no rail".into());
            [time(it.seconds), rank.to_string(), peer(it.to), it.lost.clone(), next]
        });
        table(out, ["After", "Rank", "To", "Lost", "Continued on"], rows)
    }
}
