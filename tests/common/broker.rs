//! Starts, stops and restarts `keelmq serve`. The process and its data go when the handle drops.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::{env, fs};

use kafka_protocol::messages::InitProducerIdRequest;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::requests::{EARLIEST, new_topic};
use super::{Connection, Topic, unique_name, wait_for};

/// A command that runs the binary under test.
pub fn keelmq() -> Command {
    Command::new(env::var_os("KEELMQ_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_keelmq").into()))
}

/// A directory under `target/`, because `/tmp` is often a tmpfs, where a sync does nothing.
pub fn temp_dir() -> TempDir {
    let parent = env!("CARGO_TARGET_TMPDIR");
    fs::create_dir_all(parent).unwrap();
    TempDir::new_in(parent).unwrap()
}

/// Runs a command that should end by itself, and returns its status and its standard error.
pub fn run_to_exit(command: &mut Command) -> (ExitStatus, String) {
    let mut process = Process::spawn(command);
    (process.wait(), process.log())
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// May exceed the number of CPUs; shards then share them.
    pub shards: usize,
    /// By default 32 MiB a shard, because a new broker writes journals of half its memory.
    pub memory: Option<&'static str>,
    pub disk_reserve: Option<&'static str>,
    /// Any others for `keelmq serve`.
    pub flags: &'static [&'static str],
}

impl Default for Options {
    fn default() -> Self {
        Self { shards: 3, memory: None, disk_reserve: None, flags: &[] }
    }
}

impl Options {
    pub fn shards(shards: usize) -> Self {
        Self { shards, ..Self::default() }
    }

    /// The `keelmq serve` command for these options, with HTTP on any free port.
    pub fn command(self, data_dir: &Path, listen: &str) -> Command {
        self.command_with_http(data_dir, listen, "127.0.0.1:0")
    }

    pub fn command_with_http(self, data_dir: &Path, listen: &str, http: &str) -> Command {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
        let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
        let cpus: Vec<_> = cpus.cycle().take(self.shards).map(|cpu| cpu.to_string()).collect();

        let mut command = keelmq();
        command.arg("serve").arg("--data-dir").arg(data_dir);
        if !self.flags.contains(&"--http") {
            command.args(["--http", http]);
        }
        command.args(["--listen", listen, "--cpus", &cpus.join(",")]).args(self.flags);
        let modest = format!("{}MiB", 8 + 32 * self.shards);
        command.args(["--memory", self.memory.unwrap_or(&modest)]);
        if let Some(reserve) = self.disk_reserve {
            command.args(["--disk-reserve", reserve]);
        }
        command
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// SIGTERM, after which the broker must exit with status 0.
    Terminate,
    /// `kill -9`, which must find the broker still running.
    Kill,
}

pub struct Broker {
    address: SocketAddr,
    /// `None` for a broker that someone else runs.
    owned: Option<Owned>,
}

struct Owned {
    // Declared first, so that the process is gone before its directory is removed.
    process: Process,
    data_dir: TempDir,
    options: Options,
}

impl Broker {
    /// A broker with three shards, or the one that `KEELMQ_TEST_BROKER` names.
    pub fn start() -> Self {
        let Ok(address) = env::var("KEELMQ_TEST_BROKER") else {
            return Self::spawn(Options::default());
        };
        let address: SocketAddr = address.parse().expect("KEELMQ_TEST_BROKER is IP:PORT");
        assert!(address.ip().is_loopback(), "tests run only against a broker on loopback");
        let broker = Self { address, owned: None };
        // Apache Kafka refuses the first requests for a producer id while it reserves a block.
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        broker.settle(|| broker.connect().call(0, &request).error_code == 0);
        broker
    }

    /// A broker of the test's own, which it may stop and restart.
    pub fn spawn(options: Options) -> Self {
        let data_dir = temp_dir();
        let (process, address) = Process::serve(data_dir.path(), options);
        Self { address, owned: Some(Owned { process, data_dir, options }) }
    }

    /// Where the broker listens. The port changes with every restart.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where the broker serves HTTP. The port changes with every restart.
    pub fn http_address(&self) -> SocketAddr {
        let log = self.log();
        log.lines()
            .find_map(|line| line.split_once("HTTP is at ")?.1.split_once("://")?.1.parse().ok())
            .unwrap()
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.address)
    }

