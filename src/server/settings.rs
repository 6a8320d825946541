//! The settings of `halfpipe serve`. Each is a flag, a variable and a key of the configuration file.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Command, FromArgMatches, value_parser};

use super::tls::Plaintext;
use crate::model::{Millis, Peer, Retention, advertised_host, limits};
use crate::protocol::http;
use crate::shard;
use crate::storage::Sizes;

#[derive(Args, Debug)]
pub struct Settings {
    /// Where messages are kept; created if missing
    #[arg(long, env = "HALFPIPE_DATA_DIR", value_name = "DIR", default_value = "./halfpipe-data")]
    pub data_dir: PathBuf,

    /// The address to listen on; any but loopback needs users or --allow-anonymous
    #[arg(long, env = "HALFPIPE_HOST", value_name = "IP", default_value = "127.0.0.1", value_parser = host)]
    pub host: IpAddr,

    /// Let in anyone who can reach an address other than loopback, while there are no users
    #[arg(long, env = "HALFPIPE_ALLOW_ANONYMOUS", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub allow_anonymous: bool,

    /// A certificate chain in PEM, with which every listener takes TLS
    #[arg(long, env = "HALFPIPE_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key in PEM
    #[arg(long, env = "HALFPIPE_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,

    /// Who may connect without TLS when there is a certificate
    #[arg(long, env = "HALFPIPE_PLAINTEXT", value_name = "WHO", default_value = "loopback", ignore_case = true)]
    pub plaintext: Plaintext,

    /// The host name given to clients [default: the address that the client dialled]
    #[arg(long, env = "HALFPIPE_ADVERTISE", value_name = "HOST", value_parser = advertised_host)]
    pub advertise: Option<String>,

    /// RocketMQ name server and broker in one; 0 takes a free port, and "off" none
    #[arg(long, env = "HALFPIPE_ROCKETMQ_PORT", value_name = "PORT", default_value = "9876")]
    pub rocketmq_port: Port,

    /// RocketMQ 5's gRPC service; 0 takes a free port, and "off" none
    #[arg(long, env = "HALFPIPE_GRPC_PORT", value_name = "PORT", default_value = "8081")]
    pub grpc_port: Port,

    /// Kafka's protocol; 0 takes a free port, and "off" none
    #[arg(long, env = "HALFPIPE_KAFKA_PORT", value_name = "PORT", default_value = "9092")]
    pub kafka_port: Port,

    /// The native protocol, for the Rust client and the command line; 0 takes a free port, and "off" none
    #[arg(long, env = "HALFPIPE_NATIVE_PORT", value_name = "PORT", default_value = "7400")]
    pub native_port: Port,

    /// The console, the JSON API, /metrics, /healthz and /readyz; 0 takes a free port, and "off" none
    #[arg(long, env = "HALFPIPE_HTTP_PORT", value_name = "PORT", default_value = "7480")]
    pub http_port: Port,

    /// Names under which HTTP is served besides localhost, IP addresses and --advertise, such as a proxy's
    #[arg(long, env = "HALFPIPE_HTTP_ALLOWED_HOSTS", value_name = "HOST,...", value_delimiter = ',', value_parser = http::allowed_host)]
    pub http_allowed_hosts: Vec<String>,

    /// The number of threads [default: the cores that the process may use]
    #[arg(long, env = "HALFPIPE_CORES", value_name = "N", value_parser = value_parser!(u16).range(1..=limits::SHARDS.into()))]
    pub cores: Option<u16>,

    /// The number of shards in a new directory [default: one per core]
    #[arg(long, env = "HALFPIPE_SHARDS", value_name = "N", value_parser = value_parser!(u16).range(1..=limits::SHARDS.into()))]
    pub shards: Option<u16>,

    /// This node's id in --peers, which makes the broker a node of a cluster
    #[arg(long, env = "HALFPIPE_NODE_ID", value_name = "ID", value_parser = value_parser!(u16).range(1..=limits::NODES.into()))]
    pub node_id: Option<u16>,

    /// All nodes of the cluster, with the addresses that they use among themselves
    #[arg(long, env = "HALFPIPE_PEERS", value_name = "ID=HOST:PORT,...", value_delimiter = ',')]
    pub peers: Vec<Peer>,

    /// The copies of each shard in a new cluster [default: 3]
    #[arg(long, env = "HALFPIPE_REPLICAS", value_name = "N", value_parser = value_parser!(u16).range(1..=7))]
    pub replicas: Option<u16>,

    /// The secret with which nodes authenticate and encrypt their traffic; required unless all peers are on loopback
    #[arg(long, env = "HALFPIPE_CLUSTER_SECRET_FILE", value_name = "FILE")]
    pub cluster_secret_file: Option<PathBuf>,

    /// The age of a half message at its first check
    #[arg(long, env = "HALFPIPE_CHECK_AFTER", value_name = "TIME", default_value = "6s", value_parser = span)]
    pub check_after: Millis,

    /// The time between checks
    #[arg(long, env = "HALFPIPE_CHECK_INTERVAL", value_name = "TIME", default_value = "30s", value_parser = interval)]
    pub check_interval: Millis,

    /// Checks answered "unknown" before a message is parked
    #[arg(long, env = "HALFPIPE_CHECK_MAX", value_name = "N", default_value = "15", value_parser = value_parser!(u16).range(1..))]
    pub check_max: u16,

    /// Where to check back while a producer group has no checker connected; once for each group
    #[arg(long, env = "HALFPIPE_CHECK_URL", hide_env_values = true, value_name = "GROUP=URL", value_delimiter = ' ')]
    pub check_url: Vec<String>,

    /// The secret that signs the requests to those URLs
    #[arg(long, env = "HALFPIPE_CHECK_SECRET_FILE", value_name = "FILE")]
    pub check_secret_file: Option<PathBuf>,

