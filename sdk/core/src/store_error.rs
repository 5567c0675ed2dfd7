//! An object store's failures, in words that are safe to print. It takes any error, so that this crate needs no client.

use crate::{Error, ErrorKind, Location};

impl Error {
    /// The error for one of `object_store`'s. `if_missing` is what to say where that means a missing file.
    ///
    /// The cause is never kept: it quotes signed URLs, and answers that may echo a token.
    #[doc(hidden)]
    pub fn from_store(error: &(dyn std::error::Error + 'static), if_missing: Option<&str>) -> Self {
        let mut causes = std::iter::successors(Some(error), |error| error.source());
        if let Some(system) = causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()?.raw_os_error())
        {
            return std::io::Error::from_raw_os_error(system).into();
        }
        let said = without_secrets(&error.to_string());
        match if_missing {
            _ if said.contains("NoSuchBucket") || said.contains("ContainerNotFound") => {
                Error::new(ErrorKind::NotFound, "there is no such bucket or container")
            }
            Some(message) => Error::new(ErrorKind::NotFound, message),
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
