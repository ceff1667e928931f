//! Bodies that carry their number, and that show any damage.

pub fn body(number: usize, bytes: usize) -> Vec<u8> {
    let mut body = (number as u64).to_be_bytes().repeat(bytes.div_ceil(8));
    body.truncate(bytes);
    body
}

#[track_caller]
pub fn number(received: &[u8], bytes: usize) -> usize {
    let number = u64::from_be_bytes(*received.first_chunk().expect("a body is too short")) as usize;
    assert!(received == body(number, bytes), "the body of message {number} is corrupt");
    number
}
