//! Starts labq's relay from a bare `sh` on a host, and installs labq there first if necessary.
//!
//! One line on `ssh`'s command line starts a labq that is there already. Any further script goes to
//! `sh` on its standard input, since the login shell may be tcsh. Answers come as marked lines, since
//! its start-up files may print anything. Nothing is sent before it is asked for: `sh` would read
//! ahead, and keep it from the program that it is meant for.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use labq_core::UserError;
use labq_core::text::{printable, single_quoted};
use labq_engine::wire::PROTOCOL;
use labq_node::home::build_name;
use labq_node::relay::frame::GREETING;
use labq_node::{machine, sys};

use crate::linux_binaries::{ARCHITECTURES, architecture_of, find};

/// The first word of each line that is an answer of the script.
const MARK: &str = "labq-says";
/// The most bytes of other output that may come before an answer.
const MAX_NOISE: u64 = 1 << 20;
/// A glob for the folders that labq makes, since LABQ_HOME may have a `bin` of the user's own.
const ANY_BUILD: &str = "[0-9]*.[0-9]*.[0-9]*-????????????????";
const INSTALL_TIMEOUT: Duration = Duration::from_secs(120);
/// A shell word for the folder on the host that holds labq's builds.
const FOLDER: &str = r#""${LABQ_HOME:-${XDG_STATE_HOME:-$HOME/.local/state}/labq}/bin""#;

/// The result of trying to start the relay on a host.
#[derive(Debug)]
pub enum BootstrapOutcome {
    /// The relay runs, from this path on the host.
    Ready(String),
    /// No labq can run there, for this reason.
    NoBinary(UserError),
}

/// A line of the host's output that is meant for labq.
enum BootstrapLine {
    /// The relay has started, from this path.
    Greeting(String),
    /// The script has answered with this text.
    Marked(String),
}

/// What became of trying one program as the relay.
enum Trial {
    /// It runs, from this path.
    Started(String),
    Failed {
        /// The host's `uname -sm`.
        platform: String,
        is_absent: bool,
        /// The program's error, if it is there and cannot run.
        complaint: Option<String>,
    },
}

/// The `sh` on a host, reached through its standard input and output.
struct Shell<'a>(&'a mut BufReader<UnixStream>);

