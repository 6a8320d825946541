//! Kafka's topic configs. Some are the topic's retention, two rule its batches, and the hints are only kept. A value whose
//! promise this broker would not keep is refused.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::describe_configs_response::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::brokers::Brokers;
use super::errors::{Failure, fail, message};
use super::line::{Line, text};
use crate::model::names::excerpt;
use crate::model::{Millis, Retention, Topic, limits, properties};

const POLICY: &str = "cleanup.policy";
const RETENTION_MS: &str = "retention.ms";
const RETENTION_BYTES: &str = "retention.bytes";
const BATCH_BYTES: &str = "max.message.bytes";
const TIMESTAMP_TYPE: &str = "message.timestamp.type";
const APPEND_TIME: &str = "LogAppendTime";
const MOST: i64 = i64::MAX;
const DAY: i64 = 86_400_000;

// The kinds of resource, and where a value comes from.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET_FOR_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;

enum Values {
    /// The default, the least and the greatest.
    Number(i64, i64, i64),
    /// The first is the default.
    OneOf(&'static [&'static str]),
    Ratio,
    Policy,
}

const KNOWN: &[(&str, Values)] = &[
    (POLICY, Values::Policy),
    (RETENTION_MS, Values::Number(-1, -1, MOST)),
    (RETENTION_BYTES, Values::Number(-1, -1, MOST)),
    (BATCH_BYTES, Values::Number(limits::BATCH_BYTES as i64, 0, limits::BATCH_BYTES as i64)),
    (TIMESTAMP_TYPE, Values::OneOf(&["CreateTime", APPEND_TIME])),
    // Of these, only the values that hold anyway.
    ("delete.retention.ms", Values::Number(DAY, 0, DAY)),
    ("min.compaction.lag.ms", Values::Number(0, 0, 0)),
    ("max.compaction.lag.ms", Values::Number(MOST, MOST, MOST)),
    ("message.timestamp.before.max.ms", Values::Number(MOST, MOST, MOST)),
    ("message.timestamp.after.max.ms", Values::Number(MOST, MOST, MOST)),
    ("remote.storage.enable", Values::OneOf(&["false"])),
    // Hints for Kafka's own storage and replication.
    ("compression.type", Values::OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])),
    ("file.delete.delay.ms", Values::Number(0, 0, MOST)),
    ("flush.messages", Values::Number(1, 1, MOST)),
    ("flush.ms", Values::Number(0, 0, MOST)),
    ("index.interval.bytes", Values::Number(4096, 0, MOST)),
    ("min.cleanable.dirty.ratio", Values::Ratio),
    ("min.insync.replicas", Values::Number(1, 1, MOST)),
    ("preallocate", Values::OneOf(&["false", "true"])),
    ("segment.bytes", Values::Number(1 << 30, 0, MOST)),
    ("segment.index.bytes", Values::Number(10 << 20, 0, MOST)),
    ("segment.jitter.ms", Values::Number(0, 0, MOST)),
    ("segment.ms", Values::Number(7 * DAY, 1, MOST)),
    ("unclean.leader.election.enable", Values::OneOf(&["false", "true"])),
];

impl Values {
    fn default(&self) -> String {
        match self {
            Self::Number(default, ..) => default.to_string(),
            Self::OneOf(values) => values[0].to_owned(),
            Self::Ratio => "0.5".to_owned(),
            Self::Policy => "delete".to_owned(),
        }
    }

    /// The value in its plain form, or what is allowed.
    fn read(&self, value: &str) -> Result<String, String> {
        match *self {
            Self::Number(_, least, most) => {
                let number = value.parse().ok().filter(|number| (least..=most).contains(number));
                number.map(|it| it.to_string()).ok_or(if least == most {
                    least.to_string()
                } else {
                    format!("{least} to {most}")
                })
            }
            Self::OneOf(values) => values
                .iter()
                .find(|it| it.eq_ignore_ascii_case(value))
                .map(|&it| it.to_owned())
                .ok_or(values.join(" or ")),
            Self::Ratio => {
                let ratio = value.parse::<f32>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                ratio.map(|it| it.to_string()).ok_or("0 to 1".to_owned())
            }
            Self::Policy => {
                let mut words: Vec<_> = value.split(',').map(str::trim).collect();
                words.sort_unstable();
                words.dedup();
                let is_known = words.iter().all(|word| matches!(*word, "compact" | "delete"));
                is_known.then(|| words.join(",")).ok_or("compact, delete or both".to_owned())
            }
        }
    }
}

/// What a topic asks of each batch.
pub struct Rules {
    pub batch_bytes: usize,
    pub stamps_append_time: bool,
}

