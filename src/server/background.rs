//! The background thread: it hears signals, serves HTTP, and does the shards' blocking calls.

use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::{io, process, thread};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::auth::tls::Acceptor;
use crate::cluster::port::PeerTls;
use crate::http::{self, Phase, Status};
use crate::io::Driver;
use crate::io::blocking_pool::Worker;
use crate::shard::ShardControl;

/// Returns once signals are being handled. The thread ends when the last driver is gone.
pub fn start(
    driver: Driver,
    blocking_pool: Worker,
    shards: Arc<ShardControl>,
    http: Option<(TcpListener, http::Security)>,
    status: Status,
    acceptor: Option<Acceptor>,
    peer_tls: Option<PeerTls>,
) -> io::Result<()> {
    let (report, started) = mpsc::channel();
    let run = move || -> io::Result<()> {
        block_on(driver, async {
            let (mut terminate, mut interrupt) =
                (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            if let Some((listener, security)) = http {
                http::spawn(listener, status.clone(), security)?;
            }
            tokio::task::spawn_local(async move {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
                if matches!(status.get(), Phase::Starting) {
                    // No client has been served, and a start or a restore survives a crash at any step.
                    tracing::info!(
                        "stopped before the start was complete; start it again with the same flags"
                    );
                    process::exit(0);
                }
                status.set(Phase::Stopping);
                shards.request_stop();
            });
            tokio::spawn(reload_on(signal(SignalKind::hangup())?, acceptor, peer_tls));
            _ = report.send(());
            blocking_pool.run().await;
            Ok(())
        })
    };
    let thread = thread::Builder::new().name("background".into()).spawn(run)?;
    started
        .recv()
        .or_else(|_| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

async fn reload_on(mut hangups: Signal, acceptor: Option<Acceptor>, peer_tls: Option<PeerTls>) {
    while hangups.recv().await.is_some() {
        let (acceptor, peer_tls) = (acceptor.clone(), peer_tls.clone());
        let both = move || {
            acceptor
                .map(|it| it.reload())
                .into_iter()
                .chain(peer_tls.map(|it| it.reload()))
                .reduce(Result::and)
        };
        let reload = move || match both() {
            None => tracing::info!("SIGHUP reads the TLS files again, and there are none"),
            Some(Ok(())) => tracing::info!("the TLS files have been read again"),
            Some(Err(error)) => {
                tracing::error!("{error}; the TLS files that were read before stay in use")
            }
        };
        _ = tokio::task::spawn_blocking(reload).await;
    }
}

/// Either runtime takes local tasks.
fn block_on(driver: Driver, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    if driver == Driver::Uring
        && let Ok(runtime) = tokio_uring::Runtime::new(&tokio_uring::builder())
    {
        return runtime.block_on(work);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, work)
}
