use super::*;
use crate::host::Host;
use crate::remote::{Remote, SharedFs};
use crate::samples::{children_of, job, machine, submission};

fn host_setup(name: &str, cores: u32) -> HostSetup {
    HostSetup {
        host: Host { address: name.into(), settings: Default::default() },
        store: "/t".into(),
        local_dir: "/t".into(),
        drive_lacks_links: false,
        scratch: "/t".into(),
        project: "/t".into(),
        python: None,
        data: BTreeMap::new(),
        sent: Default::default(),
        built_envs: Default::default(),
        stdout: None,
        capacity: machine(cores),
        room: FreeResources { cores, gpus: Vec::new() },
    }
}

fn load(host_setup: &HostSetup, running: u32, queued: u32) -> HostLoad<'_> {
    HostLoad { host_setup, free: &host_setup.room, is_halted: false, running, queued }
}

fn on(host: &str, state: State) -> RunProgress {
    let attempts = (state != State::Queued).into();
    RunProgress { host: Some(host.into()), turn: 1, state, attempts, ..RunProgress::default() }
}

/// Returns the first letter of the host that each change names.
fn hosts(assignment: &Assignment) -> String {
    let letter = |(_, change): &(u32, EventKind)| match change {
        EventKind::Placed { host: Some(host), .. } => host[..1].to_owned(),
        _ => "-".to_owned(),
    };
    assignment.changes.iter().map(letter).collect()
}

fn fresh(jobs: Vec<(Job, u32)>, loads: &[HostLoad<'_>]) -> Assignment {
    let submission = submission(jobs);
    assign(
        &submission,
        &vec![RunProgress::default(); submission.run_count() as usize],
        |_| None,
        loads,
        |_| false,
        Timestamp::UNIX_EPOCH,
    )
}

#[test]
fn a_larger_host_gets_more_and_one_that_is_too_small_nothing() {
    let (big, small) = (host_setup("big", 6), host_setup("small", 2));
    let loads = [load(&big, 0, 0), load(&small, 0, 0)];
    assert_eq!(hosts(&fresh(vec![(job("a", &[], None), 8)], &loads)), "bbbsbbbs");
    assert_eq!(hosts(&fresh(vec![(job("a", &[], Some(3)), 3)], &loads)), "bbb");
}

#[test]
fn a_later_job_is_assigned_at_once_only_if_all_before_it_is_on_one_host() {
    let (x, y) = (host_setup("x", 2), host_setup("y", 2));
    let loads = [load(&x, 0, 0), load(&y, 0, 0)];
    let chain = |first| vec![(job("a", &[], None), first), (job("b", &["a"], None), 2)];
    assert_eq!(hosts(&fresh(chain(1), &loads)), "xxx");
    assert_eq!(hosts(&fresh(chain(2), &loads)), "xy");

    let after = |second: RunProgress| {
        let first = RunProgress { fetched: 1, ..on("x", State::Done) };
        let progress = [first, second, RunProgress::default(), RunProgress::default()];
        hosts(&assign(
            &submission(chain(2)),
            &progress,
            |_| None,
            &loads,
            |_| false,
            Timestamp::UNIX_EPOCH,
        ))
    };
    assert_eq!(after(on("y", State::Done)), "yy");
    assert_eq!(after(RunProgress { fetched: 1, ..on("y", State::Done) }), "xy");
    assert_eq!(after(on("y", State::Failed)), "--");
}

#[test]
fn an_idle_host_gets_its_share_but_only_of_what_was_handed_back() {
    let (x, y) = (host_setup("x", 1), host_setup("y", 1));
    let sweep = submission(vec![(job("a", &[], None), 5)]);
    let mut progress = vec![on("x", State::Queued); 5];
    progress[0] = on("x", State::Running);
    let recalled = |loads: &[HostLoad<'_>]| {
        let assignment =
            assign(&sweep, &progress, |_| None, loads, |_| false, Timestamp::UNIX_EPOCH);
        assert_eq!(assignment.changes, []);
        assignment.revocations.get("x").cloned().unwrap_or_default()
    };
    assert_eq!(recalled(&[load(&x, 1, 4), load(&y, 0, 0)]), [3, 4]);
    assert_eq!(
        recalled(&[HostLoad { is_halted: true, ..load(&x, 1, 4) }, load(&y, 0, 0)]),
        [1, 2, 3, 4]
    );
    assert!(recalled(&[load(&x, 1, 4), load(&y, 1, 0)]).is_empty());
    assert!(recalled(&[load(&y, 0, 0)]).is_empty());
}

#[test]
fn a_host_that_is_assigned_a_later_job_keeps_the_runs_before_it() {
    let (x, y) = (host_setup("x", 1), host_setup("y", 1));
    let chain = submission(vec![(job("a", &[], None), 3), (job("b", &["a"], None), 1)]);
    let waiting = on("x", State::Queued);
    let progress = [on("x", State::Running), waiting.clone(), waiting, RunProgress::default()];
    let assignment = assign(
        &chain,
        &progress,
        |_| None,
        &[load(&x, 1, 2), load(&y, 0, 0)],
        |_| false,
        Timestamp::UNIX_EPOCH,
    );
    assert_eq!((hosts(&assignment).as_str(), assignment.revocations.len()), ("x", 0));
}

#[test]
fn children_go_to_their_parents_hosts_and_move_only_with_them() {
    let (x, y) = (host_setup("x", 1), host_setup("y", 1));
    let child = Job { from: Some("a".into()), ..job("b", &[], None) };
    let mut pipeline = submission(vec![(job("a", &[], None), 2), (child, 2)]);
    pipeline.jobs[1].awaited_parents = children_of(2, 0..2);
    let decide = |progress: &[RunProgress], busy| {
        assign(
            &pipeline,
            progress,
            |_| None,
            &[load(&x, busy, busy), load(&y, 0, 0)],
            |_| false,
            Timestamp::UNIX_EPOCH,
        )
    };
    let (unplaced, waiting) = (RunProgress::default(), on("x", State::Queued));
    assert_eq!(hosts(&decide(&vec![unplaced.clone(); 4], 0)), "xyxy");

    let one_failed = [on("x", State::Failed), on("x", State::Running), unplaced.clone(), unplaced];
    assert_eq!(hosts(&decide(&one_failed, 1)), "-x");

    let all_on_x = [on("x", State::Running), waiting.clone(), waiting.clone(), waiting];
    assert_eq!(decide(&all_on_x, 1).revocations["x"], [3, 1]);
}

#[test]
fn a_host_that_was_declared_gone_is_asked_about_what_only_it_can_tell() {
    let remote = Remote {
        origin: None,
        shared_fs: SharedFs::Hosts,
        folder: String::new(),
        client: String::new(),
        host_setups: vec![host_setup("x", 1), host_setup("y", 1)],
        cluster: None,
    };
    let involves =
        |progress: RunProgress, gone: &str| remote.involves("x", &progress, |h| gone.contains(h));
    assert!(involves(on("x", State::Queued), "x") && involves(RunProgress::default(), "xy"));
    assert!(!involves(on("x", State::Lost), "x") && !involves(RunProgress::default(), "x"));
}
