use std::path::Path;

use labq_core::code::Code;
use labq_core::units::Size;
use tempfile::TempDir;

use super::*;
use crate::work_copy::WorkCopy;

fn project(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        write(folder.path(), name, text);
    }
    folder
}

fn write(root: &Path, name: &str, text: &str) {
    fs::create_dir_all(files::parent(&root.join(name))).unwrap();
    fs::write(root.join(name), text).unwrap();
}

fn list(root: &Path) -> CodeListing {
    CodeListing::of(
        root,
        &SnapshotRules { excluded: vec![], linked: vec![], inputs: vec![], limit: DEFAULT_LIMIT },
    )
    .unwrap()
}

#[test]
fn results_environments_and_ignored_files_are_not_code() {
    let project = project(&[
        ("train.py", ""),
        (".gitignore", "data/\n*.pt\n"),
        (".labqignore", "notes/\n"),
        ("data/big.bin", ""),
        ("model.pt", ""),
        ("notes/a.txt", ""),
        ("runs/param_001/param2val.yaml", ""),
        ("envs/torch/pyvenv.cfg", ""),
        ("src/runs/keep.py", ""),
        ("src/__pycache__/x.pyc", ""),
    ]);
    let listing = list(project.path());
    let names: Vec<_> = listing.items.keys().map(|path| path.to_str().unwrap()).collect();
    assert_eq!(
        names,
        [".gitignore", ".labqignore", "envs", "src", "src/runs", "src/runs/keep.py", "train.py"]
    );
    assert_eq!(listing.links, ["data", "envs/torch"]);
}

#[test]
fn ignored_files_in_a_tracked_data_folder_are_linked() {
    let project =
        project(&[(".gitignore", "*.npy\n"), ("data/README", ""), ("data/raw/scans.npy", "")]);
    assert_eq!(list(project.path()).links, ["data/raw/scans.npy"]);
}

#[test]
fn an_oversized_project_is_refused_with_its_largest_parts() {
    let project = project(&[("a.py", "x"), ("weights/w", &"x".repeat(3000))]);
    let rules =
        SnapshotRules { excluded: vec![], linked: vec![], inputs: vec![], limit: Size(2048) };
    let message = CodeListing::of(project.path(), &rules).unwrap_err().to_string();
    assert!(message.contains("largest parts are weights/"), "{message}");
}

#[test]
fn the_fingerprint_follows_code_but_not_the_grid_or_notes() {
    let params =
        |grid: &str, scale: u32| format!("SCALE = {scale}\nparam2requests = {{\n  {grid}\n}}\n");
    let project = project(&[("p/params.py", &params("'a': [1],", 1)), ("p/job.py", "")]);
    let fingerprint = || list(project.path()).fingerprint().unwrap();
    let before = fingerprint();

    write(project.path(), "p/params.py", &params("'a': [1, 2],", 1));
    write(project.path(), "NOTES.md", "more");
    write(project.path(), "labq.toml", "");
    assert_eq!(fingerprint(), before);

    write(project.path(), "p/params.py", &params("'a': [1, 2],", 2));
    assert_ne!(fingerprint(), before);
}

#[test]
fn a_copy_gives_up_what_a_run_changed_and_is_whole_again() {
    let project = project(&[("keep.py", "keep"), ("conf/a.txt", "a"), ("conf/b.txt", "b")]);
    fs::os::unix::fs::symlink(project.path().join("keep.py"), project.path().join("conf/alias"))
        .unwrap();
    let store = Store::open(project.path()).unwrap();
    let snapshot = list(project.path()).store(&store).unwrap();
    write(project.path(), "keep.py", "edited later");
    let code = Code { snapshot: Some(snapshot.id), ..Code::default() };
    let (root, saves) = (store.work(1), store.scratch().join("saves"));
    let mut copy = WorkCopy::plan(&store, &code, project.path(), &root).unwrap().unwrap();
    copy.create().unwrap();

    write(&root, "conf/a.txt", "A");
    write(&root, "new/model.pt", "weights");
    write(&root, "__pycache__/keep.pyc", "");
    fs::remove_file(root.join("conf/b.txt")).unwrap();
    let attempt = crate::attempt::RunFolder::on_disk(crate::files::parent(&saves).to_owned());
    copy.collect(&saves, &mut crate::files::Relocation::into_attempt(&attempt)).unwrap().unwrap();

    let read = |folder: &Path, name| fs::read_to_string(folder.join(name)).ok();
    let names = ["conf/a.txt", "conf/b.txt", "conf/alias", "new/model.pt"];
    let found = |folder| names.map(|name| read(folder, name).unwrap_or_default());
    assert_eq!(found(&root), ["a", "b", "keep", ""]);
    assert_eq!(found(&saves), ["A", "", "", "weights"]);
    assert!(!saves.join("__pycache__").exists());
}
