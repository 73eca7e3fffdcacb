//! A keelmq of the benchmark's own, in a scratch directory. Dropping it ends the process and
//! removes the directory, however the run ended.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use tempfile::TempDir;

use super::certificate::Certificate;
use super::{Error, pin};
use crate::client::Security;

/// How many of the broker's last lines explain its exit.
const LAST_LINES: usize = 3;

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

impl Spawn {
    fn launch(&self, data_dir: &Path, certificate: Option<&Certificate>) -> Result<Child, Error> {
        pin(&self.cpus)?;
        let cpus: Vec<_> = self.cpus.iter().map(usize::to_string).collect();
        let mut command = Command::new(&self.program);
        // The `KEELMQ_*` variables are meant for the user's real broker: its tier, its listeners,
        // its log's format.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"KEELMQ_") && name != "KEELMQ_IO" {
                command.env_remove(name);
            }
        }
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
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        command.spawn().map_err(Error::system("start the broker"))
    }
}

pub struct OwnBroker {
    child: Child,
    pub address: String,
    pub http_address: Option<String>,
    log: Option<JoinHandle<String>>,
    spawn: Spawn,
    certificate: Option<Certificate>,
    /// Removed after `drop` has ended the process that writes to it.
    data_dir: TempDir,
}

impl OwnBroker {
    /// Starts a broker with its data under `dir`, and waits until it listens.
    ///
    /// Leaves the calling thread on the broker's CPUs: the child inherits them, which keeps its
    /// background threads off the generator's.
    pub fn start(spawn: &Spawn, dir: &Path, timeout: Duration) -> Result<Self, Error> {
        let scratch = || {
            let made = tempfile::Builder::new().prefix("keelmq-bench-").tempdir_in(dir);
            made.map_err(|source| Error::Scratch { dir: dir.to_owned(), source })
        };
        let data_dir = scratch()?;
        let certificate = spawn.tls.then(|| Certificate::new(scratch()?)).transpose()?;
        let mut broker = Self {
            child: spawn.launch(data_dir.path(), certificate.as_ref())?,
            address: String::new(),
            http_address: None,
            log: None,
            spawn: spawn.clone(),
            certificate,
            data_dir,
        };
        broker.await_address(timeout)?;
        Ok(broker)
    }

    /// After [`Self::end`], starts it as before on the same data. It gets a new address.
    pub fn start_again(&mut self, timeout: Duration) -> Result<(), Error> {
        self.child = self.spawn.launch(self.data_dir.path(), self.certificate.as_ref())?;
        self.await_address(timeout)
    }

    fn await_address(&mut self, timeout: Duration) -> Result<(), Error> {
        let (listening, address) = mpsc::channel();
        self.log =
            self.child.stderr.take().map(|log| std::thread::spawn(|| follow(log, listening)));
        (self.address, self.http_address) =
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

    /// The broker's last log lines as an error, if it has exited; otherwise `error`.
    pub fn explain(&mut self, error: Error) -> Error {
        // A dying process closes its sockets a moment before it can be reaped.
        std::thread::sleep(Duration::from_millis(100));
        match self.child.try_wait() {
            // Without a log reader the broker has been ended already, and `error` has its last log
            // lines.
            Ok(Some(status)) if self.log.is_some() => {
                Error::BrokerExited(format!("{status}; {}", self.end()))
            }
            _ => error,
        }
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

/// Reads the broker's log to its end, so that a full pipe never blocks it. Sends the addresses
/// for Kafka and HTTP when they have appeared, and returns the last lines.
fn follow(log: impl Read, listening: mpsc::Sender<(String, Option<String>)>) -> String {
    const MARK: &str = "listening on 127.0.0.1:";
    let (mut last, mut http) = (VecDeque::new(), None);
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).trim().to_owned();
        if let Some((_, address)) = line.split_once("HTTP is at http://") {
            http = Some(address.to_owned());
        }
        if let Some((_, rest)) = line.split_once(MARK) {
            let port: String = rest.chars().take_while(char::is_ascii_digit).collect();
            // Only the first such line has a receiver.
            let _ = listening.send((format!("127.0.0.1:{port}"), http.take()));
        }
        if last.len() == LAST_LINES {
            last.pop_front();
        }
        last.extend((!line.is_empty()).then_some(line));
    }
    Vec::from(last).join(" / ")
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
        let log = "one\nINFO HTTP is at http://127.0.0.1:4101\nINFO listening on 127.0.0.1:4100, 2 shards\n\nlast\n";
        let last = follow(log.as_bytes(), listening);
        assert_eq!(
            address.recv().unwrap(),
            ("127.0.0.1:4100".into(), Some("127.0.0.1:4101".into()))
        );
        assert!(last.ends_with("2 shards / last") && !last.contains("one"), "{last}");
    }
}
