//! Why io_uring cannot be used, and what the operator can do about it.
//!
//! The error alone does not say: seccomp and the sysctl both give `EPERM`, and seccomp and a kernel
//! without io_uring both `ENOSYS`. So it is judged together with what the system shows of itself.

use std::{fs, io};

use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::base::units::format_bytes;

/// The first with rings of provided buffers.
const OLDEST_KERNEL: Version = (5, 19);
/// From here on, a kernel that has io_uring has its sysctl.
const KERNEL_WITH_SYSCTL: Version = (6, 6);
const CAP_SYS_ADMIN: u32 = 21;

type Version = (u32, u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub cause: String,
    pub remedy: String,
}

/// What cannot be read is left at its default, and is blamed for nothing.
#[derive(Default)]
struct Facts {
    kernel: Option<Version>,
    /// `kernel.io_uring_disabled`.
    sysctl: Option<u8>,
    /// Whether a sysctl of 1 spares this thread.
    is_privileged: bool,
    has_filter: bool,
    /// Whether even `io_uring_enter` is refused, which the sysctl never does.
    refuses_enter: bool,
    memlock_bytes: Option<u64>,
}

impl Refusal {
    /// `error` is what the calling thread got when it set up a ring.
    pub fn diagnose(error: &io::Error) -> Self {
        Self::judge(error, &Facts::gather())
    }

    fn judge(error: &io::Error, facts: &Facts) -> Self {
        const FILTER: &str = "a seccomp filter blocks it";
        const ALLOW: &str = "allow io_uring_setup, io_uring_enter and io_uring_register in the \
                             container's seccomp profile or the service's SystemCallFilter";
        const ENABLE: &str = "run `sysctl kernel.io_uring_disabled=0` on the host";
        let sysctl = facts.sysctl.filter(|&level| level > u8::from(facts.is_privileged));
        let disabled = |level| format!("the sysctl kernel.io_uring_disabled is {level}");
        let old_kernel = facts.kernel.filter(|&kernel| kernel < OLDEST_KERNEL);
        let is_left_out = facts.sysctl.is_none() && facts.kernel >= Some(KERNEL_WITH_SYSCTL);

        let errno = Errno::from_raw(error.raw_os_error().unwrap_or(0));
        let (cause, remedy) = match (errno, sysctl, old_kernel, facts.memlock_bytes) {
            (Errno::EPERM | Errno::ENOSYS, Some(level), ..) if facts.refuses_enter => {
                (format!("{FILTER}, and {}", disabled(level)), format!("{ALLOW}, and {ENABLE}"))
            }
            (Errno::EPERM, Some(level), ..) => (disabled(level), ENABLE.into()),
            (Errno::EMFILE | Errno::ENFILE, ..) => {
                ("too many files are open".into(), "raise the limit (ulimit -n)".into())
            }
            // Lifting a filter or a limit would not help.
            (_, _, Some((major, minor)), _) => {
                (format!("Linux {major}.{minor} is too old"), "use Linux 5.19 or later".into())
            }
            (Errno::ENOMEM, _, _, Some(bytes)) => (
                format!("its rings exceed the limit of {} on locked memory", format_bytes(bytes)),
                "raise it with ulimit -l, LimitMEMLOCK or Docker's --ulimit memlock".into(),
            ),
            (Errno::ENOSYS, ..) if is_left_out || !facts.has_filter => {
                ("the kernel does not have it".into(), "use one with CONFIG_IO_URING".into())
            }
            (Errno::EPERM | Errno::ENOSYS, ..) if facts.has_filter => (FILTER.into(), ALLOW.into()),
            (Errno::EACCES, ..) if facts.refuses_enter => (FILTER.into(), ALLOW.into()),
            (Errno::EPERM | Errno::EACCES, ..) => (
                "a security module or a sandbox denies it".into(),
                "allow it in the policy of SELinux, AppArmor or the sandbox".into(),
            ),
            _ => (format!("a ring cannot be set up: {error}"), "see the kernel's log".into()),
        };
        Self { cause, remedy }
    }
}

