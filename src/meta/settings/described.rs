//! A setting's value together with where it comes from, for whoever shows it to an operator.

use std::borrow::Cow;

use super::broker::{BrokerSettings, Level};
use super::{Kind, REMOTE, SETTINGS, Settings};
use crate::format::metadata::GivenSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Group,
    Broker(Level),
    Logger,
    Default,
}

#[derive(Clone, Debug)]
pub struct Described {
    pub name: &'static str,
    pub kind: Kind,
    /// Each value that it has, and its name there. The first counts, and there is one.
    pub values: Vec<(&'static str, Cow<'static, str>, Source)>,
    pub has_effect: bool,
    pub is_read_only: bool,
}

impl Described {
    pub fn new(name: &'static str, kind: Kind, value: impl ToString, source: Source) -> Self {
        Self {
            name,
            kind,
            values: vec![(name, value.to_string().into(), source)],
            has_effect: true,
            is_read_only: false,
        }
    }

    pub fn value(&self) -> &str {
        &self.values[0].1
    }

    pub fn source(&self) -> Source {
        self.values[0].2
    }
}

impl BrokerSettings {
    /// Those that have a value.
    pub fn describe(&self) -> Vec<Described> {
        let all = Self::all().map(|(name, kind, default)| Described {
            name,
            kind,
            values: self.values(name, default).collect(),
            has_effect: Self::has_effect(name),
            is_read_only: false,
        });
        all.filter(|it| !it.values.is_empty()).collect()
    }

    /// Those of a topic that has been `given` these, and whose `settings` follow from them.
    pub fn describe_topic(&self, given: &GivenSettings, settings: &Settings) -> Vec<Described> {
        let is_remote = if settings.is_remote_by_default() { "true" } else { "false" };
        let all = SETTINGS.iter().map(|&(name, kind, default)| {
            let own = given.get(name).map(|it| (name, it.clone().into(), Source::Topic));
            let default = if name == REMOTE { Some(is_remote) } else { default };
            let values =
                own.into_iter().chain(self.values(Self::name_for(name).unwrap_or(name), default));
            Described {
                name,
                kind,
                values: values.collect(),
                has_effect: settings.has_effect(name),
                is_read_only: false,
            }
        });
        all.filter(|it| !it.values.is_empty()).collect()
    }

    /// Like [`Self::describe_topic`], for a topic that may only have been validated.
    pub fn describe_new_topic(&self, given: &GivenSettings, has_tier: bool) -> Vec<Described> {
        let mut settings =
            Settings { has_tier, ..Settings::parse(&mut given.clone()).unwrap_or_default() };
        self.fill(&mut settings, given);
        self.describe_topic(given, &settings)
    }

    fn values(
        &self,
        name: &'static str,
        default: Option<&'static str>,
    ) -> impl Iterator<Item = (&'static str, Cow<'static, str>, Source)> {
        let given = self
            .given(name)
            .map(move |(level, value)| (name, value.to_owned().into(), Source::Broker(level)));
        given.chain(default.map(|it| (name, it.into(), Source::Default)))
    }
}