impl Rules {
    pub fn of(topic: &Topic) -> Self {
        let get = |name| properties::get(&topic.settings, name);
        let batch_bytes = get(BATCH_BYTES).and_then(|it| it.parse().ok()).unwrap_or(usize::MAX);
        Self { batch_bytes, stamps_append_time: get(TIMESTAMP_TYPE) == Some(APPEND_TIME) }
    }
}

fn time_text(time: Millis) -> String {
    i64::try_from(time).unwrap_or(-1).to_string()
}

/// Those that are set.
#[derive(Default)]
pub struct Configs(BTreeMap<String, String>);

impl Configs {
    fn of(topic: &Topic) -> Self {
        let (Retention { time, bytes, compact }, pairs) = (topic.retention, properties::pairs(&topic.settings));
        let mut all: BTreeMap<_, _> = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let deletes = time.is_some() || bytes.is_some();
        if compact {
            all.insert(POLICY.to_owned(), if deletes { "compact,delete" } else { "compact" }.to_owned());
        }
        let time = time.or((compact && deletes).then_some(Retention::FOREVER));
        all.extend(time.map(|time| (RETENTION_MS.to_owned(), time_text(time))));
        all.extend(bytes.map(|bytes| (RETENTION_BYTES.to_owned(), bytes.to_string())));
        Self(all)
    }

    /// None goes back to the default.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), Failure> {
        let Some((_, values)) = KNOWN.iter().find(|(known, _)| *known == name) else {
            return fail(Error::InvalidConfig, format!("the topic config {} is not supported", excerpt(name)));
        };
        match value.map(|value| values.read(value.trim())) {
            None => drop(self.0.remove(name)),
            Some(Ok(value)) => drop(self.0.insert(name.to_owned(), value)),
            Some(Err(allowed)) => return fail(Error::InvalidConfig, format!("{name} can be {allowed} here")),
        }
        Ok(())
    }

    fn policy(&self) -> &str {
        self.0.get(POLICY).map_or("delete", String::as_str)
    }

    /// As a topic has them. Without `delete` in its policy, its retention is only kept.
    pub fn stored(&self, line: &Line) -> (Retention, String) {
        let (compact, deletes) = (self.policy().contains("compact"), self.policy().contains("delete"));
        let number = |name| self.0.get(name).filter(|_| deletes).and_then(|it| it.parse::<i64>().ok());
        let time =
            number(RETENTION_MS).map(|time| time.try_into().map_or(Retention::FOREVER, |time: Millis| time.max(1)));
        let time = time.or((compact && deletes).then(|| line.client().default_retention()));
        let bytes = number(RETENTION_BYTES).and_then(|bytes| bytes.try_into().ok()).map(|bytes: u64| bytes.max(1));
        let mut settings = String::new();
        for (name, value) in self.0.iter().filter(|(name, _)| !(deletes && name.starts_with("retention."))) {
            properties::push(&mut settings, name, value).expect("both are plain text");
        }
        (Retention { time, bytes, compact }, settings)
    }

    /// With the defaults.
    pub fn shown(&self, line: &Line) -> impl Iterator<Item = DescribeConfigsResourceResult> {
        let retention = time_text(line.client().default_retention());
        KNOWN.iter().map(move |(name, values)| match self.0.get(*name) {
            Some(value) => entry(name, value, SET_FOR_TOPIC),
            None if *name == RETENTION_MS => entry(name, &retention, DEFAULT),
            None => entry(name, &values.default(), DEFAULT),
        })
    }
}

fn entry(name: &'static str, value: &str, source: i8) -> DescribeConfigsResourceResult {
    let entry = DescribeConfigsResourceResult::default().with_name(name.into()).with_value(Some(text(value)));
    entry.with_config_source(source).with_read_only(source == SET_AT_START).with_documentation(None)
}

fn of_broker(line: &Line) -> Vec<DescribeConfigsResourceResult> {
    let all = [
        ("auto.create.topics.enable", line.client().creates_topics().to_string()),
        ("default.replication.factor", Brokers::of(line).replication_factor().to_string()),
        ("log.cleanup.policy", Values::Policy.default()),
        ("log.retention.ms", time_text(line.client().default_retention())),
        ("message.max.bytes", limits::BATCH_BYTES.to_string()),
        ("num.partitions", limits::NEW_TOPIC_PARTITIONS.to_string()),
    ];
    all.iter().map(|(name, value)| entry(name, value, SET_AT_START)).collect()
}

