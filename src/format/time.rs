//! A batch's two times. Its *arrival* is by the broker's clock, and its age counts from that. Its
//! records' timestamps are whatever the producer chose, and serve only look-ups.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// When a batch reached the broker, in Unix seconds. It is rounded up, so no batch seems older than it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arrival(pub u32);

impl Arrival {
    /// Later ones would make a [`BatchTime`] look like one of format 1. This is in the year 2106.
    const LAST: u32 = u32::MAX - (1 << 16);

    pub fn at(unix_ms: i64) -> Self {
        Self((unix_ms.max(0) as u64).div_ceil(1000).min(Self::LAST.into()) as u32)
    }

    pub fn unix_ms(self) -> i64 {
        i64::from(self.0) * 1000
    }
}

/// A batch's arrival and its greatest timestamp, in one field of an index entry.
///
/// ```text
/// 1 | arrival (32 bits) | shift (6 bits) | mantissa (25 bits, signed)
/// ```
///
/// The timestamp is `mantissa << shift` milliseconds after the arrival, rounded down. So it is exact
/// within four hours of the arrival, and otherwise good to seven digits of that distance.
///
/// Format 1 did not record arrivals. Its field is the timestamp, or a small negative number for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchTime(pub(super) i64);

const MANTISSA_BITS: u32 = 25;
const SHIFT_BITS: u32 = 6;
const ARRIVAL_AT: u32 = MANTISSA_BITS + SHIFT_BITS;

impl BatchTime {
    /// A batch that is copied from format 1 has no `arrival`.
    pub fn new(max_timestamp: i64, arrival: Option<Arrival>) -> Self {
        let max_timestamp = max_timestamp.max(-1);
        let Some(arrival) = arrival.map(|it| it.min(Arrival(Arrival::LAST))) else {
            return Self(max_timestamp);
        };
        let distance_ms = max_timestamp - arrival.unix_ms();
        let bits = i64::BITS + 1 - distance_ms.max(!distance_ms).leading_zeros();
        let shift = bits.saturating_sub(MANTISSA_BITS);
        let mantissa = (distance_ms >> shift) & ((1 << MANTISSA_BITS) - 1);
        Self(
            i64::MIN
                | i64::from(arrival.0) << ARRIVAL_AT
                | i64::from(shift) << MANTISSA_BITS
                | mantissa,
        )
    }

    pub fn arrival(self) -> Option<Arrival> {
        let arrival = (self.0 >> ARRIVAL_AT) as u32;
        (self.0 < 0 && arrival <= Arrival::LAST).then_some(Arrival(arrival))
    }

    /// The bounds of the batch's greatest timestamp, which is -1 if its records have none.
    pub fn max_timestamp(self) -> RangeInclusive<i64> {
        let Some(arrival) = self.arrival() else { return self.0.max(-1)..=self.0.max(-1) };
        let shift = (self.0 >> MANTISSA_BITS) & ((1 << SHIFT_BITS) - 1);
        let mantissa = self.0 << (i64::BITS - MANTISSA_BITS) >> (i64::BITS - MANTISSA_BITS);
        let least = i128::from(arrival.unix_ms()) + (i128::from(mantissa) << shift);
        let bound = |it: i128| it.clamp(-1, i64::MAX.into()) as i64;
        bound(least)..=bound(least + (1 << shift) - 1)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const NOW_MS: i64 = 1_700_000_000_001;

    #[test]
    fn the_arrival_is_kept_and_the_timestamp_lies_within_its_bounds() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..100_000 {
            let mut any = || random.random::<i64>() >> random.random_range(0..64);
            let arrival = Arrival::at(any());
            for timestamp in [any(), arrival.unix_ms().saturating_add(any()), -1, i64::MAX] {
                let time = BatchTime::new(timestamp, Some(arrival));
                assert_eq!(time.arrival(), Some(arrival));
                assert!(time.max_timestamp().contains(&timestamp.max(-1)), "{timestamp}");
            }
        }
    }

    #[test]
    fn a_timestamp_within_four_hours_of_the_arrival_is_exact() {
        for timestamp in [0, 1, -1, 4 * 3_600_000, -4 * 3_600_000].map(|ms| NOW_MS + ms) {
            let time = BatchTime::new(timestamp, Some(Arrival::at(NOW_MS)));
            assert_eq!(time.max_timestamp(), timestamp..=timestamp);
        }
    }

    #[test]
    fn a_field_of_format_1_has_a_timestamp_and_no_arrival() {
        for (field, timestamp) in [(NOW_MS, NOW_MS), (i64::MAX, i64::MAX), (!NOW_MS, -1), (!0, -1)]
        {
            let time = BatchTime(field);
            assert_eq!((time.arrival(), time.max_timestamp()), (None, timestamp..=timestamp));
            assert_eq!(BatchTime::new(timestamp, None).max_timestamp(), timestamp..=timestamp);
        }
    }
}
