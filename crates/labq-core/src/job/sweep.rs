//! The configurations that are asked of a job, and the order of jobs.

use std::collections::BTreeMap;

use super::{Job, Needs, Program, Resources};
use crate::arguments::{OPTIONS, OVERRIDES};
use crate::curve::Pattern;
use crate::env::{self, Layer};
use crate::goal::Goals;
use crate::gpu::{GpuAmount, GpuNeed};
use crate::grid::{Axis, Grid, ParamOption};
use crate::host::LOCAL_TARGET;
use crate::inputs::{INPUTS, INPUTS_DIR};
use crate::pipeline::{Best, FROM, Source};
use crate::search::{Distribution, Search};
use crate::text::{closest, suggest};
use crate::value::Params;
use crate::{UserError, template};

/// A job with the configurations that are asked of it.
#[derive(Debug, Clone, PartialEq)]
pub struct Sweep {
    /// The job. It has no resources until [`Self::resolve_for_target`] has been called.
    pub job: Job,
    pub needs: Needs,
    /// The overrides of `needs`, by target.
    pub on: BTreeMap<String, Needs>,
    /// Where the job runs unless `--on` says otherwise.
    pub target: Option<String>,
    pub grid: Grid,
    /// How many runs each configuration should have. With zero, the job is only built on.
    pub reps: u32,
    /// Which winners it takes of the job that it comes from, unless it takes every run.
    pub best: Option<Best>,
    /// The parameters that it has from that job.
    pub inherited: Vec<String>,
    /// The configurations of that job that it builds on, once those are planned.
    pub sources: Vec<Source>,
    /// The values that runs had before these parameters existed.
    pub earlier: Params,
    /// Project paths that are linked into a run's folder instead of being copied.
    pub link: Vec<String>,
    pub env: Vec<Layer>,
    /// The data sets to stage, or `None` to follow each data set's own setting.
    pub stage: Option<Vec<String>>,
    /// The files that the job's `each` matches on the target, sorted.
    pub files: Vec<String>,
    /// Patterns for metrics. They are applied when results are read, so also to finished runs.
    pub metrics: Vec<Pattern>,
    /// The directions of its metrics. They too are applied when results are read.
    pub goals: Goals,
}

impl Sweep {
    pub fn new(job: Job) -> Self {
        Self {
            job,
            needs: Needs::default(),
            on: BTreeMap::new(),
            target: None,
            grid: Grid::default(),
            reps: 1,
            best: None,
            inherited: Vec::new(),
            sources: Vec::new(),
            earlier: Params::default(),
            link: Vec::new(),
            env: Vec::new(),
            stage: None,
            files: Vec::new(),
            metrics: Vec::new(),
            goals: Goals::new(),
        }
    }

    /// Gives the job its resources and environment on a target. `options` override all else.
    pub fn resolve_for_target(&mut self, target: &str, options: Needs) {
        let on_target = self.on.get(target).cloned().unwrap_or_default();
        let needs = options.or(on_target).or(self.needs.clone());
        let where_present =
            target != LOCAL_TARGET && matches!(self.job.program, Program::Ludwig(_));
        self.job.gpu = GpuNeed { where_present, ..needs.gpu() };
        let cpus_for = |(each, gpus): (u32, GpuAmount)| (f64::from(each) * gpus.0).ceil() as u32;
        let cpus_for_gpus = needs.cpus_per_gpu.zip(self.job.gpu.amount()).map(cpus_for);
        let cpus = needs.cpus.or(cpus_for_gpus.filter(|&cpus| cpus > 0));
        self.job.resources = Resources { cpus, memory: needs.memory, time: needs.time };
        self.job.escalation = needs.escalation;
        self.job.nodes = needs.nodes.or(Some(1));
        self.job.pack = needs.pack;
        self.job.sbatch = needs.sbatch;
        self.job.env = env::merge_layers(&self.env, target);
    }

