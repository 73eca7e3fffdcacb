//! Which partition a key belongs to, by the rule of Kafka's Java client, so that both agree.

pub fn partition_for(key: &[u8], partition_count: usize) -> i32 {
    ((murmur2(key) & 0x7fff_ffff) as usize % partition_count) as i32
}

/// 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = SEED ^ bytes.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (mixed ^ mixed >> 24).wrapping_mul(M);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_the_java_clients() {
        let keys = ["", "a", "ké", "user", "user-1", "ünïcödé"];
        assert_eq!(
            keys.map(|key| murmur2(key.as_bytes()) as i32),
            [275646681, -1563381124, -1116372077, 843406574, 1404122828, 201421315,]
        );
    }
}
