//! Where a scheduler is.

use std::fmt;
use std::time::Duration;

use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use overhand_sdk::{Error, ErrorKind, Location, Result};
use tonic::transport::{Channel, Endpoint};

pub(crate) const DEFAULT_PORT: u16 = 50050;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(crate) struct SchedulerAddress {
    /// An IPv6 address has its brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl SchedulerAddress {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let url = url::Url::parse(text).ok().filter(|url| url.scheme() == "df" && url.username().is_empty());
        let address = url.and_then(|url| {
            Some(Self { host: url.host_str()?.to_owned(), port: url.port().unwrap_or(DEFAULT_PORT) })
        });
        address.ok_or_else(|| {
            Error::invalid_argument(format!("`{}` is not a scheduler's address", Location::from(text)))
                .with_hint(format!("write it as df://127.0.0.1:{DEFAULT_PORT}"))
        })
    }

    pub(crate) fn http(&self) -> String {
        format!("http://{}:{}", self.host, self.port)
    }

    pub(crate) async fn connect(&self) -> Result<SchedulerGrpcClient<Channel>> {
        let connect =
            async { Endpoint::new(self.http())?.connect_timeout(PATIENCE).timeout(PATIENCE).connect().await };
        connect.await.map(SchedulerGrpcClient::new).map_err(|error| {
            let first: &dyn std::error::Error = &error;
            let why = std::iter::successors(Some(first), |cause| cause.source()).last().unwrap_or(first);
            Error::new(ErrorKind::Io, format!("no scheduler answers at {self}: {why}"))
                .with_hint("start one with `overhand-cluster launch --executors 2`")
        })
    }
}

impl fmt::Display for SchedulerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "df://{}:{}", self.host, self.port)
    }
}
