//! Turns a run into plain data: an argument list and variables.

use std::collections::BTreeMap;
use std::path::Path;

use crate::job::{Job, Program};
use crate::submission::PlannedRun;
use crate::value::Value;
use crate::{Refusal, shell, template};

/// Each is set to the run's number of cores. `MKL_NUM_THREADS` beats `OMP_NUM_THREADS` in torch,
/// and numexpr refuses a count above its maximum, so none can be left to follow another.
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

/// Linux takes no single argument over 128 KiB.
const ARGUMENT_CHARS: usize = 30_000;

/// What only the machine that runs an attempt knows.
#[derive(Debug, Clone, Copy)]
pub struct Setting<'a> {
    /// Counted over all of the run's submissions.
    pub attempt: u32,
    pub cpus: usize,
    /// The indexes of its cards. `None` leaves it those that its submitter sees.
    pub gpus: Option<&'a [u32]>,
    pub gpu_count: u32,
    pub out: &'a Path,
    /// For an attempt that resumes.
    pub previous_out: Option<&'a Path>,
    pub metrics: &'a Path,
    /// Where a Python job's Series are written.
    pub series: &'a Path,
    pub project_path: &'a Path,
    /// Has a folder for each job that this one comes after.
    pub after: &'a Path,
    pub data: &'a BTreeMap<String, std::path::PathBuf>,
    pub shell: &'a Path,
    pub python: &'a Path,
    pub shim: &'a Path,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Launch {
    pub argv: Vec<String>,
    /// Set on top of the submitter's environment.
    pub env: BTreeMap<String, String>,
}

/// Where a Ludwig job saves its files, relative to its working folder.
pub fn ludwig_save_path(package: &str, run: &PlannedRun) -> String {
    format!("{package}_runs/{}/{}/saves", run.folder, run.name)
}

