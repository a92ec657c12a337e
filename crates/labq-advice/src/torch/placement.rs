//! Keeps a job off the GPUs that its torch cannot use.

use labq_core::UserError;
use labq_core::budget::Capacity;
use labq_core::env::BuiltEnvs;
use labq_core::job::Job;
use labq_core::slurm::AvailableGpus;
use labq_core::text::{first_few, printable};
use labq_core::torch::{Installed, SWITCH, Torch};

use super::{Build, GpuModel, Level, Verdict, install};
use crate::finding::{Finding, Severity};

/// A machine that could take a job's runs.
#[derive(Debug)]
pub struct CandidateMachine<'a> {
    pub name: &'a str,
    pub capacity: &'a mut Capacity,
    pub built_envs: &'a BuiltEnvs,
}

/// The verdict on a job's torch for one GPU of a machine, or one GPU model of a cluster.
struct GpuCheck<'a> {
    /// The name of the machine or cluster.
    place: &'a str,
    torch: &'a Installed,
    build: Build,
    gpu: GpuModel,
    verdict: Verdict,
}

impl<'a> GpuCheck<'a> {
    fn new(job: &Job, place: &'a str, torch: &'a Installed, gpu: GpuModel) -> Self {
        let build = Build::installed(torch);
        let mut verdict = build.judge(Some(&gpu), gpu.driver.as_ref());
        // People install a build without CUDA on purpose, to load data for another library. Also, a
        // Ludwig job gets a GPU without asking.
        let is_meant_for_gpu = torch.is_sole && job.gpu.count.is_some();
        if !build.has_cuda() && !is_meant_for_gpu {
            verdict.level = verdict.level.min(Level::MayFail);
        }
        Self { place, torch, build, gpu, verdict }
    }

    fn is_barred(&self) -> bool {
        self.verdict.level == Level::CannotWork
    }
}

const IN_DOUBT: &str = "it goes there all the same, since it may not use torch";

