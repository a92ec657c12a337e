//! The small git repository that each copy of the code gets as its `.git`.
//!
//! It has the submitted commit, branch and index, and the committed content of the snapshot's small
//! files only. It is stored, checked and sent as a snapshot of its own.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use labq_core::code::Code;

use super::backup::SMALL_FILE;
use super::git;
use super::git_history::History;
use super::listing::{CodeListing, Kind};
use crate::{Result, Store, files};

/// The settings that every copy gets.
///
/// Copies keep a file's size and time but not its inode. `partialClone` lets git work without the
/// objects that are left out. The rest keeps the index in one file that any release can read.
const FIXED_CONFIG: &str = "\
[core]
\tbare = false
\tcheckStat = minimal
\ttrustctime = false
\tfsmonitor = \"\"
\tsplitIndex = false
\tuntrackedCache = false
[index]
\tversion = 2
\tskipHash = false
[pack]
\twriteReverseIndex = false
[extensions]
\tpartialClone = left-out-by-labq
";

/// All that is taken from the user's configuration, which may also hold credentials.
const COPIED_SETTINGS: &str =
    r"^(core\.(autocrlf|eol|filemode)|user\.(name|email)|remote\..*\.url)$";

const PACK: &str = "objects/pack/pack-labq.pack";
const SUBMODULE_MODE: &str = "160000";

/// One line of `git ls-files --stage` or `git ls-tree --long`.
struct Row {
    fields: Vec<String>,
    path: PathBuf,
}

impl Row {
    fn parse_all(listed: &[u8]) -> Vec<Self> {
        let row = |line: &[u8]| {
            let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
            let fields = String::from_utf8_lossy(fields);
            let fields = fields.split_whitespace().map(str::to_owned).collect();
            Some(Self { fields, path: OsStr::from_bytes(&path[1..]).into() })
        };
        listed.split(|&byte| byte == 0).filter_map(row).collect()
    }

    fn field(&self, position: usize) -> &str {
        self.fields.get(position).map_or("", String::as_str)
    }
}

/// A repository that is being put together.
struct Export<'a> {
    listing: &'a CodeListing,
    draft: &'a Path,
    /// The stored snapshot of the code.
    code: &'a Path,
    objects: BTreeSet<String>,
    /// Tracked files that git is to leave alone in a copy, since it lacks their content.
    left_out: HashSet<PathBuf>,
}

impl CodeListing {
    /// Whether the code differs from the commit, by an edit or by a file that git does not track.
    pub fn is_dirty(&self) -> Option<bool> {
        self.git_commit.as_ref()?;
        let status = ["status", "--porcelain", "--untracked-files=no", "--", "."];
        if !git::output(&self.root, &status).ok()?.is_empty() {
            return Some(true);
        }
        let tracked: HashSet<_> = git::paths(&self.root, &["ls-files", "-z"]).into_iter().collect();
        // A submodule is tracked as a whole.
        let is_tracked = |path: &Path| path.ancestors().any(|part| tracked.contains(part));
        Some(self.items.iter().any(|(path, kind)| *kind != Kind::Folder && !is_tracked(path)))
    }

    /// Stores the `.git` for copies of this snapshot. Returns its id, or `None` outside a
    /// repository.
    pub fn store_git(&self, store: &Store, snapshot: &str) -> Result<Option<String>> {
        if !self.is_repository {
            return Ok(None);
        }
        let scratch = files::real_fs().scratch_folder_in(&store.scratch())?;
        if !self.is_public(store) {
            // A Samba share may refuse.
            let _ = fs::set_permissions(scratch.path(), PermissionsExt::from_mode(0o700));
        }
        let export = Export {
            listing: self,
            draft: scratch.path(),
            code: &super::folder(store, snapshot),
            objects: BTreeSet::new(),
            left_out: HashSet::new(),
        };
        export.write_all()?;
        Ok(Some(Self::of_snapshot(scratch.path())?.store_files(store)?.0))
    }
}

