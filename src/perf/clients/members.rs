//! One large group, in each protocol: its members all start at once, then one leaves, then it
//! comes back. After each, the clock runs until the group is stable.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, FindCoordinatorRequest, GroupId};
use kafka_protocol::protocol::StrBytes;

use super::{Figures, HEARTBEAT, Run, Setup};
use crate::client::Member;
use crate::perf::Error;

const REBALANCE_TIMEOUT_MS: i32 = 60_000;
const LEAVING_EPOCH: i32 = -1;
/// How often the member that leaves and rejoins checks whether it is time to.
const CHECK_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct Members {
    pub members: u32,
    pub partitions: u32,
}

/// What the members believe that they own.
struct Ownership {
    owners: Vec<Option<u32>>,
    /// By member; `None` while it is not in the group, or is joining again.
    shares: Vec<Option<Vec<i32>>>,
}

impl Ownership {
    fn new(Members { members, partitions }: Members) -> Self {
        Self { owners: vec![None; partitions as usize], shares: vec![None; members as usize] }
    }

    fn claim(&mut self, member: u32, share: Option<Vec<i32>>) -> Result<(), Error> {
        for partition in self.shares[member as usize].take().into_iter().flatten() {
            self.owners[partition as usize] = None;
        }
        for &partition in share.iter().flatten() {
            let free = self.owners.get_mut(partition as usize).filter(|owner| owner.is_none());
            *free.ok_or(Error::BadReply("it assigns a partition that is not free"))? = Some(member);
        }
        self.shares[member as usize] = share;
        Ok(())
    }

    /// Whether exactly so many `members` share all the partitions, as evenly as can be.
    fn is_stable(&self, members: usize) -> bool {
        let sizes = || self.shares.iter().flatten().map(Vec::len);
        let even = self.owners.len() / members..=self.owners.len().div_ceil(members);
        sizes().count() == members
            && sizes().sum::<usize>() == self.owners.len()
            && sizes().all(|size| even.contains(&size))
    }
}

struct Group<'a> {
    run: &'a Run<'a>,
    ownership: Mutex<Ownership>,
    first_is_away: AtomicBool,
}

/// One member's time in the group, which ends with the run or when the member is told to leave.
type Membership = fn(&Group, u32) -> Result<(), Error>;

impl Members {
    pub fn run(self, setup: &Setup) -> Result<Vec<Figures>, Error> {
        let protocols: [(_, Membership); 2] =
            [("classic", run_classic_member), ("consumer", run_consumer_member)];
        protocols
            .into_iter()
            .map(|(label, membership)| self.measure(setup, label, membership))
            .collect()
    }

    fn measure(
        self,
        setup: &Setup,
        label: &'static str,
        membership: Membership,
    ) -> Result<Figures, Error> {
        let run = Run::start(setup, self.partitions, self.members)?;
        let group = Group {
            run: &run,
            ownership: Ownership::new(self).into(),
            first_is_away: false.into(),
        };
        let member = |number| {
            while run.lasts_until(Instant::now() + CHECK_INTERVAL) {
                if !group.is_away(number) {
                    membership(&group, number)?;
                }
            }
            Ok(())
        };
        let (mut since, cpu_before_s) = (Instant::now(), run.cpu_s());
        let (_, values) = run.with_clients(self.members, member, || {
            let mut values = Vec::new();
            for (name, is_away) in [("start_s", false), ("leave_s", true), ("join_s", false)] {
                group.first_is_away.store(is_away, Ordering::Relaxed);
                let present = (self.members - u32::from(is_away)) as usize;
                run.wait_for("a stable assignment", || group.ownership().is_stable(present))?;
                values.push((name, since.elapsed().as_secs_f64()));
                since = Instant::now();
            }
            values.extend([("cpu_s", run.cpu_s() - cpu_before_s), run.peak_rss()]);
            Ok(values)
        })?;
        Ok(Figures { label, values })
    }
}

impl Group<'_> {
    fn ownership(&self) -> MutexGuard<'_, Ownership> {
        self.ownership.lock().expect("no holder panics")
    }

    fn is_away(&self, member: u32) -> bool {
        member == 0 && self.first_is_away.load(Ordering::Relaxed)
    }

    /// Waits for a member's next heartbeat, and returns whether it stays.
    fn keeps(&self, member: u32, pause: Duration) -> bool {
        let (until, step) =
            (Instant::now() + pause, if member == 0 { CHECK_INTERVAL } else { pause });
        while self.run.lasts_until(until.min(Instant::now() + step)) && !self.is_away(member) {
            if Instant::now() >= until {
                return true;
            }
        }
        false
    }
}

fn run_classic_member(group: &Group, number: u32) -> Result<(), Error> {
    let name = &group.run.broker.name;
    let (mut cluster, mut member) = (group.run.cluster()?, Member::new(name, name));
    let mut stays = true;
    while stays && let Some(share) = member.join(&mut cluster)? {
        group.ownership().claim(number, Some(share))?;
        loop {
            stays = group.keeps(number, HEARTBEAT);
            if !stays || !member.heartbeat(&mut cluster)? {
                break;
            }
        }
        group.ownership().claim(number, None)?;
    }
    member.leave(&mut cluster);
    Ok(())
}

fn run_consumer_member(group: &Group, number: u32) -> Result<(), Error> {
    let (mut connection, name) = (group.run.connection()?, &group.run.broker.name);
    let found =
        connection.call(&FindCoordinatorRequest::default().with_key(name.clone().into()))?;
    if found.error_code != 0 {
        return Err(Error::Refused("FindCoordinator", found.error_code));
    }
    let plain = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId(name.clone().into()))
        .with_member_id(StrBytes::from(uuid::Uuid::new_v4().to_string()));
    let mut request = (plain.clone())
        .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
        .with_subscribed_topic_names(Some(vec![group.run.topic.name.clone()]))
        .with_topic_partitions(Some(Vec::new()));
    loop {
        let reply = connection.call(&request)?;
        if reply.error_code != 0 {
            return Err(Error::Refused("a heartbeat", reply.error_code));
        } else if request.member_epoch == LEAVING_EPOCH {
            return Ok(());
        }
        request = plain.clone().with_member_epoch(reply.member_epoch);
        let mut pause = Duration::from_millis(reply.heartbeat_interval_ms.max(0) as u64);
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let share: Vec<_> = topics.flat_map(|topic| topic.partitions).collect();
            group.ownership().claim(number, Some(share.clone()))?;
            // As stock clients do, it says at once what it now owns.
            let owned = TopicPartitions::default().with_topic_id(group.run.topic.id);
            request.topic_partitions = Some(vec![owned.with_partitions(share)]);
            pause = Duration::ZERO;
        }
        if !group.keeps(number, pause) {
            group.ownership().claim(number, None)?;
            request = plain.clone().with_member_epoch(LEAVING_EPOCH);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_stable_once_all_partitions_are_shared_evenly_and_none_may_have_two_owners() {
        let mut ownership = Ownership::new(Members { members: 2, partitions: 5 });
        let mut claim = |member, share: &[i32]| {
            ownership.claim(member, Some(share.into())).ok().map(|()| ownership.is_stable(2))
        };
        assert_eq!(claim(0, &[0, 1, 2, 3]), Some(false));
        assert_eq!(claim(1, &[4]), Some(false));
        assert_eq!(claim(0, &[0, 1, 2]), Some(false));
        assert_eq!(claim(1, &[3, 4]), Some(true));
        assert_eq!(claim(1, &[2, 3, 4]), None);
    }
}
