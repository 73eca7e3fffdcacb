//! A throw-away certificate, for a broker that a run starts with TLS.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use tempfile::TempDir;

use super::Error;
use crate::client::Tls;

const CERTIFICATE_FILE: &str = "certificate.pem";
const KEY_FILE: &str = "key.pem";

/// A self-signed certificate for loopback. Dropping it removes its files.
pub struct Certificate {
    dir: TempDir,
    /// A client that trusts it and nothing else.
    pub client: Arc<Tls>,
}

impl Certificate {
    /// Makes a certificate in `dir`, which is empty.
    pub fn new(dir: TempDir) -> Result<Self, Error> {
        let client = write(dir.path()).map_err(Error::system("make a certificate"))?;
        Ok(Self { dir, client: client.into() })
    }

    pub fn file(&self) -> PathBuf {
        self.dir.path().join(CERTIFICATE_FILE)
    }

    pub fn key_file(&self) -> PathBuf {
        self.dir.path().join(KEY_FILE)
    }
}

fn write(dir: &Path) -> io::Result<Tls> {
    let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
    let made = rcgen::generate_simple_self_signed(names).map_err(io::Error::other)?;
    fs::write(dir.join(CERTIFICATE_FILE), made.cert.pem())?;
    fs::write(dir.join(KEY_FILE), made.signing_key.serialize_pem())?;
    Tls::load(Some(&dir.join(CERTIFICATE_FILE)), None).map_err(io::Error::other)
}
