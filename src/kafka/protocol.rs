//! Kafka as a [`Protocol`]: it parses a request's header, calls the handler, and frames the reply.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use super::audit::Changes;
use super::error::Answered;
use super::pending::Pending;
use super::request::Request;
use super::wire::{RequestHeader, throttle};
use super::{Kafka, api};
use crate::base::budget::Permit;
use crate::base::time::Moment;
use crate::io::{Message, Slice};
use crate::mail::activity::Activity;
use crate::mail::{Outcomes, Traffic};
use crate::net::{
    CallKey, Context, Lane, NoRoomForReport, Protocol, ProtocolError, RequestClass, Step, TimedApi,
    WatchId,
};
use crate::quota::Rate;

/// The most that a reply has apart from what grows with its request.
const FIXED_REPLY_BYTES: usize = 64 << 10;
/// A name in a request may also be in its decoded form, in a task and in the reply.
const COPIES_OF_REQUEST: usize = 4;

pub struct Call {
    header: RequestHeader,
    has_tagged_header: bool,
    /// The start of its reply has been written.
    is_continued: bool,
    /// How long its client should wait before it tries again what a quota has refused.
    retry_after_ms: u32,
    /// What its lane has been charged for the request.
    paid_bytes: u32,
    /// Its reply has an error.
    has_failed: bool,
    began: Moment,
    rare: Option<Box<Rare>>,
    pending: Pending,
}

/// What only administrative requests have.
#[derive(Default)]
struct Rare {
    /// For a huge one, so that not every shard has one at the same time.
    _report: Option<Permit>,
    changes: Option<Box<Changes>>,
}

// Each call is moved several times, and thousands may be in progress.
const _: () = assert!(size_of::<Call>() <= 64);

impl Protocol for Kafka {
    type Call = Call;

    #[inline]
    fn classify(start: &[u8]) -> RequestClass<'_> {
        let api = start.first_chunk().and_then(|key| api::find(i16::from_be_bytes(*key)));
        let class = api.map_or_else(RequestClass::default, |api| api.class);
        let rate = class.rate.or_else(|| {
            let RequestHeader { api_key, version, .. } = RequestHeader::parse(start).ok()?;
            api::waits_for_mutations(api_key, version).then_some(Rate::Mutations)
        });
        RequestClass { rate, client_id: RequestHeader::client_id(start), ..class }
    }

    fn memory_bytes(&self) -> usize {
        self.sessions.memory_bytes()
            + self.share_sessions.used_bytes()
            + self.checker.memory_bytes()
    }

    fn timed_api(call: &Call) -> Option<TimedApi> {
        let (name, reads) = match ApiKey::try_from(call.header.api_key).ok()? {
            ApiKey::Produce => ("Produce", false),
            ApiKey::Fetch => ("Fetch", true),
            ApiKey::ShareFetch => ("ShareFetch", false),
            ApiKey::ShareAcknowledge => ("ShareAcknowledge", false),
            ApiKey::OffsetCommit => ("OffsetCommit", false),
            ApiKey::TxnOffsetCommit => ("TxnOffsetCommit", false),
            ApiKey::EndTxn => ("EndTxn", false),
            _ => return None,
        };
        Some(TimedApi { name, reads })
    }

    fn on_watch(&mut self, watch: WatchId) -> Option<CallKey> {
        self.sessions.on_watch(watch)
    }

    fn begin(&mut self, frame: &Slice, context: &mut Context) -> Result<Call, ProtocolError> {
        let header @ RequestHeader { api_key, version, .. } = RequestHeader::parse(frame)?;
        let api = api::find(api_key).ok_or_else(|| format!("API key {api_key} is not served"))?;
        let is_negotiation = api_key == ApiKey::ApiVersions as i16;
        if !api.versions.contains(&version) {
            if !is_negotiation {
                return Err(format!("version {version} of API key {api_key} is not served").into());
            }
            return Ok(Call {
                header,
                has_tagged_header: false,
                is_continued: false,
                retry_after_ms: 0,
                paid_bytes: 0,
                has_failed: false,
                began: context.now.moment,
                rare: None,
                pending: api::reply_with_versions(version),
            });
        }
        let is_huge = api.class.lane == Lane::Admin && frame.len() > self.limits.call_bytes / 8;
        let reserve = || context.reserve_report(COPIES_OF_REQUEST * frame.len());
        let _report = is_huge.then(reserve).transpose()?;
        // What a request that was put off has left.
        Answered::take();
        let is_flexible = version >= api.first_flexible;
        let (client_id, body) = RequestHeader::split(frame, is_flexible)?;
        let request = Request::new(
            version,
            client_id.unwrap_or_default(),
            frame.slice(frame.len() - body.len()..frame.len()),
        );
        let pending = (api.begin)(self, &request, context).map_err(|error| match error
            .is::<NoRoomForReport>(
        ) {
            true => error,
            false => format!("API key {api_key}, version {version}: {error}").into(),
        })?;
        let paid_bytes = request.kept_bytes();
        context.kept_bytes += paid_bytes;
        context.client.is_polling.set(api_key == ApiKey::Fetch as i16);
        // A client reads the reply to ApiVersions before it knows what the broker can do.
        let has_tagged_header = is_flexible && !is_negotiation;
        self.recorder.traffic_of(context).add(Traffic {
            requests: 1,
            received_bytes: 4 + frame.len() as u64,
            sent_bytes: 0,
        });
        let mut call = Call {
            header,
            has_tagged_header,
            is_continued: false,
            retry_after_ms: request.retry_after_ms(),
            paid_bytes: paid_bytes as u32,
            has_failed: false,
            began: context.now.moment,
            rare: _report.map(|it| Rare { _report: Some(it), changes: None }.into()),
            pending,
        };
        self.end_step(&mut call, context);
        Ok(call)
    }

    fn proceed(
        &mut self,
        call: &mut Call,
        outcomes: &mut Outcomes,
        context: &mut Context,
    ) -> Result<bool, ProtocolError> {
        call.begin_step(outcomes, context);
        let is_done = call.pending.proceed(outcomes, context);
        self.end_step(call, context);
        is_done
    }

    fn resume(
        &mut self,
        call: &mut Call,
        outcomes: &mut Outcomes,
        context: &mut Context,
        reply: &mut Message,
    ) -> Result<Step, ProtocolError> {
        call.begin_step(outcomes, context);
        let bytes_before = reply.len();
        let step = self.write_reply(call, outcomes, context, reply);
        self.end_step(call, context);
        self.recorder.traffic_of(context).sent_bytes += (reply.len() - bytes_before) as u64;
        if let Ok(Step::Replied) | Err(_) = step {
            self.recorder.note_reply(
                call.header.api_key,
                api::name,
                context.now.moment - call.began,
                context,
            );
        }
        step
    }

    fn activity(&self) -> Activity {
        self.recorder.report(api::name)
    }
}

