//! What the emulated device says of itself, and what it refuses to load.

mod support;

use gpusan_core::protocol::Settings;
use support::{Script, isolated};

/// Starts the driver in a process of its own, with this list of visible devices.
fn assert_starts_with_code(listed: &str, code: u64) {
    let start = || {
        // SAFETY: no other thread of this process reads the environment.
        unsafe { std::env::set_var("CUDA_VISIBLE_DEVICES", listed) };
        assert_eq!(Script::new(gpusan_runtime::entry_point).call("cuInit 0"), [code]);
    };
    if let Some(child) = isolated(Settings::default(), start) {
        assert_eq!(child.kinds(), [""; 0]);
    }
}

#[test]
fn an_empty_list_of_visible_devices_hides_the_device() {
    assert_starts_with_code("", 100);
}

#[test]
fn a_list_that_starts_with_no_device_hides_the_device() {
    assert_starts_with_code("-1,0", 100);
}

#[test]
fn the_device_stands_for_any_card_that_is_listed() {
    assert_starts_with_code("2,3", 0);
}

#[test]
fn a_multiprocessor_of_sm_101_holds_24_blocks() {
    let ask = || assert_eq!(Script::ready().call("cuDeviceGetAttribute ? 106 0"), [0, 24]);
    if let Some(child) = isolated(Settings { arch: 101, ..Settings::default() }, ask) {
        assert_eq!(child.kinds(), [""; 0]);
    }
}

#[test]
fn ptx_for_a_newer_architecture_is_unchecked() {
    let load = || {
        let line = r#"cuModuleLoadData &newer ".version~8.0~.target~sm_90~.address_size~64""#;
        assert_eq!(Script::ready().call(line), [218]);
    };
    if let Some(child) = isolated(Settings { arch: 80, ..Settings::default() }, load) {
        assert_eq!(child.kinds(), ["unchecked"]);
    }
}
