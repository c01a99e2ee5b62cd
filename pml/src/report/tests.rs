use super::*;
use crate::{process::PeerId, transport::ModuleId};
use std::time::Duration;

const WAY: Option<Way> = Some(Way::Module(ModuleId::BEST));

fn part(tally: Tally, rank: u32, host: &str) -> RankReport {
    tally.part(|_| "tcp".into(), rank, host.into(), Duration::ZERO)
}

fn page(report: &Report) -> String {
    let mut page = Vec::new();
    page::write(&mut page, report).unwrap();
    String::from_utf8(page).unwrap()
}

#[test]
fn a_large_job_lists_its_busiest_pairs_and_sums_all_of_them_in_a_page_of_bounded_size() {
    const SIZE: u32 = 4000;
    let rank = |rank| {
        let mut tally = Tally::new(SIZE, None);
        for step in 1..=70 {
            tally.count(PeerId::of_rank((rank + step * 57) % SIZE), WAY, step as usize);
        }
        part(tally, rank, "node")
    };
    let report = Report::new(SIZE, (0..SIZE).map(rank).collect());
    let first = &report.ranks[0];
    assert_eq!((first.pair_count, first.pairs.len()), (70, 65));
    assert!(first.pairs.iter().all(|pair| pair.bytes > 5));
    assert_eq!(first.blocks.iter().copied().sum::<Count>(), first.sent);
    assert_eq!(report.sent, Count { messages: 70 * 4000, bytes: 35 * 71 * 4000 });
    let page = page(&report);
    assert!(page.len() < 2 << 20, "{} bytes", page.len());
    assert!(page.contains("ranks 0-62 to ranks 3969-3999: "));
}

#[test]
fn other_jobs_share_a_pair_and_names_stay_text() {
    let mut tally = Tally::new(2, None);
    [2, 900].into_iter().for_each(|peer| tally.count(PeerId::from_index(peer), WAY, 5));
    let report = Report {
        program: "</title><script>".into(),
        ..Report::new(2, vec![part(tally, 0, "<script>")])
    };
    let [Pair { to: None, messages: 2, bytes: 10, .. }] = report.ranks[0].pairs[..] else {
        panic!("they are not one pair");
    };
    assert_eq!(report.missing, [1]);
    let page = page(&report);
    assert!(page.contains("other jobs") && page.contains("&lt;script&gt;"));
    assert!(!page.contains("<script>"));
}
