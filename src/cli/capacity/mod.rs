//! `keelmq capacity`: picks the job that the flags name, and prints its answer.

mod args;
mod measure;
mod mix;
mod values;

use std::net::SocketAddr;

use serde::Serialize;

pub use self::args::Args;
use super::measuring::{check_writable, print, save, security_for};
use super::{Outcome, interrupt, wrong_usage};
use crate::base::cpus;
use crate::perf::capacity::saved::{SavedFile, read_all};
use crate::perf::capacity::show::{self, Page};
use crate::perf::capacity::{USUAL_REPLICAS, fleet, network, sizing};

pub fn run(args: Args) -> Outcome {
    if args.dir.is_some() || args.broker.is_some() {
        return test(&args);
    }
    if args.security.has_flags(false) {
        wrong_usage("the options for TLS and SASL need --broker");
    }
    args.html.as_deref().map_or(Ok(()), check_writable)?;
    match (args.listen, &args.peer, args.rate, &args.check) {
        (Some(address), ..) => listen(&args, address),
        (_, Some(peer), ..) => {
            let report = network::measure(peer, args.trial, &*interrupt::catch()?)?;
            put_page(&args, &report, &show::network(&report))
        }
        (.., Some(rate_per_s), _) => size(&args, rate_per_s),
        (.., Some(run)) => check(&args, &SavedFile::read(run)),
        _ => compare(&args),
    }
}

fn test(args: &Args) -> Outcome {
    let mix = args.mix.resolve().unwrap_or_else(|problem| wrong_usage(&problem));
    let means =
        (std::env::current_exe()?, security_for(args.broker.as_ref(), &args.security, false)?);
    let settings = measure::settings(args, &mix, means, cpus::allowed())
        .unwrap_or_else(|problem| wrong_usage(&problem));
    args.html.as_deref().map_or(Ok(()), check_writable)?;
    let report = measure::run(&settings)?;
    let outcome = put(args, &report, || show::terminal(&report), || show::html(&report));
    let refusal = report.acceptance.filter(|it| !it.passed).map(|it| it.reason);
    report.error.or(refusal).map_or(outcome, |failure| Err(failure.into()))
}

fn listen(args: &Args, address: SocketAddr) -> Outcome {
    let (interrupt, listener) = (interrupt::catch()?, network::Listener::bind(address)?);
    let wait = show::span(args.wait.as_secs_f64());
    print(&format!("Listening on {} for one test, for at most {wait}.\n", listener.address))?;
    let peer = listener.serve(args.wait, &interrupt)?;
    print(&format!("Served {}, which has the report.\n", peer.ip()))
}

fn compare(args: &Args) -> Outcome {
    let comparison = fleet::compare(&read_all(&args.compare));
    put_page(args, &comparison, &show::comparison(&comparison))?;
    if comparison.compared == 0 { Err("no report could be compared".into()) } else { Ok(()) }
}

fn size(args: &Args, rate_per_s: u64) -> Outcome {
    let mix = args.mix.resolve().unwrap_or_else(|problem| wrong_usage(&problem));
    let demand = sizing::Demand {
        rate_per_s,
        size_bytes: mix.size,
        batch: mix.batch,
        retention_s: args.retention.as_secs_f64(),
        consumers: mix.consumers,
        cold_readers: mix.cold_readers,
        replicas: args.replicas.unwrap_or(USUAL_REPLICAS),
        headroom: args.headroom,
        disk_size_bytes: args.disk_size,
        network_bytes_per_s: args.network,
    };
    let sizing = sizing::size(&read_all(&args.sizing), demand)?;
    put_page(args, &sizing, &show::sizing(&sizing))
}

fn check(args: &Args, run: &SavedFile) -> Outcome {
    let check = sizing::check(&read_all(&args.sizing), run, args.headroom, args.network)?;
    put_page(args, &check, &show::check(&check))?;
    match check.outcome {
        sizing::Outcome::Held => Ok(()),
        _ => Err("the run does not bear the sizing out".into()),
    }
}

fn put_page(args: &Args, answer: &impl Serialize, page: &Page) -> Outcome {
    put(args, answer, || page.terminal(), || page.html())
}

fn put(
    args: &Args,
    answer: &impl Serialize,
    terminal: impl FnOnce() -> String,
    html: impl FnOnce() -> String,
) -> Outcome {
    // Hours of measurement must reach the one output even if the other fails.
    let saved = args.html.as_deref().map_or(Ok(()), |path| save(path, &html()));
    match args.json {
        true => print(&format!("{}\n", serde_json::to_string_pretty(answer)?))?,
        false => print(&terminal())?,
    }
    saved
}
