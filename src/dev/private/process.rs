//! A child process that logs to a file and cannot outlive this one.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::Error;

const START_LIMIT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(15);

#[derive(Debug)]
pub struct Process {
    program: String,
    child: Child,
    log: PathBuf,
    /// The signal that ends this program at once and leaves nothing of it behind.
    fatal: Signal,
    /// Dismissed as soon as the child is reaped, since its id may then be reused.
    undertaker: Option<Undertaker>,
}

impl Process {
    /// Starts `command` with its output in the file `log`. It gets `fatal` when this value is
    /// dropped or this process dies.
    pub fn spawn(command: &mut Command, log: PathBuf, fatal: Signal) -> Result<Self, Error> {
        let program = command.get_program().display().to_string();
        let child = File::create(&log)
            .and_then(|file| {
                command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
                // Out of Ctrl-C's reach, so that the owner can stop things in order.
                command.process_group(0).spawn()
            })
            .map_err(Error::io(format!("start {program}")))?;

        let mut process = Self { program, child, log, fatal, undertaker: None };
        process.undertaker = Some(Undertaker::hire(
            r#"kill -s "$1" "$2"; kill -s CONT "$2""#,
            [fatal.as_str().trim_start_matches("SIG"), &process.id().to_string()],
        )?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything that the process has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for the whole line that contains `text`, and returns what follows `text` on it.
    pub async fn announced(&mut self, text: &str) -> Result<String, Error> {
        let deadline = Instant::now() + START_LIMIT;
        loop {
            let hopeless = self.status().is_some() || Instant::now() > deadline;
            let log = self.log();
            if let Some((rest, _)) = log.split_once(text).and_then(|(_, on)| on.split_once('\n')) {
                return Ok(rest.to_owned());
            }
            if hopeless {
                return Err(Error::DidNotStart { program: self.program.clone(), log });
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// How the process ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok().flatten()?;
        self.undertaker = None;
        Some(status)
    }

    /// Does nothing to a process that has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            let _ = kill(Pid::from_raw(self.id().cast_signed()), signal);
        }
    }

    pub async fn wait(&mut self) -> ExitStatus {
        loop {
            if let Some(status) = self.status() {
                return status;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Sends `signal`, thaws the process in case it is frozen, and waits for its end.
    pub async fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
        self.wait().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.fatal);
        self.signal(Signal::SIGCONT);
        let _ = self.child.wait();
    }
}

/// A shell that runs a script if this process dies without dropping it.
///
/// It waits on a pipe that only we hold open, which covers what no destructor can: `kill -9`, an
/// abort, and values in statics.
#[derive(Debug)]
pub(super) struct Undertaker(Child);

impl Undertaker {
    pub(super) fn hire(
        script: &str,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<Self, Error> {
        Command::new("/bin/sh")
            .args(["-c", &format!("read -r _; {script}"), "syncfleet-cleanup"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
            .map_err(Error::io("start /bin/sh"))
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
