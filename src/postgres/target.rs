//! Where to connect and how: a libpq URL, with the config's login and certificates.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::TIMEOUT;
use crate::secret::Secret;
use crate::settings::{Access, Checker, crypto};

#[derive(Clone)]
pub struct Target {
    pub config: Config,
    /// The same for each host alone, since the library waits for ever on one that hangs.
    pub by_host: Vec<Config>,
    pub tls: MakeRustlsConnect,
}

/// How much of the server's certificate is checked.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Verify {
    Nothing,
    Authority,
    AuthorityAndName,
}

/// Secrets are left out, since a config may be checked without them.
pub fn check_config(
    access: &Access,
    is_url_literal: bool,
    has_username: bool,
    checker: &mut Checker,
) {
    if access.urls.is_empty() {
        return;
    }
    let username = has_username.then(|| Secret::new("hookbus"));
    let tls = access.tls.clone();
    match Target::new(&Access { urls: access.urls.clone(), username, tls, ..Access::default() }) {
        Ok(target) => checker.require(
            !is_url_literal || target.config.get_password().is_none(),
            "ledger.url",
            "the URL holds a password; set `password = { env = \"NAME\" }`, or `url = { env = \"NAME\" }`",
        ),
        Err(error) => checker.fault("ledger.url", format!("{error:#}")),
    }
}

impl Target {
    /// No error quotes the URL, since it may hold a password.
    pub fn new(access: &Access) -> anyhow::Result<Self> {
        let url = access.urls.first().context("give the database's URL")?.expose();
        if !(url.starts_with("postgres://") || url.starts_with("postgresql://")) {
            bail!("write it as postgres://user@host:5432/database");
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // The library would take the rest of the password for the host, which messages name.
        if base.matches('@').count() > 1 {
            bail!("write an @ in the user's name or the password as %40");
        }
        let (mut sslmode, mut others, mut tls) = (None, Vec::new(), access.tls.clone());
        // The client library knows only three of libpq's modes, and none of its files.
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=').unwrap_or((parameter, "")) {
                ("sslmode", mode) => sslmode = Some(mode),
                ("sslrootcert", "system") => drop(tls.get_or_insert_default()),
                ("sslrootcert", path) => {
                    let path = percent_decode_str(path).decode_utf8_lossy();
                    let pem =
                        std::fs::read_to_string(&*path).context("cannot read `sslrootcert`")?;
                    tls.get_or_insert_default().ca_pem = Some(pem);
                }
                (name @ ("sslcert" | "sslkey"), _) => {
                    bail!("instead of `{name}`, give `cert` and `key` in `ledger.tls`")
                }
                _ => others.push(parameter),
            }
        }
        let has_authority = tls.as_ref().is_some_and(|tls| tls.ca_pem.is_some());
        let (mode, verify) = match sslmode {
            None if tls.is_some() => (SslMode::Require, Verify::AuthorityAndName),
            Some("disable" | "allow" | "prefer") if tls.is_some() => {
                bail!(
                    "this `sslmode` would let `ledger.tls` or `sslrootcert` go unused; write verify-full, or leave it out"
                )
            }
            Some("disable") => (SslMode::Disable, Verify::Nothing),
            None | Some("allow" | "prefer") => (SslMode::Prefer, Verify::Nothing),
            Some("require") if !has_authority && !query.contains("sslrootcert") => {
                (SslMode::Require, Verify::Nothing)
            }
            // A public authority signs for anyone, so its signature alone proves nothing.
            Some("require" | "verify-ca") if !has_authority => {
                bail!(
                    "this `sslmode` needs your own authority in `ledger.tls.ca`; or write verify-full"
                )
            }
            Some("require" | "verify-ca") => (SslMode::Require, Verify::Authority),
            Some("verify-full") => (SslMode::Require, Verify::AuthorityAndName),
            Some(_) => bail!(
                "`sslmode` is one of disable, allow, prefer, require, verify-ca and verify-full"
            ),
        };
        let tls = tls.unwrap_or_default();
        let mut rustls = tls.rustls_config()?;
        if verify != Verify::AuthorityAndName {
            let roots = (verify == Verify::Authority).then(|| tls.roots()).transpose()?;
            rustls.dangerous().set_certificate_verifier(Arc::new(WithoutName { roots }));
        }

        let parse = |base: &str| configure(&format!("{base}?{}", others.join("&")), access, mode);
        let config = parse(base)?;
        let (start, rest) =
            base.split_at(base.find('@').map_or(base.find("//").unwrap_or(0) + 2, |at| at + 1));
        let (hosts, database) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let by_host = match config.get_hostaddrs() {
            [] => hosts.split(',').map(|host| parse(&[start, host, database].concat())).collect(),
            _ => Ok(vec![config.clone()]),
        };
        Ok(Self { config, by_host: by_host?, tls: MakeRustlsConnect::new(rustls) })
    }

    /// The servers without any login, fit for a message.
    pub fn addresses(&self) -> String {
        let ports = self.config.get_ports();
        let address = |(index, host): (usize, &Host)| match host {
            Host::Tcp(name) => {
                format!("{name}:{}", ports.get(index).or(ports.first()).unwrap_or(&5432))
            }
            Host::Unix(folder) => folder.display().to_string(),
        };
        self.config.get_hosts().iter().enumerate().map(address).collect::<Vec<_>>().join(",")
    }
}

fn configure(url: &str, access: &Access, mode: SslMode) -> anyhow::Result<Config> {
    let mut config: Config = url.parse().map_err(|error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string);
        anyhow!("this is no PostgreSQL URL: {}", cause.unwrap_or_default())
    })?;
    if let Some(username) = &access.username {
        config.user(username.expose());
    }
    if let Some(password) = &access.password {
        config.password(password.expose());
    }
    if config.get_user().is_none() || config.get_hosts().is_empty() {
        bail!("name a user and a host, as in postgres://user@host:5432/database");
    }
    if config.get_application_name().is_none() {
        config.application_name("hookbus");
    }
    // This refuses a standby, so that the next host is tried.
    config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
    config.connect_timeout(TIMEOUT);
    Ok(config)
}

/// For libpq's modes that check the certificate's authority at most.
#[derive(Debug)]
struct WithoutName {
    roots: Option<RootCertStore>,
}

impl ServerCertVerifier for WithoutName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(certificate)?,
                roots,
                intermediates,
                now,
                crypto().signature_verification_algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &crypto().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &crypto().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto().signature_verification_algorithms.supported_schemes()
    }
}
