//! A job's `setup`, which runs until it has once succeeded.

use std::os::unix::fs::MetadataExt;

use fs_err as fs;
use labq_core::env::BuiltEnv;
use labq_core::job::{Job, Program};
use labq_core::launch;
use labq_core::template;
use labq_store::{Result, Store, dataset, files};

use super::logged_command::LoggedCommand;
use super::{ProvisionRequest, Provisioner};
use crate::job_env::SpawnOptions;
use crate::{command_paths, private_env, python};

impl Provisioner<'_> {
    /// Runs a job's `setup`, unless a marker in the store shows that it has succeeded.
    pub(super) fn run_setup(
        &self,
        job: &Job,
        program: &Program,
        built_env: &BuiltEnv,
    ) -> Result<()> {
        let ProvisionRequest { store, local_dir, data, code, .. } = self.request;
        let key = self.setup_key(job, program, built_env);
        let marker = Store::unchecked_at(store).state().join("setups").join(&key);
        if files::real_fs().exists_now(&marker) {
            return Ok(());
        }
        (self.say)(&format!("Running the setup of {}", job.name));
        let job_env = self.job_env(job, built_env)?;
        let options = SpawnOptions {
            name: format!("labq-setup-{}", files::unique_token()),
            work: self.work.clone(),
            cwd: self.work.clone(),
            folders: vec![local_dir.clone(), store.clone()],
            ..SpawnOptions::default()
        };
        let report = marker.with_extension(format!("failed-{}", files::unique_token()));
        let mut launch = launch::setup(job, program, data, &job_env.shell(), &report)?;
        launch.argv = command_paths::with_copied_scripts(launch.argv, code, &self.work);
        let launch = job_env.apply_to_launch(launch, &options, |env| {
            python::redirect_imports(env, &code.import_roots, &self.work)
        })?;
        let logged = LoggedCommand::begin(
            format!("the setup of {}", job.name),
            "correct the job's `setup`",
            marker.with_extension("log"),
        )?;
        let mut command = job_env.command(&launch.argv, &launch.env);
        command.current_dir(&self.work);
        // A setup may install into the environment on purpose, but `uv run` does so unasked.
        let uv_environment = self.work.with_file_name("uv-environment");
        if code.snapshot.is_some()
            && private_env::uv_would_change(&code.links, &job_env.environment)
        {
            command.env(private_env::UV_ENVIRONMENT, uv_environment);
        }
        if job.strict {
            logged.run_strictly(&mut command, &report, data.values().cloned().collect())?;
        } else {
            logged.run(&mut command)?;
        }
        self.take_inventory(built_env.venv.as_deref())?;
        Ok(fs::write(marker, "")?)
    }

    /// Returns the name of the marker. It changes with the command, its environment and the
    /// project's files that it names, and when a writable folder that it is told of has been
    /// deleted.
    fn setup_key(&self, job: &Job, program: &Program, built_env: &BuiltEnv) -> String {
        let ProvisionRequest { data, datasets, store, local_dir, .. } = self.request;
        let texts = program.words();
        let mut parts: Vec<String> =
            texts.iter().map(|text| launch::fill_data(text, data)).collect();
        // Hosts that share a drive each build their own environment, and run the setup once between
        // them.
        let built =
            if store == local_dir || self.request.is_local { Some(built_env) } else { None };
        let described = serde_json::json!([launch::fixed_vars(job, data), job.env, built]);
        parts.push(described.to_string());

        let code = self.snapshot().unwrap_or_else(|| self.work.clone());
        let script_paths = &self.request.code.scripts;
        let words =
            program.rough_words().map(|word| script_paths.get(word).map_or(word, String::as_str));
        let scripts = words.filter(|word| !word.starts_with('/')).map(|word| code.join(word));
        parts.extend(
            scripts.filter(|path| path.is_file()).filter_map(|path| dataset::hash(&path).ok()?),
        );

        let templates = texts.iter().chain(job.all_vars().map(|(_, text)| text));
        let named = templates
            .flat_map(|text| template::names(text))
            .filter_map(|name| name.strip_prefix("data."));
        let folders = named
            .filter(|name| datasets.get(*name).is_some_and(|set| set.writable))
            .filter_map(|name| data.get(name)?.metadata().ok());
        parts.extend(folders.map(|folder| format!("{} {:?}", folder.ino(), folder.created().ok())));
        labq_core::short_hash(parts.join("\0"))
    }
}
