use super::*;
use crate::job::Job;
use crate::run::{ExitKind, MAX_INTERRUPTIONS, Placement, ProcessId};
use crate::samples::{children_of, job, submission};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn admit(
    queue: &mut Queue,
    id: SubmissionKey,
    jobs: Vec<(Job, u32)>,
    prerequisites: &[Prerequisite],
) {
    admit_as(Role::Alone, queue, id, jobs, prerequisites);
}

fn admit_as(
    role: Role,
    queue: &mut Queue,
    id: SubmissionKey,
    jobs: Vec<(Job, u32)>,
    prerequisites: &[Prerequisite],
) {
    let submission = submission(jobs);
    let progress = vec![RunProgress::default(); submission.run_count() as usize];
    let awaited = Awaited { prerequisites: prerequisites.to_vec(), ..Awaited::default() };
    queue.admit(id, &submission, role, progress, awaited, NOW);
}

fn placed(run: u32, turn: u32, host: &str) -> Event {
    Event { run, at: NOW, kind: EventKind::Placed { turn, host: Some(host.into()) } }
}

fn start_all(queue: &mut Queue) -> Vec<(SubmissionKey, u32)> {
    let mut started = Vec::new();
    while let Some(start) = queue.next_start(|_, _| Some(Vec::new())) {
        queue.start(&start, ProcessId { boot: String::new(), pid: 1, start: 1 }, NOW);
        started.push((start.key.submission, start.key.run));
    }
    started
}

fn end(queue: &mut Queue, id: SubmissionKey, run: u32, kind: ExitKind) {
    queue.end(RunKey { submission: id, run }, Some(Exit::because(kind, "")), NOW);
}

fn state(queue: &Queue, id: SubmissionKey, run: u32) -> State {
    queue.progress(RunKey { submission: id, run }).unwrap().state
}

#[test]
fn a_job_waits_for_every_run_that_it_comes_after() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(job("a", &[], None), 2), (job("b", &["a"], None), 1)], &[]);
    assert_eq!(start_all(&mut queue), [(0, 0), (0, 1)]);
    end(&mut queue, 0, 0, ExitKind::Success);
    queue.release(RunKey { submission: 0, run: 1 });
    assert_eq!(start_all(&mut queue), [], "the second result is not on disk yet");
    end(&mut queue, 0, 1, ExitKind::Success);
    assert_eq!(start_all(&mut queue), [(0, 2)]);
}

#[test]
fn a_failure_blocks_the_whole_chain_across_submissions() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(job("a", &[], None), 1)], &[]);
    let item = Some(RunKey { submission: 0, run: 0 });
    let on_a = Prerequisite { waiting: "b".into(), awaited: "a".into(), key: item };
    admit(&mut queue, 1, vec![(job("b", &["a"], None), 1), (job("c", &["b"], None), 1)], &[on_a]);
    assert_eq!(start_all(&mut queue), [(0, 0)]);
    end(&mut queue, 0, 0, ExitKind::Error);
    assert_eq!([state(&queue, 1, 0), state(&queue, 1, 1)], [State::Blocked; 2]);
    assert_eq!(queue.live(1), 0);
}

#[test]
fn retries_are_counted_but_interruptions_are_free_up_to_a_limit() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(Job { retries: 1, ..job("a", &[], None) }, 1)], &[]);
    for kind in [ExitKind::Interrupted, ExitKind::Error, ExitKind::Timeout] {
        assert_eq!(start_all(&mut queue), [(0, 0)]);
        end(&mut queue, 0, 0, kind);
    }
    assert_eq!(state(&queue, 0, 0), State::Failed);

    admit(&mut queue, 1, vec![(job("a", &[], None), 1)], &[]);
    for _ in 0..=MAX_INTERRUPTIONS {
        assert_eq!(start_all(&mut queue), [(1, 0)]);
        end(&mut queue, 1, 0, ExitKind::Interrupted);
    }
    assert_eq!(state(&queue, 1, 0), State::Lost);
}

#[test]
fn cancelling_everything_blocks_nothing_and_keeps_cores_until_the_end() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(job("a", &[], Some(4)), 2), (job("b", &["a"], None), 1)], &[]);
    start_all(&mut queue);
    queue.cancel((0..3).map(|run| RunKey { submission: 0, run }), NOW);
    assert!(queue.take_actions().contains(&Action::Stop(RunKey { submission: 0, run: 0 })));
    assert_eq!([state(&queue, 0, 1), state(&queue, 0, 2)], [State::Cancelled; 2]);
    assert_eq!(queue.running(0), 1);
}

