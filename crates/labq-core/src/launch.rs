//! Turns a run into plain data: an argument list and variables.

use std::collections::BTreeMap;
use std::path::Path;

use crate::arguments::{self, OPTIONS, OVERRIDES};
use crate::data::Locations;
use crate::env::Vars;
use crate::gpu::Gpu;
use crate::inputs::{self, INPUTS, INPUTS_DIR};
use crate::job::{Job, Program};
use crate::nodes::Place;
use crate::pipeline::FROM;
use crate::submission::PlannedRun;
use crate::text::first_few;
use crate::value::{Params, Value};
use crate::variables::{OWN_PORT_VARIABLE, PORT_VARIABLES};
use crate::{UserError, shell, template};

/// The file in an attempt's folder in which its shell command notes a step that failed.
pub const STEP_REPORT: &str = ".failed-step";

/// The variables that are set to the run's number of cores. `MKL_NUM_THREADS` beats
/// `OMP_NUM_THREADS` in torch, and numexpr refuses a count above its maximum, so none can be left
/// to follow another.
pub const THREAD_VARIABLES: [&str; 8] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMEXPR_MAX_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "PYTHON_CPU_COUNT",
];

/// The older and the newer name for the part of a GPU's memory that JAX takes at its start.
const JAX_FRACTIONS: [&str; 2] = ["XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"];
/// What JAX takes of a whole GPU. The rest leaves room for CUDA itself.
const JAX_DEFAULT_FRACTION: f64 = 0.75;
/// With this, TensorFlow takes memory as it needs it, and not all at its start.
const TENSORFLOW_GROWTH: &str = "TF_FORCE_GPU_ALLOW_GROWTH";

/// The most characters of JSON in one argument. Linux takes no single argument over 128 KiB.
const MAX_ARGUMENT_CHARS: usize = 30_000;

/// What only the machine that runs an attempt knows.
#[derive(Debug, Clone, Copy)]
pub struct LaunchContext<'a> {
    /// The number of the attempt, counted over all of the run's submissions.
    pub attempt: u32,
    pub cpus: usize,
    /// The run's GPUs. With `None`, it keeps those that its submitter sees.
    pub gpus: Option<&'a [Gpu]>,
    pub gpu_count: u32,
    pub port: u16,
    /// The port at which the run's processes meet.
    pub master_port: u16,
    pub node: Place<'a>,
    pub out: &'a Path,
    /// The earlier attempt's `{out}`, if this attempt resumes.
    pub previous_out: Option<&'a Path>,
    pub metrics: &'a Path,
    /// The attempt's folder, where a Python job's Series are written.
    pub attempt_dir: &'a Path,
    pub project_path: &'a Path,
    /// A folder with a subfolder for each job that this one comes after, and one for its parent.
    pub after: &'a Path,
    pub data: &'a Locations,
    /// The paths of the batch's files, for a job with `each`.
    pub inputs: &'a [String],
    /// A folder of links to those files.
    pub inputs_dir: &'a Path,
    pub shell: &'a Path,
    pub python: &'a Path,
    pub shim: &'a Path,
}

/// The arguments and variables with which a process is started.
#[derive(Debug, Clone, PartialEq)]
pub struct Launch {
    pub argv: Vec<String>,
    /// The variables that are set on top of the submitter's environment.
    pub env: BTreeMap<String, String>,
}

/// Returns where a Ludwig job saves its files, relative to its working folder.
pub fn ludwig_save_path(package: &str, run: &PlannedRun) -> String {
    format!("{package}_runs/{}/{}/saves", run.folder, run.name)
}

