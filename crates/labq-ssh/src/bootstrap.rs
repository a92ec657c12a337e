//! Starts labq's relay from a bare `sh` on a host, and installs labq there first if necessary.
//!
//! The script goes to `sh` on its standard input, since the login shell may be tcsh, and answers
//! come as marked lines, since its start-up files may print anything. Nothing is sent before it is
//! asked for: `sh` would read ahead, and keep it from the program that it is meant for.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use labq_core::text::{printable, single_quoted};
use labq_engine::wire::PROTOCOL;
use labq_node::home::build_name;
use labq_node::relay::frame::GREETING;
use labq_node::{machine, sys};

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
    /// No labq can run there. This has the host's `uname -sm`, and the last program's error.
    NoBinary { platform: String, complaint: String },
}

/// A line of the host's output that is meant for labq.
enum BootstrapLine {
    /// The relay has started, from this path.
    Greeting(String),
    /// The script has answered with this text.
    Marked(String),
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

    /// Starts `program` as the relay. If that fails, the answer has `absent` or `unfit`, the
    /// platform, and the program's error.
    fn try_relay(&mut self, program: &str) -> io::Result<BootstrapLine> {
        self.run(&format!(
            "p={program}\n\
             said=$(\"$p\" relay --speaks {PROTOCOL} 2>&1 </dev/null) && exec \"$p\" relay\n\
             command -v \"$p\" >/dev/null && how=unfit || how=absent\n\
             printf '\\n{MARK} %s;%s;%s\\n' $how \"$(uname -sm)\" \"$(echo \"$said\" | head -n 1)\""
        ))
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
    /// A file on this machine. With a platform, it is sent only to a host of that platform.
    Send(PathBuf, Option<String>),
    /// A shell word that names a program on the host.
    Installed(String),
}

/// Lists the binaries to try: this one, the target's `binary`, then those that the user may have
/// installed on the host.
fn candidates(configured: Option<&str>) -> io::Result<Vec<Candidate>> {
    let system = if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS };
    let own_binary =
        Candidate::Send(sys::own_binary()?, Some(format!("{system} {}", std::env::consts::ARCH)));
    let configured = configured.map(|configured| match machine::expand(configured) {
        local if local.is_file() => Candidate::Send(local, None),
        // The shell starts in the home folder.
        _ => {
            let path = Path::new(".").join(configured.strip_prefix("~/").unwrap_or(configured));
            Candidate::Installed(single_quoted(&path.to_string_lossy()))
        }
    });
    let usual = ["labq", "$HOME/.local/bin/labq", "$HOME/.cargo/bin/labq"];
    Ok([own_binary]
        .into_iter()
        .chain(configured)
        .chain(usual.map(|word| Candidate::Installed(word.to_owned())))
        .collect())
}

/// Waits for the greeting of a relay that was started without a shell.
pub fn await_relay(stream: &mut BufReader<UnixStream>) -> io::Result<BootstrapOutcome> {
    match Shell(stream).read_answer()? {
        BootstrapLine::Greeting(binary) => Ok(BootstrapOutcome::Ready(binary)),
        BootstrapLine::Marked(_) => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Tries each candidate until one starts as the relay. `configured` is the target's `binary`.
pub fn start_relay(
    stream: &mut BufReader<UnixStream>,
    configured: Option<&str>,
) -> io::Result<BootstrapOutcome> {
    let mut shell = Shell(stream);
    let mut platform = String::new();
    let mut complaint = String::new();
    for candidate in candidates(configured)? {
        let answer = match &candidate {
            Candidate::Installed(program) => shell.try_relay(program)?,
            Candidate::Send(binary, fits) => {
                let build = build_name(binary).map_err(io::Error::other)?;
                let program = format!("{FOLDER}/{build}/labq");
                let wanted_prefix = match fits {
                    Some(fits) => format!("absent;{fits};"),
                    None => "absent;".to_owned(),
                };
                let is_missing = |words: &str| {
                    words.to_lowercase().replace("arm64", "aarch64").starts_with(&wanted_prefix)
                };
                match shell.try_relay(&program)? {
                    BootstrapLine::Marked(words) if is_missing(&words) => {
                        shell.install(binary, &build)?;
                        shell.try_relay(&program)?
                    }
                    other => other,
                }
            }
        };
        match answer {
            BootstrapLine::Greeting(binary) => return Ok(BootstrapOutcome::Ready(binary)),
            BootstrapLine::Marked(words) => {
                let mut words = words.splitn(3, ';').map(printable);
                let is_unfit = words.next().as_deref() == Some("unfit");
                platform = words.next().unwrap_or_default();
                if is_unfit && let Some(message) = words.next() {
                    complaint = message;
                }
            }
        }
    }
    Ok(BootstrapOutcome::NoBinary { platform, complaint })
}
