//! How deep a recursion goes. Each depth is the one that an H100 reached before it failed.

use std::ffi::CString;

use gpusan_core::protocol::Settings;

use crate::support::{Script, assembling, isolated};

/// Each level stores its number. Besides its array, `ptxas` gives it 32 bytes for registers.
fn recursion(kernel_array: u32, level_array: u32) -> CString {
    let array = |bytes: u32| match bytes {
        0 => String::new(),
        _ => format!(
            ".local .align 8 .b8 own[{bytes}]; mov.u64 a, own; mad.wide.u32 a, t, 4, a;
             st.local.u32 [a], t; ld.local.u32 t, [own];"
        ),
    };
    let call = |depth: &str| {
        format!(
            "{{ .param .b64 x; .param .b32 y; st.param.b64 [x], p; st.param.b32 [y], {depth};
               call descend, (x, y); }}"
        )
    };
    let (in_kernel, in_level, first, next) =
        (array(kernel_array), array(level_array), call("1"), call("d"));
    let text = format!(
        ".version 8.8\n.target sm_80\n.address_size 64
         .func descend(.param .b64 out, .param .b32 depth) {{
             .reg .b64 a, p; .reg .b32 t, d; .reg .pred is_last;
             ld.param.u64 p, [out]; ld.param.u32 d, [depth]; mov.u32 t, %tid.x; {in_level}
             st.volatile.u32 [p+4], t; st.volatile.u32 [p], d; membar.sys;
             setp.gt.u32 is_last, d, 3000; @is_last ret;
             add.u32 d, d, 1; {next} st.volatile.u32 [p+8], d; ret;
         }}
         .visible .entry k(.param .u64 out) {{
             .reg .b64 a, p; .reg .b32 t;
             ld.param.u64 p, [out]; mov.u32 t, %tid.x; {in_kernel}
             st.volatile.u32 [p+4], t; {first} ret;
         }}"
    );
    CString::new(text).unwrap()
}

fn assert_overflows_after(depth: u32, limit: u32, [kernel_array, level_array]: [u32; 2]) {
    let launch = || {
        let (mut script, text) = (Script::ready(), recursion(kernel_array, level_array));
        script.set("text", text.as_ptr() as u64);
        script.run(&format!(
            r#"cuCtxSetLimit 0 {limit}
            cuModuleLoadData &m text
            cuModuleGetFunction &k m "k"
            cuMemAllocHost_v2 &out 16
            cuMemsetD32_v2 out 0 4
            cuLaunchKernel k 1 1 1 1 1 1 0 0 [&out] 0"#
        ));
        assert_eq!(script.call("cuCtxSynchronize"), [700]);
        // SAFETY: it is pinned memory, and the kernel has ended.
        assert_eq!(unsafe { *(script.value("out") as *const u32) }, depth);
    };
    if let Some(child) = isolated(Settings { arch: 90, ..assembling() }, launch) {
        assert_eq!(child.kinds(), ["stack-overflow"]);
    }
}

#[test]
fn frames_may_fill_the_stack_to_its_last_byte() {
    assert_overflows_after(32, 1024, [0, 0]);
}

#[test]
fn a_limit_is_rounded_up() {
    assert_overflows_after(94, 3000, [0, 0]);
}

#[test]
fn a_higher_limit_holds_more_arrays() {
    assert_overflows_after(17, 4096, [0, 200]);
}

#[test]
fn the_kernels_own_frame_counts() {
    assert_overflows_after(2, 1024, [512, 200]);
}

#[test]
fn the_limit_grows_only_as_far_as_the_kernels_own_frame() {
    assert_overflows_after(0, 1024, [2000, 200]);
}
