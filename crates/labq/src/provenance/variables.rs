//! Takes the fingerprints of the shell's variables that a job reads.

use labq_core::job::Job;
use labq_core::provenance::{References, SettingFingerprints};
use labq_core::short_hash;
use labq_node::environment::Environment;
use labq_node::home::Home;

use crate::failure::Result;

/// Returns a hash for each variable that runs would inherit from this process and read, and an
/// empty text for one that is not set.
///
/// Any variable may hold a password. So the hashes have a key, which is not in the project.
pub fn variable_fingerprints(job: &Job, references: &References) -> Result<SettingFingerprints> {
    let environment = Environment::own();
    let mut key = None;
    let mut fingerprints = SettingFingerprints::new();
    for name in &references.variables {
        let is_configured =
            job.all_vars().any(|(own, _)| own == name) || job.env.secrets.contains(name);
        if is_configured || !environment.may_steer_a_run(name) {
            continue;
        }
        let mut hash = String::new();
        if let Some(value) = environment.get(name) {
            let key = match &key {
                Some(key) => key,
                None => key.insert(Home::locate()?.hashing_key()?),
            };
            hash = short_hash([key, name.as_bytes(), b"=", value.as_encoded_bytes()].concat());
        }
        fingerprints.insert(name.clone(), hash);
    }
    Ok(fingerprints)
}
