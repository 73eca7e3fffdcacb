//! The parts of a request between their tasks and the reply. Each part succeeds or fails by itself.

use super::error::Refusal;
use crate::base::typed::Unpack;
use crate::mail::{Outcome, Outcomes, TaskHandle};

/// A part of a request: the handle of its task, unless it has been refused already.
pub type Submitted<T> = Result<TaskHandle<T>, Refusal>;

/// The part's answer, or whichever refusal it has met before or during its task.
pub fn answer<T, E>(
    submitted: Submitted<Result<T, E>>,
    outcomes: &mut Outcomes,
) -> Result<T, Refusal>
where
    Result<T, E>: Unpack<Outcome>,
    Refusal: From<E>,
{
    Ok(outcomes.take(submitted?)?)
}
