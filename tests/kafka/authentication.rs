//! SASL, and what a connection gets before it has authenticated.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, ApiVersionsRequest, MetadataRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use ring::{digest, hmac, pbkdf2};

use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::security::*;
use crate::common::{Connection, Options, Stop};
use crate::{WIDE, code};

fn bare(secured: &Secured) -> Connection {
    Connection::open(secured.address("sasl_plaintext"))
}

fn shake(client: &mut Connection, version: i16, mechanism: &str) -> i16 {
    client
        .call(version, &SaslHandshakeRequest::default().with_mechanism(text(mechanism)))
        .error_code
}

/// Without a version, tokens are bare frames. `None` if the broker refuses.
fn exchange(client: &mut Connection, version: Option<i16>, token: &str) -> Option<String> {
    let bytes = match version {
        Some(version) => {
            let request =
                SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into());
            let reply = client.call(version, &request);
            assert!([code::NONE, code::SASL_AUTHENTICATION_FAILED].contains(&reply.error_code));
            (reply.error_code == 0).then_some(reply.auth_bytes)?
        }
        None => {
            client
                .write(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat())
                .unwrap();
            client.read_frame().ok()?
        }
    };
    Some(String::from_utf8(bytes.into()).unwrap())
}

/// Returns the salt and the iterations that it was told, and whether it got in.
fn scram(
    client: &mut Connection,
    version: Option<i16>,
    bits: u32,
    login: [&str; 2],
) -> (String, bool) {
    scram_with_pause(client, version, bits, login, || ())
}

/// It calls `pause` between the broker's challenge and the proof.
fn scram_with_pause(
    client: &mut Connection,
    version: Option<i16>,
    bits: u32,
    [user, password]: [&str; 2],
    pause: impl FnOnce(),
) -> (String, bool) {
    let (mac, derivation) = match bits {
        256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        _ => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    };
    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
    assert_eq!(shake(client, version.is_some().into(), &format!("SCRAM-SHA-{bits}")), 0);
    let first = format!("n={user},r=mine");
    let challenge = exchange(client, version, &format!("n,,{first}")).unwrap();
    let [nonce, salt, count] = Vec::from_iter(challenge.split(','))[..] else {
        panic!("{challenge}")
    };
    let (mut salted, salt_bytes) = (vec![0; bits as usize / 8], BASE64.decode(&salt[2..]).unwrap());
    pbkdf2::derive(
        derivation,
        count[2..].parse().unwrap(),
        &salt_bytes,
        password.as_bytes(),
        &mut salted,
    );

    let (key, transcript) =
        (sign(&salted, "Client Key"), format!("{first},{challenge},c=biws,{nonce}"));
    let signature =
        sign(digest::digest(mac.digest_algorithm(), key.as_ref()).as_ref(), &transcript);
    let proof = Vec::from_iter(key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b));
    pause();
    let last = exchange(client, version, &format!("c=biws,{nonce},p={}", BASE64.encode(proof)));
    let expected =
        format!("v={}", BASE64.encode(sign(sign(&salted, "Server Key").as_ref(), &transcript)));
    (format!("{salt},{count}"), last.inspect(|last| assert_eq!(*last, expected)).is_some())
}

#[test]
fn each_mechanism_at_each_version_lets_in_only_the_right_password() {
    let mut secured = Secured::with(Options::shards(1));
    secured.topic("t", 1);
    for version in [None, Some(0), Some(1), Some(2)] {
        for (bits, password) in
            [0, 256, 512].into_iter().flat_map(|it| [(it, PASSWORD), (it, "wrong secret")])
        {
            let mut client = bare(&secured);
            assert_eq!(client.call(0, &ApiVersionsRequest::default()).error_code, 0);
            let is_in = if bits == 0 {
                assert_eq!(shake(&mut client, version.is_some().into(), "PLAIN"), 0);
                exchange(&mut client, version, &format!("\0{ADMIN}\0{password}")).is_some()
            } else {
                scram(&mut client, version, bits, [ADMIN, password]).1
            };
            assert_eq!(is_in, password == PASSWORD, "{version:?}, {bits}");
            assert!(if is_in { client.describe("t").error_code == 0 } else { client.closes() });
        }
    }
    secured.broker.stop(Stop::Terminate);
    let log = secured.broker.log();
    assert!(log.contains("the user or the password is wrong"), "{log}");
    let stored = std::fs::read(secured.broker.data_dir().join("metadata")).unwrap();
    for written in [&log, &*String::from_utf8_lossy(&stored)] {
        assert!(!written.contains("battery") && !written.contains("secret"));
    }
}

