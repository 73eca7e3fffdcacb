//! Carries a socket's receives and sends through a cipher, so that its owner sees only plain bytes.
//!
//! The owner passes each operation through [`Tunnel::submit`], and each completion through
//! [`Tunnel::complete`]. One read may decrypt to more than its receive takes. The rest is kept, and
//! completes the next receive without the driver: that is [`Tunnel::take_ready`].

use std::io::{self, IoSlice};

use super::{Completion, Message, Op, Output, Slice, SocketOp};
use crate::base::units::KIB;

/// How much of a message is encrypted for one send.
pub const SEALED_BYTES: usize = 64 * KIB;

pub trait Cipher: Send {
    /// Takes bytes from the peer, and gives `plain` whatever they complete. Returns whether the peer
    /// has said that it sends no more.
    fn open(&mut self, sealed: &[u8], plain: &mut dyn FnMut(&[u8])) -> io::Result<bool>;

    /// Appends all that is to go to the peer, `plain` last.
    fn seal(&mut self, plain: &[IoSlice], sealed: &mut Vec<u8>) -> io::Result<()>;
}

#[cfg(feature = "server")]
impl Cipher for rustls::Connection {
    fn open(&mut self, mut sealed: &[u8], plain: &mut dyn FnMut(&[u8])) -> io::Result<bool> {
        use std::io::BufRead;
        let mut has_ended = false;
        while !has_ended && !sealed.is_empty() {
            has_ended = self.read_tls(&mut sealed)? == 0;
            has_ended |= self.process_new_packets().map_err(io::Error::other)?.peer_has_closed();
            let mut reader = self.reader();
            while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
                let count = bytes.len();
                plain(bytes);
                reader.consume(count);
            }
        }
        Ok(has_ended)
    }

    fn seal(&mut self, plain: &[IoSlice], sealed: &mut Vec<u8>) -> io::Result<()> {
        use std::io::Write;
        self.set_buffer_limit(None);
        // After an error the writer fails, and the alert that tells of it has yet to go out.
        let plain_bytes: usize = plain.iter().map(|part| part.len()).sum();
        if plain_bytes > 0 && self.writer().write_vectored(plain)? < plain_bytes {
            return Err(io::ErrorKind::WriteZero.into());
        }
        while self.wants_write() {
            self.write_tls(sealed)?;
        }
        Ok(())
    }
}

/// About how many bytes pass through the cipher because of a completion.
pub fn cipher_bytes(Completion { op, result, .. }: &Completion) -> usize {
    match (op, result) {
        (_, Ok(Output::Received(sealed))) => sealed.len(),
        (Op::Socket(_, SocketOp::Send(sealed)), _) => sealed.len(),
        _ => 0,
    }
}

pub enum TunnelStep {
    /// The owner's operation has ended.
    Done(SocketOp, io::Result<Output>),
    /// It goes on with this one.
    Again(SocketOp),
}

pub struct Tunnel {
    cipher: Box<dyn Cipher>,
    /// Decrypted, and not yet taken.
    plain: Vec<u8>,
    /// Nothing follows that.
    has_ended: bool,
    receive: Option<SocketOp>,
    /// With how many of its bytes are on their way.
    send: Option<(Message, usize)>,
}

impl Tunnel {
    pub fn new(cipher: Box<dyn Cipher>) -> Self {
        Self { cipher, plain: Vec::new(), has_ended: false, receive: None, send: None }
    }

    /// What the driver has to do for `op`, unless that is a receive that is ready.
    pub fn submit(&mut self, op: SocketOp) -> Option<SocketOp> {
        match op {
            SocketOp::Receive | SocketOp::ReceiveInto { .. } => {
                self.receive = Some(op);
                (self.plain.is_empty() && !self.has_ended).then_some(SocketOp::Receive)
            }
            SocketOp::Send(message) => {
                let (mut sealed, mut room_bytes) = (Message::default(), SEALED_BYTES);
                let parts = Vec::from_iter(message.unsent().map_while(|part| {
                    let part = &part[..part.len().min(room_bytes)];
                    room_bytes -= part.len();
                    (!part.is_empty()).then(|| IoSlice::new(part))
                }));
                let plain_bytes = SEALED_BYTES - room_bytes;
                sealed.bytes.reserve(plain_bytes + plain_bytes / 256 + 64);
                // An empty send comes back at once, and is taken for the failure.
                if self.cipher.seal(&parts, &mut sealed.bytes).is_err() {
                    sealed.clear();
                }
                self.send = Some((message, plain_bytes));
                Some(SocketOp::Send(sealed))
            }
            SocketOp::Accept | SocketOp::Shutdown | SocketOp::Close => Some(op),
        }
    }

    /// Completes the receive for which [`Self::submit`] had nothing to do, if there is one.
    pub fn take_ready(&mut self) -> Option<(SocketOp, Output)> {
        let mut op = self.receive.take_if(|_| !self.plain.is_empty() || self.has_ended)?;
        let mut plain = std::mem::take(&mut self.plain);
        if let SocketOp::Receive = op {
            return Some((op, Output::Received(Slice::copy_of(&plain))));
        }
        self.plain = plain.split_off(fill(&mut op, &plain));
        Some((op, Output::Done))
    }

    pub fn complete(&mut self, op: SocketOp, result: io::Result<Output>) -> TunnelStep {
        match (op, result) {
            (SocketOp::Send(sealed), Ok(_)) if !sealed.is_sent() => {
                TunnelStep::Again(SocketOp::Send(sealed))
            }
            (SocketOp::Send(sealed), result) => {
                let (mut message, plain_bytes) = self.send.take().expect("it was being sent");
                message.sent_bytes += plain_bytes;
                let failure = io::ErrorKind::WriteZero.into();
                TunnelStep::Done(
                    SocketOp::Send(message),
                    if sealed.is_empty() { Err(failure) } else { result },
                )
            }
            (SocketOp::Receive, Ok(Output::Received(sealed))) if !sealed.is_empty() => {
                self.open(&sealed)
            }
            (SocketOp::Receive, result) => {
                TunnelStep::Done(self.receive.take().expect("it was receiving"), result)
            }
            (op, result) => TunnelStep::Done(op, result),
        }
    }

    fn open(&mut self, sealed: &[u8]) -> TunnelStep {
        let (mut op, mut has_grown) = (self.receive.take().expect("it was receiving"), false);
        let opened = self.cipher.open(sealed, &mut |bytes| {
            let taken_bytes = fill(&mut op, bytes);
            has_grown |= taken_bytes > 0;
            self.plain.extend(&bytes[taken_bytes..]);
        });
        self.has_ended = matches!(opened, Ok(true));
        if opened.is_err() || has_grown {
            return TunnelStep::Done(op, opened.map(|_| Output::Done));
        }
        self.receive = Some(op);
        match self.take_ready() {
            Some((op, output)) => TunnelStep::Done(op, Ok(output)),
            None => TunnelStep::Again(SocketOp::Receive),
        }
    }
}

/// Gives a receive that has its own buffer as much as it takes, and returns how much that is.
fn fill(receive: &mut SocketOp, bytes: &[u8]) -> usize {
    let SocketOp::ReceiveInto { buffer, up_to_bytes } = receive else { return 0 };
    let count = up_to_bytes.saturating_sub(buffer.len()).min(buffer.room()).min(bytes.len());
    buffer.append(&bytes[..count]);
    count
}
