//! The links in words and tables, for the terminal and the page alike.

use super::{Link, Links};
use crate::bench::{
    quantile,
    results::Member,
    table::{align, figure, heading, printable, spread},
};

/// The terminal lists no more slow links than this, and no more failed ones.
const MOST_LINES: usize = 20;

/// A rank with its host.
pub(super) fn name(members: &[Member], rank: u32) -> String {
    format!("{rank} ({})", members[rank as usize].machine.host)
}

fn titles<const N: usize>(titles: [&str; N]) -> Vec<Vec<String>> {
    vec![titles.map(str::to_owned).to_vec()]
}

/// A line for each kind among the links of one case.
pub(super) fn kinds(links: &[Link]) -> Vec<Vec<String>> {
    let mut lines = titles(["pairs", "over", "figures", "typical", "worst", "widest spread"]);
    for alike in links.chunk_by(|one, other| one.kind() == other.kind()) {
        let first = &alike[0];
        let place = if first.within_host { "within a host" } else { "between hosts" };
        let crowd =
            if first.at_once > 1 { format!(", {} at once", first.at_once) } else { "".into() };
        let mut over = Vec::from_iter(alike.iter().map(|link| link.over.as_str()));
        over.sort_unstable();
        over.dedup();
        let medians = Vec::from_iter(alike.iter().map(|link| link.row.median));
        let worst = quantile(&medians, if first.row.test.lower_is_better() { 1.0 } else { 0.0 });
        let width = |link: &Link| link.row.spread().unwrap_or(0.0);
        let noisiest = alike.iter().max_by(|one, other| width(one).total_cmp(&width(other)));
        lines.push(vec![
            format!("{place}{crowd}"),
            over.join(", "),
            alike.len().to_string(),
            figure(first.typical),
            figure(worst),
            spread(&noisiest.unwrap_or(first).row),
        ]);
    }
    lines
}

impl Links {
    /// The links of each case, under its title.
    pub(super) fn by_case(&self) -> impl Iterator<Item = (String, &[Link])> {
        self.rows.chunk_by(|one, other| one.case() == other.case()).map(|links| {
            let (test, size, contender) = links[0].case();
            (format!("{contender}, {}: {}", test.size_label(size), heading(test)), links)
        })
    }

    /// What was found, in sentences. Each list is cut to `most` entries.
    pub(super) fn verdict(&self, members: &[Member], most: usize) -> Vec<String> {
        let (pairs, factor) = (self.pairs(), self.slow_factor);
        let (slow, all) = (pairs.values().filter(|&&is_slow| is_slow).count(), pairs.len());
        let rule = format!("{factor} times worse than is typical of its kind, in every pass");
        let unclear = self.rows.iter().filter(|link| link.unclear).count();
        let mut sentences = vec![match slow {
            0 if all == 0 => "No link could be measured.".to_owned(),
            0 if unclear > 0 => format!("None of {all} links is clearly slow."),
            0 => format!("None of {all} links is {rule}."),
            1 => format!("1 of {all} links is slow: at least {rule}."),
            _ => format!("{slow} of {all} links are slow: each at least {rule}."),
        }];
        sentences.extend((unclear > 0).then(|| {
            let figures = if unclear == 1 { "figure that looks" } else { "figures that look" };
            format!(
                "No verdict on {unclear} {figures} slow, since the passes differ too much: \
                 measure on idle hosts, or with more --time."
            )
        }));
        sentences.extend(self.suspects(members).into_iter().take(most).map(|rank| {
            let host = &members[rank as usize].machine.host;
            format!(
                "Every link of {host}, the host of rank {rank}, to another host is slow: \
                 look at its card, its cable and its load."
            )
        }));
        let kinds = self.rows.chunk_by(|one, other| one.kind() == other.kind());
        let lone = kinds.filter(|alike| alike.iter().all(|link| link.pair() == alike[0].pair()));
        let mut lone = Vec::from_iter(lone.map(|alike| alike[0].pair()));
        lone.sort_unstable();
        lone.dedup();
        let link = |[a, b]: [u32; 2]| format!("{} and {}", name(members, a), name(members, b));
        sentences.extend(lone.into_iter().take(most).map(|ranks| {
            format!("The link between ranks {} has no like to be held against.", link(ranks))
        }));
        sentences.extend(self.failed.iter().take(most).map(|it| {
            format!("Failed: ranks {}, with {}: {}", link(it.ranks), it.transport, it.why)
        }));
        let unlisted =
            self.slow().len().saturating_sub(most) + self.failed.len().saturating_sub(most);
        if unlisted > 0 {
            sentences
                .push(format!("{unlisted} more slow figures or failures are in --json's file."));
        }
        sentences
    }

    /// The `most` slowest rows under a header, or nothing.
    pub(super) fn slowest(&self, members: &[Member], most: usize) -> Option<Vec<Vec<String>>> {
        let mut lines = titles([
            "from rank",
            "to rank",
            "over",
            "test",
            "size",
            "median",
            "typical",
            "unit",
            "worse by",
            "spread",
        ]);
        lines.extend(self.slow().into_iter().take(most).map(|link| {
            let row = &link.row;
            vec![
                name(members, link.from),
                name(members, link.to),
                link.over.clone(),
                row.test.name(),
                row.test.size_label(row.size),
                figure(row.median),
                figure(link.typical),
                row.unit.clone(),
                format!("{}x", figure(link.slowness())),
                spread(row),
            ]
        }));
        (lines.len() > 1).then_some(lines)
    }

    pub(in crate::bench) fn text(&self, members: &[Member]) -> String {
        let mut text = String::new();
        for (title, links) in self.by_case() {
            text += &format!("\n{}\n{}", printable(&title), align(&kinds(links)));
        }
        text += "\n";
        text.extend(self.verdict(members, MOST_LINES).iter().map(|line| printable(line) + "\n"));
        text.extend(self.slowest(members, MOST_LINES).map(|lines| format!("\n{}", align(&lines))));
        text
    }
}
