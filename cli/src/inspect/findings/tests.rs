use super::*;
use serde_json::{Value, json};

fn pending(operation: &str, peer: Option<u32>, tag: i32, context: u64) -> Value {
    let pending = json!({ "operation": operation, "state": "", "matched": false,
        "context": context, "peer": peer, "tag": tag, "bytes": 0 });
    json!({ "pending": [pending] })
}

fn collective(function: &str, root: Option<u32>) -> Value {
    let awaited = json!({ "kind": "collective", "context": 0, "name": "", "root": root });
    json!({ "waits": [{ "function": function, "seconds": 1.0, "awaited": awaited }] })
}

/// The findings for idle ranks, each with some fields replaced.
fn findings_in_full(fields: Vec<Value>) -> Vec<Finding> {
    let size = fields.len();
    let rank = |(rank, fields): (u32, Value)| {
        let world = json!({ "context": 0, "purpose": "communicator", "name": "world", "size": size,
            "members": [{ "first": 0, "step": 1, "count": size }], "remote_members": [] });
        let mut snapshot = json!({ "rank": rank, "size": size, "host": "", "pid": 0,
            "finalizing": false, "away": false, "waits": [], "pending": [], "pending_count": 1,
            "unexpected": [], "unexpected_count": 0, "unexpected_bytes": 0, "locks": [],
            "communicators": [world], "failures": [], "counters": [] });
        snapshot.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Rank::new(rank, Ok(serde_json::from_value(snapshot).unwrap()))
    };
    find(&Vec::from_iter((0..).zip(fields).map(rank)))
}

fn findings<const N: usize>(fields: [Value; N]) -> Vec<(&'static str, Vec<u32>)> {
    findings_in_full(fields.into()).into_iter().map(|it| (it.kind, it.ranks)).collect()
}

fn from(peer: u32) -> Value {
    pending("receive", Some(peer), 0, 0)
}

#[test]
fn a_cycle_is_told_once_without_the_ranks_that_only_wait_on_it() {
    assert_eq!(findings([from(1), from(3), from(1), from(2)]), [("cycle", vec![1, 3, 2])]);
}

#[test]
fn a_cycle_through_thousands_of_ranks_is_told_in_a_few_lines() {
    let found = findings_in_full((1..=3000).map(|next| from(next % 3000)).collect());
    assert_eq!((found.len(), found[0].ranks.len()), (1, 3000));
    assert!(found[0].text.ends_with("through 3000 ranks") && found[0].text.len() < 2000);
}

#[test]
fn a_rank_in_finalize_closes_a_cycle_with_one_that_waits_for_it() {
    let leaving = || json!({ "finalizing": true });
    assert_eq!(findings([leaving(), leaving(), from(1)]), [("cycle", vec![1, 2])]);
}

#[test]
fn a_send_and_a_receive_that_will_meet_are_no_finding() {
    assert_eq!(findings([pending("send", Some(1), 5, 0), pending("receive", Some(0), 5, 0)]), []);
}

#[test]
fn a_wildcard_closes_a_cycle_only_if_no_other_rank_could_satisfy_it() {
    let any = || pending("receive", None, 0, 0);
    assert_eq!(findings([any(), from(0), any()]), []);
    assert_eq!(findings([any(), from(0)]), [("cycle", vec![0, 1])]);
}

#[test]
fn a_near_miss_differs_in_just_one_part_of_the_envelope() {
    let misses = |tag, context| {
        let operations =
            [pending("send", Some(1), tag, context), pending("receive", Some(0), 5, 0)];
        findings(operations).contains(&("near_miss", vec![1, 0]))
    };
    assert_eq!(
        [misses(6, 0), misses(5, 8), misses(6, 8), misses(-2000, 0)],
        [true, true, false, false]
    );
}

#[test]
fn a_process_of_another_job_is_named_as_such_and_is_in_no_cycle() {
    let mut receiver = from(7);
    receiver["unexpected"] = json!([{ "context": 0, "peer": 7, "tag": 1, "bytes": 0 }]);
    let found = findings_in_full(vec![receiver, from(7)]);
    assert_eq!((found.len(), &found[0].ranks[..]), (1, &[0][..]));
    assert!(found[0].text.ends_with("but a process of another job sent with tag 1"));
}

#[test]
fn collectives_differ_by_function_or_root_and_not_by_the_width_of_their_counts() {
    let bcast = |root| collective("MPI_Bcast", Some(root));
    assert_eq!(findings([bcast(0), collective("MPI_Bcast_c", Some(0))]), []);
    assert_eq!(
        findings([collective("MPI_Comm_dup", Some(0)), collective("MPI_Comm_dup", None)]),
        []
    );
    assert_eq!(
        findings([bcast(0), bcast(0), bcast(1)]),
        [("different_collectives", vec![2, 0, 1])]
    );
    assert_eq!(findings([bcast(0), json!({})]), [("incomplete_collective", vec![0, 1])]);
}

#[test]
fn ranks_in_collectives_on_two_communicators_are_one_finding() {
    let on = |context: u64| {
        let mut fields = collective("MPI_Barrier", None);
        fields["waits"][0]["awaited"]["context"] = json!(context);
        fields["communicators"] = json!([{ "context": context, "purpose": "communicator", "name": "",
            "size": 2, "members": [{ "first": 0, "step": 1, "count": 2 }], "remote_members": [] }]);
        fields
    };
    assert_eq!(findings([on(0), on(64)]), [("different_collectives", vec![0, 1])]);
}
