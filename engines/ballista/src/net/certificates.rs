//! A private cluster's own authority, and the certificates that it signs.

use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use overhand_sdk::{Error, Result, random_id};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};

use super::tls::{AUTHORITY, CERTIFICATE, KEY};

const AUTHORITY_FOLDER: &str = "authority";
const AUTHORITY_KEY: &str = "ca.key";
const CLIENT_FOLDER: &str = "client";
/// A host whose clock is behind takes a new certificate too.
const BACKDATED: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_LIFE: Duration = Duration::from_secs(20 * 365 * 24 * 3600);

/// Gives `folder` an authority, and a folder for clients and for each of `hosts`. What is there stays, so that
/// hosts can be added. Returns each of those folders, with whether it is new.
pub(crate) fn make_certificates(
    folder: &Path,
    hosts: &[String],
    life: Duration,
) -> Result<Vec<(PathBuf, bool)>> {
    hosts.iter().try_for_each(|host| check_host(host))?;
    if life > AUTHORITY_LIFE {
        return Err(Error::invalid_argument("a certificate is valid for at most 19 years"));
    }
    let (authority, key) = (folder.join(AUTHORITY_FOLDER), KeyPair::generate().map_err(Error::external)?);
    let certificate = authority_parameters().self_signed(&key).map_err(Error::external)?;
    create(&authority, &[(AUTHORITY, &certificate.pem()), (AUTHORITY_KEY, &key.serialize_pem())])?;
    let read = |name| {
        let path = authority.join(name);
        std::fs::read_to_string(&path).map_err(|error| Error::from(error).at(path.display()))
    };
    let key = KeyPair::from_pem(&read(AUTHORITY_KEY)?)
        .map_err(|error| Error::external(error).at(authority.display()))?;
    let (trusted, issuer) = (read(AUTHORITY)?, Issuer::new(authority_parameters(), key));
    let issue = |host: Option<&String>| {
        let (name, key) =
            (host.map_or(CLIENT_FOLDER, String::as_str), KeyPair::generate().map_err(Error::external)?);
        let mut own = named(name, life);
        own.subject_alt_names =
            CertificateParams::new(Vec::from_iter(host.cloned())).map_err(Error::external)?.subject_alt_names;
        // A client's certificate cannot serve, so it cannot pass for a scheduler or an executor.
        own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        own.extended_key_usages.extend(host.map(|_| ExtendedKeyUsagePurpose::ServerAuth));
        let (certificate, path) =
            (own.signed_by(&key, &issuer).map_err(Error::external)?.pem(), folder.join(name));
        let is_new = create(
            &path,
            &[(AUTHORITY, &trusted), (CERTIFICATE, &certificate), (KEY, &key.serialize_pem())],
        )?;
        Ok((path, is_new))
    };
    hosts.iter().map(Some).chain([None]).map(issue).collect()
}

fn check_host(host: &str) -> Result<()> {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    match host.parse::<IpAddr>().is_ok()
        || (host.split('.').all(is_label) && ![AUTHORITY_FOLDER, CLIENT_FOLDER].contains(&host))
    {
        true => Ok(()),
        false => Err(Error::invalid_argument(format!("`{host}` cannot be a host's name"))
            .with_hint("give the name or address by which others reach it, with no port")),
    }
}

fn named(name: &str, life: Duration) -> CertificateParams {
    let now = date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = (now - BACKDATED, now + life);
    parameters
}

fn authority_parameters() -> CertificateParams {
    let mut parameters = named("Overhand cluster authority", AUTHORITY_LIFE);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

/// Makes the whole folder, for its owner alone, unless it is there. Returns whether it did.
fn create(folder: &Path, files: &[(&str, &str)]) -> Result<bool> {
    let draft = folder.with_file_name(format!(".{:016x}.tmp", random_id()));
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
        for (name, text) in files {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft.join(name))?;
            file.write_all(text.as_bytes()).and_then(|()| file.sync_all())?;
        }
        std::fs::rename(&draft, folder)
    };
    let outcome = write();
    // After a rename there is nothing left to remove.
    let _ = std::fs::remove_dir_all(&draft);
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {
            Ok(false)
        }
        outcome => outcome.map(|()| true).map_err(|error| Error::from(error).at(folder.display())),
    }
}
