//! Certificates and keys, read and checked once for every client library.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, Signer};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Checker;
use crate::secret::Secret;

/// TLS towards a server. An empty table turns it on with the system's authorities.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientTlsConfig {
    /// A PEM file of the authorities to trust.
    pub ca: Option<PathBuf>,
    /// A PEM file with the client certificate, for mutual TLS.
    pub cert: Option<PathBuf>,
    /// A PEM file with that certificate's key.
    pub key: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClientTls {
    pub ca_pem: Option<String>,
    pub identity: Option<Identity>,
}

/// A certificate chain and its key.
#[derive(Debug, Clone, PartialEq)]
pub struct Identity {
    pub cert_pem: String,
    pub key_pem: Secret,
}

impl ClientTlsConfig {
    pub fn check(&self, section: &str, checker: &mut Checker) -> ClientTls {
        let setting = format!("{section}.tls");
        let ca_pem = self.ca.as_ref().and_then(|path| checker.file(&format!("{setting}.ca"), path));
        if let Some(Err(cause)) = ca_pem.as_deref().map(certificates) {
            checker.fault(&format!("{setting}.ca"), cause);
        }
        checker.require(
            self.cert.is_some() == self.key.is_some(),
            &setting,
            "give both `cert` and `key`, or neither",
        );
        let identity = self
            .cert
            .as_ref()
            .zip(self.key.as_ref())
            .and_then(|(cert, key)| Identity::read(&setting, cert, key, checker));
        ClientTls { ca_pem, identity }
    }
}

impl ClientTls {
    pub fn roots(&self) -> anyhow::Result<rustls::RootCertStore> {
        let authorities = match &self.ca_pem {
            Some(pem) => certificates(pem).map_err(anyhow::Error::msg)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        Ok(roots)
    }

    pub fn rustls_config(&self) -> anyhow::Result<rustls::ClientConfig> {
        let builder = rustls::ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?);
        Ok(match &self.identity {
            Some(identity) => {
                builder.with_client_cert_resolver(identity.resolver().map_err(anyhow::Error::msg)?)
            }
            None => builder.with_no_client_auth(),
        })
    }
}

impl Identity {
    pub fn read(setting: &str, cert: &Path, key: &Path, checker: &mut Checker) -> Option<Self> {
        let cert_pem = checker.file(&format!("{setting}.cert"), cert);
        let key_pem = checker.file(&format!("{setting}.key"), key);
        let identity = Self { cert_pem: cert_pem?, key_pem: Secret::new(key_pem?) };
        identity.resolver().inspect_err(|cause| checker.fault(setting, cause)).ok()?;
        Some(identity)
    }

    pub fn resolver(&self) -> Result<Arc<rustls::sign::SingleCertAndKey>, String> {
        let chain = certificates(&self.cert_pem)?;
        // The parser's own message may quote the file.
        let key = PrivateKeyDer::from_pem_slice(self.key_pem.expose().as_bytes())
            .map_err(|_| "`key` holds no unencrypted PEM private key")?;
        let pair = CertifiedKey::from_der(chain, key, &crypto())
            .map_err(|error| format!("the key does not fit the certificate: {error}"))?;
        Ok(Arc::new(pair.into()))
    }
}

/// The one provider of every TLS library in the process.
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err("the file holds no PEM certificate".into()),
    }
}

pub fn rsa_signer(key_pem: &Secret) -> Option<Box<dyn Signer>> {
    let key = PrivateKeyDer::from_pem_slice(key_pem.expose().as_bytes()).ok()?;
    let key = crypto().key_provider.load_private_key(key).ok()?;
    key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])
}
