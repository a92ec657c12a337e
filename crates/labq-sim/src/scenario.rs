//! What a seed decides before its schedule begins: the target, the jobs and how often faults strike.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use fastrand::Rng;
use labq_core::remote::TargetKind;

/// Each builds on the one before it, as the scenario's [`Scenario::links`] say.
pub const JOBS: [&str; 3] = ["first", "second", "third"];

/// An index into [`NAMES`].
pub type MachineId = usize;
pub const LAPTOP: MachineId = 0;
/// On a cluster, `h1` is the login node and the last two are compute nodes.
pub const NAMES: [&str; 4] = ["laptop", "h1", "h2", "h3"];
/// The folder at which all machines mount one network file system.
pub const DRIVE: &str = "/drive";

const TARGETS: [TargetKind; 5] = [
    TargetKind::Local,
    TargetKind::Hosts,
    TargetKind::Drive,
    TargetKind::SharedStore,
    TargetKind::Cluster,
];

/// The steps at which faults may gather, each an operation and a part of its path. Otherwise rare
/// steps would hardly ever get any.
const WEAK_STEPS: [&str; 26] = [
    "read:/ledger",
    "read:/journal",
    "rename:/ledger/",
    "rename:/claims/",
    "rename:/amendments/",
    "rename:/steps/",
    "rename:/hires/",
    "rename:/runs/",
    "rename:/queue/",
    "rename:/after",
    "sync:/ledger",
    "sync:/amendments",
    "sync:/journal",
    "sync:/attempts/",
    "sync:/runs",
    "write:/journal",
    "write:/run.json",
    "write:/.labq-part",
    "create:/attempts/",
    "create:/steps/",
    "remove:/slurm/",
    "remove:",
    "call:",
    "reply:",
    "squeue:",
    "sbatch:",
];

/// Settings that replace those that a seed would draw, as in `target=Cluster,lag=3000`.
#[derive(Debug, Clone, Default)]
pub struct Focus(BTreeMap<String, String>);

impl FromStr for Focus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut settings = BTreeMap::new();
        for pair in text.split(',').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or(format!("`{pair}` is no NAME=VALUE"))?;
            settings.insert(name.to_owned(), value.to_owned());
        }
        let mut draw = Draw { rng: &mut Rng::with_seed(0), focus: settings.clone() };
        Scenario::draw_from(0, &mut draw);
        match draw.focus.keys().next() {
            Some(unknown) => Err(format!("a scenario has no `{unknown}` with such a value")),
            None => Ok(Self(settings)),
        }
    }
}

/// Draws settings, and takes those that the focus names out of it.
struct Draw<'a> {
    rng: &'a mut Rng,
    focus: BTreeMap<String, String>,
}

impl Draw<'_> {
    fn one_of<T: Copy + ToString>(&mut self, name: &str, options: &[T]) -> T {
        let drawn = options[self.rng.usize(..options.len())];
        let is_named = |option: &&T| self.focus.get(name) == Some(&option.to_string());
        let Some(&named) = options.iter().find(is_named) else { return drawn };
        self.focus.remove(name);
        named
    }

    fn millis(&mut self, name: &str, options: &[u64]) -> Duration {
        Duration::from_millis(self.one_of(name, options))
    }
}

/// The settings of one schedule. Chances are in thousandths.
#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    pub target: TargetKind,
    pub configurations: u32,
    pub reps: u32,
    /// How many runs the second job has, in all or for each parent.
    pub followers: u32,
    /// The key by which each later job names the one before it, as in `from+after`.
    pub links: &'static str,
    /// The first job is a search that stops runs early, and the only job.
    pub searches: bool,
    pub retries: u32,
    pub max_failures: Option<u32>,
    /// `memory` has a second value, and programs may run out of the first.
    pub escalates: bool,
    /// Every program fails on `h2` for as long as faults strike.
    pub has_bad_host: bool,
    /// The first job saves checkpoints, and goes on from them.
    pub resumes: bool,
    /// The first job's `fetch` leaves a file on the host.
    pub leaves_files: bool,
    /// On a cluster, long runs get workers of their own.
    pub is_long: bool,
    pub cores: u32,
    pub slots: Option<u32>,
    pub max_jobs: Option<u32>,
    pub longest_run: Duration,
    pub crash: u32,
    pub weak_step: &'static str,
    /// Of the crashes, those that take the whole machine.
    pub power_cut: u32,
    pub bad_line: u32,
    /// How long the hosts are cut off at the start, so that submissions pile up undelivered.
    pub outage: Duration,
    pub failure: u32,
    pub eviction: u32,
    /// How long a change on the drive may take to show on another machine.
    pub lag: Duration,
    /// The user may abandon runs.
    pub is_impatient: bool,
    /// It is zero without accounting, which may also never hear that a job has ended.
    pub accounting_lag: Duration,
    pub clock_jump: u32,
    /// How long the scheduler remembers a job that has ended.
    pub job_memory: Duration,
    /// The order in which a folder lists its names.
    pub lists_backwards: bool,
    /// Lab hosts can start their agents after a reboot.
    pub has_cron: bool,
    /// Runs on lab hosts need a variable that dies with their agent.
    pub has_secret: bool,
    /// The only fault is a power cut on a drive, and no command follows until the runs have ended.
    pub is_unattended: bool,
}

