//! Finds what a well-formed signature was made with: which secret, URL and bytes.

use jiff::Timestamp;

use super::{Case, Cause, Diagnosis, encodings};
use crate::event::text::printable;
use crate::outcome::Rejection;
use crate::sender::fetch::Location;
use crate::sender::{Head, Keys};
use crate::source::{SecretConfig, Source};

/// Expired keys too, and those that this process has not loaded.
fn try_every_key<T>(source: &Source, attempt: impl Fn(Keys<'_>) -> Option<T>) -> Option<T> {
    let ever = source.keys(Timestamp::MIN);
    attempt(ever).or_else(|| attempt(Keys { all: &source.read_unloaded_keys(), ..ever }))
}

/// Those that are neither loaded nor to be read now.
fn untried_secrets(source: &Source) -> impl Iterator<Item = &SecretConfig> {
    let keys = source.keys(Timestamp::MIN).all.iter().zip(source.read_unloaded_keys());
    let is_untried = keys.map(|(loaded, unloaded)| loaded.is_none() && unloaded.is_none());
    source
        .secrets
        .iter()
        .zip(is_untried)
        .filter_map(|(secret, is_untried)| is_untried.then_some(secret))
}

impl Case<'_> {
    /// `None` if the signature is right.
    pub(super) fn explain_signature(&self, body: &[u8]) -> Option<Diagnosis> {
        let keys = self.source.keys(self.received_at);
        let rejection = self.verify(&self.head(), body, keys).err()?;
        Some(match rejection {
            Rejection::MissingSignature | Rejection::MalformedSignature => {
                self.explain_head(rejection)
            }
            Rejection::StaleTimestamp => Cause::Clock.told(
                "The signature had expired when it arrived.",
                "Check the time on this host and on the sender's.",
            ),
            _ if self.fetched_key.is_none() && self.key_location(body).is_some() => Cause::Undecided.told(
                format!(
                    "The request is in order, but the key that {} publishes for it is not at hand.",
                    self.sender_title()
                ),
                "The inspector fetches it, if the sender has such a key. `hookbus explain` makes no connection.",
            ),
            _ => self
                .expired_secret(body)
                .or_else(|| self.other_source(body))
                .or_else(|| self.other_url(body))
                .or_else(|| self.other_bytes(body))
                .unwrap_or_else(|| self.no_secret(body)),
        })
    }

    /// Where the sender publishes its key, if the request fits any account or URL that is tried.
    pub(super) fn key_location(&self, body: &[u8]) -> Option<Location> {
        let (publisher, head) = (self.source.sender.publisher()?, self.head());
        let locate = |head: &Head<'_>, keys: Keys<'_>| publisher.locate(head, body, keys).ok();
        let own = self.source.keys(Timestamp::MIN);
        let for_account = |source: &Source| try_every_key(source, |keys| locate(&head, keys));
        let for_url = |base: &String| locate(&Head { public_url: base, ..head }, own);
        for_account(self.source)
            .or_else(|| self.other_sources().find_map(for_account))
            .or_else(|| self.other_base_urls().iter().find_map(for_url))
    }

    fn other_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().map(|other| &**other).filter(|other| other.name != self.source.name)
    }

    fn verify(&self, head: &Head<'_>, body: &[u8], keys: Keys<'_>) -> Result<usize, Rejection> {
        self.source.sender.verify(head, body, Keys { fetched: self.fetched_key, ..keys })
    }

    /// The place of the secret that signed it, among all that a source has or had.
    fn signer_in(&self, source: &Source, body: &[u8]) -> Option<usize> {
        try_every_key(source, |keys| self.verify(&self.head(), body, keys).ok())
    }

    fn expired_secret(&self, body: &[u8]) -> Option<Diagnosis> {
        let index = self.signer_in(self.source, body)?;
        let secret = self.source.secrets.get(index)?;
        let (until, place) = (secret.until?.0, secret.place());
        // It was in force when the request came, and has ended since.
        if self.received_at < until {
            return Some(Cause::ExpiredSecret.told(
                format!(
                    "It was signed with a secret that has expired since, the one in `{place}`."
                ),
                "Give the sender the current secret.",
            ));
        }
        Some(Cause::ExpiredSecret.told(
            format!(
                "It was signed with the expired secret in `{place}`, which was valid until {until}."
            ),
            "Give the sender the current secret, or move `until` on to finish the rotation.",
        ))
    }

    fn other_source(&self, body: &[u8]) -> Option<Diagnosis> {
        let other = self.other_sources().find(|other| self.signer_in(other, body).is_some())?;
        Some(Cause::OtherSource.told(
            format!("It was signed with the secret of source `{}`.", other.name),
            format!(
                "Give the sender the URL that ends in `{}`, or the secret of source `{}`.",
                other.path, self.source.name
            ),
        ))
    }

    /// What the sender may have been given in place of `public_url`.
    fn other_base_urls(&self) -> Vec<String> {
        let head = self.head();
        let own = head.public_url.split_once("://").filter(|_| self.source.sender.signs_url());
        let Some((_, own)) = own else { return Vec::new() };
        let (own_host, own_prefix) = own.split_at(own.find('/').unwrap_or(own.len()));
        let forwarded_prefix = head.text("x-forwarded-prefix").map(|it| it.trim_end_matches('/'));
        let mut prefixes: Vec<_> = [own_prefix, ""].into_iter().chain(forwarded_prefix).collect();
        prefixes.dedup();
        let mut bases = Vec::new();
        for host in [own_host].into_iter().chain(self.forwarded_hosts()).chain(head.text("host")) {
            for prefix in &prefixes {
                bases.extend(["https", "http"].map(|scheme| format!("{scheme}://{host}{prefix}")));
            }
        }
        bases
    }

    fn other_url(&self, body: &[u8]) -> Option<Diagnosis> {
        let (head, keys) = (self.head(), self.source.keys(self.received_at));
        let verifies =
            |base: &String| self.verify(&Head { public_url: base, ..head }, body, keys).is_ok();
        let base = self.other_base_urls().into_iter().find(verifies)?;
        let (base, set) = (printable(&base, 300), head.public_url);
        Some(Cause::PublicUrl.told(
            format!("It verifies for `{base}`, so `public_url` is wrong."),
            format!("Set `public_url` to that, or give the sender `{set}`."),
        ))
    }

    fn other_bytes(&self, body: &[u8]) -> Option<Diagnosis> {
        let (head, keys) = (self.head(), self.source.keys(self.received_at));
        let (change, _) = encodings::originals(body)
            .find(|(_, original)| original != body && self.verify(&head, original, keys).is_ok())?;
        Some(Cause::Reencoded.told(
            format!("A proxy {change} after it was signed: it verifies once that is undone."),
            "A signature covers the exact bytes. Have whatever stands before hookbus pass the body on untouched.",
        ))
    }

    fn no_secret(&self, body: &[u8]) -> Diagnosis {
        let (source, title) = (self.source, self.sender_title());
        let mut advice = format!(
            "Copy the secret from {title} again. If it is right, the request is forged or was changed on its way."
        );
        for secret in untried_secrets(source) {
            advice +=
                &format!(" The expired secret in `{}` is gone, and was not tried.", secret.place());
        }
        for other in self.other_sources().filter(|other| untried_secrets(other).next().is_some()) {
            advice +=
                &format!(" A secret of source `{}` is not at hand, and was not tried.", other.name);
        }
        if body.len() > encodings::MAX_BYTES {
            advice += " The body is too big to try other encodings of it.";
        }
        Cause::NoSecretMatches.told(
            format!("No secret matches: none of source `{}`, nor of any other.", source.name),
            advice,
        )
    }
}
