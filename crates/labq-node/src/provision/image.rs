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
use labq_store::files;
use labq_store::transfer::Stamp;
use labq_store::{Error, Result};

use super::Provisioner;
use super::logged_command::LoggedCommand;
use crate::environment::Environment;
use crate::{activation, machine, python, subprocess, sys};

/// The time limit of an engine's command. An image may have to be unpacked first.
const TIMEOUT: Duration = Duration::from_secs(1800);

/// The sets of flags to try, in order. Without `--no-eval`, Apptainer runs the values of variables
/// as shell code. The other flags stand in for what a machine lacks: a set-uid helper, and FUSE.
const APPTAINER_FLAGS: [&[&str]; 4] = [
    &["--no-eval"],
    &["--no-eval", "--userns"],
    &["--no-eval", "--unsquash"],
    &["--no-eval", "--userns", "--unsquash"],
];

/// Shell code that prints an image's shell, its Python and that Python's packages.
const PROBE: &str = r#"
echo "labq-shell $(command -v bash || command -v sh)"
python=$(command -v python3 || command -v python) || exit 0
echo "labq-python $python"
"$python" -c "$0" || true
"#;

/// Where an image comes from.
#[derive(Debug)]
enum Source {
    /// A file or a folder that Apptainer runs as it is.
    Ready(PathBuf),
    /// An archive as `docker save` writes it.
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

/// Gets one image with one container engine.
struct ImageFetcher<'a> {
    provisioner: &'a Provisioner<'a>,
    engine: Engine,
    environment: &'a Environment,
    /// The file that describes the image. It is named after what the image is made from.
    record: PathBuf,
}