#[test]
fn an_unknown_user_is_answered_like_a_known_one_and_nobody_acts_as_another() {
    let secured = Secured::with(Options::shards(1));
    let attempt = |user| scram(&mut bare(&secured), Some(2), 256, [user, "wrong"]);
    let [known, unknown, again, other] = [ADMIN, "nobody", "nobody", "other"].map(attempt);
    assert_eq!((known.0.len(), known.1), (unknown.0.len(), unknown.1));
    assert!(unknown == again && unknown != other && !unknown.1);

    secured.log_in(ADMIN).add_user("ann");
    let attempt = |start: &str| bare(&secured).try_plain(&format!("{start}{PASSWORD}"));
    assert_eq!(attempt("ann\0ann\0"), code::NONE);
    for start in ["admin\0ann\0", "\0nobody\0", "\0\0", "ann\0", "\0ann\0\0"] {
        assert_eq!(attempt(start), code::SASL_AUTHENTICATION_FAILED, "{start:?}");
    }
    assert!(!scram(&mut bare(&secured), Some(2), 512, ["ann", PASSWORD]).1, "it has only SHA-256");
}

/// The salt and the iterations that a stranger is told for a name.
fn challenge(secured: &Secured, bits: u32, user: &str) -> (Vec<u8>, u32) {
    let mut client = bare(secured);
    assert_eq!(shake(&mut client, 1, &format!("SCRAM-SHA-{bits}")), 0);
    let challenge = exchange(&mut client, Some(2), &format!("n,,n={user},r=mine")).unwrap();
    let (salt, count) = challenge.split_once(",s=").unwrap().1.split_once(",i=").unwrap();
    (BASE64.decode(salt).unwrap(), count.parse().unwrap())
}

#[test]
fn unknown_names_have_the_shapes_of_real_ones_and_keep_them() {
    let mut secured = Secured::with(Options::shards(1));
    let add = |secured: &Secured, user, salt: &'static [u8], iterations| {
        let user = upsertion(user).with_salt(salt.into()).with_iterations(iterations);
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![user]);
        assert_eq!(only(secured.log_in(ADMIN).call(0, &request).results).error_code, 0);
    };
    // As the Java client and librdkafka make them.
    add(&secured, "ann", b"1b2k9zq0m4x7c8v5n3l6p1o2iu", 8192);
    add(&secured, "bob", &[200; 64], 5000);
    let ask = |secured: &Secured| {
        let names = (0..64).map(|it| format!("name-{it}")).chain([ADMIN, "ann"].map(Into::into));
        Vec::from_iter(names.map(|it| [256, 512].map(|bits| challenge(secured, bits, &it))))
    };
    let shape = |(salt, count): &(Vec<u8>, u32)| {
        let is_text = salt.iter().all(|it| it.is_ascii_digit() || it.is_ascii_lowercase());
        (*count, (!is_text).then_some(salt.len()))
    };
    let first = ask(&secured);
    let unknown = BTreeSet::from_iter(first[..64].iter().map(|it| shape(&it[0])));
    assert_eq!(unknown, [(4096, Some(24)), (5000, Some(64)), (8192, None)].into());
    assert!(first.iter().all(|[a, b]| shape(a) == shape(b) && a != b));

    add(&secured, "cat", b"9zq0m4x7c8v5n3l6p1o2iu1b2", 8192);
    secured.log_in(ADMIN).delete_user("bob");
    // The first start replays the changes, and the second reads the snapshot that it made.
    for _ in 0..2 {
        secured.broker.restart(Stop::Kill);
        assert!(ask(&secured) == first);
    }
    assert_ne!(challenge(&Secured::with(Options::shards(1)), 256, "name-0"), first[0][0]);
}

