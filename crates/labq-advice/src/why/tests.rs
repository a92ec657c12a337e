use labq_core::job::{Program, Resources};
use labq_core::run::{Exit, ExitKind};
use labq_core::usage::{GpuUse, Location};

use super::*;

const MINUTE: u64 = 60_000;

/// Returns a minute of usage with this many threads runnable and waiting on storage, and with GPUs
/// this busy.
fn minute(cores: u32, runnable: f64, on_storage: f64, gpus: &[u32]) -> Usage {
    let ms = |threads: f64| (threads * MINUTE as f64) as u64;
    let gpu = |&busy: &u32| GpuUse {
        samples: 6,
        percents: 6 * busy,
        memory: Some(Size(9 << 30)),
        capacity: None,
    };
    let slice = Slice {
        ms: MINUTE,
        cpu_ms: ms(runnable.min(cores.into())),
        ready_ms: ms(runnable - f64::from(cores)),
        storage_ms: ms(on_storage),
        stalled_ms: ms(on_storage.min(1.0 - runnable).max(0.0)),
        read: Size(600 << 20),
        memory: Size(3 << 30),
        gpus: gpus.iter().map(gpu).collect(),
        ..Slice::default()
    };
    Usage { cores, machine_cores: 128, history: vec![slice], ..Usage::default() }
}

pub(super) fn job() -> Job {
    Job::new("train", Program::Shell("train".into()))
}

pub(super) fn attempt<'a>(job: &'a Job, usage: Option<&'a Usage>) -> AttemptFacts<'a> {
    AttemptFacts {
        job,
        usage,
        gpus: &[],
        is_running: false,
        is_on_cluster: false,
        took: Some(Seconds(60.0)),
    }
}

fn codes(job: &Job, usage: &Usage) -> Vec<&'static str> {
    attempt(job, Some(usage)).causes().iter().map(|cause| cause.code).collect()
}

#[test]
fn four_gpus_on_one_core_are_explained_in_one_sentence() {
    let causes = attempt(&job(), Some(&minute(1, 8.0, 0.0, &[20; 4]))).causes();
    assert_eq!(
        causes,
        [Cause::new(
            "cpu-starved",
            "8.0 busy threads shared 1 core, and waited for one 88% of the time, which left its 4 \
             GPUs busy only 20% of the time",
            "set cpus = 8 (--cpus 8); until then, more GPUs will not make it faster",
        )]
    );
}

#[test]
fn each_bottleneck_has_its_own_verdict_and_health_has_none() {
    let table: [(Usage, &[&str]); 12] = [
        (minute(4, 128.0, 0.0, &[30]), &["oversubscribed"]),
        (minute(1, 12.5, 0.0, &[5]), &["cpu-starved", "gpu-idle"]),
        (minute(8, 0.3, 0.6, &[]), &["io-bound"]),
        (minute(8, 2.4, 5.6, &[30]), &["io-bound"]),
        (minute(8, 6.0, 0.0, &[95, 0, 0, 0]), &["gpu-idle"]),
        (minute(8, 1.0, 0.0, &[25]), &["single-loader"]),
        (minute(8, 1.0, 0.0, &[75]), &[]),
        (minute(1, 1.05, 0.0, &[]), &[]),
        (minute(1, 1.0, 0.0, &[40]), &[]),
        // A thread that reads ahead of a busy one, and loaders that keep up with their GPU.
        (minute(8, 1.0, 1.0, &[]), &[]),
        (minute(4, 12.0, 0.0, &[98]), &[]),
        (minute(2, 0.0, 0.0, &[]), &[]),
    ];
    for (usage, expected) in table {
        assert_eq!(codes(&job(), &usage), expected, "{usage:?}");
    }
}

#[test]
fn a_running_run_is_judged_by_its_last_minutes() {
    let (job, mut usage) = (job(), minute(2, 0.1, 0.9, &[]));
    usage.history =
        [vec![usage.history[0].clone(); 30], vec![minute(2, 2.0, 0.0, &[]).total(); 10]].concat();
    assert_eq!(codes(&job, &usage), ["io-bound"]);
    assert_eq!(AttemptFacts { is_running: true, ..attempt(&job, Some(&usage)) }.causes(), []);
}

