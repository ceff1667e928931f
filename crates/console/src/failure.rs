//! Why a page could not be shown, or a change not made.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use corelane_admin::ApiError;
use maud::{Markup, html};

use crate::layout::{Page, Section};
use crate::view;

pub type Answer<T = Page> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub reason: String,
}

impl Failure {
    pub fn new(status: StatusCode, reason: impl Display) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn internal(reason: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    }

    /// Says better what it is that has gone.
    pub fn if_not_found(self, reason: &str) -> Self {
        if self.status == StatusCode::NOT_FOUND { Self::new(self.status, reason) } else { self }
    }

    /// What the API answered. Its 401 means a missing right, because the user has logged in.
    pub fn of_api(status: StatusCode, reason: &str) -> Self {
        match (status, reason) {
            (StatusCode::UNAUTHORIZED, _) => Self::new(StatusCode::FORBIDDEN, reason),
            (StatusCode::NOT_FOUND, "Not Found") => Self::new(status, "It does not exist, or not any more."),
            _ => Self::new(status, reason),
        }
    }

    pub fn into_notice(self) -> Markup {
        view::notice(view::Tone::Bad, view::text(&self.reason))
    }

    pub fn advice(&self) -> &'static str {
        self.title_and_advice().1
    }

    fn title_and_advice(&self) -> (&'static str, &'static str) {
        match self.status {
            StatusCode::NOT_FOUND => ("Not found", "Check the address, or look for it in its list."),
            StatusCode::FORBIDDEN => ("Not permitted", "An administrator can change your tags and permissions."),
            status if status.is_server_error() => ("The router could not answer", "Its log may say more."),
            _ => ("That did not work", "Go back, correct it and try again."),
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::new(error.status(), error.reason())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (title, advice) = self.title_and_advice();
        let body = html! {
            (view::header(title, html! {}, html! {}))
            div #failure { (view::notice(view::Tone::Bad, view::text(&self.reason))) }
            p { (advice) }
            p { a.button href="/" data-back { "Go back" } }
        };
        Page::new(Section::None, title, body).status(self.status).into_response()
    }
}