/// Returns the variables that confine a run to these GPUs. They hold indexes where those are sure,
/// since many programs take the entries for numbers. CUDA's own order is fastest first, and agrees
/// with `nvidia-smi` only when told to.
pub fn gpu_variables(gpus: &[Gpu]) -> [(String, String); 2] {
    let needs_uuids = gpus.iter().any(|gpu| gpu.needs_uuid);
    let name = |gpu: &Gpu| if needs_uuids { gpu.uuid.clone() } else { gpu.index.to_string() };
    let list = gpus.iter().map(name).collect::<Vec<_>>().join(",");
    [("CUDA_VISIBLE_DEVICES".into(), list), ("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into())]
}

/// Returns the variables that keep a run's libraries from taking all of a shared GPU's memory.
fn share_variables(job: &Job) -> Vars {
    let Some(share) = job.gpu.share else { return Vars::new() };
    let is_own =
        |name: &str| job.all_vars().any(|(own, _)| own == name) || job.activation_exports(name);
    let mut vars = Vars::from([("LABQ_GPU_SHARE".to_owned(), share.to_string())]);
    if !is_own(TENSORFLOW_GROWTH) {
        vars.insert(TENSORFLOW_GROWTH.to_owned(), "true".to_owned());
    }
    // JAX refuses to start with a value in both, and its older releases know only the first.
    if !JAX_FRACTIONS.into_iter().any(is_own) {
        let values = [format!("{:.4}", share * JAX_DEFAULT_FRACTION), String::new()];
        vars.extend(JAX_FRACTIONS.map(str::to_owned).into_iter().zip(values));
    }
    vars
}

/// Rejects a run whose command could not be put together, before it is queued.
pub fn check(job: &Job, run: &PlannedRun) -> Result<(), UserError> {
    let path = Path::new("/");
    let data = &BTreeMap::new();
    // The real file names are checked only when the run starts, which can then leave a file out.
    let inputs = &["/input".to_owned()];
    let context = LaunchContext {
        attempt: 1,
        cpus: 1,
        gpus: None,
        gpu_count: 0,
        port: 1,
        master_port: 2,
        node: Place::default(),
        out: path,
        previous_out: None,
        metrics: path,
        attempt_dir: path,
        project_path: path,
        after: path,
        data,
        inputs,
        inputs_dir: path,
        shell: path,
        python: path,
        shim: path,
    };
    if job.resume_program().is_some() {
        build(job, run, &LaunchContext { previous_out: Some(path), ..context })?;
    }
    let launch = build(job, run, &context)?;
    if launch.argv.iter().chain(launch.env.values()).any(|text| text.contains('\0')) {
        return Err(UserError::new(
            format!("the command of {} would hold a NUL character", run.id),
            "remove it: no program can receive one in an argument or a variable",
        ));
    }
    Ok(())
}

/// Builds the command line and the variables of one attempt.
pub fn build(
    job: &Job,
    run: &PlannedRun,
    context: &LaunchContext<'_>,
) -> Result<Launch, UserError> {
    let single = |name: &str| placeholder_value(name, job, run, context);
    let values = |name: &str| match name {
        INPUTS if job.each.is_some() => Some(context.inputs.to_vec()),
        _ => single(name).map(|value| vec![value]),
    };
    let arguments = argument_placeholders(job, run, values)?;
    let lookup = |name: &str| single(name).or_else(|| Some(arguments.get(name)?.join(" ")));
    let mut env = Vars::new();
    for name in THREAD_VARIABLES {
        // What the job's own set-up lines export stays, except that it cannot enter a container.
        if job.env.container.is_some() || !job.activation_exports(name) {
            env.insert(name.to_owned(), context.cpus.to_string());
        }
    }
    // Otherwise Python holds back its output, and `logs -f` shows nothing for hours.
    env.insert("PYTHONUNBUFFERED".into(), "1".into());
    env.extend(share_variables(job));
    env.extend(job.all_vars().map(|(name, text)| (name.clone(), template::fill(text, lookup))));
    if job.has_port {
        let own = PORT_VARIABLES.iter().find_map(|name| env.get(*name).cloned());
        let port = own.unwrap_or_else(|| context.master_port.to_string());
        for name in PORT_VARIABLES {
            env.entry(name.to_owned()).or_insert_with(|| port.clone());
        }
        env.insert(OWN_PORT_VARIABLE.to_owned(), context.port.to_string());
    }
    context.node.add_variables(job, &mut env);
    if let Some(gpus) = context.gpus {
        env.extend(gpu_variables(gpus));
    }
    env.extend([
        ("LABQ_RUN".into(), run.id.to_string()),
        ("LABQ_OUT".into(), path_text(context.out)),
        ("LABQ_METRICS".into(), path_text(context.metrics)),
        ("LABQ_SEED".into(), lookup("seed").unwrap_or_default()),
        ("LABQ_ATTEMPT".into(), context.attempt.to_string()),
    ]);

    let words = |name: &str| values(name).or_else(|| arguments.get(name).cloned());
    let mut params = run.params.clone();
    if job.each.is_some() {
        params.set(INPUTS, inputs::files_value(context.inputs));
    }
    let resume_program = if context.previous_out.is_some() { job.resume_program() } else { None };
    let argv = match resume_program.unwrap_or(&job.program) {
        Program::Python(function) => {
            python_argv("call", function, path_text(context.out), params, run, context)
        }
        Program::Ludwig(package) => {
            let function = format!("{package}.job:main");
            let save_path = ludwig_save_path(package, run);
            python_argv("call-ludwig", &function, save_path, params, run, context)
        }
        command => {
            let report = context.attempt_dir.join(STEP_REPORT);
            let shell = Shell { program: context.shell, report: job.strict.then_some(&report) };
            command_argv(command, shell, words, &mut env)?
        }
    };
    Ok(Launch { argv, env })
}

/// Returns the words for each `{--name}`, `{options}` and `{overrides}` that the job has. `values`
/// gives those of a parameter or of another placeholder.
fn argument_placeholders<'a>(
    job: &'a Job,
    run: &PlannedRun,
    values: impl Fn(&str) -> Option<Vec<String>>,
) -> Result<BTreeMap<&'a str, Vec<String>>, UserError> {
    let mut all = BTreeMap::new();
    if !job.has_arguments {
        return Ok(all);
    }
    let params = || run.params.iter().filter(|(name, _)| job.each.is_none() || *name != INPUTS);
    let own = || params().filter(|(name, _)| job.shadowed.iter().all(|other| other != name));
    let text = |name: &str| values(name).unwrap_or_default().concat();
    for placeholder in job.templates().flat_map(template::names) {
        let mut words = Vec::new();
        match (placeholder, placeholder.strip_prefix("--")) {
            _ if values(placeholder).is_some() => continue,
            (OPTIONS, _) => {
                for (name, value) in own() {
                    words.extend(arguments::option(&format!("--{name}"), value, text(name))?);
                }
            }
            (OVERRIDES, _) => {
                words.extend(
                    own().map(|(name, it)| arguments::hydra_override(name, it, text(name))),
                );
            }
            (_, Some(option)) => {
                let exact = params().find(|(name, _)| *name == option);
                let alike = || params().find(|(name, _)| template::stands_for(placeholder, name));
                if let Some((name, value)) = exact.or_else(alike) {
                    words = arguments::option(placeholder, value, text(name))?;
                } else if let Some(values) = values(option).or(values(&option.replace('-', "_"))) {
                    words = [vec![placeholder.to_owned()], values].concat();
                }
            }
            _ => continue,
        }
        all.insert(placeholder, words);
    }
    Ok(all)
}

