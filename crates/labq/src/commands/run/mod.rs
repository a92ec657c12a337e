mod options;

use std::collections::{BTreeSet, HashSet};

use labq_core::UserError;
use labq_core::config::link_path;
use labq_core::grid::{ParamOption, check_param_name};
use labq_core::host::LOCAL_TARGET;
use labq_core::job::{COMMAND_PREFIX, Job, LUDWIG_JOB, Sweep, check_job_name, in_dependency_order};
use labq_core::preload::check_module;
use labq_core::run::LedgerRef;
use labq_core::text::{first_few, suggest};
use labq_core::units::{Seconds, Size};
use labq_core::value::Value;

use super::{positive, with_help};
use crate::failure::{Outcome, Result, refuse};
use crate::follow::{Show, Tracked, follow};
use crate::project::ludwig::{self, Extent};
use crate::project::{CodeSource, Project};
use crate::provenance::CurrentInputs;
use crate::submit::{Mode, RequestedJob, Rerun, ResumeOptions, SubmitRequest, WithCode};
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, Default, clap::Args)]
pub struct Args {
    /// Jobs from labq.toml; all of them if none is named
    #[arg(value_name = "JOB", conflicts_with = "command")]
    jobs: Vec<String>,
    /// A command to run instead, with placeholders such as {lr}, {seed} and {out}
    #[arg(last = true)]
    command: Vec<String>,
    /// The values of a parameter: lr=0.1,0.01 or fold=0..4
    #[arg(short, long = "param", value_name = "KEY=A,B", value_parser = with_help::<ParamOption>)]
    params: Vec<ParamOption>,
    /// How many runs each configuration should have in all
    #[arg(short, long, value_parser = positive())]
    reps: Option<u32>,
    /// The name of the job that the command makes
    #[arg(long, value_name = "JOB", requires = "command")]
    name: Option<String>,
    /// The value that older runs had, for a parameter that was added since
    #[arg(long, value_name = "KEY=VALUE", value_parser = earlier)]
    earlier: Vec<(String, Value)>,
    /// Move finished runs to the trash and do them again
    #[arg(long, value_name = "WHICH")]
    rerun: Option<Rerun>,
    /// Try the first configuration once, and do not count it as a result
    #[arg(long, conflicts_with = "rerun")]
    trial: bool,
    /// Show what is done, missing and failed, and start nothing
    #[arg(long)]
    dry_run: bool,
    /// Give the dry run's report as JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
    /// Return once the runs are queued
    #[arg(short, long)]
    detach: bool,

    /// A target, or some of its hosts as TARGET:HOST,HOST [default: the job's, or this machine]
    #[arg(long, value_name = "TARGET", help_heading = "Resources")]
    on: Option<String>,
    /// How many of these runs may go at once on a machine [default: one for each core]
    #[arg(short = 'j', long, value_parser = positive(), help_heading = "Resources")]
    slots: Option<u32>,
    /// GPUs for each run
    #[arg(long, help_heading = "Resources")]
    gpus: Option<u32>,
    /// Models that will do, such as a100,h100
    #[arg(long, value_name = "MODEL", value_delimiter = ',', help_heading = "Resources")]
    gpu_model: Vec<String>,
    /// The least memory of each GPU, such as 24G
    #[arg(long, value_name = "SIZE", value_parser = with_help::<Size>, help_heading = "Resources")]
    gpu_memory: Option<Size>,
    /// Cores for each run [default: a fair share]
    #[arg(long, value_parser = positive(), help_heading = "Resources")]
    cpus: Option<u32>,
    /// Make programs that count the machine's cores count only their own
    #[arg(long, help_heading = "Resources")]
    hide_cores: bool,
    /// Memory to set aside for each run, such as 8G
    #[arg(long, value_parser = with_help::<Size>, help_heading = "Resources")]
    memory: Option<Size>,
    /// The time limit of each run, such as 90m
    #[arg(long, value_parser = with_help::<Seconds>, help_heading = "Resources")]
    time: Option<Seconds>,
    /// How often to try a failed run again
    #[arg(long, value_name = "TIMES", help_heading = "Resources")]
    retries: Option<u32>,
    /// On a cluster: how many runs share a Slurm job, side by side
    #[arg(long, value_name = "RUNS", value_parser = positive(), help_heading = "Resources")]
    pack: Option<u32>,

