//! Reads a record's headers as bytes.
//!
//! `rdkafka`'s own reader panics on a name that is not UTF-8. Any producer can write one, and the router would then die
//! on that record at every start.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

/// Each name with its value, which may be null.
pub(super) fn of<'a>(record: &'a BorrowedMessage<'_>) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    let mut list = ptr::null_mut();
    // SAFETY: the pointer is that of a live record, which owns the list.
    let has_list = unsafe { rd_kafka_message_headers(record.ptr(), &mut list) } == NO_ERROR;
    (0..).map_while(move |index| {
        let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the list lives, unchanged, as long as the record is borrowed. On success `name` ends in a NUL, and
        // `value` is null or points to `len` bytes. Both belong to the list.
        unsafe {
            (has_list && rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut len) == NO_ERROR).then(|| {
                (CStr::from_ptr(name).to_bytes(), (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), len)))
            })
        }
    })
}
