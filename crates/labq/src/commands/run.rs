//! `labq run`.

use labq_core::gpu::GpuAmount;
use labq_core::grid::{ParamOption, check_param_name};
use labq_core::job::{Escalation, Needs, first_and_later};
use labq_core::preload::check_module;
use labq_core::units::{Seconds, Size};
use labq_core::value::Value;

use crate::failure::{Outcome, Result};
use crate::project::Project;
use crate::run_request::{RunOptions, RunReport};
use crate::submit::{Rerun, ResumeOptions, WithCode};
use crate::ui;
use crate::value_parsers::{positive, with_help};
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Jobs from labq.toml, or some of their runs (train.3, train.3.1); all if none is named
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
    /// Print the runs' ids and states, or the dry run's report, as JSON
    #[arg(long)]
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
    /// GPUs for each run, or its share of one, such as 0.25
    #[arg(long, value_parser = with_help::<GpuAmount>, help_heading = "Resources")]
    gpus: Option<GpuAmount>,
    /// Models that will do, such as a100,h100
    #[arg(long, value_name = "MODEL", value_delimiter = ',', help_heading = "Resources")]
    gpu_model: Vec<String>,
    /// The least memory of each GPU, such as 24G
    #[arg(long, value_name = "SIZE", value_parser = with_help::<Size>, help_heading = "Resources")]
    gpu_memory: Option<Size>,
    /// Cores for each run [default: a fair share]
    #[arg(long, value_parser = positive(), help_heading = "Resources")]
    cpus: Option<u32>,
    /// Hide the machine's other cores from each run
    #[arg(long, help_heading = "Resources")]
    hide_cores: bool,
    /// Memory to set aside for each run, such as 8G; with 8G,32G, more after it has run out
    #[arg(long, value_delimiter = ',', value_parser = with_help::<Size>, help_heading = "Resources")]
    memory: Vec<Size>,
    /// The time limit of each run, such as 90m; with 90m,6h, more after it has run out
    #[arg(long, value_delimiter = ',', value_parser = with_help::<Seconds>)]
    #[arg(help_heading = "Resources")]
    time: Vec<Seconds>,
    /// On a cluster: how many nodes each run spans; its cores, memory and GPUs are for each
    #[arg(long, value_parser = positive(), help_heading = "Resources")]
    nodes: Option<u32>,
    /// On a cluster: how many runs share a Slurm job, side by side
    #[arg(long, value_name = "RUNS", value_parser = positive(), help_heading = "Resources")]
    pack: Option<u32>,

    /// How often to try a failed run again
    #[arg(long, value_name = "TIMES", help_heading = "Queue")]
    retries: Option<u32>,
    /// Of your own runs, those with a higher one start first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = "Queue")]
    priority: Option<i32>,
    /// Cancel a job's queued runs once this many have failed
    #[arg(long, value_name = "RUNS", value_parser = positive(), help_heading = "Queue")]
    max_failures: Option<u32>,
    /// Fail an attempt that prints and writes nothing for this long, such as 30m
    #[arg(long, value_name = "TIME", value_parser = with_help::<Seconds>, help_heading = "Queue")]
    stall: Option<Seconds>,

    /// The program goes on from its own checkpoint when it is started again
    #[arg(long, help_heading = "Resuming")]
    resume: bool,
    /// For runs that can resume, when the code has changed since
    #[arg(long, value_name = "WHICH", help_heading = "Resuming")]
    with_code: Option<WithCode>,
    /// Start runs over that could resume; their files are kept aside
    #[arg(long, conflicts_with = "with_code", help_heading = "Resuming")]
    afresh: bool,
    /// Let runs that start afresh find old checkpoints and caches
    #[arg(long, help_heading = "Resuming")]
    keep_data: bool,

    /// A path in the project to link into each run's folder, instead of copying it
    #[arg(long, value_name = "PATH", help_heading = "Code")]
    link: Vec<String>,
    /// Run in the project's own folder, not in a private copy of it
    #[arg(long, help_heading = "Code")]
    in_place: bool,
    /// Start a job that labq refuses because of a path in its code
    #[arg(long, help_heading = "Code")]
    no_path_checks: bool,
    /// Import these Python modules once, and fork each run from there: numpy,pandas
    #[arg(long, value_name = "MODULES", value_delimiter = ',', value_parser = module)]
    #[arg(help_heading = "Code")]
    preload: Vec<String>,
}

fn module(name: &str) -> Result<String, String> {
    check_module(name).map_err(|error| format!("{error}; name it as `import` does"))
}

fn earlier(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("write it like --earlier dropout=0.0")?;
    check_param_name(name).map_err(|error| format!("{error}; {}", error.help))?;
    Ok((name.to_owned(), Value::from_typed(value)))
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project = Project::from_current_dir()?;
        if !project.directory()?.is_empty() {
            ui::say(ui::dim(format_args!("In the project {}", project.root.display())));
        }
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let (dry_run, json) = (self.dry_run, self.json);
        let options = self.into_options()?;
        let jobs = options.jobs_with_inputs(&project, &workspace)?;
        if dry_run {
            options.request(&project, &workspace, jobs.clone(), &jobs)?.dry_run(json)?;
            return Ok(Outcome::Success);
        }
        let mut report = RunReport::default();
        let outcome = options.submit(&project, &workspace, &jobs, &mut report)?;
        if json {
            ui::json(&report.to_json())?;
        }
        Ok(outcome)
    }

    fn into_options(self) -> Result<RunOptions> {
        let (memory, more_memory) = first_and_later("--memory", self.memory)?;
        let (time, more_time) = first_and_later("--time", self.time)?;
        Ok(RunOptions {
            jobs: self.jobs,
            command: self.command,
            name: self.name,
            params: self.params,
            earlier: self.earlier,
            reps: self.reps,
            rerun: self.rerun,
            trial: self.trial,
            detach: self.detach,
            on: self.on,
            slots: self.slots,
            needs: Needs {
                cpus: self.cpus,
                memory,
                time,
                escalation: Escalation { memory: more_memory, time: more_time },
                gpus: self.gpus,
                gpu_models: self.gpu_model,
                gpu_memory: self.gpu_memory,
                nodes: self.nodes,
                pack: self.pack,
                ..Needs::default()
            },
            hide_cores: self.hide_cores,
            retries: self.retries,
            priority: self.priority,
            max_failures: self.max_failures,
            stall: self.stall,
            resume: self.resume,
            resume_options: ResumeOptions {
                afresh: self.afresh,
                code: self.with_code,
                keeps_data: self.keep_data,
            },
            link: self.link,
            in_place: self.in_place,
            skips_path_checks: self.no_path_checks,
            preload: self.preload,
        })
    }
}