impl Export<'_> {
    fn write_all(mut self) -> io::Result<()> {
        let CodeListing { root, git_commit, .. } = self.listing;
        for folder in ["objects/pack", "refs"] {
            fs::create_dir_all(self.draft.join(folder))?;
        }
        self.write("config", &self.config())?;
        self.write("info/exclude", &self.excluded())?;
        let branch = git::line(root, &["symbolic-ref", "--quiet", "HEAD"]);
        if let Some(branch) = &branch {
            self.write("HEAD", &format!("ref: {branch}\n"))?;
        }
        if let Some(commit) = git_commit {
            self.write(branch.as_deref().unwrap_or("HEAD"), &format!("{commit}\n"))?;
            self.add_history(commit)?;
            self.add_committed_files(commit)?;
        }
        let index = git::output(root, &["ls-files", "--stage", "-z"])?;
        let entries = Row::parse_all(&index);
        for entry in entries.iter().filter(|entry| entry.field(0) != SUBMODULE_MODE) {
            self.add_file(&entry.path, entry.field(1), 0);
        }
        self.write_pack()?;
        self.write_index(&index, &entries)?;
        // Git LFS has put its own copies there.
        files::remove(&self.draft.join("lfs"))?;
        files::remove(&self.draft.join("hooks"))
    }

    fn write(&self, name: &str, text: &str) -> io::Result<()> {
        let path = self.draft.join(name);
        fs::create_dir_all(files::parent(&path))?;
        fs::write(path, text)
    }

    /// Prepares a git command in the new repository.
    fn git(&self) -> Command {
        let mut command = git::command(self.code);
        command.env("GIT_DIR", self.draft).env("GIT_WORK_TREE", self.code);
        command
    }

    fn config(&self) -> String {
        let root = &self.listing.root;
        let mut config = FIXED_CONFIG.to_owned();
        if git::line(root, &["rev-parse", "--show-object-format"]).as_deref() == Some("sha256") {
            config += "\tobjectFormat = sha256\n[core]\n\trepositoryFormatVersion = 1\n";
        } else {
            config += "[core]\n\trepositoryFormatVersion = 0\n";
        }
        // The length of a short hash depends on the size of the repository.
        if let Some(short) = git::line(root, &["rev-parse", "--short", "HEAD"]) {
            config += &format!("\tabbrev = {}\n", short.len());
        }
        let settings = git::line(root, &["config", "--get-regexp", COPIED_SETTINGS]);
        for line in settings.iter().flat_map(|text| text.lines()) {
            let Some((key, value)) = line.split_once(' ') else { continue };
            let Some((section, name)) = key.rsplit_once('.') else { continue };
            let Some(remote) = section.strip_prefix("remote.") else {
                config += &format!("[{section}]\n\t{name} = {}\n", quoted(value));
                continue;
            };
            if let Some(url) = public_url(value) {
                let (remote, url) = (quoted(remote), quoted(&url));
                config += &format!("[remote {remote}]\n\turl = {url}\n");
                config += "\tpushurl = /a-run-of-labq-cannot-push\n";
            }
        }
        config
    }

    /// Returns the text of `info/exclude`, so that what labq adds to a copy does not show as
    /// untracked. To git a link is a file, so the pattern `data/` misses it.
    fn excluded(&self) -> String {
        let mut text = format!("__pycache__/\n/{}/\n", Code::PACKAGE_LINKS);
        for link in &self.listing.links {
            text.push('/');
            for character in link.chars() {
                if "\\*?[ ".contains(character) {
                    text.push('\\');
                }
                text.push(character);
            }
            text.push('\n');
        }
        text
    }

    fn add_history(&mut self, commit: &str) -> io::Result<()> {
        let History { commits, shallow, tags } = History::of(&self.listing.root, commit);
        self.write("shallow", &lines(&shallow))?;
        for (object, name) in tags {
            self.write(&name, &format!("{object}\n"))?;
            self.objects.insert(object);
        }
        self.objects.extend(commits);
        Ok(())
    }

    /// Adds the trees and files of a commit.
    ///
    /// For a project in a subfolder, that folder's tree replaces the commit's own. So the commit
    /// keeps its name, and the copy is the top of the repository.
    fn add_committed_files(&mut self, commit: &str) -> io::Result<()> {
        let root = &self.listing.root;
        let tree_at = |path| git::line(root, &["rev-parse", &format!("{commit}:{path}")]);
        let empty = || git::line(root, &["hash-object", "-t", "tree", "--stdin"]);
        let (Some(top), Some(own)) = (tree_at(""), tree_at("./").or_else(empty)) else {
            return Err(io::Error::other(format!("git cannot read the commit {commit}")));
        };
        if own != top {
            self.write(&format!("refs/replace/{top}"), &format!("{own}\n"))?;
        }
        let listed = git::output(root, &["ls-tree", "-r", "-t", "-l", "-z", "--full-tree", &own])?;
        self.objects.extend([top, own]);
        for row in Row::parse_all(&listed) {
            if row.field(1) == "tree" {
                self.objects.insert(row.field(2).to_owned());
            } else if row.field(1) == "blob" {
                self.add_file(&row.path, row.field(2), row.field(3).parse().unwrap_or(u64::MAX));
            }
        }
        Ok(())
    }

    /// Adds a tracked file's content, unless it is large or not part of the code.
    fn add_file(&mut self, path: &Path, object: &str, size_in_git: u64) {
        let original = self.listing.root.join(path);
        let is_code = match self.listing.items.get(path) {
            Some(Kind::File { size, .. }) => *size <= SMALL_FILE,
            // A link that labq has redirected is no change of the user's.
            Some(Kind::Link(target)) => original.read_link().is_ok_and(|own| own == *target),
            Some(Kind::Folder) => true,
            None => self.listing.was_deleted(path),
        };
        if is_code && size_in_git <= SMALL_FILE && !self.left_out.contains(path) {
            self.objects.insert(object.to_owned());
        } else {
            self.left_out.insert(path.to_owned());
        }
    }

    fn write_pack(&self) -> io::Result<()> {
        let (pack, _) = fs::File::create(self.draft.join(PACK))?.into_parts();
        let mut packer = git::command(&self.listing.root);
        packer.args(["pack-objects", "--quiet", "--window=0", "--stdout"]).stdout(pack);
        git::run(&mut packer, lines(&self.objects).as_bytes())?;
        git::run(self.git().arg("index-pack").arg(self.draft.join(PACK)), &[]).map(drop)
    }

    fn write_index(&self, index: &[u8], entries: &[Row]) -> io::Result<()> {
        git::run(self.git().args(["update-index", "-z", "--index-info"]), index)?;
        let mut skipped = Vec::new();
        for entry in entries {
            let is_merged = entry.field(2) == "0";
            if is_merged && self.left_out.contains(&entry.path) {
                skipped.extend(entry.path.as_os_str().as_bytes());
                skipped.push(0);
            }
        }
        if !skipped.is_empty() {
            let skip = ["update-index", "-z", "--skip-worktree", "--stdin"];
            git::run(self.git().args(skip), &skipped)?;
        }
        // A refresh only notes the files' sizes and times, and fails in the middle of a merge.
        let _ = git::run(self.git().args(["update-index", "-q", "--refresh"]), &[]);
        Ok(())
    }
}

fn lines(names: &BTreeSet<String>) -> String {
    names.iter().flat_map(|name| [name, "\n"]).collect()
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Returns a server's address without its login and query, or `None` for a local folder.
fn public_url(url: &str) -> Option<String> {
    let Some((scheme, rest)) = url.split_once("://") else {
        let (server, path) = url.split_once(':')?;
        let is_ssh = !server.contains('/') && !path.starts_with(':') && !path.contains('@');
        return is_ssh.then(|| url.to_owned());
    };
    let without_login = rest.rsplit('@').next()?.split(['?', '#']).next()?;
    ["http", "https", "ssh", "git"].contains(&scheme).then(|| format!("{scheme}://{without_login}"))
}

#[cfg(test)]
mod tests {
    use super::public_url;

    #[test]
    fn a_remote_keeps_neither_a_login_nor_a_local_path() {
        let kept = |url| public_url(url).unwrap_or_default();
        assert_eq!(kept("https://me:a/b@example.org/p.git?token=x"), "https://example.org/p.git");
        assert_eq!(kept("git@example.org:me/p.git"), "git@example.org:me/p.git");
        assert_eq!([kept("/home/me/p"), kept("file:///p"), kept("ext::sh -c x")], ["", "", ""]);
    }
}
