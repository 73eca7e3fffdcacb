//! `keelmq-history FILE` judges a history of JSON lines. It exits 1 on an anomaly, and 2 if it cannot
//! read the file.

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use keelmq_history::{Event, check};

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let history = match &arguments[..] {
        [path] => read(path.as_ref()),
        _ => Err("usage: keelmq-history FILE".into()),
    };
    match history.map(|history| check(&history)) {
        Ok(verdict) => {
            println!("{verdict}");
            ExitCode::from(u8::from(!verdict.is_clean()))
        }
        Err(why) => {
            eprintln!("{why}");
            ExitCode::from(2)
        }
    }
}

fn read(path: &Path) -> Result<Vec<Event>, String> {
    let name = path.display();
    let text = fs::read_to_string(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    let parse = |(index, line): (usize, &str)| {
        serde_json::from_str(line).map_err(|error| format!("{name}, line {}: {error}", index + 1))
    };
    let lines = text.trim_start_matches('\u{feff}').lines().enumerate();
    lines.filter(|(_, line)| !line.trim().is_empty()).map(parse).collect()
}
