//! Administering ACLs and users.

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;

use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::security::acl::*;
use crate::common::security::*;
use crate::common::{Broker, Connection, Options, Stop};
use crate::versions::versions;
use crate::{WIDE, code};

const ANY: i8 = 1;
const MATCH: i8 = 2;

pub fn any_acl() -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

pub fn deletion(it: DescribeAclsRequest) -> DeleteAclsRequest {
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(it.resource_type_filter)
        .with_resource_name_filter(it.resource_name_filter)
        .with_pattern_type_filter(it.pattern_type_filter)
        .with_principal_filter(it.principal_filter)
        .with_host_filter(it.host_filter)
        .with_operation(it.operation)
        .with_permission_type(it.permission_type);
    DeleteAclsRequest::default().with_filters(vec![filter])
}

/// The resources' names, once for each ACL, sorted and joined.
fn listed(client: &mut Connection, version: i16, filter: &DescribeAclsRequest) -> String {
    let resources = client.call(version, filter).resources;
    let mut names = Vec::from_iter(
        resources.iter().flat_map(|it| vec![it.resource_name.as_str(); it.acls.len()]),
    );
    names.sort();
    names.join(" ")
}

#[test]
fn each_field_of_a_filter_narrows_what_is_described_and_deleted() {
    let secured = Secured::with(Options::shards(1));
    let mut admin = secured.log_in(ADMIN);
    let creations = vec![
        allowance("ann", READ, TOPIC, "ab"),
        allowance("ann", READ, TOPIC, "ab"),
        allowance("ann", WRITE, TOPIC, "a").with_resource_pattern_type(PREFIXED),
        allowance("*", READ, TOPIC, "*").with_permission_type(DENY),
        allowance("bob", READ, GROUP, "g").with_host(text("0:0:0:0:0:0:0:1")),
    ];
    let named = |pattern| {
        any_acl().with_pattern_type_filter(pattern).with_resource_name_filter(Some(text("ab")))
    };
    let filters = [
        (any_acl(), "* a ab g"),
        (named(ANY), "ab"),
        (named(MATCH), "* a ab"),
        (named(PREFIXED), ""),
        (any_acl().with_resource_type_filter(GROUP), "g"),
        (any_acl().with_principal_filter(Some(text("User:ann"))), "a ab"),
        (any_acl().with_principal_filter(Some(text("ann"))), ""),
        (any_acl().with_host_filter(Some(text("::1"))), "g"),
        (any_acl().with_host_filter(Some(text("*"))), "* a ab"),
        (any_acl().with_host_filter(Some(text("nowhere"))), ""),
        (any_acl().with_operation(WRITE), "a"),
        (any_acl().with_permission_type(DENY), "*"),
    ];
    for ((filter, expected), version) in
        filters.into_iter().zip(versions(ApiKey::CreateAcls).cycle())
    {
        let results = admin
            .call(version, &CreateAclsRequest::default().with_creations(creations.clone()))
            .results;
        assert_eq!(Vec::from_iter(results.iter().map(|it| it.error_code)), [0; 5]);
        assert_eq!(listed(&mut admin, version, &filter), expected);
        let deleted =
            only(admin.call(version, &deletion(filter.clone())).filter_results).matching_acls;
        assert_eq!(deleted.len(), expected.split_whitespace().count());
        assert_eq!(listed(&mut admin, version, &filter), "");
        assert_eq!(
            listed(&mut admin, version, &any_acl()).split_whitespace().count(),
            4 - deleted.len()
        );
    }
    assert_eq!(admin.call(3, &any_acl().with_operation(0)).error_code, code::INVALID_REQUEST);
}

#[test]
fn an_acl_that_could_never_apply_is_refused_by_itself() {
    let secured = Secured::with(Options::shards(1));
    let good = allowance("ann", READ, TOPIC, "t");
    let creations = vec![
        good.clone(),
        good.clone().with_principal(text("ann")),
        good.clone().with_principal(text("User:")),
        good.clone().with_host(text("example.test")),
        good.clone().with_operation(ANY),
        good.clone().with_permission_type(ANY),
        good.clone().with_resource_pattern_type(MATCH),
        good.clone().with_resource_name(text("")),
        good.clone().with_resource_name(text("*")).with_resource_pattern_type(PREFIXED),
        good.with_resource_type(CLUSTER),
    ];
    let results = secured
        .log_in(ADMIN)
        .call(3, &CreateAclsRequest::default().with_creations(creations))
        .results;
    let codes = Vec::from_iter(results.iter().map(|it| it.error_code));
    assert_eq!(codes, [&[0][..], &[code::INVALID_REQUEST; 9]].concat());
}

