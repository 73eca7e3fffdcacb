//! Quotas are stored and described as Kafka's are. [`rates`] and [`limits`] show that they hold.

mod limits;
mod load;
mod rates;

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::broker::tiny_limits;
use super::site::{Parts, Site, quota_entry};

const INVALID_REQUEST: i16 = 42;
const PRODUCED: &str = "producer_byte_rate";
const ANN: Parts = &[("user", Some("ann"))];
const APP: Parts = &[("client-id", Some("app"))];
const ANONYMOUS: Parts = &[("user", Some("ANONYMOUS"))];

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

type Filter<'a> = &'a [(&'static str, i8, Option<&'static str>)];

/// The values of the entities that pass, in rising order, or else the error code.
fn describe(site: &mut Site, filter: Filter, is_strict: bool) -> Result<Vec<u32>, i16> {
    let components = filter.iter().map(|&(kind, how, name)| {
        let component = ComponentData::default().with_entity_type(kind.into());
        component.with_match_type(how).with_match(name.map(Into::into))
    });
    let request = DescribeClientQuotasRequest::default().with_components(components.collect());
    let reply = site.operate(&request.with_strict(is_strict));
    let values = reply.entries.ok_or(reply.error_code)?.into_iter().flat_map(|it| it.values);
    let mut values = Vec::from_iter(values.map(|it| it.value as u32));
    values.sort_unstable();
    Ok(values)
}

#[test]
fn a_filter_finds_the_entities_that_kafka_would_also_after_a_power_cut() {
    let mut site = Site::new(2, tiny_limits());
    let (ann, app) = (ANN[0], APP[0]);
    site.set_quota(&[ann], PRODUCED, 1.0);
    site.set_quota(&[("user", None)], PRODUCED, 2.0);
    site.set_quota(&[app, ann], PRODUCED, 3.0);
    site.set_quota(&[ann, ("client-id", None)], PRODUCED, 4.0);
    site.set_quota(&[app], PRODUCED, 5.0);
    site.set_quota(&[("ip", Some("::1"))], "connection_creation_rate", 6.0);
    site.set_quota(&[("ip", None)], "connection_creation_rate", 7.0);
    site.set_quota(&[ann], "max_groups", 8.0);
    site.set_quota(&[ann], "max_groups", None);
    let (is_ann, is_app) = (("user", EXACT, Some("ann")), ("client-id", EXACT, Some("app")));
    let cases: [(Filter, &[u32], &[u32]); 9] = [
        (&[], &[1, 2, 3, 4, 5, 6, 7], &[]),
        (&[is_ann], &[1, 3, 4], &[1]),
        (&[("user", DEFAULT, None)], &[2], &[2]),
        (&[("user", ANY, None)], &[1, 2, 3, 4], &[1, 2]),
        (&[is_app], &[3, 5], &[5]),
        (&[("client-id", ANY, None), is_ann], &[3, 4], &[3, 4]),
        (&[("user", EXACT, Some("bob"))], &[], &[]),
        (&[("ip", EXACT, Some("0:0:0:0:0:0:0:1"))], &[6], &[6]),
        (&[("ip", DEFAULT, None)], &[7], &[7]),
    ];
    for _ in 0..2 {
        for (filter, loose, strict) in cases {
            assert_eq!(describe(&mut site, filter, false).unwrap(), loose, "{filter:?}");
            assert_eq!(describe(&mut site, filter, true).unwrap(), strict, "{filter:?}");
        }
        site = site.cut_power();
    }
}

#[test]
fn a_filter_that_makes_no_sense_is_refused() {
    let (mut site, user) = (Site::new(1, tiny_limits()), ("user", ANY, None));
    let filters: [Filter; 5] = [
        &[user, user],
        &[user, ("ip", ANY, None)],
        &[("user", EXACT, None)],
        &[("user", DEFAULT, Some("ann"))],
        &[("user", 3, None)],
    ];
    for filter in filters {
        assert_eq!(describe(&mut site, filter, false), Err(INVALID_REQUEST), "{filter:?}");
    }
    assert_eq!(describe(&mut site, &[("topic", ANY, None)], false), Err(35));
}

#[test]
fn an_entitys_changes_are_made_all_or_none_and_a_validation_makes_none() {
    let mut site = Site::new(1, tiny_limits());
    let mut half_bad = quota_entry(ANN, PRODUCED, Some(1.0));
    half_bad.ops.extend(quota_entry(ANN, "max_groups", Some(-1.0)).ops);
    let request = AlterClientQuotasRequest::default().with_entries(vec![
        half_bad,
        quota_entry(APP, PRODUCED, Some(2.0)),
        quota_entry(ANONYMOUS, "no_such_rate", Some(3.0)),
        quota_entry(&[], PRODUCED, Some(4.0)),
        quota_entry(&[("ip", Some("nowhere"))], "connection_creation_rate", Some(5.0)),
    ]);
    for (only_validates, expected) in [(true, vec![]), (false, vec![2])] {
        let reply = site.operate(&request.clone().with_validate_only(only_validates));
        let codes = Vec::from_iter(reply.entries.iter().map(|it| it.error_code));
        assert_eq!(codes, [INVALID_REQUEST, 0, INVALID_REQUEST, INVALID_REQUEST, INVALID_REQUEST]);
        assert_eq!(describe(&mut site, &[], false), Ok(expected));
    }
}
