//! The links' part of the page: what was found, and a map of each test.

use super::{
    Link, Links,
    report::{kinds, name},
};
use crate::bench::{
    page::html_table,
    results::Member,
    table::{figure, spread},
};
use anyhow::Result;
use std::fmt::Write;
use weft_pml::tools::escape_html;

const MOST_LINES: usize = 200;
/// With more ranks than this, a map leaves the healthy links out.
const MOST_MAPPED: usize = 64;
/// A map's greatest width, the room above it, and a wide letter's width, in pixels.
const WIDTH: usize = 512;
const MARGIN: usize = 28;
const LETTER: usize = 9;
/// A cell of this width has room for its figure.
const ROOMY: usize = 48;
const HEALTHY: &str = "#cfe3f1";
const DOUBTFUL: &str = "#f7dda0";
const SLOW: &str = "#f08a4b";
const FAILED: &str = "#222";

impl Links {
    pub(in crate::bench) fn html(&self, members: &[Member]) -> Result<String> {
        let mut page = "<h2>Findings</h2>\n".to_owned();
        for sentence in self.verdict(members, MOST_LINES) {
            writeln!(page, "<p>{}</p>", escape_html(&sentence))?;
        }
        page.extend(self.slowest(members, MOST_LINES).map(html_table));
        let legend = [
            (HEALTHY, "healthy"),
            (DOUBTFUL, "slow, but perhaps by noise"),
            (SLOW, "slow"),
            (FAILED, "failed"),
        ]
        .map(|(colour, meaning)| {
            format!("<b><span style=\"color:{colour}\">■</span> {meaning}</b>")
        })
        .concat();
        writeln!(
            page,
            "<p>In a map, a row is the rank that sends and a column the one that receives. The \
             spread is the distance from a link's lowest pass to its highest, in percent of its \
             median. Point at a cell for both.</p>\n<p>{legend}</p>"
        )?;
        for (title, links) in self.by_case() {
            let (map, table) = (self.map(links, members)?, html_table(kinds(links)));
            writeln!(page, "<h2>{}</h2>\n<section>\n{map}{table}</section>", escape_html(&title))?;
        }
        let ranks =
            (0..).zip(members).map(|(rank, it)| vec![format!("{rank}"), it.machine.to_string()]);
        let ranks = html_table([Vec::new()].into_iter().chain(ranks));
        writeln!(page, "<h2>Hosts</h2>\n<details><summary>By rank</summary>\n{ranks}</details>")?;
        Ok(page)
    }

    /// The links of one case, as a square with a cell for each.
    fn map(&self, links: &[Link], members: &[Member]) -> Result<String> {
        let mut map = Map::new(members)?;
        for link in links {
            let colour = match link.slowness() >= self.slow_factor {
                _ if link.slow => SLOW,
                true => DOUBTFUL,
                false if members.len() <= MOST_MAPPED => HEALTHY,
                false => continue,
            };
            let (row, median) = (&link.row, figure(link.row.median));
            let about = format!("{median} {} over {}, spread {}", row.unit, link.over, spread(row));
            let label = if row.is_noisy() { format!("*{median}") } else { median };
            map.cell([link.from, link.to], colour, &label, &about)?;
            if !row.test.has_direction() {
                map.cell([link.to, link.from], colour, &label, &about)?;
            }
        }
        for failed in self.failed.iter().filter(|it| it.transport == links[0].row.transport) {
            let [a, b] = failed.ranks;
            map.cell([a, b], FAILED, "", &failed.why)?;
            map.cell([b, a], FAILED, "", &failed.why)?;
        }
        Ok(map.svg + "</svg>\n")
    }
}

struct Map<'members> {
    svg: String,
    members: &'members [Member],
    /// A cell's width.
    step: usize,
}

impl<'members> Map<'members> {
    /// The labels, and the ground that the cells are drawn on.
    fn new(members: &'members [Member]) -> Result<Self> {
        let ranks = members.len();
        let step = (WIDTH / ranks).clamp(1, 72);
        let side = step * ranks;
        let labelled = (0..ranks).step_by(ranks.div_ceil(16));
        let labels = Vec::from_iter(labelled.map(|rank| (rank, name(members, rank as u32))));
        let longest = labels.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0);
        let left = LETTER * (longest + 1);
        let (width, height) = (left + side + MARGIN / 2, MARGIN + side + MARGIN / 2);
        let ground = if ranks <= MOST_MAPPED { "#f4f4f4" } else { HEALTHY };
        let mut svg = format!(
            "<svg width=\"{width}\" height=\"{height}\" viewBox=\"-{left} -{MARGIN} {width} {height}\" \
             font-size=\"13\" text-anchor=\"middle\" dominant-baseline=\"central\">\n\
             <rect width=\"{side}\" height=\"{side}\" fill=\"{ground}\"/>\n"
        );
        for (rank, label) in labels {
            let (at, label) = (rank * step + step / 2, escape_html(&label));
            writeln!(svg, "<text x=\"{at}\" y=\"-12\">{rank}</text>")?;
            writeln!(svg, "<text x=\"-8\" y=\"{at}\" text-anchor=\"end\">{label}</text>")?;
        }
        Ok(Self { svg, members, step })
    }

    fn cell(&mut self, [from, to]: [u32; 2], colour: &str, label: &str, about: &str) -> Result<()> {
        let (x, y) = (to as usize * self.step, from as usize * self.step);
        let side = self.step - usize::from(self.step > 4);
        let title = format!("{} to {}: {about}", name(self.members, from), name(self.members, to));
        write!(self.svg, "<g><title>{}</title>", escape_html(&title))?;
        write!(
            self.svg,
            "<rect x=\"{x}\" y=\"{y}\" width=\"{side}\" height=\"{side}\" fill=\"{colour}\"/>"
        )?;
        if self.step >= ROOMY {
            write!(self.svg, "<text x=\"{}\" y=\"{}\">{label}</text>", x + side / 2, y + side / 2)?;
        }
        Ok(writeln!(self.svg, "</g>")?)
    }
}
