//! A keelmq of the benchmark's own, in a scratch directory. Dropping it ends the process and
//! removes the directory, however the run ended.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use tempfile::TempDir;

use super::certificate::Certificate;
use super::{Error, pin};
use crate::client::Security;

/// How many of the broker's last lines explain its exit.
const LAST_LINES: usize = 3;
/// A dying process closes its sockets a moment before it can be reaped.
pub const DYING_TIME: Duration = Duration::from_millis(100);

/// How to start a broker.
#[derive(Clone, Debug, Default)]
pub struct Spawn {
    /// The keelmq executable.
    pub program: PathBuf,
    /// One for each shard, so a CPU may come more than once.
    pub cpus: Vec<usize>,
    pub memory_bytes: Option<u64>,
    pub tier: Option<String>,
    /// Whether its Kafka port has TLS. Its HTTP never has.
    pub tls: bool,
}

/// A broker's place in a cluster.
#[derive(Clone, Debug)]
enum Role {
    Alone,
    Founder,
    /// Joins the node that takes peers at this address.
    Joiner(String),
}

impl Spawn {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        // The `KEELMQ_*` variables are meant for the user's real broker: its tier, its listeners,
        // its log's format.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"KEELMQ_") && name != "KEELMQ_IO" {
                command.env_remove(name);
            }
        }
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        command
    }

    /// Marks a directory as that of a cluster's founder.
    fn found_cluster(&self, data_dir: &Path) -> Result<(), Error> {
        let output = self.command().args(["cluster", "init", "--data-dir"]).arg(data_dir).output();
        let output = output.map_err(Error::system("run `keelmq cluster init`"))?;
        if output.status.success() {
            return Ok(());
        }
        let last_lines = follow(&output.stderr[..], mpsc::channel().0);
        Err(Error::NotFounded(format!("{}; {last_lines}", output.status)))
    }

    fn launch(
        &self,
        data_dir: &Path,
        certificate: Option<&Certificate>,
        role: &Role,
    ) -> Result<Child, Error> {
        pin(&self.cpus)?;
        let cpus: Vec<_> = self.cpus.iter().map(usize::to_string).collect();
        let mut command = self.command();
        command.arg("serve").arg("--data-dir").arg(data_dir);
        if let Some(certificate) = certificate {
            command.args(["--listen", "ssl://127.0.0.1:0"]);
            command.arg("--tls-cert").arg(certificate.file());
            command.arg("--tls-key").arg(certificate.key_file());
        } else {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        command.args(["--http", "127.0.0.1:0", "--cpus", &cpus.join(",")]);
        if let Some(bytes) = self.memory_bytes {
            command.args(["--memory", &bytes.to_string()]);
        }
        command.args(self.tier.iter().flat_map(|url| ["--tier", url]));
        match role {
            Role::Alone => &mut command,
            Role::Founder => command.args(["--peer-listen", "127.0.0.1:0"]),
            Role::Joiner(peer) => command.args(["--peer-listen", "127.0.0.1:0", "--join", peer]),
        };
        command.spawn().map_err(Error::system("start the broker"))
    }
}

/// Where a broker's log says that it listens.
#[derive(Debug, Default, PartialEq)]
struct Addresses {
    kafka: String,
    http: Option<String>,
    peer: Option<String>,
}

pub struct OwnBroker {
    child: Child,
    pub address: String,
    pub http_address: Option<String>,
    peer_address: Option<String>,
    log: Option<JoinHandle<String>>,
    spawn: Spawn,
    role: Role,
    /// The nodes of a cluster share one.
    certificate: Option<Arc<Certificate>>,
    /// Removed after `drop` has ended the process that writes to it.
    data_dir: TempDir,
}

impl OwnBroker {
    /// Starts a broker with its data under `dir`, and waits until it listens.
    ///
    /// Leaves the calling thread on the broker's CPUs: the child inherits them, which keeps its
    /// background threads off the generator's.
    pub fn start(spawn: &Spawn, dir: &Path, timeout: Duration) -> Result<Self, Error> {
        Self::start_first(spawn, Role::Alone, dir, timeout)
    }

    /// Like [`Self::start`], for the founder of a cluster.
    pub fn found(spawn: &Spawn, dir: &Path, timeout: Duration) -> Result<Self, Error> {
        Self::start_first(spawn, Role::Founder, dir, timeout)
    }

    /// Starts another node like this one, which joins its cluster.
    pub fn start_peer(&self, dir: &Path, timeout: Duration) -> Result<Self, Error> {
        let unknown = || Error::NotFounded("the founder did not log where peers connect".into());
        let role = Role::Joiner(self.peer_address.clone().ok_or_else(unknown)?);
        Self::start_as(&self.spawn, role, self.certificate.clone(), dir, timeout)
    }

    fn start_first(
        spawn: &Spawn,
        role: Role,
        dir: &Path,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let certificate = spawn.tls.then(|| Certificate::new(scratch(dir)?)).transpose()?;
        Self::start_as(spawn, role, certificate.map(Arc::new), dir, timeout)
    }

