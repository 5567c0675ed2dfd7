//! Where a scheduler is.

use std::fmt;
use std::net::IpAddr;

use ballista_core::serde::protobuf::GetJobStatusParams;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::utils::GrpcClientConfig;
use overhand_sdk::{Error, ErrorKind, Location, Result};
use tonic::transport::Channel;

use super::{Tls, first_cause};

pub(crate) const DEFAULT_PORT: u16 = 50050;
const PATIENCE_SECONDS: u64 = 10;

#[derive(Debug, Clone)]
pub(crate) struct SchedulerAddress {
    /// An IPv6 address has its brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) tls: Tls,
}

pub(crate) fn in_url(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}

impl SchedulerAddress {
    pub(crate) fn parse(text: &str, tls: Tls) -> Result<Self> {
        let url = url::Url::parse(text).ok().filter(|url| url.scheme() == "df" && url.username().is_empty());
        let address = url.and_then(|url| {
            Some(Self { host: url.host_str()?.to_owned(), port: url.port().unwrap_or(DEFAULT_PORT), tls })
        });
        address.ok_or_else(|| {
            Error::invalid_argument(format!("`{}` is not a scheduler's address", Location::from(text)))
                .with_hint(format!("write it as df://127.0.0.1:{DEFAULT_PORT}"))
        })
    }

    /// The error is retryable where nothing listens.
    pub(crate) async fn channel(&self, config: &GrpcClientConfig) -> Result<Channel> {
        self.tls.endpoint(&self.host, self.port, config)?.connect().await.map_err(|error| {
            let first: &dyn std::error::Error = &error;
            let io = std::iter::successors(Some(first), |cause| cause.source())
                .find_map(|cause| cause.downcast_ref());
            // That is how rustls reports a handshake that went wrong.
            if io.is_some_and(|io: &std::io::Error| io.kind() == std::io::ErrorKind::InvalidData) {
                return self.refused(&error);
            }
            Error::new(ErrorKind::Io, format!("no scheduler answers at {self}: {}", first_cause(&error)))
                .with_hint("start one with `overhand-cluster launch --executors 2`")
                .with_retryable(true)
        })
    }

    fn refused(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::new(ErrorKind::Io, format!("cannot talk with the scheduler at {self}: {}", first_cause(error)))
            .with_hint(match self.tls.is_on() {
                true => {
                    "the scheduler must use TLS, with a certificate for the host in this URL, from the same authority as this process's"
                }
                false => {
                    "if the cluster uses TLS, name this process's certificates with --tls or OVERHAND_TLS"
                }
            })
    }

    pub(crate) async fn connect(&self) -> Result<SchedulerGrpcClient<Channel>> {
        let config = GrpcClientConfig {
            connect_timeout_seconds: PATIENCE_SECONDS,
            timeout_seconds: PATIENCE_SECONDS,
            ..GrpcClientConfig::default()
        };
        self.channel(&config).await.map(SchedulerGrpcClient::new)
    }

    /// As [`connect`](Self::connect), and makes a call, since only that shows whether a certificate was taken.
    pub(crate) async fn greet(&self) -> Result<SchedulerGrpcClient<Channel>> {
        let mut scheduler = self.connect().await?;
        match scheduler.get_job_status(GetJobStatusParams::default()).await {
            // A status with no cause is the scheduler's own answer.
            Err(status) if std::error::Error::source(&status).is_some() => Err(self.refused(&status)),
            _ => Ok(scheduler),
        }
    }
}

impl fmt::Display for SchedulerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "df://{}:{}", self.host, self.port)
    }
}
