//! Works out the command, the variables and the container of one start, and puts them in its record.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::env::Vars;
use labq_core::inputs::INPUTS_DIR;
use labq_core::job::Program;
use labq_core::launch::{self, LaunchContext};
use labq_core::provenance::Fingerprints;
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::attempt::Record;
use labq_store::{FORMAT, Result, files, ledger};

use super::container_exit;
use super::execution::Execution;
use super::job_context::JobContext;
use super::run_resources::RunResources;
use crate::job_env::SpawnOptions;
use crate::private_env::Start;
use crate::{VERSION, allocation, command_paths, hidden_cores, processes, python, sys, work_files};

impl Execution<'_> {
    /// Prepares a start of the program on `inputs`, and returns its record. For a run that resumes,
    /// it also notes the state of the run's files.
    pub fn prepare_record(&mut self, inputs: &[String]) -> Result<Record> {
        let RunResources { cores, gpus, slurm_share, .. } = self.resources;
        let work = self.folders.work.clone();
        let Attempt { job, run, folder, host_submission, overall, .. } = self.attempt;
        let HostSubmission { store, number, submission, host_setup, local_dir, .. } =
            host_submission;
        let JobContext { job_env, resolved_data, shell, python_package, .. } = &*self.job_context;
        let shim = if job.calls_python() { python::shim(local_dir)? } else { PathBuf::new() };
        // On a shared host, a run sees only the GPUs that it has leased. Slurm names them itself.
        let is_confined =
            slurm_share.is_none() && (host_setup.is_some() || job.gpu.count.is_some());
        let python = job_env.python.as_ref().or(submission.python.as_ref());
        let after = self.after.clone().unwrap_or_else(|| ledger::after_folder(local_dir, *number));
        let node = self.place();
        let context = LaunchContext {
            attempt: *overall,
            cpus: self.resources.cpus() as usize,
            gpus: is_confined.then_some(gpus),
            gpu_count: job.gpu.count.unwrap_or(gpus.len() as u32),
            port: self.port,
            master_port: self.master_port(),
            node,
            out: &self.folders.out,
            previous_out: self.folders.previous_out.as_deref(),
            metrics: &folder.metrics(),
            attempt_dir: folder.path(),
            project_path: host_setup.as_ref().map_or(store.root(), |setup| &setup.project),
            after: &after,
            data: &resolved_data.locations,
            inputs,
            inputs_dir: &self.inputs_dir,
            shell,
            python: python.map_or("python3".as_ref(), PathBuf::as_path),
            shim: &shim,
        };
        let mut launch = launch::build(job, run, &context)?;
        let checkpoint = launch::checkpoint(job, run, &context);
        launch.argv = command_paths::with_copied_scripts(launch.argv, &submission.code, &work);
        let cwd: PathBuf = work.join(&job.directory).components().collect();
        self.environments.prepare(&Start {
            argv: &launch.argv,
            base: &job_env.environment,
            env: &launch.env,
            project: &submission.root,
            work: &work,
            links: &submission.code.links,
            cwd: &cwd,
            has_own_packages: job.env.packages.is_some(),
            is_in_container: job_env.built_env.image.is_some(),
        })?;
        if let Some(exit_file) = self.exit_file() {
            launch.argv = container_exit::wrap(launch.argv, shell, &exit_file);
        }
        if let Some(resume_dir) = self.attempt.resume_dir()
            && self.part.is_none()
        {
            resume_dir.note_baseline(checkpoint.map(|path| cwd.join(path)))?;
        }
        let mut options = self.spawn_options(&cwd, inputs);
        let library = if job.hide_cores { Some(hidden_cores::library(local_dir)?) } else { None };
        if let Some(library) = &library {
            options.folders.push(files::parent(library).to_owned());
        }
        let launch = job_env.apply_to_launch(launch, &options, |env| {
            self.complete_env(env);
            if let Some(folder) = python_package {
                python::make_importable(env, folder);
            }
            if let Some(library) = &library {
                hidden_cores::preload(library, self.resources.cpus(), env);
            }
        })?;
        Ok(Record {
            format: FORMAT,
            id: run.id.clone(),
            name: run.name.clone(),
            params: run.params.clone(),
            seed: run.seed,
            parent: run.parent.clone(),
            attempt: *overall,
            argv: launch.argv,
            env: launch.env,
            cwd,
            work,
            folder: folder.path().to_owned(),
            save_path: work_files::ludwig_folder(self.attempt),
            project: submission.root.clone(),
            code: submission.code.abridged(),
            command_id: job.command_id(),
            fingerprints: Fingerprints {
                begun_with: self.attempt.begun_with.cloned(),
                ..self.attempt.fingerprints.clone()
            },
            target: submission.owner.target.clone(),
            host: self.resources.host(self.attempt).to_owned(),
            slurm_job: slurm_share.as_ref().map(|share| share.slurm_job.clone()),
            user: submission.user.clone(),
            cores: cores.to_vec(),
            gpus: gpus.to_vec(),
            activation: job.env.activation_script(),
            packages: self.job_context.known_packages(),
            package_folders: self.job_context.package_folders(),
            container: job_env.containment(&options),
            inputs: inputs.to_vec(),
            inputs_dir: (job.each.is_some() && job.mentions(INPUTS_DIR))
                .then(|| self.inputs_dir.clone()),
            data_paths: resolved_data.locations.clone(),
            after_path: self.after.clone(),
            labq_version: VERSION.to_owned(),
            started: Timestamp::now(),
            ended: None,
            exit: None,
            saved_files: None,
        })
    }

    /// Adds the variables that depend on the submission and on this supervisor.
    fn complete_env(&self, env: &mut Vars) {
        let HostSubmission { submission, host_setup, .. } = self.attempt.host_submission;
        if let (Some(host_setup), Program::Ludwig(_)) = (host_setup, &self.attempt.job.program) {
            python::make_importable(env, &host_setup.project);
        }
        python::redirect_imports(env, &submission.code.import_roots, &self.folders.work);
        // `{out}` and linked folders lie in the live project, whose repository git must not find.
        if submission.code.snapshot.is_some() {
            let roots = [self.attempt.host_submission.store.root(), &submission.root];
            let ceilings = roots.map(Path::to_string_lossy).join(":");
            env.entry("GIT_CEILING_DIRECTORIES".to_owned()).or_insert(ceilings);
        }
        let is_offline = submission.cluster().is_some_and(|cluster| cluster.is_offline);
        if is_offline && !self.job_context.job_env.environment.has("WANDB_MODE") {
            env.entry("WANDB_MODE".to_owned()).or_insert_with(|| "offline".to_owned());
        }
        // A container loses the tag that other processes inherit.
        if self.job_context.job_env.built_env.image.is_some() {
            env.insert(sys::TAG_VARIABLE.to_owned(), processes::tag(self.supervisor).to_string());
        }
    }

    /// Returns where the program starts and, for a container, its name, mounts, GPUs and cores.
    fn spawn_options(&self, cwd: &Path, inputs: &[String]) -> SpawnOptions {
        let mut options = SpawnOptions {
            work: self.folders.work.clone(),
            cwd: cwd.to_owned(),
            ..SpawnOptions::default()
        };
        if self.job_context.job_env.built_env.image.is_none() {
            return options;
        }
        let HostSubmission { store, local_dir, work, submission, .. } =
            self.attempt.host_submission;
        options.name = format!("labq-{}", files::unique_token());
        options.folders =
            vec![store.root().into(), store.runs(), local_dir.root().into(), work.clone()];
        options.folders.extend(submission.data.values().cloned());
        options.folders.extend(submission.code.links.iter().map(|link| submission.root.join(link)));
        let real = inputs
            .iter()
            .flat_map(|input| Path::new(input).canonicalize().into_iter().chain([input.into()]));
        options.folders.extend(real.map(|input| files::parent(&input).to_owned()));
        options.gpus = self.resources.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        options.cores.clone_from(&self.resources.cores);
        // GPUs that labq has not leased are named by Slurm, or by the user.
        let is_unleased = submission.remote.is_none() && self.attempt.job.gpu.count.is_none();
        if options.gpus.is_empty() && (self.resources.slurm_share.is_some() || is_unleased) {
            let listed = self
                .job_context
                .job_env
                .environment
                .pick(&["CUDA_VISIBLE_DEVICES"])
                .into_values()
                .collect::<String>();
            options.gpus = allocation::gpu_uuids(&listed);
        }
        options
    }
}