#[test]
fn submissions_take_turns() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(job("a", &[], None), 100)], &[]);
    start_all(&mut queue);
    admit(&mut queue, 1, vec![(job("b", &[], None), 100)], &[]);
    for run in 0..3 {
        end(&mut queue, 0, run, ExitKind::Success);
    }
    assert_eq!(start_all(&mut queue), [(1, 0), (0, 4), (1, 1)]);
}

#[test]
fn a_wide_run_is_overtaken_only_while_it_could_not_start_anyway() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(job("long", &[], Some(2)), 1)], &[]);
    start_all(&mut queue);
    admit(&mut queue, 1, vec![(job("wide", &[], Some(4)), 1)], &[]);
    admit(&mut queue, 2, vec![(job("small", &[], Some(1)), 100)], &[]);
    assert_eq!(start_all(&mut queue), [(2, 0), (2, 1)]);
    end(&mut queue, 0, 0, ExitKind::Success);
    end(&mut queue, 2, 0, ExitKind::Success);
    assert_eq!(start_all(&mut queue), []);
    end(&mut queue, 2, 1, ExitKind::Success);
    assert_eq!(start_all(&mut queue), [(1, 0)]);
}

#[test]
fn a_host_starts_what_it_is_assigned_and_hands_back_only_what_has_not_begun() {
    let mut queue = Queue::default();
    admit_as(Role::Assigned("x".into()), &mut queue, 0, vec![(job("a", &[], Some(4)), 3)], &[]);
    assert_eq!(start_all(&mut queue), []);
    queue.apply_foreign_events(0, &[placed(0, 1, "y"), placed(1, 1, "x"), placed(2, 1, "x")], NOW);
    assert_eq!(start_all(&mut queue), [(0, 1)]);

    for run in 0..3 {
        queue.hand_back(RunKey { submission: 0, run }, 0, NOW);
    }
    assert_eq!(queue.take_actions().len(), 1);
    queue.apply_foreign_events(0, &[placed(2, 1, "x")], NOW);
    end(&mut queue, 0, 1, ExitKind::Success);
    assert_eq!((start_all(&mut queue), queue.live(0)), (vec![], 0));
}

#[test]
fn on_a_drive_a_job_waits_for_what_other_hosts_have_claimed() {
    let mut queue = Queue::default();
    let jobs = vec![(job("a", &[], None), 1), (job("b", &["a"], None), 1)];
    admit_as(Role::Claiming("x".into()), &mut queue, 0, jobs, &[]);
    queue.record_claim(RunKey { submission: 0, run: 0 }, "y".into(), NOW);
    queue.cancel([RunKey { submission: 0, run: 0 }], NOW);
    assert_eq!((start_all(&mut queue), state(&queue, 0, 0)), (vec![], State::Queued));

    let supervisor = ProcessId { boot: String::new(), pid: 1, start: 1 };
    let changes = [
        EventKind::Started {
            attempt: 1,
            placement: Placement { cores: vec![0], ..Placement::under(supervisor) },
        },
        EventKind::Ended { attempt: 1, exit: Exit::SUCCESS, again: false },
    ];
    queue.apply_foreign_events(
        0,
        &changes.map(|change| Event { run: 0, at: NOW, kind: change }),
        NOW,
    );
    assert_eq!(start_all(&mut queue), [(0, 1)]);
}

/// Admits two runs of `a`, and a child of each.
fn admit_family(role: Role, queue: &mut Queue) {
    let mut submission = submission(vec![(job("a", &[], Some(1)), 2), (job("b", &[], Some(1)), 2)]);
    submission.jobs[1].awaited_parents = children_of(2, 0..2);
    queue.admit(0, &submission, role, vec![RunProgress::default(); 4], Awaited::default(), NOW);
}

#[test]
fn a_child_waits_for_its_own_parent_alone() {
    let mut queue = Queue::default();
    admit_family(Role::Alone, &mut queue);
    assert_eq!(start_all(&mut queue), [(0, 0), (0, 1)]);
    end(&mut queue, 0, 1, ExitKind::Success);
    assert_eq!(start_all(&mut queue), [(0, 3)]);
    end(&mut queue, 0, 0, ExitKind::Error);
    assert_eq!([2, 3].map(|run| state(&queue, 0, run)), [State::Blocked, State::Running]);
}

#[test]
fn a_child_that_moves_here_with_its_parent_waits_for_it() {
    let mut queue = Queue::default();
    admit_family(Role::Assigned("x".into()), &mut queue);
    queue.apply_foreign_events(0, &[placed(0, 1, "y"), placed(2, 1, "y")], NOW);
    queue.apply_foreign_events(0, &[placed(0, 3, "x"), placed(2, 3, "x")], NOW);
    assert_eq!(start_all(&mut queue), [(0, 0)]);
    end(&mut queue, 0, 0, ExitKind::Success);
    assert_eq!(start_all(&mut queue), [(0, 2)]);
}
