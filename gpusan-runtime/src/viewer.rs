//! Turns a dormant process's checks on for as long as a viewer asks; see [`gpusan_core::attach`].

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use gpusan_core::attach::{Answer, LiveAllocations, Request};

use crate::backend::Backend;
use crate::model::reporter::Reporter;
use crate::os::exit;

const TICK: Duration = Duration::from_millis(50);

struct Attendant {
    backend: &'static dyn Backend,
    events: &'static Path,
    /// The last request, while its viewer is there.
    obeyed: Option<Request>,
}

/// A process that starts while a viewer is there is checked from its first call.
pub fn attend(backend: &'static dyn Backend, reporter: &'static Reporter, events: &'static Path) {
    let mut attendant = Attendant { backend, events, obeyed: None };
    attendant.look();
    let watch = move || {
        while !exit::is_exiting() {
            attendant.look();
            reporter.send_dormant_launches(false);
            std::thread::sleep(TICK);
        }
    };
    reporter.spawn("viewer", watch);
}

impl Attendant {
    fn look(&mut self) {
        // One that is being written, or a lack of descriptors, changes nothing.
        let Ok(request) = read_request(&Request::file(self.events)) else { return };
        if request == self.obeyed {
            return;
        }
        let checking_for =
            |request: Option<Request>| request.filter(|it| it.checks).map(|it| it.viewer);
        match checking_for(request) {
            same if same == checking_for(self.obeyed) => {}
            Some(_) => self.backend.wake(),
            None => self.backend.host().sleep(),
        }
        self.obeyed = request;
        if let Some(request) = request {
            // The viewer says so if no answer comes, and the program is not to be troubled.
            let _ = self.answer(request);
        }
    }

    fn answer(&self, to: Request) -> io::Result<()> {
        let sites = to.lists_allocations.then(|| self.backend.host().live_by_site());
        let live = sites.into_iter().flatten().map(|(site, (count, bytes))| LiveAllocations {
            call: site.resolve(),
            count,
            bytes,
        });
        let file = Answer::file(self.events, std::process::id());
        let partial = file.with_extension("partial");
        fs::write(&partial, serde_json::to_vec(&Answer { to, live: live.collect() })?)?;
        fs::rename(partial, file)
    }
}

/// `None` while no viewer holds the file.
fn read_request(path: &Path) -> io::Result<Option<Request>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    // SAFETY: zeroes are a valid `flock`, which stands for the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_RDLCK as _;
    // SAFETY: the descriptor is open, and the call only writes to `lock`. It takes no lock.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &mut lock) } < 0 {
        return Err(io::Error::last_os_error());
    }
    if i32::from(lock.l_type) == libc::F_UNLCK {
        return Ok(None);
    }
    let mut text = Vec::new();
    file.read_to_end(&mut text)?;
    Ok(Some(serde_json::from_slice(&text)?))
}
