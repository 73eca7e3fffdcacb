//! Warns of a variable that was probably meant for keelmq, and that nothing reads.

use super::serve;
use super::text::warn;

/// Those that are read without clap.
const OTHERS: [&str; 4] =
    ["KEELMQ_BROKER_HTTP", "KEELMQ_NEW_PASSWORD", "KEELMQ_PASSWORD", "KEELMQ_PORT"];

/// Other unknown ones are passed over, since Kubernetes makes some for each service.
pub fn warn_of_mistakes(command: impl FnOnce() -> clap::Command, is_serving: bool) {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_ours = |name: &String| {
        name.get(..6)
            .is_some_and(|it| strsim::damerau_levenshtein(&it.to_uppercase(), "KEELMQ") <= 2)
    };
    let given = Vec::from_iter(names.filter(is_ours));
    if given.is_empty() {
        return;
    }
    let mut known = Vec::from_iter(serve::variables().into_iter().chain(OTHERS.map(String::from)));
    collect(&command(), &mut known);
    // clap is not told of a variable that is empty.
    for name in given
        .iter()
        .filter(|it| !known.contains(it) && std::env::var_os(it).is_some_and(|it| !it.is_empty()))
    {
        match known.iter().find(|it| strsim::damerau_levenshtein(it, &name.to_uppercase()) <= 1) {
            Some(meant) => warn(&format!("{name} has no effect; did you mean {meant}?")),
            None => {
                let pointer =
                    name.strip_prefix("KEELMQ_").and_then(serve::pointer).filter(|_| is_serving);
                pointer.into_iter().for_each(|it| warn(&format!("{name} has no effect: {it}")))
            }
        }
    }
}

fn collect(command: &clap::Command, known: &mut Vec<String>) {
    known
        .extend(command.get_arguments().filter_map(|it| Some(it.get_env()?.to_str()?.to_string())));
    command.get_subcommands().for_each(|it| collect(it, known));
}
