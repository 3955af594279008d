//! Tells values that cannot be secrets, and values that surely are, from the rest.

/// Parts of the names of secrets, wherever they stand in the name.
#[rustfmt::skip]
const SECRET_PARTS: &[&str] = &[
    "secret", "token", "pass", "pwd", "key", "credential", "auth", "private", "salt", "pepper", "seed", "sign", "cert",
    "cookie", "licen",
];

/// Parts that count only as whole words, since `SHIPPING` holds `PIN`.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &["pin", "pw", "pat", "psk", "otp", "totp", "cvv", "cvc", "code", "iv", "sk", "dsn"];

/// Last words of names that describe a secret and do not hold it, as in `TOKEN_TTL`.
#[rustfmt::skip]
const SETTING_WORDS: &[&str] = &[
    "enabled", "disabled", "required", "secure", "ttl", "timeout", "expiry", "expiration", "expires", "lifetime", "in",
    "age", "ms", "seconds", "minutes", "hours", "days", "length", "size", "rounds", "algorithm", "url", "uri", "host",
    "port", "domain", "driver", "provider", "mode", "type",
];

/// Endings of names that hold a secret, unlike names that only mention one, such as `SIGNUP_OPEN`.
const SECRET_ENDS: &[&str] = &[
    "secret", "token", "pass", "password", "passwd", "pwd", "pw", "key",
];

/// Values that settings commonly have.
#[rustfmt::skip]
const COMMON_WORDS: &[&str] = &[
    "true", "false", "yes", "no", "on", "off", "null", "none", "nil", "auto", "default", "enabled", "disabled", "always",
    "never", "development", "dev", "develop", "production", "prod", "staging", "stage", "test", "testing", "local", "ci",
    "preview", "sandbox", "release", "trace", "debug", "info", "notice", "warn", "warning", "error", "fatal", "critical",
    "verbose", "silent", "json", "text", "pretty", "console", "stdout", "stderr", "stack", "single", "daily", "log", "file",
    "memory", "array", "sync", "database", "cookie", "http", "https", "smtp", "tls", "ssl", "require", "prefer", "disable",
    "strict", "lax", "postgres", "postgresql", "pgsql", "mysql", "mariadb", "sqlite", "sqlite3", "redis", "memcached",
    "mongodb", "s3", "utc", "utf8", "utf-8", "utf8mb4", "en", "en_us", "en-us", "hs256", "rs256", "es256", "api", "v1", "v2",
    "v3", "graphql", "*", "us-east-1", "us-east-2", "us-west-1", "us-west-2", "eu-west-1", "eu-central-1",
];

const UNITS: &[&str] = &["", "ms", "s", "m", "h", "d", "k", "kb", "mb", "gb", "%"];

const LOOPBACK: &[&str] = &["localhost", "127.0.0.1", "0.0.0.0", "[::1]", "::1"];

/// What schemes are made of, as in `postgresql+asyncpg` and `jdbc:mysql`. Any other could be the start of a password.
#[rustfmt::skip]
const SCHEMES: &[&str] = &[
    "http", "https", "ws", "wss", "ftp", "sftp", "ssh", "git", "file", "tcp", "udp", "unix", "grpc", "grpcs", "postgres",
    "postgresql", "postgis", "pgsql", "mysql", "mysql2", "mariadb", "mssql", "sqlserver", "oracle", "sqlite", "sqlite3",
    "libsql", "prisma", "mongodb", "srv", "redis", "rediss", "valkey", "memcached", "amqp", "amqps", "nats", "kafka", "mqtt",
    "mqtts", "smtp", "smtps", "ldap", "ldaps", "s3", "gs", "bolt", "neo4j", "clickhouse", "cockroachdb", "cloudinary", "ecto",
    "socks5", "jdbc", "r2dbc", "asyncpg", "psycopg", "psycopg2", "pymysql", "aiomysql", "aiosqlite", "pyodbc",
];

/// The prefixes of issuers' tokens. The first match counts, so `sk-ant-` comes before `sk-`.
#[rustfmt::skip]
const TOKEN_PREFIXES: &[&str] = &[
    "sk_live_", "sk_test_", "pk_live_", "pk_test_", "rk_live_", "rk_test_", "whsec_", "sk-ant-", "sk-proj-", "sk-or-", "sk-",
    "sk_", "pk_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "npm_", "pypi-", "hf_", "gsk_", "xai-",
    "xoxb-", "xoxp-", "xoxa-", "xapp-", "AKIA", "ASIA", "AIza", "GOCSPX-", "ya29.", "SG.", "re_", "dop_v1_", "dckr_pat_",
    "shpat_", "shpss_", "hvs.", "lin_api_", "sntrys_", "phc_", "sbp_", "sb_secret_", "sb_publishable_", "base64:",
    "django-insecure-",
];

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

