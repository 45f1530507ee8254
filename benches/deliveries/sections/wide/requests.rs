//! Each kind of request, under load.

use std::sync::Arc;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair as RsaKeyPair, KeySize};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Timing, Trial};
use crate::corpus::Corpus;
use crate::harness::{Bridge, SECRET};
use crate::load::{CONNECTIONS, Limit, Traffic};
use crate::servers::Certificates;
use crate::signer::{Signer, prepared};
use crate::stage::pid;
use crate::table::size;

impl Trial<'_> {
    /// The large one still fits in a message on every broker.
    fn bytes(&self) -> usize {
        self.amount(1000, 500_000)
    }

    fn requests(&self) -> u64 {
        self.pick(self.plan.count(20, 10_000), self.plan.count(4, 200))
    }

    fn warm_up(&self) -> u64 {
        (self.requests() / 10).clamp(1, 1000)
    }

    /// `items` is the number in each request.
    fn load(&self, bridge: &Bridge, traffic: Traffic, input: &str, items: usize) -> Timing {
        eprintln!("hookbus with {input} is process {}", pid(bridge));
        // 64 large requests at once would measure the limit on memory.
        let traffic = Traffic { connections: self.pick(CONNECTIONS, 8), ..traffic };
        self.stage.measure(bridge, &traffic, Limit::Count(self.warm_up()));
        let requests = self.requests();
        let figures = self.stage.measure(bridge, &traffic, Limit::Count(requests));
        Timing {
            input: format!("{requests} × {input}"),
            items: requests as usize * items,
            seconds: requests as f64 / figures.per_second,
            cpu_seconds: Some(figures.cpu * requests as f64),
        }
    }

    fn pushes(&self, bridge: &Bridge, adjust: impl FnOnce(Traffic) -> Traffic) -> Timing {
        let push = Corpus::push_of(self.bytes());
        self.load(bridge, adjust(push.traffic()), &size(push.mean_bytes()), 1)
    }

    fn events(&self, signer: &Signer, expected_status: u16) -> Timing {
        let mut traffic = prepared(self.warm_up() + self.requests(), || signer.event(self.bytes()));
        traffic.expected.0 = expected_status;
        self.load(&signer.bridge(self.stage), traffic, &size(self.bytes()), 1)
    }

    fn batches(&self, signer: &Signer) -> Timing {
        let elements = self.amount(1, 200);
        let mut traffic = prepared(self.warm_up() + self.requests(), || signer.batch(elements));
        traffic.messages_each = elements as u64;
        self.load(&signer.bridge(self.stage), traffic, &format!("batch of {elements}"), elements)
    }
}

pub fn github(trial: &mut Trial) -> Timing {
    trial.pushes(&trial.stage.bridge("").started(), |traffic| traffic)
}

pub fn form(trial: &mut Trial) -> Timing {
    trial.events(&Signer::new("twilio", SECRET), 200)
}

pub fn batch(trial: &mut Trial) -> Timing {
    trial.batches(&Signer::new("hubspot", SECRET))
}

fn private_key(algorithm: &'static rcgen::SignatureAlgorithm) -> String {
    rcgen::KeyPair::generate_for(algorithm).unwrap().serialize_pem()
}

pub fn ed25519(trial: &mut Trial) -> Timing {
    trial.events(&Signer::new("discord", &private_key(&rcgen::PKCS_ED25519)), 204)
}

pub fn ecdsa(trial: &mut Trial) -> Timing {
    trial.batches(&Signer::new("sendgrid", &private_key(&rcgen::PKCS_ECDSA_P256_SHA256)))
}

/// The other senders that use RSA publish their keys, so only they can sign.
pub fn rsa(trial: &mut Trial) -> Timing {
    let der = RsaKeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap();
    let pem = rcgen::KeyPair::try_from(der.as_ref()).unwrap().serialize_pem();
    trial.events(&Signer::new("rfc9421", &format!("rsa-v1_5-sha256:{pem}")), 200)
}

pub fn rfc9421(trial: &mut Trial) -> Timing {
    let secret = format!("hmac-sha256:{}", BASE64_STANDARD.encode(SECRET));
    trial.events(&Signer::new("rfc9421", &secret), 200)
}

pub fn tls(trial: &mut Trial) -> Timing {
    let certificates = Certificates::generate();
    let (cert, key) = (certificates.server_cert.display(), certificates.server_key.display());
    let bridge = trial.stage.bridge(&format!("tls = {{ cert = '{cert}', key = '{key}' }}"));
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&certificates.ca).unwrap()).unwrap();
    let mut client = rustls::ClientConfig::builder_with_provider(hookbus::internals::crypto())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    client.resumption = rustls::client::Resumption::disabled();
    let tls = Some(Arc::new(client).into());
    trial.pushes(&bridge.started(), |traffic| Traffic { tls, ..traffic })
}

/// A running hookbus whose schema fails every delivery.
pub fn refusing(trial: &Trial) -> Bridge {
    let bridge = trial.stage.bridge("");
    bridge.write("schemas/code/_default.json", r#"{ "required": ["never sent"] }"#);
    bridge.started()
}

pub fn quarantine(trial: &mut Trial) -> Timing {
    trial.pushes(&refusing(trial), |traffic| traffic.answered(200, "quarantined"))
}
