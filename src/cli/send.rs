use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::StatusCode;
use jiff::Timestamp;

use super::{ConfigOption, open_input, say, source_named, url_of};
use crate::config::Settings;
use crate::event::Key;
use crate::event::text::shell_quoted as quote;
use crate::sender::{Draft, Signed};
use crate::settings::Secrets;
use crate::source::Source;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hookbus send github\n  hookbus send stripe invoice.paid\n  hookbus send github pull_request.opened --body event.json --curl"
)]
pub struct Options {
    /// A source in the config
    source: String,
    /// The event type, such as invoice.paid. hookbus.test is verified and never published [default: a usual one for the sender]
    #[arg(value_name = "TYPE")]
    event_type: Option<String>,
    /// The body, or - for standard input [default: a sample of that type]
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// The delivery ID. Give the same one twice to see a duplicate [default: a new one]
    #[arg(long)]
    id: Option<String>,
    /// Where hookbus is, without the source's path [default: `listen` on this host]
    #[arg(long)]
    url: Option<String>,
    /// Accept any TLS certificate at --url, as when it names the public host
    #[arg(long)]
    insecure: bool,
    /// If only the sender can sign it, post it unsigned and succeed on a 401
    #[arg(long, conflicts_with = "curl")]
    or_unsigned: bool,
    /// Print the curl command and send nothing
    #[arg(long)]
    curl: bool,
    #[command(flatten)]
    config: ConfigOption,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let settings = options.config.load(Secrets::OfSource(options.source.clone()))?;
    let source = source_named(&settings, &options.source)?;
    ensure!(source.takes_webhooks(), "{} has no `secrets`, and so no endpoint", source.name);
    let body = options.body.as_deref().map(read_body).transpose()?;
    let event_type = options.event_type.as_deref().unwrap_or(source.sender.usual_type());
    let base_url = options.url.clone().unwrap_or_else(|| settings.local_url.clone());
    let is_internal = options.url.is_none() || options.insecure;
    let has_keys = source.keys(Timestamp::now()).current().next().is_some();
    match Request::sign(&settings, source, event_type, options.id, body) {
        Ok(request) if options.curl => {
            say!("{}", request.curl(&base_url, options.body.as_deref())?)
        }
        Ok(request) => say!("{}", request.post(&base_url, is_internal).await?),
        Err(cause) if options.or_unsigned && has_keys => {
            let (path, body) = (source.path.clone(), b"{\"unsigned\":true}".into());
            let request = Request { path, signed: Signed::default(), body };
            let (status, outcome) = request.exchange(&base_url, is_internal).await?;
            let answer = format!("{} {outcome}", status.as_u16());
            ensure!(answer == "401 rejected", "{answer}, where a 401 was due");
            say!("{answer}, as is due: it went unsigned, because {cause}");
        }
        Err(cause) => return Err(cause),
    }
    Ok(())
}

fn read_body(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    let read = open_input(path).and_then(|mut input| input.read_to_end(&mut body));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(body.strip_prefix("\u{feff}".as_bytes()).map(<[u8]>::to_vec).unwrap_or(body))
}

pub struct Request {
    path: String,
    signed: Signed,
    body: Vec<u8>,
}

impl Request {
    pub fn sign(
        settings: &Settings,
        source: &Source,
        event_type: &str,
        id: Option<String>,
        body: Option<Vec<u8>>,
    ) -> anyhow::Result<Self> {
        let (now, id) = (Timestamp::now(), id.unwrap_or_else(|| Key(rand::random()).to_string()));
        let event_type = &event_type.replace('/', ".");
        let body = body.unwrap_or_else(|| source.sender.sample(event_type, &id));
        let draft = Draft {
            url: &url_of(settings, source),
            event_type,
            id: &id,
            body: &body,
            now_seconds: now.as_second(),
        };
        let attempts = source.keys(now).current().map(|(_, key)| source.sender.sign(&draft, key));
        let signed = attempts
            .reduce(Result::or)
            .unwrap_or(Err("every secret of this source is past its `until`"));
        let mut signed = signed.map_err(anyhow::Error::msg)?;
        Ok(Self { path: source.path.clone(), body: signed.body.take().unwrap_or(body), signed })
    }

    fn url(&self, base_url: &str) -> String {
        format!("{}{}{}", base_url.trim_end_matches('/'), self.path, self.signed.query)
    }

    /// Gives the status and the outcome.
    async fn exchange(
        self,
        base_url: &str,
        is_internal: bool,
    ) -> anyhow::Result<(StatusCode, String)> {
        let mut client = crate::http_client::builder().timeout(Duration::from_secs(60));
        if is_internal {
            // Its certificate names the public host, not this one.
            client = client.no_proxy().tls_danger_accept_invalid_certs(true);
        }
        let url = self.url(base_url);
        let request = self
            .signed
            .headers
            .into_iter()
            .fold(client.build()?.post(&url), |request, (name, value)| request.header(name, value));
        let response = request
            .body(self.body)
            .send()
            .await
            .map_err(reqwest::Error::without_url)
            .with_context(|| {
                format!(
                    "cannot post to {base_url}; is `hookbus serve` or `hookbus dev` running there?"
                )
            })?;
        let outcome = response
            .headers()
            .get("hookbus-outcome")
            .and_then(|outcome| outcome.to_str().ok())
            .unwrap_or("from something other than a source");
        Ok((response.status(), outcome.into()))
    }

    /// Describes a success, and fails on anything else.
    pub async fn post(self, base_url: &str, is_internal: bool) -> anyhow::Result<String> {
        let (status, outcome) = self.exchange(base_url, is_internal).await?;
        let answer = format!("{} {outcome}", status.as_u16());
        match (status.is_success(), &*outcome) {
            (true, "quarantined") => {
                Ok(format!("{answer}; the server's log and `hookbus tail` give the reason"))
            }
            (true, _) => Ok(answer),
            (false, "spooled") => bail!(
                "{answer}: it is safe on disk, and will be published when the broker takes it"
            ),
            (false, _) => bail!("{answer}; the server's log gives the cause"),
        }
    }

    fn curl(&self, base_url: &str, body_file: Option<&Path>) -> anyhow::Result<String> {
        let unchanged_file = body_file.filter(|file| {
            *file != "-" && std::fs::read(file).is_ok_and(|bytes| bytes == self.body)
        });
        let body = match (unchanged_file, str::from_utf8(&self.body)) {
            (Some(file), _) => format!("--data-binary {}", quote(&format!("@{}", file.display()))),
            (None, Ok(text)) if !text.contains('\0') => format!("--data-raw {}", quote(text)),
            (None, _) => {
                bail!("this body cannot stand in a command line; give it as a file with --body")
            }
        };
        let headers: String = self
            .signed
            .headers
            .iter()
            .map(|(name, value)| format!("  -H {} \\\n", quote(&format!("{name}: {value}"))))
            .collect();
        Ok(format!("curl -i {} \\\n{headers}  {body}", quote(&self.url(base_url))))
    }
}
