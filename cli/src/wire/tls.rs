//! TLS between a node and the server. The node knows the server by its certificate's fingerprint,
//! so neither names, dates nor an authority come into it.

use std::sync::Arc;

use anyhow::Result;
use sha2::{Digest as _, Sha256};
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub type Digest = [u8; 32];

/// The name in the certificate, which nobody checks.
pub const SERVER_NAME: &str = "rota";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub public: Vec<u8>,
    pub private: Vec<u8>,
}

#[derive(Debug)]
struct Pinned {
    fingerprint: Digest,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn digest(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

impl Certificate {
    pub fn generate() -> Result<Certificate> {
        // Each command from a node costs one signature, and this curve's are the quickest.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let signed = rcgen::CertificateParams::new([SERVER_NAME.into()])?.self_signed(&key)?;
        Ok(Certificate { public: signed.der().to_vec(), private: key.serialize_der() })
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let key = PrivatePkcs8KeyDer::from(self.private.clone());
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(VERSIONS)?
            .with_no_client_auth()
            .with_single_cert(vec![self.public.clone().into()], key.into())?;
        Ok(Arc::new(config).into())
    }
}

/// TLS 1.2 is built in for webhooks alone.
const VERSIONS: &[&tokio_rustls::rustls::SupportedProtocolVersion] =
    &[&tokio_rustls::rustls::version::TLS13];

pub fn connector(fingerprint: Digest) -> Result<TlsConnector> {
    let algorithms = provider().signature_verification_algorithms;
    let config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(VERSIONS)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned { fingerprint, algorithms }))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is small and builds anywhere"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub fn is_wrong_certificate(error: &std::io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(Error::InvalidCertificate(_))
    )
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if digest(certificate) != self.fingerprint {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
