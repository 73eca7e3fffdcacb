use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;

use super::{Executor, Requests};
use crate::base::time::Moment;

fn second(count: u64) -> Moment {
    Moment::default() + Duration::from_secs(count)
}

fn outputs<T>(executor: &mut Executor<T>) -> Vec<T> {
    std::iter::from_fn(|| executor.next_output()).collect()
}

fn sent(requests: &Requests<u32, u32>) -> Vec<(usize, u32)> {
    let mut sent = Vec::new();
    requests.drain(|key, request| sent.push((key, request)));
    sent
}

#[test]
fn only_woken_routines_are_polled_and_in_the_order_of_their_replies() {
    let (mut executor, requests) = (Executor::default(), Rc::new(Requests::default()));
    let polls = Rc::new(Cell::new(0));
    for number in 0..4 {
        let (requests, polls) = (Rc::clone(&requests), Rc::clone(&polls));
        executor.spawn(Box::pin(async move {
            let mut reply = pin!(requests.send(number));
            poll_fn(|context| {
                polls.update(|count| count + 1);
                reply.as_mut().poll(context)
            })
            .await
        }));
    }
    assert_eq!((outputs(&mut executor), polls.take()), (vec![], 4));
    let sent = sent(&requests);
    assert!(sent.iter().map(|it| it.1).eq(0..4));

    executor.set_time(second(1));
    assert_eq!((outputs(&mut executor), polls.take()), (vec![], 0));
    [sent[2], sent[0]].into_iter().for_each(|(key, number)| requests.reply(key, number));
    assert_eq!((outputs(&mut executor), polls.take()), (vec![2, 0], 2));
}

#[test]
fn sleeps_end_by_deadline_and_then_in_the_order_in_which_they_began() {
    let mut executor = Executor::default();
    for (name, due) in [('a', 2), ('b', 1), ('c', 2), ('d', 3)] {
        let reactor = executor.reactor().clone();
        executor.spawn(Box::pin(async move {
            reactor.sleep_until(second(due)).await;
            name
        }));
    }
    assert_eq!((outputs(&mut executor), executor.deadline()), (vec![], Some(second(1))));
    executor.set_time(second(2));
    assert_eq!(outputs(&mut executor), ['b', 'a', 'c']);
    assert_eq!(executor.deadline(), Some(second(3)));
}

#[test]
fn a_sleep_that_is_dropped_leaves_no_deadline() {
    let (mut executor, requests) = (Executor::default(), Requests::default());
    let (reactor, reply) = (executor.reactor().clone(), requests.send(0));
    executor.spawn(Box::pin(async move {
        select(pin!(reply), pin!(reactor.sleep_until(second(1)))).await;
    }));
    assert_eq!((executor.next_output(), executor.deadline()), (None, Some(second(1))));
    requests.reply(sent(&requests)[0].0, 0);
    assert_eq!((executor.next_output(), executor.deadline()), (Some(()), None));
}

#[test]
fn the_reply_to_an_abandoned_request_reaches_no_other_routine() {
    let (mut executor, requests) = (Executor::default(), Requests::default());
    drop(requests.send(1));
    executor.spawn(Box::pin(requests.send(2)));
    let sent = sent(&requests);
    requests.reply(sent[0].0, 10);
    assert_eq!(executor.next_output(), None);
    requests.reply(sent[1].0, 20);
    assert_eq!(executor.next_output(), Some(20));

    drop(requests.send(3));
    assert!(self::sent(&requests)[0].0 < 2, "the keys are used again");
}
