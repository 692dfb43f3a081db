//! The images come from NVIDIA's `fatbinary`, given three empty kernels for sm_75, sm_80 and sm_90a.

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
            let text = CodeImage::read(bytes).unwrap().ptx_for(device).unwrap().unwrap();
            assert_eq!(gpusan_ptx::parse(&text).unwrap().architecture(), Some(chosen));
        }
    }
    assert_eq!(CodeImage::read(CUBIN_ONLY).unwrap().ptx_for(80), Ok(None));
}

#[test]
fn an_image_tells_its_own_length() {
    let CodeImage::Fatbin(entries) = CodeImage::read(CUBIN_ONLY).unwrap() else {
        panic!("no fatbin")
    };
    assert_eq!((entries[0].kind, entries[0].architecture), (EntryKind::Cubin, 80));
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
