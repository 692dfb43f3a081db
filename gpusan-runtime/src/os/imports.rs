//! Sends the program's calls of C library functions to functions of ours.
//!
//! A module calls another's function through a slot that the loader fills, so a new value in the slot
//! redirects the call. Unlike `LD_PRELOAD`, that reaches no child process, and leaves a sanitizer's
//! runtime first among the libraries. Our own module keeps its slots.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::mapping::{self, page_size};
use super::modules::{SharedObject, loaded_modules};

/// The relocations that fill a slot with a function's address: `GLOB_DAT` and `JUMP_SLOT`.
const SLOT_KINDS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

#[repr(C)]
struct ImportRelocation {
    offset: usize,
    info: u64,
    addend: i64,
}

pub struct Redirection {
    pub name: &'static CStr,
    pub to: usize,
}

/// The function that a call by this name reaches, or 0.
pub fn original(name: &CStr) -> usize {
    // SAFETY: the name is terminated.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) as usize }
}

/// The C library's own function of this name, whatever stands in front of it, or 0.
pub fn in_c_library(name: &CStr) -> usize {
    // SAFETY: the names are terminated, and the library is loaded for good.
    unsafe {
        let library = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() { 0 } else { libc::dlsym(library, name.as_ptr()) as usize }
    }
}

/// For a library's initialiser, during which no other thread loads or unloads a module.
pub fn redirect_while_loading(redirections: &[Redirection]) {
    // SAFETY: the loader relocates all modules before it runs an initialiser.
    loaded_modules().iter().for_each(|module| unsafe { patch(module, redirections) });
}

/// Takes the loader's lock, so the caller must hold none that an initialiser may want.
pub fn redirect(redirections: &[Redirection]) {
    for (index, module) in loaded_modules().iter().enumerate() {
        let path = CString::new(module.path.as_os_str().as_bytes()).unwrap_or_default();
        let path = if index == 0 { std::ptr::null() } else { path.as_ptr() };
        // SAFETY: opening a module waits until it is relocated, and keeps it until it is closed.
        unsafe {
            let handle = libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() {
                libc::dlerror();
                continue;
            }
            if mapping::is_readable(module.dynamic as u64) {
                patch(module, redirections);
            }
            libc::dlclose(handle);
        }
    }
}

/// # Safety
///
/// The module must be relocated, and stay loaded.
unsafe fn patch(module: &SharedObject, redirections: &[Redirection]) {
    if module.dynamic == 0 || module.has_code(patch as *const () as usize) {
        return;
    }
    let (mut bound, mut lazy, mut has_own_scope) = (Vec::new(), Vec::new(), false);
    // SAFETY: the caller keeps the module loaded.
    for (name, symbol, slot) in unsafe { slots(module) } {
        let Some(found) = redirections.iter().find(|found| found.name == name) else { continue };
        let (value, is_defined) = (slot.load(SeqCst), symbol.st_shndx != 0);
        // An executable's stub that stands as the function's address is what we would call in turn.
        if value == found.to || value == 0 || !is_defined && symbol.st_value != 0 {
            continue;
        } else if value == original(name) {
            bound.push((slot, found.to));
        } else if !is_defined && module.has_code(value) {
            lazy.push((slot, found.to));
        } else {
            has_own_scope = true;
        }
    }
    // Such a module may bind its other slots to other functions than the program's too.
    bound.extend(lazy.into_iter().filter(|_| !has_own_scope));
    for (slot, to) in bound {
        let start = slot.as_ptr() as u64 & !(page_size() - 1);
        let page = start..start + page_size();
        let is_sealed = module.sealed.start as u64 & !(page_size() - 1) <= page.start
            && page.end <= module.sealed.end as u64;
        if !is_sealed {
            slot.store(to, SeqCst);
        // SAFETY: the page gains access, and then gets back what the loader gave it.
        } else if unsafe { mapping::protect(page.clone(), libc::PROT_READ | libc::PROT_WRITE) } {
            slot.store(to, SeqCst);
            // SAFETY: as above.
            unsafe { mapping::protect(page, libc::PROT_READ) };
        }
    }
}

/// # Safety
///
/// The module must stay loaded while the result is used.
unsafe fn slots(
    module: &SharedObject,
) -> impl Iterator<Item = (&CStr, &libc::Elf64_Sym, &AtomicUsize)> {
    let value = |tag| {
        // SAFETY: the dynamic section is a list of pairs that ends with a null tag.
        let entries = (0..).map(|at| unsafe { *(module.dynamic as *const [usize; 2]).add(at) });
        let found = entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag);
        found.map_or(0, |entry| entry[1])
    };
    // The loader adds the bias only where the section is writable.
    let address =
        |tag| if value(tag) < module.bias { value(tag) + module.bias } else { value(tag) };
    let table = |start, size| match value(size) / size_of::<ImportRelocation>() {
        0 => &[][..],
        // SAFETY: the section gives the table's place and size.
        count => unsafe {
            std::slice::from_raw_parts(address(start) as *const ImportRelocation, count)
        },
    };
    let (symbols, names) = (address(DT_SYMTAB) as *const libc::Elf64_Sym, address(DT_STRTAB));
    let symbolic = table(DT_RELA, DT_RELASZ).iter().skip(value(DT_RELACOUNT));
    let all = symbolic.chain(table(DT_JMPREL, DT_PLTRELSZ));
    // SAFETY: a relocation of these kinds names a symbol of the module and an aligned word of it.
    all.filter(|found| SLOT_KINDS.contains(&(found.info as u32))).map(move |found| unsafe {
        let symbol = &*symbols.add((found.info >> 32) as usize);
        let name = CStr::from_ptr((names + symbol.st_name as usize) as *const c_char);
        (name, symbol, AtomicUsize::from_ptr((module.bias + found.offset) as *mut usize))
    })
}
