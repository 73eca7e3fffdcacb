//! Seccomp filters that take from a test what a container or a file system may. Each holds for the
//! calling thread, and for the threads and processes that it starts from then on.

use std::{env, panic, thread};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Without {
    /// Its calls give `EPERM`, as in Docker.
    IoUring,
    /// An open with it gives `EINVAL`, as on ramfs. A filter does not see a ring's opens.
    DirectIo,
}

/// Runs `test` on a thread of its own, since a filter cannot be lifted.
pub fn without<T: Send>(taken: &[Without], test: impl FnOnce() -> T + Send) -> T {
    let filtered = || {
        taken.iter().for_each(|taken| seccompiler::apply_filter(&taken.program()).unwrap());
        test()
    };
    thread::scope(|scope| scope.spawn(filtered).join())
        .unwrap_or_else(|it| panic::resume_unwind(it))
}

impl Without {
    fn program(self) -> BpfProgram {
        let is_direct = |argument| {
            let flag = libc::O_DIRECT as u64;
            let (length, has_flag) = (SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag));
            let condition = SeccompCondition::new(argument, length, has_flag, flag).unwrap();
            vec![SeccompRule::new(vec![condition]).unwrap()]
        };
        let (errno, rules) = match self {
            Self::IoUring => {
                let calls = libc::SYS_io_uring_setup..=libc::SYS_io_uring_register;
                (libc::EPERM, calls.map(|call| (call, Vec::new())).collect())
            }
            Self::DirectIo => {
                let calls = [
                    (libc::SYS_openat, is_direct(2)),
                    #[cfg(target_arch = "x86_64")]
                    (libc::SYS_open, is_direct(1)),
                ];
                (libc::EINVAL, calls.into())
            }
        };
        let (refuse, arch) = (SeccompAction::Errno(errno as u32), env::consts::ARCH.try_into());
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch.unwrap());
        filter.unwrap().try_into().unwrap()
    }
}

/// Whether a test of io_uring itself can run. In CI it must, except under `without-io-uring.sh`.
pub fn has_io_uring() -> bool {
    let ring = io_uring::IoUring::new(1).and_then(|ring| {
        let mut probe = io_uring::Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        // It came in Linux 5.19, with all else that keelmq needs.
        let is_recent = probe.is_supported(io_uring::opcode::Socket::CODE);
        is_recent.then_some(()).ok_or(std::io::ErrorKind::Unsupported.into())
    });
    let Err(error) = ring else { return true };
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    assert!(!is_set("CI") || is_set("KEELMQ_TEST_WITHOUT_IO_URING"), "CI lacks io_uring: {error}");
    eprintln!("skipped what needs io_uring: {error}");
    false
}