impl Provisioner<'_> {
    /// Returns a job's image, and pulls, loads or builds it if this machine lacks it.
    pub(super) fn ensure_image(
        &self,
        job: &Job,
        container: &Container,
        environment: &Environment,
    ) -> Result<Image> {
        let source = self.source(container, environment)?;
        let suitable = || Engine::ALL.into_iter().filter(|&engine| source.suits(engine));
        let is_installed =
            |engine: &Engine| activation::find(environment, engine.program()).is_some();
        let engine = suitable()
            .filter(is_installed)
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
        let fetcher = ImageFetcher {
            provisioner: self,
            engine,
            environment,
            record: self.local_dir.images().join(format!("{key}.json")),
        };
        if let Some(known) = files::real_fs()
            .read_json(&fetcher.record)
            .ok()
            .filter(|image| fetcher.still_has(image))
        {
            return Ok(known);
        }
        let image = fetcher.fetch(&source)?;
        files::real_fs().replace_json(&fetcher.record, &image)?;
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

    /// Returns a text that changes whenever the image has to be made again.
    fn version_of(&self, source: &Source) -> Result<String> {
        Ok(match source {
            Source::Ready(path) | Source::Archive(path) => {
                format!("{:?}", Stamp::of(&fs_err::metadata(path)?))
            }
            Source::Registry(_) => String::new(),
            Source::Recipe(file) => {
                let text = decode(&self.read("dockerfile", file)?).text.into_owned();
                // A recipe that reads the code is built for each snapshot. The engine's own cache
                // then decides what has to be done again.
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

impl ImageFetcher<'_> {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.environment.command(self.engine.program());
        command.args(arguments).current_dir(&self.provisioner.work);
        command
    }

    /// Returns the id of an image in the engine's store, or `None` if it is not there.
    fn id_of(&self, name: &str) -> Option<String> {
        let answer = subprocess::run_capturing(
            self.command(&["image", "inspect", "--format={{.Id}}", name]),
            TIMEOUT,
        );
        answer.ok().filter(|(status, ..)| status.success()).map(|(_, id, _)| id.trim().to_owned())
    }

    fn still_has(&self, image: &Image) -> bool {
        if self.engine.has_store() {
            self.id_of(&image.reference).is_some()
                && image.archive.as_ref().is_none_or(|file| file.exists())
        } else {
            Path::new(&image.reference).exists()
        }
    }

    /// Pulls, loads or builds the image, and checks that it starts.
    fn fetch(&self, source: &Source) -> Result<Image> {
        let (verb, name) = match source {
            Source::Ready(path) => ("Trying", path.display().to_string()),
            Source::Archive(path) => ("Loading", path.display().to_string()),
            Source::Registry(name) => ("Pulling", name.clone()),
            Source::Recipe(file) => ("Building", file.display().to_string()),
        };
        (self.provisioner.say)(&format!("{verb} the image {name} with {}", self.engine.program()));
        let what = format!("{} the image {name}", verb.to_lowercase());
        let command = LoggedCommand::begin(
            what,
            "correct the `container` in [env]",
            self.record.with_extension("log"),
        )?;
        let reference = if self.engine.has_store() {
            self.put_in_store(source, &command)?
        } else {
            self.ensure_file(source, &command)?.to_string_lossy().into_owned()
        };
        let mut image = self.probe(reference)?;
        // Each node has an image store of its own, and may have no network.
        if self.engine.has_store() && self.provisioner.request.is_cluster {
            let archive = self
                .record
                .with_file_name(format!("{}.tar", labq_core::short_hash(&image.reference)));
            write_if_missing(&archive, |draft| {
                command.run(self.command(&["save", "--output"]).arg(draft).arg(&image.reference))
            })?;
            image.archive = Some(archive);
        }
        Ok(image)
    }

    /// Returns the image as a file for Apptainer, and pulls or builds that if necessary.
    fn ensure_file(&self, source: &Source, command: &LoggedCommand) -> Result<PathBuf> {
        let (verb, from) = match source {
            Source::Ready(path) => return Ok(path.clone()),
            Source::Archive(path) => ("pull", format!("docker-archive:{}", path.display())),
            Source::Registry(name) if name.contains("://") => ("pull", name.clone()),
            Source::Registry(name) => ("pull", format!("docker://{name}")),
            Source::Recipe(file) => ("build", file.display().to_string()),
        };
        let file = self.record.with_extension("sif");
        write_if_missing(&file, |draft| command.run(self.command(&[verb]).arg(draft).arg(from)))?;
        Ok(file)
    }

    /// Puts the image into the engine's store. Returns its id, which stays the same when its tag is
    /// moved.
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
                let output =
                    decode(&fs_err::read(self.record.with_extension("log"))?).text.into_owned();
                let loaded = output.lines().rfind(|line| line.starts_with("Loaded image"));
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

    /// Starts the image, so that what keeps it from starting shows once and not in every run.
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
        let mut first_errors = None;
        let choices: &[&[&str]] = if self.engine.has_store() { &[&[]] } else { &APPTAINER_FLAGS };
        for flags in choices {
            image.flags = flags.iter().map(|&flag| flag.to_owned()).collect();
            let user = (sys::user_id(), rustix::process::getegid().as_raw());
            let container_run = ContainerRun {
                name: format!("labq-probe-{}", files::unique_token()),
                cwd: "/".into(),
                user,
                ..ContainerRun::default()
            };
            let argv = ["sh", "-c", PROBE, python::LIST_PACKAGES].map(str::to_owned).to_vec();
            let launch = image.wrap(Launch { argv, env: Default::default() }, &container_run)?;
            let mut command = self.command(&[]);
            command.args(launch.argv.iter().skip(1)).envs(launch.env);
            let (status, output, errors) = subprocess::run_capturing(command, TIMEOUT)?;
            let found = |mark: &str| {
                output.lines().find_map(|line| line.strip_prefix(mark)).map(PathBuf::from)
            };
            if status.success()
                && let Some(shell) = found("labq-shell ")
            {
                return Ok(Image {
                    shell,
                    python: found("labq-python "),
                    packages: python::read_packages(&output),
                    ..image
                });
            }
            first_errors.get_or_insert(errors);
        }
        let program = self.engine.program();
        let first_errors = first_errors.unwrap_or_default();
        let lines: String = first_errors
            .lines()
            .take(10)
            .map(|line| format!("\n  | {}", printable(line)))
            .collect();
        let help = if first_errors.contains("--no-eval") {
            "load Apptainer 1.1 or Singularity 3.10, or a later one, with `modules`".to_owned()
        } else {
            format!("check that the image has `sh`, and that {program} works for you there")
        };
        Err(Error::Unavailable(UserError::new(
            format!("{program} cannot start the image:{lines}"),
            help,
        )))
    }
}

/// Writes a file under a temporary name and then renames it, unless the file exists.
fn write_if_missing(file: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if !file.exists() {
        let draft = files::real_fs().scratch_name_in(files::parent(file));
        write(draft.path())?;
        files::sync(draft.path())?;
        fs_err::rename(draft.path(), file)?;
    }
    Ok(())
}

/// Adds Docker Hub to a name that has no registry. Podman would ask which registry a short name
/// means, while Docker and Apptainer take Docker Hub.
fn with_registry(name: &str) -> String {
    match name.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => name.to_owned(),
        _ => format!("docker.io/{name}"),
    }
}