    fn start_as(
        spawn: &Spawn,
        role: Role,
        certificate: Option<Arc<Certificate>>,
        dir: &Path,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let data_dir = scratch(dir)?;
        if let Role::Founder = role {
            spawn.found_cluster(data_dir.path())?;
        }
        let mut broker = Self {
            child: spawn.launch(data_dir.path(), certificate.as_deref(), &role)?,
            address: String::new(),
            http_address: None,
            peer_address: None,
            log: None,
            spawn: spawn.clone(),
            role,
            certificate,
            data_dir,
        };
        broker.await_address(timeout)?;
        Ok(broker)
    }

    /// After [`Self::end`], starts it as before on the same data. It gets a new address.
    pub fn start_again(&mut self, timeout: Duration) -> Result<(), Error> {
        self.child =
            self.spawn.launch(self.data_dir.path(), self.certificate.as_deref(), &self.role)?;
        self.await_address(timeout)
    }

    fn await_address(&mut self, timeout: Duration) -> Result<(), Error> {
        let (listening, address) = mpsc::channel();
        self.log =
            self.child.stderr.take().map(|log| std::thread::spawn(|| follow(log, listening)));
        Addresses { kafka: self.address, http: self.http_address, peer: self.peer_address } =
            address.recv_timeout(timeout).map_err(|error| match error {
                RecvTimeoutError::Timeout => Error::BrokerNotListening(self.end()),
                RecvTimeoutError::Disconnected => Error::BrokerExited(self.end()),
            })?;
        Ok(())
    }

    /// What a client of its Kafka port needs.
    pub fn security(&self) -> Security {
        Security { tls: self.certificate.as_ref().map(|it| it.client.clone()), login: None }
    }

    pub fn data_dir(&self) -> &Path {
        self.data_dir.path()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its exit status and last log lines, if it has exited by itself.
    pub fn exit(&mut self) -> Option<String> {
        // Without a log reader the broker has been ended already, and an error has its last lines.
        let status = self.child.try_wait().ok().flatten().filter(|_| self.log.is_some())?;
        Some(format!("{status}; {}", self.end()))
    }

    /// Ends the process with SIGKILL, and returns its last log lines.
    pub fn end(&mut self) -> String {
        // Either fails only when the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.log.take().and_then(|log| log.join().ok()).unwrap_or_default()
    }
}

impl Drop for OwnBroker {
    fn drop(&mut self) {
        self.end();
    }
}

fn scratch(dir: &Path) -> Result<TempDir, Error> {
    let made = tempfile::Builder::new().prefix("keelmq-bench-").tempdir_in(dir);
    made.map_err(|source| Error::Scratch { dir: dir.to_owned(), source })
}

/// Reads the broker's log to its end, so that a full pipe never blocks it. Sends its addresses
/// when they have appeared, and returns the last lines.
fn follow(log: impl Read, listening: mpsc::Sender<Addresses>) -> String {
    let (mut last, mut found) = (VecDeque::new(), Addresses::default());
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).trim().to_owned();
        if let Some((_, address)) = line.split_once("HTTP is at http://") {
            found.http = Some(address.to_owned());
        }
        found.peer = address_after("peers connect to ", &line).or(found.peer);
        if let Some(kafka) = address_after("listening on ", &line) {
            // Only the first such line has a receiver.
            let _ = listening.send(Addresses { kafka, ..std::mem::take(&mut found) });
        }
        if last.len() == LAST_LINES {
            last.pop_front();
        }
        last.extend((!line.is_empty()).then_some(line));
    }
    Vec::from(last).join(" / ")
}

/// The loopback address that follows `words` in a log line.
fn address_after(words: &str, line: &str) -> Option<String> {
    let (_, rest) = line.split_once(&format!("{words}127.0.0.1:"))?;
    let port: String = rest.chars().take_while(char::is_ascii_digit).collect();
    Some(format!("127.0.0.1:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts a shell in keelmq's place. It takes `serve` for the name of a script, and finds none.
    #[test]
    fn a_broker_that_fails_to_start_is_quoted_and_leaves_no_files() {
        let dir = tempfile::tempdir().unwrap();
        let cpus = crate::base::cpus::allowed();
        let spawn = Spawn { program: "/bin/sh".into(), cpus, ..Spawn::default() };
        let error = OwnBroker::start(&spawn, dir.path(), Duration::from_secs(30)).err().unwrap();
        assert!(matches!(&error, Error::BrokerExited(words) if words.contains("serve")), "{error}");
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn the_address_is_found_in_a_log_line() {
        let (listening, address) = mpsc::channel();
        let log = "one\nINFO HTTP is at http://127.0.0.1:4101\nINFO peers connect to 127.0.0.1:4102\nINFO listening on 127.0.0.1:4100, 2 shards\n\nlast\n";
        let last = follow(log.as_bytes(), listening);
        let [kafka, http, peer] = [4100, 4101, 4102].map(|port| format!("127.0.0.1:{port}"));
        assert_eq!(
            address.recv().unwrap(),
            Addresses { kafka, http: Some(http), peer: Some(peer) }
        );
        assert!(last.ends_with("2 shards / last") && !last.contains("one"), "{last}");
    }
}
