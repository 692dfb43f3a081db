//! The executable and the shared libraries that are loaded.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

pub struct SharedObject {
    pub path: PathBuf,
    /// What the loader added to the file's addresses.
    pub bias: usize,
    pub code: Vec<Range<usize>>,
    /// Where its statics are.
    pub data: Vec<Range<usize>>,
    /// The most that each thread's copy of its thread-locals takes.
    pub thread_local_bytes: usize,
    /// Where the calling thread's copy is; empty if it has none yet.
    pub own_thread_locals: Range<usize>,
    /// The address of its dynamic section, or 0.
    pub dynamic: usize,
    /// What the loader makes read-only once it has relocated it.
    pub sealed: Range<usize>,
}

impl SharedObject {
    pub fn has_code(&self, address: usize) -> bool {
        self.code.iter().any(|code| code.contains(&address))
    }
}

/// Guards our walks of the loader's list, whose lock a `fork` in mid-walk would leave held in the child.
static IS_WALKING: AtomicBool = AtomicBool::new(false);

pub extern "C" fn lock_list() {
    while IS_WALKING.swap(true, Acquire) {
        std::thread::yield_now();
    }
}

pub extern "C" fn unlock_list() {
    IS_WALKING.store(false, Release);
}

pub fn loaded_modules() -> Vec<SharedObject> {
    unsafe extern "C" fn collect(
        info: *mut libc::dl_phdr_info,
        _: usize,
        all: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and `all` is the vector below.
        unsafe { (*all.cast::<Vec<SharedObject>>()).push(describe(&*info)) };
        0
    }
    let mut all = Vec::<SharedObject>::new();
    lock_list();
    // SAFETY: `collect` takes the vector's address as what it is.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut all).cast()) };
    unlock_list();
    all
}

/// How many modules have been loaded so far, those that are gone again included.
pub fn count_of_loads() -> u64 {
    unsafe extern "C" fn first(
        info: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and `count` is the number below.
        unsafe { *count.cast() = (*info).dlpi_adds };
        1
    }
    let mut count = 0u64;
    lock_list();
    // SAFETY: `first` takes the number's address as what it is.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    unlock_list();
    count
}

/// # Safety
///
/// `info` must come from the loader.
unsafe fn describe(info: &libc::dl_phdr_info) -> SharedObject {
    // SAFETY: the loader gives a terminated name and this many headers.
    let (name, headers) = unsafe {
        let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        (CStr::from_ptr(info.dlpi_name).to_bytes(), headers)
    };
    let path = match name {
        [] => std::env::current_exe(),
        name => std::path::absolute(OsStr::from_bytes(name)),
    };
    let bias = info.dlpi_addr as usize;
    let segments = |flag| {
        let chosen = headers.iter().filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & flag != 0);
        let range = |start, len| bias + start as usize..bias + (start + len) as usize;
        chosen.map(|header| range(header.p_vaddr, header.p_memsz)).collect()
    };
    let template = headers.iter().find(|header| header.p_type == libc::PT_TLS);
    let only = |kind| {
        let header = headers.iter().find(|header| header.p_type == kind);
        header.map_or(0..0, |it| {
            bias + it.p_vaddr as usize..bias + (it.p_vaddr + it.p_memsz) as usize
        })
    };
    SharedObject {
        dynamic: only(libc::PT_DYNAMIC).start,
        sealed: only(libc::PT_GNU_RELRO),
        path: path.unwrap_or_default(),
        bias,
        code: segments(libc::PF_X),
        data: segments(libc::PF_W),
        own_thread_locals: template.filter(|_| !info.dlpi_tls_data.is_null()).map_or(
            0..0,
            |header| {
                info.dlpi_tls_data as usize..info.dlpi_tls_data as usize + header.p_memsz as usize
            },
        ),
        thread_local_bytes: template.map_or(0, |header| (header.p_memsz + header.p_align) as usize),
    }
}

/// The file whose code lies at an address, and the address that its debug info gives that code.
pub fn locate_code(address: usize) -> Option<(PathBuf, u64)> {
    let mut modules = loaded_modules().into_iter();
    let module = modules.find(|module| module.code.iter().any(|code| code.contains(&address)))?;
    Some((module.path, (address - module.bias) as u64))
}

/// The file whose code or data lies at an address.
pub fn module_holding(address: usize) -> Option<PathBuf> {
    // SAFETY: `dladdr` fills the zeroed description, with a terminated name.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0)
            .then(|| CStr::from_ptr(info.dli_fname))
    };
    name.map(|name| OsStr::from_bytes(name.to_bytes()).into())
}
