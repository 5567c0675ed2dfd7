//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, Parser};
use overhand_sdk::{Error, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;

use crate::net::{DEFAULT_PORT, Tls, in_url};

pub(super) const EXAMPLES: &str = "Examples:
  overhand-cluster launch --executors 2
  overhand-sql --cluster df://127.0.0.1:50050 --table sales=sales.csv -c \"SELECT count(*) FROM sales\"

Everything listens on loopback unless --bind says otherwise. Beyond it, use --tls:
  overhand-cluster certificates certs --host 10.0.0.1 --host 10.0.0.2";

/// A peer whose host has been silent for so long counts as gone.
const SILENCE: Duration = Duration::from_secs(30);

/// A Ballista cluster on Overhand's shuffle and connectors.
#[derive(Debug, Parser)]
#[command(name = "overhand-cluster", version, after_help = EXAMPLES)]
pub(super) enum Command {
    /// Start a scheduler and executors on this machine, and stop them at Ctrl-C
    Launch(LaunchArguments),
    /// Run a scheduler
    Scheduler(SchedulerArguments),
    /// Run an executor
    Executor(ExecutorArguments),
    /// Make the certificates for a private cluster, or add some
    Certificates(CertificateArguments),
    /// Run SQL on a cluster, as overhand-sql --cluster does
    Sql(Box<overhand_datafusion::cli::Arguments>),
}

#[derive(Debug, Args)]
pub(super) struct LaunchArguments {
    /// How many executors to keep running
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub(super) executors: usize,
    /// Add executors up to this many while tasks wait
    #[arg(long, value_name = "N")]
    pub(super) max_executors: Option<usize>,
    /// Retire an added executor that has been idle this long, unless a job needs its output
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub(super) idle_timeout: Duration,
    /// The same for one that holds a persisted frame [default: never]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub(super) cached_idle_timeout: Option<Duration>,
    /// Add or retire executors this often, by how long a stream's batches take
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub(super) scaling_interval: Duration,
    /// The scheduler's port, or 0 for any free one
    #[arg(long, value_name = "P", default_value_t = DEFAULT_PORT)]
    pub(super) port: u16,
    #[command(flatten)]
    pub(super) storage: Storage,
    #[command(flatten)]
    pub(super) network: Network,
    #[command(flatten)]
    pub(super) resources: Resources,
}

#[derive(Debug, Args)]
pub(super) struct SchedulerArguments {
    /// The port, or 0 for any free one
    #[arg(long, value_name = "P", default_value_t = DEFAULT_PORT)]
    pub(super) port: u16,
    /// Run a silent executor's work again after this long: 6s or more
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration)]
    pub(super) executor_timeout: Duration,
    #[command(flatten)]
    pub(super) storage: Storage,
    #[command(flatten)]
    pub(super) network: Network,
    /// Report to a launcher on standard output, and end when standard input does
    #[arg(long, hide = true)]
    pub(super) supervised: bool,
    /// How many slots that launcher would add executors for
    #[arg(long, hide = true, default_value_t = 0)]
    pub(super) most_slots: usize,
}

#[derive(Debug, Args)]
pub(super) struct Storage {
    /// Copy map output to this store or shared folder, so that no stage runs again when an executor goes
    #[arg(long, value_name = "URL")]
    pub(super) shuffle_storage: Option<String>,
}

#[derive(Debug, Args)]
pub(super) struct CertificateArguments {
    /// Where they go: a folder for each host, one for clients, and the authority that signs them
    #[arg(value_name = "DIR")]
    pub(super) folder: PathBuf,
    /// The name or address by which others reach a scheduler or an executor. Repeat it for each host
    #[arg(long, value_name = "NAME", default_value = "127.0.0.1")]
    pub(super) host: Vec<String>,
    /// When the new ones expire
    #[arg(long, value_name = "TIME", default_value = "2years", value_parser = duration)]
    pub(super) valid_for: Duration,
}

#[derive(Debug, Args)]
pub(super) struct ExecutorArguments {
    /// The scheduler
    #[arg(long, value_name = "URL", default_value_t = format!("df://127.0.0.1:{DEFAULT_PORT}"))]
    pub(super) cluster: String,
    /// The port on which other executors and clients fetch rows [default: any free one]
    #[arg(long, value_name = "P")]
    pub(super) port: Option<u16>,
    /// The port on which the scheduler sends tasks [default: any free one]
    #[arg(long, value_name = "P")]
    pub(super) control_port: Option<u16>,
    #[command(flatten)]
    pub(super) network: Network,
    #[command(flatten)]
    pub(super) resources: Resources,
    /// Take this id, report to a launcher on standard output, and end when standard input does
    #[arg(long, hide = true)]
    pub(super) supervised: Option<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Network")]
pub(super) struct Network {
    /// The address to listen on. Without --tls, whoever reaches it can read and write all that this process can
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub(super) bind: IpAddr,
    /// The name or address by which others reach this machine [default: that of --bind]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The folder with this host's ca.crt, tls.crt and tls.key. Every port then needs a certificate [default: $OVERHAND_TLS]
    #[arg(long, value_name = "DIR")]
    pub(super) tls: Option<PathBuf>,
}

impl Network {
    /// As in a URL.
    pub(super) fn reached_at(&self) -> Result<String> {
        match &self.host {
            Some(host) => Ok(host.parse().map_or(host.clone(), in_url)),
            None if self.bind.is_unspecified() => {
                Err(Error::invalid_argument(format!("others cannot reach {}", self.bind))
                    .with_hint("give this machine's name or address with --host"))
            }
            None => Ok(in_url(self.bind)),
        }
    }

    pub(super) fn tls(&self) -> Result<Tls> {
        Tls::load(self.tls.as_deref())
    }

    pub(super) fn warn(&self, tls: &Tls) {
        if !self.bind.is_loopback() && !tls.is_on() {
            overhand_cli::terminal::note(&format!(
                "warning: listening on {} with no authentication; `overhand-cluster certificates` and --tls add it",
                self.bind
            ));
        }
    }

    /// Its connections inherit the listener's options.
    pub(super) async fn listen(&self, port: u16) -> Result<TcpListener> {
        let listen = async {
            let listener = TcpListener::bind((self.bind, port)).await?;
            let socket = SockRef::from(&listener);
            socket.set_tcp_nodelay(true)?;
            socket
                .set_tcp_keepalive(&TcpKeepalive::new().with_time(SILENCE / 3).with_interval(SILENCE / 6))?;
            #[cfg(target_os = "linux")]
            socket.set_tcp_user_timeout(Some(SILENCE))?;
            Ok(listener)
        };
        listen.await.map_err(|error: std::io::Error| {
            Error::from(error).at(format_args!("cannot listen on {}, port {port}", self.bind))
        })
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Each executor")]
pub(super) struct Resources {
    /// How many partitions it computes at once [default: its share of the cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(super) slots: Option<u16>,
    /// The pool that its tasks share [default: 1GiB for each slot]
    #[arg(long, value_name = "SIZE")]
    pub(super) memory: Option<ByteSize>,
    /// The folder for shuffle files [default: the temporary folder]
    #[arg(long, value_name = "DIR", default_value_os_t = std::env::temp_dir(), hide_default_value = true)]
    pub(super) scratch: PathBuf,
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}
