//! Requests for the proxy itself, from `broker/helper.sh`, the script behind `secret`, `ssh` and `sign`.
//! Any command can forge one.

use std::io;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};

use super::{NetError, Network};
use crate::broker::Signer;
use crate::{Op, Use};

const MAX_BODY_BYTES: usize = 4 << 20;

/// Answers one call's helper.
#[derive(Default)]
pub(super) struct HelperService {
    #[cfg(feature = "ssh")]
    pub ssh: super::ssh::SshHosts,
    /// Serializes requests, since most of them start a program that runs outside the call's limits.
    turn: tokio::sync::Mutex<()>,
}

impl HelperService {
    pub async fn answer(
        &self,
        network: &Network,
        request: Request<Incoming>,
    ) -> Result<(StatusCode, Vec<u8>), NetError> {
        let (head, body) = request.into_parts();
        let key = head.headers.get("key").map_or(&[][..], |it| it.as_bytes());
        let (key, path) = (String::from_utf8_lossy(key), head.uri.path());
        let format = path.strip_prefix("/sign/");
        if head.method != Method::POST
            || (format.is_none() && !["/askpass", "/ssh"].contains(&path))
        {
            let advice =
                "toolgate: this is a proxy: send CONNECT host:port, or a whole http:// URL\n";
            return Ok((StatusCode::BAD_REQUEST, advice.into()));
        }
        let _turn = self.turn.lock().await;
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let body = body.map_err(io::Error::other)?.to_bytes();
        let text = || String::from_utf8_lossy(&body);
        let answer = match (format, path) {
            (Some(format), _) => sign(network, format, &key, &body).await?,
            (None, "/askpass") => network.broker.answer_git(&text()),
            #[cfg(feature = "ssh")]
            _ => Some(self.ssh.prepare(network, &text(), &key).await?),
            #[cfg(not(feature = "ssh"))]
            _ => Err(io::Error::other(
                "toolgate was built without its `ssh` feature",
            ))?,
        };
        Ok(match answer {
            Some(answer) => (StatusCode::OK, answer),
            None => (StatusCode::NOT_FOUND, Vec::new()),
        })
    }
}

/// The signature on a commit or a tag, unless the key that git asks for is not the user's.
async fn sign(
    network: &Network,
    format: &str,
    key: &str,
    object: &[u8],
) -> Result<Option<Vec<u8>>, NetError> {
    let sandbox = &network.sandbox;
    let Some(signer) = Signer::find(sandbox, format, key).await? else {
        return Ok(None);
    };
    let refuse = |why| network.refuse_outright(Op::Sign, &"with the user's key", why);
    if !Signer::accepts(object) {
        return Err(refuse("only commits and tags are signed").into());
    } else if !sandbox.grant().sign && !network.approvals.ask(None).await {
        return Err(refuse("the sandbox has no `sign` grant").into());
    }
    let signature = signer.sign(object).await?;
    sandbox.recorder().used(Use::Sign);
    Ok(Some(signature.into()))
}