    /// How long a commit still overrides a checker's rollback
    #[arg(long, env = "HALFPIPE_LATE_COMMIT_WINDOW", value_name = "TIME", default_value = "1h", value_parser = span)]
    pub late_commit_window: Millis,

    /// The greatest timeout that a Kafka transaction may ask for
    #[arg(long, env = "HALFPIPE_TRANSACTION_MAX_TIMEOUT", value_name = "TIME", default_value = "1h", value_parser = interval)]
    pub transaction_max_timeout: Millis,

    /// How long an idle transactional id is kept
    #[arg(long, env = "HALFPIPE_TRANSACTIONAL_ID_EXPIRY", value_name = "TIME", default_value = "7d", value_parser = interval)]
    pub transactional_id_expiry: Millis,

    /// How long a partition keeps the sequences of an idle producer
    #[arg(long, env = "HALFPIPE_PRODUCER_EXPIRY", value_name = "TIME", default_value = "1d", value_parser = interval)]
    pub producer_expiry: Millis,

    /// How long topics that set none keep their messages, or "forever"
    #[arg(long, env = "HALFPIPE_RETENTION", value_name = "TIME", default_value = "72h", value_parser = retention)]
    pub retention: Millis,

    /// How much of a shard's log is sealed at a time [default: a quarter of its cache, from 16MiB to 64MiB]
    #[arg(long, env = "HALFPIPE_SEGMENT_SIZE", value_name = "SIZE", value_parser = segment_size)]
    pub segment_size: Option<u64>,

    /// The read cache, all shards together
    #[arg(long, env = "HALFPIPE_CACHE_SIZE", value_name = "SIZE", default_value = "256MiB")]
    pub cache_size: ByteSize,

    /// Create a topic, with 4 partitions, when it is first used
    #[arg(long, env = "HALFPIPE_AUTO_CREATE_TOPICS", value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub auto_create_topics: bool,
}

impl Settings {
    /// For a broker that lasts as long as a demonstration: one core, the native port only, and checks after a second.
    pub fn for_trial(data_dir: &Path) -> Self {
        let flags = "--rocketmq-port off --grpc-port off --kafka-port off --http-port off --native-port 0 \
            --cores 1 --shards 2 --check-after 1s";
        // The user's variables are meant for their own broker.
        let command = Self::augment_args(Command::new("trial").no_binary_name(true)).mut_args(|flag| flag.env(None));
        let defaults =
            Self::from_arg_matches(&command.get_matches_from(flags.split(' '))).expect("these are its flags");
        Self { data_dir: data_dir.to_owned(), ..defaults }
    }

    /// With the user's variables, so that a new directory gets the shards that their broker would give it.
    pub(super) fn defaults_in(data_dir: &Path) -> Result<Self, super::ServerError> {
        let matches = Self::augment_args(Command::new("serve")).try_get_matches_from(["serve"]);
        let defaults = matches.and_then(|matches| Self::from_arg_matches(&matches));
        let defaults = defaults.map_err(|error| super::ServerError::Variable(error.to_string()))?;
        Ok(Self { data_dir: data_dir.to_owned(), ..defaults })
    }

    pub(super) fn needs_users(&self) -> bool {
        !self.host.to_canonical().is_loopback() && !self.allow_anonymous
    }

    pub(super) fn for_shard(&self, shards: u16) -> shard::Settings {
        let sizes = Sizes::for_cache((self.cache_size.as_u64() / u64::from(shards)) as usize);
        shard::Settings {
            check_after: self.check_after,
            check_interval: self.check_interval,
            check_max: self.check_max,
            late_commit_window: self.late_commit_window,
            retention: self.retention,
            transactions: shard::TxnSettings {
                longest_timeout: self.transaction_max_timeout,
                id_expiry: self.transactional_id_expiry,
                producer_expiry: self.producer_expiry,
            },
            sizes: Sizes { segment: self.segment_size.unwrap_or(sizes.segment), ..sizes },
            shards,
        }
    }
}

/// None turns a listener off.
#[derive(Clone, Copy, Debug)]
pub struct Port(pub Option<u16>);

impl FromStr for Port {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.eq_ignore_ascii_case("off") {
            true => Ok(Self(None)),
            false => text.parse().map(|port| Self(Some(port))).map_err(|_| "give a port from 0 to 65535, or \"off\""),
        }
    }
}

fn host(text: &str) -> Result<IpAddr, &'static str> {
    let text = if text.eq_ignore_ascii_case("localhost") { "127.0.0.1" } else { text };
    text.parse().map_err(|_| "give an IP address of this machine, such as 127.0.0.1 or 0.0.0.0")
}

pub fn span(text: &str) -> Result<Millis, String> {
    let duration =
        humantime::parse_duration(text).map_err(|error| format!("{error}; write it like 500ms, 6s or 72h"))?;
    Millis::try_from(duration.as_millis()).map_err(|_| "it is too long".to_owned())
}

pub fn retention(text: &str) -> Result<Millis, String> {
    match text.eq_ignore_ascii_case("forever") {
        true => Ok(Retention::FOREVER),
        false => interval(text).map_err(|cause| format!("{cause}, or \"forever\"")),
    }
}

fn segment_size(text: &str) -> Result<u64, String> {
    let size = text.parse::<ByteSize>()?.as_u64();
    Some(size).filter(|size| (64 << 10..=16 << 30).contains(size)).ok_or_else(|| "give 64KiB to 16GiB".to_owned())
}

fn interval(text: &str) -> Result<Millis, String> {
    Some(span(text)?).filter(|&millis| millis > 0).ok_or_else(|| "it must be at least 1ms".to_owned())
}
