//! The runtime's one instance, from the first call to `exit`, and across `fork`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};
use std::time::Duration;

use gpusan_core::protocol::{self, Event, Settings, Usage, VERSION, settings_text};
use gpusan_types::cache::KnownTypes;
use parking_lot::Mutex;

use crate::backend::Backend;
use crate::backend::emulated::{Deadlocks, Device, Startup};
use crate::backend::passthrough::Card;
use crate::model::CallSites;
use crate::model::clock::Seq;
use crate::model::leaks::ThreadRoots;
use crate::model::reporter::Reporter;
use crate::nvrtc::Nvrtc;
use crate::os::float_mode::DefaultFloatMode;
use crate::os::{exit, modules};

/// How long `exit` waits for work that waits in turn for the program.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

pub struct Runtime {
    pub settings: &'static Settings,
    pub reporter: &'static Reporter,
    pub call_sites: Mutex<CallSites>,
    pub chosen: Chosen,
    pub nvrtc: Nvrtc,
    pub types: KnownTypes,
    /// A bit for each [`Usage`] that the command has been told of.
    used: AtomicU8,
}

/// The process's back end.
#[derive(Clone, Copy)]
pub enum Chosen {
    Emulated(&'static Device),
    Passthrough(&'static Card),
}

static INSTANCE: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());
/// Set in the child of a process that had started the emulated driver.
static IS_UNUSABLE_CHILD: AtomicBool = AtomicBool::new(false);
static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);

/// Starts the runtime as a library that is built on it wants, in place of what the command has set.
///
/// It must come before the first call of an entry point.
pub fn start(settings: Settings, deadlocks: Deadlocks) {
    Runtime::start(settings, deadlocks);
}

impl Runtime {
    pub fn get() -> &'static Runtime {
        Self::started().unwrap_or_else(|| {
            let settings = read_settings().unwrap_or_else(|why| Reporter::new(None).fatal(why));
            Self::start(settings, Deadlocks::Report)
        })
    }

    fn started() -> Option<&'static Runtime> {
        // SAFETY: an instance is never freed.
        unsafe { INSTANCE.load(Acquire).as_ref() }
    }

    /// Takes no lock, which a `fork` in another thread could leave held.
    #[cold]
    fn start(settings: Settings, deadlocks: Deadlocks) -> &'static Runtime {
        let settings: &Settings = Box::leak(Box::new(settings));
        let reporter = Reporter::new(settings.events.clone());
        let reporter: &Reporter =
            Box::leak(Box::new(if settings.dormant { reporter.dormant() } else { reporter }));
        let chosen = match settings.backend {
            protocol::BackendKind::Cpu => {
                let startup = Startup::new(IS_UNUSABLE_CHILD.load(Relaxed));
                Chosen::Emulated(Box::leak(Box::new(Device::new(
                    settings, reporter, startup, deadlocks,
                ))))
            }
            protocol::BackendKind::Gpu => {
                Chosen::Passthrough(Box::leak(Box::new(Card::new(settings, reporter, at_exit))))
            }
        };
        let call_sites = Mutex::new(CallSites::new(matches!(chosen, Chosen::Passthrough(_))));
        let (nvrtc, types, used) = Default::default();
        let runtime = Box::leak(Box::new(Runtime {
            settings,
            reporter,
            call_sites,
            chosen,
            nvrtc,
            types,
            used,
        }));
        if INSTANCE.compare_exchange(std::ptr::null_mut(), runtime, AcqRel, Acquire).is_err() {
            return Self::get();
        }
        reporter.send(Event::Started { version: VERSION });
        if !HAS_HANDLERS.swap(true, AcqRel) {
            // SAFETY: the handlers stay loaded, since the library is linked so that it cannot be unloaded.
            unsafe {
                libc::pthread_atfork(
                    Some(modules::lock_list),
                    Some(modules::unlock_list),
                    Some(after_fork_in_child),
                );
                libc::atexit(at_exit);
            }
        }
        if let Some(events) = settings.events.as_deref().filter(|_| settings.dormant) {
            crate::viewer::attend(runtime.backend(), reporter, events);
        }
        runtime
    }

    /// Tells the command, the first time.
    pub fn note(&self, usage: Usage) {
        let bit = 1 << usage as u8;
        if self.used.load(Relaxed) & bit == 0 && self.used.fetch_or(bit, Relaxed) & bit == 0 {
            self.reporter.send(Event::Used(usage));
        }
    }

    pub fn backend(&self) -> &'static dyn Backend {
        match self.chosen {
            Chosen::Emulated(device) => device,
            Chosen::Passthrough(card) => card,
        }
    }
}

fn read_settings() -> Result<Settings, String> {
    let text = settings_text().ok_or(
        "this process loaded gpusan's runtime without its settings, so it cannot be checked; \
         run it with `cargo gpusan exec`, and pass LD_LIBRARY_PATH on to its children",
    )?;
    let settings: Settings = serde_json::from_slice(&text)
        .map_err(|error| format!("cannot read the settings: {error}"))?;
    if let Some(folder) = &settings.kernel_packages {
        gpusan_core::protocol::record_package(folder)
            .map_err(|error| format!("cannot write in {}: {error}", folder.display()))?;
    }
    Ok(settings)
}

/// The parent's instance is left behind: its threads are gone and its locks may be held.
extern "C" fn after_fork_in_child() {
    modules::unlock_list();
    if let Some(Chosen::Emulated(device)) = Runtime::started().map(|parent| parent.chosen)
        && device.startup.is_done()
    {
        IS_UNUSABLE_CHILD.store(true, Relaxed);
    }
    INSTANCE.store(std::ptr::null_mut(), Release);
}

extern "C" fn at_exit() {
    if let Some(runtime) = Runtime::started().filter(|_| !exit::is_exiting()) {
        let leaks = (Seq::default(), ThreadRoots::at_exit());
        let _mode = DefaultFloatMode::enter();
        let (backend, reporter) = (runtime.backend(), runtime.reporter);
        reporter.die_on_panic(|| backend.end_work());
        let leaks = (!reporter.is_dormant()).then_some(leaks);
        reporter.die_on_panic(|| backend.settle(EXIT_PATIENCE, leaks));
        reporter.send_dormant_launches(true);
        exit::note_exiting();
    }
}