#[test]
fn a_change_holds_at_once_on_every_shard_and_after_a_kill() {
    let mut secured = Secured::start();
    let (topic, mut admin) = (secured.topic("app.t", WIDE), secured.log_in(ADMIN));
    ["ann", "bob"].into_iter().for_each(|user| admin.add_user(user));
    let mut clients = [(); 3].map(|()| secured.log_in("ann"));
    let write =
        |client: &mut Connection| client.produce(&topic, 0, Batch::of(1).encode()).error_code;
    let denied = code::TOPIC_AUTHORIZATION_FAILED;
    assert_eq!(clients.each_mut().map(write), [denied; 3]);
    let grant = allowance("ann", WRITE, TOPIC, "app.").with_resource_pattern_type(PREFIXED);
    admin.add_acls([grant.clone().with_host(text("127.0.0.2"))]);
    assert_eq!(clients.each_mut().map(write), [denied; 3]);
    admin.add_acls([grant.with_host(text("127.0.0.1"))]);
    assert_eq!(clients.each_mut().map(write), [0; 3]);
    admin.add_acls([allowance("*", ALL, TOPIC, "app.t").with_permission_type(DENY)]);
    assert_eq!(clients.each_mut().map(write), [denied; 3]);
    admin.call(3, &deletion(any_acl().with_permission_type(DENY)));
    let bob = ScramCredentialDeletion::default().with_name(text("bob")).with_mechanism(1);
    admin.call(0, &AlterUserScramCredentialsRequest::default().with_deletions(vec![bob]));
    secured.broker.logs(&[r#"user="ann""#, "write", "topic app.t", "denied"]);

    // The first start replays the changes, and the second reads the snapshot that it made.
    for _ in 0..2 {
        secured.broker.restart(Stop::Kill);
        assert_eq!(write(&mut secured.log_in("ann")), 0);
        let attempt = secured.connect("sasl_ssl").try_plain(&format!("\0bob\0{PASSWORD}"));
        assert_eq!(attempt, code::SASL_AUTHENTICATION_FAILED);
    }
}

#[test]
fn a_waiting_fetch_gets_nothing_that_is_written_after_its_right_is_revoked() {
    let secured = Secured::start();
    let (topic, mut admin) = (secured.topic("t", 1), secured.log_in(ADMIN));
    admin.add_user("ann");
    // Without a session, and with one.
    for (offset, session_epoch) in [(0, -1), (1, 0)] {
        admin.add_acls([allowance("ann", READ, TOPIC, "t")]);
        let (mut ann, request) = (secured.log_in("ann"), fetch_request(&topic, [(0, offset)]));
        let waiting = ann.send(FETCH, &long_poll(request.with_session_epoch(session_epoch)));
        assert!(ann.is_quiet());
        admin.call(3, &deletion(any_acl()));
        admin.append(&topic, 0, &Batch::of(1));
        let reply = fetched(ann.receive(waiting));
        assert_eq!(
            (reply.error_code, reply.records.unwrap_or_default().len()),
            (code::TOPIC_AUTHORIZATION_FAILED, 0)
        );
    }
}

#[test]
fn users_are_described_and_a_bad_change_is_refused_by_itself() {
    let secured = Secured::with(Options::shards(1));
    let mut admin = secured.log_in(ADMIN);
    let request = AlterUserScramCredentialsRequest::default()
        .with_deletions(vec![
            ScramCredentialDeletion::default().with_name(text("f")).with_mechanism(2),
        ])
        .with_upsertions(vec![
            upsertion("ANONYMOUS"),
            upsertion("a"),
            upsertion("b").with_iterations(-1),
            upsertion("c").with_mechanism(2),
            upsertion("d").with_mechanism(3),
            upsertion("e"),
            upsertion("e"),
            upsertion("f"),
        ]);
    let codes = Vec::from_iter(admin.call(0, &request).results.iter().map(|it| it.error_code));
    let (bad, unknown) = (code::UNACCEPTABLE_CREDENTIAL, code::RESOURCE_NOT_FOUND);
    assert_eq!(
        codes,
        [bad, 0, bad, bad, code::UNSUPPORTED_SASL_MECHANISM, code::DUPLICATE_RESOURCE, unknown]
    );

    let mut describe = |names: &[&str]| {
        let users = names.iter().map(|name| UserName::default().with_name(text(name))).collect();
        let results = admin
            .call(0, &DescribeUserScramCredentialsRequest::default().with_users(Some(users)))
            .results;
        Vec::from_iter(results.iter().map(|it| {
            let infos =
                Vec::from_iter(it.credential_infos.iter().map(|it| (it.mechanism, it.iterations)));
            format!("{} {} {infos:?}", it.user, it.error_code)
        }))
    };
    assert_eq!(describe(&[]), ["a 0 [(1, 4096)]", "admin 0 [(1, 4096), (2, 4096)]"]);
    assert_eq!(describe(&["f", "a", "a"]), ["a 92 []", "f 91 []"]);
}

#[test]
fn without_authentication_there_are_no_users_or_acls_to_change() {
    let broker = Broker::spawn(Options::shards(1));
    let mut client = broker.connect();
    let acl = CreateAclsRequest::default().with_creations(vec![allowance("a", ALL, TOPIC, "*")]);
    let user = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion("a")]);
    let codes = [
        only(client.call(3, &acl).results).error_code,
        only(client.call(0, &user).results).error_code,
    ];
    assert_eq!(codes, [code::SECURITY_DISABLED; 2]);
}
