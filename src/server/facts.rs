//! How the broker was started, by the names of Kafka's settings, which is where tools look for it.

use std::net::SocketAddr;

use super::Config;
use crate::meta::Kind;

impl Config {
    /// Each listener's advertised address, as a client takes it.
    pub(super) fn addresses(&self, advertised: &[(String, u16)]) -> Vec<String> {
        let address = |(host, port): &(String, u16)| {
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
        };
        self.listeners
            .iter()
            .zip(advertised)
            .map(|(it, at)| format!("{}://{}", it.scheme.protocol(), address(at)))
            .collect()
    }

    pub(super) fn facts(
        &self,
        advertised: &[(String, u16)],
        bound: &[SocketAddr],
        data_dir: &str,
    ) -> Vec<(&'static str, Kind, String)> {
        let listeners = self
            .listeners
            .iter()
            .zip(bound)
            .map(|(it, at)| format!("{}://{at}", it.scheme.protocol()));
        let mut protocols = Vec::from_iter(
            self.listeners.iter().map(|it| format!("{0}:{0}", it.scheme.protocol())),
        );
        protocols.sort();
        protocols.dedup();
        let idle_ms = self.connections_max_idle.map_or(-1, |it| it.as_millis() as i64);
        let mut facts = vec![
            ("advertised.listeners", Kind::List, self.addresses(advertised).join(",")),
            ("connections.max.idle.ms", Kind::Long, idle_ms.to_string()),
            ("listener.security.protocol.map", Kind::Word, protocols.join(",")),
            ("listeners", Kind::List, Vec::from_iter(listeners).join(",")),
            ("log.dir", Kind::Word, data_dir.into()),
            ("log.dirs", Kind::List, data_dir.into()),
            ("remote.log.storage.system.enable", Kind::Flag, self.tier.is_some().to_string()),
        ];
        if self.has_listener(|it| it.has_sasl) {
            facts.push((
                "sasl.enabled.mechanisms",
                Kind::List,
                "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN".into(),
            ));
        }
        facts
    }
}