pub(super) fn is_secret_name(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let words = || key.split(|it: char| !it.is_ascii_alphabetic());
    let describes = is_among(words().next_back().unwrap_or_default(), SETTING_WORDS)
        || key.ends_with("max_tokens");
    !describes
        && (SECRET_PARTS.iter().any(|part| key.contains(part))
            || words().any(|word| is_among(word, SECRET_WORDS)))
}

/// Whether `value` cannot be a secret under `key`.
pub(super) fn is_harmless(key: &str, value: &str) -> bool {
    let is_plain = |item: &str| is_word(item) || is_loopback(item) || is_loopback_url(item);
    let holds_secret = || {
        SECRET_ENDS
            .iter()
            .any(|end| key.to_ascii_lowercase().ends_with(end))
    };
    let is_switch = is_among(
        value,
        &["true", "false", "yes", "no", "on", "off", "0", "1"],
    ) && !holds_secret();
    // Some loaders take `null` for no value.
    matches!(value, "" | "null")
        || is_switch
        || (!is_secret_name(key) && value.split(',').all(is_plain))
}

fn is_word(word: &str) -> bool {
    let number = word.strip_prefix('-').unwrap_or(word);
    let unit = number.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let is_small = matches!(number.len() - unit.len(), 1..=5) && is_among(unit, UNITS);
    is_small || is_among(word, COMMON_WORDS)
}

/// Whether `authority` is a loopback host, with or without a port.
pub(super) fn is_loopback(authority: &str) -> bool {
    let with_port = |(host, port): (&str, &str)| {
        is_among(host, LOOPBACK) && port.len() <= 5 && port.parse::<u16>().is_ok()
    };
    is_among(authority, LOOPBACK) || authority.rsplit_once(':').is_some_and(with_port)
}

fn is_loopback_url(value: &str) -> bool {
    value.split_once("://").is_some_and(|(scheme, rest)| {
        let mut parts = rest.split('/');
        is_known_scheme(scheme)
            && parts.next().is_some_and(is_loopback)
            && parts.all(|part| part.is_empty() || is_word(part))
    })
}

pub(super) fn is_known_scheme(scheme: &str) -> bool {
    scheme.split(['+', ':']).all(|part| is_among(part, SCHEMES))
}

/// The issuer's prefix, if enough follows it that it is not there by chance.
pub(super) fn token_prefix(value: &[u8]) -> Option<&'static str> {
    let starts =
        |prefix: &&str| value.starts_with(prefix.as_bytes()) && value.len() >= prefix.len() + 4;
    TOKEN_PREFIXES.iter().copied().find(starts)
}

/// Whether `value` is too random to be guessed, or to be met in ordinary text.
///
/// Only such values are replaced in output. Replacing a weak one would let a command print its
/// guesses and see which one changes; replacing words would let it censor them.
pub fn is_token_like(value: &[u8]) -> bool {
    if value.len() < 12 || value.iter().any(u8::is_ascii_whitespace) {
        return false;
    }
    let same_piece = |a: &u8, b: &u8| {
        (a.is_ascii_alphabetic() && b.is_ascii_lowercase())
            || (a.is_ascii_uppercase() && b.is_ascii_uppercase())
    };
    let pieces = value.chunk_by(same_piece).filter(|it| !reads_as_word(it));
    let random = Vec::from_iter(pieces.flatten().filter(|it| it.is_ascii_alphanumeric()));
    let letters = random.iter().filter(|it| it.is_ascii_alphabetic()).count();
    let distinct = std::collections::BTreeSet::from_iter(&random).len();
    token_prefix(value).is_some_and(|prefix| value.len() >= prefix.len() + 16)
        || (random.len() >= 8 && random.len() * 4 >= value.len() && letters >= 3 && distinct >= 6)
}

fn reads_as_word(piece: &[u8]) -> bool {
    let is_vowel = |letter: &u8| b"aeiouy".contains(&letter.to_ascii_lowercase());
    matches!(piece.len(), 3..=15)
        && piece.iter().any(is_vowel)
        && piece.split(is_vowel).all(|between| between.len() <= 3)
}
