//! Requests for the proxy itself, from the helper behind `secret`, `ssh` and `sign`. Any command can forge one.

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
pub(super) struct Desk {
    #[cfg(feature = "ssh")]
    pub ssh: super::ssh::Doors,
    /// Most answers take a program that runs outside the call's limits, so they take turns.
    turn: tokio::sync::Mutex<()>,
}

impl Desk {
    pub async fn answer(
        &self,
        network: &Network,
        request: Request<Incoming>,
    ) -> Result<(StatusCode, Vec<u8>), NetError> {
        let (head, body) = request.into_parts();
        let key = head
            .headers
            .get("key")
            .map(|key| String::from_utf8_lossy(key.as_bytes()));
        let (key, path) = (key.unwrap_or_default(), head.uri.path());
        let format = path.strip_prefix("/sign/");
        if head.method != Method::POST
            || (format.is_none() && !["/askpass", "/ssh"].contains(&path))
        {
            let advice =
                "toolgate: this is a proxy: send CONNECT host:port, or a whole http:// URL\n";
            return Ok((StatusCode::BAD_REQUEST, advice.into()));
        }
        let _turn = self.turn.lock().await;
        let body = Limited::new(body, MAX_BODY_BYTES)
            .collect()
            .await
            .map_err(io::Error::other)?
            .to_bytes();
        let answer = match (format, path) {
            (Some(format), _) => sign(network, format, &key, &body).await?,
            (None, "/askpass") => network.broker.answer_git(&String::from_utf8_lossy(&body)),
            #[cfg(feature = "ssh")]
            _ => Some(
                self.ssh
                    .prepare(network, &String::from_utf8_lossy(&body), &key)
                    .await?,
            ),
            #[cfg(not(feature = "ssh"))]
            _ => {
                return Err(
                    io::Error::other("toolgate was built without its `ssh` feature").into(),
                );
            }
        };
        Ok(
            answer.map_or((StatusCode::NOT_FOUND, Vec::new()), |answer| {
                (StatusCode::OK, answer)
            }),
        )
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
    let refuse = |why: &str| network.refuse_outright(Op::Sign, &"with the user's key", why.into());
    if !Signer::accepts(object) {
        return Err(refuse("only commits and tags are signed").into());
    } else if !sandbox.grant().sign && !network.approvals.ask_to_sign().await {
        return Err(refuse("the sandbox has no `sign` grant").into());
    }
    let signature = signer.sign(object).await?;
    sandbox.recorder().used(Use::Sign);
    Ok(Some(signature.into()))
}
