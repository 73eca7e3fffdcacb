//! Reads through the entries that a container had at one moment.

use std::collections::VecDeque;
use std::sync::Arc;

use super::blocking::block_on;
use super::handle::Handle;
use super::service::{self, Scope, View};
use super::{Error, Result};
use crate::base::units::KIB;

const READ_BYTES: usize = 256 * KIB;

pub struct Scanned {
    pub offset: u64,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

pub struct Scan {
    handle: Handle,
    /// Its entries stay in the log for as long as this is held.
    view: Arc<View>,
    /// The first entry that has not been read.
    next: Option<u64>,
    read: VecDeque<Scanned>,
}

impl Scan {
    pub fn new(handle: &Handle) -> Result<Self> {
        let view = block_on(handle.access(async |access| {
            let view = access.view();
            access.await_sync(service::Shown::UpTo(u64::MAX)).await.map(|()| view)
        }))?;
        // It may outlive the transaction.
        let handle = Handle { scope: Scope { txn: None, ..handle.scope }, ..handle.clone() };
        Ok(Self { handle, next: view.entries.min(), view, read: VecDeque::new() })
    }

    fn read_from(&mut self, first: u64) -> Result<()> {
        let read = self.handle.access(async move |access| access.read(first, READ_BYTES).await);
        let (bytes, mut wanted) = (block_on(read)?.unwrap_or_default(), self.view.entries.iter());
        wanted.advance_to(first);
        let mut wanted = wanted.peekable();
        service::each_record(&bytes, |_, record| {
            if let Some(offset) = wanted.next_if_eq(&(record.offset as u64)) {
                let [key, value] =
                    [record.key, record.value].map(|it| it.unwrap_or_default().to_vec());
                self.read.push_back(Scanned { offset, key, value });
            }
            Ok(())
        })?;
        if self.read.is_empty() {
            return Err(Error::lost(first));
        }
        self.next = wanted.next();
        Ok(())
    }
}

impl Iterator for Scan {
    type Item = Result<Scanned>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.read.is_empty() {
            let first = self.next.take()?;
            if let Err(error) = self.read_from(first) {
                return Some(Err(error));
            }
        }
        self.read.pop_front().map(Ok)
    }
}
