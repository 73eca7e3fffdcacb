//! Copies an object's bytes, as they arrive, into a read's buffers.

use crate::io::DirectBuffer;

/// Appends to the first buffers that have room, and leaves out those that it has filled.
pub fn scatter(mut bytes: &[u8], into: &mut &mut [DirectBuffer]) {
    while let Some(buffer) = into.first_mut().filter(|_| !bytes.is_empty()) {
        buffer.append(bytes.split_off(..bytes.len().min(buffer.room())).expect("it is as long"));
        if buffer.room() == 0 {
            into.split_off_first_mut();
        }
    }
}
