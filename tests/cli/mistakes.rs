//! A mistake is pointed out, and a change that deletes messages is asked about.

use crate::common::security::ADMIN;
use crate::common::{Broker, keelmq};
use crate::run::{command, consume, produce, run, run_command};
use crate::security::{self, SMALL, as_user, ran};
use crate::terminal::Terminal;

#[test]
fn a_misspelled_topic_group_or_user_is_pointed_out() {
    let secured = security::start();
    let say = |line| ran(as_user(&secured, ADMIN, line), "a\n");
    say("produce ordres").warns(&["topic ordres did not exist"]);
    say("produce ordres").ok();
    say("group reset biling ordres --to end --dry-run").warns(&["biling", "would be created"]);
    say("group reset biling ordres --to end").warns(&["biling", "has been created"]);
    say("group reset biling ordres --to end").ok();
    say("acl add alcie --consumer --topic t --group g").warns(&["no user alcie"]);
    say("quota set --for-user alcie max_groups=1").warns(&["no user alcie"]);
    say("acl add admin --consumer --topic t --group g").ok();
}

#[test]
fn a_variable_that_is_one_letter_off_gets_a_warning() {
    let broker = Broker::spawn(SMALL);
    let with = |variable| {
        let mut command = command(&broker, "topic list");
        command.env(variable, "x");
        run_command(command, "")
    };
    with("KEELMQ_BROKR").warns(&["did you mean KEELMQ_BROKER?"]);
    with("KELMQ_MEMORY").warns(&["did you mean KEELMQ_MEMORY?"]);
    with("KEELMQ_SERVICE_HOST").ok();
}

#[test]
fn a_change_that_deletes_messages_is_asked_about_at_a_terminal_and_can_be_tried() {
    let broker = Broker::spawn(SMALL);
    let topic = broker.create_topic("t", 1, &[]);
    produce(&broker, &topic, "", "a\nb\n");
    for line in [
        "topic alter t -c retention.ms=7",
        "topic trim t --all",
        "topic delete t",
        "config set retention.ms=7",
    ] {
        let mut terminal = Terminal::start(command(&broker, line));
        terminal.answer("[y/N] ", "\n");
        let (status, shown) = terminal.finish();
        assert!(status.code() == Some(1) && shown.contains("nothing was changed"), "{shown}");
        assert_eq!(run(&broker, &format!("{line} --dry-run"), "").status, 0);
    }
    assert!(!run(&broker, "topic describe t", "").ok().contains("retention.ms"));
    assert!(!run(&broker, "config list", "").ok().contains("log.retention.ms"));
    assert_eq!(consume(&broker, &topic, ""), "a\nb\n");

    for harmless in ["topic alter t -c retention.ms=30d", "topic trim t -o 1 --yes"] {
        assert!(Terminal::start(command(&broker, harmless)).finish().0.success());
    }
    assert_eq!(consume(&broker, &topic, ""), "b\n");
    let mut terminal = Terminal::start(command(&broker, "topic delete t"));
    terminal.answer("[y/N] ", "Yes\n");
    assert!(terminal.finish().0.success());
    assert_eq!(run(&broker, "topic list", "").ok(), "");
}

#[test]
fn a_script_is_told_what_its_change_deletes() {
    let broker = Broker::spawn(SMALL);
    produce(&broker, &broker.create_topic("t", 1, &[]), "", "a\n");
    run(&broker, "topic alter t -c retention.ms=7", "").warns(&["once it is 7 ms old"]);
}

#[test]
fn the_first_broker_of_a_list_that_answers_is_used() {
    let (broker, mut stopped) = (Broker::spawn(SMALL), Broker::spawn(SMALL));
    broker.create_topic("t", 1, &[]);
    stopped.stop(crate::common::Stop::Kill);
    let mut command = keelmq();
    command.args(["topic", "list", "-b", &format!("{}, {}", stopped.address(), broker.address())]);
    assert_eq!(run_command(command, "").ok(), "t\n");
}
