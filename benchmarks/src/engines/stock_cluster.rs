//! Ballista's scheduler and executor, with nothing of ours and their own defaults.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;

use crate::Result;
use crate::cluster::{EXECUTORS, MEMORY, slots};

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

pub(crate) async fn scheduler(port: u16) -> Result<()> {
    let config = SchedulerConfig {
        external_host: Ipv4Addr::LOCALHOST.to_string(),
        bind_port: port,
        ..SchedulerConfig::default()
    };
    Ok(start_server(
        BallistaCluster::new_from_config(&config).await?,
        (Ipv4Addr::LOCALHOST, port).into(),
        config.into(),
    )
    .await?)
}

pub(crate) async fn executor(scheduler_port: u16, scratch: String) -> Result<()> {
    std::fs::create_dir_all(&scratch)?;
    let config = ExecutorProcessConfig {
        external_host: Some(Ipv4Addr::LOCALHOST.to_string()),
        port: free_port()?,
        grpc_port: free_port()?,
        scheduler_host: Ipv4Addr::LOCALHOST.to_string(),
        scheduler_port,
        vcores: slots(),
        memory_pool_size: Some(MEMORY),
        work_dir: Some(scratch),
        ..ExecutorProcessConfig::default()
    };
    Ok(start_executor_process(config.into()).await?)
}

/// The scheduler, and then its executors.
pub(crate) struct StockCluster {
    pub(crate) url: String,
    processes: Vec<Child>,
}

impl StockCluster {
    pub(crate) async fn start(scratch: &Path) -> Result<Self> {
        let (port, program) = (free_port()?, std::env::current_exe()?);
        let scheduler = Command::new(&program).args(["stock-scheduler", &port.to_string()]).spawn()?;
        let mut cluster = Self { url: format!("df://127.0.0.1:{port}"), processes: vec![scheduler] };
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err()
            && cluster.processes[0].try_wait()?.is_none()
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        for executor in 0..EXECUTORS {
            let own = scratch.join(format!("stock-{executor}"));
            cluster
                .processes
                .push(Command::new(&program).args(["stock-executor", &port.to_string()]).arg(own).spawn()?);
        }
        // They give no sign of having joined.
        tokio::time::sleep(Duration::from_secs(2)).await;
        Ok(cluster)
    }

    pub(crate) fn executor_pids(&self) -> Vec<u32> {
        self.processes.iter().skip(1).map(Child::id).collect()
    }
}

impl Drop for StockCluster {
    fn drop(&mut self) {
        self.processes.iter_mut().for_each(|process| _ = process.kill().and_then(|()| process.wait()));
    }
}
