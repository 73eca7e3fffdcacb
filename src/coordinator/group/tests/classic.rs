use super::*;
use crate::format::group::ClassicMember;

const SESSION_MS: u64 = 10_000;
const REBALANCE_MS: u64 = 30_000;

/// It reads topic "a".
pub fn join(member_id: &str, instance_id: Option<&str>) -> Join {
    let member = ClassicMember {
        instance_id: instance_id.map(Into::into),
        session_ms: SESSION_MS as u32,
        rebalance_ms: REBALANCE_MS as u32,
        protocols: vec![("range".into(), vec![0, 0, 0, 0, 0, 1, 0, 1, b'a'].into())],
        ..Default::default()
    };
    let protocol_type = "consumer".into();
    Join {
        _frame: None,
        member_id: member_id.into(),
        protocol_type,
        member,
        takes_id_first: false,
        may_skip_assignment: false,
    }
}

impl Harness {
    fn joined(&mut self, ticket: Ticket) -> Joined {
        match self.replies.remove(&ticket) {
            Some(Ok(Reply::Joined(joined))) => joined,
            other => panic!("{other:?}"),
        }
    }

    /// A leader gives each member its id.
    fn sync(&mut self, joined: &Joined) -> Ticket {
        let assignments =
            joined.members.iter().map(|(id, ..)| (id.clone(), id.clone().into())).collect();
        let identity = who(&joined.member_id, joined.generation);
        self.send(Ask::Sync(Sync {
            identity,
            protocol_type: None,
            protocol: None,
            assignments,
            _frame: None,
        }))
    }

    /// A stable group in its first generation. The first member leads.
    pub(super) fn form<const N: usize>(&mut self, instances: [Option<&str>; N]) -> [String; N] {
        let tickets = instances.map(|it| self.send(Ask::Join(join("", it))));
        self.wait_ms(300);
        tickets.map(|it| self.joined(it)).map(|joined| {
            let ticket = self.sync(&joined);
            assert!(self.replies.remove(&ticket).unwrap().is_ok());
            joined.member_id
        })
    }

    /// Lets time pass in which only `member` is heard. Returns the answer to its last heartbeat.
    pub(super) fn heartbeat_for(&mut self, ms: u64, member: &str) -> Answer {
        for _ in 0..ms / 1000 {
            _ = self.call(Ask::Heartbeat(who(member, 1)));
            self.wait_ms(1000);
        }
        self.call(Ask::Heartbeat(who(member, 1)))
    }
}

#[test]
fn a_silent_member_is_evicted_and_the_old_generation_is_refused() {
    let mut harness = Harness::new();
    let [live, silent] = harness.form([None, None]);
    assert_eq!(harness.heartbeat_for(SESSION_MS - 1000, &live), Ok(Reply::Done));
    assert_eq!(harness.heartbeat_for(1000, &live), Err(GroupError::Rebalancing));
    assert_eq!(harness.commit(who(&live, 1), partition(0, 0)), Ok(Reply::Done));
    assert_eq!(harness.call(Ask::Heartbeat(who(&silent, 1))), Err(GroupError::UnknownMember));
    let ticket = harness.send(Ask::Join(join(&live, None)));
    assert_eq!(harness.joined(ticket).members.len(), 1);
    assert_eq!(harness.commit(who(&live, 1), partition(0, 0)), Err(GroupError::IllegalGeneration));
    assert_eq!(harness.commit(who(&live, 2), partition(0, 0)), Err(GroupError::Rebalancing));
}

#[test]
fn a_round_goes_on_without_a_member_that_beats_but_does_not_join() {
    let mut harness = Harness::new();
    let [stuck] = harness.form([None]);
    let ticket = harness.send(Ask::Join(join("", None)));
    assert_eq!(harness.heartbeat_for(REBALANCE_MS - 1000, &stuck), Err(GroupError::Rebalancing));
    assert_eq!(harness.heartbeat_for(1000, &stuck), Err(GroupError::UnknownMember));
    let joined = harness.joined(ticket);
    assert_eq!((joined.leader, joined.members.len()), (joined.member_id, 1));
}

#[test]
fn followers_are_not_left_waiting_for_a_leader_that_never_assigns() {
    let mut harness = Harness::new();
    let tickets = [(); 2].map(|()| harness.send(Ask::Join(join("", None))));
    harness.wait_ms(300);
    let [leader, follower] = tickets.map(|it| harness.joined(it));
    let syncing = harness.sync(&follower);
    assert_eq!(
        harness.heartbeat_for(REBALANCE_MS, &leader.member_id),
        Err(GroupError::UnknownMember)
    );
    assert_eq!(harness.replies[&syncing], Err(GroupError::Rebalancing));
}

#[test]
fn a_static_member_that_comes_back_keeps_its_assignment_and_fences_its_old_self() {
    let mut harness = Harness::new();
    let old = harness.form([Some("1"), Some("2")]);
    for (instance, old) in ["1", "2"].into_iter().zip(old) {
        harness.restart();
        let ticket = harness.send(Ask::Join(join("", Some(instance))));
        let joined = harness.joined(ticket);
        assert!(
            joined.generation == 1
                && joined.leader != joined.member_id
                && harness.state() == "Stable"
        );
        let ticket = harness.sync(&joined);
        assert!(
            matches!(&harness.replies[&ticket], Ok(Reply::Synced { assignment, .. }) if *assignment == old.as_bytes())
        );
        let old_self = Identity { instance_id: Some(instance.into()), ..who(&old, 1) };
        assert_eq!(harness.call(Ask::Heartbeat(old_self)), Err(GroupError::FencedInstance));
    }
}

#[test]
fn a_join_that_cannot_work_changes_nothing() {
    let mut harness = Harness::new();
    harness.form([None]);
    let with = |change: fn(&mut Join)| {
        let mut join = join("", None);
        change(&mut join);
        Ask::Join(join)
    };
    for (ask, error) in [
        (with(|it| it.member.session_ms = 5999), GroupError::InvalidSessionTimeout),
        (with(|it| it.protocol_type = "connect".into()), GroupError::InconsistentProtocol),
        (with(|it| it.member.protocols[0].0 = "other".into()), GroupError::InconsistentProtocol),
        (
            with(|it| it.member.protocols.resize(65, Default::default())),
            GroupError::InconsistentProtocol,
        ),
        (with(|it| it.member_id = "nobody".into()), GroupError::UnknownMember),
        (with(|it| it.member.protocols[0].1 = vec![0; 1 << 20].into()), GroupError::NoRoom),
        (Ask::ConsumerHeartbeat(ConsumerHeartbeat::default()), GroupError::OtherProtocol),
    ] {
        assert_eq!((harness.call(ask), harness.state()), (Err(error), "Stable"));
    }
}

#[test]
fn a_restart_in_a_round_starts_it_again_and_a_group_that_is_left_leaves_nothing() {
    let mut harness = Harness::new();
    let [first] = harness.form([None]);
    let named = harness.call(Ask::Join(Join { takes_id_first: true, ..join("", None) }));
    let Ok(Reply::Named(second)) = named else { panic!("{named:?}") };
    harness.send(Ask::Join(join(&second, None)));
    harness.restart();
    assert_eq!(harness.heartbeat_for(0, &first), Err(GroupError::Rebalancing));
    let tickets = [first, second].map(|id| harness.send(Ask::Join(join(&id, None))));
    assert_eq!(tickets.map(|it| harness.joined(it).generation), [2, 2]);
    harness.wait_ms(700_000);
    assert_eq!(
        (harness.state(), harness.stored.len(), harness.budget.used_bytes()),
        ("Dead", 0, 0)
    );
}
