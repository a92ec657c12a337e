//! The variables that labq sets for a run, and that a job therefore must not set.

use super::Job;
use crate::variables::DEADLINE_VARIABLE;
use crate::{UserError, torch};

const DEVICES: &str = "CUDA_VISIBLE_DEVICES";
const DEVICE_ORDER: &str = "CUDA_DEVICE_ORDER";
const RESERVED_VARIABLES: [&str; 6] =
    ["LABQ_RUN", "LABQ_OUT", "LABQ_METRICS", "LABQ_SEED", "LABQ_ATTEMPT", DEADLINE_VARIABLE];

impl Job {
    /// Returns the value of [`torch::SWITCH`] in the job's `vars`, if it is set and valid.
    pub fn torch_switch(&self) -> Option<bool> {
        let (_, value) = self.all_vars().find(|(name, _)| *name == torch::SWITCH)?;
        torch::read_switch(value)
    }

    /// Rejects a variable that the run would not get as it is written.
    pub fn check_variables(&self, is_on_lab_host: bool) -> Result<(), UserError> {
        let fail = |name: &str, reason: &str, help: &str| {
            Err(UserError::new(format!("{} sets {name}, but {reason}", self.name), help))
        };
        let value_of = |name: &str| {
            self.all_vars().find(|(key, _)| *key == name).map(|(_, value)| value.as_str())
        };
        if let Some(name) = RESERVED_VARIABLES.into_iter().find(|name| value_of(name).is_some()) {
            return fail(name, "labq sets that for each run", "give the variable another name");
        }

        let takes_gpus = self.gpu.may_take_any();
        let labq_picks_gpus = is_on_lab_host || self.gpu.count.is_some();
        let names_gpus = match value_of(DEVICES) {
            // Both mean no GPU, and a job that takes none gets just that.
            Some("" | "-1") => takes_gpus,
            Some(_) => true,
            None => self.activation_exports(DEVICES),
        };
        if labq_picks_gpus && names_gpus {
            return fail(
                DEVICES,
                "labq chooses its GPUs, so that no two runs share one",
                "remove the variable, and ask with `gpus`, `gpu_model` or `gpu_memory`; to keep it \
                 for one target, move it under [env.on.TARGET]",
            );
        }
        if takes_gpus && value_of(DEVICE_ORDER).is_some_and(|order| order != "PCI_BUS_ID") {
            let reason = "labq names its GPUs in the order of the PCI bus";
            return fail(DEVICE_ORDER, reason, "remove the variable");
        }
        Ok(())
    }

    /// Whether the job's own `activate` lines have `export NAME=…`.
    pub fn activation_exports(&self, name: &str) -> bool {
        let commands = self.env.activate.iter().flat_map(|text| text.split(['\n', ';', '&']));
        commands.map(str::split_whitespace).any(|mut words| {
            words.next() == Some("export")
                && words.any(|word| word.split_once('=').is_some_and(|(key, _)| key == name))
        })
    }
}
