//! Which brokers and topics a URL and its options name, and how to sign in.

use krafka::auth::{AuthConfig, TlsConfig};
use overhand_sdk::{Error, Location, Options, Result};
use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::streams::with_parameters;

pub(super) const READ_OPTIONS: &[&str] = &[
    "tls",
    "tls_ca",
    "tls_cert",
    "tls_key",
    "sasl",
    "user",
    "password",
    "value_format",
    "pattern",
    "start",
    "end",
    "on_data_loss",
    "split_records",
    "rejects",
    "avro_schema",
    "avro_schema_file",
    "avro_schema_id",
    "date_format",
    "epoch_unit",
    "duplicate_keys",
    "missing_keys",
    "delimiter",
    "quote",
    "null",
];
pub(super) const STREAM_OPTIONS: &[&str] = &["max_records_per_batch", "group_id"];
pub(super) const WRITE_OPTIONS: &[&str] = &[
    "tls",
    "tls_ca",
    "tls_cert",
    "tls_key",
    "sasl",
    "user",
    "password",
    "value_format",
    "key_column",
    "compression",
    "ledger_topic",
    "delimiter",
    "quote",
    "null",
];

const DEFAULT_PORT: u16 = 9092;
const MAX_TOPIC_BYTES: usize = 249;

pub(super) struct Address {
    /// How messages call it.
    pub(super) name: String,
    pub(super) brokers: String,
    pub(super) subscription: Subscription,
    /// The options, and those of the URL's parameters that no option overrides.
    pub(super) options: Options,
}

#[derive(Clone)]
pub(super) enum Subscription {
    /// In order, and each once.
    Topics(Vec<String>),
    Pattern(Regex),
}

fn is_topic(name: &str) -> bool {
    (1..=MAX_TOPIC_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl Address {
    pub(super) fn new(location: &Location, options: &Options, known: &[&str]) -> Result<Self> {
        let invalid = |why: &str| {
            Error::invalid_argument(why)
                .at(location)
                .with_hint("write it as kafka://host:9092/topic, or kafka://host:9092/a,b")
        };
        let rest = location.as_str().split_once("://").ok_or_else(|| invalid("this is no URL"))?.1;
        let rest = rest.split('?').next().unwrap_or(rest);
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, topics) = rest.split_once('/').unwrap_or((rest, ""));
        let is_broker =
            |host: &str| url::Url::parse(&format!("kafka://{host}")).is_ok_and(|url| url.has_host());
        if !hosts.split(',').all(is_broker) {
            // What was taken for a host may be part of a password.
            return Err(Error::invalid_argument("a Kafka URL names no valid broker")
                .with_hint("write it as kafka://host:9092/topic, and give a password as an option"));
        }
        let mut options = with_parameters(location, options, known)?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        for (key, value) in [("user", user), ("password", password)] {
            if !value.is_empty() && options.get(key).is_none() {
                options.set(key, percent_decode_str(value).decode_utf8_lossy());
            }
        }
        let mut topics =
            Vec::from_iter(topics.trim_end_matches('/').split_terminator(',').map(str::to_owned));
        topics.sort();
        topics.dedup();
        let subscription = match options.get("pattern") {
            Some(pattern) if topics.is_empty() => Subscription::Pattern(
                Regex::new(&format!("^(?:{pattern})$"))
                    .map_err(|why| Error::invalid_argument(format!("option `pattern`: {why}")))?,
            ),
            Some(_) => return Err(invalid("it has both topics and the option pattern")),
            None if topics.is_empty() => return Err(invalid("it names no topic")),
            None if topics.iter().all(|topic| is_topic(topic)) => Subscription::Topics(topics),
            None => {
                return Err(invalid(
                    "a topic's name has only letters, digits, dots, _ and -; for others there is the option pattern",
                ));
            }
        };
        let with_port = |host: &str| match host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'))
        {
            true => host.to_owned(),
            false => format!("{host}:{DEFAULT_PORT}"),
        };
        let brokers = Vec::from_iter(hosts.split(',').map(with_port)).join(",");
        Ok(Self { name: location.to_string(), brokers, subscription, options })
    }

    pub(super) fn security(&self) -> Result<AuthConfig> {
        let get = |key| self.options.get(key);
        let password = get("password").map(str::to_owned).or_else(|| std::env::var("KAFKA_PASSWORD").ok());
        let sasl = match (get("sasl").map(str::to_lowercase).as_deref(), get("user").zip(password)) {
            (None, _) if get("user").is_none() => AuthConfig::plaintext(),
            (Some("plain"), Some((user, password))) => AuthConfig::sasl_plain(user, password),
            (Some("scram-sha-256"), Some((user, password))) => AuthConfig::sasl_scram_sha256(user, password),
            (Some("scram-sha-512"), Some((user, password))) => AuthConfig::sasl_scram_sha512(user, password),
            _ => {
                return Err(Error::invalid_argument("signing in takes the options sasl, user and password").at(&self.name).with_hint(
                    "sasl is plain, scram-sha-256 or scram-sha-512; the password may be in KAFKA_PASSWORD",
                ));
            }
        };
        let has_files = ["tls_ca", "tls_cert", "tls_key"].into_iter().any(|key| get(key).is_some());
        if !self.options.parse("tls")?.unwrap_or(has_files) {
            return Ok(sasl);
        }
        let tls = get("tls_ca")
            .map_or_else(|| TlsConfig::new().with_native_roots(), |path| TlsConfig::new().with_ca_cert(path));
        Ok(sasl.with_tls(match (get("tls_cert"), get("tls_key")) {
            (Some(certificate), Some(key)) => tls.with_client_cert(certificate, key),
            (None, None) => tls,
            _ => {
                return Err(
                    Error::invalid_argument("the options tls_cert and tls_key go together").at(&self.name)
                );
            }
        }))
    }

    /// Those of its options that `keys` name.
    pub(super) fn options_among(&self, keys: &[&str]) -> Options {
        self.options.iter().filter(|(key, _)| keys.contains(key)).collect()
    }
}
