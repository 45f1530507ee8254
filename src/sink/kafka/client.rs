//! librdkafka's clients, and the properties that the promises rest on.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;
use rdkafka::admin::AdminClient;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::producer::FutureProducer;
use rdkafka::{ClientConfig, ClientContext};
use tokio::task::spawn_blocking;

use super::token::Tokens;
use crate::secret::TextOrSecret;
use crate::settings::Checker;
use crate::sink::config::Sasl;
use crate::sink::{SinkConfig, SinkSettings};

pub const API_TIMEOUT: Duration = Duration::from_secs(3);

/// Room for the headers beside the largest body.
pub const HEADER_ROOM_BYTES: usize = 64 << 10;

/// Properties that hookbus sets, or needs at their defaults, with their aliases.
const RESERVED: &[&str] = &[
    "acks",
    "request.required.acks",
    "enable.idempotence",
    "enable.gapless.guarantee",
    "retries",
    "message.send.max.retries",
    "message.timeout.ms",
    "delivery.timeout.ms",
    "transactional.id",
    "partitioner",
    "allow.auto.create.topics",
    "batch.size",
    "message.max.bytes",
    "bootstrap.servers",
    "metadata.broker.list",
    "delivery.report.only.error",
    "test.mock.num.brokers",
    "isolation.level",
    "enable.auto.commit",
    "auto.offset.reset",
    "enable.partition.eof",
];

pub fn check_config(config: &SinkConfig, checker: &mut Checker) {
    checker.require(
        config.username.is_none() || config.sasl.is_some(),
        "sink.username",
        "say how to log in: `sasl = \"scram-sha-512\"`, \"scram-sha-256\" or \"plain\"",
    );
    let by_token = matches!(config.sasl, Some(Sasl::Oidc | Sasl::AwsMskIam));
    checker.require(
        config.sasl.is_none() || by_token || config.username.is_some(),
        "sink.sasl",
        "give a `username` and a `password`",
    );
    checker.require(
        !by_token || config.username.is_none(),
        "sink.username",
        "this `sasl` logs in with a token, not as a user",
    );
    checker.require(
        (config.sasl == Some(Sasl::Oidc)) == config.oidc.is_some(),
        "sink.oidc",
        "`sasl = \"oidc\"` and `oidc` go together",
    );
    let is_msk = config.sasl == Some(Sasl::AwsMskIam);
    checker.require(
        is_msk == config.aws_region.is_some(),
        "sink.aws_region",
        "`sasl = \"aws-msk-iam\"` and `aws_region` go together",
    );
    checker.require(
        !is_msk || cfg!(feature = "cloud-storage"),
        "sink.sasl",
        "this hookbus was built without the `cloud-storage` feature, which finds AWS credentials",
    );
    for (name, value) in &config.properties {
        let setting = format!("sink.properties.{name}");
        if RESERVED.contains(&name.trim_start_matches("topic.")) {
            checker
                .fault(&setting, "hookbus's promises rest on this property, so it cannot be set");
        } else if let TextOrSecret::Text(value) = value {
            if ["password", "secret", "key.pem", "passphrase"]
                .iter()
                .any(|word| name.ends_with(word))
            {
                checker.fault(
                    &setting,
                    "this is a secret; write { env = \"NAME\" } or { file = \"path\" }",
                );
            } else if let Err(error) = ClientConfig::new().set(name, value).create_native_config() {
                checker.fault(&setting, describe(&error));
            }
        }
    }
}

/// A config error's own text quotes the value, which may be a secret.
fn describe(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, _, name, _) => {
            format!("librdkafka does not know the property {name}, or refuses its value")
        }
        other => other.to_string(),
    }
}