impl Scenario {
    pub fn draw(seed: u64, rng: &mut Rng, focus: &Focus) -> Self {
        Self::draw_from(seed, &mut Draw { rng, focus: focus.0.clone() })
    }

    fn draw_from(seed: u64, draw: &mut Draw<'_>) -> Self {
        let named = draw.focus.get("target");
        let named = TARGETS.into_iter().find(|kind| named == Some(&format!("{kind:?}")));
        if named.is_some() {
            draw.focus.remove("target");
        }
        let target = named.unwrap_or(TARGETS[(seed % TARGETS.len() as u64) as usize]);
        let has_bad_host = draw.one_of("has_bad_host", &[false, false, false, false, true]);
        let mut scenario = Self {
            target,
            configurations: draw.one_of("configurations", &[1, 2]),
            // With more runs, one host falls idle while the other has a queue.
            reps: draw.one_of("reps", &[1, 2])
                + u32::from(target == TargetKind::Hosts)
                + 3 * u32::from(has_bad_host),
            followers: draw.one_of("followers", &[0, 0, 1, 2]),
            retries: draw.one_of("retries", &[0, 1]),
            max_failures: Some(draw.one_of("max_failures", &[0, 0, 0, 1])).filter(|&most| most > 0),
            escalates: draw.one_of("escalates", &[false, false, true]),
            has_bad_host,
            resumes: draw.one_of("resumes", &[false, false, true]),
            leaves_files: draw.one_of("leaves_files", &[false, false, true]),
            is_long: draw.one_of("is_long", &[false, true]),
            cores: draw.one_of("cores", &[1, 2]),
            slots: Some(draw.one_of("slots", &[0, 0, 1])).filter(|&slots| slots > 0),
            max_jobs: Some(draw.one_of("max_jobs", &[0, 0, 2])).filter(|&most| most > 0),
            longest_run: draw.millis("longest_run", &[50, 600, 3000]),
            crash: draw.one_of("crash", &[0, 2, 6, 20]),
            weak_step: draw.one_of("weak_step", &WEAK_STEPS),
            power_cut: draw.one_of("power_cut", &[0, 300, 700]),
            bad_line: draw.one_of("bad_line", &[0, 30, 150]),
            failure: draw.one_of("failure", &[0, 200, 500]),
            eviction: draw.one_of("eviction", &[0, 100, 300]),
            lag: draw.millis("lag", &[0, 300, 3000]),
            is_impatient: draw.one_of("is_impatient", &[false, false, false, true]),
            accounting_lag: draw.millis("accounting_lag", &[0, 1500, 10_000_000]),
            clock_jump: draw.one_of("clock_jump", &[0, 2, 20]),
            job_memory: draw.millis("job_memory", &[100, 1000, 60_000]),
            lists_backwards: draw.one_of("lists_backwards", &[false, true]),
            outage: draw.millis("outage", &[0, 0, 0, 5000]),
            links: draw
                .one_of("links", &["after", "after", "after", "from", "from+from", "from+after"]),
            searches: draw.one_of("searches", &[false, false, false, false, true]),
            has_cron: draw.one_of("has_cron", &[false, true, true]),
            has_secret: draw.one_of("has_secret", &[false, false, false, true]),
            is_unattended: draw.one_of("is_unattended", &[false, false, false, false, false, true]),
        };
        // A run that resumes cannot leave a host that has lost its secret.
        let must_wait = !scenario.has_cron || (scenario.has_secret && scenario.resumes);
        scenario.is_unattended &= target.has_drive() && !must_wait;
        if scenario.searches {
            // Its budget is its number of configurations.
            scenario.configurations = scenario.configurations * scenario.reps + 1;
            (scenario.reps, scenario.followers) = (1, 0);
        }
        scenario
    }

    /// The key by which the job at this position names the one before it, if it has runs.
    pub fn link_of(&self, job: usize) -> Option<&'static str> {
        self.links.split('+').nth(job.checked_sub(1)?).filter(|_| self.followers > 0)
    }

    /// How many runs all jobs have together.
    pub fn runs(&self) -> u32 {
        let first = self.configurations * self.reps;
        let later = |job, parents, own| match self.link_of(job) {
            Some("from") => parents * own,
            Some(_) => own,
            None => 0,
        };
        let second = later(1, first, self.followers);
        first + second + later(2, second, 1)
    }

    /// The machines that a client talks to.
    pub fn hosts(&self) -> Range<MachineId> {
        match self.target {
            TargetKind::Local => 1..1,
            TargetKind::Hosts | TargetKind::Drive | TargetKind::SharedStore => 1..3,
            TargetKind::Cluster => 1..2,
        }
    }

    /// The user's own store.
    pub fn project(&self) -> PathBuf {
        if self.target == TargetKind::SharedStore {
            self.store_on_hosts()
        } else {
            "/project".into()
        }
    }

    pub fn store_on_hosts(&self) -> PathBuf {
        if self.target == TargetKind::Hosts { self.local_dir() } else { "/drive/store".into() }
    }

    /// The store that a host has for itself.
    pub fn local_dir(&self) -> PathBuf {
        if self.target == TargetKind::Cluster { "/drive/store".into() } else { "/work".into() }
    }
}
