//! The runtime's one instance, from the first call to `exit`, and across `fork`.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};
use std::time::Duration;

use gpusan_core::launch::Checks;
use gpusan_core::protocol::{Backend, Event, Settings, Usage, VERSION, settings_text};
use parking_lot::Mutex;

use crate::backend::emulated::Device;
use crate::backend::passthrough::Card;
use crate::model::CallSites;
use crate::model::clock::Seq;
use crate::model::leaks::{DriverMemory, ThreadRoots};
use crate::model::reporter::Reporter;
use crate::nvrtc::Nvrtc;
use crate::os::modules::{self, module_holding};

/// How long `exit` waits for work that waits in turn for the program.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

pub struct Runtime {
    pub settings: &'static Settings,
    pub reporter: &'static Reporter,
    pub call_sites: Mutex<CallSites>,
    pub device: Device,
    /// Set on the GPU back end, where it takes the place of `device`.
    pub card: Option<Card>,
    pub nvrtc: Nvrtc,
    /// A bit for each [`Usage`] that the command has been told of.
    used: AtomicU8,
}

static INSTANCE: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());
/// Like the real driver, ours does not work in the child of a process that had started it.
static IS_UNUSABLE_CHILD: AtomicBool = AtomicBool::new(false);
static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Set while this thread runs a stream's host function.
    pub static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub fn is_unusable_child() -> bool {
    IS_UNUSABLE_CHILD.load(Relaxed)
}

/// Whether our exit handler has run, so that nothing will drain or flush later.
pub fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

impl Runtime {
    pub fn get() -> &'static Runtime {
        Self::started().unwrap_or_else(Self::start)
    }

    pub fn started() -> Option<&'static Runtime> {
        // SAFETY: an instance is never freed.
        unsafe { INSTANCE.load(Acquire).as_ref() }
    }

    /// Takes no lock, which a `fork` in another thread could leave held.
    #[cold]
    fn start() -> &'static Runtime {
        let settings = read_settings().unwrap_or_else(|why| Reporter::new(None).fatal(why));
        let settings: &Settings = Box::leak(Box::new(in_own_role(settings)));
        let reporter = Reporter::new(settings.events.clone());
        let reporter: &Reporter =
            Box::leak(Box::new(if settings.dormant { reporter.dormant() } else { reporter }));
        let (call_sites, nvrtc, used) = Default::default();
        let device = Device::new(settings, reporter);
        let card = (settings.backend == Backend::Gpu).then(|| Card::new(settings, reporter));
        let runtime = Box::leak(Box::new(Runtime {
            settings,
            reporter,
            call_sites,
            device,
            card,
            nvrtc,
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
            crate::viewer::attend(runtime, events);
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

    /// Runs the queued work and sends all that is pending. With roots, also checks for leaks.
    pub fn settle(&'static self, patience: Duration, leaks: Option<(Seq, ThreadRoots)>) -> Seq {
        if let Some(card) = &self.card {
            return card.settle(leaks);
        }
        let mut driver = self.device.lock();
        driver.drain(patience);
        driver.host.flush();
        if let Some((since, roots)) = leaks {
            driver.host.check_leaks(since, roots, &DriverMemory::default());
            self.reporter.flush();
        }
        driver.host.order.next_seq()
    }

    /// Called on the GPU back end after each successful `cuInit`.
    pub fn note_driver_started(&'static self) {
        static STARTED: Once = Once::new();
        self.note(Usage::Device);
        STARTED.call_once(|| self.card.iter().for_each(|card| card.watch(self)));
    }

    /// Ends the process, since no caller can be told of the panic.
    pub fn die_on_panic<T>(&self, run: impl FnOnce() -> T) -> T {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).unwrap_or_else(|panic| {
            self.reporter.fatal(format!("internal error: {}", panic_message(&*panic)))
        })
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

/// A second copy of the runtime that is named as the real driver plays it: silently, with no checks.
/// So the GPU back end can be tested without a card.
fn in_own_role(settings: Settings) -> Settings {
    let own_file = || module_holding(in_own_role as *const () as usize)?.canonicalize().ok();
    if settings.driver.is_none() || settings.driver != own_file() {
        return settings;
    }
    Settings { events: Some("/dev/null".into()), checks: Checks::NONE, ..Settings::default() }
}

/// Makes our exit handler run before those that the real driver has registered so far.
pub fn exit_before_driver() {
    // SAFETY: the handler stays loaded, since the module is pinned.
    unsafe { libc::atexit(at_exit) };
}

pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").to_owned()
}

/// The parent's instance is left behind: its threads are gone and its locks may be held.
extern "C" fn after_fork_in_child() {
    modules::unlock_list();
    if Runtime::started().is_some_and(|parent| parent.device.is_initialized()) {
        IS_UNUSABLE_CHILD.store(true, Relaxed);
    }
    INSTANCE.store(std::ptr::null_mut(), Release);
}

extern "C" fn at_exit() {
    if let Some(runtime) = Runtime::started().filter(|_| !is_exiting()) {
        let leaks = (Seq::default(), ThreadRoots::at_exit());
        runtime.die_on_panic(|| runtime.card.iter().for_each(Card::end_work));
        let leaks = (!runtime.reporter.is_dormant()).then_some(leaks);
        runtime.die_on_panic(|| runtime.settle(EXIT_PATIENCE, leaks));
        runtime.reporter.send_dormant_launches(true);
        IS_EXITING.store(true, Relaxed);
    }
}
