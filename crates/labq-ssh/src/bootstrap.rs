//! Getting from a bare `sh` on a host to labq's relay, installing labq on the way if need be.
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

const MARK: &str = "labq-says";
const MAX_NOISE: u64 = 1 << 20;
/// Matches the folders that labq makes, since LABQ_HOME may have a `bin` of the user's own.
const ANY_BUILD: &str = "[0-9]*.[0-9]*.[0-9]*-????????????????";
const INSTALL_PATIENCE: Duration = Duration::from_secs(120);
const FOLDER: &str = r#""${LABQ_HOME:-${XDG_STATE_HOME:-$HOME/.local/state}/labq}/bin""#;

#[derive(Debug)]
pub enum BootstrapOutcome {
    /// The relay runs, from this path on the host.
    Ready(String),
    /// No labq can run there. It has the host's `uname -sm`, and what the last try said.
    NoBinary { platform: String, complaint: String },
}

enum BootstrapLine {
    Greeting(String),
    Marked(String),
}

struct Shell<'a>(&'a mut BufReader<UnixStream>);

impl Shell<'_> {
    fn run(&mut self, script: &str) -> io::Result<BootstrapLine> {
        self.0.get_mut().write_all(format!("{{\n{script}\n}}\n").as_bytes())?;
        self.listen()
    }

    fn listen(&mut self) -> io::Result<BootstrapLine> {
        for line in self.0.by_ref().take(MAX_NOISE).split(b'\n') {
            match String::from_utf8_lossy(&line?).split_once(' ') {
                Some((GREETING, binary)) => return Ok(BootstrapLine::Greeting(binary.to_owned())),
                Some((MARK, rest)) => return Ok(BootstrapLine::Marked(rest.to_owned())),
                _ => {}
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    /// Otherwise says `absent` or `unfit`, the platform, and the program's complaint.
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
        // On any failure the shell must go, or it would take the rest of the binary for commands.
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
        // On a slow line, much of it is still in ssh's buffers.
        let usual = self.0.get_ref().read_timeout()?;
        self.0.get_ref().set_read_timeout(Some(INSTALL_PATIENCE))?;
        self.listen()?;
        self.0.get_ref().set_read_timeout(usual)
    }
}

enum Candidate {
    /// A file here. With a platform, it is sent only to a host of that platform.
    Send(PathBuf, Option<String>),
    /// A shell word that names a program there.
    There(String),
}

/// This binary, then the target's `binary`, then one that the user has installed there.
fn candidates(named: Option<&str>) -> io::Result<Vec<Candidate>> {
    let system = if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS };
    let own =
        Candidate::Send(sys::own_binary()?, Some(format!("{system} {}", std::env::consts::ARCH)));
    let named = named.map(|named| match machine::expand(named) {
        here if here.is_file() => Candidate::Send(here, None),
        // The shell starts in the home folder.
        _ => {
            let path = Path::new(".").join(named.strip_prefix("~/").unwrap_or(named));
            Candidate::There(single_quoted(&path.to_string_lossy()))
        }
    });
    let usual = ["labq", "$HOME/.local/bin/labq", "$HOME/.cargo/bin/labq"];
    Ok([own]
        .into_iter()
        .chain(named)
        .chain(usual.map(|word| Candidate::There(word.to_owned())))
        .collect())
}

/// For a relay that was started with no shell.
pub fn await_relay(stream: &mut BufReader<UnixStream>) -> io::Result<BootstrapOutcome> {
    match Shell(stream).listen()? {
        BootstrapLine::Greeting(binary) => Ok(BootstrapOutcome::Ready(binary)),
        BootstrapLine::Marked(_) => Err(io::ErrorKind::InvalidData.into()),
    }
}

pub fn start_relay(
    stream: &mut BufReader<UnixStream>,
    named: Option<&str>,
) -> io::Result<BootstrapOutcome> {
    let mut shell = Shell(stream);
    let (mut platform, mut complaint) = (String::new(), String::new());
    for candidate in candidates(named)? {
        let said = match &candidate {
            Candidate::There(program) => shell.try_relay(program)?,
            Candidate::Send(binary, fits) => {
                let build = build_name(binary).map_err(io::Error::other)?;
                let program = format!("{FOLDER}/{build}/labq");
                let is_missing = |words: &str| {
                    let words = words.to_lowercase().replace("arm64", "aarch64");
                    words.starts_with(
                        &fits
                            .as_ref()
                            .map_or("absent;".to_owned(), |fits| format!("absent;{fits};")),
                    )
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
        match said {
            BootstrapLine::Greeting(binary) => return Ok(BootstrapOutcome::Ready(binary)),
            BootstrapLine::Marked(words) => {
                let mut words = words.splitn(3, ';').map(printable);
                let is_unfit = words.next().as_deref() == Some("unfit");
                platform = words.next().unwrap_or_default();
                complaint = words.next().filter(|_| is_unfit).unwrap_or(complaint);
            }
        }
    }
    Ok(BootstrapOutcome::NoBinary { platform, complaint })
}
