//! Mutual TLS. Each side shows a certificate, and takes only those that the cluster's authority has signed.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ballista_core::utils::{
    GrpcClientConfig, GrpcServerConfig, create_grpc_client_endpoint, create_grpc_server,
};
use overhand_sdk::{Error, Result};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};

use super::first_cause;

/// The files of a folder of certificates, named as in a Kubernetes secret.
pub(super) const AUTHORITY: &str = "ca.crt";
pub(super) const CERTIFICATE: &str = "tls.crt";
pub(super) const KEY: &str = "tls.key";
const VARIABLE: &str = "OVERHAND_TLS";
const TIME_FOR_HANDSHAKE: Duration = Duration::from_secs(10);

/// What a process shows and trusts. By default it has no TLS.
#[derive(Clone, Default)]
pub(crate) struct Tls(Option<(Certificate, Identity)>);

impl Tls {
    /// From `folder`, or else from the one that the environment names.
    pub(crate) fn load(folder: Option<&Path>) -> Result<Self> {
        let named = || std::env::var_os(VARIABLE).filter(|name| !name.is_empty()).map(PathBuf::from);
        let Some(folder) = folder.map(Path::to_owned).or_else(named) else { return Ok(Self(None)) };
        let cure = format!(
            "name a folder with {AUTHORITY}, {CERTIFICATE} and {KEY}, such as DIR/client after `overhand-cluster certificates DIR`"
        );
        let read = |name| {
            let path = folder.join(name);
            std::fs::read(&path).map_err(|error| Error::from(error).at(path.display()).with_hint(&cure))
        };
        let tls = Self(Some((
            Certificate::from_pem(read(AUTHORITY)?),
            Identity::from_pem(read(CERTIFICATE)?, read(KEY)?),
        )));
        tls.server().map(|_| tls).map_err(|error| error.at(folder.display()).with_hint(cure))
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// An IPv6 `host` has its brackets.
    pub(crate) fn endpoint(&self, host: &str, port: u16, config: &GrpcClientConfig) -> Result<Endpoint> {
        self.endpoint_at(&format!("{host}:{port}"), host, config)
    }

    /// Calls this process's own server, so that a client's certificate or another host's shows at the start.
    pub(crate) async fn check_serves(&self, host: &str, listening: SocketAddr) -> Result<()> {
        if !self.is_on() {
            return Ok(());
        }
        let own = self.endpoint_at(&listening.to_string(), host, &GrpcClientConfig::default())?;
        own.connect().await.map(drop).map_err(|error| {
            Error::invalid_argument(format!("this certificate cannot serve {host}: {}", first_cause(&error)))
                .with_hint(format!(
                    "give --tls the folder that `overhand-cluster certificates --host {host}` makes"
                ))
        })
    }

    fn endpoint_at(&self, address: &str, host: &str, config: &GrpcClientConfig) -> Result<Endpoint> {
        let url = format!("{}://{address}", if self.is_on() { "https" } else { "http" });
        let endpoint =
            create_grpc_client_endpoint(url, Some(config)).and_then(|plain| match self.0.clone() {
                None => Ok(plain),
                Some((authority, own)) => {
                    let tls = ClientTlsConfig::new().ca_certificate(authority).identity(own);
                    plain.tls_config(
                        tls.domain_name(host.trim_matches(['[', ']'])).timeout(TIME_FOR_HANDSHAKE),
                    )
                }
            });
        endpoint.map_err(|error| Error::invalid_argument(first_cause(&error)).at(host))
    }

    pub(crate) fn server(&self) -> Result<Server> {
        let plain = create_grpc_server(&GrpcServerConfig::default());
        let Some((authority, own)) = self.0.clone() else { return Ok(plain) };
        let tls = ServerTlsConfig::new().client_ca_root(authority).identity(own).timeout(TIME_FOR_HANDSHAKE);
        plain.tls_config(tls).map_err(|error| {
            Error::invalid_data(format!("these certificates cannot be used: {}", first_cause(&error)))
        })
    }
}

impl fmt::Debug for Tls {
    /// It holds a key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tls").field(&self.is_on()).finish()
    }
}