impl Call {
    #[inline]
    fn begin_step(&mut self, outcomes: &Outcomes, context: &Context) {
        if let Some(changes) = self.rare.as_mut().and_then(|it| it.changes.take()) {
            changes.conclude(outcomes, context.now.unix_ms);
        }
    }
}

impl Kafka {
    #[inline]
    fn end_step(&mut self, call: &mut Call, context: &mut Context) {
        if let Some(error) =
            Answered::take().filter(|_| !std::mem::replace(&mut call.has_failed, true))
        {
            let key = call.header.api_key;
            let is_of_data =
                api::find(key).is_some_and(|it| it.class.lane == crate::net::Lane::Data);
            self.recorder.note_error(key, api::name(key), is_of_data, *error, context);
        }
        if !context.tasks.as_slice().is_empty()
            && !matches!(call.pending, Pending::Produce(_) | Pending::Fetch(_) | Pending::Share(_))
            && let Some(changes) = Changes::among_tasks(context)
        {
            call.rare.get_or_insert_default().changes = Some(changes);
        }
    }

    #[inline]
    fn write_reply(
        &mut self,
        call: &mut Call,
        outcomes: &mut Outcomes,
        context: &mut Context,
        reply: &mut Message,
    ) -> Result<Step, ProtocolError> {
        let Self { sessions, spare_produces, .. } = self;
        if call.is_continued {
            return call.pending.resume(sessions, spare_produces, outcomes, context, reply);
        }
        let RequestHeader { api_key, version, correlation_id } = call.header;
        let (start, bytes_before) = (reply.bytes.len(), reply.len());
        reply.bytes.extend([0; 4]);
        reply.bytes.extend(correlation_id.to_be_bytes());
        reply.bytes.extend(call.has_tagged_header.then_some(0));
        let body_start = reply.bytes.len();
        let step = call.pending.resume(sessions, spare_produces, outcomes, context, reply);
        debug_assert!(
            call.pending.pays_for_its_reply()
                || reply.bytes.len() - body_start
                    <= FIXED_REPLY_BYTES + COPIES_OF_REQUEST * call.paid_bytes as usize,
            "API key {api_key} has built a reply that its request has not paid for; stream it"
        );
        if step.is_ok() && reply.bytes.len() > body_start {
            call.is_continued = matches!(step, Ok(Step::Continued));
            let (quotas, now) = (&context.client.quotas, context.now.moment);
            if quotas.muted_until(now).is_some() || call.retry_after_ms > 0 {
                let time =
                    quotas.muted_for(now).max(Duration::from_millis(call.retry_after_ms.into()));
                let body = &mut reply.bytes[body_start..];
                throttle::set(api_key, version, call.has_tagged_header, body, time);
            }
            let size = (reply.len() - bytes_before - 4 + call.pending.unsent_bytes()) as i32;
            reply.bytes[start..start + 4].copy_from_slice(&size.to_be_bytes());
        } else {
            reply.bytes.truncate(start);
        }
        step
    }
}
