use super::options::{SbatchOptions, read_time, write_time};
use super::*;
use crate::job::Job;
use crate::resume::Resume;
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
fn runs_that_span_whole_nodes_share_none_and_ask_for_the_gpus_of_each() {
    let gpus = vec![GpuKind { model: "h100".into(), per_node: Some(4), ..GpuKind::default() }];
    let gpu_option = Some("gpus".to_owned());
    let rules = ClusterConfig { whole_nodes: Some(1), gpus, gpu_option, ..one_day() };
    let job = Job { nodes: Some(3), ..job(2.0, 2) };
    let (cluster, warnings) = plan(&rules, &ClusterInfo::default(), &job, 2);
    let spec = &cluster.worker_specs[0];
    let asked = ["--nodes=3", "--ntasks-per-node=1", "--cpus-per-task=8", "--gpus-per-node=h100:4"];
    assert_eq!(spec.options.arguments()[..4], asked);
    assert_eq!(spec.runs_in_parallel, 1);
    assert!(warnings[0].contains("2 GPUs idle on each"));
}

#[test]
fn a_run_as_long_as_the_limit_needs_no_resume() {
    let (cluster, _) = plan(&one_day(), &ClusterInfo::default(), &job(24.0, 0), 1);
    assert_eq!((cluster.worker_specs[0].segments, cluster.groups[0].workers), (1, 1));
}

#[test]
fn a_cap_is_met_by_runs_in_a_row_as_far_as_the_limit_allows() {
    let (rules, facts) =
        (ClusterConfig { max_jobs: Some(100), ..one_day() }, ClusterInfo::default());
    let (cluster, warnings) = plan(&rules, &facts, &job(0.5, 0), 2500);
    assert_eq!(
        (cluster.worker_specs[0].runs_in_series, cluster.groups[0].share, warnings.len()),
        (25, 100, 0)
    );
    let (cluster, warnings) = plan(&rules, &facts, &job(10.0, 0), 2500);
    assert_eq!((cluster.groups[0].workers, cluster.groups[0].share), (1250, 100));
    assert!(warnings[0].contains("1,250 Slurm jobs"));
}

#[test]
fn the_users_options_replace_a_whole_family() {
    let own = written(&["--mem=4G", "-c 4", "--gres=gpu:1", "--requeue"]);
    let theirs =
        written(&["--mem-per-gpu=1G", "--cpus-per-gpu 2", "--gres=lscratch:9", "--no-requeue"]);
    let merged =
        ["--gres=gpu:1,lscratch:9", "--mem-per-gpu=1G", "--cpus-per-gpu=2", "--no-requeue"];
    assert_eq!(own.overridden_by(&theirs).arguments(), merged);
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
fn a_parent_with_an_array_of_its_own_asks_for_the_time_of_one_run() {
    let time = |job: &Job| {
        let (cluster, _) = plan(&one_day(), &ClusterInfo::default(), job, 3);
        (cluster.groups.len(), cluster.worker_specs[0].options.value("time").map(str::to_owned))
    };
    assert_eq!(time(&job(0.25, 0)), (1, Some("00:49:00".into())));
    assert_eq!(time(&Job { has_children: true, ..job(0.25, 0) }), (3, Some("00:19:00".into())));
}
