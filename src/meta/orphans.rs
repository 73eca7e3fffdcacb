//! When to abort the transactions that a recovery has cut off from their coordinators.
//!
//! A recovery fences every transactional producer, and each coordinator ends the transactions that it knows. Any
//! that is still open after that has lost its marker or its coordinator's record, and would hold readers back for good.

use std::time::Duration;

use super::catalog::{Catalog, Internal};
use crate::base::time::Moment;

/// For this long every coordinator has to have had a leader.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct OrphanTimer {
    /// The first producer id that is not fenced, and since when the coordinators could have acted on that.
    since: Option<(i64, Moment)>,
}

impl OrphanTimer {
    /// Now and then returns the id below which open transactions are to be aborted.
    #[inline]
    pub fn poll(&mut self, catalog: &Catalog, now: Moment) -> Option<i64> {
        let first_id = Some(catalog.cluster.as_ref()?.first_unfenced_id()).filter(|&it| it > 0)?;
        let are_led = catalog.all_coordinators(Internal::Transactions).all(|it| it.1.is_some());
        self.since =
            are_led.then(|| self.since.filter(|it| it.0 == first_id).unwrap_or((first_id, now)));
        self.since.take_if(|it| now - it.1 >= GRACE).map(|it| it.0)
    }
}
