//! Libraries, links, other devices, and a `ptxas` that is missing or too old.

use std::ffi::CString;

use gpusan_core::Severity::{self, Error, Warning};
use gpusan_core::fault::{Fault, Gap};
use gpusan_core::policy::severity;
use gpusan_core::protocol::{Event, Settings};

use crate::support::{Script, assembling, isolated};

/// Sets `text` to a module, and `size` to its length.
fn give(script: &mut Script, target: &str, code: &str) {
    let text = CString::new(format!(".version 8.8\n.target {target}\n.address_size 64\n{code}\n"));
    let text = text.unwrap().into_bytes_with_nul().leak();
    script.set("text", text.as_ptr() as u64);
    script.set("size", text.len() as u64);
}

fn assert_gives(settings: Settings, expected: &[(&str, Severity)], body: impl FnOnce(&mut Script)) {
    if let Some(child) = isolated(settings, || body(&mut Script::ready())) {
        let kinds =
            child.kinds().into_iter().zip(child.observations().map(|it| severity(&it.fault)));
        assert_eq!(Vec::from_iter(kinds), expected);
    }
}

const LOAD: &str = "cuModuleLoadData &m text";
const ADD: &str = r#"cuLinkAddData_v2 link 1 text size "part" 0 0 0"#;
const TOO_NEW: &str = ".entry k() { cp.async.wait_all; }";

#[test]
fn a_librarys_errors_show_when_a_kernel_is_asked_for() {
    assert_gives(assembling(), &[("api-error", Error)], |script| {
        give(script, "sm_75", TOO_NEW);
        script.run("cuLibraryLoadData &library text 0 0 0 0 0 0");
        assert_eq!(script.call(r#"cuLibraryGetKernel &k library "k""#), [218]);
    });
}

#[test]
fn a_link_refuses_a_bad_input_and_what_nothing_defines() {
    assert_gives(assembling(), &[("api-error", Error), ("api-error", Warning)], |script| {
        script.run("cuLinkCreate_v2 0 0 0 &link");
        give(script, "sm_75", TOO_NEW);
        assert_eq!(script.call(ADD), [218]);
        give(script, "sm_75", ".extern .func far();\n.visible .entry k() { call far; }");
        script.run(ADD);
        assert_eq!(script.call("cuLinkComplete link &cubin 0"), [999]);
    });
}

#[test]
fn a_linked_kernel_needs_its_callees_registers() {
    assert_gives(assembling(), &[("api-error", Error)], |script| {
        let each = |line: fn(u32) -> String| String::from_iter((0..100).map(line));
        let loads = each(|n| format!("ld.volatile.u32 v{n}, [p];"));
        let stores = each(|n| format!("st.volatile.u32 [p], v{n};"));
        script.run("cuLinkCreate_v2 0 0 0 &link");
        for code in [
            ".extern .func far();\n.visible .entry k() { call far; }".to_owned(),
            format!(
                ".global .u32 p;\n.visible .func far() {{ .reg .b32 v<100>; {loads} {stores} ret; }}"
            ),
        ] {
            give(script, "sm_80", &code);
            script.run(ADD);
        }
        script.run("cuLinkComplete link &cubin 0\ncuModuleLoadData &m cubin");
        script.run(r#"cuModuleGetFunction &k m "k""#);
        assert_eq!(script.call("cuLaunchKernel k 1 1 1 1024 1 1 0 0 0 0"), [701]);
        script.run("cuLaunchKernel k 1 1 1 1 1 1 0 0 0 0");
    });
}

#[test]
fn specific_code_loads_only_on_its_own_devices() {
    assert_gives(Settings { arch: 103, ..assembling() }, &[("api-error", Error)], |script| {
        for (target, code) in [("sm_100", 0), ("sm_100f", 0), ("sm_103a", 0), ("sm_100a", 218)] {
            give(script, target, ".entry k() { ret; }");
            assert_eq!(script.call(LOAD), [code], "{target}");
        }
    });
}

#[test]
fn a_large_module_does_not_load_if_an_unused_kernel_has_too_much_shared_memory() {
    assert_gives(assembling(), &[("api-error", Error)], |script| {
        let others = String::from_iter((0..2000).map(|n| format!(".entry k{n}() {{ ret; }}\n")));
        for (bytes, code) in [(49152, 0), (49156, 218)] {
            let body =
                format!(".shared .align 4 .b8 tile[{bytes}]; st.volatile.shared.u32 [tile], 1;");
            give(script, "sm_80", &format!("{others}.entry unused() {{ {body} }}"));
            assert_eq!(script.call(LOAD), [code]);
        }
    });
}

#[test]
fn ptx_that_is_newer_than_ptxas_runs_with_a_warning() {
    assert_gives(assembling(), &[("unchecked", Warning)], |script| {
        script.run(
            r#"cuModuleLoadData &m ".version~9.9~.target~sm_80~.address_size~64~.entry~k(){ret;}"
            cuModuleGetFunction &k m "k"
            cuLaunchKernel k 1 1 1 1 1 1 0 0 0 0"#,
        );
    });
}

#[test]
fn it_is_said_once_that_there_is_no_ptxas() {
    let load_again = || Script::ready().run("cuModuleLoadData &again ptx");
    if let Some(child) = isolated(Settings::default(), load_again) {
        let gap = Fault::Unchecked(Gap::NotAssembled { complaint: None });
        let is_said = |event: &&Event| matches!(event, Event::Observed(seen) if seen.fault == gap);
        assert_eq!(child.events.iter().filter(is_said).count(), 1);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_hosts_float_mode_stays_the_hosts() {
    /// Flushes denormals, rounds down, and traps on every exception.
    const MODE: u32 = 0xa040;
    assert_gives(Settings::default(), &[], |script| {
        let code = ".entry k(.param .u64 out) {
            .reg .b64 p; .reg .f32 x, y;
            ld.param.u64 p, [out]; ld.v2.f32 {x, y}, [p];
            mul.f32 x, x, 0.5; div.rn.f32 y, y, 3.0; st.v2.f32 [p], {x, y}; }";
        give(script, "sm_80", code);
        script.run("cuMemAlloc_v2 &out 8\ncuMemcpyHtoD_v2 out [4194304:1065353216] 8");
        let mut after = 0u32;
        // SAFETY: the test computes on no floats itself, and has its process to itself.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &MODE) };
        script.run(LOAD);
        script.run("cuModuleGetFunction &k m \"k\"\ncuLaunchKernel k 1 1 1 1 1 1 0 0 [&out] 0");
        let halved_and_third = script.call("cuMemcpyDtoH_v2 ? out 8");
        // SAFETY: it stores four bytes there, and then brings the default mode back.
        unsafe {
            std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut after, in(reg) &0x1f80)
        };
        assert_eq!((halved_and_third, after), (vec![0, 0x3eaa_aaab_0020_0000], MODE));
        script.run("cuMemFree_v2 out");
    });
}
