use super::listing::{JobListing, JobState, read_limits, read_partitions};
use super::options::{SbatchOptions, read_time, write_time};
use super::scaling::{GroupState, JobArray, ScaleAction, Upstream};
use super::*;
use crate::job::Job;
use crate::resume::Resume;
use crate::run::{RunProgress, State};
use crate::samples;

const HOUR: f64 = 3600.0;

fn job(hours: f64, gpus: u32) -> Job {
    let mut job = samples::job("a", &[], None);
    (job.resources.time, job.gpu.count) = (Some(Seconds(hours * HOUR)), Some(gpus));
    job
}

fn plan(
    rules: &ClusterConfig,
    facts: &ClusterInfo,
    job: &Job,
    runs: u32,
) -> (ClusterPlan, Vec<String>) {
    let mut planner = ClusterPlanner::new("c", rules, facts);
    (planner.plan(&[RunsToPlace { job, runs: 0..runs }], &[]).unwrap(), planner.warnings)
}

fn one_day() -> ClusterConfig {
    ClusterConfig { max_time: Some(Seconds(24.0 * HOUR)), ..ClusterConfig::default() }
}

fn written(options: &[&str]) -> SbatchOptions {
    let mut all = SbatchOptions::default();
    options.iter().for_each(|option| all.add_written(option).unwrap());
    all
}

#[test]
fn five_folds_of_three_days_go_on_two_whole_nodes() {
    let h100 =
        GpuKind { model: "h100".into(), per_node: Some(4), cpus: Some(12), ..GpuKind::default() };
    let rules = ClusterConfig { whole_nodes: Some(1), gpus: vec![h100], ..one_day() };
    let job = Job { resume: Some(Resume::default()), ..job(72.0, 1) };
    let (cluster, warnings) = plan(&rules, &ClusterInfo::default(), &job, 5);
    let groups: Vec<_> =
        cluster.groups.iter().map(|c| (c.runs.clone(), c.workers, c.at_once)).collect();
    assert_eq!(groups, [(0..4, 5, Some(1)), (4..5, 5, Some(1))]);
    let asked = ["--nodes=1", "--cpus-per-task=48", "--gres=gpu:h100:4", "--time=1-00:00:00"];
    assert_eq!(cluster.worker_specs[0].options.arguments(), asked);
    assert!(warnings[0].contains("3 GPUs idle"));
}

#[test]
fn a_run_as_long_as_the_limit_needs_no_resume() {
    let (cluster, _) = plan(&one_day(), &ClusterInfo::default(), &job(24.0, 0), 1);
    assert_eq!((cluster.worker_specs[0].segments, cluster.groups[0].workers), (1, 1));
}

#[test]
fn a_cap_is_met_by_runs_in_a_row_as_far_as_the_limit_allows() {
    let facts = ClusterInfo { max_jobs: Some(100), ..ClusterInfo::default() };
    let (cluster, warnings) = plan(&one_day(), &facts, &job(0.5, 0), 2500);
    assert_eq!(
        (cluster.worker_specs[0].runs_in_series, cluster.groups[0].share, warnings.len()),
        (25, 100, 0)
    );
    let (cluster, warnings) = plan(&one_day(), &facts, &job(10.0, 0), 2500);
    assert_eq!((cluster.groups[0].workers, cluster.groups[0].share), (1250, 100));
    assert!(warnings[0].contains("1,250 Slurm jobs"));
}

#[test]
fn a_gpu_run_gets_its_share_of_an_unknown_clusters_node() {
    let nodes = "g1|gpu*|2-00:00:00|64|515000|gpu:a100:4(S:0-1),shard:a100:8(S:0,1)|mixed\n\
                 g2|gpu*|2-00:00:00|32+|190000|gpu:v100:2|down*\n\
                 sinfo: warning: something\n\
                 c1|cpu|infinite|128|250000|(null)|idle~";
    let partitions = read_partitions(nodes, Some("g1   gpu:a100:3(IDX:0,2-3),shard:a100:0(0/2)"));
    let counts: Vec<_> =
        partitions.iter().map(|p| (p.gpus, p.free_gpus, p.down_nodes, p.max_time)).collect();
    assert_eq!(counts, [(6, Some(1), 1, Some(Seconds(48.0 * HOUR))), (0, Some(0), 0, None)]);

    let (facts, mut job) = (ClusterInfo { partitions, ..ClusterInfo::default() }, job(1.0, 2));
    job.gpu.models = vec!["A100".into()];
    let options = &plan(&ClusterConfig::default(), &facts, &job, 1).0.worker_specs[0].options;
    assert_eq!(
        (options.value("cpus-per-task"), options.value("gres")),
        (Some("32"), Some("gpu:a100:2"))
    );
    job.gpu.models = vec!["h100".into()];
    let refusal = ClusterPlanner::new("c", &ClusterConfig::default(), &facts)
        .interactive_options(&job)
        .unwrap_err();
    assert!(refusal.message.ends_with("c has a100, v100"));
}

