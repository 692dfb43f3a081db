//! cust's `launch!` knows the type of each argument, and `Stream::launch` their number.

use super::Patch;
use super::edit::Edit;

const MACRO: &str = "src/function.rs";
const CALL: &str = "$stream.launch(&$function,";

pub const ARGUMENTS: Patch = Patch {
    package: "cust",
    versions: &["0.3"],
    edits: &[
        Edit::after(MACRO, &[CALL, "]"], ").addresses()"),
        Edit::replace(MACRO, &[CALL, "&["], "$crate::__gpusan::ToldList::new(&["),
        Edit::replace(
            MACRO,
            &[CALL, "&$arg as *const _ as *mut ::std::ffi::c_void"],
            "$crate::__gpusan::by_address(&$arg)",
        ),
        Edit::after(
            "src/stream.rs",
            &["pub unsafe fn launch<", "block_size.into();"],
            "let _told = crate::__gpusan::tell(args, &[]);",
        ),
    ],
};