impl Shell<'_> {
    fn run(&mut self, script: &str) -> io::Result<BootstrapLine> {
        self.0.get_mut().write_all(format!("{{\n{script}\n}}\n").as_bytes())?;
        self.read_answer()
    }

    /// Skips output until a greeting or a marked line comes, and returns that.
    fn read_answer(&mut self) -> io::Result<BootstrapLine> {
        for line in self.0.by_ref().take(MAX_NOISE).split(b'\n') {
            match String::from_utf8_lossy(&line?).split_once(' ') {
                Some((GREETING, binary)) => return Ok(BootstrapLine::Greeting(binary.to_owned())),
                Some((MARK, rest)) => return Ok(BootstrapLine::Marked(rest.to_owned())),
                _ => {}
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    /// Starts `program` as the relay. With a `platform`, it leaves other hosts alone, since an old
    /// `sh` takes a binary for another processor for a script.
    fn try_relay(&mut self, program: &str, platform: Option<&str>) -> io::Result<Trial> {
        let pattern = platform.map_or_else(|| "*".to_owned(), single_quoted);
        let answer = self.run(&format!(
            "p={program}; u=$(uname -sm); how=foreign; said=\n\
             case $u in {pattern})\n\
             said=$(\"$p\" relay --speaks {PROTOCOL} 2>&1 </dev/null) && exec \"$p\" relay\n\
             command -v \"$p\" >/dev/null && how=unfit || how=absent\n\
             esac\n\
             printf '\\n{MARK} %s;%s;%s\\n' $how \"$u\" \"$(echo \"$said\" | head -n 1)\""
        ))?;
        Ok(match answer {
            BootstrapLine::Greeting(binary) => Trial::Started(binary),
            BootstrapLine::Marked(words) => {
                let mut words = words.splitn(3, ';').map(printable);
                let [how, platform, said] = [(); 3].map(|()| words.next().unwrap_or_default());
                let complaint = if how == "unfit" { Some(said) } else { None };
                Trial::Failed { platform, is_absent: how == "absent", complaint }
            }
        })
    }

    /// Starts a binary of this machine as the relay, and sends it first if the host lacks it.
    fn try_file(&mut self, binary: &Path, platform: Option<&str>) -> io::Result<Trial> {
        let build = build_name(binary).map_err(io::Error::other)?;
        let program = format!("{FOLDER}/{build}/labq");
        match self.try_relay(&program, platform)? {
            Trial::Failed { is_absent: true, .. } => {
                self.install(binary, &build)?;
                self.try_relay(&program, platform)
            }
            other => Ok(other),
        }
    }

    fn install(&mut self, binary: &Path, build: &str) -> io::Result<()> {
        let bytes = fs_err::read(binary)?;
        let size = bytes.len();
        // On any failure the shell must exit, or it would run the rest of the binary as commands.
        self.run(&format!(
            "d={FOLDER}/{build}; mkdir -p \"$d\" || exit\n\
             find {FOLDER}/{ANY_BUILD} -prune -mtime +30 \
             -exec sh -c 'rm -f \"$0/labq\"; rmdir \"$0\"' {{}} \\; </dev/null 2>/dev/null\n\
             t=$d/part.$(uname -n).$$; printf '\\n{MARK} send\\n'\n\
             head -c {size} >\"$t\" && [ $(wc -c <\"$t\") -eq {size} ] && chmod 755 \"$t\" &&\n\
             {{ sync \"$t\" 2>/dev/null; mv -f \"$t\" \"$d/labq\"; }} || {{ rm -f \"$t\"; exit 1; }}\n\
             printf '\\n{MARK} installed\\n'"
        ))?;
        self.0.get_mut().write_all(&bytes)?;
        // On a slow connection, much of the binary is still in ssh's buffers.
        let usual_timeout = self.0.get_ref().read_timeout()?;
        self.0.get_ref().set_read_timeout(Some(INSTALL_TIMEOUT))?;
        self.read_answer()?;
        self.0.get_ref().set_read_timeout(usual_timeout)
    }
}

/// A labq binary that might run on a host.
enum Candidate {
    /// This binary, for a host of this machine's platform.
    Own,
    /// A file on this machine that the user has named.
    File(PathBuf),
    /// The static binary for the host's processor, if this machine has one.
    Static,
    /// A shell word that names a program on the host.
    Installed(String),
}

/// Lists the binaries to try, in order. `configured` is the target's `binary`.
fn candidates(configured: Option<&str>) -> Vec<Candidate> {
    let configured = configured.map(|configured| match machine::expand(configured) {
        local if local.is_file() => Candidate::File(local),
        // The shell starts in the home folder.
        _ => {
            let path = Path::new(".").join(configured.strip_prefix("~/").unwrap_or(configured));
            Candidate::Installed(single_quoted(&path.to_string_lossy()))
        }
    });
    let usual = ["labq", "$HOME/.local/bin/labq", "$HOME/.cargo/bin/labq"];
    [Candidate::Own]
        .into_iter()
        .chain(configured)
        .chain([Candidate::Static])
        .chain(usual.map(|word| Candidate::Installed(word.to_owned())))
        .collect()
}

/// Waits for the greeting of a relay that was started without a shell.
pub fn await_relay(stream: &mut BufReader<UnixStream>) -> io::Result<BootstrapOutcome> {
    match Shell(stream).read_answer()? {
        BootstrapLine::Greeting(binary) => Ok(BootstrapOutcome::Ready(binary)),
        BootstrapLine::Marked(_) => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Returns the command for the login shell. It starts the first candidate if the host has that,
/// which saves a round trip, and otherwise becomes a bare `sh`.
///
/// The script has no quote, backslash, `!` or line end, which shells read in different ways.
pub fn first_command(configured: Option<&str>) -> io::Result<String> {
    let mut binaries = vec![(sys::platform(), sys::own_binary()?)];
    if configured.is_none() {
        binaries
            .extend(ARCHITECTURES.iter().flat_map(|it| Some((format!("Linux {it}"), find(it)?))));
    }
    let mut cases = String::new();
    for (platform, binary) in binaries {
        let build = build_name(&binary).map_err(io::Error::other)?;
        cases += &format!(r#""{platform}") p={FOLDER}/{build}/labq;; "#);
    }
    Ok(format!(
        "sh -c 'p=false; case $(uname -sm) in {cases}esac; \
         \"$p\" relay --speaks {PROTOCOL} >/dev/null 2>&1 </dev/null && exec \"$p\" relay; \
         echo; echo {MARK} ready; exec sh'"
    ))
}

/// Goes on from [`first_command`], and tries each candidate until one starts as the relay.
/// `configured` is the target's `binary`.
pub fn start_relay(
    stream: &mut BufReader<UnixStream>,
    configured: Option<&str>,
) -> io::Result<BootstrapOutcome> {
    let mut shell = Shell(stream);
    if let BootstrapLine::Greeting(binary) = shell.read_answer()? {
        return Ok(BootstrapOutcome::Ready(binary));
    }
    let mut host_platform = String::new();
    let mut last_complaint = String::new();
    for candidate in candidates(configured) {
        let trial = match candidate {
            Candidate::Own => shell.try_file(&sys::own_binary()?, Some(&sys::platform()))?,
            Candidate::File(binary) => shell.try_file(&binary, None)?,
            Candidate::Static => match architecture_of(&host_platform).and_then(find) {
                Some(binary) => shell.try_file(&binary, None)?,
                None => continue,
            },
            Candidate::Installed(program) => shell.try_relay(&program, None)?,
        };
        match trial {
            Trial::Started(binary) => return Ok(BootstrapOutcome::Ready(binary)),
            Trial::Failed { platform, complaint, .. } => {
                host_platform = platform;
                last_complaint = complaint.unwrap_or(last_complaint);
            }
        }
    }
    Ok(BootstrapOutcome::NoBinary(no_binary(&host_platform, &last_complaint)))
}

/// Returns the error for a host on which no candidate runs.
fn no_binary(platform: &str, complaint: &str) -> UserError {
    let help = match architecture_of(platform) {
        _ if complaint.contains("Permission denied") => {
            "in your shell's start-up file there, set LABQ_HOME to a folder from which programs \
             may run"
                .to_owned()
        }
        Some(architecture) if find(architecture).is_none() => {
            format!("run `labq build-for {architecture}` once, which builds one that can")
        }
        _ => "install labq there, or name a binary for it in the target's `binary`".to_owned(),
    };
    let detail = if complaint.is_empty() { String::new() } else { format!(" ({complaint})") };
    UserError::new(format!("this labq cannot run on its {platform}{detail}"), help)
}
