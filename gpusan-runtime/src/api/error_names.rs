//! The names and descriptions of error codes.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};

use parking_lot::Mutex;

use super::call::Cuda;
use crate::abi::Out;
use crate::error::{Code, Refusal, Result};

pub fn code(number: u32) -> Option<Code> {
    let is_code = matches!(
        number,
        0..=8 | 34 | 36 | 46 | 100..=102 | 200..=202 | 205..=226 | 300..=304 | 400..=402 | 500
        | 600 | 700..=705 | 708..=721 | 800..=812 | 900..=916 | 999
    );
    // SAFETY: those are the numbers of the variants.
    is_code.then(|| unsafe { std::mem::transmute::<u32, Code>(number) })
}

pub fn describe(code: Code) -> String {
    match code {
        Code::CUDA_SUCCESS => "no error".into(),
        Code::CUDA_ERROR_INVALID_VALUE => "invalid argument".into(),
        Code::CUDA_ERROR_ASSERT => "device-side assert triggered".into(),
        Code::CUDA_ERROR_LAUNCH_TIMEOUT => "the launch could never finish and was ended".into(),
        _ => format!("{code:?}").trim_start_matches("CUDA_ERROR_").replace('_', " ").to_lowercase(),
    }
}

/// A text that lives as long as the process.
pub fn lasting(text: String) -> &'static CStr {
    static TEXTS: Mutex<BTreeMap<String, &CStr>> = Mutex::new(BTreeMap::new());
    let leak =
        |text: &String| &*Box::leak(CString::new(&**text).unwrap_or_default().into_boxed_c_str());
    TEXTS.lock().entry(text).or_insert_with_key(leak)
}

fn give(out: Out<*const c_char>, text: Option<String>) -> Result {
    out.set(std::ptr::null())?;
    out.set(lasting(text.ok_or(Refusal::expected(Code::CUDA_ERROR_INVALID_VALUE))?).as_ptr())
}

entry_points! { Cuda, call;
    fn cuGetErrorName(number: u32, out: Out<*const c_char>) as Probe {
        give(out, code(number).map(|code| format!("{code:?}")))
    }

    fn cuGetErrorString(number: u32, out: Out<*const c_char>) as Probe {
        give(out, code(number).map(describe))
    }
}
