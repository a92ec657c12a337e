//! Preloaded into a run, this answers "how many cores are online?" with `LABQ_CORES`.
//!
//! The count of configured cores stays true, since allocators index tables of that size by the
//! core that they run on.

#![cfg_attr(preloaded, no_std)]
#![expect(unsafe_code, reason = "it stands in for functions of the C library")]

use core::ffi::{c_char, c_int, c_long, c_void};

const SC_NPROCESSORS_ONLN: c_int = 84;
const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;

type Sysconf = unsafe extern "C" fn(c_int) -> c_long;
type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> Option<Sysconf>;

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
    fn atoi(text: *const c_char) -> c_int;
    fn __sysconf(name: c_int) -> c_long;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> Option<Sysconf>;
}

// musl lacks `__sysconf`, and before glibc 2.34 a program need not have `dlsym`.
#[cfg(preloaded)]
core::arch::global_asm!(".weak __sysconf", ".weak dlsym");
static WEAK: (Option<Sysconf>, Option<Dlsym>) = (Some(__sysconf), Some(dlsym));

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub extern "C" fn sysconf(name: c_int) -> c_long {
    if name == SC_NPROCESSORS_ONLN
        && let Some(cores) = allocation()
    {
        return cores.into();
    }
    // SAFETY: `sysconf` takes any number.
    original().map_or(-1, |sysconf| unsafe { sysconf(name) })
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub extern "C" fn get_nprocs() -> c_int {
    sysconf(SC_NPROCESSORS_ONLN) as c_int
}

/// Returns the number in `LABQ_CORES`, if it is positive.
fn allocation() -> Option<c_int> {
    // SAFETY: the name is a C string, and so is a value that is not null.
    let cores = unsafe { getenv(c"LABQ_CORES".as_ptr()).as_ref().map(|text| atoi(text)) };
    cores.filter(|&cores| cores > 0)
}

/// Returns the C library's own `sysconf`.
fn original() -> Option<Sysconf> {
    // SAFETY: it is a static. The read is volatile since the compiler holds that no function is null.
    let (alias, dlsym) = unsafe { core::ptr::read_volatile(&raw const WEAK) };
    // SAFETY: the name is a C string, and that function has this signature.
    alias.or_else(|| unsafe { dlsym?(RTLD_NEXT, c"sysconf".as_ptr()) })
}

#[cfg(preloaded)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}

#[test]
fn other_questions_and_other_processes_get_the_truth() {
    const SC_PAGESIZE: c_int = 30;
    assert_eq!(sysconf(SC_PAGESIZE) as u64, procfs::page_size());
    assert_eq!(get_nprocs() as u32, crate::sys::machine_cores());
}
