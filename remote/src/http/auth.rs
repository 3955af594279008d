//! Which device a request is from.
//!
//! The token comes in a header that the page's script adds, and never in a cookie: a browser sends
//! a cookie to every port of a host, and so to any server that a command has started there.

use std::sync::Arc;

use axum::extract::{FromRef, FromRequestParts};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use toolgate_engine::setup::RemoteSettings;

use crate::context::{Context, settings};
use crate::{Device, Error, Role};

/// A paired device, while the settings allow remote control.
pub(super) struct Viewer {
    pub device: Device,
    pub token: String,
    pub settings: RemoteSettings,
}

/// A [`Viewer`] whose role also lets it act.
pub(super) struct Controller(pub Viewer);

impl<S: Sync> FromRequestParts<S> for Viewer
where
    Arc<Context>: FromRef<S>,
{
    type Rejection = Error;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Error> {
        let header = head.headers.get(AUTHORIZATION);
        let token = header.and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
        let token = token.ok_or(Error::NotPaired)?.to_owned();
        Ok(Self {
            device: Arc::<Context>::from_ref(state).devices.with_token(&token)?,
            settings: settings()?,
            token,
        })
    }
}

impl<S: Sync> FromRequestParts<S> for Controller
where
    Arc<Context>: FromRef<S>,
{
    type Rejection = Error;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Error> {
        let viewer = Viewer::from_request_parts(head, state).await?;
        match viewer.device.role {
            Role::Control => Ok(Self(viewer)),
            Role::View => Err(Error::ViewOnly),
        }
    }
}
