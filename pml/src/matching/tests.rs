use super::{Posted, Unexpected};
use crate::envelope::{Context, Envelope, Rank, Tag};
use proptest::{prelude::*, test_runner::RngSeed};

#[derive(Clone, Debug)]
enum Step {
    Arrive(Envelope),
    Post(Envelope),
    Probe(Envelope),
    CancelReceive(usize),
    CancelSend(u64),
}

fn envelopes(wild: bool) -> impl Strategy<Value = Envelope> {
    let mut sources = vec![Rank(0), Rank(1), Rank(2)];
    let mut tags = vec![Tag(-3), Tag(0), Tag(1), Tag(2)];
    if wild {
        sources.push(Rank::ANY);
        tags.push(Tag::ANY);
    }
    (0..2u64, prop::sample::select(sources), prop::sample::select(tags))
        .prop_map(|(context, source, tag)| Envelope { context: Context(context), source, tag })
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => envelopes(false).prop_map(Step::Arrive),
        4 => envelopes(true).prop_map(Step::Post),
        1 => envelopes(true).prop_map(Step::Probe),
        1 => (0..40usize).prop_map(Step::CancelReceive),
        1 => (0..300u64).prop_map(Step::CancelSend),
    ]
}

fn fits(pattern: &Envelope, message: &Envelope) -> bool {
    let tag_fits =
        if pattern.tag == Tag::ANY { message.tag.0 >= 0 } else { pattern.tag == message.tag };
    pattern.context == message.context
        && [Rank::ANY, message.source].contains(&pattern.source)
        && tag_fits
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_matcher_agrees_with_two_plain_lists(steps in prop::collection::vec(steps(), 0..300)) {
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let mut receives: Vec<(u32, Envelope)> = Vec::new();
        let mut messages: Vec<(u64, Envelope)> = Vec::new();
        for (number, step) in (0u64..).zip(steps) {
            match step {
                Step::Arrive(message) => {
                    let expected = receives.iter().position(|(_, pattern)| fits(pattern, &message));
                    let expected = expected.map(|at| receives.remove(at).0);
                    prop_assert_eq!(posted.take(&message), expected);
                    if expected.is_none() {
                        unexpected.push(message, 9, number, number);
                        messages.push((number, message));
                    }
                }
                Step::Post(pattern) => {
                    let expected = messages.iter().position(|(_, message)| fits(&pattern, message));
                    let expected = expected.map(|at| messages.remove(at).0);
                    prop_assert_eq!(unexpected.find(&pattern).map(|slot| unexpected.remove(slot).2), expected);
                    if expected.is_none() {
                        let slot = (0..).find(|slot| receives.iter().all(|(used, _)| used != slot)).unwrap();
                        posted.push(slot, pattern);
                        receives.push((slot, pattern));
                    }
                }
                Step::Probe(pattern) => {
                    let expected = messages.iter().find(|(_, message)| fits(&pattern, message)).map(|found| found.0);
                    prop_assert_eq!(unexpected.find(&pattern).map(|slot| *unexpected.get(slot).2), expected);
                }
                Step::CancelReceive(at) if at < receives.len() => posted.remove(receives.remove(at).0),
                Step::CancelReceive(_) => {}
                Step::CancelSend(sequence) => {
                    let expected = messages.iter().position(|(number, _)| *number == sequence);
                    let expected = expected.map(|at| messages.remove(at).0);
                    prop_assert_eq!(unexpected.find_sent(9, sequence).map(|slot| unexpected.remove(slot).2), expected);
                }
            }
            prop_assert_eq!(posted.is_empty(), receives.is_empty());
            prop_assert!(unexpected.iter().map(|(envelope, _, &number)| (number, envelope)).eq(messages.iter().copied()));
        }
    }
}
