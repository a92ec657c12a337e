//! Keeping a job off the cards that its torch cannot use.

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
pub struct Candidate<'a> {
    pub name: &'a str,
    pub capacity: &'a mut Capacity,
    pub built_envs: &'a BuiltEnvs,
}

/// One card, or one model of a cluster.
struct Case<'a> {
    place: &'a str,
    torch: &'a Installed,
    build: Build,
    gpu: GpuModel,
    verdict: Verdict,
}

impl<'a> Case<'a> {
    fn new(job: &Job, place: &'a str, torch: &'a Installed, gpu: GpuModel) -> Self {
        let build = Build::installed(torch);
        let mut verdict = build.judge(Some(&gpu), gpu.driver.as_ref());
        // People install that build on purpose, to load data for another library. And a Ludwig job
        // gets a card without asking.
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

/// A job is steered to other cards on a suspicion, but never refused on one.
fn is_in_doubt(cases: &[Case<'_>]) -> bool {
    cases.iter().filter(|case| case.is_barred()).all(|case| !case.torch.is_sure)
}

/// Bars the job from cards in each capacity. There is an error if that leaves it no machine.
pub fn on_machines(job: &Job, machines: &mut [Candidate<'_>]) -> Vec<Finding> {
    let (mut findings, mut cases) = (Vec::new(), Vec::new());
    for Candidate { name, capacity, built_envs } in machines.iter_mut() {
        let takes_gpus = job.gpu.among(&capacity.gpus) > 0 && capacity.fits(job);
        let torch = takes_gpus.then(|| torch_of(job, name, built_envs, &mut findings));
        let Some(torch) = torch.flatten() else { continue };
        let mut barred = Vec::new();
        for gpu in capacity.gpus_for(job) {
            let case = Case::new(job, name, torch, GpuModel::of(gpu, capacity.driver.as_deref()));
            barred.extend(case.is_barred().then(|| gpu.uuid.clone()));
            cases.push(case);
        }
        if !barred.is_empty() {
            capacity.barred.insert(job.name.clone(), barred);
        }
    }
    let has_place = machines.iter().any(|machine| machine.capacity.fits(job));
    let mut outcome = has_place.then_some("its runs keep off those cards");
    if !has_place && is_in_doubt(&cases) {
        machines.iter_mut().for_each(|machine| drop(machine.capacity.barred.remove(&job.name)));
        outcome = Some(IN_DOUBT);
    }
    findings.extend(report(job, &cases, outcome));
    findings
}

/// Also gives the model to ask for instead, if Slurm could give one that cannot work.
pub fn on_cluster(
    job: &Job,
    cluster: &str,
    built_envs: &BuiltEnvs,
    offer: &AvailableGpus,
) -> (Vec<Finding>, Option<String>) {
    let mut findings = Vec::new();
    let Some(torch) = torch_of(job, cluster, built_envs, &mut findings) else {
        return (findings, None);
    };
    let case = |model: &String| {
        let model = if model.is_empty() { "unnamed GPUs" } else { model };
        Case::new(job, cluster, torch, GpuModel::named(model, None))
    };
    let mut cases: Vec<Case<'_>> = offer.possible.iter().map(case).collect();
    let (mut outcome, mut instead) = (None, None);
    if cases.iter().any(Case::is_barred) {
        let others = offer.choices.iter().map(|model| (model, case(model)));
        // A slice of a card, such as a100_1g.5gb, is the last resort.
        let best = others.min_by_key(|(model, case)| (case.verdict.level, model.contains("g.")));
        if let Some((model, case)) = best.filter(|(_, case)| !case.is_barred()) {
            outcome = Some(format!("labq asks for {model}, and `gpu_model` chooses another"));
            instead = Some(model.clone());
            cases.push(case);
        } else if !cases.iter().all(Case::is_barred) {
            outcome = Some("see to it in `sbatch` that Slurm gives other cards".to_owned());
        } else if is_in_doubt(&cases) {
            outcome = Some(IN_DOUBT.to_owned());
        }
    }
    findings.extend(report(job, &cases, outcome.as_deref()));
    (findings, instead)
}

/// For a submission: an error refuses it, and warnings are passed on.
pub fn enforce(findings: Vec<Finding>, warn: impl Fn(&str)) -> Result<(), UserError> {
    let of = |severity| findings.iter().filter(move |finding| finding.severity == severity);
    if let Some(first) = of(Severity::Error).next() {
        let causes: Vec<&str> = of(Severity::Error).map(|error| error.message.as_str()).collect();
        return Err(UserError::new(causes.join("\n  "), first.fix.replace('\n', "\n  ")));
    }
    for warning in of(Severity::Warning) {
        warn(&format!("{}\n  {}", warning.message, warning.fix.replace('\n', "\n  ")));
    }
    Ok(())
}

/// Where there is none to judge, a finding says why.
pub fn torch_of<'a>(
    job: &Job,
    place: &str,
    built_envs: &'a BuiltEnvs,
    findings: &mut Vec<Finding>,
) -> Option<&'a Installed> {
    let about = |text: String| printable(&format!("{} on {place}: {text}", job.name));
    let unchecked = |why: &str| about(format!("its torch is not checked, since {why}"));
    findings.push(match built_envs.get(&job.name).and_then(|provided| provided.torch.as_ref()) {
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

/// One finding for all the cards of which the same is true. `outcome` says how the job gets around
/// those that cannot work, if it does.
fn report(job: &Job, cases: &[Case<'_>], outcome: Option<&str>) -> Vec<Finding> {
    let gpus: Vec<&GpuModel> = cases.iter().map(|case| &case.gpu).collect();
    let mut groups: Vec<(&Case<'_>, Vec<&str>)> = Vec::new();
    for case in cases {
        let is_alike = |other: &Case<'_>| {
            (&other.build.name, &other.gpu.name, &other.verdict)
                == (&case.build.name, &case.gpu.name, &case.verdict)
        };
        match groups.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, places)) => places.extend(Some(case.place).filter(|p| !places.contains(p))),
            None => groups.push((case, vec![case.place])),
        }
    }
    let finding = |(case, places): (&Case<'_>, Vec<&str>)| {
        let Case { torch, build, gpu, verdict: Verdict { level, reason }, .. } = case;
        let on = format!("the {} of {}", gpu.name, first_few(places, 8));
        let mut finding = level.finding(build, &on, reason);
        finding.message.insert_str(0, &format!("{}: ", job.name));
        if *level >= Level::MayFail {
            finding.fix = install::advice(&gpus, None, build.python.as_ref());
        }
        if case.is_barred() {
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