#[test]
fn the_users_options_replace_a_whole_family() {
    let own = written(&["--mem=4G", "-c 4", "--gres=gpu:1", "--requeue"]);
    let theirs =
        written(&["--mem-per-gpu=1G", "--cpus-per-gpu 2", "--gres=lscratch:9", "--no-requeue"]);
    let merged =
        ["--gres=gpu:1,lscratch:9", "--mem-per-gpu=1G", "--cpus-per-gpu=2", "--no-requeue"];
    assert_eq!(own.then(&theirs).arguments(), merged);
}

#[test]
fn times_are_slurms() {
    let minutes = |text| read_time(text).map(|span| span.0 / 60.0);
    assert_eq!(
        ["24:00", "90", "1-1", "UNLIMITED", "0"].map(minutes),
        [Some(24.0), Some(90.0), Some(1500.0), None, None]
    );
    assert_eq!(
        [1.0, 61.0, 90_000.0].map(|s| write_time(Seconds(s))),
        ["00:01:00", "00:02:00", "1-01:00:00"]
    );
}

#[test]
fn a_qos_limit_beats_that_of_the_account() {
    let (own, qos) =
        ("def-a|1000||normal|normal\nsl3-gpu|||slow|slow", "normal||\nslow|20|12:00:00");
    assert_eq!(
        read_limits(own, qos, Some("SL3-GPU"), None),
        (Some(20), Some(Seconds(12.0 * HOUR)))
    );
    assert_eq!(read_limits(own, qos, None, None), (Some(1000), None));
}

#[test]
fn a_claim_is_free_only_once_its_holder_has_ended_or_restarted() {
    let mut listing = JobListing::read(
        "1_0|NEW_STATE|None|N/A|a|b\n1_1|PENDING|BeginTime|N/A|\n1_2|COMPLETING|x||",
    );
    listing.explain_by(JobListing::read("1_0|FAILED\n1_3|CANCELLED by 7\n1_4|RUNNING"));
    let fate = |index| {
        listing.state_of(&Allocation { id: format!("1_{index}"), restarts: 0, node: String::new() })
    };
    let cancelled = JobState::Ended(Some("CANCELLED".into()));
    assert_eq!(
        [0, 1, 2, 3, 4].map(fate),
        [JobState::Running, JobState::Requeued, JobState::Ending, cancelled, JobState::Ended(None)]
    );
}

#[test]
fn a_group_is_staffed_by_what_became_of_its_workers() {
    let job = Job { resume: Some(Resume::default()), ..job(30.0, 0) };
    let (cluster, _) = plan(&one_day(), &ClusterInfo::default(), &job, 1);
    let decide = |state, has_begun, listed: &str, upstream: &Upstream| {
        let hires = [JobArray { id: "7".into(), workers: 3, has_begun, ..JobArray::default() }];
        let (progress, listing) =
            ([RunProgress { state, ..RunProgress::default() }], JobListing::read(listed));
        let (group, shape) = (&cluster.groups[0], &cluster.worker_specs[0]);
        GroupState {
            cluster: &cluster,
            group,
            spec: shape,
            progress: &progress,
            arrays: &hires,
            listing: &listing,
        }
        .decide(upstream)
    };
    let (ready, queued) = (&Upstream::Done, State::Queued);
    assert_eq!(decide(State::Running, true, "7_0|RUNNING\n7_1|PENDING", ready), None);
    assert!(matches!(
        decide(State::Done, true, "7_1|PENDING", ready),
        Some(ScaleAction::CancelPending(_))
    ));
    assert_eq!(
        decide(queued, true, "7_2|CANCELLED", ready),
        Some(ScaleAction::Cancelled("7".into()))
    );
    assert!(matches!(
        decide(queued, true, "7_1|CANCELLED", ready),
        Some(ScaleAction::Submit { .. })
    ));
    assert_eq!(
        decide(queued, false, "7_2|FAILED", ready),
        Some(ScaleAction::FailedToStart("7".into()))
    );
    assert_eq!(decide(queued, true, "", &Upstream::NotSubmitted), None);
    let after = vec!["5".to_owned()];
    assert_eq!(
        decide(queued, true, "", &Upstream::Submitted(after.clone())),
        Some(ScaleAction::Submit { workers: 3, after })
    );
}
