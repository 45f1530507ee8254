//! Stands in for any built-in sender, with a new key.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hookbus::internals::{Draft, Secret, Sender, find_sender};
use http::StatusCode;
use rcgen::{KeyPair, PublicKeyData};
use serde_json::{Value, json};

use crate::harness::*;

pub const SNS_CERTIFICATE: &str =
    "https://sns.us-east-1.amazonaws.com/SimpleNotificationService-1a.pem";

#[derive(Clone)]
pub struct Signer {
    pub name: &'static str,
    /// What the source is given.
    pub secret: String,
    pub private: String,
    /// For a sender that publishes its key.
    pub certificate: Option<String>,
}

impl Signer {
    pub fn new(name: &'static str) -> Self {
        let pair = |algorithm| KeyPair::generate_for(algorithm).unwrap();
        let account = hex::encode(rand::random::<[u8; 6]>());
        let published = |secret| {
            let pair = pair(&rcgen::PKCS_RSA_SHA256);
            let certificate = rcgen::CertificateParams::default().self_signed(&pair).unwrap().pem();
            Self { name, secret, private: pair.serialize_pem(), certificate: Some(certificate) }
        };
        let (secret, private) = match name {
            "amazon-sns" => {
                return published(format!("arn:aws:sns:us-east-1:123456789012:{account}"));
            }
            "google-pubsub" => return published(format!("{account}@example.com")),
            "paypal" => return published(account),
            "discord" | "discord-interactions" => {
                let pair = pair(&rcgen::PKCS_ED25519);
                (hex::encode(pair.public_key_raw()), pair.serialize_pem())
            }
            "sendgrid" => {
                let pair = pair(&rcgen::PKCS_ECDSA_P256_SHA256);
                (BASE64_STANDARD.encode(pair.subject_public_key_info()), pair.serialize_pem())
            }
            _ => {
                let secret = find_sender(name).unwrap().new_secret().unwrap();
                (secret.clone(), secret)
            }
        };
        Self { name, secret, private, certificate: None }
    }

    /// The next secret. Where the sender publishes its key, that is another account.
    pub fn rotated(&self) -> Self {
        match self.certificate {
            Some(_) => Self { secret: format!("{}2", self.secret), ..self.clone() },
            None => Self::new(self.name),
        }
    }

