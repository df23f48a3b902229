//! TLS for the server and the client, from PEM texts.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::Error;

/// A certificate chain and its key.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs no large C build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found
        .ok_or(Error::Setting("the certificate's file holds no certificate in PEM form".to_owned()))
}

fn failed(error: rustls::Error) -> Error {
    Error::Setting(format!("cannot set up TLS: {error}"))
}

impl Identity {
    fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes());
        key.map_err(|_| {
            Error::Setting("the key's file holds no unencrypted private key in PEM form".to_owned())
        })
    }

    pub fn for_server(&self) -> Result<Arc<ServerConfig>, Error> {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(failed)?.with_no_client_auth();
        builder
            .with_single_cert(certificates(&self.certificate)?, self.private_key()?)
            .map(Arc::new)
            .map_err(failed)
    }
}

/// Whom a client trusts.
pub enum Trust<'a> {
    Nobody,
    System,
    Only(&'a str),
}

pub fn for_client(trust: Trust, identity: Option<&Identity>) -> Result<ClientConfig, Error> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let (builder, mut roots) = (builder.map_err(failed)?, RootCertStore::empty());
    let builder = match trust {
        Trust::System => builder.with_platform_verifier().map_err(failed)?,
        Trust::Nobody => builder.with_root_certificates(roots),
        Trust::Only(pem) => {
            certificates(pem)?.into_iter().try_for_each(|it| roots.add(it)).map_err(failed)?;
            builder.with_root_certificates(roots)
        }
    };
    match identity {
        Some(own) => builder
            .with_client_auth_cert(certificates(&own.certificate)?, own.private_key()?)
            .map_err(failed),
        None => Ok(builder.with_no_client_auth()),
    }
}
