//! A database's URL, and its options.

use overhand_sdk::{Error, Input, Location, Options, Result};
use percent_encoding::percent_decode_str;

/// `scheme://user:password@host:port,host:port/path`. It has no `Debug`, which would show the password.
pub(crate) struct Url {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    /// At least one.
    pub(crate) hosts: Vec<(String, u16)>,
    pub(crate) path: String,
}

impl Url {
    /// No error quotes a part of it, since a password with an unescaped sign may be anywhere.
    pub(crate) fn parse(location: &Location, default_port: u16, example: &str) -> Result<Self> {
        Self::parts(location, default_port).ok_or_else(|| no_url(location, example))
    }

    fn parts(location: &Location, default_port: u16) -> Option<Self> {
        let (scheme, rest) = location.as_str().split_once("://")?;
        let rest = rest.split('?').next()?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        // What messages show must be what is connected to.
        let shown = location.to_string();
        if path.contains('@') || !shown.starts_with(&format!("{scheme}://{hosts}")) {
            return None;
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8().ok().map(String::from);
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let host = |text: &str| {
            let url = url::Url::parse(&format!("any://{text}")).ok()?;
            Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port().unwrap_or(default_port)))
        };
        Some(Self {
            user: Some(decoded(user)?).filter(|user| !user.is_empty()),
            password: Some(decoded(password)?).filter(|password| !password.is_empty()),
            hosts: hosts.split(',').map(host).collect::<Option<_>>()?,
            path: decoded(path.trim_end_matches('/'))?,
        })
    }

    /// That of the option, or else the URL's, or else the one in the environment's `variable`.
    pub(crate) fn password(&self, options: &Options, variable: &str) -> Option<String> {
        let given = options.get("password").map(str::to_owned).or(self.password.clone());
        given.or_else(|| std::env::var(variable).ok())
    }
}

pub(crate) fn no_url(location: &Location, example: &str) -> Error {
    Error::invalid_argument("this is not a URL of that database")
        .at(location)
        .with_hint(format!("write {example}, with %XX for signs such as @, / and ? within a part"))
}

pub(crate) fn only_location(input: &Input) -> Result<&Location> {
    match input.more_locations.is_empty() {
        true => Ok(&input.location),
        false => Err(Error::unsupported("a database is read one table at a time")),
    }
}

/// What the option `name` stands for. The first of `choices` is the default.
pub(crate) fn choice<T: Copy>(options: &Options, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let is_given = |word: &str| options.get(name).is_none_or(|given| given.eq_ignore_ascii_case(word));
    choices.iter().find(|(word, _)| is_given(word)).map(|(_, meaning)| *meaning).ok_or_else(|| {
        let words = super::joined(choices, ", ", |(word, _)| (*word).to_owned());
        Error::invalid_argument(format!("option `{name}` must be one of {words}"))
    })
}

/// The names in the option `name`, which has commas between them.
pub(crate) fn names(options: &Options, name: &str) -> Vec<String> {
    options
        .get(name)
        .into_iter()
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_owned())
        .collect()
}

/// The option `ttl`: seconds, or a time such as `12h`.
pub(crate) fn time_to_live(options: &Options) -> Result<Option<std::time::Duration>> {
    let parse = |text: &str| {
        let time =
            text.parse().map(std::time::Duration::from_secs).or_else(|_| humantime::parse_duration(text));
        time.ok().filter(|time| time.as_millis() > 0).ok_or_else(|| {
            Error::invalid_argument("option `ttl` must be a time above 0")
                .with_hint("write seconds, or as in 90s or 12h")
        })
    };
    options.get("ttl").map(parse).transpose()
}