    pub fn sender(&self) -> &'static dyn Sender {
        find_sender(self.name).unwrap()
    }

    pub fn path(&self) -> String {
        format!("/hooks/{}", self.name)
    }

    pub fn url(&self) -> String {
        format!("{PUBLIC_URL}{}", self.path())
    }

    /// What the sender's host answers when asked for its keys.
    pub fn document(&self) -> String {
        let certificate = self.certificate.clone().unwrap_or_default();
        if self.name == "google-pubsub" {
            json!({ "k1": certificate }).to_string()
        } else {
            certificate
        }
    }

    pub fn host(&self) -> StandIn {
        let document = self.document();
        StandIn::start(move |_| (StatusCode::OK, document.clone()))
    }

    /// A running bridge with a source for it, which asks only `host` for keys.
    pub fn bridge(&self, host: &StandIn, others: &[&Self], more: &str) -> Bridge {
        let Self { name, .. } = self;
        let secrets: Vec<_> =
            (0..=others.len()).map(|index| format!("{{ file = 'secret{index}' }}")).collect();
        let mut bridge = Bridge::new(&format!(
            "[sources.{name}]\nsender = '{name}'\nsecrets = [{}]\nfetch_via = '{}'\ndeadline = '60s'",
            secrets.join(", "),
            host.url
        ))
        .only(&[name]);
        bridge.configure(more);
        for (index, signer) in [self].iter().chain(others).enumerate() {
            bridge.write(&format!("secret{index}"), &signer.secret);
        }
        bridge.started()
    }

    pub fn sample(&self, id: &str, time: i64) -> Request {
        let event_type = self.sender().usual_type();
        let body = match self.name {
            "amazon-sns" => {
                return self.sns(json!({ "MessageId": id, "Timestamp": rfc3339(time) }));
            }
            "whatsapp" | "meta" => {
                let change =
                    json!({ "field": event_type, "value": { "messages": [{ "id": id }] } });
                json!({ "entry": [{ "changes": [change] }] }).to_string().into()
            }
            _ => self.sender().sample(event_type, id),
        };
        self.sign(id, body, time)
    }

    pub fn post(&self, body: &Value) -> Request {
        self.sign("given", body.to_string().into(), now())
    }

    pub fn sign(&self, id: &str, body: Vec<u8>, now_seconds: i64) -> Request {
        let (sender, url) = (self.sender(), &self.url());
        match self.name {
            "paypal" => return self.paypal(id, body, now_seconds),
            "google-pubsub" => {
                return self.pubsub(body, json!({ "iat": now_seconds, "exp": now_seconds + 3600 }));
            }
            _ => {}
        }
        let draft = Draft { url, event_type: sender.usual_type(), id, body: &body, now_seconds };
        let signed =
            sender.sign(&draft, &sender.key(&Secret::new(&self.private)).unwrap()).unwrap();
        let request = Request::post(&(self.path() + &signed.query), signed.body.unwrap_or(body));
        // Svix delivers for these two, under its own header names.
        let family = if matches!(self.name, "clerk" | "resend") { "svix-" } else { "webhook-" };
        let request = signed.headers.iter().fold(request, |request, (name, value)| {
            request.with(&name.replace("webhook-", family), value)
        });
        match self.name {
            // Mailgun writes its time as a string.
            "mailgun" => {
                let time = |quote| format!(r#""timestamp":{quote}{now_seconds}{quote}"#);
                edited(&request, &time(""), &time("\""))
            }
            _ => request,
        }
    }

    fn rsa(&self, text: &str) -> Vec<u8> {
        let pair =
            RsaKeyPair::from_pkcs8(&KeyPair::from_pem(&self.private).unwrap().serialize_der())
                .unwrap();
        let mut signature = vec![0; pair.public_modulus_len()];
        pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), text.as_bytes(), &mut signature)
            .unwrap();
        signature
    }

    /// A notification, with `fields` over the usual ones.
    pub fn sns(&self, fields: Value) -> Request {
        let usual = json!({
            "Type": "Notification", "MessageId": "1", "TopicArn": self.secret, "Message": "é\n\"two\"",
            "Timestamp": rfc3339(now()), "SignatureVersion": "2", "SigningCertURL": SNS_CERTIFICATE,
        });
        let mut body = merged(usual, fields);
        body["Signature"] = BASE64_STANDARD.encode(self.rsa(&sns_text(&body))).into();
        Request::post(&self.path(), body.to_string())
    }

    fn paypal(&self, id: &str, body: Vec<u8>, time: i64) -> Request {
        let (id, time) = (format!("transmission-{id}"), rfc3339(time));
        let signature =
            self.rsa(&format!("{id}|{time}|{}|{}", self.secret, crc32fast::hash(&body)));
        Request::post(&self.path(), body)
            .with("paypal-transmission-id", id)
            .with("paypal-transmission-time", time)
            .with("paypal-transmission-sig", BASE64_STANDARD.encode(signature))
            .with("paypal-cert-url", "https://api.paypal.com/v1/notifications/certs/CERT-1")
    }

    /// A push, with `claims` over the usual ones.
    pub fn pubsub(&self, body: Vec<u8>, claims: Value) -> Request {
        let usual = json!({
            "iss": "https://accounts.google.com", "aud": self.url(), "iat": now(), "exp": now() + 3600,
            "email": self.secret, "email_verified": true,
        });
        let parts = [json!({ "alg": "RS256", "kid": "k1" }), merged(usual, claims)];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = BASE64_URL_SAFE_NO_PAD.encode(self.rsa(&signed));
        Request::post(&self.path(), body)
            .with("authorization", format!("Bearer {signed}.{signature}"))
    }
}

pub fn sns_text(body: &Value) -> String {
    let names = [
        "Message",
        "MessageId",
        "Subject",
        "SubscribeURL",
        "Timestamp",
        "Token",
        "TopicArn",
        "Type",
    ];
    names.iter().filter_map(|name| Some(format!("{name}\n{}\n", body[name].as_str()?))).collect()
}

fn merged(mut usual: Value, more: Value) -> Value {
    usual.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    usual
}

pub fn edited(request: &Request, from: &str, to: &str) -> Request {
    let body = String::from_utf8(request.body.clone()).unwrap();
    assert!(body.contains(from), "no {from} in {body}");
    Request { body: body.replace(from, to).into(), ..request.clone() }
}