/// Returns whether the job is only suspected of using torch wherever it is barred. A suspicion
/// steers a job to other GPUs, but never refuses it.
fn is_in_doubt(checks: &[GpuCheck<'_>]) -> bool {
    checks.iter().filter(|check| check.is_barred()).all(|check| !check.torch.is_sure)
}

/// Bars the job, in each machine's capacity, from the GPUs that its torch cannot use. The findings
/// include an error if that leaves the job no machine.
pub fn on_machines(job: &Job, machines: &mut [CandidateMachine<'_>]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut checks = Vec::new();
    for CandidateMachine { name, capacity, built_envs } in machines.iter_mut() {
        let takes_gpus = job.gpu.count_on(&capacity.gpus) > 0 && capacity.fits(job);
        if !takes_gpus {
            continue;
        }
        let Some(torch) = torch_of(job, name, built_envs, &mut findings) else { continue };
        let mut barred = Vec::new();
        for gpu in capacity.gpus_for(job) {
            let check =
                GpuCheck::new(job, name, torch, GpuModel::of(gpu, capacity.driver.as_deref()));
            if check.is_barred() {
                barred.push(gpu.uuid.clone());
            }
            checks.push(check);
        }
        if !barred.is_empty() {
            capacity.barred.insert(job.name.clone(), barred);
        }
    }
    let has_machine = machines.iter().any(|machine| machine.capacity.fits(job));
    let mut outcome = has_machine.then_some("its runs keep off those GPUs");
    if !has_machine && is_in_doubt(&checks) {
        for machine in machines.iter_mut() {
            machine.capacity.barred.remove(&job.name);
        }
        outcome = Some(IN_DOUBT);
    }
    findings.extend(report(job, &checks, outcome));
    findings
}

/// Checks the job's torch against a cluster's GPU models. Also returns the model to ask for
/// instead, if Slurm could give one that cannot work.
pub fn on_cluster(
    job: &Job,
    cluster: &str,
    built_envs: &BuiltEnvs,
    available: &AvailableGpus,
) -> (Vec<Finding>, Option<String>) {
    let mut findings = Vec::new();
    let Some(torch) = torch_of(job, cluster, built_envs, &mut findings) else {
        return (findings, None);
    };
    let check = |model: &String| {
        let model = if model.is_empty() { "unnamed GPUs" } else { model };
        GpuCheck::new(job, cluster, torch, GpuModel::named(model, None))
    };
    let mut checks: Vec<GpuCheck<'_>> = available.possible.iter().map(check).collect();
    let mut outcome = None;
    let mut instead = None;
    if checks.iter().any(GpuCheck::is_barred) {
        let others = available.choices.iter().map(|model| (model, check(model)));
        // A slice of a GPU, such as a100_1g.5gb, is the last resort.
        let best = others.min_by_key(|(model, check)| (check.verdict.level, model.contains("g.")));
        if let Some((model, check)) = best.filter(|(_, check)| !check.is_barred()) {
            outcome = Some(format!("labq asks for {model}, and `gpu_model` chooses another"));
            instead = Some(model.clone());
            checks.push(check);
        } else if !checks.iter().all(GpuCheck::is_barred) {
            outcome = Some("see to it in `sbatch` that Slurm gives other GPUs".to_owned());
        } else if is_in_doubt(&checks) {
            outcome = Some(IN_DOUBT.to_owned());
        }
    }
    findings.extend(report(job, &checks, outcome.as_deref()));
    (findings, instead)
}

/// Refuses a submission if any finding is an error, and otherwise passes the warnings to `warn`.
pub fn enforce(findings: Vec<Finding>, warn: impl Fn(&str)) -> Result<(), UserError> {
    let with_severity =
        |severity| findings.iter().filter(move |finding| finding.severity == severity);
    if let Some(first) = with_severity(Severity::Error).next() {
        let causes: Vec<&str> =
            with_severity(Severity::Error).map(|error| error.message.as_str()).collect();
        return Err(UserError::new(causes.join("\n  "), first.fix.replace('\n', "\n  ")));
    }
    for warning in with_severity(Severity::Warning) {
        warn(&format!("{}\n  {}", warning.message, warning.fix.replace('\n', "\n  ")));
    }
    Ok(())
}

/// Returns the torch that the job uses on `place`. If there is none to judge, adds a finding that
/// says why.
pub fn torch_of<'a>(
    job: &Job,
    place: &str,
    built_envs: &'a BuiltEnvs,
    findings: &mut Vec<Finding>,
) -> Option<&'a Installed> {
    let about = |text: String| printable(&format!("{} on {place}: {text}", job.name));
    let unchecked = |why: &str| about(format!("its torch is not checked, since {why}"));
    findings.push(match built_envs.get(&job.name).and_then(|env| env.torch.as_ref()) {
        Some(Torch::Used(torch)) => return Some(torch),
        Some(Torch::Unused) => Finding::note("torch-unused", about("it uses no torch".into()), ""),
        Some(Torch::Missing { import }) => Finding::warning(
            "torch-missing",
            about(format!("{import}, and its Python has none")),
            "install it, or name the environment that has it under [env]",
        ),
        Some(Torch::Hidden { by }) => Finding::note(
            "torch-unchecked",
            unchecked(&format!("the command enters an environment with `{by}`")),
            "name that environment under [env] instead",
        ),
        Some(Torch::Unreadable { cause }) => Finding::warning(
            "torch-unchecked",
            unchecked(cause),
            format!("correct that, or set {SWITCH}=0 if the job uses no torch"),
        ),
        None => Finding::note("torch-unchecked", about("its torch was not asked".into()), ""),
    });
    None
}

/// Returns one finding for each group of GPUs with the same verdict. `outcome` says how the job
/// avoids those that cannot work, if it does.
fn report(job: &Job, checks: &[GpuCheck<'_>], outcome: Option<&str>) -> Vec<Finding> {
    let gpus: Vec<&GpuModel> = checks.iter().map(|check| &check.gpu).collect();
    let mut groups: Vec<(&GpuCheck<'_>, Vec<&str>)> = Vec::new();
    for check in checks {
        let is_alike = |other: &GpuCheck<'_>| {
            (&other.build.name, &other.gpu.name, &other.verdict)
                == (&check.build.name, &check.gpu.name, &check.verdict)
        };
        match groups.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, places)) => {
                if !places.contains(&check.place) {
                    places.push(check.place);
                }
            }
            None => groups.push((check, vec![check.place])),
        }
    }
    let finding = |(check, places): (&GpuCheck<'_>, Vec<&str>)| {
        let GpuCheck { torch, build, gpu, verdict: Verdict { level, reason }, .. } = check;
        let on = format!("the {} of {}", gpu.name, first_few(places, 8));
        let mut finding = level.finding(build, &on, reason);
        finding.message.insert_str(0, &format!("{}: ", job.name));
        if *level >= Level::MayFail {
            finding.fix = install::advice(&gpus, None, build.python.as_ref());
        }
        if check.is_barred() {
            let evidence = printable(&torch.evidence);
            finding.fix += &format!("\n{evidence}; if torch leaves the GPU alone, set {SWITCH}=0");
            if let Some(outcome) = outcome {
                finding.severity = Severity::Warning;
                finding.message += &format!("; {outcome}");
            }
        }
        finding
    };
    groups.into_iter().map(finding).collect()
}