    /// Returns a sweep with only one run, of the first configuration.
    pub fn first_only(&self) -> Self {
        let mut first = Self { reps: 1, ..self.clone() };
        first.grid.keep_first();
        if let Some(search) = first.job.search.take() {
            first.grid.defaults.overlay(&search.space.example(0));
        }
        first
    }

    /// Returns the names of the parameters that its search draws.
    fn searched(&self) -> impl Iterator<Item = &str> {
        self.job.search.iter().flat_map(|search| search.space.names())
    }

    /// Returns the names of the parameters that its runs have.
    pub fn parameter_names(&self) -> Vec<&str> {
        let own: Vec<&str> = self.grid.names().into_iter().chain(self.searched()).collect();
        let inherited = self.inherited.iter().map(String::as_str).filter(|it| !own.contains(it));
        inherited.chain(own.iter().copied()).collect()
    }

    /// Whether the grid has this parameter, or the job has a placeholder for it.
    pub fn takes(&self, parameter: &str) -> bool {
        self.parameter_names().contains(&parameter) || self.job.mentions(parameter)
    }

    /// Applies a `-p` option to the grid or the space, and remembers how its values were typed.
    pub fn apply(&mut self, option: &ParamOption) -> Result<(), UserError> {
        if !option.spellings.is_empty() {
            self.job.spellings.insert(option.name.clone(), option.spellings.clone());
        }
        let Some(Search { space, .. }) = &mut self.job.search else {
            return self.grid.apply(option);
        };
        match &option.axis {
            Axis::Values { name, values } if values.len() == 1 && space.get(name).is_none() => {
                self.grid.defaults.set(name, values[0].clone());
            }
            Axis::Values { name, values } => space.set(name, Distribution::Choice(values.clone())),
            Axis::Range { name, first, last } => space.set(name, Distribution::Int(*first, *last)),
            Axis::Rows(_) => {}
        }
        Ok(())
    }

    /// Returns warnings about likely mistakes, such as a placeholder that nearly has a known name,
    /// or a parameter that varies without reaching the command.
    pub fn warnings(&self, data: &[&str]) -> Vec<String> {
        let job = &self.job;
        let mut known: Vec<String> =
            self.parameter_names().into_iter().map(str::to_owned).collect();
        known.extend(
            ["rep", "seed", "cpus", "gpus", "out", "port", OPTIONS, OVERRIDES].map(str::to_owned),
        );
        known.extend(crate::nodes::PLACEHOLDERS.map(str::to_owned));
        if job.resume.is_some() {
            known.push("previous_out".to_owned());
        }
        if job.each.is_some() {
            known.extend([INPUTS, INPUTS_DIR].map(str::to_owned));
        }
        known.extend(job.from.as_ref().map(|_| FROM.to_owned()));
        known.extend(job.after.iter().map(|name| format!("after.{name}")));
        known.extend(data.iter().map(|name| format!("data.{name}")));

        let mut warnings = Vec::new();
        for name in job.templates().flat_map(template::names) {
            if known.iter().any(|known| template::stands_for(name, known)) {
                continue;
            } else if let Some(option) = name.strip_prefix("--") {
                let advice = suggest(option, self.parameter_names());
                warnings.push(format!(
                    "`{{{name}}}` in {} gives nothing, as there is no such parameter; {advice}",
                    job.name
                ));
                continue;
            }
            let advice =
                match (closest(name, known.iter().map(String::as_str)), name.split_once('.')) {
                    _ if name == "previous_out" => "only a job with `resume` has it".to_owned(),
                    _ if name == FROM => "only a job with `from` has it".to_owned(),
                    _ if [INPUTS, INPUTS_DIR].contains(&name) => {
                        "only a job with `each` has it".to_owned()
                    }
                    (Some(meant), _) => format!("did you mean `{{{meant}}}`?"),
                    (_, Some(("after", other))) => format!("add \"{other}\" to the job's `after`"),
                    (_, Some(("data", set))) => format!("declare it as [data.{set}] in labq.toml"),
                    _ => continue,
                };
            warnings.push(format!("`{{{name}}}` in {} is passed on as it is; {advice}", job.name));
        }
        if job.templates().any(|text| text.contains('\u{a0}')) {
            let job = &job.name;
            warnings
                .push(format!("the command of {job} has a no-break space, which parts no words"));
        }
        let hides_failure =
            |text: &String| text.replace(' ', "").contains("|tee") && !text.contains("pipefail");
        // A shell that the command itself starts follows its own rules.
        let is_checked =
            job.strict && matches!(&job.program, Program::Shell(text) if !text.contains("sh -c"));
        if !is_checked && job.command().iter().any(hides_failure) {
            warnings.push(format!(
                "{} counts as done even if what comes before `| tee` fails; drop that, since labq \
                 keeps the output, or start the command with `set -o pipefail;`",
                job.name
            ));
        }
        if !job.calls_python() && !job.passes_all_parameters() {
            let unused = self
                .grid
                .varying()
                .into_iter()
                .chain(self.searched())
                .filter(|name| !job.mentions(name));
            warnings.extend(unused.map(|name| {
                format!("`{name}` varies, but the command of {} has no `{{{name}}}`", job.name)
            }));
        }
        warnings
    }
}

