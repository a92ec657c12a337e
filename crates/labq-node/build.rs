//! Builds the library behind `hide_cores`, which the binary carries so that no host needs a
//! compiler. Cargo cannot yet make one package's library the data of another.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const SOURCE: &str = "src/hidden_cores/library.rs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rustc-check-cfg=cfg(preloaded)");
    let library = PathBuf::from(env::var("OUT_DIR")?).join("cores.so");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(fs::write(library, [])?);
    }
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([SOURCE, "--edition=2024", "--crate-type=cdylib", "--cfg=preloaded"]);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"]);
    // Linked against no C library, it loads with any release of any of them.
    rustc.args(["-Ctarget-feature=-crt-static", "-Clink-arg=-nostdlib"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    match rustc.arg("--target").arg(env::var("TARGET")?).arg("-o").arg(library).status()? {
        status if status.success() => Ok(()),
        status => Err(format!("rustc could not build {SOURCE}: {status}").into()),
    }
}
