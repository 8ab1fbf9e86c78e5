//! What handlers take from a request, and whether a form really comes from one of our pages.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension, Form, RequestPartsExt,
    extract::{ConnectInfo, FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use syncfleet_shared::Stores;

use super::{Refusal, Session, layout};
use crate::api::{
    access::Access,
    extract::{Path, Query},
    problem::Problem,
};

/// A query string, whose refusal the handler turns into a page.
pub type Asked<T> = Result<Query<T>, Problem>;
/// The same for a part of the path.
pub type Named<T> = Result<Path<T>, Problem>;

/// A filter that was left empty is none.
pub fn given(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The run that the path names.
pub fn run_id(named: Named<String>) -> Result<i64, Problem> {
    let Path(text) = named?;
    text.parse().map_err(|_| Problem::malformed(format!("{text:?} is not the number of a run")))
}

impl FromRequestParts<Stores> for Session {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, stores: &Stores) -> Result<Self, Response> {
        let Extension::<Arc<Access>>(access) =
            parts.extract().await.map_err(IntoResponse::into_response)?;
        let session = Self::of(&stores.postgres, &access, &parts.headers).await;
        session.map_err(|error| Refusal::from(error).into_response())?.ok_or_else(|| {
            let here = parts.uri.path_and_query().filter(|_| parts.method.is_safe());
            layout::sign_in(here.map_or("/", |here| here.as_str()), None)
        })
    }
}

/// A form's fields, in order. A name may repeat.
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// All but the session's.
    pub fn own(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value)).filter(|(name, _)| *name != "csrf")
    }

    /// Empty if it is missing.
    pub fn get<'a>(&'a self, name: &'a str) -> &'a str {
        self.all(name).next().unwrap_or_default()
    }

    pub fn is_ticked(&self, name: &str) -> bool {
        !self.get(name).is_empty()
    }
}

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let site = request.headers().get("sec-fetch-site");
        if site.is_some_and(|site| site != "same-origin" && site != "none") {
            return Err(forbidden("this form was sent from another site"));
        }
        let form = Form::from_request(request, state).await;
        Ok(Self(form.map_err(|refusal| Problem::new(refusal.status(), refusal.body_text()))?.0))
    }
}

/// A form from a page of this session, by somebody who may change things.
pub struct Order {
    pub session: Session,
    pub fields: Fields,
    /// For the audit log.
    pub actor: String,
}

impl FromRequest<Stores> for Order {
    type Rejection = Response;

    async fn from_request(request: Request, stores: &Stores) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let ConnectInfo::<SocketAddr>(peer) =
            parts.extract().await.map_err(IntoResponse::into_response)?;
        let session = Session::from_request_parts(&mut parts, stores).await?;
        let fields = Fields::from_request(Request::from_parts(parts, body), stores).await;
        let fields = fields.map_err(IntoResponse::into_response)?;
        if !session.accepts(fields.get("csrf")) {
            return Err(foreign_form().into_response());
        }
        if !session.can_write() {
            return Err(forbidden("this token can only read").into_response());
        }
        Ok(Self { session, fields, actor: format!("dashboard:{}", peer.ip().to_canonical()) })
    }
}

pub fn foreign_form() -> Refusal {
    forbidden("this form is not from your session: load the page again")
}

fn forbidden(cause: &str) -> Refusal {
    Problem::new(StatusCode::FORBIDDEN, cause).into()
}
