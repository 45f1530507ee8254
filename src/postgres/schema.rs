//! Creates and migrates the tables.

use tokio_postgres::types::Type;

use super::Pool;
use crate::telemetry::Finding;

/// A released migration never changes. A new one only adds, since the previous release goes on
/// using the same tables during an upgrade.
const MIGRATIONS: [&str; 1] = [include_str!("version_1.sql")];

const RIGHTS: [(&str, &[&str]); 3] = [
    ("schema", &["SELECT"]),
    ("ledger", &["SELECT", "INSERT", "UPDATE", "DELETE"]),
    ("spool", &["SELECT", "INSERT", "UPDATE", "DELETE"]),
];

/// The tables of one installation.
#[derive(Clone)]
pub struct Tables {
    prefix: String,
}

impl Tables {
    /// The config check allows only letters, digits, `-`, `_` and dots in `namespace`, and at most
    /// 48 of them. So every name is safe between double quotes, and fits PostgreSQL's 63 bytes.
    pub fn new(namespace: &str) -> Self {
        Self { prefix: format!("hookbus_{namespace}") }
    }

    /// Puts this installation's names into a statement.
    pub fn sql(&self, template: &str) -> String {
        template.replace("$PREFIX", &self.prefix)
    }

    /// Any number of replicas may run it at once, and again later.
    fn migration(&self) -> String {
        let lock = xxhash_rust::xxh3::xxh3_64(self.prefix.as_bytes()) >> 1;
        let mut script = format!(
            "DO $lock$ BEGIN PERFORM pg_advisory_xact_lock({lock}); END $lock$;\n\
             CREATE TABLE IF NOT EXISTS \"$PREFIX_schema\" (version integer PRIMARY KEY);\n"
        );
        for (version, statements) in (1..).zip(MIGRATIONS) {
            script += &format!(
                "DO $migration$ BEGIN\nIF NOT EXISTS (SELECT FROM \"$PREFIX_schema\" WHERE version = {version}) THEN\n\n\
                 {statements}\nINSERT INTO \"$PREFIX_schema\" VALUES ({version});\nEND IF;\nEND $migration$;\n"
            );
        }
        self.sql(&script)
    }

    async fn exists(&self, pool: &Pool, table: &str) -> anyhow::Result<bool> {
        let name = format!("\"{}_{table}\"", self.prefix);
        Ok(pool.query("SELECT to_regclass($1) IS NOT NULL", &[(&name, Type::TEXT)]).await?[0]
            .get(0))
    }

    pub async fn are_current(&self, pool: &Pool) -> anyhow::Result<bool> {
        if !self.exists(pool, "schema").await? {
            return Ok(false);
        }
        let count = self.sql(r#"SELECT count(*) FROM "$PREFIX_schema""#);
        Ok(pool.query(&count, &[]).await?[0].get::<_, i64>(0) >= MIGRATIONS.len() as i64)
    }

    pub async fn migrate(&self, pool: &Pool) -> anyhow::Result<()> {
        if !self.are_current(pool).await? {
            pool.run_script(&self.migration()).await.map_err(|error| {
                anyhow::anyhow!(
                    "cannot create the tables, which `hookbus destinations` shows: {error}"
                )
            })?;
            tracing::info!(tables = format!("{}_*", self.prefix), "created");
        }
        Ok(())
    }

    /// For an administrator to run, where hookbus may not create tables.
    pub fn creation_script(&self, user: &str) -> String {
        let user = user.replace('"', "\"\"").replace('\n', "");
        let grant = |(table, rights): &(&str, &[&str])| {
            format!("GRANT {} ON \"{}_{table}\" TO \"{user}\";\n", rights.join(", "), self.prefix)
        };
        let grants: String = RIGHTS.iter().map(grant).collect();
        format!(
            "# Set PGHOST, PGUSER and PGDATABASE for an administrator of hookbus's database first.\n\
             psql --single-transaction --set ON_ERROR_STOP=1 <<'SQL'\n{}{grants}SQL\n",
            self.migration()
        )
    }

    pub async fn missing_permissions(&self, pool: &Pool) -> anyhow::Result<Vec<Finding>> {
        let mut missing = Vec::new();
        if !self.exists(pool, "schema").await? {
            let question =
                "SELECT coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)";
            if !pool.query(question, &[]).await?[0].get::<_, bool>(0) {
                missing
                    .push("the tables do not exist, and the CREATE grant on their schema".into());
            }
        }
        for (table, rights) in RIGHTS {
            if !self.exists(pool, table).await? {
                continue;
            }
            let name = format!("\"{}_{table}\"", self.prefix);
            let question = "SELECT r FROM unnest($2) AS r WHERE NOT has_table_privilege($1, r)";
            let denied =
                pool.query(question, &[(&name, Type::TEXT), (&rights, Type::TEXT_ARRAY)]).await?;
            missing.extend(
                denied.iter().map(|row| format!("the {} grant on {name}", row.get::<_, &str>(0))),
            );
        }
        let say = |what: String| {
            Finding::blocking(format!("{what} is missing; `hookbus destinations` shows the SQL"))
        };
        Ok(missing.into_iter().map(say).collect())
    }
}
