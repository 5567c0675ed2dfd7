//! `sslmode` and `sslrootcert`, with libpq's meanings.

use std::sync::Arc;

use overhand_sdk::{Error, Options, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::certificate::{self, Verdict};

const VERSION_1: &str = "the server's certificate is X.509 version 1, whose issuer cannot be checked";
const BY_ROOT: &str = "set sslrootcert to a file with the certificate's root";
const RENEW: &str = "renew the certificate";
const OFFER: &str = "the server must offer TLS 1.2 or 1.3; sslmode disable connects without encryption";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Encryption {
    Off,
    IfOffered,
    Required,
}

#[derive(Debug, Clone)]
pub(crate) struct Tls {
    pub(crate) encryption: Encryption,
    pub(crate) checks_issuer: bool,
    pub(crate) checks_name: bool,
    /// `None` for the system's roots.
    pub(crate) root_file: Option<String>,
}

#[allow(deprecated, reason = "object_store links ring too, and not every feature links aws-lc")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// For a driver that takes the process's provider. rustls would panic in choosing one where two are linked.
pub(crate) fn ensure_default_provider() {
    if CryptoProvider::get_default().is_none() {
        // It fails only if another thread has just installed one.
        let _ = provider().install_default();
    }
}

impl Tls {
    /// A root alone asks for `verify-full`. Only a protocol that can offer TLS has `prefer` as its default.
    pub(crate) fn of_options(options: &Options, default_mode: &str) -> Result<Self> {
        let root_file = options.get("sslrootcert");
        let mode =
            options.get("sslmode").unwrap_or(if root_file.is_some() { "verify-full" } else { default_mode });
        let tls = Self::new(Some(mode), root_file)?;
        if tls.encryption == Encryption::IfOffered && default_mode != "prefer" {
            return Err(Error::invalid_argument("this server cannot be asked whether it offers TLS")
                .with_hint("set sslmode to disable, require, verify-ca or verify-full"));
        }
        Ok(tls)
    }

    pub(crate) fn new(mode: Option<&str>, root_file: Option<&str>) -> Result<Self> {
        let is_system = root_file == Some("system");
        let mode = mode.unwrap_or(if is_system { "verify-full" } else { "prefer" });
        let (encryption, checks_issuer, checks_name) = match mode {
            "disable" | "allow" | "prefer" if is_system => {
                return Err(Error::invalid_argument(format!(
                    "`sslmode` {mode} would not check `sslrootcert` system"
                ))
                .with_hint("set sslmode to verify-full, or leave it out"));
            }
            "disable" => (Encryption::Off, false, false),
            "allow" | "prefer" => (Encryption::IfOffered, false, false),
            // Anyone can get a public certificate for some name, so the system's roots prove nothing without it.
            "require" => (Encryption::Required, root_file.is_some(), is_system),
            "verify-ca" => (Encryption::Required, true, is_system || root_file.is_none()),
            "verify-full" => (Encryption::Required, true, true),
            _ => {
                return Err(Error::invalid_argument(
                    "`sslmode` must be disable, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        let root_file = root_file.filter(|_| !is_system).map(str::to_owned);
        Ok(Self { encryption, checks_issuer, checks_name, root_file })
    }

    pub(crate) fn client_config(&self) -> Result<ClientConfig> {
        let (provider, checks_name) = (Arc::new(provider()), self.checks_name);
        let roots = self.checks_issuer.then(|| self.roots()).transpose()?;
        let verifier =
            Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder
            .map_err(Error::external)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(builder.with_no_client_auth())
    }

    /// Those of the user's file, or else the system's.
    pub(crate) fn root_certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let Some(file) = &self.root_file else { return Ok(rustls_native_certs::load_native_certs().certs) };
        let unreadable =
            |why: String| Error::invalid_argument(format!("cannot read `sslrootcert` {file}: {why}"));
        let given: Vec<_> = CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|why| unreadable(why.to_string()))?;
        if given.is_empty() {
            Err(unreadable("it holds no certificate in PEM form".into()))
        } else {
            Ok(given)
        }
    }

    fn roots(&self) -> Result<Roots> {
        let (all, mut store) = (self.root_certificates()?, RootCertStore::empty());
        store.add_parsable_certificates(all.iter().cloned());
        Ok(Roots { store, given: if self.root_file.is_some() { all } else { Vec::new() } })
    }
}

/// What to do about `error`, if it is a failed handshake.
pub(crate) fn cure(error: &(dyn std::error::Error + 'static)) -> Option<&'static str> {
    use CertificateError as Bad;
    Some(match error.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref()? {
        rustls::Error::General(why) if why == VERSION_1 => {
            "issue it again with a subjectAltName, which makes it version 3, or give that certificate itself as sslrootcert"
        }
        rustls::Error::InvalidCertificate(Bad::NotValidForName | Bad::NotValidForNameContext { .. }) => {
            "connect by a name in the certificate's subjectAltName, or use sslmode verify-ca with a file as sslrootcert"
        }
        rustls::Error::InvalidCertificate(Bad::Expired | Bad::ExpiredContext { .. }) => RENEW,
        rustls::Error::InvalidCertificate(_) => {
            "set sslrootcert to a file with the certificate's root, or with the server's certificate itself"
        }
        _ => OFFER,
    })
}

/// As [`cure`], for a driver that keeps only the words of rustls's error.
pub(super) fn cure_by_words(message: &str) -> Option<&'static str> {
    let cures = [
        ("not valid for name", "connect by a name or an address in the certificate's subjectAltName"),
        ("certificate expired", RENEW),
        ("invalid peer certificate", BY_ROOT),
        ("received corrupt message", OFFER),
        ("received fatal alert", OFFER),
    ];
    cures.into_iter().find(|(words, _)| message.contains(words)).map(|(_, cure)| cure)
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    /// Those of the user's file. A server may show one of them as its own.
    given: Vec<CertificateDer<'static>>,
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
