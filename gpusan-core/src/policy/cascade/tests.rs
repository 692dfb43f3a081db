use super::*;
use crate::fault::{Access, AccessMode, Missing, Object, Use};
use crate::memory::MemoryKind;

const WRITE: Access = Access { mode: AccessMode::Write, bytes: 4 };

fn object(allocation: u64) -> Object {
    let allocation = Some(AllocationId(allocation));
    Object { kind: MemoryKind::Device, size: 64, name: None, allocation }
}

fn span(allocation: u64) -> Span {
    Span { allocation: AllocationId(allocation), bytes: 0..64 }
}

fn site(ptx_line: u32) -> DeviceSite {
    DeviceSite { ptx_line, ..DeviceSite::default() }
}

fn met(id: u64, line: u32, fault: Fault) -> Occurrence {
    let object = fault.object().and_then(|object| object.allocation).map(|it| span(it.0));
    let threads = Some(ThreadsAt { site: site(line), lowest: Default::default(), count: 1 });
    Occurrence { id: ObservationId(id), count: 1, fault, threads, poisoned_by: None, object }
}

fn overrun(allocation: u64) -> Fault {
    Fault::OutOfBounds { access: WRITE, object: object(allocation), offset: 64 }
}

fn unwritten(allocation: u64) -> Fault {
    let object = Some(object(allocation));
    Fault::UninitializedUse { object, offset: 8, used: Use::Branch, used_at: site(0) }
}

fn race(allocation: u64, other_line: u32) -> Fault {
    Fault::DataRace {
        access: WRITE,
        object: object(allocation),
        offset: 0,
        other_access: WRITE,
        other: ThreadsAt { site: site(other_line), lowest: Default::default(), count: 1 },
        missing: Missing::Fence,
        leeway: None,
        steers_barrier: false,
    }
}

/// Runs an operation to its end, and gives each symptom with its causes.
fn run(
    cascade: &mut Cascade,
    turn: u64,
    faults: Vec<Occurrence>,
    traffic: Traffic,
) -> Vec<(u64, Vec<u64>)> {
    faults.into_iter().for_each(|fault| cascade.met(Turn(turn), fault));
    cascade.finished(Turn(turn), traffic);
    let plain = |link: Link| (link.symptom.0, link.causes.iter().map(|it| it.0).collect());
    cascade.close(Turn(turn)).into_iter().map(plain).collect()
}

#[test]
fn a_missed_store_explains_later_holes_in_its_object_and_in_copies_of_it() {
    let cascade = &mut Cascade::default();
    assert_eq!(run(cascade, 1, vec![met(0, 1, unwritten(7))], Traffic::default()), []);
    assert_eq!(run(cascade, 2, vec![met(1, 2, overrun(7))], Traffic::default()), []);
    let copy = Traffic { read: vec![span(7)], passed_on: vec![span(8)], ..Traffic::default() };
    run(cascade, 3, Vec::new(), copy);
    let reads = [7, 8, 9].map(|allocation| met(allocation, 3, unwritten(allocation)));
    assert_eq!(run(cascade, 4, reads.into(), Traffic::default()), [(7, vec![1]), (8, vec![1])]);
    [7, 8].into_iter().for_each(|allocation| cascade.forget(AllocationId(allocation)));
    assert!(cascade.is_idle());
}

#[test]
fn a_cause_may_come_after_its_symptom() {
    let cascade = &mut Cascade::default();
    let faults = vec![met(0, 5, unwritten(7)), met(1, 6, unwritten(7)), met(2, 4, race(7, 5))];
    assert_eq!(run(cascade, 1, faults, Traffic::default()), [(0, vec![2])]);

    cascade.met(Turn(2), met(3, 5, unwritten(8)));
    cascade.raced(Turn(2), ObservationId(4), AllocationId(8), &[]);
    assert_eq!(run(cascade, 2, Vec::new(), Traffic::default()), [(3, vec![4])]);
}

/// Each link is a symptom, a count and its causes. Every observation happened twice.
fn hidden_by(errors: &[u64], links: &[(u64, u64, &[u64])]) -> Vec<(u64, u64, u64)> {
    let link = |&(symptom, count, causes): &(u64, u64, &[u64])| Link {
        symptom: ObservationId(symptom),
        count,
        causes: causes.iter().copied().map(ObservationId).collect(),
    };
    let errors = errors.iter().map(|&id| (ObservationId(id), 2)).collect();
    let hidden = hidden(&errors, &Vec::from_iter(links.iter().map(link))).into_iter();
    hidden.flat_map(|(id, by)| by.into_iter().map(move |(root, n)| (id.0, root.0, n))).collect()
}

#[test]
fn only_a_fault_that_fails_hides_another() {
    assert_eq!(hidden_by(&[1], &[(1, 2, &[0])]), []);
    assert_eq!(hidden_by(&[1, 2], &[(1, 2, &[0, 2])]), [(1, 2, 2)]);
    assert_eq!(hidden_by(&[0, 1], &[(1, 1, &[0]), (1, 1, &[9])]), [(1, 0, 1)]);
    // The suppressed fault in the middle breaks the chain.
    assert_eq!(hidden_by(&[0, 2], &[(1, 2, &[0]), (2, 2, &[1])]), [(1, 0, 2)]);
    assert_eq!(hidden_by(&[0, 1, 2], &[(1, 2, &[0]), (2, 2, &[1])]), [(1, 0, 2), (2, 0, 2)]);
}

#[test]
fn faults_that_follow_from_each_other_leave_one_shown() {
    assert_eq!(hidden_by(&[0, 1], &[(0, 2, &[1]), (1, 2, &[0])]), [(1, 0, 2)]);
    // The earliest is a symptom of a circle that it has no part in.
    let hidden = hidden_by(&[0, 1, 2], &[(0, 2, &[2]), (1, 2, &[2]), (2, 2, &[1])]);
    assert_eq!(hidden, [(0, 1, 2), (2, 1, 2)]);
}