impl Facts {
    fn gather() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        // A filter belongs to a thread.
        let status = read("/proc/thread-self/status");
        let field = |name| status.lines().find_map(|it| it.strip_prefix(name)).unwrap_or("").trim();
        let group = read("/proc/sys/kernel/io_uring_group");
        let mut groups =
            field("Groups:").split_whitespace().chain(field("Gid:").split_whitespace().last());
        let capabilities = u64::from_str_radix(field("CapEff:"), 16).unwrap_or(0);
        // Those of a user namespace do not count.
        let is_on_host = read("/proc/self/uid_map").split_whitespace().eq(["0", "0", "4294967295"]);
        let has_filter = field("Seccomp:") == "2";
        Self {
            kernel: parse_version(&read("/proc/sys/kernel/osrelease")),
            sysctl: read("/proc/sys/kernel/io_uring_disabled").trim().parse().ok(),
            is_privileged: (is_on_host && capabilities >> CAP_SYS_ADMIN & 1 == 1)
                || groups.any(|own| own == group.trim()),
            has_filter,
            refuses_enter: has_filter && refuses_enter(),
            memlock_bytes: getrlimit(Resource::RLIMIT_MEMLOCK)
                .map(|(soft, _)| soft)
                .ok()
                .filter(|&bytes| bytes != RLIM_INFINITY),
        }
    }
}

fn refuses_enter() -> bool {
    // SAFETY: it names no ring and points to nothing.
    let status = unsafe { libc::syscall(libc::SYS_io_uring_enter, -1, 0, 0, 0, 0_usize, 0_usize) };
    Errno::result(status) != Err(Errno::EBADF)
}

fn parse_version(release: &str) -> Option<Version> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    type Change = fn(&mut Facts);

    fn filter(facts: &mut Facts) {
        (facts.has_filter, facts.refuses_enter) = (true, true);
    }

    #[test]
    fn the_cause_that_is_named_is_the_one_whose_remedy_helps() {
        let cases: [(i32, Change, &str, &str); 12] = [
            (libc::EPERM, filter, "seccomp", "io_uring_setup"),
            (libc::ENOSYS, filter, "seccomp", "io_uring_setup"),
            (libc::EPERM, |f| f.sysctl = Some(1), "io_uring_disabled is 1", "sysctl"),
            // A container whose profile allows it.
            (libc::EPERM, |f| (f.sysctl, f.has_filter) = (Some(2), true), "is 2", "sysctl"),
            (
                libc::EPERM,
                |f| (filter(f), f.sysctl = Some(2)).0,
                "seccomp filter blocks it, and",
                "Filter, and",
            ),
            (
                libc::EPERM,
                |f| (f.sysctl, f.is_privileged, f.has_filter) = (Some(1), true, true),
                "seccomp",
                "io_uring_setup",
            ),
            (libc::EINVAL, |f| f.kernel = parse_version("5.15.0-91-generic"), "5.15", "5.19"),
            (libc::EPERM, |f| (filter(f), f.kernel = Some((4, 19))).0, "4.19 is too old", "5.19"),
            (libc::ENOSYS, |f| (filter(f), f.sysctl = None).0, "not have it", "CONFIG_IO_URING"),
            (libc::ENOMEM, |f| f.memlock_bytes = Some(64 << 10), "64 KiB on locked", "ulimit -l"),
            (libc::ENOMEM, |_| {}, "Cannot allocate memory", "log"),
            (libc::EACCES, |f| f.has_filter = true, "security module", "SELinux"),
        ];
        for (errno, change, cause, remedy) in cases {
            let mut facts = Facts { kernel: Some((6, 8)), sysctl: Some(0), ..Facts::default() };
            change(&mut facts);
            let found = Refusal::judge(&io::Error::from_raw_os_error(errno), &facts);
            assert!(found.cause.contains(cause) && found.remedy.contains(remedy), "{found:?}");
            assert_eq!(found.cause.contains("seccomp"), cause.contains("seccomp"), "{found:?}");
        }
    }
}
