//! The quotas that need real logins and listeners. The simulator has the rest.

use kafka_protocol::messages::{
    AlterClientQuotasRequest, ApiVersionsRequest, SaslAuthenticateRequest,
    SaslAuthenticateResponse, SaslHandshakeRequest,
};

use crate::code;
use crate::common::requests::{only, quota, text};
use crate::common::security::{ADMIN, PASSWORD, Secured};
use crate::common::{Broker, Connection, Options, wait_for};

fn set(admin: &mut Connection, entity: (&str, Option<&str>), key: &str, value: f64) {
    let request =
        AlterClientQuotasRequest::default().with_entries(vec![quota(&[entity], key, Some(value))]);
    assert_eq!(only(admin.call(1, &request).entries).error_code, 0);
}

fn try_log_in(secured: &Secured, user: &str) -> (Connection, SaslAuthenticateResponse) {
    let mut connection = secured.connect("sasl_ssl");
    connection.call(1, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
    let token = format!("\0{user}\0{PASSWORD}");
    let reply =
        connection.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into()));
    (connection, reply)
}

#[test]
fn a_login_beyond_max_connections_is_told_the_limit_and_others_get_in() {
    let secured = Secured::start();
    let mut admin = secured.log_in(ADMIN);
    ["ann", "bob"].into_iter().for_each(|user| admin.add_user(user));
    set(&mut admin, ("user", None), "max_connections", 2.0);
    let [first, mut second] = ["ann"; 2].map(|user| secured.log_in(user));

    let (mut refused, reply) = try_log_in(&secured, "ann");
    assert_eq!(reply.error_code, code::SASL_AUTHENTICATION_FAILED);
    let expected = "user \"ann\" has reached its quota max_connections=2";
    assert_eq!(reply.error_message.as_deref(), Some(expected));
    assert!(refused.closes());

    let _others = ["bob", "bob", ADMIN, ADMIN].map(|user| secured.log_in(user));
    assert_eq!(second.call(3, &ApiVersionsRequest::default()).error_code, 0);
    drop(first);
    wait_for("the free place", || (try_log_in(&secured, "ann").1.error_code == 0).then_some(()));
}

#[test]
fn logins_from_an_address_take_as_long_as_its_rate_implies() {
    let secured = Secured::start();
    set(&mut secured.log_in(ADMIN), ("ip", None), "connection_creation_rate", 4.0);
    let began = std::time::Instant::now();
    (0..8).for_each(|_| _ = secured.log_in(ADMIN));
    // The first four are the burst.
    assert!(began.elapsed().as_millis() >= 990, "{:?}", began.elapsed());
}

#[test]
fn an_idle_connection_is_closed() {
    let flags = &["--connections-max-idle", "500ms"];
    assert!(Broker::spawn(Options { flags, ..Options::shards(1) }).connect().closes());
}
