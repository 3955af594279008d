//! The lines of a `sandbox` block that grant something.

use super::Compiler;
use crate::error::{Fault, LoadError};
use crate::grant::{Grant, Only, PathPattern, PatternError, RequestPattern, Secret, SecretSource};
use crate::host::HostPattern;
use crate::source::File;
use crate::syntax::{GrantSyntax, Setting};

const GRANTS: [&str; 11] = [
    "read", "write", "hold", "state", "net", "socket", "env", "secret", "ssh", "sign", "limit",
];
const SECRET_USAGE: &str =
    "for example: secret \"PAY_KEY\" from \"./.env\" for \"pay.example.com\"";

impl Compiler<'_> {
    pub(super) fn grant(
        &self,
        file: &File,
        line: &GrantSyntax,
        grant: &mut Grant,
    ) -> Result<(), LoadError> {
        check(file, line).map_err(|fault| file.error(fault))?;
        let term = |word: &str| {
            let found = line.terms.iter().find(|term| file.read(&term.key) == word);
            found.map_or(&[][..], |term| &term.values)
        };
        let (key, scope) = (file.read(&line.setting.key), &self.scope);
        let path = |text: &str| PathPattern::parse(text, &self.places);
        grant.sign |= key == "sign";
        for value in scope.expand(file, &line.setting.values)? {
            match &*key {
                "read" => grant.read.push(value.parse(path)?),
                "write" => grant.write.push(value.parse(path)?),
                "hold" | "state" => {
                    let pattern = value.parse(path)?;
                    grant.write.push(pattern.clone());
                    match &*key {
                        "hold" => grant.held.push(pattern),
                        _ => grant.state.push(pattern),
                    }
                }
                "socket" => grant.sockets.push(value.parse(path)?),
                "env" => grant.env.push(value.parse(variable)?),
                "ssh" => grant.ssh.push(value.parse(HostPattern::parse)?),
                "net" => {
                    let host = value.parse(HostPattern::parse)?;
                    let requests = scope.parse(file, term("only"), RequestPattern::parse)?;
                    grant.net.push(host.clone());
                    if !requests.is_empty() {
                        grant.only.push(Only { host, requests });
                    }
                }
                _ => {
                    let mut sources =
                        scope.parse(file, term("from"), |it| self.secret_source(it))?;
                    if sources.len() > 1 {
                        let fault = line.setting.key.fault("a secret has one source");
                        return Err(file.error(fault.help(SECRET_USAGE)));
                    }
                    let source = sources.pop().unwrap_or(SecretSource::Variable);
                    grant.secrets.push(Secret {
                        name: value.parse(|text| secret_name(text, &source))?,
                        hosts: scope.parse(file, term("for"), secret_host)?,
                        source,
                    });
                }
            }
        }
        Ok(())
    }

    fn secret_source(&self, text: &str) -> Result<SecretSource, PatternError> {
        if text == "git" {
            return Ok(SecretSource::Git);
        }
        let path = PathPattern::parse(text, &self.places)?;
        let message = format!("`{text}` is not one file");
        match path.literal() {
            Some(_) => Ok(SecretSource::File(path)),
            None => Err(PatternError::new(message, SECRET_USAGE)),
        }
    }
}

/// Whether a line has the parts that its first word calls for.
fn check(file: &File, line: &GrantSyntax) -> Result<(), Fault> {
    let Setting { key: token, values } = &line.setting;
    let key = file.read(token);
    let mut open: Vec<&str> = match &*key {
        "limit" => {
            let usage = "for example: limit time 10m, memory 4GiB, processes 512, output 1MiB";
            return Err(token.fault("`limit` takes names and amounts").help(usage));
        }
        key if !GRANTS.contains(&key) => {
            let fault = token.fault(format!("a sandbox cannot grant `{key}`"));
            return Err(fault.suggest(key, GRANTS));
        }
        "net" => vec!["only"],
        "secret" => vec!["from", "for"],
        _ => Vec::new(),
    };
    match (key == "sign", values.first()) {
        (true, Some(value)) => {
            let help = "it signs with the key that git's own configuration names";
            return Err(value.fault("`sign` takes nothing after it").help(help));
        }
        (false, None) => return Err(token.fault(format!("`{key}` needs a string after it"))),
        _ => {}
    }
    for term in &line.terms {
        let word = file.read(&term.key);
        let Some(place) = open.iter().position(|known| *known == word) else {
            let help = "`net` takes one `only`, and `secret` one `from` and one `for`";
            let message = format!("`{word}` does not belong here");
            return Err(term.key.fault(message).help(help));
        };
        // An `only` with an empty list must not leave its host unlimited.
        if term.values.is_empty() {
            return Err(term.key.fault(format!("`{word}` needs a string after it")));
        }
        open.remove(place);
    }
    if open.contains(&"for") {
        let fault = token.fault("a secret needs `for` and a host");
        return Err(fault.help(SECRET_USAGE));
    }
    Ok(())
}

pub(super) fn variable(text: &str) -> Result<String, PatternError> {
    if crate::shell::is_name(&text.replace('*', "_")) {
        return Ok(text.to_owned());
    }
    Err(PatternError::new(
        format!("`{text}` is not the name of a variable"),
        "`env` passes on variables that are already set: env \"API_TOKEN\", \"BUILD_*\"",
    ))
}

/// Checks a secret's name. A key in a file need not be a variable name: `db.password`, `//host/:_authToken`.
fn secret_name(text: &str, source: &SecretSource) -> Result<String, PatternError> {
    let is_key = matches!(source, SecretSource::File(_))
        && !text.is_empty()
        && text
            .bytes()
            .all(|it| it.is_ascii_graphic() && !b"=*".contains(&it));
    if is_key || crate::shell::is_name(text) {
        return Ok(text.to_owned());
    }
    let message = format!("`{text}` is not the name of one variable");
    Err(PatternError::new(message, SECRET_USAGE))
}

fn secret_host(text: &str) -> Result<HostPattern, PatternError> {
    let host = HostPattern::parse(text)?;
    if host.is_any() {
        let help = "name the hosts that it is for; `env` hands a command the value itself";
        let message = "a secret for every host is no secret";
        return Err(PatternError::new(message, help));
    }
    Ok(host)
}
