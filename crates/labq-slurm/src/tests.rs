//! What Slurm prints, and what labq's rules make of it.

use labq_core::job::{Job, Program};
use labq_core::resume::Resume;
use labq_core::run::{RunProgress, State};
use labq_core::slurm::limits::{Policy, Resource, Route};
use labq_core::slurm::listing::JobState;
use labq_core::slurm::scaling::{GroupState, JobArray, ScaleAction, Upstream};
use labq_core::slurm::{
    Allocation, ClusterConfig, ClusterInfo, ClusterPlan, ClusterPlanner, RunsToPlace,
};
use labq_core::units::Seconds;

use crate::limits::{read_associations, read_partition_rules, read_qualities, read_set_aside};
use crate::output::{read_jobs, read_partitions};

const HOUR: f64 = 3600.0;

fn job(hours: f64, gpus: u32) -> Job {
    let mut job = Job::new("a", Program::Shell("true".into()));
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

#[test]
fn a_gpu_run_gets_its_share_of_an_unknown_clusters_node() {
    let nodes = "g1|gpu*|2-00:00:00|64|515000|gpu:a100:4(S:0-1),shard:a100:8(S:0,1)|mixed\n\
                 g2|gpu*|2-00:00:00|32+|190000|gpu:v100:2|down*\n\
                 sinfo: warning: something\n\
                 c1|cpu|infinite|128|250000|(null)|idle~";
    let partitions = read_partitions(
        nodes,
        Some("g1   gpu:a100:3(IDX:0,2-3),shard:a100:0(0/2)"),
        &Default::default(),
    );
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
fn of_each_limit_the_first_in_slurms_order_counts() {
    let nodes = "n|main*|1-00:00:00|8|1000|(null)|idle\nn|debug|30:00|8|1000|(null)|idle";
    let mut partitions = read_partitions(nodes, None, &Default::default());
    let mut rules = read_partition_rules("PartitionName=debug AllowQos=ALL QoS=part MaxNodes=1");
    partitions[1].rules = rules.remove("debug").unwrap();
    let policy = Policy {
        default_account: "a".into(),
        associations: read_associations("a||normal|normal|1000||cpu=64||\nb|||slow|||||"),
        qualities: read_qualities(
            "normal||||||||\nslow||20|12:00:00|||||\npart||2|10:00|cpu=4||||\n\
             long|OverPartQOS,PartitionTimeLimit||3-00:00:00|cpu=16,mem=1.50G||||",
        ),
    };
    let info = ClusterInfo { partitions, policy, ..ClusterInfo::default() };
    let limits = |partition: &str, qos: &str, account: &str| {
        let route = Route { partition: partition.into(), qos: qos.into(), account: account.into() };
        let limits = info.limits(&route, 2);
        let cpus = limits.ceilings.get(&Resource::Cpus).map(|ceiling| ceiling.most);
        (limits.max_time.unwrap().0 / 60.0, limits.cap.unwrap().jobs, cpus)
    };
    assert_eq!(limits("", "", ""), (1440.0, 1000, Some(32)));
    assert_eq!(limits("", "", "B"), (720.0, 20, None));
    assert_eq!(limits("debug", "slow", ""), (10.0, 2, Some(2)));
    assert_eq!(limits("debug", "long", ""), (4320.0, 2, Some(8)));
    assert_eq!(limits("debug,main", "", ""), (1440.0, 1000, Some(32)));
}

#[test]
fn a_gpus_share_leaves_out_what_a_node_sets_aside_and_weighs_slices() {
    let old_release = "NodeName=g CPUTot=46 ThreadsPerCore=2 CoreSpecCount=2 Reason=CPUTot=1";
    let nodes = "g|p*|30:00|46|1000|gpu:a100:2,gpu:a100_3g.20gb:2,gpu:1g.5gb:1|idle";
    let partitions = read_partitions(nodes, None, &read_set_aside(old_release));
    let cpus: Vec<_> = partitions[0].kinds.iter().map(|kind| kind.cpus.unwrap()).collect();
    assert_eq!(cpus, [14, 6, 2]);
}

#[test]
fn a_claim_is_free_only_once_its_holder_has_ended_or_restarted() {
    let mut listing =
        read_jobs("1_0|NEW_STATE|None|N/A|a|b\n1_1|PENDING|BeginTime|N/A|\n1_2|COMPLETING|x||");
    listing.explain_by(read_jobs("1_0|FAILED\n1_3|CANCELLED by 7\n1_4|RUNNING"));
    let state = |index| {
        listing.state_of(&Allocation { id: format!("1_{index}"), restarts: 0, node: String::new() })
    };
    let cancelled = JobState::Ended(Some("CANCELLED".into()));
    assert_eq!(
        [0, 1, 2, 3, 4].map(state),
        [JobState::Running, JobState::Requeued, JobState::Ending, cancelled, JobState::Ended(None)]
    );
}

#[test]
fn a_group_is_scaled_by_what_became_of_its_workers() {
    let job = Job { resume: Some(Resume::default()), ..job(30.0, 0) };
    let (cluster, _) = plan(&one_day(), &ClusterInfo::default(), &job, 1);
    // The last array is 7. Either that has begun, or so many in a row have not.
    let decide = |state, unbegun: u32, listed: &str, upstream: &Upstream| {
        let array = |id: u32| JobArray {
            id: id.to_string(),
            workers: 3,
            has_begun: unbegun == 0,
            ..JobArray::default()
        };
        let arrays: Vec<JobArray> = (8 - unbegun.max(1)..8).map(array).collect();
        let (progress, listing) =
            ([RunProgress { state, ..RunProgress::default() }], read_jobs(listed));
        let (group, spec) = (&cluster.groups[0], &cluster.worker_specs[0]);
        GroupState {
            cluster: &cluster,
            group,
            spec,
            tier: Default::default(),
            job: &job,
            amendments: &Default::default(),
            progress: &progress,
            arrays: &arrays,
            listing: &listing,
        }
        .decide(upstream)
    };
    let (ready, queued) = (&Upstream::Done, State::Queued);
    assert_eq!(decide(State::Running, 0, "7_0|RUNNING\n7_1|PENDING", ready), None);
    assert!(matches!(
        decide(State::Done, 0, "7_1|PENDING", ready),
        Some(ScaleAction::CancelPending(_))
    ));
    assert_eq!(decide(queued, 0, "7_2|CANCELLED", ready), Some(ScaleAction::Cancelled("7".into())));
    assert!(matches!(decide(queued, 0, "7_1|CANCELLED", ready), Some(ScaleAction::Submit { .. })));
    assert!(matches!(decide(queued, 2, "7_2|FAILED", ready), Some(ScaleAction::Submit(_))));
    assert_eq!(
        decide(queued, 3, "7_2|FAILED", ready),
        Some(ScaleAction::FailedToStart("7".into()))
    );
    assert_eq!(decide(queued, 0, "", &Upstream::NotSubmitted), None);
    let after = vec!["5".to_owned()];
    assert!(matches!(
        decide(queued, 0, "", &Upstream::Submitted(after.clone())),
        Some(ScaleAction::Submit(order)) if order.workers == 3 && order.after == after
    ));
}
