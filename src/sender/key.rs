//! Keys, and comparing signatures in constant time.

use std::ops::Deref;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use sha1::Sha1;
use sha2::{Sha256, Sha512};
use subtle::ConstantTimeEq;

use super::description::Encoding;
use super::public_key::PublicKey;
use crate::outcome::Rejection;
use crate::secret::is_same;

/// Each public-key signature costs a pass over the body, so a forger may not offer many.
const MAX_ASYMMETRIC_SIGNATURES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Algorithm {
    HmacSha1,
    HmacSha256,
    HmacSha512,
    Ed25519,
    EcdsaP256Sha256,
    EcdsaP384Sha384,
    #[serde(rename = "rsa-v1_5-sha1")]
    RsaSha1,
    #[serde(rename = "rsa-v1_5-sha256")]
    RsaSha256,
    RsaPssSha512,
    Token,
    Rfc9421,
}

impl Algorithm {
    pub(super) fn mac_bytes(self) -> Option<usize> {
        match self {
            Self::HmacSha1 => Some(20),
            Self::HmacSha256 => Some(32),
            Self::HmacSha512 => Some(64),
            _ => None,
        }
    }
}

pub enum SigningKey {
    /// Keyed once, and cloned for each request.
    Shared(Box<(Hmac<Sha1>, Hmac<Sha256>, Hmac<Sha512>)>),
    Public(PublicKey),
    /// A token, or the name of an account.
    Plain(String),
}

impl SigningKey {
    pub(super) fn shared(secret: &[u8]) -> Self {
        let any_length = "HMAC takes a key of any length";
        Self::Shared(Box::new((
            Hmac::new_from_slice(secret).expect(any_length),
            Hmac::new_from_slice(secret).expect(any_length),
            Hmac::new_from_slice(secret).expect(any_length),
        )))
    }

    /// The error says what a secret should look like.
    pub(super) fn read(
        algorithm: Algorithm,
        encoding: Encoding,
        secret: &str,
    ) -> Result<Self, &'static str> {
        let bytes = || match encoding {
            Encoding::Plain => Ok(secret.into()),
            Encoding::Hex => hex::decode(secret).or(Err("this sender's key is written in hex")),
            Encoding::Base64 => {
                from_base64(secret).or(Err("this sender's key is written in Base64"))
            }
        };
        match algorithm {
            Algorithm::Token => Ok(Self::Plain(secret.into())),
            _ if algorithm.mac_bytes().is_none() => {
                let pem = secret.starts_with("-----").then(|| PublicKey::of_pem(algorithm, secret));
                pem.unwrap_or_else(|| PublicKey::new(algorithm, bytes()?)).map(Self::Public)
            }
            // Anyone could sign with it.
            _ if secret.starts_with("-----") => Err("a PEM key cannot be an HMAC's secret"),
            _ => match bytes()? {
                bytes if bytes.is_empty() => Err("the key is empty"),
                bytes => Ok(Self::shared(&bytes)),
            },
        }
    }

    fn with_mac<T>(
        &self,
        algorithm: Algorithm,
        parts: &[impl AsRef<[u8]>],
        then: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        fn run<M: Mac>(mut mac: M, parts: &[impl AsRef<[u8]>]) -> hmac::digest::Output<M> {
            parts.iter().for_each(|part| mac.update(part.as_ref()));
            mac.finalize().into_bytes()
        }
        let Self::Shared(keyed) = self else { return None };
        match algorithm {
            Algorithm::HmacSha1 => Some(then(&run(keyed.0.clone(), parts))),
            Algorithm::HmacSha256 => Some(then(&run(keyed.1.clone(), parts))),
            Algorithm::HmacSha512 => Some(then(&run(keyed.2.clone(), parts))),
            _ => None,
        }
    }

    /// The error says why this key cannot.
    pub(super) fn sign(
        &self,
        algorithm: Algorithm,
        parts: &[impl AsRef<[u8]>],
    ) -> Result<Vec<u8>, &'static str> {
        match self {
            Self::Shared(_) => self.with_mac(algorithm, parts, <[u8]>::to_vec),
            Self::Public(key) => key.sign(&joined(parts), false),
            Self::Plain(token) => (algorithm == Algorithm::Token).then(|| token.as_bytes().into()),
        }
        .ok_or(CANNOT_SIGN)
    }

    /// Whether this key made any of `signatures` over `parts`. A MAC is computed only once.
    pub(super) fn made(
        &self,
        signatures: impl IntoIterator<Item = impl Deref<Target = [u8]>>,
        algorithm: Algorithm,
        parts: &[impl AsRef<[u8]>],
    ) -> bool {
        let mut signatures = signatures.into_iter();
        match self {
            Self::Shared(_) => {
                let matches = |mac: &[u8]| signatures.any(|signature| mac.ct_eq(&signature).into());
                self.with_mac(algorithm, parts, matches).unwrap_or(false)
            }
            Self::Public(key) => {
                let message = joined(parts);
                let mut first = signatures.take(MAX_ASYMMETRIC_SIGNATURES);
                first.any(|signature| key.verifies(&message, &signature))
            }
            Self::Plain(token) => {
                algorithm == Algorithm::Token
                    && signatures.next().is_some_and(|given| is_same(token.as_bytes(), &given))
            }
        }
    }

    pub(super) fn plain(&self) -> Option<&str> {
        if let Self::Plain(text) = self { Some(text) } else { None }
    }
}

pub(super) const CANNOT_SIGN: &str =
    "a public key cannot sign; add a secret that can to the source, or have the sender post a test";

fn joined(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    parts.iter().map(AsRef::as_ref).collect::<Vec<_>>().concat()
}

/// A source's keys at one moment.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    /// Each with its end date. A secret that had ended at start-up was not read.
    pub all: &'a [Option<(SigningKey, Timestamp)>],
    pub now: Timestamp,
    /// The key that was fetched for this request, for a sender that publishes its keys.
    pub fetched: Option<&'a [u8]>,
}

impl<'a> Keys<'a> {
    pub fn current(self) -> impl Iterator<Item = (usize, &'a SigningKey)> {
        self.all.iter().enumerate().filter_map(move |(index, key)| {
            key.as_ref().filter(|(_, until)| self.now < *until).map(|(key, _)| (index, key))
        })
    }

    pub(super) fn find(self, signed_it: impl Fn(&SigningKey) -> bool) -> Result<usize, Rejection> {
        self.current()
            .find(|(_, key)| signed_it(key))
            .map(|(index, _)| index)
            .ok_or(Rejection::WrongSignature)
    }

    pub(super) fn account(self, name: &str) -> Result<usize, Rejection> {
        self.find(|key| key.plain() == Some(name))
    }

    pub(super) fn fetched_key(self, algorithm: Algorithm) -> Result<PublicKey, Rejection> {
        let key = self.fetched.and_then(|der| PublicKey::new(algorithm, der.into()).ok());
        key.ok_or(Rejection::WrongSignature)
    }
}

pub(super) fn from_base64(text: &str) -> Result<Vec<u8>, Rejection> {
    BASE64_STANDARD.decode(text).map_err(|_| Rejection::MalformedSignature)
}

pub(super) fn to_base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}
