//! `keelmq backup`: how far the bucket is behind, whether it is sound, and a restore that leaves it alone.

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use nix::sys::stat::{Mode, umask};
use serde_json::json;

use super::Outcome;
use super::broker::BrokerArgs;
use super::check::blocking_driver;
use super::text::{announce, announce_lines, counted, printable};
use crate::backup::Loss;
use crate::backup::verify::{self, Observer};
use crate::base::limits::Limits;
use crate::base::units::{MIB, format_bytes};
use crate::format::bucket::Owner;
use crate::format::layout::{Layout, Tier};
use crate::io::bucket::{self, Address};
use crate::io::{Blocking, Io, blocking_pool, lock};
use crate::kafka::wire::backup::Report;
use crate::server::restore;
use crate::tier;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Report in JSON, one object per line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Ask a broker what its bucket covers, and how far that is behind; fails if it is more than the interval
    Status(BrokerArgs),
    /// Read all of a bucket and check its checksums, without a broker; fails on damage
    Verify(BucketArgs),
    /// Restore a bucket to a directory that can be served, without taking it from the broker that uses it
    Drill {
        #[command(flatten)]
        bucket: BucketArgs,
        /// An empty or new directory
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
    },
}

#[derive(clap::Args)]
struct BucketArgs {
    /// s3://BUCKET/PREFIX or file:///DIR; S3 is reached as the AWS_* variables say
    #[arg(long, value_name = "URL", env = "KEELMQ_TIER")]
    tier: Address,
    /// Without AWS_ACCESS_KEY_ID, ask the cloud's metadata service for credentials
    #[arg(long)]
    tier_instance_credentials: bool,
}

impl BucketArgs {
    fn driver(&self, lock: Option<&Arc<File>>) -> Result<Box<dyn Io>, Box<dyn Error>> {
        let (mut pool, worker) = blocking_pool::channel();
        if let Address::Directory(root) = &self.tier {
            // Opening it would create it.
            fs::metadata(root).map_err(|cause| format!("cannot use {}: {cause}", self.tier))?;
        }
        bucket::start(&self.tier, self.tier_instance_credentials, &mut pool)
            .map_err(|cause| format!("cannot use {}: {cause}", self.tier))?;
        blocking_driver(&pool, worker, lock)
    }
}

pub fn run(Args { action, json }: Args) -> Outcome {
    match action {
        Action::Status(broker) => status(&broker, json),
        Action::Verify(bucket) => verify(&bucket, json),
        Action::Drill { bucket, data_dir } => drill(&bucket, &data_dir, json),
    }
}

fn status(broker: &BrokerArgs, as_json: bool) -> Outcome {
    let Report { status, topics, topics_left_out } =
        broker.connect()?.backup()?.ok_or("only a keelmq tells of its backup")?;
    let [age, interval] = [status.age_ms, status.interval_ms].map(Duration::from_millis);
    let mut lines = vec![
        format!(
            "covers       {}, with groups' offsets, users, ACLs and quotas",
            counted(topics as u64, "topic")
        ),
        match status.is_age_known {
            true => format!(
                "behind by    at most {:.1} s, of an interval of {} s",
                age.as_secs_f64(),
                interval.as_secs_f64()
            ),
            false => "behind by    an unknown time: no round has ended since the start".into(),
        },
        format!("last change  {}", status.point_unix_ms.map_or("none yet".into(), time)),
        format!(
            "recent data  {} in {}",
            format_bytes(status.bytes),
            counted(status.objects as u64, "object")
        ),
    ];
    lines.extend((topics_left_out > 0).then(|| {
        format!("left out     {}, by their settings", counted(topics_left_out as u64, "topic"))
    }));
    lines.extend(
        status.problem.iter().map(|it| format!("problem      {}", printable(it.as_bytes()))),
    );
    let mut object = json!(status);
    (object["topics"], object["topics_left_out"]) = (topics.into(), topics_left_out.into());
    announce_lines(as_json, &object, &lines)?;
    if age > interval {
        Err("the backup is behind by more than its interval".into())
    } else if !status.is_age_known {
        Err("the backup has not been checked since the start".into())
    } else {
        Ok(())
    }
}

struct Printer {
    bar: ProgressBar,
    as_json: bool,
}

impl Observer for Printer {
    fn on_damage(&self, loss: &Loss) {
        // The summary meets the same error.
        _ = self.bar.suspend(|| announce(self.as_json, loss, &loss.to_string()));
    }

    fn on_progress(&self, done_bytes: u64, total_bytes: u64) {
        self.bar.set_length(total_bytes);
        self.bar.set_position(done_bytes);
    }
}

fn verify(bucket: &BucketArgs, as_json: bool) -> Outcome {
    let (mut driver, url) = (bucket.driver(None)?, bucket.tier.to_string());
    let tier = Tier { url: url.clone(), owner: Owner::default(), is_shared: false, is_drill: true };
    let style =
        ProgressStyle::with_template("verifying {bar:24} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(0).with_style(style);
    let printer = Printer { bar: bar.clone(), as_json };
    let (io, layout) = (Blocking::new(&mut *driver), Layout::new("").with_tier(Some(tier)));
    let summary =
        tier::on_bucket_with_retries(&io, &layout, async move |it| verify::run(it, &printer).await);
    bar.finish_and_clear();
    let summary = summary?;
    let damage = if summary.damage == 0 {
        "no damage".into()
    } else {
        format!("{} of damage", counted(summary.damage, "finding"))
    };
    let point = summary.point_unix_ms.map_or("it has no restore point".into(), |it| {
        format!("its restore point is of {}", time(it))
    });
    let sentence = format!(
        "verified {} in {}: {damage}; {point}",
        format_bytes(summary.bytes),
        counted(summary.objects, "object")
    );
    announce(as_json, &summary, &sentence)?;
    if summary.damage > 0 {
        Err(format!("{url} is damaged; a restore brings back all that is sound").into())
    } else {
        Ok(())
    }
}

fn drill(bucket: &BucketArgs, directory: &Path, as_json: bool) -> Outcome {
    // It will hold messages and credentials.
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let lock = lock::lock_directory(directory)?
        .ok_or_else(|| format!("{directory:?} is in use by a broker or a store"))?;
    let (mut driver, url) = (bucket.driver(Some(&Arc::new(lock)))?, bucket.tier.to_string());
    let (io, limits) = (Blocking::new(&mut *driver), Limits::new(64 * MIB, 256));
    let restored =
        restore::restore(&io, &Layout::new(directory), &url, limits, uuid::Uuid::new_v4(), true)?;
    for loss in &restored.losses {
        announce(as_json, loss, &format!("not restored: {loss}"))?;
    }
    let object = json!({"topics": restored.topics, "point_unix_ms": restored.unix_ms, "older_topics": restored.behind, "losses": restored.losses.len()});
    let next = "To read it, run `keelmq serve` with the same --data-dir and --tier, on another port. It will not change the bucket.";
    announce_lines(as_json, &object, &[&restored.summary(), next])?;
    if restored.losses.is_empty() {
        Ok(())
    } else {
        Err(format!("{url} is damaged, and only what is sound has been restored").into())
    }
}

fn time(unix_ms: i64) -> String {
    Timestamp::from_millisecond(unix_ms).unwrap_or_default().to_string()
}
