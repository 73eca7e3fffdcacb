//! keelmq's own request for who is connected. Version 0 has an empty body, and this response:
//!
//! ```text
//! error code i16
//! [ number i64 | user string | client id string | host string | age ms i64 | idle ms i64 |
//!   throttled ms i64 | requests i64 | received bytes i64 | sent bytes i64 ]
//! ```

use std::time::Duration;

use super::{Malformed, Reader, Writer};
use crate::mail::{ClientStats, Traffic};

pub const KEY: i16 = super::placement::KEY + 1;

/// What comes before the connections.
pub fn encode_head(error_code: i16, count: usize, out: &mut Vec<u8>) {
    let mut writer = Writer::new(out, false);
    writer.i16(error_code);
    writer.count(count);
}

pub fn encode(client: &ClientStats, out: &mut Vec<u8>) {
    let mut writer = Writer::new(out, false);
    writer.i64(client.number as i64);
    writer.string(&client.user);
    writer.string(&client.client_id);
    writer.string(&client.host.map(|host| host.to_string()).unwrap_or_default());
    let times = [client.age, client.idle, client.throttled].map(|it| it.as_millis() as u64);
    let Traffic { requests, received_bytes, sent_bytes } = client.traffic;
    for number in times.into_iter().chain([requests, received_bytes, sent_bytes]) {
        writer.i64(number as i64);
    }
}

/// The error code, and the connections.
pub fn decode(body: &[u8]) -> Result<(i16, Vec<ClientStats>), Malformed> {
    let mut reader = Reader::new(body, false);
    let client = |reader: &mut Reader| {
        let (number, user) = (reader.i64()? as u64, reader.string()?.into());
        let (client_id, host) = (reader.string()?.into(), reader.string()?.parse().ok());
        let mut next = || reader.i64().map(|it| it as u64);
        let [age, idle, throttled] = [next()?, next()?, next()?].map(Duration::from_millis);
        let traffic = Traffic { requests: next()?, received_bytes: next()?, sent_bytes: next()? };
        Ok(ClientStats { number, user, client_id, host, age, idle, throttled, traffic })
    };
    let error_code = reader.i16()?;
    Ok((error_code, (0..reader.count()?).map(|_| client(&mut reader)).collect::<Result<_, _>>()?))
}
