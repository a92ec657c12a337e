//! Makes an `srun` that labq has not foreseen fail at once.
//!
//! The command has then started on each node. The real `srun` would wait for ever for the cores that
//! labq holds, or do all of the work once for each node.

use std::io;
use std::os::unix::fs::PermissionsExt;

use fs_err as fs;
use labq_store::attempt::Record;

use crate::supervisor::execution::Execution;

const SCRIPT: &str = r#"#!/bin/sh
echo 'labq: the command calls srun, and has started on each node; give the job launch = "once"' >&2
exit 1
"#;

impl Execution<'_> {
    /// Puts a script in front of `srun` on the program's `PATH`, unless the job has set `launch`.
    pub(in crate::supervisor) fn catch_unseen_srun(&mut self, record: &Record) -> io::Result<()> {
        let path = self.environments.vars.get("PATH").or(record.env.get("PATH"));
        let (Some(path), None, None) = (path, self.attempt.job.launch, &record.container) else {
            return Ok(());
        };
        let folder = self.environments.folder().join("unseen-srun");
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("srun"), SCRIPT)?;
        fs::set_permissions(folder.join("srun"), PermissionsExt::from_mode(0o700))?;
        let path = format!("{}:{path}", folder.display());
        self.environments.vars.insert("PATH".to_owned(), path);
        Ok(())
    }
}