/// Indexes, since many programs take the entries for numbers. CUDA's own order is fastest first,
/// and agrees with `nvidia-smi` only when told to.
pub fn gpu_variables(indexes: &[u32]) -> [(String, String); 2] {
    let list = indexes.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    [("CUDA_VISIBLE_DEVICES".into(), list), ("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into())]
}

/// Refuses a run whose command could not be put together, before it is queued.
pub fn check(job: &Job, run: &PlannedRun) -> Result<(), Refusal> {
    let (path, data) = (Path::new("/"), &BTreeMap::new());
    let setting = Setting {
        attempt: 1,
        cpus: 1,
        gpus: None,
        gpu_count: 0,
        out: path,
        previous_out: None,
        metrics: path,
        series: path,
        project_path: path,
        after: path,
        data,
        shell: path,
        python: path,
        shim: path,
    };
    if job.resume_program().is_some() {
        build(job, run, &Setting { previous_out: Some(path), ..setting })?;
    }
    let launch = build(job, run, &setting)?;
    if launch.argv.iter().chain(launch.env.values()).any(|text| text.contains('\0')) {
        return Err(Refusal::new(
            format!("the command of {} would hold a NUL character", run.id),
            "remove it: no program can receive one in an argument or a variable",
        ));
    }
    Ok(())
}

pub fn build(job: &Job, run: &PlannedRun, setting: &Setting<'_>) -> Result<Launch, Refusal> {
    let lookup = |name: &str| placeholder(name, job, run, setting);
    let mut env: BTreeMap<String, String> =
        THREAD_VARIABLES.iter().map(|name| (name.to_string(), setting.cpus.to_string())).collect();
    // Otherwise Python holds back its output, and `logs -f` shows nothing for hours.
    env.insert("PYTHONUNBUFFERED".into(), "1".into());
    env.extend(job.vars.iter().map(|(name, text)| (name.clone(), template::fill(text, lookup))));
    env.extend(setting.gpus.into_iter().flat_map(gpu_variables));
    env.extend([
        ("LABQ_RUN".into(), run.id.to_string()),
        ("LABQ_OUT".into(), text(setting.out)),
        ("LABQ_METRICS".into(), text(setting.metrics)),
        ("LABQ_SEED".into(), lookup("seed").unwrap_or_default()),
        ("LABQ_ATTEMPT".into(), setting.attempt.to_string()),
    ]);

    let mut script = |command: &str| {
        let script = shell::compile(command, lookup)?;
        env.extend(script.variables);
        Ok::<_, Refusal>(script.text)
    };
    let later = job.resume_program().filter(|_| setting.previous_out.is_some());
    let argv = match later.unwrap_or(&job.program) {
        Program::Shell(command) => match shell::plain_words(command, |name| lookup(name).is_some())
        {
            Some(words) => words.into_iter().map(|word| template::fill(word, lookup)).collect(),
            None => vec![text(setting.shell), "-c".into(), script(command)?],
        },
        Program::Arguments(words) => {
            let argument = |(position, word): (usize, &String)| {
                let is_script = shell::script_follows(&words[..position]);
                if is_script { script(word) } else { Ok(template::fill(word, lookup)) }
            };
            words.iter().enumerate().map(argument).collect::<Result<_, _>>()?
        }
        Program::Python(function) => python_call("call", function, text(setting.out), run, setting),
        Program::Ludwig(package) => {
            let (function, save_path) =
                (format!("{package}.job:main"), ludwig_save_path(package, run));
            python_call("call-ludwig", &function, save_path, run, setting)
        }
    };
    Ok(Launch { argv, env })
}

/// The job's `checkpoint`, relative to the working folder unless it is absolute.
pub fn checkpoint(job: &Job, run: &PlannedRun, setting: &Setting<'_>) -> Option<String> {
    let written = job.resume.as_ref()?.checkpoint.as_ref()?;
    Some(template::fill(written, |name| placeholder(name, job, run, setting)))
}

/// The command with the values that are known before it starts. For reading, not for a shell.
pub fn preview(job: &Job, run: &PlannedRun) -> String {
    let fill = |text: &str| template::fill(text, |name| planned_value(name, job, run));
    match &job.program {
        Program::Shell(command) => fill(command),
        Program::Arguments(words) => words.iter().map(|w| fill(w)).collect::<Vec<_>>().join(" "),
        Program::Python(function) => format!("{function}({})", run.params),
        Program::Ludwig(package) => format!("{package}.job:main({})", run.params),
    }
}

fn planned_value(name: &str, job: &Job, run: &PlannedRun) -> Option<String> {
    match (run.params.get(name), name) {
        (Some(value), _) => {
            let usual = value.to_string();
            let typed = job.spellings.get(name).and_then(|spellings| spellings.get(&usual));
            Some(typed.cloned().unwrap_or(usual))
        }
        (None, "rep") => Some(run.id.rep.to_string()),
        (None, "seed") => Some(run.seed.to_string()),
        (None, _) => None,
    }
}

fn placeholder(name: &str, job: &Job, run: &PlannedRun, setting: &Setting<'_>) -> Option<String> {
    if let Some(value) = planned_value(name, job, run) {
        return Some(value);
    }
    Some(match name.split_once('.') {
        Some(("data", set)) => text(setting.data.get(set)?),
        Some(("after", other)) if job.after.iter().any(|job| job == other) => {
            text(&setting.after.join(other))
        }
        _ => match name {
            "cpus" => setting.cpus.to_string(),
            "gpus" => setting.gpu_count.to_string(),
            "previous_out" if job.resume.is_some() => {
                text(setting.previous_out.unwrap_or(setting.out))
            }
            "out" => text(setting.out),
            _ => return None,
        },
    })
}

fn python_call(
    verb: &str,
    function: &str,
    save_path: String,
    run: &PlannedRun,
    setting: &Setting<'_>,
) -> Vec<String> {
    let mut params = run.params.clone();
    params.set("param_name", Value::Str(run.folder.clone()));
    params.set("project_path", Value::Str(text(setting.project_path)));
    params.set("job_name", Value::Str(run.name.clone()));
    params.set("save_path", Value::Str(save_path));
    let json: Vec<char> = serde_json::json!(params).to_string().chars().collect();

    let mut argv = vec![text(setting.python), text(setting.shim), verb.to_owned()];
    argv.extend([function.to_owned(), text(setting.series)]);
    argv.extend(json.chunks(ARGUMENT_CHARS).map(String::from_iter));
    argv
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