/// Remembers why a connection failed, which librdkafka tells only its callbacks.
#[derive(Clone)]
pub struct Context {
    tokens: Option<Arc<Tokens>>,
    last_error: Arc<Mutex<Option<String>>>,
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let token = self
            .tokens
            .as_ref()
            .ok_or("set `sink.sasl` to oidc or aws-msk-iam")?
            .current_blocking()?;
        Ok(OAuthToken {
            token: token.value.expose().into(),
            principal_name: "hookbus".into(),
            lifetime_ms: token.expires_at_ms,
        })
    }

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, cause = message, "librdkafka");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            // The end tells how long it took, which would make each repeat look like news.
            *self.last_error.lock() = reason.split(" (after ").next().map(String::from);
        }
    }
}

impl ConsumerContext for Context {}

/// Makes clients that log in alike.
#[derive(Clone)]
pub struct Clients {
    settings: Arc<SinkSettings>,
    tokens: Option<Arc<Tokens>>,
}

impl Clients {
    pub fn new(settings: Arc<SinkSettings>) -> Self {
        Self { tokens: Tokens::for_settings(&settings), settings }
    }

    fn create<Client>(&self, defaults: &[(&str, &str)]) -> anyhow::Result<Client>
    where
        Client: rdkafka::config::FromClientConfigAndContext<Context>,
    {
        let (settings, access) = (&self.settings, &self.settings.access);
        let mut config = ClientConfig::new();
        let protocol = match (
            settings.sasl.is_some(),
            access.tls.is_some() || settings.sasl == Some(Sasl::AwsMskIam),
        ) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        let mechanism = settings.sasl.map(|sasl| match sasl {
            Sasl::Plain => "PLAIN",
            Sasl::ScramSha256 => "SCRAM-SHA-256",
            Sasl::ScramSha512 => "SCRAM-SHA-512",
            Sasl::Oidc | Sasl::AwsMskIam => "OAUTHBEARER",
        });
        let identity = access.tls.as_ref().and_then(|tls| tls.identity.as_ref());
        let login = [
            ("sasl.mechanism", mechanism),
            ("sasl.username", access.username.as_ref().map(|name| name.expose())),
            ("sasl.password", access.password.as_ref().map(|password| password.expose())),
            ("ssl.ca.pem", access.tls.as_ref().and_then(|tls| tls.ca_pem.as_deref())),
            ("ssl.certificate.pem", identity.map(|identity| identity.cert_pem.as_str())),
            ("ssl.key.pem", identity.map(|identity| identity.key_pem.expose())),
        ];
        let common = [
            ("bootstrap.servers", &*access.addresses()),
            ("security.protocol", protocol),
            ("client.id", "hookbus"),
            ("allow.auto.create.topics", "false"),
            ("socket.keepalive.enable", "true"),
            ("socket.connection.setup.timeout.ms", "10000"),
            ("reconnect.backoff.max.ms", "1000"),
            ("enable.metrics.push", "false"),
        ];
        let login = login.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let own = settings.properties.iter().map(|(name, value)| (name.as_str(), value.expose()));
        for (name, value) in
            common.into_iter().chain(login).chain(defaults.iter().copied()).chain(own)
        {
            config.set(name, value);
        }
        config
            .create_with_context(Context {
                last_error: Arc::default(),
                tokens: self.tokens.clone(),
            })
            .map_err(|error| anyhow!("cannot set up the Kafka client: {}", describe(&error)))
    }

    pub fn producer(
        &self,
        batch_bytes: usize,
        overrides: &[(&str, &str)],
    ) -> anyhow::Result<FutureProducer<Context>> {
        let settings = &self.settings;
        let max_message_bytes = settings.max_body_bytes + HEADER_ROOM_BYTES;
        let properties = [
            ("enable.idempotence", "true"),
            ("acks", "all"),
            ("message.timeout.ms", &settings.publish_timeout.as_millis().to_string()),
            ("message.max.bytes", &max_message_bytes.max(batch_bytes).to_string()),
            ("batch.size", &batch_bytes.to_string()),
            // Every sender waits for its confirm, so lingering longer only adds latency.
            ("linger.ms", "0.5"),
            ("queue.buffering.max.kbytes", &((256 << 10) + (max_message_bytes >> 10)).to_string()),
        ];
        self.create(&[&properties, overrides].concat())
    }

