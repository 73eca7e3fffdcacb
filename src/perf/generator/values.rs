//! The bytes that values are cut from.

use rand::RngExt;

const EVENTS: &[&str] = &["page_view", "search", "add_to_cart", "checkout", "login", "review"];
const SECTIONS: &[&str] = &["books", "garden", "kitchen", "music", "outdoors", "tools", "toys"];
const COUNTRIES: &[&str] = &["BR", "DE", "FR", "GB", "IN", "JP", "NG", "US"];
const DEVICES: &[&str] = &["android", "desktop", "iphone", "tablet"];

/// Bytes that nothing compresses.
pub fn random(size_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; size_bytes];
    rand::fill(&mut bytes[..]);
    bytes
}

/// Lines of JSON, in which short runs that repeat alternate with numbers that do not. In bulk, lz4
/// shrinks them to about a third.
pub fn text(size_bytes: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size_bytes);
    while bytes.len() < size_bytes {
        bytes.extend_from_slice(event().as_bytes());
    }
    bytes.truncate(size_bytes);
    bytes
}

fn event() -> String {
    let mut rng = rand::rng();
    let [event, section, country, device] =
        [EVENTS, SECTIONS, COUNTRIES, DEVICES].map(|words| words[rng.random_range(..words.len())]);
    let [user, item, cents, ms] =
        [1_000_000, 100_000, 20_000, 1000].map(|n: u32| rng.random_range(..n));
    let id: u32 = rng.random();
    format!(
        "{{\"id\":\"{id:08x}\",\"event\":\"{event}\",\"user_id\":{user},\
         \"path\":\"/shop/{section}/{item}\",\"price_cents\":{cents},\"country\":\"{country}\",\
         \"device\":\"{device}\",\"elapsed_ms\":{ms}}}\n"
    )
}
