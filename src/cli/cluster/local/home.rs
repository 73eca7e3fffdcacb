//! The directory of a local cluster: `node-N` and `node-N.log` for each node, and `peer-ports`.
//!
//! Members know each other by their peer addresses, so a later run takes the same ports.

use std::error::Error;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

use super::port::Port;
use crate::cli::Outcome;
use crate::io::{DiskError, lock};
use crate::server;

const PEER_PORTS: &str = "peer-ports";
const DEFAULT_NODES: usize = 3;

pub struct Home {
    pub path: PathBuf,
    /// Removes the directory when it is dropped.
    temporary: Option<TempDir>,
    _lock: File,
}

impl Home {
    /// Without a path the directory is a temporary one.
    pub fn open(path: Option<PathBuf>) -> Result<Self, Box<dyn Error>> {
        let (path, temporary) = match path {
            Some(path) => (path, None),
            None => {
                let made = TempDir::with_prefix("keelmq-cluster-").map_err(|error| {
                    format!("cannot make a temporary directory: {error}; give --data-dir")
                })?;
                (made.path().to_owned(), Some(made))
            }
        };
        let in_use =
            || format!("{path:?} is in use; stop what uses it, or give another --data-dir");
        let _lock = lock::lock_directory(&path)?.ok_or_else(in_use)?;
        Ok(Self { path, temporary, _lock })
    }

    pub fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }

    /// `place` counts from 0.
    pub fn data_dir(&self, place: usize) -> PathBuf {
        self.path.join(format!("node-{}", place + 1))
    }

    /// Reserves a peer port for each node: those that it had, and free ones for new nodes. In an
    /// empty directory it founds the cluster first.
    pub fn peer_ports(&self, nodes: Option<usize>) -> Result<Vec<Port>, Box<dyn Error>> {
        let stored = self.stored_ports()?;
        let nodes = nodes.unwrap_or(if stored.is_empty() { DEFAULT_NODES } else { stored.len() });
        if nodes < stored.len() {
            let (path, stored) = (&self.path, stored.len());
            return Err(
                format!("the cluster in {path:?} has {stored} nodes; leave out --nodes").into()
            );
        }
        if stored.is_empty() {
            self.found()?;
        }
        let reserve = |place| match stored.get(place) {
            None => Port::reserve(0),
            Some(&number) => Port::reserve(number).map_err(|error| {
                format!("{error}; this cluster's nodes know each other by it, so stop what uses it")
            }),
        };
        let ports = (0..nodes).map(reserve).collect::<Result<Vec<_>, _>>()?;
        self.store_ports(&ports)?;
        Ok(ports)
    }

    fn found(&self) -> Outcome {
        let path = &self.path;
        let mut entries = path.read_dir().map_err(|cause| DiskError::new("list", path, cause))?;
        if entries.any(|entry| entry.is_ok_and(|it| it.file_name() != "lost+found")) {
            let problem = "is not empty, and holds no local cluster; give another --data-dir";
            return Err(format!("{path:?} {problem}").into());
        }
        server::found_cluster(&self.data_dir(0))?;
        Ok(())
    }

    fn stored_ports(&self) -> Result<Vec<u16>, Box<dyn Error>> {
        let path = self.path.join(PEER_PORTS);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            read => read.map_err(|cause| DiskError::new("read", &path, cause))?,
        };
        let ports: Result<_, _> = text.split_whitespace().map(str::parse).collect();
        Ok(ports.map_err(|_| format!("{path:?} must have a port for each node, one on a line"))?)
    }

    fn store_ports(&self, ports: &[Port]) -> Result<(), DiskError> {
        let store = |path: &Path| {
            let mut file = NamedTempFile::new_in(&self.path)?;
            ports.iter().try_for_each(|port| writeln!(file, "{}", port.number))?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(&self.path)?.sync_all()
        };
        let path = self.path.join(PEER_PORTS);
        store(&path).map_err(|cause| DiskError::new("write", &path, cause))
    }
}