#[test]
fn a_deleted_users_connections_end_and_no_others() {
    let secured = Secured::start();
    let (topic, mut admin) = (secured.topic("t", WIDE), secured.log_in(ADMIN));
    ["ann", "bob"].into_iter().for_each(|user| admin.add_user(user));
    admin.add_acls([allowance("*", acl::ALL, acl::TOPIC, "t")]);
    // Connections are dealt to the shards in turn.
    let mut idle = [(); 3].map(|()| secured.log_in("ann"));
    let mut waiting = [(); 3].map(|()| secured.log_in("ann"));
    for client in &mut waiting {
        client.send(FETCH, &long_poll(fetch_request(&topic, [(0, 0)])));
    }
    let certificate = secured.authority.client(Some(secured.authority.issue("ann")));
    let certified = Connection::open(secured.address("mtls")).with_tls(certificate);
    let mut others = [secured.log_in("bob"), certified];

    admin.add_user("ann");
    assert_eq!(idle[0].describe("t").error_code, 0, "a new password ends no connection");
    admin.delete_user("ann");
    admin.add_user("ann");
    admin.append(&topic, 0, &Batch::of(1));
    assert!(idle.iter_mut().chain(&mut waiting).all(Connection::closes));
    for client in others.iter_mut().chain([&mut secured.log_in("ann")]) {
        assert_eq!(client.describe("t").error_code, 0);
    }
}

#[test]
fn a_login_fails_if_its_user_is_deleted_before_the_proof() {
    let secured = Secured::with(Options::shards(1));
    let mut admin = secured.log_in(ADMIN);
    admin.add_user("ann");
    let delete = || admin.delete_user("ann");
    assert!(!scram_with_pause(&mut bare(&secured), Some(2), 256, ["ann", PASSWORD], delete).1);
}

#[test]
fn a_user_who_deletes_itself_gets_the_reply_and_nothing_more() {
    let secured = Secured::start();
    let mut admin = secured.log_in(ADMIN);
    admin.add_user("ann");
    admin.add_acls([allowance("ann", acl::ALTER, acl::CLUSTER, acl::CLUSTER_NAME)]);
    let mut ann = secured.log_in("ann");
    ann.delete_user("ann");
    assert!(ann.closes());
}

#[test]
fn nothing_is_served_out_of_turn() {
    let secured = Secured::with(Options::shards(1));
    let [mut early, mut between, mut foreign, mut large, mut chatty] =
        [(); 5].map(|()| bare(&secured));
    early.send(METADATA, &MetadataRequest::default());
    shake(&mut between, 1, "PLAIN");
    between.send(METADATA, &MetadataRequest::default());
    assert_eq!(shake(&mut foreign, 1, "GSSAPI"), code::UNSUPPORTED_SASL_MECHANISM);
    large.write(&4097_u32.to_be_bytes()).unwrap();
    assert!([early, between, foreign, large].iter_mut().all(Connection::closes));

    let answered = (0..5000).take_while(|_| {
        let pending = chatty.send(0, &ApiVersionsRequest::default());
        chatty.try_receive(pending).is_ok()
    });
    assert_eq!(answered.count(), (32 << 10) / 26, "each has 26 bytes");

    for mut past in [secured.log_in(ADMIN), secured.broker.connect()] {
        assert_eq!(shake(&mut past, 1, "PLAIN"), code::ILLEGAL_SASL_STATE);
        assert_eq!(
            past.call(2, &SaslAuthenticateRequest::default()).error_code,
            code::ILLEGAL_SASL_STATE
        );
    }
}

#[test]
fn requests_that_come_with_the_last_token_are_served() {
    let secured = Secured::with(Options::shards(1));
    for mut client in [bare(&secured), secured.connect("sasl_ssl")] {
        shake(&mut client, 1, "PLAIN");
        let token = format!("\0{ADMIN}\0{PASSWORD}").into();
        let (first, login) =
            client.frame(2, &SaslAuthenticateRequest::default().with_auth_bytes(token));
        let (second, metadata) = client.frame(METADATA, &metadata_request("t", true));
        client.write(&[first, second].concat()).unwrap();
        assert_eq!(client.receive(login).error_code, 0);
        assert_eq!(only(client.receive(metadata).topics).error_code, 0);
    }
}

#[test]
fn silent_connections_are_closed_and_do_not_keep_others_out() {
    let secured = Secured::with(Options::shards(1));
    let address = secured.address("sasl_ssl");
    let mut silent = Vec::from_iter((0..130).map(|_| Connection::open(address)));
    assert_eq!(secured.log_in(ADMIN).create_topic(new_topic("t", 1, &[])).error_code, 0);
    assert!(silent[0].closes());
    assert!(secured.broker.log().contains("took too long to authenticate"));
}