/// Returns the wanted jobs and all that they depend on, each after its dependencies.
pub fn in_dependency_order<'a>(
    all: &'a [Sweep],
    wanted: &[&str],
) -> Result<Vec<&'a Sweep>, UserError> {
    fn visit<'a>(
        all: &'a [Sweep],
        name: &str,
        path: &mut Vec<&'a str>,
        ordered: &mut Vec<&'a Sweep>,
    ) -> Result<(), UserError> {
        let sweep = all.iter().find(|sweep| sweep.job.name == name).ok_or_else(|| {
            let names = all.iter().map(|sweep| sweep.job.name.as_str());
            UserError::new(format!("there is no job named `{name}`"), suggest(name, names))
        })?;
        if let Some(start) = path.iter().position(|visited| *visited == name) {
            return Err(UserError::new(
                format!("jobs wait for each other: {} after {name}", path[start..].join(" after ")),
                "remove one of these from its `after` or `from`",
            ));
        }
        if !ordered.iter().any(|placed| placed.job.name == name) {
            path.push(&sweep.job.name);
            for earlier in sweep.job.earlier_jobs() {
                visit(all, earlier, path, ordered)?;
            }
            path.pop();
            ordered.push(sweep);
        }
        Ok(())
    }

    let mut ordered = Vec::new();
    for name in wanted {
        visit(all, name, &mut Vec::new(), &mut ordered)?;
    }
    Ok(ordered)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sweep(name: &str, command: &str, after: &[&str]) -> Sweep {
        let after = after.iter().map(|name| name.to_string()).collect();
        Sweep::new(Job { after, ..Job::new(name, Program::Shell(command.into())) })
    }

    #[test]
    fn jobs_follow_what_they_wait_for() {
        let all = [sweep("c", "", &["b", "a"]), sweep("b", "", &["a"]), sweep("a", "", &[])];
        let names: Vec<_> =
            in_dependency_order(&all, &["c"]).unwrap().iter().map(|s| &s.job.name).collect();
        assert_eq!(names, ["a", "b", "c"]);

        let cycle = [sweep("a", "", &["b"]), sweep("b", "", &["a"])];
        assert!(
            in_dependency_order(&cycle, &["a"]).unwrap_err().message.contains("a after b after a")
        );
    }

    #[test]
    fn a_near_miss_is_warned_of_but_awk_is_not() {
        let mut train = sweep("train", "run {epoch} | awk '{print}'", &[]);
        train.apply(&"epochs=1,2".parse().unwrap()).unwrap();
        let warnings = train.warnings(&[]);
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        assert!(warnings[0].contains("did you mean `{epochs}`"));
        assert!(warnings[1].contains("`epochs` varies"));
    }
}
