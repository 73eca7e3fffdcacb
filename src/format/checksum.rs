//! CRC-32C, the checksum of Kafka's record batches and of every file that keelmq writes.

use crc_fast::{CrcAlgorithm, Digest};

/// The CRC-32C of `bytes`.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC-32C of whatever gave `crc`, followed by `bytes`.
pub fn crc32c_append(crc: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, u64::from(!crc));
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_standard_check_value_however_the_input_is_split() {
        let input = b"123456789";
        for at in 0..=input.len() {
            assert_eq!(crc32c_append(crc32c(&input[..at]), &input[at..]), 0xe306_9283);
        }
    }
}