/// No error of a config is retried, but a lost connection is, and a repeated change does no harm.
fn code<T>(line: &Line, result: &Result<T, Failure>) -> i16 {
    if let Some(failure) = result.as_ref().err().filter(|failure| failure.is_leader_lost()) {
        line.hang_up(failure);
    }
    line.code(result)
}

pub async fn describe(line: &Line, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let (own, mut results, mut seen) = (Brokers::of(line).own.0, Vec::new(), BTreeSet::new());
    for resource in request.resources.into_iter().filter(|it| seen.insert((it.resource_type, it.resource_name.clone())))
    {
        let found = match resource.resource_type {
            TOPIC => line
                .current_topic(&resource.resource_name, false)
                .await
                .map(|it| Configs::of(&it).shown(line).collect()),
            // The nameless one has what is set for the whole cluster while it runs.
            BROKER if resource.resource_name.is_empty() => Ok(Vec::new()),
            BROKER if resource.resource_name.parse() == Ok(own) => line.check_login().map(|()| of_broker(line)),
            _ => fail(Error::InvalidRequest, format!("only topics and broker {own} have configs")),
        };
        let result =
            DescribeConfigsResult::default().with_error_code(code(line, &found)).with_error_message(message(&found));
        let (keys, mut configs) = (resource.configuration_keys.unwrap_or_default(), found.unwrap_or_default());
        configs.retain(|config| keys.is_empty() || keys.contains(&config.name));
        for config in configs.iter_mut().filter(|_| request.include_synonyms) {
            let synonym =
                DescribeConfigsSynonym::default().with_name(config.name.clone()).with_value(config.value.clone());
            config.synonyms.push(synonym.with_source(config.config_source));
        }
        results.push(
            result
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_configs(configs),
        );
    }
    DescribeConfigsResponse::default().with_results(results)
}

/// The two requests that change configs have the same fields in types of their own.
macro_rules! change_each {
    ($line:ident, $request:ident, $module:ident, |$configs:ident, $wanted:ident| $edit:expr) => {{
        let mut responses = Vec::new();
        for resource in $request.resources {
            let ($wanted, name) = (&resource.configs, resource.resource_name);
            let changed =
                change($line, (resource.resource_type, &name), $request.validate_only, |$configs| $edit).await;
            let response = $module::AlterConfigsResourceResponse::default().with_error_code(code($line, &changed));
            let response = response.with_error_message(message(&changed)).with_resource_type(resource.resource_type);
            responses.push(response.with_resource_name(name));
        }
        responses
    }};
}

pub async fn replace(line: &Line, request: AlterConfigsRequest) -> AlterConfigsResponse {
    AlterConfigsResponse::default().with_responses(change_each!(
        line,
        request,
        alter_configs_response,
        |configs, wanted| {
            *configs = Configs::default();
            wanted.iter().try_for_each(|it| configs.set(&it.name, it.value.as_deref()))
        }
    ))
}

pub async fn alter(line: &Line, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let responses = change_each!(line, request, incremental_alter_configs_response, |configs, wanted| {
        wanted.iter().try_for_each(|it| operate(configs, it.config_operation, &it.name, it.value.as_ref()))
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

fn operate(configs: &mut Configs, operation: i8, name: &str, value: Option<&StrBytes>) -> Result<(), Failure> {
    const SET: i8 = 0;
    const DELETE: i8 = 1;
    const APPEND: i8 = 2;
    const SUBTRACT: i8 = 3;
    let value = match (operation, value) {
        (DELETE, _) => None,
        (SET, Some(value)) => Some(value.to_string()),
        (APPEND, Some(value)) if name == POLICY => Some(format!("{},{value}", configs.policy())),
        (SUBTRACT, Some(value)) if name == POLICY => {
            Some(Vec::from_iter(configs.policy().split(',').filter(|word| !value.contains(word))).join(","))
        }
        _ => return fail(Error::InvalidConfig, format!("operation {operation} does not apply to {}", excerpt(name))),
    };
    configs.set(name, value.as_deref())
}

async fn change(
    line: &Line,
    (kind, name): (i8, &str),
    only_check: bool,
    edit: impl FnOnce(&mut Configs) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if kind != TOPIC {
        return fail(Error::InvalidRequest, "only the configs of topics can be changed");
    }
    let topic = line.current_topic(name, false).await?;
    let mut configs = Configs::of(&topic);
    edit(&mut configs)?;
    let (retention, settings) = configs.stored(line);
    if retention.compact != topic.retention.compact {
        return fail(Error::InvalidConfig, "whether a topic is compacted is fixed when it is created");
    }
    if only_check {
        return line.check_administers(name);
    }
    line.insist(|client, token| client.configure_topic(token, topic.id(), retention, Some(&settings))).await.map(drop)
}
