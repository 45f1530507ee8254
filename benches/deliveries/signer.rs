//! Deliveries of any built-in sender, signed by hookbus's own signer.

use std::cell::RefCell;

use hookbus::internals::{Draft, Secret, Sender, SigningKey, find_sender};
use serde_json::{Value, json};

use crate::corpus::delivery_id;
use crate::harness::{Bridge, PUBLIC_URL, Request, now};
use crate::load::{Traffic, fresh_number};
use crate::stage::Stage;

pub struct Signer {
    name: &'static str,
    sender: &'static dyn Sender,
    secret: String,
    key: SigningKey,
}

impl Signer {
    /// Where the sender has a key pair, the secret is the private key, which both sides can use.
    pub fn new(name: &'static str, secret: &str) -> Self {
        let sender = find_sender(name).unwrap();
        Self { name, sender, secret: secret.into(), key: sender.key(&Secret::new(secret)).unwrap() }
    }

    /// A running hookbus whose source `code` is this sender.
    pub fn bridge(&self, stage: &Stage) -> Bridge {
        self.install(stage.bridge("")).started()
    }

    /// Makes its source `code` this sender.
    pub fn install(&self, mut bridge: Bridge) -> Bridge {
        let source = format!("{{ sender = '{}', secrets = [{{ file = 'secret' }}] }}", self.name);
        bridge.configure(&format!("sources.code = {source}"));
        bridge.write("secret", &self.secret);
        bridge
    }

    fn request(&self, id: &str, body: Vec<u8>) -> Vec<u8> {
        let (url, event_type) = (&format!("{PUBLIC_URL}/hooks/code"), self.sender.usual_type());
        let draft = Draft { url, event_type, id, body: &body, now_seconds: now() };
        let signed = self.sender.sign(&draft, &self.key).unwrap();
        let path = format!("/hooks/code{}", signed.query);
        let request = Request::post(&path, signed.body.unwrap_or(body));
        let with = |request: Request, (name, value): &(&str, String)| request.with(name, value);
        signed.headers.iter().fold(request, with).bytes()
    }

    /// One event, filled up to about `bytes` with small objects, or with fields if it is a form.
    pub fn event(&self, bytes: usize) -> Vec<u8> {
        let id = delivery_id(fresh_number());
        let mut body = self.sender.sample(self.sender.usual_type(), &id);
        let is_json = body.pop_if(|last| *last == b'}').is_some();
        while body.len() < bytes {
            let at = body.len();
            let filler = match is_json {
                true => format!(r#","item{at}":{{"name":"An item","amount":{at},"paid":true}}"#),
                false => format!("&Field{at}=Some+text%2C+as+a+person+would+write+it"),
            };
            body.extend(filler.bytes());
        }
        body.extend(is_json.then_some(b'}'));
        self.request(&id, body)
    }

    /// For a sender whose body is an array of events.
    pub fn batch(&self, elements: usize) -> Vec<u8> {
        let element = |_| {
            let id = delivery_id(fresh_number());
            let sample = self.sender.sample(self.sender.usual_type(), &id);
            let mut element = serde_json::from_slice::<Value>(&sample).unwrap()[0].take();
            element["detail"] = json!({ "email": "zoe@example.com", "attempt": 1, "tags": ["a"] });
            element
        };
        let body = Value::from_iter((0..elements).map(element)).to_string();
        self.request(&delivery_id(fresh_number()), body.into())
    }
}

/// Signs ahead, since signing would take the cores from the program that is measured.
pub fn prepared(count: u64, request: impl Fn() -> Vec<u8>) -> Traffic<'static> {
    let requests = RefCell::new(Vec::from_iter((0..count).map(|_| request())));
    Traffic::new(move || requests.borrow_mut().pop().expect("enough requests were prepared"))
}
