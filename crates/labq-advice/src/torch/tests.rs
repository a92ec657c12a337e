use labq_core::env::{BuiltEnv, BuiltEnvs};
use labq_core::job::{Job, Program};
use labq_core::slurm::AvailableGpus;
use labq_core::torch::{Installed, Torch};

use super::*;

fn level(build: &Build, gpu: &str, driver: Option<&str>) -> Level {
    build
        .judge(Some(&GpuModel::named(gpu, None)), driver.map(|d| d.parse().unwrap()).as_ref())
        .level
}

fn installed(cuda: &str, targets: &str) -> Installed {
    Installed {
        version: "2.5.0a0+git1234".into(),
        cuda: Some(cuda.into()),
        targets: targets.split_whitespace().map(str::to_owned).collect(),
        ..Installed::default()
    }
}

#[test]
fn gpus_are_known_as_drivers_people_and_slurm_name_them() {
    for (name, capability) in [
        ("Tesla K40c", "3.5"),
        ("GeForce GTX TITAN X", "5.2"),
        ("NVIDIA TITAN X (Pascal)", "6.1"),
        ("TITAN Xp", "6.1"),
        ("gtx1080ti", "6.1"),
        ("v100l", "7.0"),
        ("Quadro RTX 6000", "7.5"),
        ("rtx_2080_ti", "7.5"),
        ("nvidia_a100_3g.20gb", "8.0"),
        ("NVIDIA A10G", "8.6"),
        ("rtxa6000", "8.6"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("l40s", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0"),
        ("sm_120", "12.0"),
        ("8.6", "8.6"),
    ] {
        assert_eq!(GpuModel::named(name, None).capability, capability.parse().ok(), "{name}");
    }
    for name in ["RTX 6000", "Quadro K4000", "mi250", "gpu", "", "sm_", "8.", "é"] {
        assert_eq!(GpuModel::named(name, None).capability, None, "{name}");
    }
}

#[test]
fn code_serves_later_gpus_of_its_own_generation_and_ptx_all_later_ones() {
    for (targets, gpu, expected) in [
        ("sm_86", "8.9", Level::Works),
        ("sm_86", "8.0", Level::CannotWork),
        ("sm_86", "9.0", Level::CannotWork),
        ("sm_86 compute_86", "9.0", Level::MayFail),
        ("sm_86 compute_86", "8.6", Level::Works),
        ("sm_100a", "10.3", Level::CannotWork),
        ("sm_100f", "10.3", Level::Works),
        ("sm_80", "8.7", Level::MayFail),
        ("", "8.0", Level::Unknown),
    ] {
        let build = Build::installed(&installed("12.4", targets));
        assert_eq!(level(&build, gpu, Some("570")), expected, "{targets} on {gpu}");
    }
}

#[test]
fn a_cuda_that_is_not_listed_has_the_floor_of_its_family() {
    let on = |torch: Installed, driver| level(&Build::installed(&torch), "A100", Some(driver));
    assert_eq!(on(installed("12.2", "sm_80"), "470.57"), Level::CannotWork);
    assert_eq!(on(installed("14.0", "sm_80"), "470.57"), Level::Unknown);
    let with_compat = Installed { has_compat: true, ..installed("12.2", "sm_80") };
    assert_eq!(on(with_compat, "470.57"), Level::MayFail);
}

#[test]
fn a_cluster_is_asked_for_a_whole_gpu_that_works_unless_the_user_has_chosen() {
    let job = Job::new("train", Program::Shell("python train.py".into()));
    let torch = Some(Torch::Used(Box::new(Installed {
        is_sure: true,
        ..installed("12.8", "sm_70 sm_80")
    })));
    let built_envs =
        BuiltEnvs::from([(job.name.clone(), BuiltEnv { torch, ..Default::default() })]);
    let ask = |possible: &[&str], choices: &[&str]| {
        let [possible, choices] =
            [possible, choices].map(|models| models.iter().map(|m| m.to_string()).collect());
        let (findings, model) =
            placement::on_cluster(&job, "c", &built_envs, &AvailableGpus { possible, choices });
        (findings.iter().map(|finding| finding.severity).max().unwrap(), model)
    };
    let all = ["p100", "odd", "a100_1g.5gb", "a100"];
    assert_eq!(ask(&all, &all), (Severity::Warning, Some("a100".into())));
    assert_eq!(ask(&["a100"], &all), (Severity::Note, None));
    assert_eq!(ask(&["p100", "a100"], &[]), (Severity::Warning, None));
    assert_eq!(ask(&["p100"], &["p100"]), (Severity::Error, None));
    assert_eq!(ask(&[""], &[]), (Severity::Note, None));
}