/// How a command that is written as one text is run.
#[derive(Debug, Clone, Copy)]
struct Shell<'a> {
    program: &'a Path,
    /// Where a failed step is noted. Without it, only the last step counts.
    report: Option<&'a Path>,
}

/// Returns the arguments of a command. Values that a shell is to see are added to `env`.
fn command_argv(
    command: &Program,
    shell: Shell<'_>,
    words: impl Fn(&str) -> Option<Vec<String>>,
    env: &mut Vars,
) -> Result<Vec<String>, UserError> {
    let mut compile_script = |command: &str, report: Option<&Path>| {
        let mut script = shell::compile(command, &words)?;
        if let Some(report) = report {
            script.text = script.with_checked_steps();
            env.insert(shell::REPORT_VARIABLE.to_owned(), path_text(report));
        }
        env.extend(script.variables);
        Ok::<_, UserError>(script.text)
    };
    if let Program::Shell(command) = command {
        return Ok(match shell::plain_words(command, |name| words(name).is_some()) {
            Some(plain) => {
                plain.into_iter().flat_map(|word| template::fill_words(word, &words)).collect()
            }
            None => {
                vec![path_text(shell.program), "-c".into(), compile_script(command, shell.report)?]
            }
        });
    }
    let written = command.words();
    let mut argv = Vec::new();
    for (position, word) in written.iter().enumerate() {
        if shell::script_follows(&written[..position]) {
            argv.push(compile_script(word, None)?);
        } else {
            argv.extend(template::fill_words(word, &words));
        }
    }
    Ok(argv)
}

fn data_path(name: &str, data: &Locations) -> Option<String> {
    data.get(name.strip_prefix("data.")?).map(|path| path_text(path))
}

/// Replaces only `{data.NAME}`, in text that belongs to no run.
pub fn fill_data(written: &str, data: &Locations) -> String {
    template::fill(written, |name| data_path(name, data))
}

/// Returns the job's variables that are the same for all of its runs.
pub fn fixed_vars(job: &Job, data: &Locations) -> Vars {
    let is_fixed = |text: &str| template::names(text).all(|name| data_path(name, data).is_some());
    let fixed = job.all_vars().filter(|(_, text)| is_fixed(text));
    fixed.map(|(name, text)| (name.clone(), fill_data(text, data))).collect()
}

