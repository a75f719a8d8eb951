//! Takes from the process all that an engine does not need, in case a function should break out of one.

use std::{io, thread, time::Duration};

use rustix::process::{Resource, Rlimit, getppid, nice, setrlimit};

/// So that a function which never rests leaves the processor to the broker.
const NICENESS: i32 = 10;
const ORPHAN_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn confine() -> io::Result<()> {
    nice(NICENESS)?;
    // A parent that is killed cannot end a function which hangs.
    let parent = getppid();
    thread::Builder::new().spawn(move || {
        while getppid() == parent {
            thread::sleep(ORPHAN_CHECK_INTERVAL);
        }
        std::process::exit(1)
    })?;
    for resource in [Resource::Nofile, Resource::Core] {
        setrlimit(resource, Rlimit { current: Some(0), maximum: Some(0) })?;
    }
    filter_system_calls()
}

/// What is left can compute, manage its memory, tell the time, and use the descriptors that are open.
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
fn filter_system_calls() -> io::Result<()> {
    use libc::*;
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let allowed = [
        [SYS_read, SYS_write, SYS_close, SYS_exit, SYS_exit_group, SYS_getppid, SYS_getrandom].as_slice(),
        &[SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_mprotect, SYS_madvise],
        &[SYS_clock_gettime, SYS_gettimeofday, SYS_clock_nanosleep, SYS_nanosleep, SYS_restart_syscall],
        // A thread makes these as it starts and ends.
        &[SYS_futex, SYS_sched_yield, SYS_sched_getaffinity, SYS_set_robust_list, SYS_rseq, SYS_gettid],
        &[SYS_sigaltstack, SYS_rt_sigprocmask, SYS_rt_sigaction, SYS_rt_sigreturn],
    ];
    let rules = allowed.concat().into_iter().map(|call| (call, Vec::new())).collect();
    let architecture = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter = SeccompFilter::new(rules, SeccompAction::Errno(EPERM as u32), SeccompAction::Allow, architecture);
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    seccompiler::apply_filter_all_threads(&program).map_err(io::Error::other)
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
fn filter_system_calls() -> io::Result<()> {
    Ok(())
}
