//! Pulling or building a container's image, and finding out how it starts on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use labq_core::UserError;
use labq_core::container::{Container, Engine, Image};
use labq_core::container_run::ContainerRun;
use labq_core::encoding::decode;
use labq_core::job::Job;
use labq_core::launch::{self, Launch};
use labq_core::text::printable;
use labq_store::files::{self};
use labq_store::transfer::Stamp;
use labq_store::{Error, Result};

use super::Provisioner;
use super::logged_command::LoggedCommand;
use crate::environment::Environment;
use crate::{activation, machine, python, subprocess, sys};

/// An image may have to be unpacked first.
const PATIENCE: Duration = Duration::from_secs(1800);

/// Without `--no-eval`, Apptainer runs the values of variables as shell code. The others stand in
/// for what a machine lacks: a set-uid helper, and FUSE.
const APPTAINER_FLAGS: [&[&str]; 4] = [
    &["--no-eval"],
    &["--no-eval", "--userns"],
    &["--no-eval", "--unsquash"],
    &["--no-eval", "--userns", "--unsquash"],
];

const PROBE: &str = r#"
echo "labq-shell $(command -v bash || command -v sh)"
python=$(command -v python3 || command -v python) || exit 0
echo "labq-python $python"
"$python" -c "$0" || true
"#;

#[derive(Debug)]
enum Source {
    /// A file or a folder that Apptainer runs as it is.
    Ready(PathBuf),
    /// As `docker save` writes it.
    Archive(PathBuf),
    Registry(String),
    /// A Dockerfile or an Apptainer definition, relative to the project.
    Recipe(PathBuf),
}

impl Source {
    fn suits(&self, engine: Engine) -> bool {
        match self {
            Self::Ready(_) => !engine.has_store(),
            Self::Archive(_) => true,
            Self::Registry(name) => {
                !engine.has_store() || name.starts_with("docker://") || !name.contains("://")
            }
            Self::Recipe(file) => {
                engine.has_store() != file.extension().is_some_and(|end| end == "def")
            }
        }
    }
}

struct Getter<'a> {
    provider: &'a Provisioner<'a>,
    engine: Engine,
    environment: &'a Environment,
    /// Named after what the image is made from.
    record: PathBuf,
}

impl Provisioner<'_> {
    pub(super) fn image(
        &self,
        job: &Job,
        container: &Container,
        environment: &Environment,
    ) -> Result<Image> {
        let source = self.source(container, environment)?;
        let suitable = || Engine::ALL.into_iter().filter(|&engine| source.suits(engine));
        let is_here = |engine: &Engine| activation::find(environment, engine.program()).is_some();
        let engine = suitable()
            .filter(is_here)
            .find(|&e| container.engine.is_none_or(|named| named == e))
            .ok_or_else(|| {
                let names: Vec<&str> = suitable().map(Engine::program).collect();
                let message = match container.engine {
                    Some(named) if source.suits(named) => {
                        format!("there is no {} for the container of {}", named.program(), job.name)
                    }
                    _ => format!("the container of {} needs {}", job.name, names.join(" or ")),
                };
                UserError::new(
                    message,
                    "load the engine with `modules`, or name another `image` or \
                     `engine` under [env.on.TARGET]",
                )
            })?;
        let key =
            labq_core::short_hash(format!("{engine:?} {source:?} {}", self.version_of(&source)?));
        let getter = Getter {
            provider: self,
            engine,
            environment,
            record: self.local_dir.images().join(format!("{key}.json")),
        };
        if let Some(known) =
            files::real_fs().read_json(&getter.record).ok().filter(|image| getter.still_has(image))
        {
            return Ok(known);
        }
        let image = getter.get(&source)?;
        files::real_fs().replace_json(&getter.record, &image)?;
        Ok(image)
    }

    fn source(&self, container: &Container, environment: &Environment) -> Result<Source> {
        let Some(written) = &container.image else {
            return Ok(Source::Recipe(container.dockerfile.clone().unwrap_or_default().into()));
        };
        let name = launch::fill_data(written, &self.request.data);
        let is_path = name.starts_with(['/', '.', '~', '$'])
            || [".sif", ".tar", ".tar.gz"].iter().any(|end| name.ends_with(end));
        if !is_path || name.contains("://") {
            return Ok(Source::Registry(name));
        }
        let path = machine::expand_in(&name, &self.request.project, environment)?;
        let stored = self.snapshot().map(|code| code.join(&name)).filter(|path| path.exists());
        let path = Some(path.clone()).filter(|path| path.exists()).or(stored).ok_or_else(|| {
            let help =
                "correct `image`; labq sends one that is a data set, as in image = \"{data.NAME}\"";
            UserError::new(format!("there is no image {}", path.display()), help)
        })?;
        Ok(if name.ends_with(".tar") || name.ends_with(".tar.gz") {
            Source::Archive(path)
        } else {
            Source::Ready(path)
        })
    }

    fn version_of(&self, source: &Source) -> Result<String> {
        Ok(match source {
            Source::Ready(path) | Source::Archive(path) => {
                format!("{:?}", Stamp::of(&fs_err::metadata(path)?))
            }
            Source::Registry(_) => String::new(),
            Source::Recipe(file) => {
                let text = decode(&self.read("dockerfile", file)?).text.into_owned();
                // The engine's own cache then decides what has to be done again.
                let reads_code = ["COPY", "ADD", "%FILES", "--MOUNT"]
                    .iter()
                    .any(|word| text.to_uppercase().contains(word));
                let code =
                    || self.request.code.snapshot.clone().unwrap_or_else(files::unique_token);
                format!("{text} {:?}", reads_code.then(code))
            }
        })
    }
}

