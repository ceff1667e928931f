//! The web console: pages rendered on the server, which work with plain links and forms.
//!
//! `login` turns a cookie into a `visit`, through which `pages` call the management API as that user. They have no
//! other way to the router. A page is made of the parts in `view`, and `layout` puts the frame around it.

mod address;
mod assets;
mod draft;
mod failure;
mod layout;
mod login;
mod pages;
mod sessions;
mod view;
mod visit;

use axum::http::StatusCode;
use axum::{Router, middleware};
use corelane_admin::{Login, Portal};

use crate::failure::Failure;
use crate::sessions::Sessions;

#[derive(Clone)]
struct Console {
    portal: Portal,
    sessions: Sessions<Login>,
}

pub fn pages(portal: Portal) -> Router {
    let console = Console { portal, sessions: Sessions::new() };
    pages::routes()
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "This address belongs to a form. Go back and send it again.")
        })
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "The console has no page at this address."))
        .layer(middleware::from_fn_with_state(console.clone(), login::admit))
        .merge(login::routes().with_state(console))
        .merge(assets::routes())
        .layer(middleware::map_response(assets::forbid_outside_content))
}
