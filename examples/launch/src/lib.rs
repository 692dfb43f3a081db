//! Both tests get the right counts, but in one of them the C++ code forgets a `cudaFree`.

unsafe extern "C" {
    fn histogram(result: &mut [u32; 256], text: *const u8, length: usize, tidy: bool) -> u32;
}

pub fn count_bytes(text: &[u8], tidy: bool) -> [u32; 256] {
    let mut counts = [0; 256];
    // SAFETY: the text has this length.
    assert_eq!(unsafe { histogram(&mut counts, text.as_ptr(), text.len(), tidy) }, 0);
    counts
}

#[test]
fn buggy() {
    assert_eq!(count_bytes(b"banana", false)[b'a' as usize], 3);
}

#[test]
fn fixed() {
    assert_eq!(count_bytes(b"banana", true)[b'a' as usize], 3);
}