impl Getter<'_> {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.environment.command(self.engine.program());
        command.args(arguments).current_dir(&self.provider.work);
        command
    }

    fn id_of(&self, name: &str) -> Option<String> {
        let asked = subprocess::ask_apart(
            self.command(&["image", "inspect", "--format={{.Id}}", name]),
            PATIENCE,
        );
        asked.ok().filter(|(status, ..)| status.success()).map(|(_, id, _)| id.trim().to_owned())
    }

    fn still_has(&self, image: &Image) -> bool {
        match self.engine.has_store() {
            true => {
                self.id_of(&image.reference).is_some()
                    && image.archive.as_ref().is_none_or(|file| file.exists())
            }
            false => Path::new(&image.reference).exists(),
        }
    }

    fn get(&self, source: &Source) -> Result<Image> {
        let (verb, name) = match source {
            Source::Ready(path) => ("Trying", path.display().to_string()),
            Source::Archive(path) => ("Loading", path.display().to_string()),
            Source::Registry(name) => ("Pulling", name.clone()),
            Source::Recipe(file) => ("Building", file.display().to_string()),
        };
        (self.provider.say)(&format!("{verb} the image {name} with {}", self.engine.program()));
        let what = format!("{} the image {name}", verb.to_lowercase());
        let command = LoggedCommand::begin(
            what,
            "correct the `container` in [env]",
            self.record.with_extension("log"),
        )?;
        let reference = match self.engine.has_store() {
            true => self.put_in_store(source, &command)?,
            false => self.as_file(source, &command)?.to_string_lossy().into_owned(),
        };
        let mut image = self.probe(reference)?;
        // Each node has a store of its own, and may have no network.
        if self.engine.has_store() && self.provider.request.is_cluster {
            let archive = self
                .record
                .with_file_name(format!("{}.tar", labq_core::short_hash(&image.reference)));
            make(&archive, |draft| {
                command.run(self.command(&["save", "--output"]).arg(draft).arg(&image.reference))
            })?;
            image.archive = Some(archive);
        }
        Ok(image)
    }

    fn as_file(&self, source: &Source, command: &LoggedCommand) -> Result<PathBuf> {
        let (verb, from) = match source {
            Source::Ready(path) => return Ok(path.clone()),
            Source::Archive(path) => ("pull", format!("docker-archive:{}", path.display())),
            Source::Registry(name) if name.contains("://") => ("pull", name.clone()),
            Source::Registry(name) => ("pull", format!("docker://{name}")),
            Source::Recipe(file) => ("build", file.display().to_string()),
        };
        let file = self.record.with_extension("sif");
        make(&file, |draft| command.run(self.command(&[verb]).arg(draft).arg(from)))?;
        Ok(file)
    }

    /// Gives its id, which stays the same when its tag is moved.
    fn put_in_store(&self, source: &Source, command: &LoggedCommand) -> Result<String> {
        let name = match source {
            Source::Registry(name) => {
                let name = name.trim_start_matches("docker://");
                if self.id_of(name).is_none() {
                    command.run(&mut self.command(&["pull", &with_registry(name)]))?;
                }
                name.to_owned()
            }
            Source::Recipe(file) => {
                let tag = format!("labq-{}", self.record.file_stem().unwrap_or_default().display());
                command.run(
                    self.command(&["build", "--network=host", "--tag", &tag, "--file"])
                        .arg(file)
                        .arg("."),
                )?;
                tag
            }
            Source::Ready(path) | Source::Archive(path) => {
                command.run(self.command(&["load", "--input"]).arg(path))?;
                let said =
                    decode(&fs_err::read(self.record.with_extension("log"))?).text.into_owned();
                let loaded = said.lines().rfind(|line| line.starts_with("Loaded image"));
                loaded.and_then(|line| line.rsplit(' ').next()).unwrap_or_default().to_owned()
            }
        };
        self.id_of(&name).ok_or_else(|| {
            let program = self.engine.program();
            UserError::new(
                format!("{program} does not list the image that it has got"),
                format!("see `{program} images`"),
            )
            .into()
        })
    }

    /// Starts it, so that what keeps it from starting shows once and not in every run.
    fn probe(&self, reference: String) -> Result<Image> {
        let mut image = Image {
            engine: self.engine,
            reference,
            flags: Vec::new(),
            archive: None,
            shell: "/bin/sh".into(),
            python: None,
            packages: Vec::new(),
        };
        let mut complaint = None;
        let choices: &[&[&str]] = if self.engine.has_store() { &[&[]] } else { &APPTAINER_FLAGS };
        for flags in choices {
            image.flags = flags.iter().map(|&flag| flag.to_owned()).collect();
            let user = (sys::user_id(), rustix::process::getegid().as_raw());
            let stay = ContainerRun {
                name: format!("labq-probe-{}", files::unique_token()),
                cwd: "/".into(),
                user,
                ..ContainerRun::default()
            };
            let argv = ["sh", "-c", PROBE, python::LIST_PACKAGES].map(str::to_owned).to_vec();
            let launch = image.wrap(Launch { argv, env: Default::default() }, &stay)?;
            let mut command = self.command(&[]);
            command.args(launch.argv.iter().skip(1)).envs(launch.env);
            let (status, said, errors) = subprocess::ask_apart(command, PATIENCE)?;
            let found = |mark: &str| {
                said.lines().find_map(|line| line.strip_prefix(mark)).map(PathBuf::from)
            };
            if let Some(shell) = found("labq-shell ").filter(|_| status.success()) {
                return Ok(Image {
                    shell,
                    python: found("labq-python "),
                    packages: python::read_packages(&said),
                    ..image
                });
            }
            complaint.get_or_insert(errors);
        }
        let (program, complaint) = (self.engine.program(), complaint.unwrap_or_default());
        let lines: String =
            complaint.lines().take(10).map(|line| format!("\n  | {}", printable(line))).collect();
        let help = match complaint.contains("--no-eval") {
            true => {
                "load Apptainer 1.1 or Singularity 3.10, or a later one, with `modules`".to_owned()
            }
            false => {
                format!("check that the image has `sh`, and that {program} works for you there")
            }
        };
        Err(Error::Unavailable(UserError::new(
            format!("{program} cannot start the image:{lines}"),
            help,
        )))
    }
}

/// Writes a file under another name, unless it is there.
fn make(file: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if !file.exists() {
        let draft = files::real_fs().scratch_name_in(files::parent(file));
        write(draft.path())?;
        files::sync(draft.path())?;
        fs_err::rename(draft.path(), file)?;
    }
    Ok(())
}

/// Podman would ask which registry a short name means. Docker and Apptainer take Docker Hub.
fn with_registry(name: &str) -> String {
    match name.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => name.to_owned(),
        _ => format!("docker.io/{name}"),
    }
}