    /// The program goes on from its own checkpoint when it is started again
    #[arg(long, help_heading = "Resuming")]
    resume: bool,
    /// For runs that can resume, when the code has changed since
    #[arg(long, value_name = "WHICH", help_heading = "Resuming")]
    with_code: Option<WithCode>,
    /// Start runs over that could resume; their files are kept aside
    #[arg(long, conflicts_with = "with_code", help_heading = "Resuming")]
    afresh: bool,
    /// Let runs that start afresh find what earlier runs saved in writable data
    #[arg(long, help_heading = "Resuming")]
    keep_data: bool,

    /// A path in the project to link into each run's folder, instead of copying it
    #[arg(long, value_name = "PATH", help_heading = "Code")]
    link: Vec<String>,
    /// Run in the project's own folder, not in a private copy of it
    #[arg(long, help_heading = "Code")]
    in_place: bool,
    /// Import these Python modules once, and fork each run from there: numpy,pandas
    #[arg(long, value_name = "MODULES", value_delimiter = ',', value_parser = module)]
    #[arg(help_heading = "Code")]
    preload: Vec<String>,
}

fn module(name: &str) -> Result<String, String> {
    check_module(name).map_err(|refusal| format!("{refusal}; name it as `import` does"))
}

fn earlier(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("write it like --earlier dropout=0.0")?;
    check_param_name(name).map_err(|refusal| format!("{refusal}; {}", refusal.help))?;
    Ok((name.to_owned(), Value::from_typed(value)))
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project = Project::around_here()?;
        if !project.directory()?.is_empty() {
            ui::say(ui::dim(format_args!("In the project {}", project.root.display())));
        }
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let mut parts = self.parts(&project)?;
        for part in &mut parts {
            let target = project.settings.target(self.place(&part.sweep))?;
            part.find_inputs(&project, &workspace, target.as_ref())?;
        }
        let mut stages: Vec<&[RequestedJob]> =
            parts.chunk_by(|a, b| self.place(&a.sweep) == self.place(&b.sweep)).collect();
        if self.dry_run {
            stages = vec![&parts];
        }

        let (mut tracked, mut done_before): (Vec<Tracked>, Vec<RequestedJob>) =
            (Vec::new(), Vec::new());
        let mut falls_short = false;
        for stage in stages {
            let is_awaited =
                |job: &String| stage.iter().any(|part| part.sweep.job.after.contains(job));
            // Targets cannot wait for each other, so this command does.
            if !self.detach && tracked.iter().any(|run| is_awaited(&run.id.job)) {
                let followed = follow(&workspace, std::mem::take(&mut tracked), Show::Progress)?;
                match followed.conclude(&workspace.store) {
                    Outcome::Success => {}
                    // Whether a later job accepts a partial result shows when it is submitted.
                    _ if followed.is_all_done() => falls_short = true,
                    other => return Ok(other),
                }
            }
            let awaited = done_before.iter().filter(|part| is_awaited(&part.sweep.job.name));
            let request =
                self.request(&project, &workspace, awaited.chain(stage).cloned().collect(), stage)?;
            if self.dry_run {
                request.dry_run(self.json)?;
                return Ok(Outcome::Success);
            }
            let submitted = request.submit()?;
            falls_short |= submitted.is_held || (submitted.has_partial && !self.detach);
            let known: HashSet<LedgerRef> = tracked.iter().map(|run| run.ledger_ref).collect();
            tracked
                .extend(submitted.runs.into_iter().filter(|run| !known.contains(&run.ledger_ref)));
            let started_no_more = |part: &RequestedJob| RequestedJob {
                is_named: false,
                ..RequestedJob::named(Sweep { reps: 0, ..part.sweep.clone() })
            };
            done_before.extend(stage.iter().map(started_no_more));
        }
        let mut outcome = Outcome::Success;
        if !self.detach {
            outcome = follow(&workspace, tracked, Show::Progress)?.conclude(&workspace.store);
        } else if !tracked.is_empty() {
            ui::say("`labq status` shows them, and `labq wait` follows them.");
        }
        Ok(if falls_short && outcome == Outcome::Success { Outcome::Unsuccessful } else { outcome })
    }

    /// As `labq run --trial` with these.
    pub(super) fn trial(job: &str, on: Option<String>, params: &[ParamOption]) -> Self {
        Self {
            jobs: vec![job.to_owned()],
            on,
            params: params.to_vec(),
            trial: true,
            ..Self::default()
        }
    }

    /// What `labq run JOBS --on TARGET` would submit, and where.
    pub(super) fn placed_parts(
        project: &Project,
        jobs: &[String],
        on: Option<&String>,
    ) -> Result<Vec<(String, RequestedJob)>> {
        let args = Self { jobs: jobs.to_vec(), on: on.cloned(), ..Self::default() };
        let parts = args.parts(project)?.into_iter();
        Ok(parts.map(|part| (args.place(&part.sweep).to_owned(), part)).collect())
    }

    /// `TARGET` or `TARGET:HOST`.
    pub(super) fn place<'a>(&'a self, sweep: &'a Sweep) -> &'a str {
        self.on.as_deref().or(sweep.target.as_deref()).unwrap_or(LOCAL_TARGET)
    }

    pub(super) fn request<'a>(
        &self,
        project: &'a Project,
        workspace: &'a Workspace,
        mut parts: Vec<RequestedJob>,
        stage: &[RequestedJob],
    ) -> Result<SubmitRequest<'a>> {
        let targets = stage.iter().map(|part| project.settings.target(self.place(&part.sweep)));
        let target = targets.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().next();
        if target.is_some() && self.in_place {
            return refuse(
                "only the target `local` can work in this folder",
                "drop --in-place, or --on",
            );
        }
        let source = CodeSource { project, links: self.links(project)?, in_place: self.in_place };
        let present = CurrentInputs::new(&source, &workspace.store);
        for RequestedJob { sweep, trial, .. } in &mut parts {
            present.bind_writable(sweep);
            present.bind_writable(trial);
        }
        Ok(SubmitRequest {
            workspace,
            parts,
            source,
            mode: if self.trial {
                Mode::Trial
            } else {
                self.rerun.map_or(Mode::TopUp, Mode::Rerun)
            },
            slots: self.slots,
            wishes: ResumeOptions {
                afresh: self.afresh,
                code: self.with_code,
                keeps_data: self.keep_data,
            },
            target,
            is_on_drive: false,
            how_to_add: "raise -r; to redo finished runs, add `--rerun all`",
        })
    }

    fn links(&self, project: &Project) -> Result<Vec<String>> {
        let directory = project.directory()?;
        let check = |written: &String| {
            let path =
                link_path(&std::path::Path::new(&directory).join(written).to_string_lossy())?;
            if !project.root.join(&path).exists() {
                return refuse(format!("--link names {written}, which does not exist"), "check it");
            }
            Ok(path)
        };
        self.link.iter().map(check).collect()
    }

    /// The named jobs with the options applied, and all that they come after.
    pub(super) fn parts(&self, project: &Project) -> Result<Vec<RequestedJob>> {
        let package = ludwig::find_package(&project.root);
        let (all, named) = match self.command.is_empty() {
            true => self.described(project, package.as_deref())?,
            false => self.commanded(project)?,
        };
        let named: Vec<&str> = named.iter().map(String::as_str).collect();
        let mut parts = Vec::new();
        for sweep in in_dependency_order(&all, &named)? {
            let name = sweep.job.name.as_str();
            if package.is_some() && name.contains("param") {
                return refuse(
                    format!("Ludwig's readers would take runs/{name} for a configuration"),
                    "give the job a name without `param` in it",
                );
            }
            let sweep = match name {
                LUDWIG_JOB => {
                    let package = ludwig::require_package(&project.root, None)?;
                    project.ludwig_sweep(&package, Extent::Requested)?
                }
                _ => sweep.clone(),
            };
            parts.push(RequestedJob {
                is_named: named.contains(&name),
                ..RequestedJob::named(sweep)
            });
        }
        let layers = parts.iter().flat_map(|part| &part.sweep.env).flat_map(|layer| &layer.target);
        let places = project.config.data.values().flat_map(|set| set.on.keys());
        for name in layers.chain(places).collect::<BTreeSet<_>>() {
            let is_mentioned = parts.iter().any(|part| part.sweep.on.contains_key(name));
            if project.settings.target(name).is_err() && !is_mentioned {
                ui::warn(format_args!("`on.{name}` names no target that is known here"));
            }
        }
        self.apply_params(&mut parts)?;
        self.check_options(project, &parts)?;
        for RequestedJob { sweep, trial, is_named } in &mut parts {
            // A mistake in a later job's target must not show only when the first has run.
            let target = project.settings.target(self.place(sweep))?;
            for name in sweep.on.keys().filter(|name| project.settings.target(name).is_err()) {
                ui::warn(format_args!(
                    "[jobs.{}.on.{name}] names no target that is known here",
                    sweep.job.name
                ));
            }
            if self.resume && *is_named && sweep.job.each.is_some() {
                ui::warn(format_args!("{} has `each`, and a batch cannot resume", sweep.job.name));
            }
            self.settle(project, sweep, *is_named);
            self.settle(project, trial, *is_named);
            sweep.job.check_variables(target.is_some_and(|target| target.cluster.is_none()))?;
        }
        Ok(parts)
    }

    /// All the project's jobs, and the names of those to run.
    fn described(
        &self,
        project: &Project,
        package: Option<&str>,
    ) -> Result<(Vec<Sweep>, Vec<String>)> {
        let mut all = project.config.sweeps.clone();
        let mut names: Vec<String> = all.iter().map(|sweep| sweep.job.name.clone()).collect();
        if let Some(package) = package.filter(|_| names.iter().all(|name| name != LUDWIG_JOB)) {
            all.push(project.ludwig_outline(package));
            // Beside described jobs, it runs only when it is asked for.
            names.extend(names.is_empty().then(|| LUDWIG_JOB.to_owned()));
        }
        if all.is_empty() {
            let help = match self.jobs.as_slice() {
                [] => {
                    "describe one with `labq init`, or give a command: labq run -- python train.py"
                        .to_owned()
                }
                [job] if job.starts_with(COMMAND_PREFIX) => {
                    "repeat its `labq run … -- COMMAND`; `labq status` shows the command".to_owned()
                }
                words => format!("put `--` before a command: labq run -- {}", words.join(" ")),
            };
            return refuse(format!("{} has no job to run", project.root.display()), help);
        }
        Ok((all, if self.jobs.is_empty() { names } else { self.jobs.clone() }))
    }

    fn commanded(&self, project: &Project) -> Result<(Vec<Sweep>, Vec<String>)> {
        let mut job = Job::from_command_line(self.command.clone(), project.directory()?);

        if let Some(name) = &self.name {
            check_job_name(name)?;
            if name == LUDWIG_JOB {
                return refuse("`ludwig` is the name of a Ludwig project's job", "choose another");
            }
            job.name.clone_from(name);
        }
        let names = vec![job.name.clone()];
        Ok((vec![project.config.sweep_for(job)], names))
    }

    fn apply_params(&self, parts: &mut [RequestedJob]) -> Result<()> {
        for (position, option) in self.params.iter().enumerate() {
            if self.params[..position].iter().any(|other| other.name == option.name) {
                let help = format!("list all its values at once: -p {}=A,B", option.name);
                return refuse(format!("-p gives `{}` twice", option.name), help);
            }
            option.warnings().iter().for_each(ui::warn);
            for part in self.takers(parts, &option.name)? {
                part.sweep.apply(option)?;
                part.trial = self.trial_of(&part.sweep);
            }
        }
        for (name, value) in &self.earlier {
            for part in self.takers(parts, name)? {
                part.sweep.earlier.set(name, value.clone());
            }
        }
        Ok(())
    }

    /// Values from `-p` are tried in full, since the user asked for just those.
    fn trial_of(&self, sweep: &Sweep) -> Sweep {
        let mut trial = sweep.first_only();
        for (axis, whole) in trial.grid.axes.iter_mut().zip(&sweep.grid.axes) {
            let is_typed = self.params.iter().any(|option| option.axis == *whole);
            if is_typed && self.command.is_empty() {
                axis.clone_from(whole);
            }
        }
        trial
    }

    /// The named jobs that have a parameter. A command takes any.
    fn takers<'a>(
        &self,
        parts: &'a mut [RequestedJob],
        name: &str,
    ) -> Result<Vec<&'a mut RequestedJob>, UserError> {
        let takes = |part: &RequestedJob| {
            part.is_named && (!self.command.is_empty() || part.sweep.takes(name))
        };
        if parts.iter().any(takes) {
            return Ok(parts.iter_mut().filter(|part| takes(part)).collect());
        }
        let named = || parts.iter().filter(|part| part.is_named).map(|part| &part.sweep);
        let jobs = first_few(named().map(|sweep| &sweep.job.name), 5);
        let known: Vec<&str> = named().flat_map(|sweep| sweep.grid.names()).collect();
        let help = match known.is_empty() {
            true => format!("add `{name}` to the job's `defaults`, or {{{name}}} to its command"),
            false => suggest(name, known),
        };
        Err(UserError::new(format!("`{name}` is no parameter of {jobs}"), help))
    }
}
