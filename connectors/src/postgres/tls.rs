//! `sslmode` and `sslrootcert`, with libpq's meanings.

use std::sync::Arc;

use overhand_sdk::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::{self, Verdict};

const VERSION_1: &str = "the server's certificate is X.509 version 1, whose issuer cannot be checked";

pub(super) fn settings(
    mode: Option<String>,
    root_file: Option<String>,
) -> Result<(SslMode, MakeRustlsConnect)> {
    let is_system = root_file.as_deref() == Some("system");
    let mode = mode.as_deref().unwrap_or(if is_system { "verify-full" } else { "prefer" });
    let (mode, checks_issuer, checks_name) = match mode {
        "disable" | "allow" | "prefer" if is_system => {
            return Err(Error::invalid_argument(format!(
                "`sslmode` {mode} would not check `sslrootcert` system"
            ))
            .with_hint("set sslmode to verify-full, or leave it out"));
        }
        "disable" => (SslMode::Disable, false, false),
        "allow" | "prefer" => (SslMode::Prefer, false, false),
        // Anyone can get a public certificate for some name, so the system's roots prove nothing without it.
        "require" => (SslMode::Require, root_file.is_some(), is_system),
        "verify-ca" => (SslMode::Require, true, is_system || root_file.is_none()),
        "verify-full" => (SslMode::Require, true, true),
        _ => {
            return Err(Error::invalid_argument(
                "`sslmode` must be disable, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    #[allow(deprecated, reason = "object_store links ring too, and aws-lc would be a second library")]
    let provider = Arc::new(ring::default_provider());
    let roots = checks_issuer.then(|| roots(root_file.as_deref())).transpose()?;
    let verifier = Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(Error::external)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok((mode, MakeRustlsConnect::new(builder.with_no_client_auth())))
}

/// What to do about `error`, if it is a failed handshake.
pub(super) fn cure(error: &(dyn std::error::Error + 'static)) -> Option<&'static str> {
    use CertificateError as Bad;
    Some(match error.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref()? {
        rustls::Error::General(why) if why == VERSION_1 => {
            "issue it again with a subjectAltName, which makes it version 3, or give that certificate itself as sslrootcert"
        }
        rustls::Error::InvalidCertificate(Bad::NotValidForName | Bad::NotValidForNameContext { .. }) => {
            "connect by a name in the certificate's subjectAltName, or use sslmode verify-ca with a file as sslrootcert"
        }
        rustls::Error::InvalidCertificate(Bad::Expired | Bad::ExpiredContext { .. }) => {
            "renew the certificate"
        }
        rustls::Error::InvalidCertificate(_) => {
            "set sslrootcert to a file with the certificate's root, or with the server's certificate itself"
        }
        _ => "the server must offer TLS 1.2 or 1.3; sslmode disable connects without encryption",
    })
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    /// Those of the user's file. A server may show one of them as its own.
    given: Vec<CertificateDer<'static>>,
}

fn roots(file: Option<&str>) -> Result<Roots> {
    let mut store = RootCertStore::empty();
    let Some(file) = file.filter(|file| *file != "system") else {
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(Roots { store, given: Vec::new() });
    };
    let unreadable =
        |why: String| Error::invalid_argument(format!("cannot read `sslrootcert` {file}: {why}"));
    let given: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|why| unreadable(why.to_string()))?;
    if given.is_empty() {
        return Err(unreadable("it holds no certificate in PEM form".into()));
    }
    store.add_parsable_certificates(given.iter().cloned());
    Ok(Roots { store, given })
}

#[derive(Debug)]
struct Verifier {
    /// `None` only encrypts.
    roots: Option<Roots>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        match &self.roots {
            None => {}
            Some(roots) if roots.given.iter().any(|root| root == certificate) => {
                certificate::verify_trusted(certificate, self.checks_name.then_some(name), now)?;
            }
            Some(_) if certificate::is_version_1(certificate) => {
                return Err(rustls::Error::General(VERSION_1.into()));
            }
            Some(Roots { store, .. }) => {
                let certificate = ParsedCertificate::try_from(certificate)?;
                verify_server_cert_signed_by_trust_anchor(
                    &certificate,
                    store,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
                if self.checks_name {
                    verify_server_name(&certificate, name)?;
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        match ParsedCertificate::try_from(signer) {
            Ok(_) => verify_tls12_signature(message, signer, signature, &self.algorithms),
            Err(_) => certificate::verify_tls12_by_key(message, signer, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        match ParsedCertificate::try_from(signer) {
            Ok(_) => verify_tls13_signature(message, signer, signature, &self.algorithms),
            Err(_) => certificate::verify_tls13_by_key(message, signer, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
