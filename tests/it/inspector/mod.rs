//! The diagnosis, the inspector and `dev --forward-to`.

mod access;
mod api;
mod browser;
mod capture;
mod diagnosis;
mod explain;
mod forward;
mod published_keys;

use serde_json::Value;

use crate::harness::*;

const BODIES: &str = "inspector.bodies = true\n";
const TOKEN: &str = "a-token-for-tests-only";

impl Bridge {
    fn ask(&self, request: &Request) -> Response {
        block_on(Connection::once(self.admin_port, request)).unwrap()
    }

    #[track_caller]
    fn api(&self, path: &str) -> Value {
        let response = self.ask(&Request::get(&format!("/api/v1/{path}")));
        assert_eq!(response.status, 200, "{path}: {}", response.body);
        serde_json::from_str(&response.body).unwrap()
    }

    fn order(&self, path: &str, order: &Value) -> (u16, Value) {
        let request = Request::post(&format!("/api/v1/{path}"), order.to_string());
        let response = self.ask(&request.with("content-type", "application/json"));
        (response.status, serde_json::from_str(&response.body).unwrap())
    }

    /// Sends a request, and gives its path in the API.
    #[track_caller]
    fn capture(&self, request: &Request, status: u16) -> String {
        let cursor = self.api("requests")["cursor"].as_str().unwrap().to_owned();
        assert_eq!(self.post(request).status, status);
        eventually("it is captured", 30, || {
            let page = self.api(&format!("requests?after={cursor}"));
            Some(format!("requests/{}", page["requests"][0]["ref"].as_str()?))
        })
    }

    fn reloading(&mut self, change: impl FnOnce(&mut Self)) {
        let before = self.metric("reloads_total");
        change(self);
        eventually("it reloads", 30, || (self.metric("reloads_total") > before).then_some(()));
    }
}

fn github_signed_with(secret: &str, body: &str) -> Request {
    let signature = format!("sha256={}", hex::encode(mac(secret, &[body.as_bytes()])));
    github_body("push", "d-1", body).with("x-hub-signature-256", signature)
}
