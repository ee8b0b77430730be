//! What lies between a socket's bytes and HTTP's: a PROXY preamble, TLS, or nothing.
//!
//! Like HTTP here, it has no socket. So TLS connections wait, batch and time out just as plain ones do.

use std::io::{Read, Write};
use std::net::IpAddr;
use std::sync::Arc;

use onehop_model::UnixMillis;
use rustls::{HandshakeKind, ServerConfig, ServerConnection};

use super::preamble::{self, Preamble};
use crate::{Event, Flow, Responder, Session};

pub(super) struct Channel {
    session: Session,
    /// What has arrived of the preamble, until that is whole. Boxed, since most connections have none.
    #[expect(clippy::box_collection)]
    preamble: Option<Box<Vec<u8>>>,
    tls: Option<Box<ServerConnection>>,
}

/// A worker's room for the requests and answers inside TLS.
#[derive(Default)]
pub(super) struct Plaintext {
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Channel {
    #[inline]
    pub(super) fn new(peer: IpAddr, has_preamble: bool) -> Self {
        Self { session: Session::new(peer), preamble: has_preamble.then(Box::default), tls: None }
    }

    pub(super) fn start_tls(&mut self, config: &Arc<ServerConfig>) -> Result<(), rustls::Error> {
        // The state machine bounds its own output.
        self.tls.insert(ServerConnection::new(config.clone())?.into()).set_buffer_limit(None);
        Ok(())
    }

    /// Whether the last call answered a request.
    pub(super) fn progressed(&self) -> bool {
        self.session.progressed()
    }

    /// Takes the socket's next `input`, and appends what is to be sent to `out`.
    #[inline]
    pub(super) fn respond(
        &mut self,
        responder: &mut Responder,
        plaintext: &mut Plaintext,
        input: &[u8],
        now: UnixMillis,
        out: &mut Vec<u8>,
    ) -> Flow {
        if self.preamble.is_none() && self.tls.is_none() {
            return responder.respond(&mut self.session, input, now, out);
        }
        self.unwrap_and_respond(responder, plaintext, input, now, out)
    }

    #[inline(never)]
    fn unwrap_and_respond(
        &mut self,
        responder: &mut Responder,
        plaintext: &mut Plaintext,
        input: &[u8],
        now: UnixMillis,
        out: &mut Vec<u8>,
    ) -> Flow {
        if let Some(mut held) = self.preamble.take() {
            held.extend_from_slice(input);
            return match preamble::read(&held) {
                Preamble::Partial => {
                    self.preamble = Some(held);
                    Flow::MidHead
                }
                Preamble::Invalid => {
                    responder.counters().note(Event::BadPreamble);
                    Flow::Close
                }
                Preamble::Whole { bytes, visitor } => {
                    if let Some(visitor) = visitor {
                        self.session = Session::new(visitor);
                    }
                    self.respond(responder, plaintext, &held[bytes..], now, out)
                }
            };
        }
        let (session, Some(tls)) = (&mut self.session, &mut self.tls) else { return Flow::Close };
        let was_handshaking = tls.is_handshaking();
        let decrypted = decrypt(tls, input, &mut plaintext.input);
        match (was_handshaking, decrypted, tls.handshake_kind()) {
            (true, None, _) => responder.counters().note(Event::FailedHandshake),
            _ if !was_handshaking || tls.is_handshaking() => {}
            (_, _, Some(HandshakeKind::Resumed)) => responder.counters().note(Event::ResumedHandshake),
            _ => responder.counters().note(Event::FullHandshake),
        }
        let flow = match decrypted {
            // The alert is on its way.
            None => Flow::Linger,
            // Any protocol but HTTP is a certificate authority's, which wants only the handshake.
            Some(_)
                if !tls.is_handshaking()
                    && tls.alpn_protocol().is_some_and(|name| !name.starts_with(b"http/")) =>
            {
                Flow::Linger
            }
            Some(has_closed) => {
                let flow = if plaintext.input.is_empty() && !input.is_empty() {
                    session.stall()
                } else {
                    plaintext.output.clear();
                    let flow = responder.respond(session, &plaintext.input, now, &mut plaintext.output);
                    if tls.writer().write_all(&plaintext.output).is_ok() { flow } else { Flow::Close }
                };
                if has_closed && matches!(flow, Flow::Idle | Flow::MidHead) { Flow::Close } else { flow }
            }
        };
        if decrypted.is_some() && matches!(flow, Flow::Close | Flow::Linger) {
            tls.send_close_notify();
        }
        while tls.wants_write() && tls.write_tls(out).is_ok() {}
        flow
    }
}

/// Returns whether the client has said that it sends no more, or `None` if it has broken the protocol.
fn decrypt(tls: &mut ServerConnection, mut input: &[u8], plain: &mut Vec<u8>) -> Option<bool> {
    plain.clear();
    loop {
        if !input.is_empty() {
            tls.read_tls(&mut input).ok()?;
        }
        let (state, start) = (tls.process_new_packets().ok()?, plain.len());
        plain.resize(start + state.plaintext_bytes_to_read(), 0);
        tls.reader().read_exact(&mut plain[start..]).ok()?;
        if input.is_empty() || state.peer_has_closed() {
            return Some(state.peer_has_closed());
        }
    }
}
