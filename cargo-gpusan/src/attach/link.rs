//! The viewer's side of [`gpusan_core::attach`].

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use gpusan_core::attach::{Answer, LiveAllocations, Request};
use gpusan_core::protocol::{Event, Message};
use gpusan_report::Transcript;

use crate::error::{Doing, Result};
use crate::session::Events;
use crate::shell;

pub const TICK: Duration = Duration::from_millis(10);
/// How long an answer is awaited. A process that has been stopped gives none.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct ViewerLink {
    path: PathBuf,
    events: Events,
    /// Locked for as long as it is open.
    requests: File,
    viewer: u64,
    serial: u64,
    /// What has happened since attaching.
    pub transcript: Transcript,
}

impl ViewerLink {
    /// `None` if another viewer is there.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let file = Request::file(path);
        let requests = File::options().write(true).create(true).truncate(false).open(&file);
        let requests = requests.doing("create", &file)?;
        if !try_lock(&requests).doing("lock", &file)? {
            return Ok(None);
        }
        requests.set_len(0).doing("write", &file)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut link = Self {
            path: path.to_owned(),
            events: Events::open(path)?,
            requests,
            viewer: now.as_nanos() as u64,
            serial: 0,
            transcript: Transcript::default(),
        };
        link.read(|event| matches!(event, Event::Started { .. } | Event::Source { .. }))?;
        Ok(Some(link))
    }

    pub fn listen(&mut self) -> Result<()> {
        self.read(|event| !matches!(event, Event::DormantLaunches(_)))
    }

    fn read(&mut self, is_wanted: fn(&Event) -> bool) -> Result<()> {
        while let Some(line) = self.events.next_line()? {
            if serde_json::from_slice::<Message>(&line).ok().is_none_or(|it| is_wanted(&it.event)) {
                self.transcript.read_line(&line);
            }
        }
        Ok(())
    }

    /// The command removes the run's files when its program has ended.
    pub fn has_run_ended(&self) -> bool {
        !self.path.exists()
    }

    /// Waits until each process that uses CUDA has obeyed, and gives what they list.
    pub fn ask(&mut self, checks: bool, lists_allocations: bool) -> Result<Vec<LiveAllocations>> {
        self.serial += 1;
        let request =
            Request { viewer: self.viewer, serial: self.serial, checks, lists_allocations };
        let write = || {
            self.requests.set_len(0)?;
            self.requests.write_all_at(&serde_json::to_vec(&request)?, 0)
        };
        write().doing("write", Request::file(&self.path))?;

        self.listen()?;
        let mut awaited = self.transcript.started.clone();
        awaited.sort_unstable();
        awaited.dedup();
        let (mut live, asked) = (Vec::new(), Instant::now());
        while !awaited.is_empty() && !self.has_run_ended() {
            if asked.elapsed() > PATIENCE {
                shell::warning(&format!("process {} does not answer; is it stopped?", awaited[0]));
                break;
            }
            std::thread::sleep(TICK);
            awaited.retain(|&pid| {
                match self.answer_of(pid).filter(|answer| answer.to == request) {
                    Some(answer) => {
                        live.extend(answer.live);
                        false
                    }
                    None => Path::new(&format!("/proc/{pid}/cwd")).exists(),
                }
            });
        }
        self.listen().map(|()| live)
    }

    fn answer_of(&self, pid: u32) -> Option<Answer> {
        serde_json::from_slice(&fs::read(Answer::file(&self.path, pid)).ok()?).ok()
    }
}

/// Takes the kind of lock that others can see without taking it themselves.
fn try_lock(file: &File) -> io::Result<bool> {
    // SAFETY: zeroes are a valid `flock`, which stands for the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as _;
    // SAFETY: the descriptor is open, and the call only reads `lock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) } == 0 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::WouldBlock { Ok(false) } else { Err(error) }
}
