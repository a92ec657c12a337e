//! Knows where installed libraries keep their caches, outside any folder that a job names.

use std::path::PathBuf;

use labq_core::provenance::References;

use crate::environment::Environment;
use crate::machine;

/// The libraries whose own folders hold only downloads, settings, and kernels that they compile
/// again when the source changes.
const HARMLESS: [&str; 21] = [
    "clip",
    "conda",
    "cupy",
    "ipython",
    "jax",
    "jupyter",
    "kaggle",
    "kagglehub",
    "keras",
    "matplotlib",
    "mlflow",
    "modelscope",
    "numba",
    "pip",
    "pixi",
    "python",
    "ray",
    "torch",
    "triton",
    "uv",
    "wandb",
];

/// What Hugging Face's `datasets` has computed with `map` and `from_generator`. It knows an imported
/// function only by its name, and so takes these even after that function has changed.
const COMPUTED_BY_DATASETS: [&str; 3] =
    ["*/*/*/*/cache-*.arrow", "*/*/*/cache-*.arrow", "generator/*/*/*.arrow"];

/// Returns patterns for the caches of the `installed` packages that a job uses. Each package is
/// given as `name==version`.
pub fn patterns(installed: &[String], job: &References, environment: &Environment) -> Vec<PathBuf> {
    let temporary = folder_in("TMPDIR", environment).unwrap_or_else(|| "/tmp".into());
    let names = installed.iter().filter_map(|package| package.split(['=', ' ']).next());
    let names = names.filter(|name| job.uses_package(name));
    let mut patterns = Vec::new();
    for name in names.map(|name| name.to_lowercase().replace('-', "_")) {
        if name == "datasets" {
            patterns.extend(computed_by_datasets(environment));
        } else if !HARMLESS.contains(&name.as_str()) {
            let hidden = machine::expand(&format!("~/.{name}"));
            patterns.extend([cache_home(environment).join(&name), temporary.join(&name), hidden]);
        }
    }
    patterns
}

/// Returns patterns for the files that Hugging Face's `datasets` has computed.
pub fn computed_by_datasets(environment: &Environment) -> [PathBuf; 3] {
    let home = folder_in("HF_HOME", environment);
    let home = home.unwrap_or_else(|| cache_home(environment).join("huggingface"));
    let folder =
        folder_in("HF_DATASETS_CACHE", environment).unwrap_or_else(|| home.join("datasets"));
    COMPUTED_BY_DATASETS.map(|it| folder.join(it))
}

fn cache_home(environment: &Environment) -> PathBuf {
    folder_in("XDG_CACHE_HOME", environment).unwrap_or_else(|| machine::expand("~/.cache"))
}

fn folder_in(variable: &str, environment: &Environment) -> Option<PathBuf> {
    environment.get(variable).map(|it| machine::expand(&it.to_string_lossy()))
}