    /// Creates a topic with a unique name.
    pub fn topic(&self, partitions: i32) -> Topic {
        self.create_topic(&unique_name(), partitions, &[])
    }

    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let mut connection = self.connect();
        let created = connection.create_topic(new_topic(name, partitions, settings));
        assert_eq!(created.error_code, 0, "{created:?}");
        let topic = Topic { name: name.to_owned(), id: created.topic_id };
        self.settle(|| {
            (0..partitions).all(|p| connection.list_offset(&topic, p, EARLIEST).error_code == 0)
        });
        topic
    }

    /// Asserts that a change to the topics, which was acknowledged, has taken effect. Apache Kafka
    /// acknowledges first, so a broker that someone else runs is given time.
    #[track_caller]
    pub fn settle(&self, mut in_effect: impl FnMut() -> bool) {
        match self.owned {
            Some(_) => assert!(in_effect(), "an acknowledged change is not in effect"),
            None => wait_for("a change to take effect", || in_effect().then_some(())),
        }
    }

    pub fn data_dir(&self) -> &Path {
        self.owned.as_ref().expect(NOT_OWNED).data_dir.path()
    }

    /// The most memory that the process has had resident.
    pub fn peak_memory_bytes(&self) -> usize {
        let pid = self.owned.as_ref().expect(NOT_OWNED).process.child.id();
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    }

    /// What the current process has written to standard error: all of it, once it has stopped.
    pub fn log(&self) -> String {
        self.owned.as_ref().expect(NOT_OWNED).process.log()
    }

    /// Waits for a line of the log that has all of `parts`.
    #[track_caller]
    pub fn logs(&self, parts: &[&str]) {
        let has_all = |line: &str| parts.iter().all(|it| line.contains(it));
        wait_for(&format!("{parts:?} in the log"), || {
            self.log().lines().any(has_all).then_some(())
        });
    }

    pub fn signal(&self, signal: Signal) {
        let pid = self.owned.as_ref().expect(NOT_OWNED).process.child.id();
        kill(Pid::from_raw(pid as i32), signal).unwrap();
    }

    pub fn stop(&mut self, how: Stop) {
        let process = &mut self.owned.as_mut().expect(NOT_OWNED).process;
        assert_eq!(process.child.try_wait().unwrap(), None, "the broker had already exited");
        let (signal, exit_code) = match how {
            Stop::Terminate => (Signal::SIGTERM, Some(0)),
            Stop::Kill => (Signal::SIGKILL, None),
        };
        kill(Pid::from_raw(process.child.id() as i32), signal).unwrap();
        let status = process.wait();
        assert_eq!(status.code(), exit_code, "{status} after {signal}");
    }

    /// Starts a stopped broker again on the same data.
    pub fn resume(&mut self, options: Options) {
        let owned = self.owned.as_mut().expect(NOT_OWNED);
        (owned.process, self.address) = Process::serve(owned.data_dir.path(), options);
        owned.options = options;
    }

    pub fn restart(&mut self, how: Stop) {
        self.stop(how);
        self.resume(self.owned.as_ref().expect(NOT_OWNED).options);
    }
}

const NOT_OWNED: &str = "this needs a broker from `Broker::spawn`";

/// A child whose standard error is drained into memory, and shown if the test fails.
struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
    drain: Option<JoinHandle<()>>,
}

impl Process {
    fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let log = Arc::new(Mutex::new(String::new()));
        let sink = Arc::clone(&log);
        let drain = thread::spawn(move || {
            for line in stderr.split(b'\n').map_while(Result::ok) {
                sink.lock().unwrap().extend([&*String::from_utf8_lossy(&line), "\n"]);
            }
        });
        Self { child, log, drain: Some(drain) }
    }

    fn serve(data_dir: &Path, options: Options) -> (Self, SocketAddr) {
        let mut process = Self::spawn(&mut options.command(data_dir, "127.0.0.1:0"));
        let port = wait_for("the broker to listen", || {
            assert_eq!(process.child.try_wait().unwrap(), None, "the broker exited at start-up");
            let log = process.log();
            let (_, rest) = log.split_once("listening on 127.0.0.1:")?;
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        });
        (process, (Ipv4Addr::LOCALHOST, port).into())
    }

    fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    fn wait(&mut self) -> ExitStatus {
        let status = wait_for("the process to exit", || self.child.try_wait().unwrap());
        if let Some(drain) = self.drain.take() {
            drain.join().unwrap();
        }
        status
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.wait();
        if thread::panicking() {
            eprintln!("--- standard error of keelmq ---\n{}", self.log());
        }
    }
}
