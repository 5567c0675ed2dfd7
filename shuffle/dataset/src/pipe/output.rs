//! Where a command's output ends.
//!
//! A process that the command left in the background keeps the pipe open. It may be a filter that has rows yet to
//! write, as in `cat > >(sort)`, or a daemon that never will. So the output ends once the command itself has, and
//! all that it left has been silent and asleep for a while.

use std::io::{self, Read};
use std::process::ChildStdout;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const IDLE_LOOKS: usize = 20;

pub(super) struct CommandOutput {
    stdout: ChildStdout,
    /// The command's process, and its group.
    leader: Pid,
    idle_looks: usize,
}

impl CommandOutput {
    pub(super) fn new(stdout: ChildStdout, leader: Pid) -> Self {
        Self { stdout, leader, idle_looks: 0 }
    }

    fn has_exited(&self) -> bool {
        let only_look = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        !matches!(waitid(WaitId::Pid(self.leader), only_look), Ok(None))
    }

    /// Whether a process of the group is running, or waiting for a disk or with a socket open.
    fn is_busy(&self) -> bool {
        let group = self.leader.as_raw_nonzero().to_string();
        let is_busy = |process: std::fs::DirEntry| {
            // After the name in brackets come the state, the parent and the group.
            let status = std::fs::read_to_string(process.path().join("stat")).ok()?;
            let mut fields = status.rsplit_once(") ")?.1.split(' ');
            let state = fields.next().filter(|_| fields.nth(1) == Some(&group))?;
            let open = std::fs::read_dir(process.path().join("fd")).ok()?.flatten();
            let mut targets = open.filter_map(|descriptor| std::fs::read_link(descriptor.path()).ok());
            Some(
                matches!(state, "R" | "D")
                    || targets.any(|target| target.to_string_lossy().starts_with("socket:")),
            )
        };
        std::fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .any(|process| is_busy(process) == Some(true))
    }
}

impl Read for CommandOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.idle_looks < IDLE_LOOKS {
            if retry_on_intr(|| poll(&mut [PollFd::new(&self.stdout, PollFlags::IN)], Some(&LOOK_EVERY)))? > 0
            {
                self.idle_looks = 0;
                return self.stdout.read(buffer);
            }
            self.idle_looks = if self.has_exited() && !self.is_busy() { self.idle_looks + 1 } else { 0 };
        }
        Ok(0)
    }
}
