//! What a request's head alone tells.

use super::{Case, Cause, Diagnosis, specimen};
use crate::event::text::printable;
use crate::outcome::Rejection;
use crate::sender::{Sender, catalogue};

impl Case<'_> {
    /// For a signature that is missing or unreadable.
    pub(super) fn explain_head(&self, rejection: Rejection) -> Diagnosis {
        let (sender, title) = (self.source.sender, self.sender_title());
        let own_marks = self.marks_of(sender);
        if let Some(other) = self.likeliest_sender().filter(|it| self.marks_of(*it) >= own_marks) {
            return self.other_sender(other);
        }
        let required = specimen::required_headers(sender);
        if rejection != Rejection::MissingSignature {
            let place = required.first().map_or("signature".into(), |it| format!("`{it}` header"));
            return Cause::MalformedSignature.told(
                format!("The {place} or its time is not written as {title} writes it."),
                "Check that no proxy rewrites it, and that the source names the right `sender`.",
            );
        }
        let missing = required.iter().find(|name| !self.request.headers.contains_key(**name));
        let what = missing.map_or("The signature".into(), |name| format!("The `{name}` header"));
        let sentence = match own_marks {
            0 => format!(
                "{what} is missing: a proxy dropped it, or the request is not from {title}."
            ),
            _ => format!(
                "{what} is missing from a request that looks like {title}'s: a proxy dropped it, or the webhook has no secret there."
            ),
        };
        Cause::MissingHeader.told(
            sentence,
            "Check that the sender has the secret, and that each proxy on the way passes its headers on.",
        )
    }

    /// How many signs of this sender the head has, apart from a signature.
    fn marks_of(&self, sender: &dyn Sender) -> usize {
        let (profile, headers) = (sender.profile(), &self.request.headers);
        let agent = self.head().text("user-agent").unwrap_or_default().to_ascii_lowercase();
        let known = profile.headers.iter().filter(|name| headers.contains_key(**name)).count();
        known + usize::from(agent.contains(profile.name))
    }

    fn likeliest_sender(&self) -> Option<&'static dyn Sender> {
        let configured = self.sources.iter().map(|source| (source.sender, true));
        let built_in = catalogue::entries().iter().map(|entry| (&*entry.sender, false));
        let fitting = configured.chain(built_in).filter(|(sender, _)| {
            // Any proxy may add a token header, so that alone names no sender.
            let is_telling = !sender.scheme().is_plain_token() || self.marks_of(*sender) > 0;
            is_telling
                && sender.profile().name != self.source.sender.profile().name
                && !specimen::signs_in_body(*sender)
                && sender.screen(&self.head()).is_ok()
        });
        let rank = |(sender, is_configured): &(&dyn Sender, bool)| {
            let is_common = catalogue::STARTERS.contains(&sender.profile().name);
            (self.marks_of(*sender), *is_configured, is_common)
        };
        fitting.max_by_key(rank).map(|(sender, _)| sender)
    }

    fn other_sender(&self, other: &dyn Sender) -> Diagnosis {
        let (name, title, own) =
            (other.profile().name, specimen::title(other), self.sender_title());
        let article = if own.starts_with(['A', 'E', 'I', 'O']) { "an" } else { "a" };
        let advice = match self.sources.iter().find(|it| it.sender.profile().name == name) {
            Some(meant) => {
                format!(
                    "Give {title} the URL of source `{}`, which ends in `{}`.",
                    meant.name, meant.path
                )
            }
            None => format!("Add a source with `sender = \"{name}\"`, and give {title} its URL."),
        };
        Cause::OtherSender
            .told(format!("These are {title}'s headers at {article} {own} source."), advice)
    }

    pub(super) fn headers_alone(&self, advice: &str) -> Diagnosis {
        let mut sentence = format!(
            "The headers are in order for {}, but the signature does not match. Only the body can tell why.",
            self.sender_title()
        );
        if self.source.sender.signs_url()
            && let Some(host) = self.forwarded_hosts().next()
            && !self.source.public_url.contains(host)
        {
            let host = printable(host, 100).replace('`', "?");
            sentence += &format!(" It was forwarded for `{host}`, which is not in `public_url`.");
        }
        Cause::Undecided.told(sentence, advice)
    }

    /// Anyone can claim these, so they are only ever tried against the signature or quoted.
    pub(super) fn forwarded_hosts(&self) -> impl Iterator<Item = &str> {
        let items = |name| self.head().text(name).unwrap_or_default().split([',', ';']).take(8);
        let standard = items("forwarded").filter_map(|item| item.trim().strip_prefix("host="));
        let hosts = items("x-forwarded-host").chain(items("x-original-host")).chain(standard);
        hosts.map(|host| host.trim().trim_matches('"')).filter(|host| !host.is_empty()).take(4)
    }
}