#[test]
fn a_stall_is_seen_within_minutes_after_a_week_of_work() {
    let (job, mut usage) = (job(), minute(2, 2.0, 0.0, &[]));
    let busy = usage.total();
    (0..7 * 24 * 60).for_each(|_| usage.record(busy.clone()));
    (0..60).for_each(|_| usage.record(Slice { ms: 2_000, ..Slice::default() }));
    let running = AttemptFacts { is_running: true, took: None, ..attempt(&job, Some(&usage)) };
    let cause = running.causes().remove(0);
    assert!(cause.code == "stalled" && cause.evidence.starts_with("for 2m"), "{cause:?}");
}

#[test]
fn staging_is_advised_only_where_it_is_not_done() {
    let (mut job, mut usage) = (job(), minute(8, 0.3, 0.6, &[]));
    let (file_system, data) = ("lustre".to_owned(), Some("scans".to_owned()));
    usage.inputs.push(Location {
        path: "/scratch/scans".into(),
        file_system,
        data,
        mount: "/".into(),
    });
    let cause = attempt(&job, Some(&usage)).causes().remove(0);
    assert!(cause.evidence.contains("10M/s") && cause.evidence.contains("/scratch/scans (lustre)"));
    assert!(cause.advice.contains("stage = true under [data.scans]"));
    job.staged.push("scans".into());
    assert!(!attempt(&job, Some(&usage)).causes()[0].advice.contains("stage"));
}

#[test]
fn only_requests_far_beyond_use_are_waste() {
    let asking = |cpus, gigabytes: u64, hours: f64| Job {
        resources: Resources {
            cpus: Some(cpus),
            memory: Some(Size(gigabytes << 30)),
            time: Some(Seconds(hours * 3600.0)),
        },
        ..job()
    };
    let usage = minute(16, 1.0, 0.0, &[]);
    assert_eq!(codes(&asking(2, 8, 1.0), &usage), [""; 0]);
    let causes = attempt(&asking(16, 128, 24.0), Some(&usage)).causes();
    for (cause, change) in causes.iter().zip(["cpus = 1 ", "memory = \"5G\"", "time = \"5m\""]) {
        assert!(cause.advice.contains(change), "{cause:?}");
    }
    assert_eq!(causes.len(), 3);
}

#[test]
fn a_kill_is_for_want_of_memory_unless_the_kernel_says_otherwise() {
    let exit = Exit { code: Some(137), ..Exit::because(ExitKind::Error, "killed by SIGKILL") };
    let after = |oom_kills| {
        failure(&attempt(&job(), Some(&Usage { oom_kills, ..minute(1, 1.0, 0.0, &[]) })), &exit, "")
    };
    assert_eq!(
        [Some(1), None, Some(0)].map(|kills| after(kills).code),
        ["out-of-memory", "out-of-memory", "killed"]
    );
    assert!(after(Some(1)).advice.contains("memory = \"6G\""));
}

#[test]
fn a_share_is_suggested_only_if_both_the_work_and_the_memory_fit() {
    let advice = |busy: u32, gib: u64| {
        let mut usage = minute(4, 3.5, 0.0, &[busy]);
        usage.history[0].gpus[0].capacity = Some(Size(gib << 30));
        let causes = attempt(&job(), Some(&usage)).causes();
        causes.into_iter().find(|cause| cause.code == "gpu-shareable").map(|cause| cause.advice)
    };
    assert!(advice(15, 80).unwrap().contains("gpus = 0.25"));
    assert!(advice(15, 24).unwrap().contains("gpus = 0.5"));
    assert!(advice(35, 80).unwrap().contains("gpus = 0.5"));
    assert_eq!([advice(15, 16), advice(60, 80), advice(0, 80)], [None, None, None]);
}