/// Builds the command line and the variables of a job's `setup` command.
pub fn setup(
    job: &Job,
    program: &Program,
    data: &Locations,
    shell: &Path,
    report: &Path,
) -> Result<Launch, UserError> {
    let shell = Shell { program: shell, report: job.strict.then_some(report) };
    let mut env = fixed_vars(job, data);
    let argv = command_argv(program, shell, |name| Some(vec![data_path(name, data)?]), &mut env)?;
    Ok(Launch { argv, env })
}

/// Returns the job's `checkpoint`, which is relative to the working folder unless it is absolute.
pub fn checkpoint(job: &Job, run: &PlannedRun, context: &LaunchContext<'_>) -> Option<String> {
    let written = job.resume.as_ref()?.checkpoint.as_ref()?;
    Some(template::fill(written, |name| placeholder_value(name, job, run, context)))
}

/// Returns the command with the values that are known before it starts. It is for reading, not for
/// a shell.
pub fn preview(job: &Job, run: &PlannedRun) -> String {
    let planned = |name: &str| planned_value(name, job, run);
    let mut arguments =
        argument_placeholders(job, run, |name| Some(vec![planned(name)?])).unwrap_or_default();
    // Only the machine knows a value such as that of `{--out}`.
    let is_parameter = |option: &str| run.params.names().any(|it| template::stands_for(option, it));
    arguments
        .retain(|name, words| !words.is_empty() || !name.starts_with("--") || is_parameter(name));
    let value = |name: &str| planned(name).or_else(|| Some(arguments.get(name)?.join(" ")));
    let fill = |text: &str| template::fill(text, value);
    match &job.program {
        Program::Shell(command) => fill(command),
        Program::Arguments(words) => words.iter().map(|w| fill(w)).collect::<Vec<_>>().join(" "),
        Program::Python(function) => format!("{function}({})", run.params),
        Program::Ludwig(package) => format!("{package}.job:main({})", run.params),
    }
}

/// Returns the value of a placeholder, if it is known before the run starts.
pub fn planned_value(name: &str, job: &Job, run: &PlannedRun) -> Option<String> {
    match (run.params.get(name), name) {
        (Some(_), INPUTS) if job.each.is_some() => {
            Some(first_few(inputs::batch_files(&run.params), 2))
        }
        (Some(value), _) => {
            let canonical = value.to_string();
            let typed = job.spellings.get(name).and_then(|spellings| spellings.get(&canonical));
            Some(typed.cloned().unwrap_or(canonical))
        }
        (None, "rep") => Some(run.id.rep.to_string()),
        (None, "seed") if !run.is_undrawn => Some(run.seed.to_string()),
        (None, _) => None,
    }
}

fn placeholder_value(
    name: &str,
    job: &Job,
    run: &PlannedRun,
    context: &LaunchContext<'_>,
) -> Option<String> {
    match name {
        INPUTS if job.each.is_some() => return Some(context.inputs.join("\n")),
        INPUTS_DIR if job.each.is_some() => return Some(path_text(context.inputs_dir)),
        _ => {}
    }
    if let Some(value) = planned_value(name, job, run) {
        return Some(value);
    }
    Some(match name.split_once('.') {
        Some(("data", set)) => path_text(context.data.get(set)?),
        Some(("after", other)) if job.after.iter().any(|job| job == other) => {
            path_text(&context.after.join(other))
        }
        _ => match name {
            "cpus" => context.cpus.to_string(),
            "port" if job.has_port => context.port.to_string(),
            "gpus" => context.gpu_count.to_string(),
            "previous_out" if job.resume.is_some() => {
                path_text(context.previous_out.unwrap_or(context.out))
            }
            "out" => path_text(context.out),
            FROM => path_text(&context.after.join(run.parent.as_ref()?.link())),
            _ => return context.node.placeholder(name, job),
        },
    })
}

fn python_argv(
    verb: &str,
    function: &str,
    save_path: String,
    mut params: Params,
    run: &PlannedRun,
    context: &LaunchContext<'_>,
) -> Vec<String> {
    params.set("param_name", Value::Str(run.folder.clone()));
    params.set("project_path", Value::Str(path_text(context.project_path)));
    params.set("job_name", Value::Str(run.name.clone()));
    params.set("save_path", Value::Str(save_path));
    let json: Vec<char> = serde_json::json!(params).to_string().chars().collect();

    let mut argv = vec![path_text(context.python), path_text(context.shim), verb.to_owned()];
    argv.extend([function.to_owned(), path_text(context.attempt_dir)]);
    argv.extend(json.chunks(MAX_ARGUMENT_CHARS).map(String::from_iter));
    argv
}

fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
