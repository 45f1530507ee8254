use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::saved_request::{MAX_HEAD_BYTES, SavedRequest};
use super::{ConfigOption, open_input, say, source_named};
use crate::diagnosis::{Case, Cause};
use crate::settings::Secrets;

#[derive(clap::Args)]
#[command(
    after_help = "The file holds the request as it arrived: the request line, the headers, an empty line and the body.\nThe exit status is 0 only if the request verifies."
)]
pub struct Options {
    /// The saved request, or - for standard input
    #[arg(value_name = "FILE")]
    request: PathBuf,
    /// The source that it was sent to [default: the one at its path]
    #[arg(long)]
    source: Option<String>,
    /// When it arrived, such as 2027-03-01T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    /// A JSON object with `cause`, `sentence` and `advice`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigOption,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    // A secret that is not at hand here is no reason to explain nothing.
    let mut settings = options.config.load(Secrets::None)?;
    let largest = settings.sources.iter().map(|source| source.max_body_bytes).max().unwrap_or(0);
    let saved = read(&options.request, largest + MAX_HEAD_BYTES)
        .and_then(|bytes| SavedRequest::parse(&bytes))
        .with_context(|| format!("cannot read {}", options.request.display()))?;
    let name = match &options.source {
        Some(name) => source_named(&settings, name)?.name.clone(),
        None => {
            let source = settings.sources.at(saved.head.uri.path());
            source
                .context("no source is at its path, which gives 404; name one with --source")?
                .name
                .clone()
        }
    };
    settings = options.config.load(Secrets::OfSource(name.to_string()))?;
    let source = source_named(&settings, &name)?;
    let diagnoses = saved.bodies.iter().map(|body| {
        let case = Case {
            sources: &settings.sources,
            source,
            request: &saved.head,
            body: Ok(body),
            received_at: options.at.unwrap_or_else(Timestamp::now),
            rejection: None,
            address: None,
            fetched_key: None,
        };
        case.diagnose()
    });
    // Of the ways to read the file, the one that fits the signature best is the true one.
    let misfit =
        |cause| [Cause::Reencoded, Cause::NoSecretMatches].iter().position(|it| *it == cause);
    let best = diagnoses.min_by_key(|diagnosis| misfit(diagnosis.cause));
    let mut diagnosis = best.context("the file has no body")?;
    if diagnosis.cause == Cause::Clock && options.at.is_none() {
        diagnosis.advice +=
            " It was judged as if it arrived now; if it came earlier, say when with --at.";
    }
    if options.json {
        say!("{}", serde_json::json!(diagnosis));
    } else {
        say!("{}\n{}", diagnosis.sentence, diagnosis.advice);
    }
    ensure!(diagnosis.cause == Cause::Verifies, "the request does not verify");
    Ok(())
}

fn read(path: &Path, max_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_input(path)?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= max_bytes, "it is larger than any source's `max_body`");
    Ok(bytes)
}
