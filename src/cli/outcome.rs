//! The result of a command.

/// What a command returns. An error is printed as one line, and the exit status is 1.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;
