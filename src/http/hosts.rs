//! The names by which the broker may be asked for. A web page can have its own name resolve to the
//! broker's address, and then read what it fetches there; but it cannot change the `Host`.

use std::net::IpAddr;

use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{StatusCode, header};

use super::reply::{Refusal, quoted};

pub struct Hosts {
    /// Whether only this machine can connect.
    pub is_local: bool,
    pub names: Vec<String>,
}

impl Hosts {
    /// A request that names no host is not a browser's.
    pub fn check(&self, request: &Parts) -> Result<(), Refusal> {
        let headers = request.headers.get_all(header::HOST).iter().map(|host| host.as_bytes());
        let mut hosts = headers.chain(request.uri.host().map(str::as_bytes));
        let Some(host) = hosts.find(|host| !self.has(host)) else { return Ok(()) };
        let cause =
            format!("{} is not a name of this broker; add it with --http-host", quoted(host));
        Err(Refusal(StatusCode::FORBIDDEN, cause))
    }

    fn has(&self, host: &[u8]) -> bool {
        Authority::try_from(host).is_ok_and(|authority| {
            let name = bare(authority.host());
            let mut names = self.names.iter().map(|it| bare(it)).chain(["localhost"]);
            names.any(|it| it.eq_ignore_ascii_case(name))
                || name
                    .parse()
                    .is_ok_and(|ip: IpAddr| !self.is_local || ip.to_canonical().is_loopback())
        })
    }
}

fn bare(name: &str) -> &str {
    name.strip_suffix('.').unwrap_or(name).trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_addresses_pass_only_beyond_loopback_and_other_names_never() {
        let [local, open] =
            [true, false].map(|is_local| Hosts { is_local, names: vec!["mq.test".into()] });
        let own =
            ["LocalHost", "localhost:1", "127.0.0.2:9644", "[::1]:9644", "[::1]", "MQ.test.:1"];
        let addresses = ["192.0.2.1:9644", "[2001:db8::1]"];
        let others =
            ["a.test", "a.mq.test", "localhost.a.test", "127.0.0.1.a.test", "localhost@a.test", ""];
        for (hosts, expected) in
            [(&own[..], [true, true]), (&addresses, [false, true]), (&others, [false, false])]
        {
            for host in hosts {
                assert_eq!([&local, &open].map(|it| it.has(host.as_bytes())), expected, "{host}");
            }
        }
    }
}
