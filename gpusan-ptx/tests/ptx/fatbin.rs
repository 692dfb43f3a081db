//! The images come from NVIDIA's `fatbinary`, given three empty kernels for sm_75, sm_80 and sm_90a.

use gpusan_ptx::Architecture;
use gpusan_ptx::fatbin::{CodeImage, EntryKind, ImageError, image_at};

pub const WITH_PTX: [&[u8]; 3] = [
    include_bytes!("images/plain.fatbin"),
    include_bytes!("images/zstd.fatbin"),
    include_bytes!("images/lz4.fatbin"),
];
const CUBIN_ONLY: &[u8] = include_bytes!("images/cubin.fatbin");

#[test]
fn the_newest_ptx_that_the_device_runs_is_chosen() {
    for bytes in WITH_PTX {
        for (device, chosen) in [(70, 75), (75, 75), (86, 80), (90, 90), (100, 80)] {
            let ptx = CodeImage::read(bytes).unwrap().ptx_for(device).unwrap().unwrap();
            assert_eq!(gpusan_ptx::parse(&ptx.text).unwrap().architecture().number, chosen);
        }
    }
    assert_eq!(CodeImage::read(CUBIN_ONLY).unwrap().ptx_for(80), Ok(None));
}

/// A fatbin of entries such as `compute_90a` and `sm_80`, each of which holds its own name.
fn fatbin(names: &str) -> Vec<u8> {
    let mut entries = Vec::new();
    for name in names.split(' ') {
        let (mut entry, own) = (vec![0; 64], Architecture::named(name).unwrap());
        entry[0] = if name.starts_with("sm_") { 2 } else { 1 };
        (entry[4], entry[8], entry[28]) = (64, name.len() as u8, own.number as u8);
        entry[42] = [0, 0x20, 0x10][own.portability as usize];
        entries.extend(entry.into_iter().chain(name.bytes()));
    }
    [&CUBIN_ONLY[..8], &entries.len().to_le_bytes(), &entries].concat()
}

#[test]
fn the_ptx_is_that_of_the_code_that_a_card_would_run() {
    for (names, device, chosen) in [
        ("compute_90 compute_90a", 90, "compute_90a"),
        ("compute_90a compute_90", 90, "compute_90a"),
        ("compute_90 compute_90a", 100, "compute_90"),
        ("sm_90 compute_90 compute_90a", 90, "compute_90"),
        ("sm_80 compute_80 compute_86", 89, "compute_80"),
        ("sm_80 compute_80 compute_86", 90, "compute_86"),
        ("compute_100 compute_100f compute_100a", 103, "compute_100f"),
        ("compute_100 compute_100f", 120, "compute_100"),
    ] {
        let bytes = fatbin(names);
        let ptx = CodeImage::read(&bytes).unwrap().ptx_for(device).unwrap().unwrap();
        assert_eq!(ptx.text, chosen, "{names} on sm_{device}");
    }
}

#[test]
fn an_image_tells_its_own_length() {
    let CodeImage::Fatbin(entries) = CodeImage::read(CUBIN_ONLY).unwrap() else {
        panic!("no fatbin")
    };
    assert_eq!((entries[0].kind, entries[0].architecture.number), (EntryKind::Cubin, 80));
    let cubin = entries[0].contents().unwrap();
    assert!(matches!(CodeImage::read(&cubin), Ok(CodeImage::Cubin(_))));
    let wrapper = [0x1_4662_43b1, CUBIN_ONLY.as_ptr().expose_provenance(), 0];
    let cases = [
        (cubin.as_ptr(), &*cubin),
        (CUBIN_ONLY.as_ptr(), CUBIN_ONLY),
        (wrapper.as_ptr().cast(), CUBIN_ONLY),
        (c"P".as_ptr().cast(), b"P"),
    ];
    for (start, expected) in cases {
        // SAFETY: each is a whole image.
        assert_eq!(unsafe { image_at(start) }, Ok(expected));
    }
}

#[test]
fn wrong_lengths_are_refused() {
    for bytes in WITH_PTX {
        assert_eq!(CodeImage::read(&bytes[..bytes.len() - 1]).unwrap_err(), ImageError::Truncated);
    }
    for bytes in &WITH_PTX[1..] {
        let mut huge = bytes.to_vec();
        huge[16 + 56 + 5] = 1;
        assert_eq!(CodeImage::read(&huge).unwrap().ptx_for(75), Err(ImageError::TooLarge));
    }
}
