//! A store's failures, in words that are safe to print.

use overhand_sdk::{Error, ErrorKind, Location};

/// The cause is never kept: it quotes signed URLs, and answers that may echo a token.
pub(super) fn store_error(error: object_store::Error) -> Error {
    use object_store::Error as Store;
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    if let Some(system) = causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()?.raw_os_error()) {
        return std::io::Error::from_raw_os_error(system).into();
    }
    let said = without_secrets(&error.to_string());
    match error {
        Store::Precondition { .. } => changed(),
        _ if said.contains("NoSuchBucket") || said.contains("ContainerNotFound") => {
            Error::new(ErrorKind::NotFound, "there is no such bucket or container")
        }
        Store::NotFound { .. } => Error::new(ErrorKind::NotFound, "there is no such file"),
        _ if said.contains("non-partial response") || said.contains("Range request not supported") => {
            Error::unsupported("the server does not serve byte ranges")
                .with_hint("download the file, or pipe it to standard input")
        }
        _ if said.contains("401 Unauthorized") || said.contains("403 Forbidden") => {
            Error::new(ErrorKind::Io, said).with_hint("check the credentials, and what they allow")
        }
        _ if said.contains("redirect without LOCATION") => {
            Error::new(ErrorKind::Io, said).with_hint("set AWS_REGION to the bucket's region")
        }
        _ => Error::new(ErrorKind::Io, said.as_str()).with_retryable(said.contains(" retries")),
    }
}

/// Keeps a server's status and error code without its body, and URLs without credentials or query.
fn without_secrets(message: &str) -> String {
    let status_end = message.find("status code: ").and_then(|at| {
        let status = at + "status code: ".len();
        Some(status + message[status..].find(": ")?)
    });
    let (head, body) = message.split_at(status_end.or(message.find('<')).unwrap_or(message.len()));
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
    let word = |word: &str| match word.find("http://").or(word.find("https://")) {
        Some(start) => format!("{}{}", &word[..start], Location::from(&word[start..])),
        None => word.to_owned(),
    };
    head.split_whitespace()
        .map(word)
        .chain(code.map(|code| format!("({code})")))
        .collect::<Vec<_>>()
        .join(" ")
}

pub(super) fn changed() -> Error {
    Error::invalid_data("the file changed while it was being read")
        .with_hint("run the job again once nothing writes to it")
}
