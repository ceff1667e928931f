//! One connection's TLS. It uses rustls's unbuffered interface, so between two records it holds no buffer.

use std::mem;
use std::sync::Arc;

use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic};
use rustls::{ContentType, ServerConfig};

use super::fault::Fault;
use super::handshakes::Stage;
use super::tunnel::Unusable;

const MAX_RECORD_BYTES: usize = 16 * 1024;
/// Enough for every cipher suite's header, nonce and tag.
const RECORD_OVERHEAD_BYTES: usize = 32;
/// The largest handshake message, and a record that has not ended.
const MAX_INCOMPLETE_BYTES: usize = 64 * 1024 + 2 * MAX_RECORD_BYTES;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    NotBegun,
    Open,
    Closed,
    Failed,
}

pub(super) struct Session {
    connection: UnbufferedServerConnection,
    input: Input,
    stage: Stage,
    is_identified: bool,
    /// The start of a record or of a handshake message. rustls keeps offsets into it, so every call must be given it.
    incomplete: Vec<u8>,
    /// Records that rustls made in answer to input.
    answers: Vec<u8>,
}

impl Session {
    pub fn new(config: Arc<ServerConfig>) -> Self {
        Self {
            connection: UnbufferedServerConnection::new(config).expect("the fragment size is the default"),
            input: Input::NotBegun,
            stage: Stage::Greeting,
            is_identified: false,
            incomplete: Vec::new(),
            answers: Vec::new(),
        }
    }

    pub fn handshake_stage(&self) -> Option<Stage> {
        self.connection.is_handshaking().then_some(self.stage)
    }

    /// The common name in the client's certificate, once: when the handshake has proved that it is the client's.
    pub fn take_common_name(&mut self) -> Option<Vec<u8>> {
        use x509_cert::der::{Decode, oid::db::rfc4519::COMMON_NAME};
        if self.connection.is_handshaking() || std::mem::replace(&mut self.is_identified, true) {
            return None;
        }
        let certificate = x509_cert::Certificate::from_der(self.connection.peer_certificates()?.first()?).ok()?;
        let attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|name| name.0.iter());
        let mut names = attributes.filter(|attribute| attribute.oid == COMMON_NAME);
        // With two names, nobody knows which is meant.
        names.next().filter(|_| names.next().is_none()).map(|name| name.value.value().to_vec())
    }

    pub fn has_input_ended(&self) -> bool {
        matches!(self.input, Input::Closed | Input::Failed)
    }

    pub fn has_output(&self) -> bool {
        !self.answers.is_empty()
    }

    /// Appends to `plaintext`. `records` is space to decrypt in.
    pub fn read(&mut self, wire: &[u8], records: &mut Vec<u8>, plaintext: &mut Vec<u8>) -> Result<(), Fault> {
        let outcome = self.decrypt(wire, records, plaintext);
        if outcome.is_err() {
            self.input = Input::Failed;
            self.take_alert();
        }
        outcome
    }

    /// Appends the answers, `plaintext` as records and, if it `is_last`, a close_notify.
    pub fn write(&mut self, plaintext: &[u8], is_last: bool, wire: &mut Vec<u8>) -> Result<(), Unusable> {
        let mut is_written = plaintext.is_empty();
        if self.input != Input::Failed && (is_last || !is_written) {
            let mut incomplete = mem::take(&mut self.incomplete);
            let used = self.advance(&mut incomplete, &mut Vec::new(), |mut traffic, answers| {
                wire.append(answers);
                is_written = seal(plaintext.len(), wire, |room| traffic.encrypt(plaintext, room)).is_ok();
                if is_written && is_last {
                    let _ = seal(0, wire, |room| traffic.queue_close_notify(room));
                }
            });
            incomplete.drain(..used.map_err(|_| Unusable)?);
            self.incomplete = incomplete;
        }
        wire.extend_from_slice(&mem::take(&mut self.answers));
        if is_written { Ok(()) } else { Err(Unusable) }
    }

    fn decrypt(&mut self, wire: &[u8], records: &mut Vec<u8>, plaintext: &mut Vec<u8>) -> Result<(), Fault> {
        if self.input == Input::NotBegun {
            if wire.first().is_some_and(|&first| ContentType::from(first) != ContentType::Handshake) {
                return Err(Fault::NotTls);
            }
            self.input = Input::Open;
        }
        records.clear();
        records.extend_from_slice(&mem::take(&mut self.incomplete));
        records.extend_from_slice(wire);
        let used = self.advance(records, plaintext, |_, _| {})?;
        match &records[used..] {
            _ if self.input == Input::Closed => {}
            rest if rest.len() > MAX_INCOMPLETE_BYTES => return Err(Fault::HandshakeTooLarge),
            rest => self.incomplete = rest.to_vec(),
        }
        Ok(())
    }

    /// Runs rustls until it needs more input, lets `write` encrypt if that is possible, and returns the bytes used.
    fn advance(
        &mut self,
        records: &mut [u8],
        plaintext: &mut Vec<u8>,
        write: impl FnOnce(WriteTraffic<'_, ServerConnectionData>, &mut Vec<u8>),
    ) -> Result<usize, rustls::Error> {
        let mut used = 0;
        loop {
            let UnbufferedStatus { discard, state } = self.connection.process_tls_records(&mut records[used..]);
            used += discard;
            match state? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        used += record.discard;
                        plaintext.extend_from_slice(record.payload);
                    }
                }
                ConnectionState::EncodeTlsData(data) => {
                    encode(data, &mut self.answers);
                    self.stage = Stage::Answered;
                }
                ConnectionState::TransmitTlsData(data) => data.done(),
                ConnectionState::PeerClosed => self.input = Input::Closed,
                ConnectionState::WriteTraffic(traffic) => {
                    write(traffic, &mut self.answers);
                    return Ok(used);
                }
                _ => return Ok(used),
            }
        }
    }

    /// rustls hands out what it has queued before it looks at any input.
    fn take_alert(&mut self) {
        while self.connection.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(data)) = self.connection.process_tls_records(&mut []).state
        {
            encode(data, &mut self.answers);
        }
    }
}

fn encode(mut data: EncodeTlsData<'_, ServerConnectionData>, out: &mut Vec<u8>) {
    if let Err(EncodeError::InsufficientSize(size)) = data.encode(&mut []) {
        let start = out.len();
        out.resize(start + size.required_size, 0);
        let written = data.encode(&mut out[start..]).unwrap_or(0);
        out.truncate(start + written);
    }
}

/// Appends what `encrypt` writes. It may need more room than the plaintext suggests, for a key update.
fn seal(
    plaintext_bytes: usize,
    wire: &mut Vec<u8>,
    mut encrypt: impl FnMut(&mut [u8]) -> Result<usize, EncryptError>,
) -> Result<(), EncryptError> {
    let start = wire.len();
    wire.resize(start + plaintext_bytes + (plaintext_bytes / MAX_RECORD_BYTES + 1) * RECORD_OVERHEAD_BYTES, 0);
    let mut written = encrypt(&mut wire[start..]);
    while let Err(EncryptError::InsufficientSize(size)) = written {
        wire.resize(start + size.required_size, 0);
        written = encrypt(&mut wire[start..]);
    }
    wire.truncate(start + written.as_ref().map_or(0, |bytes| *bytes));
    written.map(drop)
}