    /// It is assigned its partitions and commits nothing, so no group ever sees it.
    pub fn consumer(&self) -> anyhow::Result<BaseConsumer<Context>> {
        let properties = [
            ("group.id", "hookbus"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_uncommitted"),
            ("auto.offset.reset", "error"),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
            ("queued.max.messages.kbytes", "16384"),
            ("socket.timeout.ms", "10000"),
        ];
        self.create(&properties)
    }

    pub fn admin(&self) -> anyhow::Result<Admin> {
        let client = self.create(&[("socket.timeout.ms", "10000")])?;
        Ok(Admin {
            client,
            consumer: self.consumer()?,
            tokens: self.tokens.clone(),
            token_expiry_ms: AtomicI64::new(0),
        })
    }
}

/// Blocks. The error names the cause of a failed connection or login.
pub fn metadata(consumer: &BaseConsumer<Context>, topic: Option<&str>) -> anyhow::Result<Metadata> {
    // Only when it is polled does the client fetch a token or tell the context of an error.
    let poll = || {
        (0..100).take_while(|_| consumer.poll(Duration::from_millis(2)).is_some()).for_each(drop)
    };
    poll();
    let result = consumer.fetch_metadata(topic, API_TIMEOUT).inspect_err(|_| poll());
    let last_error = &consumer.context().last_error;
    match result {
        Ok(metadata) => {
            last_error.lock().take();
            Ok(metadata)
        }
        Err(error) => Err(anyhow!(
            "Kafka does not answer: {}",
            last_error.lock().clone().unwrap_or_else(|| error.to_string())
        )),
    }
}

pub struct Admin {
    pub client: AdminClient<Context>,
    /// Asks for metadata and offsets. Unlike the admin client, it can be polled for errors.
    pub consumer: BaseConsumer<Context>,
    tokens: Option<Arc<Tokens>>,
    token_expiry_ms: AtomicI64,
}

impl Admin {
    /// Gives the admin client the current token. The other clients ask for theirs when they are
    /// polled, and the library has no way to poll this one.
    pub async fn log_in(&self) -> anyhow::Result<()> {
        let Some(tokens) = &self.tokens else { return Ok(()) };
        let token = tokens.current().await?;
        if self.token_expiry_ms.swap(token.expires_at_ms, Ordering::Relaxed) == token.expires_at_ms
        {
            return Ok(());
        }
        let value = CString::new(token.value.expose())?;
        let mut complaint = [0; 256];
        // SAFETY: the client outlives the call, which copies the two C strings and writes no more
        // than the given length. No extensions are passed.
        #[expect(unsafe_code, reason = "the library offers no safe call for this")]
        let code = unsafe {
            rdkafka::bindings::rd_kafka_oauthbearer_set_token(
                self.client.inner().native_ptr(),
                value.as_ptr(),
                token.expires_at_ms,
                c"hookbus".as_ptr(),
                std::ptr::null_mut(),
                0,
                complaint.as_mut_ptr(),
                complaint.len(),
            )
        };
        let code = RDKafkaErrorCode::from(code);
        anyhow::ensure!(code == RDKafkaErrorCode::NoError, "librdkafka refuses the token: {code}");
        Ok(())
    }

    /// Empty for a server that only imitates Kafka, and names no cluster.
    pub async fn cluster_id(self: &Arc<Self>) -> anyhow::Result<String> {
        let admin = self.clone();
        let id = spawn_blocking(move || admin.consumer.client().fetch_cluster_id(API_TIMEOUT));
        Ok(id.await?.unwrap_or_default())
    }

    pub async fn metadata(self: &Arc<Self>, topic: Option<Arc<str>>) -> anyhow::Result<Metadata> {
        let admin = self.clone();
        spawn_blocking(move || metadata(&admin.consumer, topic.as_deref())).await?
    }
}
