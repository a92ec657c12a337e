use super::*;
use crate::job::{Job, Program};
use crate::submission::{Owner, SubmittedJob};
use crate::units::Size;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn job(name: &str, after: &[&str], cpus: Option<u32>) -> Job {
    Job {
        after: after.iter().map(|name| name.to_string()).collect(),
        resources: Resources { cpus, ..Resources::default() },
        ..Job::new(name, Program::Shell("true".into()))
    }
}

/// Admits jobs, each with its number of runs, on a machine of four cores.
fn admit(queue: &mut Queue, id: BatchId, jobs: Vec<(Job, u32)>, prerequisites: &[Prerequisite]) {
    let mut end = 0;
    let submit = |(job, runs): (Job, u32)| {
        end += runs;
        SubmittedJob { job, runs: end - runs..end, waits_for: BTreeMap::new() }
    };
    let (target, host) = ("local".into(), "host".into());
    let submission = Submission {
        jobs: jobs.into_iter().map(submit).collect(),
        token: String::new(),
        at: NOW,
        labq_version: String::new(),
        user: String::new(),
        owner: Owner { target, host, uid: 1, home: "/h".into(), tree: "/p".into() },
        root: "/p".into(),
        code: Default::default(),
        python: None,
        data: BTreeMap::new(),
        capacity: Capacity { cores: vec![0, 1, 2, 3], memory: Size(1), slots: None },
        slots: None,
    };
    queue.admit(id, &submission, vec![Progress::default(); end as usize], prerequisites, NOW);
}

fn start_all(queue: &mut Queue) -> Vec<(BatchId, u32)> {
    let mut started = Vec::new();
    while let Some(start) = queue.next_start() {
        queue.start(&start, ProcessId { boot: String::new(), pid: 1, start: 1 }, NOW);
        started.push((start.item.batch, start.item.run));
    }
    started
}

fn end(queue: &mut Queue, batch: BatchId, run: u32, ending: Ending) {
    queue.end(Item { batch, run }, Some(Exit::because(ending, "")), NOW);
}

fn state(queue: &Queue, batch: BatchId, run: u32) -> State {
    queue.progress(Item { batch, run }).unwrap().state
}

#[test]
fn a_job_waits_for_every_run_that_it_comes_after() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(job("a", &[], None), 2), (job("b", &["a"], None), 1)], &[]);
    assert_eq!(start_all(&mut queue), [(0, 0), (0, 1)]);
    end(&mut queue, 0, 0, Ending::Success);
    queue.release(Item { batch: 0, run: 1 });
    assert_eq!(start_all(&mut queue), [], "the second result is not on disk yet");
    end(&mut queue, 0, 1, Ending::Success);
    assert_eq!(start_all(&mut queue), [(0, 2)]);
}

#[test]
fn a_failure_blocks_the_whole_chain_across_submissions() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(job("a", &[], None), 1)], &[]);
    let item = Some(Item { batch: 0, run: 0 });
    let on_a = Prerequisite { waiting: "b".into(), awaited: "a".into(), item };
    admit(&mut queue, 1, vec![(job("b", &["a"], None), 1), (job("c", &["b"], None), 1)], &[on_a]);
    assert_eq!(start_all(&mut queue), [(0, 0)]);
    end(&mut queue, 0, 0, Ending::Error);
    assert_eq!([state(&queue, 1, 0), state(&queue, 1, 1)], [State::Blocked; 2]);
    assert_eq!(queue.live(1), 0);
}

#[test]
fn retries_are_counted_but_interruptions_are_free_up_to_a_limit() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(Job { retries: 1, ..job("a", &[], None) }, 1)], &[]);
    for ending in [Ending::Interrupted, Ending::Error, Ending::Timeout] {
        assert_eq!(start_all(&mut queue), [(0, 0)]);
        end(&mut queue, 0, 0, ending);
    }
    assert_eq!(state(&queue, 0, 0), State::Failed);

    admit(&mut queue, 1, vec![(job("a", &[], None), 1)], &[]);
    for _ in 0..=MAX_INTERRUPTIONS {
        assert_eq!(start_all(&mut queue), [(1, 0)]);
        end(&mut queue, 1, 0, Ending::Interrupted);
    }
    assert_eq!(state(&queue, 1, 0), State::Lost);
}

#[test]
fn cancelling_everything_blocks_nothing_and_keeps_cores_until_the_end() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(job("a", &[], Some(4)), 2), (job("b", &["a"], None), 1)], &[]);
    start_all(&mut queue);
    queue.cancel((0..3).map(|run| Item { batch: 0, run }), NOW);
    assert!(queue.take_actions().contains(&Action::Stop(Item { batch: 0, run: 0 })));
    assert_eq!([state(&queue, 0, 1), state(&queue, 0, 2)], [State::Cancelled; 2]);
    assert_eq!(queue.running(0), 1);
}

#[test]
fn submissions_take_turns() {
    let mut queue = Queue::default();
    admit(&mut queue, 0, vec![(job("a", &[], None), 100)], &[]);
    start_all(&mut queue);
    admit(&mut queue, 1, vec![(job("b", &[], None), 100)], &[]);
    (0..3).for_each(|run| end(&mut queue, 0, run, Ending::Success));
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
    end(&mut queue, 0, 0, Ending::Success);
    end(&mut queue, 2, 0, Ending::Success);
    assert_eq!(start_all(&mut queue), []);
    end(&mut queue, 2, 1, Ending::Success);
    assert_eq!(start_all(&mut queue), [(1, 0)]);
}
