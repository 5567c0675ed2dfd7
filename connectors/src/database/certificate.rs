//! Certificates that libpq takes and rustls does not: X.509 v1, and one that is its own root.

use std::time::Duration;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::client::verify_server_name;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_CE_SUBJECT_ALT_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, TbsCertificate, Version};

pub(super) type Verdict<T> = Result<T, rustls::Error>;

fn parse(certificate: &CertificateDer) -> Verdict<TbsCertificate> {
    Ok(Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate)
}

pub(super) fn is_version_1(certificate: &CertificateDer) -> bool {
    parse(certificate).is_ok_and(|parsed| parsed.version == Version::V1)
}

/// Checks a certificate that the user has given as a root, and so needs no issuer.
pub(super) fn verify_trusted(
    certificate: &CertificateDer,
    name: Option<&ServerName>,
    now: UnixTime,
) -> Verdict<()> {
    let (parsed, now) = (parse(certificate)?, Duration::from_secs(now.as_secs()));
    if now < parsed.validity.not_before.to_unix_duration() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > parsed.validity.not_after.to_unix_duration() {
        return Err(CertificateError::Expired.into());
    }
    let Some(name) = name else { return Ok(()) };
    if parsed.extensions.iter().flatten().any(|extension| extension.extn_id == ID_CE_SUBJECT_ALT_NAME) {
        return verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
    }
    let common_name =
        parsed.subject.0.iter().flat_map(|part| part.0.iter()).find(|part| part.oid == COMMON_NAME);
    match common_name.is_some_and(|found| found.value.value().eq_ignore_ascii_case(name.to_str().as_bytes()))
    {
        true => Ok(()),
        false => Err(CertificateError::NotValidForName.into()),
    }
}

/// Checks that the server has the certificate's key, whatever else the certificate says.
pub(super) fn verify_tls12_by_key(
    message: &[u8],
    signer: &CertificateDer,
    signature: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Verdict<HandshakeSignatureValid> {
    let key = parse(signer)?.subject_public_key_info.subject_public_key;
    let for_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
    let mut candidates = for_scheme.flat_map(|(_, candidates)| *candidates);
    match candidates.any(|one| one.verify_signature(key.raw_bytes(), message, signature.signature()).is_ok())
    {
        true => Ok(HandshakeSignatureValid::assertion()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

/// As [`verify_tls12_by_key`], for TLS 1.3.
pub(super) fn verify_tls13_by_key(
    message: &[u8],
    signer: &CertificateDer,
    signature: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Verdict<HandshakeSignatureValid> {
    let key = parse(signer)?.subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)?;
    verify_tls13_signature_with_raw_key(message, &key.into(), signature, algorithms)
}
