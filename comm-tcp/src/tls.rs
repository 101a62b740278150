//! Mutual TLS. As in Dask, a peer is known by its authority's signature, not by a host name.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use futures_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use futures_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use futures_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use futures_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
};
use futures_rustls::{TlsAcceptor, TlsConnector};
use overhand_comm::handshake::{ChannelBinding, Side};
use overhand_comm::{Error, Result, Stream};
use overhand_rt::TcpStream;

/// A process's certificate and key, and the authorities that it trusts.
#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    /// Reads three PEM files. The certificate and the key may be in the same one.
    pub fn from_files(ca_file: &Path, cert_file: &Path, key_file: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(ca_file)? {
            roots.add(authority).map_err(unusable(ca_file))?;
        }
        let (roots, chain) = (Arc::new(roots), certificates(cert_file)?);
        let key = PrivateKeyDer::from_pem_file(key_file).map_err(|error| {
            unusable(key_file)(format!(
                "no private key can be read ({error}); name one with --tls-key"
            ))
        })?;
        #[allow(
            deprecated,
            reason = "the other provider is a large C build, for post-quantum key exchange"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let clients = clients.build().map_err(unusable(ca_file))?;
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config
                    .with_client_cert_verifier(clients)
                    .with_single_cert(chain.clone(), key.clone_key())
            })
            .map_err(unusable(key_file))?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                let servers = Arc::new(SignedByAuthority { roots, algorithms });
                let config = config.dangerous().with_custom_certificate_verifier(servers);
                config.with_client_auth_cert(chain, key)
            })
            .map_err(unusable(key_file))?;
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    /// Runs TLS's handshake. Dropping the future drops the socket.
    pub async fn secure(&self, socket: TcpStream, side: Side) -> Result<Box<dyn Stream>> {
        Ok(self.secure_and_bind(socket, side).await?.0)
    }

    /// Like [`secure`](Self::secure), and also gives the session's channel binding (RFC 9266).
    #[doc(hidden)]
    pub async fn secure_and_bind(
        &self,
        socket: TcpStream,
        side: Side,
    ) -> Result<(Box<dyn Stream>, ChannelBinding)> {
        match side {
            Side::Listener => {
                let stream = self.acceptor.accept(socket).await.map_err(failed)?;
                let binding = channel_binding(stream.get_ref().1)?;
                Ok((Box::new(stream), binding))
            }
            Side::Connector => {
                let peer = ServerName::from(socket.ends().map_err(failed)?.1.ip());
                let stream = self.connector.connect(peer, socket).await.map_err(failed)?;
                let binding = channel_binding(stream.get_ref().1)?;
                Ok((Box::new(stream), binding))
            }
        }
    }
}

fn channel_binding<Data>(session: &rustls::ConnectionCommon<Data>) -> Result<ChannelBinding> {
    session
        .export_keying_material(ChannelBinding::default(), b"EXPORTER-Channel-Binding", Some(&[]))
        .map_err(|error| Error::Refused(format!("TLS failed: {error}")))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unusable(path))?;
    if found.is_empty() {
        return Err(unusable(path)("it holds no PEM certificate"));
    }
    Ok(found)
}

fn unusable<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::Config(format!("{} is unusable for TLS: {cause}", path.display()))
}

fn failed(error: io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => Error::Refused(
            "one side speaks TLS and the other does not; use tls:// on both".to_owned(),
        ),
        Some(cause) => Error::Refused(format!("TLS failed: {cause}")),
        None => Error::Unreachable(format!("the TLS handshake broke off: {error}")),
    }
}

/// Accepts any server that an authority has signed: workers come and go under any address.
#[derive(Debug)]
struct SignedByAuthority {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for SignedByAuthority {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(certificate)?,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
