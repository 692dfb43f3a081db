//! Learns which files a compilation depends on, which NVRTC does not tell.
//!
//! NVRTC reaches files through a few functions of the C library. Its own entries for them in its
//! import table are pointed here, so each path that it opens or only looks for is seen, however the
//! source came to name it. A file that is absent counts too: it might appear and hide another.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum InputState {
    Absent,
    /// A folder, or something else that has no contents to hash.
    Present,
    File(u128),
}

impl InputState {
    fn of(path: &Path) -> Self {
        match fs::metadata(path) {
            Err(_) => InputState::Absent,
            Ok(it) if !it.is_file() => InputState::Present,
            Ok(_) => {
                fs::read(path).map_or(InputState::Present, |bytes| InputState::File(hash(&bytes)))
            }
        }
    }
}

pub fn hash(bytes: &[u8]) -> u128 {
    twox_hash::XxHash3_128::oneshot(bytes)
}

/// The paths that a compilation asked for, each as it was just before.
#[derive(Default, Serialize, Deserialize)]
pub struct Inputs(BTreeMap<PathBuf, InputState>);

impl Inputs {
    /// Gives what `compile` gives, and its inputs unless they cannot be known or have changed since.
    ///
    /// So a compilation that writes a file, as for `--create-pch`, has none. NVRTC has threads of
    /// its own, so compilations at the same time each take the other's inputs too.
    pub fn of<T>(compile: impl FnOnce() -> T) -> (T, Option<Self>) {
        let own = Arc::new(Mutex::new(Some(Self::default())));
        RECORDINGS.lock().push(own.clone());
        let result = compile();
        RECORDINGS.lock().retain(|recording| !Arc::ptr_eq(recording, &own));
        (result, own.lock().take().filter(Self::are_unchanged))
    }

    pub fn are_unchanged(&self) -> bool {
        self.0.iter().all(|(path, state)| InputState::of(path) == *state)
    }
}

/// One for each compilation that is under way.
static RECORDINGS: Mutex<Vec<Arc<Mutex<Option<Inputs>>>>> = Mutex::new(Vec::new());

/// `None` stands for a call whose result no one path decides.
fn record(path: Option<&Path>) {
    // What the kernel says of the machine changes all the time, and does not change PTX.
    if path.is_some_and(|path| ["/proc", "/sys", "/dev"].iter().any(|it| path.starts_with(it))) {
        return;
    }
    for recording in RECORDINGS.lock().iter() {
        match (&mut *recording.lock(), path) {
            (Some(Inputs(seen)), Some(path)) => {
                seen.entry(path.to_owned()).or_insert_with(|| InputState::of(path));
            }
            (recording, _) => *recording = None,
        }
    }
}

/// Each of the functions takes at most five integers or pointers, and returns one.
type HookedFunction = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;

struct Hook {
    name: &'static str,
    function: HookedFunction,
    original: &'static AtomicUsize,
}

/// A function's name, and which of its arguments is the path.
macro_rules! hooks {
    ($($name:literal => $path:expr,)*) => {
        [$({
            static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
            unsafe extern "C" fn hook(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
                // SAFETY: `watch` stored the original first, and NVRTC passes that one's arguments.
                unsafe { forward(&ORIGINAL, $path, [a, b, c, d, e]) }
            }
            Hook { name: $name, function: hook, original: &ORIGINAL }
        }),*]
    };
}

static HOOKS: [Hook; 22] = hooks! {
    "fopen" => Some(0), "fopen64" => Some(0), "open" => Some(0), "open64" => Some(0),
    "stat" => Some(0), "stat64" => Some(0), "lstat" => Some(0), "lstat64" => Some(0),
    "__xstat" => Some(1), "__xstat64" => Some(1), "__lxstat" => Some(1), "__lxstat64" => Some(1),
    "access" => Some(0), "realpath" => Some(0),
    "opendir" => None, "openat" => None, "openat64" => None, "faccessat" => None,
    "fstatat" => None, "fstatat64" => None, "statx" => None, "system" => None,
};

/// # Safety
///
/// `original` must hold a function that takes these arguments, with a C string or null at `path`.
unsafe fn forward(original: &AtomicUsize, path: Option<usize>, arguments: [usize; 5]) -> usize {
    let path = path.map(|index| arguments[index] as *const c_char).filter(|it| !it.is_null());
    let [a, b, c, d, e] = arguments;
    // SAFETY: the caller promises both.
    unsafe {
        record(path.map(|path| Path::new(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()))));
        std::mem::transmute::<usize, HookedFunction>(original.load(Acquire))(a, b, c, d, e)
    }
}

/// Puts the hooks into a library's import table. `None` if its inputs will not all be seen.
///
/// # Safety
///
/// `handle` must be that of the loaded `library`.
pub unsafe fn watch(library: &Path, handle: *mut c_void) -> Option<()> {
    let mut link_map = std::ptr::null::<usize>();
    // SAFETY: the handle is valid, and a `link_map` starts with what was added to the file's addresses.
    let bias = unsafe {
        let failed = libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
        (failed == 0).then(|| *link_map)?
    };
    let file = ReadCache::new(File::open(library).ok()?);
    let elf = ElfFile64::<Endianness, _>::parse(&file).ok()?;
    let (symbols, mut has_hooked) = (elf.dynamic_symbol_table()?, false);
    for (offset, relocation) in elf.dynamic_relocations()? {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let name = symbols.symbol_by_index(index).ok()?.name().ok()?;
        if let Some(hook) = HOOKS.iter().find(|hook| hook.name == name) {
            // SAFETY: the loader has written the function's address there.
            unsafe { hook.install(bias + offset as usize, library) }?;
            has_hooked = true;
        }
    }
    has_hooked.then_some(())
}

impl Hook {
    /// # Safety
    ///
    /// `slot` must be where `library` keeps the address of this hook's function.
    unsafe fn install(&self, slot: usize, library: &Path) -> Option<()> {
        // SAFETY: the slot is an aligned word of the library's data, which stays loaded.
        let (entry, page) = unsafe {
            (AtomicUsize::from_ptr(slot as *mut usize), libc::sysconf(libc::_SC_PAGESIZE) as usize)
        };
        let (current, hook) = (entry.load(Acquire), self.function as usize);
        // The child of a `fork` finds it in place.
        if current == hook {
            return Some(());
        }
        // A slot that is bound lazily would be overwritten at the first call.
        crate::os::modules::module_holding(current)
            .filter(|it| it.canonicalize().ok().as_deref() != Some(library))?;
        let writable = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the page holds only data, and stays readable.
        (unsafe { libc::mprotect((slot & !(page - 1)) as *mut c_void, page, writable) } == 0).then(
            || {
                self.original.store(current, Release);
                entry.store(hook, Release);
            },
        )
    }
}
